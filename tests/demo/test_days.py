from dataclasses import replace

import pytest

from columnar_ingest import demo
from columnar_ingest.assets import definitions, materialize
from columnar_ingest.demo.days import live_pipeline
from columnar_ingest.errors import ConfigurationError


def test_the_public_names_are_pinned():
    assert demo.__all__ == ["demo_pipeline", "fill_store"]


def test_the_pipeline_for_the_ui_has_the_demos_assets_and_lineage():
    shown, live = demo.demo_pipeline(), live_pipeline()
    assert shown.keys == live.keys
    assert all(key.startswith("audi_demo/us/") for key in shown.keys)
    assert list(map(shown.upstream_keys, shown.sources)) == list(map(live.upstream_keys, live.sources))


def test_the_pipeline_for_the_ui_has_no_request_to_send(tmp_path):
    shown = demo.demo_pipeline()
    assert [source.requests for source in shown.sources] == [None] * 4
    with pytest.raises(ConfigurationError, match="import only"):
        materialize(shown, store=tmp_path)


def test_the_demo_is_not_scheduled():
    assert not definitions(live_pipeline()).schedules
    assert definitions(replace(live_pipeline(), daily=True)).schedules
