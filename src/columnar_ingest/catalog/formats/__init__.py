"""Containers: from a feed's bytes to its records as text, whatever those records mean."""
