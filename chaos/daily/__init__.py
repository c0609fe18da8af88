"""Schedules for the daily pipeline."""
