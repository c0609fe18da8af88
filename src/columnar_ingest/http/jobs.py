"""The work that is done on the pool's threads: one page, or one run of a custom fetcher."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Unpack

import orjson

from columnar_ingest.errors import ConfigurationError, FetchError, IngestError
from columnar_ingest.http.errors import FetchCancelledError, TruncatedResponseError
from columnar_ingest.http.evidence import PageEvidence
from columnar_ingest.http.models import Attempt, Request, Response
from columnar_ingest.http.options import Fetcher, FetchOptions
from columnar_ingest.http.pages import PageReader
from columnar_ingest.http.paging.base import PageRequest
from columnar_ingest.http.parsing import parsed
from columnar_ingest.http.queries import AttemptEvent, Page, Place, Query
from columnar_ingest.http.redaction import scrub
from columnar_ingest.http.session import Expectations, HttpSession

# The attempt number of something that a fetcher yielded or raised, rather than sent.
YIELDED = 0


@dataclass(slots=True)
class JobOutput:
    """Events for the caller. A job's last report is `done`, and has the answer for the query that wanted it."""

    events: list[Page | AttemptEvent] = field(default_factory=list)
    done: bool = False
    answer: Any = None


class Jobs:
    def __init__(self, options: FetchOptions, session: HttpSession, stop: threading.Event) -> None:
        self._options, self._session, self._stop = options, session, stop
        self._reader = PageReader(options, session.limits)
        self._has_hooks = bool(options.validate or options.empty_rules)

    def page(self, place: Place, wanted: PageRequest) -> Iterator[JobOutput]:
        request = wanted.build()
        # Each answer is read once, though the session asks about one that is refused in two ways.
        reading: list[PageEvidence | Exception] = []

        def accept(response: Response) -> bool:
            try:
                reading[:] = [self._reader.read(response, place.position, request)]
            except Exception as error:
                # Whatever an `empty` function makes of an error page, it is the status that decides on a retry.
                reading[:] = [error]
            return isinstance(reading[0], PageEvidence)

        def validate(_: Response) -> None:
            if isinstance(refusal := reading.pop(), Exception):
                raise refusal

        report, retried = JobOutput(done=True), False
        for attempt in self._session.request_events(request, validate=validate, accept=accept, cancel=self._stop):
            if attempt.response and self._has_hooks:
                # A copy is without what a hook decoded, which is ten times the body's size and would wait in a queue.
                attempt = replace(attempt, response=replace(attempt.response))
            retried |= bool(attempt.error) and may_have_been_served(
                attempt.response.status if attempt.response else None
            )
            _note(
                report.events,
                AttemptEvent(place, attempt, lost=bool(attempt.error) and attempt.final and not wanted.optional),
            )
        if attempt.response and not attempt.error and isinstance(page := reading.pop(), PageEvidence):
            if wanted.wanted is None or wanted.wanted(page):
                report.answer = replace(page, retried=True) if retried else page
                report.events.append(self._accepted(place, attempt.response, page, request))
        elif not wanted.optional:
            report.answer = self._reader.salvage(attempt.response, place.position, str(attempt.error))
        yield report

    def custom(self, query: Query, fetcher: Fetcher) -> Iterator[JobOutput]:
        session = _RecordingSession(self._session, self._stop, query.request.secrets)
        pages: list[PageEvidence] = []
        try:
            for value in fetcher(query.request, session):
                yield JobOutput(self._recorded(query, session, pages) + self._yielded(query, value, session, pages))
                if len(pages) > self._options.max_pages:
                    raise FetchError(f"The fetcher passed the limit of {self._options.max_pages:,} pages.")
        except (FetchCancelledError, ConfigurationError):
            raise
        except Exception as error:
            events = self._recorded(query, session, pages)
            if not any(page.failure == str(error) for page in pages):
                told = scrub(f"The fetcher raised {type(error).__name__}: {error}", session.secrets)
                events.append(_lost(query, None, FetchError(told), pages))
        else:
            events = self._recorded(query, session, pages)
            if not pages and not session.recorded:
                events.append(_lost(query, None, FetchError("The fetcher yielded nothing."), pages))
        yield JobOutput(events, done=True, answer=(pages, session.recorded))

    def _recorded(
        self, query: Query, session: "_RecordingSession", pages: list[PageEvidence]
    ) -> list[Page | AttemptEvent]:
        events: list[Page | AttemptEvent] = []
        attempts = session.drain()
        answered = {attempt.request.id for attempt in attempts if not attempt.error}
        for attempt in attempts:
            lost = bool(attempt.error) and attempt.final and attempt.request.id not in answered
            events.append(AttemptEvent(Place(query, 1, len(pages)), attempt, lost))
            if lost:
                pages.append(PageEvidence(len(pages), failure=str(attempt.error)))
        return events

    def _yielded(
        self, query: Query, value: Any, session: "_RecordingSession", pages: list[PageEvidence]
    ) -> list[Page | AttemptEvent]:
        response = value if isinstance(value, Response) else _as_response(query.request, value, session.secrets)
        place = Place(query, 1, len(pages))
        try:
            evidence = self._reader.read(response, place.position)
        except IngestError as error:
            error.args = (scrub(str(error), session.secrets),)
            return [_lost(query, None if isinstance(error, TruncatedResponseError) else response, error, pages)]
        pages.append(evidence)
        return [self._accepted(place, response, evidence)]

    def _accepted(
        self, place: Place, response: Response, evidence: PageEvidence, request: Request | None = None
    ) -> Page:
        response = parsed(response, self._options.parse)
        return Page(
            place, response, len(evidence.ids), self._options.records, None if evidence.declared_empty else ..., request
        )


class _RecordingSession(HttpSession):
    """The run's session as one fetcher sees it: its attempts are noted, and stop with the run.

    `secrets` gains the credentials of each answer, since the fetcher may pass on one that the origin echoed.
    """

    def __init__(self, session: HttpSession, stop: threading.Event, secrets: frozenset[str]) -> None:
        vars(self).update(vars(session))
        self._inner, self._stop = session, stop
        self._attempts: list[Attempt] = []
        self.recorded = False
        self.secrets = secrets

    def request_events(self, request: Request | str, **expectations: Unpack[Expectations]) -> Iterator[Attempt]:
        expectations["cancel"] = self._stop
        for attempt in self._inner.request_events(request, **expectations):
            self.recorded = True
            if attempt.response:
                self.secrets |= attempt.response.secrets
            self._attempts.append(attempt)
            yield attempt

    def drain(self) -> list[Attempt]:
        attempts, self._attempts = self._attempts, []
        return attempts

    def close(self) -> None:
        """Other queries are still using it."""


def may_have_been_served(status: int | None) -> bool:
    """Of a failed attempt. One that was turned away for its pace or its token was not."""
    return status not in (401, 429)


def _note(events: list[Page | AttemptEvent], tried: AttemptEvent) -> None:
    """Add an attempt. A body that is refused again and again is kept once, with the last of them."""
    if events and isinstance(earlier := events[-1], AttemptEvent):
        before, now = earlier.attempt.response, tried.attempt.response
        if before and now and tried.attempt.error and before.body == now.body:
            events[-1] = replace(earlier, attempt=replace(earlier.attempt, response=replace(before, body=b"")))
    events.append(tried)


def _lost(query: Query, response: Response | None, error: IngestError, pages: list[PageEvidence]) -> AttemptEvent:
    place = Place(query, 1, len(pages))
    pages.append(PageEvidence(place.position, failure=str(error)))
    kept = response.masked() if response else None
    return AttemptEvent(
        place, Attempt(request=query.request, number=YIELDED, response=kept, error=error, elapsed=0, final=True), True
    )


def _as_response(request: Request, value: Any, secrets: frozenset[str]) -> Response:
    body = value if isinstance(value, bytes) else value.encode() if isinstance(value, str) else orjson.dumps(value)
    return Response(
        url=request.masked_url,
        method=request.method,
        request_body=request.masked_body,
        body=body,
        secrets=secrets,
    )
