"""Tables that were kept before there was a pipeline, brought in as its days."""
