"""Dagster entry: `dagster dev -m oems.audi.definitions`."""

from columnar_ingest.assets import definitions
from oems.audi.pipeline import pipeline

defs = definitions(pipeline)
