"""Both jobs, the fetch and the objects that users are handed accept and refuse the same JSON."""

import json
from base64 import b64encode
from codecs import BOM_UTF8
from dataclasses import replace
from decimal import Decimal

import polars as pl
import pytest

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.errors import LimitError
from columnar_ingest.http import Cursor, Limits, Paging, Request, Response, Retry, fetch
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.testing import Origin, Reply
from tests.catalog.feeds import config_of, mapped, mapped_snapshot, shopify_product, snapshot_of

JSON = "application/json"
ONCE = Retry(attempts=1)
COLUMNS = {"id": "id", "title": "name"}


def body(name, other=b"0"):
    return b'{"items": [{"id": 1, "name": %b, "unread": [%b]}, {"id": 2, "name": "b"}]}' % (name, other)


def encoded(name, charset):
    return body(b'"@"').decode().replace("@", name).encode(charset)


ACCEPTED = {
    "bom": (BOM_UTF8 + body(b'"a"'), JSON, "a", "BOM"),
    "tab": (body(b'"as\tnew"'), JSON, "as\tnew", "control characters"),
    "unread line break": (body(b'"a"', b'"x\ny"'), JSON, "a", "control characters"),
    "nan": (body(b'"a"', b"NaN"), JSON, "a", "NaN or Infinity"),
    "infinity": (body(b'"a"', b"-Infinity, Infinity"), JSON, "a", "NaN or Infinity"),
    "half a pair": (body(rb'"a \ud83d"'), JSON, "a \ufffd", "half a surrogate pair"),
    "latin-1": (encoded("Orléans", "latin-1"), f"{JSON}; charset=ISO-8859-1", "Orléans", "cp1252"),
    "cyrillic": (encoded("Чашка", "cp1251"), f'{JSON};charset="windows-1251"', "Чашка", "cp1251"),
    "a backslash as second byte": (encoded("表ソ", "shift_jis"), f"{JSON}; charset=Shift_JIS", "表ソ", "cp932"),
    "utf-16 by header": (encoded("a", "utf-16-le"), f"{JSON}; charset=utf-16le", "a", "utf-16"),
    "utf-16 by bom": (encoded("é", "utf-16"), JSON, "é", "utf-16"),
    "utf-8 under a wrong label": (encoded("Orléans", "utf-8"), f"{JSON}; charset=ISO-8859-1", "Orléans", None),
    "a number past a double": (body(b'"a"', b"1e999"), JSON, "a", None),
}
DAMAGE = {b"1 2": 2, b"tru": 3, b"01": 1, rb'"\x"': 2, b'{"a" 1}': 5, b"1,": 2, b"1.": 2, b"{'a': 1}": 1}


def pipeline(**options):
    source = ci.Source("s", [Request("https://cars.example/s")], records="items", record_id="id", retry=ONCE, **options)
    site = ci.Transform("site", source, {"id": "id", "name": "name"})
    return ci.Pipeline("acme", "us", [ci.Entity("cars", {"id": pl.String, "name": pl.String}, "id", [site])])


def stored_names(store):
    return ci.Store(store).scan("acme/us/consolidated/cars").collect()["name"].to_list()


def has_note(notes, note):
    return note in " ".join(notes) if note else not any(notes)


@pytest.mark.parametrize(("content", "label", "name", "note"), ACCEPTED.values(), ids=ACCEPTED)
class TestAccepted:
    def test_a_pipeline_reads_it_and_keeps_it_verbatim(self, tmp_path, content, label, name, note):
        with Origin({"/s": Reply(content, headers={"content-type": label})}) as origin:
            checks = run_day(pipeline(), tmp_path, origin=origin.url)
        told = checks["acme/us/raw/s", "completeness"].metadata
        assert (stored_names(tmp_path), told["verdict"]) == ([name, "b"], "complete")
        assert has_note(told["notes"], note)
        assert ci.Store(tmp_path).scan("acme/us/raw/s").collect()["body"].to_list() == [content]
        # Another declaration has the stored body judged again, with only the headers that were kept.
        assert all(check.passed for check in run_day(pipeline(cap=99), tmp_path, from_raw=True).values())
        assert stored_names(tmp_path) == [name, "b"]

    def test_an_import_reads_it(self, tmp_path, content, label, name, note):
        answer = {"status": 200, "headers": [{"name": "Content-Type", "value": label}]}
        answer["content"] = {"text": b64encode(content).decode(), "encoding": "base64"}
        entry = {"startedDateTime": "2026-03-01T12:00:00Z", "request": {"url": "https://cars.example/s"}}
        (har := tmp_path / "s.har").write_text(json.dumps({"log": {"entries": [entry | {"response": answer}]}}))
        run_day(pipeline(), tmp_path, import_day([pipeline()], [har], tmp_path, None).day, from_raw=True)
        assert stored_names(tmp_path) == [name, "b"]

    def test_a_flow_reads_it(self, content, label, name, note):
        feed = Response(url="https://shop.example/feed", body=content, headers={"content-type": label})
        result = mapped_snapshot(replace(snapshot_of(), feeds=[feed]), config_of(columns=COLUMNS))
        assert (result.products["title"].to_list(), result.verdict) == ([name, "b"], "complete")
        assert has_note([result.notes], note)

    def test_users_are_handed_the_same(self, content, label, name, note):
        with Origin({"/s": Reply(content, headers={"content-type": label})}) as origin:
            (page,) = fetch(f"{origin.url}/s", records="items")
        assert page.records[0]["name"] == page.document["items"][0]["name"] == name


@pytest.mark.parametrize(("damage", "at"), DAMAGE.items())
def test_damage_that_no_path_reads_is_refused_with_its_byte_offset(damage, at):
    content = b'{"items": [{"id": 1, "name": "a"}, {"id": 2, "unread": [%b]}]}' % damage
    where = f"at byte {content.index(b'[', 20) + 1 + at}"
    with Origin({"/s": content}) as origin:
        run = fetch(f"{origin.url}/s", records="items", retry=ONCE)
        assert (list(run), run.verdict) == ([], "short")
    assert where in run.reasons[0]
    result = mapped(content, [{"id": 3, "name": "c"}], columns=COLUMNS)
    assert (result.ids, result.verdict) == (["1", "3"], "short")
    assert where in result.reasons


def test_an_offset_counts_what_stands_before_a_feeds_json():
    content = BOM_UTF8 + b'Notice: x on line 3\n[{"id": 1, "name": "a"} ?]'
    assert f"at byte {content.index(b'?')}" in mapped(content, columns=COLUMNS).reasons


@pytest.mark.parametrize("bad", [0, 1, 2])
def test_any_line_of_json_lines_can_be_damaged_alone(bad):
    lines = [b'{"id": %d, "name": "two\nlines"}' % n if n == 2 else b'{"id": %d, "name": "a"}' % n for n in range(4)]
    lines[bad] = lines[bad][:19]
    result = mapped(b"\r\n".join(lines), columns=COLUMNS)
    assert (result.ids, result.verdict) == ([str(n) for n in range(4) if n != bad], "short")
    assert f"record {bad + 1}" in result.reasons


def test_nesting_has_one_limit_and_needs_no_recursion(tmp_path):
    deep = body(b'"a"', b"[" * 50_000 + b"]" * 50_000)
    with Origin({"/s": deep}) as origin:
        refused = run_day(pipeline(), tmp_path / "a", origin=origin.url)["acme/us/raw/s", "completeness"]
        run_day(pipeline(limits=Limits(nesting=50_004)), tmp_path, origin=origin.url)
    assert "limit of 200 levels" in refused.summary
    assert stored_names(tmp_path) == ["a", "b"]
    lines = b'{"id": 1, "name": "a"}\n{"id": 2, "x": %b}' % (b"[" * 300 + b"]" * 300)
    for feed in (deep, lines):
        with pytest.raises(LimitError, match=r"limit of 200 levels.*max_nesting"):
            mapped(feed, columns=COLUMNS)
    assert mapped(b'[{"id": 0}, %b]' % lines[23:], columns=COLUMNS, max_nesting=302).ids == ["0", "2"]


def test_ids_keep_their_exact_text():
    ids = ["10.1", "10.10", "18446744073709551617", "18446744073709551618", "1e2", "100"]
    content = '{"total": 6, "items": [%s]}' % ",".join(f'{{"id": {id}, "name": "a"}}' for id in ids)  # noqa: UP031
    assert mapped(content, columns=COLUMNS).ids == sorted(ids)
    with Origin({"/s": content.encode()}) as origin:
        run = fetch(f"{origin.url}/s", records="items", record_id="id", total="total")
        assert [car["id"] for car in run.records()][2:4] == [2**64 + 1, 2**64 + 2]
    assert (run.verdict, run.queries[0].distinct) == ("complete", 6)


@pytest.mark.parametrize("cursor", ["18446744073709551617", "1700000000.123456789", "1.50", "7"])
def test_a_cursor_goes_back_as_it_came(cursor):
    pages = iter([b'{"items": [1], "next": %b}' % cursor.encode(), b'{"items": [2]}'] * 2)
    with Origin({"/s": lambda request: next(pages)}) as origin:
        for request in (f"{origin.url}/s", Request(f"{origin.url}/s", json={"after": None})):
            assert list(fetch(request, records="items", paging=Cursor("after", next="next")).records()) == [1, 2]
    assert (origin.requests[1].params["after"], origin.requests[3].body) == (cursor, b'{"after":%b}' % cursor.encode())


def test_a_users_own_pager_is_handed_python_objects():
    seen = []

    class Watching(Paging):
        def onward(self, response, document):
            seen.append(document)
            return super().onward(response, document)

    with Origin({"/s": {"items": [1]}}) as origin:
        list(fetch(f"{origin.url}/s", records="items", paging=Watching()))
    assert seen == [{"items": [1]}]


@pytest.mark.parametrize(
    ("number", "price", "quantity"),
    [("12.000", "12", 12), ("1.299", "1.299", 1), ("3.15e4", "31500", 31500), ("25E-1", "2.5", 2), ("100", "100", 100)],
)
def test_a_json_number_is_never_read_as_thousands(number, price, quantity):
    flat = f'[{{"id": 1, "p": "2,50", "q": 1}}, {{"id": 2, "p": {number}, "q": {number}}}]'
    nested = json.dumps([shopify_product(2, "@")]).replace('"@"', f'{number}, "inventory_quantity": {number}')
    columns = {"id": "id", "price": "p", "quantity": "q"}
    for sku in (mapped(flat, columns=columns, decimal_separator=",").sku("2"), mapped(nested).sku("20")):
        assert (sku["price"], sku["quantity"]) == (Decimal(price), quantity)


@pytest.mark.parametrize("number", ["NaN", "1e-400", "1e400"])
def test_a_number_that_is_no_price_costs_only_its_product(number):
    result = mapped(f'[{{"id": 1, "p": 5}}, {{"id": 2, "p": {number}}}]', columns={"id": "id", "price": "p"})
    assert (result.ids, result.rejects["text"].to_list(), result.verdict) == (["1"], [number], "complete")
