"""`fetch`: the engine on its own."""

import logging
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from columnar_ingest.errors import FetchError, IngestError
from columnar_ingest.http.fetch.events import Event, Page, QueryResult, Tried
from columnar_ingest.http.fetch.jobs import Jobs, Report
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.fetch.passes import unjudged
from columnar_ingest.http.fetch.pool import Pool
from columnar_ingest.http.fetch.queries import Query, make_queries
from columnar_ingest.http.fetch.scheduler import Finished, Scheduler, Slot
from columnar_ingest.http.models import Request
from columnar_ingest.http.session import HttpSession
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)
_KEPT_ERRORS = 100


def run_queries(
    queries: Iterable[Query],
    options: FetchOptions,
    session: HttpSession,
    *,
    cancel: threading.Event | None = None,
    finished: Finished | None = None,
) -> Generator[Event, None, None]:
    """Every attempt, page and verdict as it comes. Closing the iterator stops the work."""
    with Pool[tuple[Slot, Report]](options.concurrency, cancel) as pool:
        jobs = Jobs(options, session, pool.stop)
        for event in Scheduler(options, jobs, pool, finished).run(queries):
            yield event
            if options.abort_on_failure and isinstance(event, Tried) and event.lost and event.attempt.error:
                raise event.attempt.error


class Fetch:
    """Iterate over it for the pages, as they arrive. Until that has ended, its verdict is `short`."""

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
        return [self._results.get(query.id) or unjudged(query) for query in self._queries]

    @property
    def verdict(self) -> Verdict:
        return Verdict.worst(query.verdict for query in self.queries)

    @property
    def reasons(self) -> list[str]:
        """Why the verdict is not `complete`."""
        return list(dict.fromkeys(reason for query in self.queries for reason in query.reasons))

    @property
    def notes(self) -> list[str]:
        """What is worth knowing although nothing is missing, such as GraphQL errors beside the records."""
        return sorted({note for query in self._results.values() for note in query.notes})


def fetch(
    requests: str | Request | Iterable[str | Request],
    *,
    origin: str | None = None,
    cancel: threading.Event | None = None,
    **options: Any,
) -> Fetch:
    """Fetch every page of each request. The options are those of `Source`.

    >>> run = fetch(url, paging=Offset("from"), records="cars", total="count")
    >>> cars = [car for page in run for car in page.records]
    >>> run.verdict
    """
    checked = FetchOptions(**options)
    given = [requests] if isinstance(requests, str | Request) else requests
    queries = make_queries((Request(each) if isinstance(each, str) else each for each in given), checked.pager)
    return Fetch(queries, checked, origin, cancel)
