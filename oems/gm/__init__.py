"""General Motors."""
