"""A feed that says that it is a part is short, however it is mapped."""

import pytest

from columnar_ingest.raw.snapshots import reopen
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.testing import Reply
from tests.catalog.clients.helpers import KEY, extracted, synced
from tests.catalog.clients.test_shopify import storefront
from tests.catalog.feeds import delimited, item, json_lines, mapped, mapped_snapshot, rss, shopify_product, woo_product
from tests.catalog.packing import workbook

PRODUCTS = [woo_product(1), woo_product(2)]
CSV = "id,title,price\n1,a,5\n2,b,6\n"


@pytest.mark.parametrize("body", [PRODUCTS, CSV], ids=["json", "csv"])
@pytest.mark.parametrize(
    ("headers", "verdict"),
    [
        ({"Link": '</feed?page=2>; rel="next"'}, "short"),
        ({"Link": '</feed?page=1>; rel="prev"'}, "short"),
        ({"X-WP-Total": "3"}, "short"),
        ({"X-WP-TotalPages": "2"}, "short"),
        ({"Content-Range": "items 0-1/3"}, "short"),
        ({"X-Total-Count": "2", "X-WP-TotalPages": "1", "Link": '</wp-json/>; rel="https://api.w.org/"'}, "complete"),
    ],
)
def test_headers_are_heeded_live_and_from_raw_though_the_body_is_as_it_was(origin, tmp_path, body, headers, verdict):
    extracted(tmp_path, "file", origin.add("/feed", body))
    live, config = extracted(tmp_path, "file", origin.add("/feed", Reply(body, headers=headers)))
    for snapshot in (live, reopen(Partitions(tmp_path), KEY)):
        result = mapped_snapshot(snapshot, config)
        assert (result.ids, result.verdict) == (["1", "2"], verdict)


def test_a_feed_that_is_not_modified_keeps_its_signs_and_takes_new_ones(origin, tmp_path):
    headers = {"ETag": "v1", "X-Total-Count": "2"}
    url = origin.add("/feed", lambda r: Reply(*((b"", 304) if "if-none-match" in r.headers else (CSV, 200)), headers))
    assert [synced(tmp_path, "file", url).verdict for _ in range(2)] == ["complete"] * 2
    headers["X-Total-Count"] = "3"
    assert [synced(tmp_path, "file", url).verdict for _ in range(2)] == ["short"] * 2
    assert len(origin.requests) == 5


@pytest.mark.parametrize(
    ("around", "kind"),
    [
        ({"next": "https://acme.example/feed?page=2"}, "more"),
        ({"meta": {"next_cursor": "abc"}}, "more"),
        ({"has_more": True}, "more"),
        ({"partial": True}, "more"),
        ({"timed_out": True}, "more"),
        ({"total": 3}, "total"),
        ({"pagination": {"total_pages": 2}}, "pages"),
        ({"headers": {"x-wp-total": "3"}}, "total"),
        ({"Headers": {"X-WP-TotalPages": ["2"]}}, "pages"),
        ({"response_headers": {"Link": '<https://acme.example/feed?page=2>; rel="next"'}}, "more"),
        ({"errors": [{"message": "shard 2 is down"}]}, "error"),
    ],
)
def test_a_sign_around_the_records_is_heeded_unless_it_is_ignored(around, kind):
    for body in ({"products": PRODUCTS, **around}, json_lines(*PRODUCTS, around))[: 1 if kind == "error" else 2]:
        result = mapped(body)
        assert (result.ids, result.rejects.height, result.verdict) == (["1", "2"], 0, "short")
        assert f'"{kind}" to `ignored_signs`' in result.reasons
        assert mapped(body, ignored_signs=[kind]).verdict == "complete"


def test_an_envelope_that_says_that_this_is_all_is_believed():
    around = {"total": 2, "next": None, "has_more": False, "pages": 1, "errors": [], "status": "ok", "code": 200}
    assert mapped({"data": {"items": PRODUCTS, **around}}).verdict == "complete"
    assert mapped({"data": PRODUCTS, "headers": {"x-wp-total": 2, "link": None, "vary": []}}).verdict == "complete"
    assert mapped({"a": {"b": PRODUCTS, "total": 3}}, records="a.b").verdict == "short"


@pytest.mark.parametrize("place", ["<channel>", "</channel>"])
@pytest.mark.parametrize(
    ("element", "verdict"),
    [
        ('<atom:link href="/feed?p=2" rel="next"/>', "short"),
        ("<openSearch:totalResults>3</openSearch:totalResults>", "short"),
        ('<atom:link href="/feed" rel="self"/><openSearch:totalResults>2</openSearch:totalResults>', "complete"),
    ],
)
def test_a_channels_next_link_and_total_are_heeded(place, element, verdict):
    feed = rss(item(1, more='<link rel="next" href="/2"/><total>9</total>'), item(2))
    spelt = place + element if place == "<channel>" else element + place
    assert mapped(feed.replace(place, spelt)).verdict == verdict


@pytest.mark.parametrize(
    ("count", "query", "verdict"),
    [
        (29, "", "complete"),
        (30, "", "complete"),
        (31, "", "short"),
        (31, "?limit=250", "complete"),
        (251, "?limit=1000", "short"),
        (31, "?page=2", "short"),
    ],
)
def test_one_page_of_a_shopify_storefront_is_not_its_catalogue(origin, tmp_path, count, query, verdict):
    result = synced(tmp_path, "file", f"{storefront(origin, count)}/products.json{query}")
    assert (result.verdict, "client `shopify`" in result.reasons) == (verdict, verdict == "short")


def test_a_plain_file_named_as_the_storefronts_is_whole(origin, tmp_path):
    url = origin.add("/products.json", {"products": [shopify_product(id) for id in range(1, 31)]})
    assert synced(tmp_path, "file", url).verdict == "complete"


@pytest.mark.parametrize(
    ("around", "verdict"),
    [
        ({"complete": False}, "short"),
        ({"status": "partial"}, "short"),
        ({"complete": True, "partial": False}, "complete"),
    ],
)
def test_a_file_may_admit_that_it_is_not_whole(around, verdict):
    assert mapped({"products": PRODUCTS, **around}).verdict == verdict


@pytest.mark.parametrize("saved", [lambda rows: delimited(*rows), workbook], ids=["csv", "workbook"])
@pytest.mark.parametrize(
    ("footer", "kind"),
    [
        ("Page 1 of 3", "pages"),
        ("Seite 1 von 2", "pages"),
        ("Showing 1-2 of 250 products", "total"),
        ("250 rows exported", "total"),
        ("Total records: 1,250", "total"),
        ("Only the first 2 rows were exported", "more"),
        ("... 248 more rows", "more"),
        ("Page 3 of 3", None),
        ("Showing 1-2 of 2 products", None),
        ("3 rows exported", None),
        ("Exports are limited to 1000 rows", None),
        ("Find 10,000 more products at acme.example. Prices include VAT", None),
        ("Prices are subject to typographical errors", None),
    ],
)
def test_a_footer_that_tells_of_more_is_heeded_unless_it_is_ignored(saved, footer, kind):
    body = saved([*(line.split(",") for line in CSV.splitlines()), [footer]])
    result = mapped(body)
    assert (result.ids, result.verdict) == (["1", "2"], "short" if kind else "complete")
    assert mapped(body, ignored_signs=[kind or "error"]).verdict == "complete"


@pytest.mark.parametrize("footer", ["Internal Server Error", "The export failed at row 3", "Results truncated here"])
def test_a_workbook_may_end_in_its_writers_error(footer):
    result = mapped(workbook([*(line.split(",") for line in CSV.splitlines()), [footer]]))
    assert (result.ids, result.verdict) == (["1", "2"], "short")


@pytest.mark.parametrize(
    ("document", "verdict"),
    [
        ('<products total="3">{}</products>', "short"),
        ('<r><products count="3">{}</products></r>', "short"),
        ('<r><paging page="1" total_pages="2"/><products>{}</products></r>', "short"),
        ("<r><error>Shard 2 is down</error><products>{}</products></r>", "short"),
        ('<r status="error"><products>{}</products></r>', "short"),
        ('<r><products>{}</products><error code="7"/></r>', "short"),
        ('<r status="ok"><products total="2" page="1" pages="1">{}</products></r>', "complete"),
        ('<r><categories count="9"><total>9</total></categories><currency code="498"/><all>{}</all></r>', "complete"),
        ("<r><products>{}</products><errors/><warnings>0</warnings><error>false</error></r>", "complete"),
        ("<r><products>{}</products><categories><c>Warning signs</c></categories></r>", "complete"),
        ("<r><products>{}</products><categories><c>Mugs</c></categories>Bad Gateway</r>", "short"),
    ],
)
def test_any_xml_is_judged_by_what_stands_around_its_records(document, verdict):
    records = "".join(f"<product><id>{id}</id><price>5</price></product>" for id in (1, 2))
    result = mapped(document.format(records), columns={"id": "id", "price": "price"})
    assert (result.ids, result.verdict) == (["1", "2"], verdict)
