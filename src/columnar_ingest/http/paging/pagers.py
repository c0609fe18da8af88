"""The ways of paging that the library knows. None does any I/O."""

import re
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, get_args

from columnar_ingest.errors import DeclarationError, nearest
from columnar_ingest.http import graphql
from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.base import PATIENCE, PageRequest, Paging, Walk, check_place, is_false, read
from columnar_ingest.http.signs import Header, linked
from columnar_ingest.paths import Key, parse_path
from columnar_ingest.reader.document import dump

if TYPE_CHECKING:
    from columnar_ingest.http.queries import Page

Where = Literal["query", "json", "variables", "graphql"]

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
        body = request.json
        match self._places(request, body)[self.param]:
            case "query", name:
                return request.params.get(name)
            case "graphql", name:
                return graphql.argument(body["query"], name)
            case _, path:
                return parse_path(path).first(body)

    def _written(self, request: Request, values: dict[str, Any]) -> Request:
        body, params, in_body = request.json, {}, False
        for name, (where, place) in self._places(request, body).items():
            in_body |= where != "query"
            if where == "query":
                params[place] = values[name]
            elif where == "graphql":
                body["query"] = graphql.with_argument(body["query"], place, dump(values[name]).decode())
            else:
                _put(body, _keys(place), values[name])
        public = (self.param, self.param.rpartition(".")[2])
        return request.replace(params=params, json=body if in_body else None, public=public)

    def _places(self, request: Request, body: Any) -> dict[str, tuple[Where, str]]:
        found = {name: self.where or _found(name, request, body) for name in self._names}
        dotted = isinstance(body, dict) and "." in self.param
        usual: Where = next(filter(None, found.values()), "json" if dotted else "query")
        return {name: self._place(name, where or usual, request, body) for name, where in found.items()}

    def _place(self, name: str, where: Where, request: Request, body: Any) -> tuple[Where, str]:
        if where == "query":
            return where, name
        if not isinstance(body, dict):
            raise DeclarationError(f"Paging puts {name!r} in the JSON body, but {request!r} has no JSON object as one.")
        if where != "graphql":
            return "json", name if where == "json" else f"variables.{name}"
        written = graphql.argument_text(graphql.text_of(body) or "", name)
        if written is None:
            raise DeclarationError(
                f"Paging puts {name!r} in the GraphQL text, but that of {request!r} has no such argument. "
                f"Write it there with any value, such as `{name}: null`."
            )
        return ("json", f"variables.{written[1:]}") if written.startswith("$") else (where, name)


def _found(name: str, request: Request, body: Any) -> Where | None:
    if f"{name}=" in request.url and name in request.params:
        return "query"
    if not isinstance(body, dict):
        return None
    root = name.partition(".")[0]
    if text := graphql.text_of(body):
        if root in (body.get("variables") or ()) or re.search(rf"\${re.escape(root)}\b", text):
            return "variables"
        if graphql.argument_text(text, name) is not None:
            return "graphql"
    return "json" if root in body else None


def _keys(path: str) -> list[str]:
    steps = parse_path(path).steps
    if not steps or not all(isinstance(step, Key) for step in steps):
        raise DeclarationError(f"Paging cannot write to {path!r}. Name keys only, as in 'pagination.from'.")
    return [step.name for step in steps if isinstance(step, Key)]


def _put(holder: dict[str, Any], keys: list[str], value: Any) -> None:
    """Set a nested key. None removes it."""
    for key in keys[:-1]:
        if not isinstance(holder.get(key), dict):
            if value is None:
                return
            holder[key] = {}
        holder = holder[key]
    if value is None:
        holder.pop(keys[-1], None)
    else:
        holder[keys[-1]] = value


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
        asking = self.first(request)
        followed: set[str] = set()
        received = position = 0
        while True:
            yield [PageRequest.of(position, asking)]
            if _is_doubtful(trail, received) and _address(trail.last.next) not in followed:
                yield [PageRequest.of(position, asking, optional=True)]
            page = trail.last
            received += page.count
            if page.next is None or _address(page.next) in followed or trail.loop() or _is_done(trail, received):
                return
            if trail.fruitless(PATIENCE if page.failure else _PATIENCE_WITH_CURSOR) or (cap and received >= cap):
                return
            followed.add(_address(page.next))
            asking, position = self.follow(request, page.next), position + 1

    def unfinished(self, trail: Pass) -> str | None:
        pages, last = trail.in_order(), trail.last
        where = self.label(last.position)
        if loop := trail.loop():
            return f"{self.label(loop[0])} repeats {self.label(loop[1])}: paging goes in a loop"
        received = sum(page.count for page in pages)
        if last.hint and (trail.total is None or received < trail.total):
            return f"{where} has no cursor or link where declared, but points on at {last.hint!r}; mend paging="
        if last.failure or _is_done(trail, received) or not last.more:
            return None
        if last.next is None:
            return f"{where} says that more follows, but gives no usable cursor or link"
        if any(page.next == last.next for page in pages[:-1]):
            return f"{where} repeats an earlier cursor: paging goes in a loop"
        return f"paging stopped at {where}"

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
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        where: Where in the request they go: "query", "json", "variables" or "graphql". By default, where it already has
            them.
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

    def overlooked(self, document: Any) -> str | None:
        return self._paging.overlooked(document)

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


def _is_doubtful(trail: Pass, received: int) -> bool:
    """Whether the last page is empty, or thin although more follows, so that it is worth one more request."""
    page = trail.last
    if page.failure or page.declared_empty or _is_done(trail, received):
        return False
    is_promised = page.more and not isinstance(page.next, Request)  # by the origin, and not only tried by a pager
    return not page.count or (is_promised and page.count < trail.size)


def _is_done(trail: Pass, received: int) -> bool:
    """Whether the last page is empty and the total is met; some origins give a cursor even then."""
    return not trail.last.count and trail.total is not None and received >= trail.total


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

    def overlooked(self, document: Any) -> None:
        """The next page is asked for whatever a page says."""

    def first(self, request: Request) -> Request:
        return self.at(request, self.start)

    def next_request(self, page: "Page") -> Request | None:
        following = (self.position(page.request) or 0) + self._step(page.count)
        return self.at(page.request, following) if page.count else None

    def position(self, request: Request) -> int | None:
        text = str(self.value(request))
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
            else:
                return
            yield [PageRequest(position, partial(self.at, request, position), optional) for position in wave]

    def unfinished(self, trail: Pass) -> str | None:
        last, total = trail.last, self._total(trail)
        if total is not None and self._before(last.position + self._step(trail.size), trail.size) >= total:
            return None
        if loop := trail.loop():
            repeat, original = map(self.label, loop)
            return f"{repeat} repeats {original}: the origin ignores {self.param!r}, or stops there"
        return None if last.failure or not last.count else f"paging stopped at {self.label(last.position)}"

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

    def _owed(self, page: PageEvidence, total: int, size: int) -> int:
        return min(size or 1, total - self._before(page.position, size))

    def _doubted(self, trail: Pass) -> list[int]:
        """The holes and, if no total vouches for the end, the first empty page there: it may be the last full one."""
        holes, pages = self.holes(trail), trail.in_order()
        end = max((number + 1 for number, page in enumerate(pages) if page.count), default=0)
        after_thin = end and pages[end - 1].count < trail.size
        if self._total(trail) is not None or after_thin:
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
        if trail.last.declared_empty:
            return True
        if not _is_empty(trail.last) or len(trail.pages) == 1:
            return False
        before = trail.in_order()[-2]
        full = trail.size if trail.filled > 1 else self.size or trail.size
        return not before.failure and before.count < (full or 1)


@dataclass(frozen=True)
class Offset(_Numbered):
    """Paging by the number of records to skip. It advances by what arrived, not by what was asked for.

    Args:
        param: The parameter that carries the offset.
        start: The offset of the first record.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        where: Where in the request they go: "query", "json", "variables" or "graphql". By default, where it already has
            them.
    """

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
        param: The parameter that carries the number.
        start: The number of the first page.
        size_param: The parameter that carries `size`.
        size: The page size to ask for.
        where: Where in the request they go: "query", "json", "variables" or "graphql". By default, where it already has
            them.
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
