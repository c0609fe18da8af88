"""Toyota."""
