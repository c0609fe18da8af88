"""Car makers as pipelines: one folder a maker."""
