"""Declarations, the three stages and their checks."""
