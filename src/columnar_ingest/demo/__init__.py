"""Generated cars, for trying the product with no network: what `columnar-ingest demo` runs."""

from columnar_ingest.demo.days import fill_store
from columnar_ingest.demo.pipeline import demo_pipeline

__all__ = ["demo_pipeline", "fill_store"]
