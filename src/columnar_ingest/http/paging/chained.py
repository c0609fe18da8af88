"""Paging in which each page gives the address of the next."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.base import PATIENCE, Ask, Header, Paging, Walk, check_place, read
from columnar_ingest.http.paging.leads import is_false
from columnar_ingest.http.paging.position import Positioned
from columnar_ingest.http.paging.trail import Trail
from columnar_ingest.paths import parse_path

# An origin that filters after paging can send many empty pages in a row, each with a good cursor.
_PATIENCE_WITH_CURSOR = 100
_LINK = re.compile(r'<(?P<url>[^<>]*)>(?P<parameters>(?:[^<"]|"[^"]*")*)')
_RELATION = re.compile(r';\s*rel\s*=\s*(?:"([^"]*)"|([^\s;,]+))', re.IGNORECASE)


class _Chained(Paging, ABC):
    @abstractmethod
    def follow(self, request: Request, onward: Any) -> Request:
        """The request for the page that a cursor or link names."""

    def position(self, request: Request) -> int | None:
        return None

    def label(self, position: int) -> str:
        return f"page {position + 1:,}"

    def walk(self, request: Request, trail: Trail, cap: int | None) -> Walk:
        asking = self.first(request)
        followed: set[str] = set()
        received = position = 0
        while True:
            yield [Ask.of(position, asking)]
            if _is_doubtful(trail, received) and repr(trail.last.next) not in followed:
                yield [Ask.of(position, asking, optional=True)]
            page = trail.last
            received += page.count
            if page.next is None or repr(page.next) in followed or trail.loop() or _is_done(trail, received):
                return
            if trail.fruitless(PATIENCE if page.failure else _PATIENCE_WITH_CURSOR) or (cap and received >= cap):
                return
            followed.add(repr(page.next))
            asking, position = self.follow(request, page.next), position + 1

    def unfinished(self, trail: Trail) -> str | None:
        pages, last = trail.in_order(), trail.last
        where = self.label(last.position)
        if loop := trail.loop():
            return f"{self.label(loop[0])} repeats {self.label(loop[1])}: paging goes in a loop"
        received = sum(page.count for page in pages)
        if last.lead and (trail.total is None or received < trail.total):
            return f"{where} has no cursor or link where declared, but points on at {last.lead!r}; mend paging="
        if last.failure or _is_done(trail, received) or not last.more:
            return None
        if last.next is None:
            return f"{where} says that more follows, but gives no usable cursor or link"
        if any(page.next == last.next for page in pages[:-1]):
            return f"{where} repeats an earlier cursor: paging goes in a loop"
        return f"paging stopped at {where}"

    def holes(self, trail: Trail) -> list[int]:
        return [position for position in range(trail.last.position) if position not in trail.pages]


@dataclass(frozen=True)
class Cursor(Positioned, _Chained):
    """The value at `next` in one page is sent as `param` for the following one.

    `more` is the path of a flag such as `pageInfo.hasNextPage`, for origins whose last page has a cursor too.
    """

    next: str | Header = field(kw_only=True)
    more: str | Header | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_place(self.next)
        check_place(self.more)

    def first(self, request: Request) -> Request:
        return self.at(request, None)

    def follow(self, request: Request, onward: Any) -> Request:
        return self.at(request, onward)

    def overlooked(self, document: Any) -> str | None:
        said_to_end = isinstance(self.more, Header) or (self.more and parse_path(self.more).find(document))
        return None if said_to_end else super().overlooked(document)

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        cursor = read(self.next, response, document, exact=True)
        cursor = None if cursor is False or cursor in ("", [], {}) else cursor
        flag = read(self.more, response, document) if self.more else None
        if flag is None:
            return cursor, cursor is not None
        return (None, False) if is_false(flag) else (cursor, True)

    def header_names(self) -> tuple[str, ...]:
        return tuple(place.name for place in (self.next, self.more) if isinstance(place, Header))


class _Linked(_Chained):
    @abstractmethod
    def _link(self, response: Response, document: Any) -> Any: ...

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        link = self._link(response, document)
        if not link or not isinstance(link, str):
            return None, bool(link)
        try:
            return Request(response.resolve(link)).url, True
        except (ValueError, DeclarationError):
            return None, True

    def follow(self, request: Request, onward: Any) -> Request:
        # The link's own query is the whole query: Shopify refuses a filter that is repeated beside its cursor.
        return request.follow(onward)


@dataclass(frozen=True)
class NextLink(_Linked):
    """The URL of the following page, absolute or relative, is at the path `next`."""

    next: str | Header

    def __post_init__(self) -> None:
        check_place(self.next)

    def _link(self, response: Response, document: Any) -> Any:
        return read(self.next, response, document)

    def header_names(self) -> tuple[str, ...]:
        return (self.next.name,) if isinstance(self.next, Header) else ()


@dataclass(frozen=True)
class LinkHeader(_Linked):
    """The URL of the following page is in the `Link` header, as `rel="next"`."""

    def _link(self, response: Response, document: Any) -> Any:
        for link in _LINK.finditer(response.headers.get("link", "")):
            relation = _RELATION.search(link["parameters"])
            if relation and "next" in (relation[1] or relation[2] or "").lower().split():
                return link["url"].strip()
        return None

    def header_names(self) -> tuple[str, ...]:
        return ("link",)


def _is_doubtful(trail: Trail, received: int) -> bool:
    """Whether the last page is empty, or thin although more follows, so that it is worth one more request."""
    page = trail.last
    if page.failure or page.declared_empty or _is_done(trail, received):
        return False
    return not page.count or (page.more and page.count < trail.size)


def _is_done(trail: Trail, received: int) -> bool:
    """Whether the last page is empty and the total is met; some origins give a cursor even then."""
    return not trail.last.count and trail.total is not None and received >= trail.total
