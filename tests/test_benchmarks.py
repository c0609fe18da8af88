"""The benchmarks' generated stores stay fit for the product. Nothing is timed here."""

import pytest

from benchmarks import refine


@pytest.mark.parametrize("bad_pages", [0, 0.5])
def test_refining_gives_what_duckdb_gives(bad_pages):
    found = refine.compare(2000, 1, bad_pages=bad_pages)

    assert found["ours"].result == found["duckdb"].result
    assert all(found["ours"].result)
