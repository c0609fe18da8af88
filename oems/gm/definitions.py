"""Dagster entry: `dagster dev -m oems.gm.definitions`."""

from columnar_ingest.assets import definitions
from oems.gm.pipeline import pipeline

defs = definitions(pipeline)
