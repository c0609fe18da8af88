import asyncio
import gzip
import threading
import time
from xml.sax.saxutils import escape

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.feeds import FORMATS, write_feed
from columnar_ingest.catalog import transform as module
from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.verdict import Verdict
from tests.catalog.feeds import (
    NOW,
    config_of,
    delimited,
    item,
    json_lines,
    mapped,
    mapped_snapshot,
    rss,
    shopify_product,
    snapshot_of,
    woo_product,
)

FEED = "id,title,price\n" + "".join(f"{n},Mug,5\n" for n in range(12))


@pytest.mark.parametrize("format", FORMATS)
def test_the_batch_size_changes_nothing_and_a_changed_feed_differs_by_its_share(tmp_path, format):
    before, after = (
        write_feed(tmp_path / "feed", products=100, format=format, changed=c).read_bytes() for c in (0, 0.03)
    )
    whole = mapped(before)
    assert len(whole.ids) == 100
    assert mapped(before, batch_size=30).content() == whole.content()
    differing = set(mapped(after).skus.rows()) - set(whole.skus.rows())
    assert len({sku[1] for sku in differing}) == 3


@pytest.mark.parametrize("verdict", [Verdict.SHORT, Verdict.UNKNOWN])
def test_what_came_of_a_short_fetch_is_mapped_and_its_verdict_travels(verdict):
    result = mapped_snapshot(snapshot_of(FEED, verdict=verdict, reasons=["page 2 failed"]), config_of())
    assert (len(result.ids), result.verdict, result.reasons) == (12, verdict, "page 2 failed")


class Gauge:
    """Stands around `build_batch`, and counts the threads inside."""

    def __init__(self, monkeypatch, hold):
        self.inside, self.peak, self.calls = 0, 0, 0
        self._lock, self._hold, self._build = threading.Lock(), hold, module.build_batch
        monkeypatch.setattr(module, "build_batch", self)

    def __call__(self, *arguments):
        with self._lock:
            self.inside, self.calls = self.inside + 1, self.calls + 1
            self.peak = max(self.peak, self.inside)
        try:
            self._hold()
            return self._build(*arguments)
        finally:
            with self._lock:
                self.inside -= 1


def run():
    return module.transform(snapshot_of(FEED), config_of(batch_size=1), now=NOW, parallelism=3)


def test_batches_run_side_by_side_up_to_the_bound(monkeypatch):
    barrier = threading.Barrier(3, timeout=60)
    gauge = Gauge(monkeypatch, barrier.wait)
    assert len(asyncio.run(run()).batches) == 12
    assert gauge.peak == 3


def test_when_cancelled_twice_it_still_returns_only_after_its_threads(monkeypatch):
    release = threading.Event()
    gauge = Gauge(monkeypatch, lambda: release.wait(60))

    async def cancel():
        task = asyncio.create_task(run())
        while gauge.inside < 3:
            await asyncio.sleep(0.005)
        for _ in range(2):
            task.cancel()
            await asyncio.sleep(0.05)
        assert not task.done()
        release.set()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (gauge.inside, gauge.calls) == (0, 3)

    asyncio.run(cancel())


def test_a_failing_batch_stops_the_others_before_the_error_is_raised(monkeypatch):
    first = threading.Lock()
    gauge = Gauge(monkeypatch, lambda: 1 / 0 if first.acquire(blocking=False) else time.sleep(0.2))

    async def fail():
        with pytest.raises(ZeroDivisionError):
            await run()
        assert gauge.inside == 0

    asyncio.run(fail())


TABLES = {
    "google": lambda id, title, price: {"id": id, "title": title, "price": price},
    "shopify": lambda id, title, price: {"Handle": id, "Title": title, "Variant Price": price},
    "woo": lambda id, title, price: {"ID": id, "Type": "simple", "Name": title, "Regular price": price},
}
DOCUMENTS = {
    "rss": lambda rows: rss(*(item(id, price, title=escape(title)) for id, title, price in rows)),
    "shopify": lambda rows: orjson.dumps({"products": [shopify_product(i, p, title=t) for i, t, p in rows]}).decode(),
    "lines": lambda rows: json_lines(*(shopify_product(i, p, title=t) for i, t, p in rows)).decode(),
    "woo": lambda rows: orjson.dumps(
        [woo_product(i, p, name=t) for i, t, p in rows], option=orjson.OPT_INDENT_2
    ).decode(),
}
TITLES = st.text("aé<&,;|\t\"' \n", max_size=8).map(lambda text: f"a{text}z")
CATALOGUES = st.lists(
    st.tuples(st.integers(1, 99), TITLES, st.integers(1, 999).map(str)),
    min_size=1,
    max_size=4,
    unique_by=lambda row: row[0],
)


@st.composite
def feeds(draw):
    rows = draw(CATALOGUES)
    if draw(st.booleans()):
        return rows, DOCUMENTS[draw(st.sampled_from(list(DOCUMENTS)))](rows)
    row = TABLES[draw(st.sampled_from(list(TABLES)))]
    names = draw(st.permutations(list(row(*rows[0]))))
    case = draw(st.sampled_from([str, str.upper, str.lower]))
    dialect = {"delimiter": draw(st.sampled_from(",;\t|~")), "quoting": draw(st.sampled_from([0, 1]))}
    dialect["lineterminator"] = draw(st.sampled_from(["\n", "\r\n"]))
    above = draw(st.sampled_from(["", "\n", "Our products, June\n\n", "sep=;\n"]))
    return rows, above + delimited(map(case, names), *([row(*values)[n] for n in names] for values in rows), **dialect)


def seen(result):
    joined = result.products.join(result.skus, left_on="external_id", right_on="product_external_id")
    return {
        (int(id), title, str(int(price))) for id, title, price in joined.select("external_id", "title", "price").rows()
    }


@settings(max_examples=80)
@given(feeds(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "latin-1"]), st.sampled_from([bytes, gzip.compress]))
def test_a_catalogue_is_the_same_in_every_format_dialect_and_encoding(feed, encoding, pack):
    rows, text = feed
    result = mapped(pack(text.encode(encoding)))
    assert (seen(result), result.verdict, result.rejects.height) == (set(rows), "complete", 0)


@settings(max_examples=60)
@given(feeds(), st.floats(0, 1))
def test_a_cut_gzip_is_never_complete_and_never_gives_a_wrong_value(feed, share):
    rows, text = feed
    packed = gzip.compress(text.encode(), compresslevel=0)
    try:
        result = mapped(packed[: 2 + int(share * (len(packed) - 3))])
    except InputError:
        return
    assert result.verdict == "short"
    assert seen(result) <= set(rows)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "is empty"),
        ("<!DOCTYPE html><html><body>Checking your browser</body></html>", "a web page"),
        ("<goods><good/></goods>", "neither RSS nor Atom"),
        ("code;label;cost\n1;a;2\n", "'code', 'label', 'cost'.*columns"),
        ('[{"code": 1, "cost": 2}]', "'code', 'cost'.*columns"),
        ('{"errors": "Not Found"}', "no list of products.*Not Found"),
        ('{"products": null}', "no list of products"),
        (b"PK\x03\x04\x14\x00", "Excel"),
        (b"%PDF-1.7", "a PDF"),
        (bytes(range(256)), "not in a format"),
    ],
)
def test_what_is_no_feed_is_refused_with_what_it_is(body, message):
    with pytest.raises(InputError, match=message):
        mapped(body)


@pytest.mark.parametrize("body", ["[]", '{"products": []}', rss(), "id,title,price\n", "Handle,Title,Variant Price"])
def test_a_feed_without_products_is_complete_and_empty(body):
    result = mapped(body)
    assert (result.ids, result.verdict) == ([], "complete")


def test_a_named_mapper_is_the_only_one_tried():
    both = "id,Handle,Title,Price,Option1 Value\n1,tee,Tee,5,S\n"
    assert (mapped(both).ids, mapped(both, mapper="google").ids) == (["tee"], ["1"])
    with pytest.raises(InputError, match="does not fit the flow's `mapper`"):
        mapped(both, mapper="shopify_json")


def test_several_documents_are_one_catalogue():
    assert mapped("id,title,price\n1,a,5\n", "price;id;title;brand\n6;2;b;X\n").prices == {"1": "5", "2": "6"}


@pytest.mark.parametrize(
    "body",
    [
        "id,title,price\n1,a,5\n2,b,5\n3,c,5\n",
        'id,title,price,brand\n1,"a\nb",5\n2,b,5\n3,c,5\n',
        rss(*map(item, (1, 2, 3))),
        [woo_product(id) for id in (1, 2, 3)],
        json_lines(*map(woo_product, (1, 2, 3))),
        [shopify_product(1, "5", "6", "7")],
    ],
)
def test_more_records_than_the_limit_are_refused_in_every_syntax(body):
    assert mapped(body, max_records=3).skus.height == 3
    with pytest.raises(LimitError, match=r"limit of 2 records.*`max_records`"):
        mapped(body, max_records=2)


def test_of_two_attributes_with_one_name_each_owner_keeps_its_first():
    params = '<param name="Size">{}</param><param name="Colour">red</param><param name="Size">other</param>'
    offers = "".join(f'<offer id="{id}"><name>Mug</name><price>5</price>{params.format(id)}</offer>' for id in "ab")
    result = mapped(f"<yml_catalog><shop><offers>{offers}</offers></shop></yml_catalog>")
    assert result.attributes.select("sku_external_id", "name", "value").rows() == [
        ("a", "Colour", "red"),
        ("a", "Size", "a"),
        ("b", "Colour", "red"),
        ("b", "Size", "b"),
    ]
