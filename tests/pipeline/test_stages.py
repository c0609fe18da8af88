"""Two runs of one day, the slower of which saw a short list of dealers."""

from datetime import UTC, datetime

import pytest

from chaos.daily.stages import run_day
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.pipeline.tiers import refine
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import faults
from tests.acme import RAW_SEARCH, dealers, locator, pipeline, search

DAY = pipeline.today()
LOCATOR = pipeline.transformed_key(dealers, locator)


@pytest.fixture
def stale(acme, tmp_path):
    """The slower run's dealers, built and not yet written."""
    acme.inject(faults.status(500), path="/dealers", times=None)
    run_day(pipeline, tmp_path, DAY, origin=acme.url)
    acme.heal()
    return refine(pipeline, dealers, locator, Partitions(tmp_path), DAY)


@pytest.mark.parametrize("from_raw", [False, True])
def test_the_slower_run_does_not_make_a_complete_day_short(acme, stale, tmp_path, from_raw):
    partitions = Partitions(tmp_path)
    run_day(pipeline, tmp_path, DAY, origin=acme.url)
    whole = partitions.footer(RAW_SEARCH, DAY)
    stale.write(partitions, LOCATOR, DAY)
    Stages(pipeline, partitions, DAY).raw(search, datetime.now(UTC), from_raw=from_raw, origin=acme.url)
    assert (whole.verdict, partitions.footer(RAW_SEARCH, DAY)) == ("complete", whole)


def test_requests_and_their_verdict_come_from_the_same_version_of_the_upstream(acme, stale, tmp_path):
    partitions, now = Partitions(tmp_path), datetime.now(UTC)
    stages = Stages(pipeline, partitions, DAY)
    stages.raw(locator.source, now, origin=acme.url)
    refine(pipeline, dealers, locator, partitions, DAY).write(partitions, LOCATOR, DAY)
    opening = partitions.blobs.open

    def open_and_be_overwritten(path):
        blob = opening(path)
        if path.startswith(LOCATOR):
            stale.write(Partitions(tmp_path), LOCATOR, DAY)
        return blob

    partitions.blobs.open = open_and_be_overwritten
    footer = stages.raw(search, now, origin=acme.url).footer
    assert (footer.verdict, footer.raw.distinct) == ("complete", 10)
