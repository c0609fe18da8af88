"""Real captures and real answers, against counts that were made without the library."""

import gzip
import json
import re
from decimal import Decimal

import polars as pl
import pytest

from columnar_ingest.http import Cursor, Header, Offset, PageNumber
from tests.draft.helpers import draft, run_tool
from tests.raw.helpers import entry

CAPTURES = [
    "pagerduty.har",
    "jira.har",
    "github_graphql.har.gz",
    "gitlab.har",
    "apollo_chrome.har.gz",
    "dealer_inspire_algolia_rebuilt.har.gz",
]
PAGERS = {"offset": Offset, "page": PageNumber, "cursor": Cursor, "none": type(None)}


def place(text):
    return Header(text.removeprefix("header:")) if text and text.startswith("header:") else text


@pytest.mark.parametrize("name", CAPTURES)
def test_a_real_capture_is_drafted_with_its_collections_and_none_of_its_secrets(folder, shared, name):
    expected = json.loads((shared / "captures/expected.json").read_text())[name]
    drafted = draft(folder, shared / "captures" / name)
    tables = drafted.imported()

    for wanted in expected["collections"]:
        [found] = [one for one in drafted.summary["collections"] if one["entries"] == wanted["entries"]]
        source, paging = drafted.source(found["name"]), wanted["paging"]
        assert source.records == (wanted["records"].removesuffix("[]").replace("[]", "[*]") or "$")
        assert found["key"] == [wanted["key"]] or not wanted["main"]
        assert (found["rows"], tables[found["name"]].height) == (wanted["rows"], wanted["count"])
        assert type(source.paging) is PAGERS[paging["kind"]]
        assert source.total == place(wanted["total"])
        assert bool(source.after) >= ("for_each" in wanted)
        if source.paging:
            inside = f"{paging['inside']}." if "inside" in paging else ""
            assert (source.paging.param, source.paging.size_param) == (
                inside + paging["parameter"],
                inside + paging["size"],
            )
            assert source.paging.start == paging.get("first", source.paging.start)
            assert (source.flag, source.pages) == (paging.get("more"), paging.get("pages", source.pages))
        if paging["kind"] == "cursor":
            assert source.paging.next == paging["next"]
        assert drafted.verdicts[found["name"]] != "short" or not wanted["main"]
    assert len(drafted.collections) == len(expected["collections"])
    assert not [secret for secret in expected["secrets"] if secret in drafted.code + str(drafted.summary)]
    assert not re.search("if-none-match|:authority", drafted.code)
    assert "rejects" not in drafted.failed_checks


def recorded(shared, name):
    [file] = [one for one in (shared / "oems").glob(f"{name}.*") if "request" not in one.name]
    body = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    request = json.loads((shared / f"oems/{name}.request.json").read_text())
    url = re.sub("<[^>]*>", "12345", request["url"] or "https://cars.example/graphql")
    return entry(url, body.decode(), method=request["method"], sent=request["body"])


@pytest.mark.parametrize(
    ("name", "entity", "count", "key", "money"),
    [
        ("hyundai/inventory_ioniq5_2022", "vehicles", 551, "vin", ("price", "27544500")),
        ("kia/inventory_ev6_2022", "vehicles", 67, "vin", ("dealer_price", "3582080")),
        ("tesla/inventory_fr_model_y_2023", "inventory", 29, "vin", ("inventory_price", "1423960")),
        ("dealer_com/inventory_young_toyota_2025", "inventory", 5, "vin", ("msrp", "274040")),
        ("dealer_com/inventory_mall_of_georgia_ford_2022", "inventory", 18, "vin", None),
        ("pages/carvana_json_ld_2023", "vehicles", 20, "vin", ("price", "887049")),
        ("pages/autoscout24_next_data_2026", "listings", 20, "id", ("price_raw", "455800")),
        ("hyundai/dealers_2015", "dealers", 631, "dealer_code", None),
        ("audi/models_de_modelsinfo", "models", 4, "key", None),
        ("bmw/dealers_us_2015", "dealers", 360, ["center_id", "location_id"], None),
        ("bmw/stolo_search_de_edited", "vehicles", 1, "vin", None),
        ("gm/dealers_cadillac_2015", "dealers", 914, "dealer_id", None),
    ],
)
def test_one_recorded_answer_gives_a_row_for_each_record(folder, shared, name, entity, count, key, money):
    drafted = draft(folder, [recorded(shared, name)])
    table = drafted.imported()[entity]

    assert (table.height, drafted.entity(entity).key) == (count, key)
    assert not drafted.failed_checks & {"rejects", "unmatched_paths", "unresolved_refs"}
    if money:
        assert table[money[0]].sum() == Decimal(money[1])
        assert isinstance(table[money[0]].dtype, pl.Decimal)
    if "dealers" in drafted.collections and entity != "dealers":
        assert table["dealers_ref"].null_count() == 0


def test_drafts_pass_strict_mypy(folder, shared):
    for name in CAPTURES:
        draft(folder, shared / "captures" / name)
    for name in ("tesla/inventory_fr_model_y_2023", "hyundai/inventory_ioniq5_2022", "pages/carvana_json_ld_2023"):
        draft(folder, [recorded(shared, name)])
    toyota = draft(folder, shared / "oems/toyota/2023-05-17.har.gz")

    assert {name: one["after"] for name, one in toyota.collections.items()} == {
        "dealers": [],
        "models": [],
        "vehicles": ["models"],
        "inventory": ["models", "dealers"],
    }
    run_tool("mypy", "--strict", "--cache-dir", folder / "cache", "--follow-imports=silent", *folder.glob("*.py"))
