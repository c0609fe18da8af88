"""What every way of paging can do."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, ClassVar

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.models import Request, Response
from columnar_ingest.http.paging.leads import leads
from columnar_ingest.http.paging.trail import Trail
from columnar_ingest.paths import parse_path
from columnar_ingest.reader.document import value_at

# Without a total, this many pages in a row that bring nothing end the pass.
PATIENCE = 3


@dataclass(frozen=True)
class Header:
    """A response header, where a path is expected: `total=Header("X-WP-Total")`."""

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DeclarationError(f"Header takes the name of a response header, not {self.name!r}.")


def read(place: str | Header, response: Response, document: Any, *, exact: bool = False) -> Any:
    """The value in that header or at that path, or None. If `exact`, a number can be sent back as it came."""
    if isinstance(place, Header):
        return response.headers.get(place.name.lower())
    return value_at(place, document, exact=exact)


def check_place(place: str | Header | None) -> None:
    if place is not None and not isinstance(place, Header):
        parse_path(place)


@dataclass(frozen=True, slots=True)
class Ask:
    """A request for the page at `position`. An `optional` one only double-checks, so its failure loses nothing.

    The request is built when it is wanted, so that a thousand of them do not keep the first one waiting.
    """

    position: int
    build: Callable[[], Request]
    optional: bool = False

    @classmethod
    def of(cls, position: int, request: Request, *, optional: bool = False) -> "Ask":
        return cls(position, lambda: request, optional)


Walk = Generator[list[Ask], None, None]


class Paging:
    """One page and no more; the base of the other ways."""

    # Whether a record that moves between two requests can push another out of sight.
    shifts: ClassVar[bool] = False

    def walk(self, request: Request, trail: Trail, cap: int | None) -> Walk:
        """Yield requests that may be sent side by side. Their answers are in `trail` when the walk resumes."""
        yield [Ask.of(0, request)]

    def unfinished(self, trail: Trail) -> str | None:
        """Why these pages stop before the end, if they do."""
        return None

    def holes(self, trail: Trail) -> list[int]:
        """The positions at which records seem to be left out."""
        return []

    def needs(self, position: int, trail: Trail) -> bool:
        """Whether there can be records at `position`, going by these pages."""
        return True

    def onward(self, response: Response, document: Any) -> tuple[Any, bool]:
        """The cursor or link that a page gives, and whether it says that more follows."""
        return None, False

    def overlooked(self, document: Any) -> str | None:
        """For a first page that seems to be the last: a path at which it says otherwise."""
        return next(leads(document), None)

    def first(self, request: Request) -> Request:
        """The request for the first page."""
        return request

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


UNPAGED = Paging()
