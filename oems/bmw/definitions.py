"""Dagster entry: `dagster dev -m oems.bmw.definitions`."""

from columnar_ingest.assets import definitions
from oems.bmw.pipeline import de, us

defs = definitions(de, us)
