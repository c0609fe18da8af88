"""Entries of captures as the rows and attempts of the sources that they belong to, without credentials."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from columnar_ingest.errors import FetchError, IngestError
from columnar_ingest.http import redaction
from columnar_ingest.http.auth import HeaderKey, QueryKey
from columnar_ingest.http.errors import TransportError, TruncatedResponseError
from columnar_ingest.http.models import Attempt, Request, Response
from columnar_ingest.http.paging import LinkHeader, NextLink
from columnar_ingest.http.paging.trail import Seen
from columnar_ingest.http.urls import without_params
from columnar_ingest.pipeline.raw.har import Captured
from columnar_ingest.pipeline.raw.ledger import ATTEMPT, ROW, Ledger, run_id
from columnar_ingest.pipeline.raw.matching import Endpoint, Target, owners
from columnar_ingest.pipeline.raw.rows import attempt_row
from columnar_ingest.pipeline.raw.spool import Spool
from columnar_ingest.pipeline.source import Source
from columnar_ingest.store.raw import raw_row

_SESSION_COOKIE = re.compile(r"[^=]*(sess|sid|token|auth|csrf|xsrf|jwt|key|secret|login)[^=]*=", re.IGNORECASE)
_ADDRESSES = 1000
_HELD_BACK, _HELD_BODY = 1000, 1 << 16


class Filing:
    def __init__(self, sources: Mapping[str, Source], spool: Spool) -> None:
        self._targets = {key: Target(source) for key, source in sources.items()}
        self.ledgers = {key: Ledger(spool) for key in sources}
        self.entries = dict.fromkeys(sources, 0)
        self.unmatched: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.span: tuple[datetime, ...] = ()
        self._number = 0
        self._pages: Counter[tuple[str, str]] = Counter()
        # Only the page before says which query a link belongs to.
        self._links: dict[str, tuple[str, str]] = {}

    def add(self, entries: Iterable[Captured]) -> None:
        """File the entries of one capture."""
        run = ""
        held: list[tuple[Captured, int]] = []
        for entry in entries:
            run = run or run_id(entry.at, imported=True)
            self._number += 1
            if reason := _why_skipped(entry):
                self.skipped[reason] += 1
            elif not self._file(entry, run, self._number):
                # A failure has no shape to go by, but a later entry may show whose endpoint this is.
                if len(held) < _HELD_BACK and len(entry.body or b"") < _HELD_BODY:
                    held.append((entry, self._number))
                else:
                    self._note_unmatched(entry)
        for entry, number in held:
            if not self._file(entry, run, number):
                self._note_unmatched(entry)

    def _file(self, entry: Captured, run: str, number: int) -> bool:
        try:
            request = Request(entry.url, method=entry.method, content=entry.request_body)
        except IngestError:
            return False
        linked = self._links.get(_link_key(request))
        keys = [linked[0]] if linked else owners(self._targets, request, _response(entry, request, None))
        for key in keys:
            self._file_under(key, entry, request, run, number, linked[1] if linked else None)
        return bool(keys)

    def _file_under(self, key: str, entry: Captured, sent: Request, run: str, number: int, query: str | None) -> None:
        target, ledger = self._targets[key], self.ledgers[key]
        source, request = target.source, _without_key(sent, target.source)
        query = query or target.query_id(request)
        position = self._position(key, query, request)
        response = _response(entry, request, source)
        verdict = target.reader.verdict(response, position) if response else _no_answer(entry)
        declared = target.queries.get(query)
        columns: dict[str, Any] = {
            "query": query,
            "context": declared.request.context if declared else None,
            "headers": source.header_names,
            "run": run,
            "page": position,
        }
        error = None if isinstance(verdict, Seen) else _naming(request, verdict)
        if response and isinstance(verdict, Seen):
            ledger.add(ROW, (1, number), raw_row(response, records=len(verdict.ids), **columns))
            if verdict.next and isinstance(source.paging, NextLink | LinkHeader):
                self._links[_link_key(Request(verdict.next))] = key, query
        kept = None if isinstance(error, TruncatedResponseError) else response
        attempt = Attempt(request=request, number=1, response=kept, error=error, elapsed=entry.seconds, final=True)
        ledger.add(ATTEMPT, (1, number), attempt_row(attempt, lost=error is not None, at=entry.at, **columns))
        self.entries[key] += 1
        self.span = min((entry.at, *self.span)), max((entry.at, *self.span))

    def _position(self, key: str, query: str, request: Request) -> int:
        paging = self._targets[key].source.pager
        with suppress(IngestError):
            if (position := paging.position(request)) is not None:
                return position
        self._pages[key, query] += 1
        return paging.opening() + self._pages[key, query] - 1

    def _note_unmatched(self, entry: Captured) -> None:
        address = redaction.mask_url(entry.url.partition("?")[0].partition("#")[0])
        with suppress(IngestError):
            operations = Endpoint.of(Request(entry.url, content=entry.request_body)).operations
            address += f" ({', '.join(sorted(operations))})" if operations else ""
        shown = redaction.excerpt(f"{entry.method} {address}".encode(errors="replace"), (), 200)
        self.unmatched[shown if shown in self.unmatched or len(self.unmatched) < _ADDRESSES else "others"] += 1


def _why_skipped(entry: Captured) -> str | None:
    if entry.method in ("OPTIONS", "HEAD"):
        return "preflight" if entry.method == "OPTIONS" else "headers only"
    return "redirect" if 300 <= entry.status < 400 and entry.status != 304 else None


def _without_key(request: Request, source: Source) -> Request:
    """The request as it would be declared: without the source's query key, and with its cursor no secret."""
    named = source.auth.name if isinstance(source.auth, QueryKey) else None
    url = without_params(request.url, lambda name, _: name == named)
    public = getattr(source.paging, "param", "")
    return Request(url, method=request.method, content=request.body, public=(public, public.rpartition(".")[2]))


def _response(entry: Captured, request: Request, source: Source | None) -> Response | None:
    body = b"" if entry.body is None and (entry.status == 204 or entry.status >= 400) else entry.body
    if not entry.status or body is None or (entry.status == 304 and not body):
        return None
    secrets = set(request.secrets)
    auth = source.auth if source else None
    for name, value in entry.request_headers.items():
        if name == "cookie" and entry.status < 400:
            # Other cookies may hold data, such as the VIN last looked at, which must stay in the body.
            secrets |= redaction.header_secrets(name, "; ".join(filter(_SESSION_COOKIE.match, value.split(";"))))
        elif redaction.is_secret(name) or (isinstance(auth, HeaderKey) and name == auth.name.lower()):
            secrets |= redaction.header_secrets(name, value)
    if isinstance(auth, QueryKey):
        secrets.add(Request(entry.url).params.get(auth.name, ""))
    distinctive = list(filter(redaction.is_distinctive, secrets))
    return Response(
        url=redaction.scrub(request.masked_url, distinctive),
        method=request.method,
        request_body=request.masked_body and redaction.scrub_body(request.masked_body, distinctive),
        # A browser saves its cached copy with a 304.
        status=200 if entry.status == 304 else entry.status,
        headers=entry.headers,
        body=body,
        fetched_at=entry.at,
        secrets=frozenset(secrets),
    )


def _no_answer(entry: Captured) -> IngestError:
    if not entry.status:
        return TransportError("The browser got no answer.")
    return FetchError("The capture does not have this body. Save the HAR with content.")


def _naming(request: Request, error: IngestError) -> IngestError:
    error.args = (f"{request.method} {request.masked_url}: {error}",)
    return error


def _link_key(request: Request) -> str:
    address = request.url.partition("?")[0]
    return repr((address, sorted(pair for pair in request.params.items() if not redaction.is_secret(pair[0]))))
