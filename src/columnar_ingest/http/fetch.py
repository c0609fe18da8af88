"""`fetch`: every page of every query, with a verdict on whether anything is missing."""

import logging
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import httpx

from columnar_ingest.declarations import suggesting_options
from columnar_ingest.errors import FetchError, IngestError
from columnar_ingest.http.judge import Evidence, Judgement, judge
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.options import Empty, Fetcher, FetchOptions, NoMatch, PastEnd, Stated
from columnar_ingest.http.paging import Paging
from columnar_ingest.http.parsing import Parser
from columnar_ingest.http.queries import AttemptEvent, Event, Page, Query, QueryResult, make_queries
from columnar_ingest.http.retry import RequestErrorHandler, Retry
from columnar_ingest.http.scheduler import Finished, Scheduler, WorkerPool
from columnar_ingest.http.session import HttpSession, SessionFactory
from columnar_ingest.http.throttle import Throttle
from columnar_ingest.verdict import Verdict

__all__ = ["Fetch", "NoMatch", "Page", "PastEnd", "QueryResult", "fetch", "run_queries"]

log = logging.getLogger(__name__)
_KEPT_ERRORS = 100
# The caller gave the requests, so none is left out, even if there are none.
_ALL_ASKED = Judgement(Verdict.COMPLETE)


def run_queries(
    queries: Iterable[Query],
    options: FetchOptions,
    session: HttpSession,
    *,
    cancel: threading.Event | None = None,
    finished: Finished | None = None,
) -> Generator[Event, None, None]:
    """Every attempt, page and verdict as it comes. Closing the iterator stops the work."""
    with WorkerPool(options.concurrency, cancel) as pool:
        for event in Scheduler(options, session, pool, finished).run(queries):
            yield event
            if options.abort_on_failure and isinstance(event, AttemptEvent) and event.lost and event.attempt.error:
                raise event.attempt.error


class Fetch:
    """What `fetch` returns. Iterate over it for the pages as they arrive. Until the end, its verdict is `short`."""

    def __init__(
        self, queries: Sequence[Query], options: FetchOptions, origin: str | None, cancel: threading.Event | None
    ) -> None:
        self._queries, self._options, self._origin, self._cancel = queries, options, origin, cancel
        self._results: dict[str, QueryResult] = {}
        self._started = False
        self.errors: list[IngestError] = []
        """Why requests were lost; the first hundred."""

    def __iter__(self) -> Iterator[Page]:
        if self._started:
            raise FetchError("This fetch has already run. Keep its pages in a list, or call fetch again.")
        self._started = True
        with self._options.open_session(self._origin) as session:
            events = run_queries(self._queries, self._options, session, cancel=self._cancel)
            with closing(events):
                for event in events:
                    if isinstance(event, Page):
                        yield event
                    elif isinstance(event, QueryResult):
                        self._results[event.id] = event
                    elif event.lost and event.attempt.error and len(self.errors) < _KEPT_ERRORS:
                        self.errors.append(event.attempt.error)
        if self.verdict is not Verdict.COMPLETE:
            log.warning("The fetch is %s: %s", self.verdict, self.reasons[0])

    def records(self) -> Iterator[Any]:
        """Every record of every page. Raises FetchError at the end if some are known to be missing."""
        for page in self:
            yield from page.records
        if self.verdict is Verdict.SHORT:
            raise FetchError(f"The fetch is short: {'; '.join(self.reasons[:3])}")

    @property
    def queries(self) -> list[QueryResult]:
        """The verdict on each request, in their order."""
        return [self._results.get(query.id) or query.unjudged() for query in self._queries]

    @property
    def verdict(self) -> Verdict:
        return judge(Evidence(parts=[_ALL_ASKED, *(query.judgement() for query in self.queries)])).verdict

    @property
    def reasons(self) -> list[str]:
        """Why the verdict is not `complete`."""
        return list(dict.fromkeys(reason for query in self.queries for reason in query.reasons))

    @property
    def notes(self) -> list[str]:
        """What is worth knowing although nothing is missing, such as GraphQL errors beside the records."""
        return sorted({note for query in self._results.values() for note in query.notes})


@suggesting_options
def fetch(
    requests: str | Request | Iterable[str | Request],
    *,
    origin: str | None = None,
    cancel: threading.Event | None = None,
    paging: Paging | None = None,
    parse: Parser | None = None,
    records: str = "$",
    total: Stated = None,
    more: Stated = None,
    pages: Stated = None,
    record_id: str | Sequence[str] | None = None,
    expect: Mapping[str, Any] | None = None,
    validate: Callable[[Response], object] | None = None,
    empty: Empty | Sequence[Empty] = (),
    cap: int | None = None,
    split: Callable[[Request], Iterable[Request] | None] | None = None,
    tolerance: float = 0,
    max_pages: int = 100_000,
    concurrency: int = 4,
    abort_on_failure: bool = False,
    fetcher: Fetcher | None = None,
    session: SessionFactory | HttpSession | None = None,
    auth: httpx.Auth | None = None,
    headers: Mapping[str, str] | None = None,
    retry: Retry | None = None,
    timeout: float | None = None,
    throttle: Throttle | None = None,
    limits: Limits | None = None,
    error_handler: RequestErrorHandler | None = None,
) -> Fetch:
    """Fetch every page of each request. Nothing is sent until the result is iterated.

    >>> run = fetch(url, paging=Offset("from"), records="cars", total="count")
    >>> cars = [car for page in run for car in page.records]
    >>> run.verdict

    Args:
        requests: A URL or a `Request`, or several. Each is one query.
        origin: Send the requests to this scheme, host and port instead, as to a stand-in.
        cancel: Stop when this is set.
        paging: How to get from one page to the next: `Offset`, `PageNumber`, `Cursor`, `NextLink`, `LinkHeader` or
            a `Paging` of your own. By default there is one page.
        parse: For answers that are not JSON: is given each `Response`, and returns its records, or a document that the
            paths below are then read in. `columnar_ingest.parsers` has some.
        records: The path of the records in a page, such as "result.cars".
        total: The path or `Header` of the count of records that the origin states.
        more: The path or `Header` of a flag that says whether more follows.
        pages: The path or `Header` of the count of pages. Each of these three is looked for by its usual names if it
            is not given, and not at all if it is False.
        record_id: The path, or several, that tells records apart. By default their whole text does.
        expect: Values that a good page has, by path: `{"status": "OK"}`. A list allows several.
        validate: Is given each `Response`, and refuses it by raising or by returning False.
        empty: The answer that means "no records": a `NoMatch`, a `PastEnd`, a status, a function of the `Response`,
            or a list of them.
        cap: The number of records at which the origin stops answering a query.
        split: Gives narrower requests for one whose query reaches the cap.
        tolerance: How many records (3), or what share (0.01), may be missing after a second pass.
        max_pages: The most pages of one pass.
        concurrency: How many requests are in flight at once.
        abort_on_failure: Raise at the first request that is lost for good.
        fetcher: Replaces paging: is given a request and the session, and yields responses, bytes or JSON values.
        session: A factory such as `CurlSessionFactory()`, or an open `HttpSession`.
        auth: Adds credentials to each request: `HeaderKey`, `QueryKey`, `Basic`, `Bearer` or any `httpx.Auth`.
        headers: Are sent with every request.
        retry: How often and how soon a failed request is sent again.
        timeout: The seconds that one attempt may take.
        throttle: Keeps the requests apart.
        limits: How large, how compressed and how deep a body may be.
        error_handler: Is given each failed attempt's exception, and returns a `Decision`.
    """
    options: dict[str, Any] = {
        name: value for name, value in locals().items() if name not in ("requests", "origin", "cancel")
    }
    options["expect"] = {} if expect is None else expect
    checked = FetchOptions(**options)
    given = [requests] if isinstance(requests, str | Request) else requests
    queries = make_queries((Request(each) if isinstance(each, str) else each for each in given), checked.pager)
    return Fetch(queries, checked, origin, cancel)
