"""What the pages of a query have told. Paging steers by it, and the judge gives its verdict on it."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any


def no_ids() -> "array[int]":
    return array("q")


@dataclass(frozen=True, slots=True)
class PageEvidence:
    """What is remembered of a page once its body is on its way to disk: eight bytes a record.

    `count` includes `blank`, the records that came as null. For a refused body, `count` and `ids` are those of its
    longest list, so that paging can go on and a mended declaration can still save the day. `hint` is where the
    page points to another one, when that is not where the paging looks. `oddities` are the reader's notes.
    """

    position: int
    count: int = 0
    ids: "array[int]" = field(default_factory=no_ids)
    blank: int = 0
    total: int | None = None
    next: Any = None
    more: bool = False
    declared_empty: bool = False
    failure: str | None = None
    note: str | None = None
    hint: str | None = None
    oddities: tuple[str, ...] = ()

    @property
    def lead(self) -> str | None:
        """The released name of `hint`, which a subclass of `Paging` may read."""
        return self.hint


class Pass:
    """One walk through the pages of a query: the best answer at each position."""

    def __init__(self, pages: Iterable[PageEvidence] = ()) -> None:
        self.pages: dict[int, PageEvidence] = {}
        self.total: int | None = None
        self.size = 0
        self.filled = 0
        self.cut_short = False  # the pager asked for more than `max_pages` allows
        self.repeats: dict[int, int] = {}
        self.last = PageEvidence(-1)
        self._first_seen: dict[int, int] = {}
        for page in pages:
            self.add(page)

    def add(self, page: PageEvidence) -> None:
        if page.total is not None:
            self.total = max(self.total or 0, page.total)
        earlier = self.pages.get(page.position)
        if earlier and _worth(earlier) >= _worth(page):
            return
        self.pages[page.position] = page
        self.size = max(self.size, page.count)
        self.filled += bool(page.count) and not (earlier and earlier.count)
        if page.position >= self.last.position:
            self.last = page
        if page.ids:
            original = self._first_seen.setdefault(hash(page.ids.tobytes()), page.position)
            if original != page.position:
                self.repeats[page.position] = original

    def in_order(self) -> list[PageEvidence]:
        return [self.pages[position] for position in sorted(self.pages)]

    def received(self) -> list[PageEvidence]:
        return [page for page in self.in_order() if not page.failure]

    def loop(self) -> tuple[int, int] | None:
        """The first good page that holds just what an earlier one did, and that earlier one."""
        return next(((at, first) for at, first in self.repeats.items() if not self.pages[at].failure), None)

    def fruitless(self, pages: int) -> bool:
        """Whether that many pages in a row, the latest asked for, brought nothing new."""
        for number, position in enumerate(reversed(self.pages), 1):
            if self.pages[position].count and position not in self.repeats:
                return False
            if number == pages:
                return True
        return False


def _worth(page: PageEvidence) -> tuple[bool, int, bool]:
    return not page.failure, page.count - page.blank, page.more
