"""Rebuilding, marking and changing the sources of the store that the release wrote."""

from dataclasses import replace
from datetime import UTC, datetime, time

import polars as pl
import pytest

import columnar_ingest as ci
from tests.release import zenith
from tests.release.helpers import assert_kept, succeed
from tests.release.zenith import FIRST, IMPORTED, INTERRUPTED, INVENTORY, SECOND


def with_new_source():
    pipeline = zenith.pipeline()
    later = ci.Source("later", [ci.Request(f"{zenith.API}/later")], start=zenith.pipeline().today())
    entities = [
        replace(one, transforms=[*one.transforms, ci.Transform("later", later, {"vin": "vin"})])
        if one.name == "inventory"
        else one
        for one in pipeline.entities
    ]
    return replace(pipeline, entities=entities)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "maker.py").write_text(f"from {__name__} import with_new_source\npipeline = with_new_source()\n")
    return tmp_path / "maker.py"


def states(store):
    now = datetime.combine(SECOND, time(18), UTC)
    [found] = store.status("zenith", now=now, declared=[with_new_source()]).pipelines
    return [found.days[day] for day in (IMPORTED, FIRST, SECOND)]


def test_a_new_source_leaves_its_days_as_they_were_and_they_are_rebuilt_once(store, file):
    assert states(store) == ["unknown", "complete", "complete"]
    history = store.history(INVENTORY, (None, SECOND)).collect()
    stale = ["run", file, "--from-raw", "--stale", "--store", store.location, "--json"]
    assert [one["day"] for one in succeed(*stale)["days"]] == list(map(str, (IMPORTED, FIRST, SECOND, INTERRUPTED)))
    assert succeed(*stale)["days"] == []
    assert states(store) == ["unknown", "complete", "complete"]
    assert_kept(store.history(INVENTORY, (None, SECOND)).collect(), history)


def test_its_days_can_be_marked(store):
    assert store.history(INVENTORY).select(pl.sum("gone")).collect().item() == 1
    succeed("mark", "zenith/us", "--day", SECOND, "--bad", "--reason", "wrong site", "--store", store.location)
    assert store.history(INVENTORY).select(pl.sum("gone")).collect().item() == 0
    assert states(store) == ["unknown", "complete", "bad"]
