"""Dagster entry: `dagster dev -m oems.kia.definitions`."""

from columnar_ingest.assets import definitions
from oems.kia.pipeline import pipeline

defs = definitions(pipeline)
