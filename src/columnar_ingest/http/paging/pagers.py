"""The ways of paging that the library knows. None does any I/O."""

from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.base import PATIENCE, PageRequest, Paging, Walk, check_place, read
from columnar_ingest.http.paging.positions import Where, is_in_path, locate, read_at, written
from columnar_ingest.http.redaction import scrub
from columnar_ingest.http.signs import Header, could_be_page_size, is_set, linked

if TYPE_CHECKING:
    from columnar_ingest.http.queries import Page

# An origin that filters after paging can send many empty pages in a row, each with a good cursor.
_PATIENCE_WITH_CURSOR = 100

# Pages asked for side by side before looking at whether the origin still serves any.
_WAVE = 1024
# A total vouches for pages beyond an outage, so it is worth asking for longer.
_PATIENCE_WITH_TOTAL = 100


@dataclass(frozen=True)
class Positioned(Paging):
    """`param` carries the position, and `size_param` the `size` that we ask for.

    By default each goes where the request already has it. If it has not, a name goes with the other one, or else
    in the variables that a GraphQL operation declares, in the JSON body if it is dotted, and otherwise in the query.
    """

    param: str
    _: KW_ONLY
    size_param: str | None = None
    size: int | None = None
    where: Where | None = None

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not all(isinstance(name, str) and name for name in self._names):
            raise DeclarationError(f"{kind} takes the names of parameters, such as 'from', not {self._names!r}.")
        if self.size is not None and (type(self.size) is not int or self.size < 1):
            raise DeclarationError(f"{kind}(size={self.size!r}) must be a whole number of at least 1.")
        if self.size_param and self.size is None:
            raise DeclarationError(f"{kind}(size_param={self.size_param!r}) needs size=, the page size to ask for.")
        if self.where is not None and self.where not in get_args(Where):
            raise DeclarationError(f"{kind} has no where={self.where!r}. {nearest(str(self.where), get_args(Where))}")
        if (self.where == "path" or self.param.startswith("/")) and not is_in_path(self.param):
            raise DeclarationError(
                f"{kind} takes the end of the path with {{}} for the number, such as '/page/{{}}', not {self.param!r}."
            )

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.param,) if self.size_param is None else (self.param, self.size_param)

    def at(self, request: Request, position: Any) -> Request:
        """`request` for the page at `position`; None is the start of a cursor."""
        return self._written(request, dict(zip(self._names, (position, self.size), strict=False)))

    def bare(self, request: Request) -> Request:
        return self._written(request, dict.fromkeys(self._names))

    def value(self, request: Request) -> Any:
        """The position that `request` carries, or None."""
        return read_at(request, locate(self._names, request, self.where)[self.param])

    def _written(self, request: Request, values: dict[str, Any]) -> Request:
        locations = locate(self._names, request, self.where)
        public = (self.param, self.param.rpartition(".")[2])
        return written(request, {locations[name]: value for name, value in values.items()}, public)

    def _require_start(self, request: Request, start: Any) -> None:
        given = _unwrapped(self.value(request))
        if given not in (None, "", []) and str(given) != str(_unwrapped(start)):
            raise DeclarationError(
                f"{request!r} has {self.param}={scrub(str(given), request.secrets)}, but paging starts at {start!r}. "
                f"Declare that as {type(self).__name__}(start=), or take it out of the request."
            )


def _unwrapped(position: Any) -> Any:
    return position[0] if isinstance(position, list) and len(position) == 1 else position


class _Chained(Paging, ABC):
    """Each page gives the address of the next, so they are fetched one at a time."""

    @abstractmethod
    def follow(self, request: Request, onward: Any) -> Request:
        """The request for the page that a cursor or link names."""

    def next_request(self, page: "Page") -> Request | None:
        onward, _ = self.onward(page.response, page.document)
        return None if onward is None else self.follow(page.request, onward)

    def position(self, request: Request) -> int | None:
        return None

    def label(self, position: int) -> str:
        return f"page {position + 1:,}"

    def walk(self, request: Request, trail: Pass, cap: int | None) -> Walk:
        asking = PageRequest.of(0, self.first(request))
        followed: dict[str, int] = {}
        while True:
            yield [asking]
            if trail.last.position < asking.position:
                return
            # A scroll moves on each time that it is asked, so it is asked again only for a page that was empty.
            if _is_doubtful(trail) and (not trail.last.count or _address(trail.last.next) not in followed):
                yield [replace(asking, optional=True, wanted=trail.is_new)]
            page, last, address = trail.last, trail.said_last(), _address(trail.last.next)
            if page.next is None or trail.loop() or _is_done(trail) or (last and last.declared):
                return
            if trail.fruitless(PATIENCE if page.failure else _PATIENCE_WITH_CURSOR):
                return
            scrolls = followed.get(address) == page.position and page.count and not last
            if (address in followed and not scrolls) or (cap and trail.received_count >= cap):
                return
            followed[address] = page.position + 1
            wanted = trail.is_new if scrolls or last or trail.outgrew_page() else None
            asking = PageRequest(page.position + 1, partial(self.follow, request, page.next), bool(last), wanted)

    def unfinished(self, trail: Pass) -> str | None:
        pages, last = trail.in_order(), trail.last
        where = self.label(last.position)
        if (loop := trail.loop()) and not (loop == (1, 0) and trail.total == trail.size):
            return f"{self.label(loop[0])} repeats {self.label(loop[1])}: paging goes in a loop"
        if again := _retried_in_scroll(pages, trail):
            return f"{self.label(again.position)} of a scroll had to be asked for again, which may have skipped records"
        if last.failure or loop or _is_done(trail) or not last.more:
            return None
        if last.next is None:
            return f"{where} says that more follows, but gives no usable cursor or link"
        if trail.said_last() or trail.outgrew_page() or _ran_out(pages, trail):
            return None
        if any(page.next == last.next for page in pages[:-1]):
            return f"{where} repeats an earlier cursor: paging goes in a loop"
        if trail.fruitless(_PATIENCE_WITH_CURSOR):
            return f"paging stopped after {_PATIENCE_WITH_CURSOR} empty pages; declare more= or total= to show the end"
        return f"paging stopped at {where}"

    def restarts(self, trail: Pass) -> bool:
        return _retried_in_scroll(trail.in_order(), trail) is not None

    def holes(self, trail: Pass) -> list[int]:
        return [position for position in range(trail.last.position) if position not in trail.pages]


@dataclass(frozen=True)
class Cursor(Positioned, _Chained):
    """Paging by a value that each page gives for the following one.

    Args:
        param: The parameter in which the cursor is sent.
        next: The path or `Header` of the cursor in a page.
        more: The path or `Header` of a flag such as `pageInfo.hasNextPage`, for origins whose last page has a cursor
            too.
        start: The cursor of the first page, such as "*". By default, the one that the request has, if any.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        where: Where in the request they go: "query", "form", "json", "variables" or "graphql". By default, where it
            already has them.
    """

    next: str | Header = field(kw_only=True)
    more: str | Header | None = field(default=None, kw_only=True)
    start: Any = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_place(self.next)
        check_place(self.more)
        if is_in_path(self.param):
            raise DeclarationError("A path takes a number. A cursor there needs a pager of your own.")

    def first(self, request: Request) -> Request:
        values = {self.param: self.start, self.size_param: self.size}
        return self._written(request, {name: value for name, value in values.items() if name and value is not None})

    def check(self, request: Request) -> None:
        if self.start is not None:
            self._require_start(request, self.start)

    def follow(self, request: Request, onward: Any) -> Request:
        return self.at(request, onward)

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        cursor = read(self.next, response, document, exact=True)
        cursor = None if cursor is False or cursor in ("", [], {}) else cursor
        flag = read(self.more, response, document) if self.more else None
        if flag is None:
            return cursor, cursor is not None
        return (cursor, True) if is_set(flag) else (None, False)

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
    """Paging by a link that each page gives to the following one.

    Args:
        next: The path or `Header` of the link, which may be relative.
    """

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
        return linked(response.headers.get("link", ""))

    def header_names(self) -> tuple[str, ...]:
        return ("link",)


class _OneAtATime(_Chained):
    """Walks a pager that gives only its two methods."""

    def __init__(self, paging: Paging) -> None:
        self._paging = paging

    def first(self, request: Request) -> Request:
        return self._paging.first(request)

    def next_request(self, page: "Page") -> Request | None:
        return self._paging.next_request(page)

    def follow(self, request: Request, onward: Request) -> Request:
        return onward

    def bare(self, request: Request) -> Request:
        return self._paging.bare(request)

    def header_names(self) -> tuple[str, ...]:
        return ("*",)


def has_own_next_request(paging: Paging) -> bool:
    """Not so a subclass with a `walk` of its own: that one leads, and a `next_request` beside it is its own affair."""
    kind = type(paging)
    inherits_walk = kind.walk in (Paging.walk, _Chained.walk, _Numbered.walk)
    return inherits_walk and kind.next_request not in (
        Paging.next_request,
        _Chained.next_request,
        _Numbered.next_request,
    )


def walkable(paging: Paging) -> Paging:
    """`paging`, able to answer all that the fetch and the judge ask."""
    return _OneAtATime(paging) if has_own_next_request(paging) else paging


def _address(onward: Any) -> str:
    return repr((onward.method, onward.url, onward.headers, onward.body) if isinstance(onward, Request) else onward)


def _is_doubtful(trail: Pass) -> bool:
    """Whether the last page is empty, or thin although more follows, so that it is worth one more request."""
    page = trail.last
    if page.failure or page.declared_empty or _is_done(trail) or trail.fruitless(PATIENCE + 1):
        return False
    is_promised = page.more and not isinstance(page.next, Request)  # by the origin, and not only tried by a pager
    return not page.count or (is_promised and page.count < trail.size and not trail.said_last())


def _is_done(trail: Pass) -> bool:
    """Whether the last page is empty and the total is met; some origins give a cursor even then."""
    is_stated = trail.total is not None or trail.outgrew_page()
    return not trail.last.count and is_stated and trail.has_total()


def _retried_in_scroll(pages: list[PageEvidence], trail: Pass) -> PageEvidence | None:
    """A scroll keeps its token and moves on with each request, so the page that a failed attempt was served is gone."""
    if trail.outgrew_page():
        return None
    for number, (before, page) in enumerate(pairwise(pages)):
        keeps_token = before.next in (page.next, pages[number - 1].next if number else None)
        if page.retried and keeps_token and (page.count or before.count == trail.size):
            return page
    return None


def _ran_out(pages: list[PageEvidence], trail: Pass) -> bool:
    """The end of a cursor that is never null: an empty page gives it back, or full pages give way to empty ones."""
    if trail.last.count or len(pages) == 1:
        return False
    is_regular = trail.filled and all(page.count == trail.size for page in pages[: trail.filled - 1])
    gave_way = is_regular and pages[trail.filled - 1].count and trail.fruitless(_PATIENCE_WITH_CURSOR)
    return pages[-2].next == trail.last.next or bool(gave_way)


@dataclass(frozen=True)
class _Numbered(Positioned, ABC):
    """Every page's address is known without the page before it, so `walk` can ask for many side by side."""

    shifts: ClassVar[bool] = True
    start: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if type(self.start) is not int or self.start < 0:
            raise DeclarationError(f"start is the position of the first page, such as 0 or 1, not {self.start!r}.")

    @abstractmethod
    def _before(self, position: int, size: int) -> int:
        """How many records come before `position`."""

    @abstractmethod
    def _step(self, records: int) -> int:
        """How far a page of that many records advances the position."""

    @abstractmethod
    def _gap(self, page: PageEvidence, following: int, size: int) -> int | None:
        """Where to ask for what is left out between `page` and the position `following`."""

    def opening(self) -> int:
        return self.start

    def at(self, request: Request, position: Any) -> Request:
        # Many a site has /cars and /cars/page/2, and no /cars/page/1.
        is_left_out = position == self.start and is_in_path(self.param) and self.value(request) is None
        return self._written(request, self._values(None if is_left_out else position))

    def _values(self, position: int | None) -> dict[str, Any]:
        return dict(zip(self._names, (position, self.size), strict=False))

    def check(self, request: Request) -> None:
        if locate(self._names, request, self.where)[self.param].where != "graphql":  # there it only marks the place
            self._require_start(request, self.start)

    def first(self, request: Request) -> Request:
        return self.at(request, self.start)

    def next_request(self, page: "Page") -> Request | None:
        following = (self.position(page.request) or 0) + self._step(page.count)
        return self.at(page.request, following) if page.count else None

    def position(self, request: Request) -> int | None:
        text = str(_unwrapped(self.value(request)))
        return int(text) if text.isdecimal() and len(text) < 19 else self.start

    def walk(self, request: Request, trail: Pass, cap: int | None) -> Walk:
        yield [PageRequest.of(self.start, self.first(request))]
        asked = {self.start}
        mended: set[int] = set()
        while True:
            if wave := [position for position in self._ahead(trail, cap) if position not in asked]:
                optional = self._total(trail) is None and _is_empty(trail.last)
                asked.update(wave)
            elif not self._stuck(trail) and (wave := [at for at in self._doubted(trail) if at not in mended]):
                optional = True
                mended.update(wave)
            elif (beyond := self._beyond(trail, cap)) is not None and beyond not in asked:
                asked.add(beyond)
                yield [PageRequest(beyond, partial(self.at, request, beyond), True, trail.is_new)]
                continue
            else:
                return
            yield [PageRequest(position, partial(self.at, request, position), optional) for position in wave]

    def unfinished(self, trail: Pass) -> str | None:
        last, total = trail.last, self._total(trail)
        if total is not None and self._before(last.position + self._step(trail.size), trail.size) >= total:
            return None
        if loop := trail.loop():
            repeat, original = map(self.label, loop)
            from_one = "; if it counts from 1, declare start=1" if loop == (1, 0) else ""
            return f"{repeat} repeats {original}: the origin ignores {self.param!r}, or stops there{from_one}"
        return (
            None
            if last.failure or not last.count or trail.said_last()
            else f"paging stopped at {self.label(last.position)}"
        )

    def holes(self, trail: Pass) -> list[int]:
        pages = trail.in_order()
        filled = max((number for number, page in enumerate(pages) if page.count), default=-1)
        gaps = [
            self._gap(page, following.position, trail.size)
            for page, following in pairwise(pages[: filled + 1])
            if not page.failure
        ]
        if 0 <= filled < len(pages) - 1 and not (last := pages[filled]).failure:
            # Paging leapt from here by the size that it asked for, which may be more than the origin serves.
            following = last.position + self._step(last.count)
            gaps += [following] if following not in trail.pages and self.needs(following, trail) else []
        if pages and pages[0].position > self.start:
            gaps.insert(0, self.start)
        if (total := self._total(trail)) is not None:
            # Of the empty pages at the end, only the first is asked for again: most likely they are past a cap.
            gaps += [
                page.position
                for page in pages[max(filled, 0) : filled + 2]
                if not page.failure and page.count < self._owed(page, total, trail.size)
            ]
        return [gap for gap in gaps if gap is not None]

    def needs(self, position: int, trail: Pass) -> bool:
        total = self._total(trail)
        return total is None or self._before(position, trail.size) < total

    def restarts(self, trail: Pass) -> bool:
        # A loop from the start would only be walked again; one that begins later may be the origin shifting.
        return trail.loop() is not None and trail.filled > 2

    def skips(self, missing: int, trail: Pass) -> bool:
        skipped = self._before(2, trail.size or self.size or missing)
        return self.start == 1 and (missing == skipped or (missing < skipped and not trail.filled))

    def _beyond(self, trail: Pass, cap: int | None) -> int | None:
        """The position after what is stated to be the end, if the statement is in doubt."""
        last, total, ended = trail.last, self._total(trail), trail.said_last()
        if last.failure or not last.count or trail.loop() or (cap and trail.received_count >= cap):
            return None
        if total is None:
            in_doubt = not (ended and ended.declared)
        else:
            first, alone = trail.pages[self.start], trail.filled == 1
            is_full = (
                could_be_page_size(last.count) or last.count >= (self.size or 0) if alone else last.count >= trail.size
            )
            # A total may be only the page's size, or may stop counting at a round number.
            is_suspect = is_full and (total % 1000 == 0 or first.total == first.count)
            is_contested = alone and trail.counted is not None and trail.counted.number > total
            points_on = last.signs.more or trail.lacks_pages() or (last.signs.link and (is_full or alone))
            in_doubt = bool(trail.at_least or (not ended and (is_suspect or is_contested or points_on)))
        return last.position + self._step(last.count) if in_doubt else None

    def _owed(self, page: PageEvidence, total: int, size: int) -> int:
        return min(size or 1, total - self._before(page.position, size))

    def _doubted(self, trail: Pass) -> list[int]:
        """The holes and, if no total vouches for the end, the first empty page there: it may be the last full one."""
        holes, pages = self.holes(trail), trail.in_order()
        end = max((number + 1 for number, page in enumerate(pages) if page.count), default=0)
        after_thin = end and pages[end - 1].count < trail.size
        if self._total(trail) is not None or after_thin or (end and pages[end - 1].signs.last):
            return holes
        return holes + [page.position for page in pages[end : end + 1] if _is_empty(page) and not page.declared_empty]

    def _ahead(self, trail: Pass, cap: int | None) -> range:
        """The positions to ask for after the last one."""
        last, total = trail.last, self._total(trail)
        size = trail.size or self.size or 0
        patience = _PATIENCE_WITH_TOTAL if total is not None and trail.size else PATIENCE
        stride = self._step(size)
        if not stride or self._stuck(trail) or trail.fruitless(patience) or (total is None and self._ended(trail)):
            return range(0)
        if total is None and trail.page_count and trail.page_count.declared and trail.lacks_pages() and last.count:
            total = trail.page_count.number * size
        # The second page goes alone: it shows the real page size, and whether the position is heeded at all.
        pages = _WAVE if total is not None and trail.size and len(trail.pages) > 1 else 1
        following = last.position + self._step(last.count or size)
        limit = min((bound for bound in (total, cap) if bound is not None), default=None)
        if limit is not None:
            pages = min(pages, -((self._before(following, size) - limit) // (size or 1)))
        return range(following, following + pages * stride, stride)

    def _total(self, trail: Pass) -> int | None:
        """The stated total, unless the origin has already served more, as when it counts only one page."""
        last = trail.last
        served = self._before(last.position, trail.size) + last.count if last.count else 0
        if trail.total is None or (served > trail.total and last.position not in trail.repeats):
            return None
        return trail.total

    def _stuck(self, trail: Pass) -> bool:
        return trail.loop() is not None and (len(trail.pages) == 2 or self._total(trail) is None)

    def _ended(self, trail: Pass) -> bool:
        """With no total, one empty page may be a passing fault. It takes a thin or empty page before it, too."""
        if trail.last.declared_empty or (trail.last.count and trail.said_last()):
            return True
        if not _is_empty(trail.last) or len(trail.pages) == 1:
            return False
        before = trail.in_order()[-2]
        full = trail.size if trail.filled > 1 else self.size or trail.size
        return not before.failure and (before.count < (full or 1) or before.signs.last is not None)


@dataclass(frozen=True)
class Offset(_Numbered):
    """Paging by the number of records to skip. It advances by what arrived, not by what was asked for.

    Args:
        param: The parameter that carries the offset, or the end of the URL's path with `{}` for it: "/from/{}".
        start: The offset of the first record.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        end_param: For an origin that takes a range, the parameter that carries its end: the offset plus `size`.
        inclusive: Whether that end is the page's last record, as in 0 to 19, and not the one after it.
        where: Where in the request they go: "query", "form", "json", "variables" or "graphql". By default, where it
            already has them.
    """

    end_param: str | None = field(default=None, kw_only=True)
    inclusive: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.end_param and self.size is None:
            raise DeclarationError(f"Offset(end_param={self.end_param!r}) needs size=, the length of the range.")
        if self.inclusive and not self.end_param:
            raise DeclarationError("Offset(inclusive=True) needs end_param=, the parameter that ends the range.")

    @property
    def _names(self) -> tuple[str, ...]:
        return super()._names if self.end_param is None else (*super()._names, self.end_param)

    def _values(self, position: int | None) -> dict[str, Any]:
        if not (self.end_param and self.size):
            return super()._values(position)
        return {**super()._values(position), self.end_param: (position or self.start) + self.size - self.inclusive}

    def label(self, position: int) -> str:
        return f"offset {position:,}"

    def _before(self, position: int, size: int) -> int:
        return position - self.start

    def _step(self, records: int) -> int:
        return records

    def _gap(self, page: PageEvidence, following: int, size: int) -> int | None:
        end = page.position + page.count
        return end if end < following else None

    def _owed(self, page: PageEvidence, total: int, size: int) -> int:
        return 0 if page.count else super()._owed(page, total, size)


@dataclass(frozen=True)
class PageNumber(_Numbered):
    """Paging by the number of the page.

    Args:
        param: The parameter that carries the number, or the end of the URL's path with `{}` for it: "/page/{}".
        start: The number of the first page.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        where: Where in the request they go: "query", "form", "json", "variables" or "graphql". By default, where it
            already has them.
    """

    start: int = field(default=1, kw_only=True)

    def label(self, position: int) -> str:
        return f"page {position:,}"

    def _before(self, position: int, size: int) -> int:
        return (position - self.start) * size

    def _step(self, records: int) -> int:
        return 1

    def _gap(self, page: PageEvidence, following: int, size: int) -> int | None:
        if page.count < size:
            return page.position
        return page.position + 1 if page.position + 1 < following else None


def _is_empty(page: PageEvidence) -> bool:
    return not page.count and not page.failure
