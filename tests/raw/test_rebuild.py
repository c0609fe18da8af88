from dataclasses import replace

import pytest

from columnar_ingest.http import Header, NoMatch, PastEnd
from columnar_ingest.testing import Catalogue, Reply, faults
from tests.http.fetch.helpers import CURSOR, OFFSET, PAGES, STYLES, at, thinned
from tests.raw.helpers import cars, in_group


def renamed(request, reply):
    names = {"items": "cars", "total": "count"}
    return replace(reply, body={names.get(name, name): value for name, value in reply.body.items()})


def test_a_day_with_nothing_gives_none(day):
    assert day.rebuild(cars("https://cars.example")) is None


@pytest.mark.parametrize("paging", STYLES.values(), ids=STYLES)
def test_mending_the_declaration_saves_a_day_whose_envelope_was_renamed(origin, day, paging):
    origin.inject(renamed, times=None)
    source = cars(origin.add("/cars", Catalogue(75, page_size=10)), paging=paging)
    assert (day.land(source).verdict, day.rows.height) == ("short", 0)
    origin.close()
    assert day.rebuild(replace(source, records="cars", total="count")).verdict == "complete"
    assert day.ids("cars") == list(range(75))
    assert all(check.passed for check in day.checks.values())


def test_the_day_is_saved_although_paging_ran_on_into_errors_past_the_end(origin, day):
    origin.inject(renamed, times=None)
    origin.inject(faults.status(400), when=lambda request: int(request.params["offset"]) >= 25, times=None)
    source = cars(origin.add("/cars", Catalogue(25)))
    day.land(source)
    assert day.rebuild(replace(source, records="cars", total="count")).verdict == "complete"


@pytest.mark.parametrize(("rule", "verdict"), [(NoMatch(404), "complete"), (PastEnd(404), "short")])
def test_an_error_status_can_be_declared_empty_afterwards(origin, day, rule, verdict):
    origin.inject(faults.status(404), when=in_group(2), times=None)
    source = cars(origin.add("/cars", Catalogue(50)), [1, 2], paging=None)
    day.land(source)
    assert day.rebuild(replace(source, empty=rule)).verdict == verdict


@pytest.mark.parametrize("paging", [OFFSET, PAGES, CURSOR], ids=["offset", "pages", "cursor"])
@pytest.mark.parametrize("total", ["total", Header("X-Total-Count"), None], ids=["body", "header", "none"])
def test_stored_pages_get_the_verdicts_that_they_got_live(origin, day, paging, total):
    def second_page_of(group):
        return lambda request: in_group(group)(request) and at(10)(request)

    origin.inject(faults.status(500), when=second_page_of(1), times=None)
    origin.inject(thinned(0), when=second_page_of(2))
    origin.inject(thinned(4), when=second_page_of(3), times=None)
    origin.inject(faults.bot_wall(), when=in_group(4), times=None)
    source = cars(origin.add("/cars", Catalogue(350)), range(6), paging=paging, total=total)
    footer, files = day.land(source), day.files()
    assert day.rebuild(replace(source, cap=999)) == footer
    assert day.files() == files


def test_an_unchanged_declaration_reads_no_body(origin, day):
    judged = []
    source = cars(origin.add("/cars", Catalogue(30)), validate=judged.append)
    footer = day.land(source)
    assert (day.rebuild(replace(source, concurrency=9)), len(judged)) == (footer, 3)
    assert (day.rebuild(replace(source, cap=99)), len(judged)) == (footer, 6)


def test_an_edited_hook_counts_as_a_change(origin, day):
    url = origin.add("/cars", Catalogue(3))
    day.land(cars(url, validate=lambda response: response.status == 200))
    assert day.rebuild(cars(url, validate=lambda response: response.status == 201)).verdict == "short"


def test_a_wrong_declaration_costs_no_raw(origin, day):
    source = cars(origin.add("/cars", Catalogue(30)))
    day.land(source)
    assert (day.rebuild(replace(source, records="itmes")).verdict, len(day.ids())) == ("short", 30)
    assert (day.rebuild(source).verdict, day.rows["records"].to_list()) == ("complete", [10, 10, 10])


def test_a_tolerance_can_be_granted_afterwards(origin, day):
    source = cars(origin.add("/cars", Reply({"items": [{"id": 1}], "total": 2})), paging=None)
    day.land(source)
    footer = day.rebuild(replace(source, tolerance=1))
    assert (footer.verdict, footer.raw.tolerated) == ("complete", 1)


def test_a_fetcher_that_crashed_stays_short_whatever_is_declared(origin, day):
    def fetcher(request, session):
        yield session.send(request, validate=lambda response: False)

    source = cars(origin.add("/cars", Catalogue(3)), paging=None, fetcher=fetcher)
    day.land(source)
    assert day.rebuild(replace(source, cap=99)).verdict == "short"
