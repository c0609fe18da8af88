"""A Dagster Component, so that an existing project can add a pipeline from `defs.yaml`."""

import dagster as dg

from columnar_ingest.assets.deployment import DAILY, definitions
from columnar_ingest.pipeline.registry import load_pipelines


class PipelineComponent(dg.Component, dg.Model, dg.Resolvable):
    """A columnar-ingest pipeline, with its checks, job, schedule and sensor.

    `pipeline` is a registered `oem/market`, a bare `oem`, or a Python file, relative to `defs.yaml`.
    """

    pipeline: str
    store: str | None = None
    cron: str | None = DAILY

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        spec = str(context.path / self.pipeline) if self.pipeline.endswith(".py") else self.pipeline
        return definitions(*load_pipelines(spec), store=self.store, cron=self.cron)
