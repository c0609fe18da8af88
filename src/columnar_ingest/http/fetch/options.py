"""How to fetch from an endpoint and judge its answers. `Source` and `fetch` take the same options."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Self

import httpx

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.http.fetch.empty import NoMatch, check_conditions
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.base import UNPAGED, Header, Paging, check_place
from columnar_ingest.http.retry import RequestErrorHandler, Retry
from columnar_ingest.http.session import HttpSession, SessionFactory
from columnar_ingest.http.settings import Kinds, SessionOptions, check_kinds, check_session_options
from columnar_ingest.http.throttle import Throttle
from columnar_ingest.paths import parse_path

Empty = NoMatch | int | Callable[[Response], bool]
Fetcher = Callable[[Request, HttpSession], Iterable[Any]]

_KINDS: Kinds = {
    "paging": (Paging, "Offset, PageNumber, Cursor, NextLink or LinkHeader"),
    "session": (Callable | HttpSession, "a session, or a factory of sessions"),
    **dict.fromkeys(("split", "validate", "fetcher"), (Callable, "a function")),
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class FetchOptions:
    """Each option is described in docs/fetching.md."""

    paging: Paging | None = None
    records: str = "$"
    total: str | Header | None = None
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

    def __new__(cls, *_: Any, **options: Any) -> Self:
        known = [option.name for option in fields(cls)]
        for name in options.keys() - known:
            raise DeclarationError(f"There is no option {name!r}. {nearest(name, known)}")
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_kinds(vars(self), _KINDS)
        check_session_options(self._session_options())
        self._check_numbers()
        self._check_paths()
        if not all(isinstance(rule, NoMatch) or callable(rule) for rule in self.empty_rules):
            raise DeclarationError("empty= takes NoMatch, PastEnd, a status, a function, or a list of them.")
        if self.fetcher and (self.paging or self.split):
            raise DeclarationError("A fetcher does its own paging and splitting. Leave out paging= and split=.")
        if self.split and self.cap is None and self.total is None:
            raise DeclarationError("split= needs cap= or total=, to tell when a query is too large.")
        if self.tolerance and self.total is None and self.paging is None:
            raise DeclarationError("tolerance= needs total=, to tell how many records are missing.")
        if isinstance(self.session, HttpSession) and (
            ignored := [name for name, value in self._session_options().items() if value is not None]
        ):
            raise DeclarationError(f"session= is already open, so {ignored[0]}= belongs in its constructor.")

    @property
    def pager(self) -> Paging:
        return self.paging or UNPAGED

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
        """The response headers that judging needs, and so that are stored."""
        total = (self.total.name,) if isinstance(self.total, Header) else ()
        return tuple(name.lower() for name in (*self.pager.header_names(), *total))

    @contextmanager
    def open_session(self, origin: str | None) -> Iterator[HttpSession]:
        if isinstance(self.session, HttpSession):
            if origin:
                raise DeclarationError("An open session cannot be sent to another origin. Give session= a factory.")
            yield self.session
            return
        with (self.session or HttpSession)(**self._session_options(), origin=origin) as session:  # type: ignore[misc]
            yield session

    def _session_options(self) -> SessionOptions:
        return SessionOptions(
            auth=self.auth,
            headers=self.headers,
            retry=self.retry,
            timeout=self.timeout,
            throttle=self.throttle,
            limits=self.limits,
            error_handler=self.error_handler,
        )

    def _check_numbers(self) -> None:
        for name in ("concurrency", "max_pages", *(() if self.cap is None else ("cap",))):
            if type(value := getattr(self, name)) is not int or value < 1:
                raise DeclarationError(f"{name}={value!r} must be a whole number of at least 1.")
        allowed = self.tolerance
        if not ((type(allowed) is int and allowed >= 0) or (type(allowed) is float and 0 <= allowed < 1)):
            raise DeclarationError(f"tolerance={allowed!r} must be a number of records (3) or a share below 1 (0.01).")

    def _check_paths(self) -> None:
        parse_path(self.records)
        check_place(self.total)
        check_conditions(self.expect, "expect")
        for path in (*self.id_paths, *([self.total] if isinstance(self.total, str) else [])):
            if parse_path(path).many:
                raise DeclarationError(f"The path {path!r} must name one value, so it can have no wildcard.")
