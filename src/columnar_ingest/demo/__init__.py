"""Generated cars, for trying the product with no network: what `columnar-ingest demo` runs."""

from columnar_ingest.demo.days import demo_pipeline, fill_store

__all__ = ["demo_pipeline", "fill_store"]
