"""From a browser's capture to the Python file of a pipeline."""
