"""Hyundai."""
