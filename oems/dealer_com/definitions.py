"""Dagster entry: `dagster dev -m oems.dealer_com.definitions`."""

from columnar_ingest.assets import definitions
from oems.dealer_com.pipeline import pipeline

defs = definitions(pipeline)
