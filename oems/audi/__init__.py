"""Audi."""
