"""Dagster entry: `dagster dev -m oems.genesis.definitions`."""

from columnar_ingest.assets import definitions
from oems.genesis.pipeline import pipeline

defs = definitions(pipeline)
