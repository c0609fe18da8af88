"""Tesla."""
