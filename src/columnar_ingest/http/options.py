"""How to fetch from an endpoint and judge its answers. `Source` and `fetch` take the same options."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import httpx

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.base import UNPAGED, Paging, check_place
from columnar_ingest.http.paging.pagers import Cursor, walkable
from columnar_ingest.http.parsing import Parser
from columnar_ingest.http.retry import RequestErrorHandler, Retry
from columnar_ingest.http.session import (
    HttpSession,
    Kinds,
    SessionFactory,
    SessionOptions,
    check_kinds,
    check_session_options,
)
from columnar_ingest.http.signs import Header
from columnar_ingest.http.throttle import Throttle
from columnar_ingest.paths import Path, parse_path, scalar_text
from columnar_ingest.reader.document import Json, value_at

Fetcher = Callable[[Request, HttpSession], Iterable[Any]]

_KINDS: Kinds = {
    "paging": (Paging, "Offset, PageNumber, Cursor, NextLink, LinkHeader or a Paging of your own"),
    "session": (Callable | HttpSession, "a session, or a factory of sessions"),
    **dict.fromkeys(("split", "validate", "fetcher", "parse"), (Callable, "a function")),
}


def check_conditions(conditions: Mapping[str, Any], option: str) -> None:
    if not isinstance(conditions, Mapping):
        raise DeclarationError(f"{option}= maps paths to values, as in {{'result.status': 'SUCCESS'}}.")
    for path in conditions:
        parse_path(path)


def unmet(conditions: Mapping[str, Any], document: Any) -> str | None:
    """The first path that does not hold its value, or one of its list of values. `0` and `"0"` are the same."""
    for path, wanted in conditions.items():
        choices = wanted if isinstance(wanted, list | tuple | set | frozenset) else [wanted]
        found = value_at(path, document)
        if isinstance(found, dict | list) or scalar_text(found) not in map(scalar_text, choices):
            return path
    return None


@dataclass(frozen=True)
class NoMatch:
    """The answer to a query that matches nothing.

    Args:
        status: Its status. By default, any 2xx.
        where: Values that its JSON body has, by path. None stands for null or nothing, but a 2xx that tells of an
            error does not fit by that alone.
        without: Paths at which its body has nothing, null, 0 or an empty list, though the object that would hold each
            is there. An answer that tells of an error, or has the records' id under another path, does not fit.
    """

    status: int | None = None
    where: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    without: str | Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        kind = type(self).__name__
        check_conditions(self.where, "where")
        for path in self._absent:
            if path.many or not path.steps:
                raise DeclarationError(f"{kind}(without={path.text!r}) must name one value inside the answer.")
        if self.status is not None and (type(self.status) is not int or not 200 <= self.status < 600):
            raise DeclarationError(f"{kind}(status={self.status!r}) must be an HTTP status such as 404.")
        if self.status in (None, 200) and not self.where and not self.without:
            raise DeclarationError(
                f"{kind} needs a status other than 200, or where= or without=; else every answer would fit."
            )

    @property
    def _absent(self) -> list[Path]:
        paths = self.without if isinstance(self.without, list | tuple) else [self.without]
        return [parse_path(path) for path in paths]

    def fits(self, status: int, document: Any, *, first_page: bool) -> bool:
        wanted = 200 <= status < 300 if self.status is None else status == self.status
        return wanted and unmet(self.where, document) is None and all(_lacks(document, path) for path in self._absent)


def _lacks(document: Any, path: Path) -> bool:
    if isinstance(document, Json):
        if (found := document.first(path.text)) and found.is_list and not found.is_empty:
            return False  # the usual page, which is not worth decoding
        document = document.load()
    holder, value = Path(path.text, path.steps[:-1]).first(document), path.first(document)
    return isinstance(holder, dict) and (value in (None, [], {}) or scalar_text(value) == "0")


@dataclass(frozen=True)
class PastEnd(NoMatch):
    """The answer to a page beyond the last. To the first page, the same answer is a failure.

    Args:
        status: Its status. By default, any 2xx.
        where: Values that its body has, by path.
        without: Paths at which its body has nothing, as for `NoMatch`.
    """

    def fits(self, status: int, document: Any, *, first_page: bool) -> bool:
        return not first_page and super().fits(status, document, first_page=first_page)


# Where the origin states something. None: look for it by name. False: it does not, whatever the names suggest.
Stated = str | Header | Literal[False] | None
Empty = NoMatch | int | Callable[[Response], bool]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FetchOptions:
    """The options of `Source` and `fetch`, which explain them."""

    paging: Paging | None = None
    parse: Parser | None = None
    records: str = "$"
    total: Stated = None
    more: Stated = None
    pages: Stated = None
    record_id: str | Sequence[str] | None = None
    expect: Mapping[str, Any] = field(default_factory=dict)
    validate: Callable[[Response], object] | None = None
    empty: Empty | Sequence[Empty] = ()
    cap: int | None = None
    split: Callable[[Request], Iterable[Request] | None] | None = None
    tolerance: float = 0
    max_pages: int = 100_000
    concurrency: int = 4
    abort_on_failure: bool = False
    fetcher: Fetcher | None = None
    session: SessionFactory | HttpSession | None = None
    auth: httpx.Auth | None = None
    headers: Mapping[str, str] | None = None
    retry: Retry | None = None
    timeout: float | None = None
    throttle: Throttle | None = None
    limits: Limits | None = None
    error_handler: RequestErrorHandler | None = None

    def __post_init__(self) -> None:
        check_kinds(vars(self), _KINDS)
        check_session_options(self._session_options())
        if isinstance(self.parse, type):
            raise DeclarationError(f"parse= takes a function or a parser. Write parse={self.parse.__name__}().")
        self._check_numbers()
        self._check_paths()
        if not all(isinstance(rule, NoMatch) or callable(rule) for rule in self.empty_rules):
            raise DeclarationError("empty= takes NoMatch, PastEnd, a status, a function, or a list of them.")
        if self.fetcher and (self.paging or self.split):
            raise DeclarationError("A fetcher does its own paging and splitting. Leave out paging= and split=.")
        if self.split and self.cap is None and not self.total:
            raise DeclarationError("split= needs cap= or total=, to tell when a query is too large.")
        if self.tolerance and not self.total and self.paging is None:
            raise DeclarationError("tolerance= needs total=, to tell how many records are missing.")
        if isinstance(self.paging, Cursor) and self.paging.more and self.flag != self.paging.more:
            raise DeclarationError("more= and Cursor(more=) differ. Declare one of them.")
        if isinstance(self.session, HttpSession) and (
            ignored := [name for name, value in self._session_options().items() if value is not None]
        ):
            raise DeclarationError(f"session= is already open, so {ignored[0]}= belongs in its constructor.")

    @cached_property
    def pager(self) -> Paging:
        return walkable(self.paging or UNPAGED)

    @cached_property
    def id_paths(self) -> tuple[str, ...]:
        named = self.record_id
        return () if named is None else tuple(named) if isinstance(named, list | tuple) else (named,)  # type: ignore[return-value]

    @cached_property
    def empty_rules(self) -> tuple[NoMatch | Callable[[Response], bool], ...]:
        rules = self.empty if isinstance(self.empty, Sequence) else [] if self.empty is None else [self.empty]
        return tuple(NoMatch(rule) if isinstance(rule, int) else rule for rule in rules)

    @cached_property
    def header_names(self) -> tuple[str, ...]:
        """The response headers that judging needs, and so that are stored. A parser may read any."""
        if self.parse:
            return ("*",)
        declared = [place.name for place in (self.total, self.more, self.pages) if isinstance(place, Header)]
        return tuple(name.lower() for name in (*self.pager.header_names(), *declared))

    @cached_property
    def flag(self) -> Stated:
        """Where a page says whether more follows. A cursor can declare that too."""
        return self.paging.more if self.more is None and isinstance(self.paging, Cursor) else self.more

    @contextmanager
    def open_session(self, origin: str | None) -> Iterator[HttpSession]:
        if isinstance(self.session, HttpSession):
            if origin:
                raise DeclarationError("An open session cannot be sent to another origin. Give session= a factory.")
            yield self.session
            return
        with (self.session or HttpSession)(**self._session_options(), origin=origin) as session:
            yield session

    def _session_options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SessionOptions.__annotations__ if name != "origin"}

    def _check_numbers(self) -> None:
        for name in ("concurrency", "max_pages", *(() if self.cap is None else ("cap",))):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise DeclarationError(f"{name}={value!r} must be a whole number of at least 1.")
        allowed = self.tolerance
        if not ((type(allowed) is int and allowed >= 0) or (type(allowed) is float and 0 <= allowed < 1)):
            raise DeclarationError(f"tolerance={allowed!r} must be a number of records (3) or a share below 1 (0.01).")

    def _check_paths(self) -> None:
        parse_path(self.records)
        places = [place for place in (self.total, self.more, self.pages) if place is not False]
        for place in places:
            check_place(place)
        check_conditions(self.expect, "expect")
        for path in (*self.id_paths, *(place for place in places if isinstance(place, str))):
            if parse_path(path).many:
                raise DeclarationError(f"The path {path!r} must name one value, so it can have no wildcard.")
