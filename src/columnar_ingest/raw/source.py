"""`Source`: one endpoint of a maker, and how to tell that its answers are whole."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

from columnar_ingest.declarations import all_of, require_name, suggesting_options
from columnar_ingest.errors import ConfigurationError, DeclarationError, IngestError, nearest
from columnar_ingest.fingerprint import fingerprint
from columnar_ingest.http.models import Request
from columnar_ingest.http.options import FetchOptions, check_conditions
from columnar_ingest.http.queries import make_queries
from columnar_ingest.store.layout import Day, as_day

if TYPE_CHECKING:
    import polars as pl

    from columnar_ingest.pipeline.entity import Transform


# Raised when a release judges the same bodies differently, so that a rebuild looks at older days again.
JUDGE = 3
_JUDGING = (
    *("paging", "records", "total", "more", "pages", "record_id"),
    *("expect", "validate", "empty", "cap", "tolerance", "limits"),
)


@dataclass(frozen=True)
class Match:
    """The entries of a capture that belong to a source.

    Args:
        url: Their host and path, and the query parameters that they must have. `*` stands for anything, and a name
            in braces for one segment of the path.
        operation: The name of a GraphQL operation, one of its root fields, or a path of fields: "shop.products".
        method: Their HTTP method.
        where: Values that their JSON body or form has, by path; with no body, their query. A path goes on into a
            parameter that holds JSON.
        ignore: Parameters that do not tell one query from another, such as a clock.
        secret: The names under which their URL or body has a credential, where `url` may have such a name in braces.
            Well-known names, such as "api_key", need not be listed.
    """

    url: str
    operation: str | None = None
    method: str | None = None
    _: KW_ONLY
    where: Mapping[str, Any] = field(default_factory=dict, hash=False)
    ignore: Sequence[str] = ()
    secret: Sequence[str] = ()

    def __post_init__(self) -> None:
        check_conditions(self.where, "where")
        object.__setattr__(self, "ignore", all_of(str, self.ignore, "`ignore` of a Match"))
        object.__setattr__(self, "secret", all_of(str, self.secret, "`secret` of a Match"))
        if not isinstance(self.url, str) or not re.match(r"https?://[^/]|\*", self.url):
            raise DeclarationError("Match takes a URL that starts with https://, http:// or *.")


@dataclass(frozen=True, eq=False, repr=False)
class Source(FetchOptions):
    """One endpoint of an outside API. Its responses are stored as one raw asset a day.

    Args:
        name: Names the raw asset: letters, digits and underscores.
        requests: A list of `Request`, or a function that is given one frame for each entry of `after` and returns
            them. None for a source that is fed only by `import`.
        after: The sources or transforms whose rows the requests are made from.
        remember: A column of a transform in `after`, such as "vin", to ask about each of its values once, ever. The
            function is given one row for each value that has no stored answer, and later days reuse the answers.
        matches: The entries of a capture that belong to it: a URL or a `Match`, or several.
        start: The first day on which it is used, as a `date` or "2026-03-01". Before it, it is neither fetched nor
            expected.
        end: The last day on which it is used, likewise. Keep a source that has ended declared: its days need it.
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

    name: str
    requests: Sequence[Request] | Callable[..., Iterable[Request]] | None
    _: KW_ONLY
    after: "Sequence[Source | Transform]" = ()
    remember: str | None = None
    matches: Match | str | Sequence[Match | str] = ()
    start: Day | None = None
    end: Day | None = None

    def __post_init__(self) -> None:
        require_name(self.name, "a source")
        try:
            super().__post_init__()
            object.__setattr__(self, "after", tuple(map(_upstream, _listed(self.after))))
            object.__setattr__(self, "matches", self.match_rules)
            self._check_requests()
            self._check_period()
            self._check_remember()
        except DeclarationError as error:
            raise DeclarationError(f"Source {self.name!r}: {error}") from None

    def __repr__(self) -> str:
        return f"Source({self.name!r})"

    @property
    def fetchable(self) -> bool:
        """False for a source that is fed only by `import`."""
        return self.requests is not None

    @property
    def match_rules(self) -> tuple[Match, ...]:
        return tuple(rule if isinstance(rule, Match) else Match(rule) for rule in _listed(self.matches))

    @property
    def upstream_sources(self) -> "list[Source]":
        """The source of each entry of `after`."""
        return [one if isinstance(one, Source) else one.source for one in self.after]

    @property
    def period(self) -> str:
        """Its `start` and `end` in words, or nothing if it has neither."""
        return " ".join(f"{word} {day}" for word, day in (("from", self.start), ("up to", self.end)) if day)

    def in_use(self, day: date) -> bool:
        """Whether `day` is within `start` and `end` and, if it comes `after` others, one of those is in use too."""
        within = as_day(self.start or date.min) <= day <= as_day(self.end or date.max)
        return within and (not self.after or any(one.in_use(day) for one in self.upstream_sources))

    def build_requests(self, *frames: "pl.DataFrame") -> list[Request]:
        """The day's requests, given one frame for each entry of `after`."""
        if not callable(self.requests):
            return list(self.requests or ())
        try:
            requests = _listed(self.requests(*frames))
        except IngestError:
            raise
        except Exception as error:
            told = f"{type(error).__name__}: {error}"
            raise DeclarationError(f"Source {self.name!r}: its function of requests raised {told}") from error
        for request in requests:
            if not isinstance(request, Request):
                kind = type(request).__name__
                raise DeclarationError(f"Source {self.name!r}: its function must return Requests, not a {kind}.")
        return requests

    def _check_remember(self) -> None:
        for one in self.after:
            if isinstance(one, Source) and one.remember:
                raise DeclarationError(
                    f"after= cannot name {one.name!r}, whose raw has only each day's new answers. Name its transform."
                )
        if self.remember is None:
            return
        columns = {name for one in self.after if not isinstance(one, Source) for name in one.fields}
        if not isinstance(self.remember, str) or not columns or not callable(self.requests):
            raise DeclarationError(
                "remember= takes the name of a column, and needs a function and a transform in after=."
            )
        if self.remember not in {*columns, "entity_id"}:
            hint = nearest(self.remember, columns)
            raise DeclarationError(f"remember= names {self.remember!r}, which no transform in after= has. {hint}")

    def _check_period(self) -> None:
        try:
            start = date.min if self.start is None else as_day(self.start)
            end = date.max if self.end is None else as_day(self.end)
        except ConfigurationError as error:
            raise DeclarationError(f"start= and end= take days. {error}") from None
        if start > end:
            raise DeclarationError(f"it would end on {end}, before it starts on {start}.")

    def _check_requests(self) -> None:
        if callable(self.requests):
            try:
                inspect.signature(self.requests).bind(*self.after)
            except TypeError as error:
                raise DeclarationError(
                    f"its function of requests is given one frame for each of the {len(self.after)} entries of "
                    f"after=, but cannot take that: {error}."
                ) from None
        elif self.requests is None:
            if not self.matches:
                raise DeclarationError("with no requests it is fed by import, so it needs matches=.")
        elif self.after:
            raise DeclarationError("after= is for a function of requests, and these requests are a fixed list.")
        else:
            requests = tuple(_listed(self.requests))
            object.__setattr__(self, "requests", requests)
            if not make_queries(requests, self.pager):
                raise DeclarationError("its list of requests is empty. For a source fed by import, give None.")


Source.__init__ = suggesting_options(Source.__init__)  # type: ignore[method-assign]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]


def _upstream(entry: Any) -> Any:
    # By name, because those classes are declared in terms of this one.
    kinds = {kind.__name__ for kind in type(entry).__mro__}
    if "Entity" in kinds:
        raise DeclarationError(
            f"after= cannot name the entity {entry.name!r}: a failed check or merge would then hold up a fetch that "
            "cannot be made tomorrow. Name one of its transforms."
        )
    if not kinds & {"Source", "Transform"}:
        raise DeclarationError(f"after= takes Source and Transform objects, not {entry!r}.")
    return entry


def judging_fingerprint(source: Source) -> str:
    """Changes with those parts of a declaration that decide how a stored body is judged."""
    return fingerprint([getattr(source, name) for name in _JUDGING] + ([source.parse] if source.parse else []))
