import resource

import pytest

from columnar_ingest.assets import materialize
from columnar_ingest.errors import StoreError
from tests.acme import pipeline


def test_no_room_for_dagsters_own_records_is_an_error_that_says_so(acme, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(StoreError, match=r"Dagster cannot write its records in .*_dagster.*disk is full"):
            materialize(pipeline, store=tmp_path, origin=acme.url)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
