"""What a pager is, and what the fetch asks of one."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from columnar_ingest.http.evidence import PageEvidence, Pass
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.signs import Header, read_signs
from columnar_ingest.paths import parse_path
from columnar_ingest.reader.document import value_at

if TYPE_CHECKING:
    from columnar_ingest.http.queries import Page

# Without a total, this many pages in a row that bring nothing end the pass.
PATIENCE = 3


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

    The request is built when it is wanted, so that a thousand of them do not keep the first one waiting. An answer
    that is not `wanted` is left out: asked for a page past the end, some origins send the last one again.
    """

    position: int
    build: Callable[[], Request]
    optional: bool = False
    wanted: Callable[[PageEvidence], bool] | None = None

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

    def restarts(self, trail: Pass) -> bool:
        """Whether another pass may get further than these unfinished pages."""
        return False

    def skips(self, missing: int, trail: Pass) -> bool:
        """Whether that many missing records may be those before the first position that was asked for."""
        return False

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        """The cursor or link that a page gives, and whether it says that more follows."""
        return None, False

    def overlooked(self, document: Any) -> str | None:
        """For a first page that seems to be the last: a path at which it says otherwise."""
        signs = read_signs({}, document)
        return str(sign.place) if (sign := signs.more or signs.link) else None

    def check(self, request: Request) -> None:
        """Raise DeclarationError if paging would drop something that the declared `request` asks for."""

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
