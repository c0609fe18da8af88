import gzip

import orjson
import pytest

from columnar_ingest.errors import InputError, LimitError
from tests.catalog.feeds import item, mapped, rss, woo_product

FEED = "id,title,price\n1,{},5\n"


def title(body, **settings):
    return mapped(body, **settings).products["title"].item()


def test_another_encoding_is_taken_from_the_setting_or_the_xml_declaration():
    assert title(FEED.format("Чашка").encode("cp1251"), encoding="windows-1251") == "Чашка"
    assert title(rss(item(1, title="Чашка")).replace("?>", ' encoding="windows-1251"?>').encode("cp1251")) == "Чашка"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_what_spreadsheets_save_needs_no_setting(encoding):
    result = mapped(FEED.format("Größe für 5 €").encode(encoding))
    assert result.products["title"].item() == "Größe für 5 €"
    assert "`encoding`" in result.notes


def test_a_stray_byte_does_not_spoil_the_rest_of_what_is_known_to_be_utf8():
    for feed, settings in ((FEED.format("Größe @"), {"encoding": "utf-8"}), ("\ufeff" + FEED.format("Größe @"), {})):
        assert title(feed.encode().replace(b"@", b"\xc3"), **settings) == "Größe \ufffd"


def test_utf8_stays_utf8_whatever_it_declares():
    assert title(rss(item(1, title="Größe")).replace("?>", ' encoding="ISO-8859-1"?>')) == "Größe"


def test_nul_is_dropped_with_a_note():
    result = mapped(FEED.format("M\0ug"))
    assert (result.products["title"].item(), result.notes) == ("Mug", "NUL characters were dropped.")


def test_a_gzip_of_several_members_is_read_to_its_end():
    assert mapped(gzip.compress(FEED.format("a").encode()) + gzip.compress(b"2,b,6\n")).ids == ["1", "2"]


def test_a_gzip_that_fails_its_checksum_is_refused():
    with pytest.raises(InputError, match="gzip file is damaged"):
        mapped(gzip.compress(FEED.format("Mug").encode(), compresslevel=0).replace(b"Mug", b"Jug"))


def test_inflation_stops_at_the_limit():
    with pytest.raises(LimitError, match="max_bytes"):
        mapped(gzip.compress(b" " * 5_000_000), max_bytes=1_000_000)


AS_HTML = "<br />\n<b>{}</b>:  Something is wrong in <b>/var/www/feed.php</b> on line <b>31</b><br />\n"
AS_TEXT = "\n{}: Something is wrong in /var/www/feed.php on line 31\n"
CSV = "id,title,price\n1,a,5\n2,b,6\n"
FEEDS = [CSV, rss(item(1, "5"), item(2, "6")), orjson.dumps([woo_product(1, "5"), woo_product(2, "6")]).decode()]


@pytest.mark.parametrize("message", [AS_HTML, AS_TEXT])
@pytest.mark.parametrize("feed", FEEDS)
def test_warnings_before_a_feed_are_passed_over(message, feed):
    result = mapped(message.format("Warning") + message.format("Deprecated") + feed)
    assert result.content() == mapped(feed).content()
    assert "PHP warnings" in result.notes


@pytest.mark.parametrize("message", [AS_HTML, AS_TEXT])
def test_a_fatal_error_between_two_rows_is_a_cut(message):
    result = mapped(CSV + "3,c,7\n" + message.format("Fatal error"))
    assert (result.prices, result.rejects.height, result.verdict) == ({"1": "5", "2": "6"}, 0, "short")
