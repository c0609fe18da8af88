import pytest

from columnar_ingest.testing import Origin, Reply
from tests.catalog.shop import Shop, items, xml

WHOLE = xml(items(range(5)))


@pytest.mark.parametrize("spoiled", [WHOLE[: len(WHOLE) // 2], "Out of order"], ids=["cut", "unreadable"])
def test_a_spoiled_copy_under_the_feeds_etag_is_fetched_again_and_a_whole_one_is_not(database_url, tmp_path, spoiled):
    bodies = [spoiled, WHOLE]

    def feed(request):
        return Reply(status=304) if "if-none-match" in request.headers else Reply(bodies.pop(0), headers={"etag": "1"})

    with Origin({"/feed": feed}) as origin:
        shop = Shop(database_url, tmp_path, url=f"{origin.url}/feed")
        shop.run()
        assert len(shop.live()) < 5
        assert [shop.run().completeness for _ in range(2)] == ["complete", "complete"]
    assert (len(shop.live()), len(origin.requests)) == (5, 4)
