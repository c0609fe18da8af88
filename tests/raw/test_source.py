import dataclasses

import polars as pl
import pytest

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import NoMatch, Offset, Request
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.raw.source import Source

URL = "https://cars.example"
FIXED = [Request(URL)]
DEALERS = Source("dealers", FIXED)
LOCATOR = Transform("locator", DEALERS, fields={"id": "id"})


def test_a_source_is_frozen_and_is_only_equal_to_itself():
    assert len({DEALERS, DEALERS, Source("dealers", FIXED)}) == 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        DEALERS.name = "other"


def test_its_repr_shows_no_header():
    assert repr(Source("cars", FIXED, headers={"token": "s3cr3t"})) == "Source('cars')"


def test_a_function_is_given_one_frame_for_each_upstream():
    def search(raw, dealers):
        return (Request(URL, params={"dealer": dealer}) for dealer in dealers["id"])

    source = Source("cars", search, after=[DEALERS, LOCATOR])
    assert source.build_requests(pl.DataFrame(), pl.DataFrame({"id": [7]})) == [Request(f"{URL}?dealer=7")]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda frame: [URL], "must return Requests, not a str"), (lambda frame: frame["x"], "raised ColumnNotFound")],
)
def test_a_wrong_function_is_named(function, message):
    with pytest.raises(DeclarationError, match=f"Source 'cars'.*{message}"):
        Source("cars", function, after=LOCATOR).build_requests(pl.DataFrame())


def test_a_source_without_requests_is_for_import():
    assert (Source("cars", None, matches=URL).fetchable, DEALERS.fetchable) == (False, True)


def test_a_source_cannot_wait_for_an_entity():
    entity = Entity("dealers", schema={"id": pl.String}, key="id", transforms=[LOCATOR])
    with pytest.raises(DeclarationError, match="Name one of its transforms"):
        Source("cars", lambda dealers: [], after=[entity])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "a/b"}, "cannot name a source"),
        ({"record_ids": "vin"}, "Did you mean 'record_id'"),
        ({"requests": [URL]}, r"Write Request\(url\)"),
        ({"requests": []}, "is empty"),
        ({"requests": None}, "needs matches="),
        ({"requests": lambda dealers: []}, "each of the 0 entries"),
        ({"after": [LOCATOR]}, "fixed list"),
        ({"after": ["locator"]}, "Source and Transform objects"),
        ({"matches": "cars.example"}, "starts with https://"),
        ({"records": "a..b"}, "cannot be read"),
        ({"total": "a[*]"}, "no wildcard"),
        ({"paging": Offset}, "takes Offset, PageNumber"),
        ({"paging": Offset("from", where="json")}, "no JSON object"),
        ({"retry": 3}, "takes a Retry"),
        ({"auth": "s3cr3t"}, "not a str"),
        ({"concurrency": 0}, "at least 1"),
        ({"timeout": 0}, "above 0"),
        ({"tolerance": 1.5, "total": "n"}, "share below 1"),
        ({"tolerance": 1}, "needs total="),
        ({"split": list}, "needs cap= or total="),
        ({"fetcher": print, "paging": Offset("from")}, "its own paging"),
        ({"empty": "none"}, "takes NoMatch"),
        ({"expect": "SUCCESS"}, "maps paths to values"),
    ],
)
def test_a_wrong_declaration_fails_when_it_is_made(options, message):
    with pytest.raises(DeclarationError, match=message):
        Source(**({"name": "cars", "requests": FIXED} | options))


def test_a_rule_for_no_match_that_would_fit_everything_is_refused():
    with pytest.raises(DeclarationError, match="every answer would fit"):
        NoMatch()
