"""What the pages of a query have told. Paging steers by it, and the judge gives its verdict on it."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from columnar_ingest.http.signs import NO_SIGNS, Sign, Signs


def no_ids() -> "array[int]":
    return array("q")


@dataclass(frozen=True, slots=True)
class PageEvidence:
    """What is remembered of a page once its body is on its way to disk: eight bytes a record.

    `count` includes `blank`, the records that came as null. For a refused body, `count` and `ids` are those of its
    longest list, so that paging can go on and a mended declaration can still save the day. `next` and `more` are
    what the pager found, and `signs` all that the page says of further records. It was `retried` if an earlier attempt
    may have been served too. `oddities` are the reader's notes.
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
    signs: Signs = NO_SIGNS
    retried: bool = False
    oddities: tuple[str, ...] = ()

    @property
    def lead(self) -> str | None:
        """For subclasses of `Paging`: where the page points on, although the pager found no next one."""
        sign = None if self.more or self.signs.last else self.signs.more or self.signs.link
        return str(sign.place) if sign else None


class Pass:
    """One walk through the pages of a query: the best answer at each position.

    `total` is the highest that was stated where the source declares it, and it is `at_least` that if a sign says so.
    `counted` and `page_count` are the highest among the signs.
    """

    def __init__(self, pages: Iterable[PageEvidence] = ()) -> None:
        self.pages: dict[int, PageEvidence] = {}
        self.total: int | None = None
        self.at_least: Sign | None = None
        self.counted: Sign | None = None
        self.page_count: Sign | None = None
        self.received_count = 0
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
            if self.total is None or page.total > self.total or (page.total == self.total and self.at_least):
                self.at_least = page.signs.at_least
            self.total = max(self.total or 0, page.total)
        self.counted = _higher(self.counted, page.signs.total)
        self.page_count = _higher(self.page_count, page.signs.pages)
        earlier = self.pages.get(page.position)
        if earlier and _worth(earlier) >= _worth(page):
            return
        self.pages[page.position] = page
        self.received_count += page.count - (earlier.count if earlier else 0)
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

    @property
    def any_total(self) -> int | None:
        """The declared total, or else one among the signs."""
        return self.counted.number if self.total is None and self.counted else self.total

    def has_total(self) -> bool:
        """Whether as many records came as some total states."""
        return self.any_total is not None and self.received_count >= self.any_total

    def outgrew_page(self) -> bool:
        """Whether a total is met that cannot be the mere size of a page."""
        last = self.last
        is_restated = not last.count and last.signs.total is not None and last.signs.total.number == self.any_total
        return self.has_total() and (is_restated or not 0 < (self.any_total or 0) <= self.size)

    def lacks_pages(self) -> bool:
        """Whether more pages are stated than have brought records."""
        return self.page_count is not None and self.page_count.number > max(self.filled, 1)

    def said_last(self) -> Sign | None:
        """The sign, if there is one, that the latest page is the last."""
        signs = self.last.signs
        if signs.more or (signs.pages and signs.pages.declared and self.lacks_pages()):
            return None
        return signs.last or (signs.pages if signs.pages and signs.pages.number == self.filled else None)

    def is_new(self, page: PageEvidence) -> bool:
        """Whether `page` is more than an earlier page again, or than part of the first or the last two."""
        near = (next(iter(self.pages.values())), *islice(reversed(self.pages.values()), 2))
        seen = hash(page.ids.tobytes()) in self._first_seen or set(page.ids) <= {id for one in near for id in one.ids}
        return not (page.ids and seen)

    def fruitless(self, pages: int) -> bool:
        """Whether that many pages in a row, the latest asked for, brought nothing new."""
        for number, position in enumerate(reversed(self.pages), 1):
            if self.pages[position].count and position not in self.repeats:
                return False
            if number == pages:
                return True
        return False


def _higher(known: Sign | None, sign: Sign | None) -> Sign | None:
    return sign if sign and (known is None or sign.number > known.number) else known


def _worth(page: PageEvidence) -> tuple[bool, int, bool]:
    return not page.failure, page.count - page.blank, page.more
