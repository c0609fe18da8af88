"""Dagster entry: `dagster dev -m oems.tesla.definitions`."""

from columnar_ingest.assets import definitions
from oems.tesla.pipeline import fr, us

defs = definitions(fr, us)
