"""Dagster entry: `dagster dev -m oems.hyundai.definitions`."""

from columnar_ingest.assets import definitions
from oems.hyundai.pipeline import pipeline

defs = definitions(pipeline)
