"""Importing captures: adding each entry to the raw of its source, without credentials."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from columnar_ingest.errors import ConflictError, FetchError, IngestError, InputError
from columnar_ingest.http import redaction
from columnar_ingest.http.auth import HeaderKey, QueryKey, key_names
from columnar_ingest.http.errors import TransportError, TruncatedResponseError
from columnar_ingest.http.evidence import PageEvidence
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Attempt, Request, Response
from columnar_ingest.http.paging import LinkHeader, NextLink
from columnar_ingest.http.paging.base import UNPAGED
from columnar_ingest.http.queries import query_id
from columnar_ingest.http.urls import without_params
from columnar_ingest.raw.commit import attempt_row, raw_row
from columnar_ingest.raw.day import ATTEMPT, ROW, Plan, RawDay, publish, run_id
from columnar_ingest.raw.har import Captured, read_har
from columnar_ingest.raw.journal import Spool, open_spool
from columnar_ingest.raw.matching import Endpoint, Matcher, owners
from columnar_ingest.raw.rebuild import StoredQueries
from columnar_ingest.raw.source import Source
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_SESSION_COOKIE = re.compile(r"[^=]*(sess|sid|token|auth|csrf|xsrf|jwt|key|secret|login)[^=]*=", re.IGNORECASE)
_ADDRESSES = 1000
_HELD_BACK, _HELD_BODY = 1000, 1 << 16


class Importer:
    def __init__(self, sources: Mapping[str, Source], spool: Spool) -> None:
        self._targets = {key: Matcher(source) for key, source in sources.items()}
        self.days = {key: RawDay(spool) for key in sources}
        self.entries = dict.fromkeys(sources, 0)
        self.unmatched: Counter[str] = Counter()
        self.skipped: Counter[str] = Counter()
        self.span: tuple[datetime, ...] = ()
        self._number = 0
        self._pages: Counter[tuple[str, str]] = Counter()
        # Only the page before says which query a link, or the request that a user's pager makes, belongs to.
        self._links: dict[str, tuple[str, str]] = {}
        self._next_requests: dict[str, tuple[str, str]] = {}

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
        if secret := set().union(*(target.secrets_in(request) for target in self._targets.values())):
            request = Request(entry.url, method=entry.method, content=entry.request_body, secret=secret)
        linked = self._links.get(_link_key(request))
        if self._next_requests and not linked:
            linked = self._next_requests.get(query_id(request, UNPAGED))
        keys = (
            [linked[0]]
            if linked
            else owners(self._targets, request, _response(entry, request, _secrets(entry, request, None)))
        )
        for key in keys:
            self._file_under(key, entry, request, run, number, linked[1] if linked else None)
        return bool(keys)

    def _file_under(self, key: str, entry: Captured, sent: Request, run: str, number: int, query: str | None) -> None:
        target, raw = self._targets[key], self.days[key]
        source, request = target.source, _without_key(sent, target.source)
        query = query or target.query_id(request)
        position = self._position(key, query, request)
        secrets = _secrets(entry, request, source)
        response = _response(entry, request, secrets)
        context = target.queries[query].request.context if query in target.queries else None
        verdict = target.reader.verdict(response, position, context) if response else _no_answer(entry)
        columns: dict[str, Any] = {
            "query": query,
            "context": context,
            "headers": source.header_names,
            "run": run,
            "page": position,
        }
        error = None if isinstance(verdict, PageEvidence) else _naming(request, verdict, entry.advice, secrets)
        if response and isinstance(verdict, PageEvidence):
            raw.add(ROW, (1, number), raw_row(response, records=len(verdict.ids), **columns))
            if isinstance(verdict.next, Request):
                self._next_requests[query_id(verdict.next, UNPAGED)] = key, query
            elif verdict.next and isinstance(source.paging, NextLink | LinkHeader):
                self._links[_link_key(Request(verdict.next, secret=request.secret))] = key, query
        kept = None if isinstance(error, TruncatedResponseError) else response
        shown = request if kept else _hiding(request, secrets)
        attempt = Attempt(request=shown, number=1, response=kept, error=error, elapsed=entry.seconds, final=True)
        raw.add(ATTEMPT, (1, number), attempt_row(attempt, lost=error is not None, at=entry.at, **columns))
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
    named = key_names(source.auth, QueryKey)
    url = without_params(request.url, lambda name, _: name in named)
    position = getattr(source.paging, "param", "")
    public = position, position.rpartition(".")[2]
    return Request(url, method=request.method, content=request.body, public=public, secret=request.secret)


def _hiding(request: Request, secrets: Iterable[str]) -> Request:
    """The request, masked also where it repeats a credential of its headers."""
    secret = request.secret.union(filter(redaction.is_distinctive, secrets))
    return Request(request.url, method=request.method, content=request.body, public=request.public, secret=secret)


def _secrets(entry: Captured, request: Request, source: Source | None) -> frozenset[str]:
    secrets = set(request.secrets)
    auth = source.auth if source else None
    for name, value in entry.request_headers.items():
        if name == "cookie" and entry.status < 400:
            # Other cookies may hold data, such as the VIN last looked at, which must stay in the body.
            secrets |= redaction.header_secrets(name, "; ".join(filter(_SESSION_COOKIE.match, value.split(";"))))
        elif redaction.is_secret(name) or name in key_names(auth, HeaderKey):
            secrets |= redaction.header_secrets(name, value)
    secrets.update(Request(entry.url).params.get(name, "") for name in key_names(auth, QueryKey))
    return frozenset(secrets)


def _response(entry: Captured, request: Request, secrets: frozenset[str]) -> Response | None:
    body = b"" if entry.body is None and (entry.status == 204 or entry.status >= 400) else entry.body
    if not entry.status or body is None or (entry.status == 304 and not body):
        return None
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
        secrets=secrets,
    )


def _no_answer(entry: Captured) -> IngestError:
    if not entry.status:
        return TransportError("The browser got no answer.")
    return FetchError("The capture does not have this body. Save the HAR with content.")


def _naming(request: Request, error: IngestError, advice: str, secrets: Iterable[str]) -> IngestError:
    error.args = (redaction.scrub(f"{request.method} {request.masked_url}: {error}{advice}", secrets),)
    return error


def _link_key(request: Request) -> str:
    address, _, query = redaction.scrub_url(request.url, request.secret).partition("?")
    params = dict(parse_qsl(query, keep_blank_values=True))
    return repr((address, sorted(pair for pair in params.items() if not redaction.is_secret(pair[0]))))


@dataclass(frozen=True)
class ImportReport:
    """`entries` counts those filed under each key, and `skipped` those that carry no data, by reason.

    `samples` are a few addresses of the `unmatched` entries. `kept` are the keys whose raw was left as it was.
    `span` is when the first and the last of the filed entries were captured.
    """

    entries: dict[str, int]
    unmatched: int
    samples: list[str]
    skipped: dict[str, int]
    footers: dict[str, Footer]
    kept: list[str]
    span: tuple[datetime, ...]


def import_capture(
    targets: Mapping[str, Source], files: Sequence[Path], partitions: Partitions, day: date
) -> ImportReport:
    """Add the entries of `files` to the raw of the sources in `targets`, which is by raw key.

    Every file is read to its end before anything is written, so a bad one changes nothing. Nor is anything written
    for a pipeline that has no entry at all; if none has, that is an `InputError`.
    """
    with open_spool(partitions.blobs) as spool:
        importer = Importer(targets, spool)
        for file in files:
            importer.add(read_har(Path(file), _widest([source.limits or Limits() for source in targets.values()])))
        samples = [address for address, _ in importer.unmatched.most_common(5)]
        fed = {_pipeline_of(key) for key, count in importer.entries.items() if count}
        if not fed:
            raise _nothing_matched(files, importer, samples)
        merged = {
            key: _merge(source, importer.days[key], partitions, key, day)
            for key, source in targets.items()
            if _pipeline_of(key) in fed
        }
    return ImportReport(
        entries=importer.entries,
        unmatched=importer.unmatched.total(),
        samples=samples,
        skipped=dict(importer.skipped),
        footers={key: footer for key, (footer, _) in merged.items()},
        kept=[key for key, (_, written) in merged.items() if not written],
        span=importer.span,
    )


def _merge(source: Source, captured: RawDay, partitions: Partitions, key: str, day: date) -> tuple[Footer, bool]:
    while True:
        stored = partitions.footer(key, day)
        # A capture could only put cars back that the complete fetch knows to be gone.
        if stored and (stored.verdict is Verdict.COMPLETE or not captured.attempts):
            return stored, False
        raw = RawDay(captured.spool)
        stored = raw.load(partitions, key, day) if stored else None
        queries = raw.absorb(captured)
        if stored and not queries:
            return stored, False
        StoredQueries(source, raw).judge_all()
        roots = tuple(dict.fromkeys([*raw.plan.roots, *queries]))
        raw.plan = replace(raw.plan if raw.plan.run else Plan(), roots=roots)
        with suppress(ConflictError):
            return publish(raw, source, partitions, key, day, replacing=stored), True


def _pipeline_of(key: str) -> str:
    return key.rpartition("/raw/")[0]


class NothingMatchedError(InputError):
    """No entry of a capture belongs to any of the sources."""


def _nothing_matched(files: Sequence[Path], importer: Importer, samples: list[str]) -> InputError:
    count = importer.unmatched.total() + importer.skipped.total()
    found = f" Of its {count:,} entries, the commonest are: {'; '.join(samples)}." if samples else ""
    return NothingMatchedError(
        f"No entry of {', '.join(map(str, files))} belongs to any source, so nothing was written.{found} "
        "Check that the capture is of this maker, or give the source matches=."
    )


def _widest(limits: list[Limits]) -> Limits:
    return Limits(**{name: max(getattr(each, name) for each in [Limits(), *limits]) for name in vars(Limits())})
