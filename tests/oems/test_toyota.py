"""Two real days of Toyota inventory, through the command line and Dagster."""

import json
from contextlib import redirect_stdout
from io import StringIO

import polars as pl
import pytest

import columnar_ingest as ci
from columnar_ingest.cli import main

VERDICTS = {"2023-05-17": "short", "2023-05-18": "unknown"}


def import_files(store, *arguments):
    with redirect_stdout(StringIO()) as said:
        code = main(["import", "toyota", *map(str, arguments), "--store", str(store), "--json"])
    return code, json.loads(said.getvalue())


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "oems" / "toyota"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("toyota")


@pytest.fixture(scope="module")
def imported(folder, store):
    return {day: import_files(store, folder / f"{day}.har.gz", "--day", day) for day in VERDICTS}


@pytest.mark.parametrize(("day", "verdict"), VERDICTS.items())
def test_a_real_day_gives_the_figures_that_were_counted_independently(folder, store, imported, day, verdict):
    code, report = imported[day]
    rows = {key.removeprefix("toyota/us/"): asset["rows"] for key, asset in report["assets"].items()}
    checks = {(check["asset"].rpartition("/")[2], check["name"]): check["metadata"] for check in report["checks"]}
    disagree = checks["graphql_inventory", "cross_source_discrepancies"]["by_field"]
    cars = ci.Store(store).scan("toyota/us/consolidated/inventory", day=day).collect()

    assert (code, report["unmatched"]) == (0, 0)
    assert {
        "dealers": rows["consolidated/dealers"],
        "models": rows["consolidated/models"],
        "graphql_records": checks["graphql_search", "completeness"]["received"],
        "graphql_vins": rows["transformed/graphql_inventory"],
        "legacy_records": checks["legacy_search", "completeness"]["received"],
        "legacy_vins": rows["transformed/legacy_inventory"],
        "in_both": cars.filter(pl.col("sources").list.len() == 2).height,
        "both_disagree_on_dealer": disagree["dealer_id"],
        "both_disagree_on_msrp": disagree["msrp"],
        "inventory": cars.height,
        "dealer_resolved": cars["dealers_ref"].count(),
        "msrp_sum": f"{cars['msrp'].sum():.0f}",
    } == json.loads((folder / "expected.json").read_text())[day]
    assert report["assets"]["toyota/us/consolidated/inventory"]["completeness"] == verdict
    assert [
        check["summary"] for check in report["checks"] if check["name"] == "unmatched_paths" and not check["passed"]
    ] == []
    assert cars["models_ref"].count() == rows["transformed/graphql_inventory"]
    assert checks["graphql_inventory", "rejects"]["rejects"] == checks["legacy_inventory", "rejects"]["rejects"] == 0


def test_the_two_real_days_differ_as_expected(folder, store, imported):
    diff = ci.Store(store).diff("toyota")
    summary = diff.summary()
    assert json.loads((folder / "expected.json").read_text())["between"] == {
        "added": summary["added"],
        "removed": summary["removed"],
        "msrp_changed": summary["fields"]["msrp"]["changed"],
        "dealer_changed": summary["fields"]["dealer_id"]["changed"],
    }
    assert summary["gone"] == 0
    switches = diff.changed.filter("source_switch", field="msrp").collect()
    assert switches.height
    assert switches.filter(pl.col("source_before") == pl.col("source_after")).is_empty()


def test_real_legacy_bodies_are_read_and_filed_under_the_day_of_their_capture(folder, tmp_path):
    entries = []
    for file in sorted(folder.glob("legacy_search_*.request.json")):
        sent, body = json.loads(file.read_text()), file.with_name(file.name.replace(".request", "")).read_text()
        request = {"method": sent["method"], "url": sent["url"], "postData": {"text": json.dumps(sent["body"])}}
        response = {"status": 200, "content": {"text": body}}
        entries.append({"startedDateTime": "2022-07-08T02:00:00Z", "request": request, "response": response})
    entries.append({**entries[0], "request": {"method": "GET", "url": "https://www.toyota.com/logo.png"}})
    (tmp_path / "legacy.har").write_text(json.dumps({"log": {"entries": entries}}))

    code, report = import_files(tmp_path / "store", tmp_path / "legacy.har")

    cars = ci.Store(tmp_path / "store").scan("toyota/us/consolidated/inventory").collect()
    assert (code, report["day"], report["matched"], report["unmatched"]) == (0, "2022-07-07", 3, 1)
    assert sorted(cars["dealer_id"]) == ["02016", "02050"]
    assert cars.filter(dealer_id="02016").select(
        "vin", "model", "model_year", "trim", "exterior_color", "msrp"
    ).rows() == [("5TDYSKFC8NS065385", "Sienna", 2022, "XLE", "Windchill Pearl", 44934)]
