"""Paging by a number, so that every page's address is known without the page before it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, ClassVar

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.models import Request
from columnar_ingest.http.paging.base import PATIENCE, Ask, Walk
from columnar_ingest.http.paging.position import Positioned
from columnar_ingest.http.paging.trail import Seen, Trail

# Pages asked for side by side before looking at whether the origin still serves any.
_WAVE = 1024
# A total vouches for pages beyond an outage, so it is worth asking for longer.
_PATIENCE_WITH_TOTAL = 100


@dataclass(frozen=True)
class _Indexed(Positioned, ABC):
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
    def _gap(self, page: Seen, following: int, size: int) -> int | None:
        """Where to ask for what is left out between `page` and the position `following`."""

    def opening(self) -> int:
        return self.start

    def overlooked(self, document: Any) -> None:
        """The next page is asked for whatever a page says."""

    def first(self, request: Request) -> Request:
        return self.at(request, self.start)

    def position(self, request: Request) -> int | None:
        text = str(self.value(request))
        return int(text) if text.isdecimal() and len(text) < 19 else self.start

    def walk(self, request: Request, trail: Trail, cap: int | None) -> Walk:
        yield [Ask.of(self.start, self.first(request))]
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
            yield [Ask(position, partial(self.at, request, position), optional) for position in wave]

    def unfinished(self, trail: Trail) -> str | None:
        last, total = trail.last, self._total(trail)
        if total is not None and self._before(last.position + self._step(trail.size), trail.size) >= total:
            return None
        if loop := trail.loop():
            repeat, original = map(self.label, loop)
            return f"{repeat} repeats {original}: the origin ignores {self.param!r}, or stops there"
        return None if last.failure or not last.count else f"paging stopped at {self.label(last.position)}"

    def holes(self, trail: Trail) -> list[int]:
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

    def needs(self, position: int, trail: Trail) -> bool:
        total = self._total(trail)
        return total is None or self._before(position, trail.size) < total

    def _owed(self, page: Seen, total: int, size: int) -> int:
        return min(size or 1, total - self._before(page.position, size))

    def _doubted(self, trail: Trail) -> list[int]:
        """The holes and, if no total vouches for the end, the first empty page there: it may be the last full one."""
        holes, pages = self.holes(trail), trail.in_order()
        end = max((number + 1 for number, page in enumerate(pages) if page.count), default=0)
        after_thin = end and pages[end - 1].count < trail.size
        if self._total(trail) is not None or after_thin:
            return holes
        return holes + [page.position for page in pages[end : end + 1] if _is_empty(page) and not page.declared_empty]

    def _ahead(self, trail: Trail, cap: int | None) -> range:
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

    def _total(self, trail: Trail) -> int | None:
        """The stated total, unless the origin has already served more, as when it counts only one page."""
        last = trail.last
        served = self._before(last.position, trail.size) + last.count if last.count else 0
        if trail.total is None or (served > trail.total and last.position not in trail.repeats):
            return None
        return trail.total

    def _stuck(self, trail: Trail) -> bool:
        return trail.loop() is not None and (len(trail.pages) == 2 or self._total(trail) is None)

    def _ended(self, trail: Trail) -> bool:
        """With no total, one empty page may be a passing fault. It takes a thin or empty page before it, too."""
        if trail.last.declared_empty:
            return True
        if not _is_empty(trail.last) or len(trail.pages) == 1:
            return False
        before = trail.in_order()[-2]
        full = trail.size if trail.filled > 1 else self.size or trail.size
        return not before.failure and before.count < (full or 1)


@dataclass(frozen=True)
class Offset(_Indexed):
    """`param` is the number of records to skip. Paging advances by what arrived, not by what was asked for."""

    def label(self, position: int) -> str:
        return f"offset {position:,}"

    def _before(self, position: int, size: int) -> int:
        return position - self.start

    def _step(self, records: int) -> int:
        return records

    def _gap(self, page: Seen, following: int, size: int) -> int | None:
        end = page.position + page.count
        return end if end < following else None

    def _owed(self, page: Seen, total: int, size: int) -> int:
        return 0 if page.count else super()._owed(page, total, size)


@dataclass(frozen=True)
class PageNumber(_Indexed):
    """`param` is the number of the page; the first is `start`."""

    start: int = field(default=1, kw_only=True)

    def label(self, position: int) -> str:
        return f"page {position:,}"

    def _before(self, position: int, size: int) -> int:
        return (position - self.start) * size

    def _step(self, records: int) -> int:
        return 1

    def _gap(self, page: Seen, following: int, size: int) -> int | None:
        if page.count < size:
            return page.position
        return page.position + 1 if page.position + 1 < following else None


def _is_empty(page: Seen) -> bool:
    return not page.count and not page.failure
