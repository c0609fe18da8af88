"""Declarations, the stages of a day, and their checks. No Dagster."""
