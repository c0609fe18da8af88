"""What a pager is, and what the fetch asks of one."""

import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, ClassVar

from columnar_ingest.http.evidence import Pass
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.signs import Header
from columnar_ingest.paths import parse_path
from columnar_ingest.reader.document import value_at

if TYPE_CHECKING:
    from columnar_ingest.http.queries import Page

# Without a total, this many pages in a row that bring nothing end the pass.
PATIENCE = 3

_HINT = re.compile(r"next(page)?(cursor|token|url|uri|link|href)?|continuationtoken|has(more|next)(pages?|results)?")


def read(place: str | Header, response: Response, document: Any, *, exact: bool = False) -> Any:
    """The value in that header or at that path, or None. If `exact`, a number can be sent back as it came."""
    if isinstance(place, Header):
        return response.headers.get(place.name.lower())
    return value_at(place, document, exact=exact)


def check_place(place: str | Header | None) -> None:
    if place is not None and not isinstance(place, Header):
        parse_path(place)


@dataclass(frozen=True, slots=True)
class PageRequest:
    """A request for the page at `position`. An `optional` one only double-checks, so its failure loses nothing.

    The request is built when it is wanted, so that a thousand of them do not keep the first one waiting.
    """

    position: int
    build: Callable[[], Request]
    optional: bool = False

    @classmethod
    def of(cls, position: int, request: Request, *, optional: bool = False) -> "PageRequest":
        return cls(position, lambda: request, optional)


Walk = Generator[list[PageRequest], None, None]


Ask = PageRequest  # its released name


class Walker:
    """What the fetch and the judge ask about a query's pages, with the answers for a single page.

    The library's pagers answer for their own kind. Nobody else has to, but a subclass that does is still asked.
    """

    # Whether a record that moves between two requests can push another out of sight.
    shifts: ClassVar[bool] = False

    def walk(self, request: Request, trail: Pass, cap: int | None) -> Walk:
        """Yield requests that may be sent side by side. Their answers are in `trail` when the walk resumes."""
        yield [PageRequest.of(0, request)]

    def unfinished(self, trail: Pass) -> str | None:
        """Why these pages stop before the end, if they do."""
        return f"paging stopped at {self.label(trail.last.position)}" if trail.last.more else None

    def holes(self, trail: Pass) -> list[int]:
        """The positions at which records seem to be left out."""
        return []

    def needs(self, position: int, trail: Pass) -> bool:
        """Whether there can be records at `position`, going by these pages."""
        return True

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        """The cursor or link that a page gives, and whether it says that more follows."""
        return None, False

    def overlooked(self, document: Any) -> str | None:
        """For a first page that seems to be the last: a path at which it says otherwise."""
        return next(next_page_hints(document), None)

    def bare(self, request: Request) -> Request:
        """`request` without position and page size: the same for every page of a query."""
        return request

    def position(self, request: Request) -> int | None:
        """The position that a request asks for, where that is a number."""
        return 0

    def opening(self) -> int:
        """The position of the first page."""
        return 0

    def header_names(self) -> tuple[str, ...]:
        """The response headers that this paging reads."""
        return ()

    def label(self, position: int) -> str:
        """A position, for a person."""
        return "the request"


class Paging(Walker):
    """A way of paging: the request for the first page, and the request for the next one, given a page.

    To write your own, override `next_request`, and `first` if the first page needs something added. Keep no state:
    one pager serves many queries at once, and is asked again about stored pages when a day is rebuilt. The fetch
    notices loops, lost pages and totals by itself.
    """

    def first(self, request: Request) -> Request:
        """The request for the first page of the declared `request`."""
        return request

    def next_request(self, page: "Page") -> Request | None:
        """The request for the page after `page`, or None if that is the last.

        Make it from `page.request`, by what `page.records`, `page.document` or `page.response.headers` say.
        """
        return None


UNPAGED = Paging()


def next_page_hints(value: Any, path: str = "", depth: int = 6) -> Iterator[str]:
    """The places outside any list that are named as pointers to a next page are, and hold one."""
    for name in islice(value, 200) if isinstance(value, dict) and depth else ():
        found = value.get(name)
        if found and _HINT.fullmatch(re.sub("[^a-z]", "", name.lower())) and not is_false(found):
            # An object, such as {"href": null}, points on only if something is in it.
            if not isinstance(found, dict) or any(found.values()):
                yield path + name
        else:
            yield from next_page_hints(found, f"{path}{name}.", depth - 1)


def is_false(flag: Any) -> bool:
    return str(flag).lower() in ("false", "0")
