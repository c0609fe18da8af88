"""Pipelines as Dagster assets."""

from columnar_ingest.assets.deployment import PipelineComponent, definitions
from columnar_ingest.assets.run import RunReport, materialize

__all__ = ["PipelineComponent", "RunReport", "definitions", "materialize"]
