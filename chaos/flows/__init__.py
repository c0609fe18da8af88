"""Schedules for the product sync."""
