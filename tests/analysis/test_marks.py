"""Days that a person has marked bad or good."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, time

import pytest

from columnar_ingest.assets import materialize
from columnar_ingest.cli import main
from columnar_ingest.report import write_report
from columnar_ingest.store.marks import Mark, read_marks, set_marks
from columnar_ingest.store.partitions import Partitions
from tests.analysis.helpers import HOSTILE, put
from tests.catalog.clients.helpers import extracted
from tests.lot import SITE, STOCK, Lot, cars, day, declared, source

PRICED = declared({"price": "price"})


@pytest.fixture
def lot(tmp_path):
    with Lot(tmp_path) as lot:
        yield lot


def mark(store, number, *arguments):
    assert main(["mark", "acme/us", "--day", str(day(number)), *arguments, "--store", str(store)]) == 0


def status(lot, last):
    return lot.store.status(days=last, now=datetime.combine(day(last), time(18), UTC))


def glitch(lot):
    """On the second day the site shows test prices, a car that does not exist, and lacks two."""
    lot.run(1, PRICED, site=cars(30, price="100"))
    lot.run(2, PRICED, site=[*cars(28, price="1"), {"vin": "TEST"}])


def test_a_bad_day_is_struck_out_of_history_until_its_mark_is_cleared(any_store):
    with Lot(any_store) as lot:
        glitch(lot)
        rows, before = lot.store.scan(STOCK).collect(), lot.store.history(STOCK).collect()
        mark(any_store, 2, "--bad", "--reason", "test data")
        materialize(PRICED, day=day(2), store=any_store, from_raw=True)
        for key in (STOCK, SITE):
            history = lot.store.history(key).collect()
            assert history.select("last_seen", "gone", "price").unique().rows() == [(day(1), False, "100")]
            assert (history.height, history["price_changes"].list.len().sum()) == (30, 0)
        assert lot.store.history(STOCK, day(2)).collect().is_empty()
        assert lot.store.scan(STOCK).collect().equals(rows)
        mark(any_store, 2, "--clear")
        assert before["gone"].sum() == 2
        assert lot.store.history(STOCK).collect().equals(before)


def test_diff_concludes_nothing_from_a_bad_day_and_by_default_passes_over_it(lot):
    glitch(lot)
    mark(lot.folder, 2, "--bad", "--reason", "test data")
    found = lot.store.diff(STOCK).summary()
    assert (found["removed"], found["gone"], found["changed"]) == (2, 0, 0)
    assert "2026-03-02 proves nothing gone: it is marked bad: test data." in found["warnings"]
    assert lot.store.explain(STOCK, "TEST").warnings == ["This day is marked bad: test data"]

    lot.run(3, PRICED, site=[*cars(28, price="100"), *cars(1, 28, price="90")])
    found = lot.store.diff(STOCK).summary()
    assert (found["before"]["day"], found["gone"], found["changed"]) == (day(1), 1, 1)
    assert found["warnings"] == ["2026-03-02, which lies between, is marked bad: test data"]
    found = lot.store.diff(STOCK, day(2)).summary()
    assert (found["removed"], found["gone"], found["changed"]) == (1, 0, 0)
    history = lot.store.history(STOCK).collect()
    assert history.filter("gone").select("vin", "gone_on", "gone_on_uncertain").rows() == [("V029", day(3), True)]
    assert history["price_changes"].explode().drop_nulls().struct.unnest().rows() == [(day(3), "100", "90", "site")]


def test_bad_days_are_no_baseline_and_make_no_new_level(lot):
    for number, count in enumerate((50, 20, 20, 20), 1):
        lot.run(number, site=cars(count))
    assert lot.gone() == (30, 30)
    assert (
        main(["mark", "acme", "--day", "2026-03-02..", "--bad", "--reason", "outage", "--store", str(lot.folder)]) == 0
    )
    assert lot.gone() == (0, 0)
    assert lot.run(5, site=cars(49)) == {}
    assert lot.gone() == (1, 1)


def test_a_good_day_proves_its_fall_and_is_the_level_from_then_on(lot):
    for number in (1, 2, 3):
        lot.run(number, site=cars(50))
    assert "drift" in lot.run(4, site=cars(20))
    mark(lot.folder, 4, "--good")
    assert lot.gone() == (30, 30)
    assert status(lot, 4).pipelines[0].findings == []
    assert not materialize(declared(), day=day(4), store=lot.folder, from_raw=True).failed_checks
    assert lot.run(5, site=cars(19)) == {}
    assert lot.run(6, site=cars(9)) == {"drift": "9 rows, usually 20"}
    dates = lot.store.history(STOCK).filter("gone").group_by("gone_on").len().sort("gone_on").collect()
    assert dates.rows() == [(day(4), 30), (day(5), 1)]


def test_good_vouches_neither_for_a_failed_query_nor_for_rows_without_a_key(lot, capfd):
    split = declared(sources=[source("site", "east", "west")])
    lot.run(1, split, east=cars(40), west=cars(40, 100))
    lot.run(2, split, east=cars(10), west=None)
    mark(lot.folder, 2, "--good")
    assert "does not make 2026-03-02 complete" in capfd.readouterr().out
    assert lot.gone() == (30, 30)
    lot.run(3, split, west=[{"VIN": car["vin"]} for car in cars(40, 100)])
    mark(lot.folder, 3, "--good")
    assert lot.gone() == (30, 0)


def test_a_mark_shows_with_its_reason_as_text_and_a_bad_day_raises_no_alarm(lot, tmp_path, capfd):
    lot.run(1, site=cars(30))
    lot.run(2, site=None)
    assert not status(lot, 2).ok
    mark(lot.folder, 1, "--good", "--reason", "counted by hand")
    mark(lot.folder, 2, "--bad", "--reason", HOSTILE)
    found = status(lot, 2)
    assert (found.ok, list(found.pipelines[0].days.values())) == (True, ["complete", "bad"])
    assert found.summary()["pipelines"][0]["marks"]["2026-03-02"]["reason"] == HOSTILE
    assert "marked good: counted by hand" in str(found)
    assert "marked bad: <img" in str(found)
    assert "\x1b[2J" not in str(found) + capfd.readouterr().out
    marks = lot.store.partitions().select("day", "mark", "mark_reason").unique().sort("day").collect()
    assert marks.rows() == [(day(1), "good", "counted by hand"), (day(2), "bad", HOSTILE)]
    page = write_report(lot.store, tmp_path / "report.html").read_text()
    assert ("is <bdi>marked bad: &lt;img" in page, "<img" in page) == (True, False)
    assert "1 Mar is <bdi>marked good: counted by hand" in page
    assert "</i>marked bad</span>" in page


def test_a_flow_reads_the_last_day_that_is_not_bad(lot):
    glitch(lot)
    mark(lot.folder, 2, "--bad", "--reason", "test data")
    snapshot = extracted(lot.folder, "inventory", STOCK)[0]
    assert (snapshot.verdict, list(snapshot.notes)) == ("complete", [f"Read 30 rows of {STOCK} for 2026-03-01."])


def test_marks_that_are_made_at_once_are_all_kept(any_store):
    partitions = Partitions(any_store)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: set_marks(partitions, "acme/us", [day(number)], Mark("good")), range(8)))
    assert list(read_marks(partitions, "acme/us")) == [day(number) for number in range(8)]
    assert read_marks(partitions, "acme/de") == {}


@pytest.mark.parametrize(
    ("arguments", "code", "told"),
    [
        ("acme/us --day 2026-03-01 --bad", 2, "--reason"),
        ("acme/us --day 2026-03-01 --good --clear", 2, "one of --bad, --good and --clear"),
        ("acme/us --good", 2, "Give --day"),
        ("acme/us --good --bad", 2, "Give --day"),
        ("acme/us --day 2026-03-01 --clear --reason x", 2, "goes with"),
        ("acme/us --day 2025-03-01 --good", 1, "Its days run from 2026-03-01"),
        ("acme --day 2026-03-01 --good", 1, "Name acme/de or acme/us"),
        (f"{STOCK} --day 2026-03-01 --good", 1, "Name acme/us"),
        ("acme/uk --day 2026-03-01 --good", 1, "There is no acme/uk"),
    ],
)
def test_a_mark_that_cannot_be_meant_is_refused(tmp_path, capfd, arguments, code, told):
    for key in (STOCK, "acme/de/consolidated/stock"):
        put(tmp_path, key, day(1))
    assert main(["mark", *arguments.split(), "--store", str(tmp_path), "--json"]) == code
    assert told in json.loads(capfd.readouterr().out)["error"]
    assert not (tmp_path / "_marks").exists()
