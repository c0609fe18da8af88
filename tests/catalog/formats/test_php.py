import orjson
import pytest

from tests.catalog.mappers.helpers import item, mapped, rss, woo_product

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
