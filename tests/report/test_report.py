import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

import columnar_ingest as ci
from columnar_ingest import report
from columnar_ingest.errors import MissingPartitionError
from columnar_ingest.report.page import line_chart
from tests.acme import GRAPH, INVENTORY, RAW_STOCK
from tests.analysis.helpers import D1, D2, D4, D5, put, story


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    store = shutil.copytree(story(tmp_path_factory), folder / "store")
    put(store, "bolt/de/raw/feed", D1, verdict="short", details={"reasons": ['"><script>document.title=2</script>']})
    return report.write_report(ci.Store(store), folder / "report.html", days=3660)


def test_the_public_names():
    assert report.__all__ == ["write_report"]


def test_the_page_in_a_browser_with_no_network(written):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no chromium is on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND"])
        # The page's own policy is set aside, so that escaping alone has to keep a maker's text inert.
        page, requested = browser.new_page(offline=True, bypass_csp=True), []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(written.as_uri())
        acme = page.locator('[id="acme/us"]')

        def text(selector):
            return " ".join(acme.locator(selector).inner_text().split())

        assert page.locator("nav a").all_inner_texts() == ["acme/us", "bolt/de"]
        assert text(".tile >> nth=0") == "11 inventory on 5 Mar, complete"
        assert acme.locator(".days i.complete").count() == 11
        assert "scs_search on 2026-03-03: short" in acme.locator(".days i.short").get_attribute("title")
        assert acme.locator('.days i.missing[title*="2026-03-04"]').count() == 3
        assert acme.locator(".series-0 circle title").all_text_contents()[2] == "all sources on 2026-03-03: 10, short"
        assert "graph also in scs 90.0%" in text(".overlap")

        assert "onerror" not in text(".discrepancies")
        for summary in acme.locator("summary").all():
            summary.click()
        assert "V1 price graph 101.00 scs 95.00" in text(".discrepancies")
        for panel in (".discrepancies", ".references"):
            assert '<img src=x onerror="document.title=1"></table>' in text(panel)
        assert (page.title(), page.locator("img, script").count()) == ("columnar-ingest report", 0)
        assert requested == [written.as_uri()]

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_escapes_outside_text_and_does_not_say_where_the_store_is(written):
    html = written.read_text()
    assert "&lt;script&gt;" in html
    assert not any(text in html for text in ("<script", "<img", str(written.parent)))


def test_a_pipeline_that_stopped_long_ago_is_shown_as_it_last_was(tmp_path_factory, tmp_path):
    html = report.write_report(ci.Store(story(tmp_path_factory)), tmp_path / "page.html", days=3).read_text()
    assert "2026-03-03 to 2026-03-05" in html
    assert "the last stored day is 2026-03-05" in html


def test_an_empty_store_has_no_report(tmp_path):
    with pytest.raises(MissingPartitionError, match="nothing to report"):
        report.write_report(ci.Store(tmp_path), tmp_path / "page.html")


@given(st.integers(0, 10**7))
def test_a_line_stays_inside_its_chart_and_breaks_at_a_missing_day(rows):
    days = [D1.replace(day=number) for number in range(1, 5)]
    chart = line_chart({"all": dict.fromkeys((D1, D2, D4), (rows, "complete"))}, days)
    runs = chart.lines[0][1]
    assert [[point.day for point in run] for run in runs] == [[D1, D2], [D4]]
    assert all(0 < point.x < chart.width and 0 < point.y < chart.height for run in runs for point in run)
    assert 2 <= len(chart.levels) <= 6


@pytest.mark.parametrize("key", [INVENTORY, GRAPH, RAW_STOCK])
def test_a_damaged_file_is_shown_and_hides_nothing_else(tmp_path_factory, tmp_path, key):
    store = shutil.copytree(story(tmp_path_factory), tmp_path / "store")
    (store / key / f"day={D5}" / "data.parquet").write_text("damaged")
    html = report.write_report(ci.Store(store), tmp_path / "page.html", days=3660).read_text()
    assert "cannot be read as Parquet" in html
    assert "scs_search on 2026-03-03: short" in html
    assert str(store) not in html
