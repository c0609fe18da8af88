from dataclasses import replace

import pytest

import columnar_ingest as ci
from columnar_ingest.pipeline.pipeline import load_pipelines


@pytest.fixture
def hurried(monkeypatch):
    """Loads a registered pipeline that makes as many attempts as ever, with no politeness to a stand-in."""
    monkeypatch.setenv("COLUMNAR_INGEST_THROTTLE_SCALE", "0")
    monkeypatch.delenv("BMW_STOLO_ZYTE_API_KEY", raising=False)
    monkeypatch.delenv("GENESIS_MODELS", raising=False)
    monkeypatch.delenv("KIA_SERIES", raising=False)

    def load(name):
        (pipeline,) = load_pipelines(name)
        for source in pipeline.sources:
            monkeypatch.setitem(vars(source), "retry", replace(source.retry or ci.Retry(), backoff=0, max_backoff=0))
        return pipeline

    return load
