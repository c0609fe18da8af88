"""Dagster entry: `dagster dev -m oems.toyota.definitions`."""

from columnar_ingest.assets import definitions
from oems.toyota.pipeline import pipeline

defs = definitions(pipeline)
