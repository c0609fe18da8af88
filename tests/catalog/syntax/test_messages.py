"""A feed that ends in its server's error is short, and one that ends in anything harmless is not."""

import gzip
import json
import zlib

import pytest

from tests.catalog.feeds import item, json_lines, mapped, rss, woo_product

ERRORS = {
    "page": "<html><body><h1>500 Internal Server Error</h1></body></html>\n",
    "styled page": '<!DOCTYPE html>\n<html lang="en">\n<style>\nh1 { color: rgba(0,0,0,1); }\n'
    "p{font-family:Arial,Tahoma,serif}\n</style>\n<h1>Gateway Timeout</h1>\n<p>Sorry, try again, later</p></html>",
    "plain": "Internal Server Error",
    "proxy": "upstream connect error or disconnect/reset before headers. reset reason: connection termination\n",
    "php": "PHP Fatal error:  Uncaught Error in /a.php:3\nStack trace:\n#0 /a.php(3): f(1, 2, 3)\n#1 {main}\n",
    "python": 'Traceback (most recent call last):\n  File "feed.py", line 9, in rows\n    put(a, b, 3)\nMemoryError\n',
    "java": "java.lang.OutOfMemoryError: Java heap space\n\tat shop.Feed.write(Feed.java:41)\n\t... 12 more\n",
    "dotnet": "System.TimeoutException: No answer.\r\n   at Shop.Feed.Write(Int32 a, Int32 b, String c)\r\n",
    "ruby": "feed.rb:7:in `each': undefined method `price' for nil (NoMethodError)\n\tfrom feed.rb:2:in `<main>'\n",
    "node": "TypeError: Cannot read properties of null\n    at write (/app/feed.js:3:9)\n",
    "go": "panic: runtime error: index out of range\n\ngoroutine 1 [running]:\nmain.write(0x1, 0x2, 0x3)\n",
    "database": "ERROR 2013 (HY000): Lost connection to MySQL server, during query, at row 4\n",
    "object": '{"error":"timeout","code":504,"retry":true}\n',
    "problem": '{"type":"about:blank","title":"Internal Server Error","status":500}\n',
    "wordpress": '{"code":"internal_server_error","message":"Sorry.","data":{"status":500}}',
}
IDS = ["1", "2", "3", "4"]
ROWS = [["id", "title", "price"], *([id, f"Mug {id}", "12.50"] for id in IDS)]
# What came whole, and the record that was being written.
FEEDS = {
    "csv": ("".join(",".join(row) + "\n" for row in ROWS), "5,Mug 5,12.50"),
    "tsv": ("".join("\t".join([*row[::-1], "brand"]) + "\n" for row in ROWS), "12.50\tMug 5\t5\tAcme"),
    "quoted": ("".join('"' + '";"'.join(row) + '"\r\n' for row in ROWS), '"5";"Mug 5";"12.50"'),
    "lines": (json_lines(*(woo_product(int(id), "12.50") for id in IDS)).decode(), '{"id": 5, "price": "12.50"}'),
    "json": (json.dumps([woo_product(int(id), "12.50") for id in IDS])[:-1] + ",", '{"id": 5, "price": "12.50"}'),
    "xml": (rss(*(item(id, "12.50") for id in IDS)).partition("</channel>")[0], f"<item>{item(5)}</item>"),
}
CSV, LINES = FEEDS["csv"][0], FEEDS["lines"][0]
JSON, XML = FEEDS["json"][0][:-1] + "]", FEEDS["xml"][0] + "</channel></rss>"


def assert_short_and_right(result):
    assert result.verdict == "short"
    assert result.ids in (IDS, IDS[:-1])
    assert (set(result.prices.values()), result.rejects.height) == ({"12.5"}, 0)


@pytest.mark.parametrize("error", ERRORS)
@pytest.mark.parametrize("syntax", FEEDS)
def test_an_error_after_a_record_or_inside_one_is_a_cut_and_no_product(syntax, error):
    whole, record = FEEDS[syntax]
    for half in ("", record[:6], record[:-2]):
        assert_short_and_right(mapped(whole + half + ERRORS[error]))


@pytest.mark.parametrize("error", ["page", "plain", "python", "object"])
@pytest.mark.parametrize("feed", [JSON, XML, XML.replace("</channel>", "{}</channel>")], ids=["json", "xml", "inside"])
def test_an_error_counts_although_the_document_was_closed(feed, error):
    result = mapped(feed.replace("{}", ERRORS[error]) if "{}" in feed else feed + ERRORS[error])
    assert (result.ids, result.verdict) == (IDS, "short")


@pytest.mark.parametrize("error", ["page", "plain", "java"])
def test_an_error_inside_or_after_gzip_is_a_cut(error):
    packer, said = zlib.compressobj(wbits=31), ERRORS[error].encode()
    unfinished = packer.compress(CSV.encode()) + packer.flush(zlib.Z_SYNC_FLUSH)
    for body in (gzip.compress(CSV.encode() + said), gzip.compress(CSV.encode()) + said, unfinished + said):
        assert_short_and_right(mapped(body))


@pytest.mark.parametrize(
    "ending",
    ["ERROR,Connection lost,\n", "\nDown for maintenance\n", "The page is gone.\n", "5,Mug,12Something broke\n"],
)
def test_an_error_need_not_look_like_one(ending):
    assert_short_and_right(mapped(CSV + ending))


def test_an_error_object_may_follow_a_whole_document_or_have_the_records_keys():
    assert_short_and_right(mapped(f'{{"products": {JSON}}}\n{ERRORS["object"]}'))
    assert_short_and_right(mapped(LINES + json.dumps(dict.fromkeys(woo_product(0)) | {"error": "boom"})))


@pytest.mark.parametrize("last", [{"no": "b", "code": 404}, {"no": "b", "status": "error", "type": "Error coins"}])
def test_a_sparse_last_record_is_no_error_object(last):
    result = mapped([{"no": "a", "code": 1, "name": "x", "size": 2, "colour": 3}, last], columns={"id": "no"})
    assert (result.ids, result.verdict) == (["a", "b"], "complete")


def test_a_stack_trace_inside_an_open_quote_spoils_no_value():
    result = mapped(f'id,title,price,description\n1,a,5,x\n2,b,6,"A fi{ERRORS["python"]}')
    assert (result.ids, result.rejects.height, result.verdict) == (["1"], 0, "short")


def test_the_reason_quotes_the_error():
    assert "'500 Internal Server Error'" in mapped(CSV + ERRORS["page"]).reasons


def test_an_error_as_the_last_element_of_a_list_is_a_cut():
    assert_short_and_right(mapped(JSON[:-1] + ',{"message": "Sorry."}]'))


def test_unknown_text_under_a_table_is_a_cut_until_it_is_named_as_the_footer():
    feed = CSV + "Palvelin ei vastaa\n"
    assert (mapped(feed).verdict, "`footer`" in mapped(feed).reasons) == ("short", True)
    assert (mapped(feed, footer="Palvelin").ids, mapped(feed, footer="Palvelin").verdict) == (IDS, "complete")
    assert_short_and_right(mapped(feed + ERRORS["plain"], footer="Palvelin"))


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,50.00\n",
        "Total,4 products,50.00\n\nExported on Monday, 5 May\n",
        ",Sum,50.00\n",
        "# 4 rows, 0 errors\n",
        "Generated 2026-06-15 by Acme",
        "All prices include VAT. Errors and omissions excepted.,,\n",
        "\nAcme Ltd\n1 High Street\n",
        ",,\nAcme Ltd,,\n",
        "END\n",
        "\n,,\n \n",
    ],
)
def test_a_sum_or_a_footer_is_no_error_and_no_product(footer):
    result = mapped(CSV + footer)
    assert (result.ids, result.rejects.height, result.verdict) == (IDS, 0, "complete")


@pytest.mark.parametrize(
    "remark",
    [
        "\n<!-- Served in 0.2 seconds, by a, b -->\n<!-- super cache -->",
        "\n<!--\nObject Caching 0/9 objects (connection failed)\n\nServed from: a.example\n-->\n",
        "<br />\n<b>Deprecated</b>:  Old call in <b>/a.php</b> on line <b>3</b><br />\n",
        "\n# 4 products\n",
    ],
)
@pytest.mark.parametrize("feed", [CSV, LINES, JSON, XML], ids=["csv", "lines", "json", "xml"])
def test_a_remark_after_a_feed_changes_nothing(feed, remark):
    assert mapped(feed + remark).content() == mapped(feed).content()


def test_a_caches_comment_after_gzip_changes_nothing():
    assert mapped(gzip.compress(CSV.encode()) + b"\n<!-- cached -->").content() == mapped(CSV).content()


@pytest.mark.parametrize(
    "text",
    [
        "Error",
        "500 Internal Server Error",
        "Trial and error: a mug that cannot fail",
        "<html><body><p>A mug</p></body></html>",
        "<p>A mug</p><!-- /wp:paragraph -->",
    ],
)
def test_a_last_product_may_say_anything(text):
    for feed in (
        f"{CSV}5,{text},3\n",
        f"id,price,title\n4,2,Jug\n5,3,{text}\n",
        f"title\tid\tprice\nBig jug\t4\t2\n{text}\t5\t\n",
        f"id,price,title,brand\n3,1,Pot,Acme\n4,2,Jug\n5,3,{text}\n",
        LINES + json.dumps({"id": 5, "name": text, "type": "simple"}),
        rss(item(5, title=f"<![CDATA[{text}]]>")).replace("</channel>", "<title>Error Records</title></channel>"),
    ):
        result = mapped(feed)
        assert (result.product("5")["title"], result.verdict) == (text, "complete")


def test_a_quoted_description_may_end_in_an_error_page():
    result = mapped(f'id,title,price,description\n1,a,5,x\n2,b,6,"Printed with:\n{ERRORS["page"]}"\n')
    assert (result.ids, result.verdict) == (["1", "2"], "complete")
