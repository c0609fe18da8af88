"""Pipelines as Dagster assets."""

from columnar_ingest.assets.deployment import PipelineComponent, definitions
from columnar_ingest.assets.run import materialize
from columnar_ingest.pipeline.outcome import RunReport

__all__ = ["PipelineComponent", "RunReport", "definitions", "materialize"]
