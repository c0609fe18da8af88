"""From what the pages told to a verdict. No I/O, so stored pages are judged exactly as live ones."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from columnar_ingest.http.fetch.events import QueryResult
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.paging.trail import Seen, Trail, no_ids
from columnar_ingest.verdict import Verdict

IMPORTED = "it was imported, and a capture cannot show that every query was made"
_LISTED = 3
_MANY_IDS = 200_000


@dataclass(frozen=True, slots=True)
class Tally:
    """One pass. `faults` make it short outright; `missing` records may come in another pass, or be tolerated.

    `doubts` leave a pass that is not short with nothing to vouch for it.
    """

    stated: int | None
    received: int
    distinct: int
    ids: "array[int]"
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    missing: int = 0
    shortfall: str = ""
    too_large: bool = False
    worth_repeating: bool = False
    doubts: tuple[str, ...] = ()

    @property
    def whole(self) -> bool:
        return not self.faults and not self.missing


def tally_pass(trail: Trail, options: FetchOptions) -> Tally:
    pages = trail.received()
    ids = joined(page.ids for page in pages)
    stated, distinct = trail.total, count_distinct(ids)
    lost = _lost([page for page in trail.in_order() if page.failure], options)
    capped = reaches_cap(trail, options)
    stopped = None if capped else _stopped(trail, options)
    counted = stated is not None and distinct == stated
    gaps = [] if counted or lost else _gaps(trail, options, vouched=stated is not None and distinct < stated)
    hidden_cap = not capped and _looks_capped(trail, options, distinct)
    missing, shortfall = (0, "") if capped else _shortfall(trail, options, distinct, hidden_cap=hidden_cap)
    faults = (*lost, *([cap_reason(stated, options)] if capped else []), *([stopped] if stopped else []), *gaps)
    # A loop from the start would only be walked again; one that begins later may be the origin shifting.
    futile = stopped is not None and not (options.pager.shifts and trail.loop() and trail.filled > 2)
    return Tally(
        stated,
        len(ids),
        distinct,
        ids,
        faults,
        _notes(pages),
        missing,
        shortfall,
        too_large=capped or hidden_cap,
        worth_repeating=bool(missing or faults) and not (lost or capped or futile),
        doubts=_doubts(pages, options),
    )


def conclude(blank: QueryResult, tallies: Sequence[Tally], options: FetchOptions) -> tuple[QueryResult, Tally]:
    """The verdict of the best pass, and that pass. Passes never add up: records may have moved between them."""
    best = max(reversed(tallies), key=lambda tally: (tally.whole, not tally.faults, -tally.missing, tally.distinct))
    tolerated = not best.faults and 0 < best.missing <= allowance(best.stated or best.distinct, options)
    reasons = () if tolerated else (*best.faults, *([best.shortfall] if best.missing else []))
    notes = (*best.notes, f"{best.shortfall}; that is within the tolerance") if tolerated else best.notes
    doubts = best.doubts if blank.instrumented else ("the fetcher recorded no attempts", *best.doubts)
    result = replace(
        blank,
        verdict=Verdict.SHORT if reasons else Verdict.UNKNOWN if doubts else Verdict.COMPLETE,
        reasons=(*reasons, *best.doubts) if reasons else doubts,
        notes=notes,
        stated=best.stated,
        received=best.received,
        distinct=best.distinct,
        passes=len(tallies),
        tolerated=best.missing if tolerated else 0,
    )
    return result, best


def conclude_split(
    blank: QueryResult, stated: int | None, parts: Sequence[tuple[QueryResult, "array[int]"]], options: FetchOptions
) -> tuple[QueryResult, "array[int]"]:
    """A split query is whole if its parts are, and if between them they hold as many records as it stated."""
    ids = joined(part_ids for _, part_ids in parts)
    distinct = count_distinct(ids)
    short = [part for part, _ in parts if part.verdict is Verdict.SHORT]
    faults = (f"{len(short):,} of its {len(parts):,} parts are short: {short[0].reasons[0]}",) if short else ()
    missing = 0 if short else max((stated or 0) - distinct, 0)
    shortfall = f"the origin states {stated or 0:,} records, but the parts of the split hold {distinct:,}"
    tally = Tally(stated, sum(part.received for part, _ in parts), distinct, ids, faults, (), missing, shortfall)
    doubts = {reason: None for part, _ in parts if part.verdict is Verdict.UNKNOWN for reason in part.reasons}
    tally = replace(tally, doubts=tuple(doubts))
    result, _ = conclude(replace(blank, parts=tuple(part.id for part, _ in parts)), [tally], options)
    return result, ids


def conclude_capture(blank: QueryResult, pages: Sequence[Seen], options: FetchOptions) -> QueryResult:
    """A person pages back and forth, so all that was captured counts together. At best it is `unknown`."""
    trail, received = Trail(pages), [page for page in pages if not page.failure]
    ids = joined(page.ids for page in received)
    stated, distinct = trail.total, count_distinct(ids)
    missing = max((stated or 0) - distinct, 0)
    faults = [] if stated is not None and not missing else _lost([page for page in pages if page.failure], options)
    if reaches_cap(trail, options):
        faults.append(cap_reason(stated, options))
    if stated is None and received and all(page.more for page in received):
        faults.append("the capture lacks the last page")
    if stated is None and options.paging and len(received) == 1 and received[0].lead:
        faults.append(f"the capture lacks the page that {received[0].lead!r} points to")
    if stated is None and options.pager.shifts and not faults:
        faults += _gaps(trail, options, vouched=False)
    shortfall = f"the origin states {stated or 0:,} records, but the capture has {distinct:,} distinct ones"
    tally = Tally(stated, len(ids), distinct, ids, tuple(faults), _notes(received), missing, shortfall)
    result, _ = conclude(blank, [replace(tally, doubts=_doubts(received, options))], options)
    if result.verdict is Verdict.SHORT:
        return result
    return replace(result, verdict=Verdict.UNKNOWN, reasons=(IMPORTED, *result.reasons))


def reaches_cap(trail: Trail, options: FetchOptions) -> bool:
    """A total equal to the cap counts too: some origins count no further than they serve."""
    if options.cap is None:
        return False
    return max(trail.total or 0, sum(page.count for page in trail.pages.values() if not page.failure)) >= options.cap


def cap_reason(stated: int | None, options: FetchOptions) -> str:
    size = "the query fills" if stated is None else f"the origin states {stated:,} records, which reaches"
    cure = "split= cannot narrow it" if options.split else "narrow the request, or declare split="
    return f"{size} the cap of {options.cap:,}; {cure}"


def allowance(stated: int, options: FetchOptions) -> float:
    return options.tolerance if type(options.tolerance) is int else options.tolerance * stated


def joined(arrays: Iterable["array[int]"]) -> "array[int]":
    ids = no_ids()
    for part in arrays:
        ids.extend(part)
    return ids


def count_distinct(ids: "array[int]") -> int:
    if len(ids) < _MANY_IDS:
        return len(set(ids))
    # A set would take ten times the memory.
    import polars as pl
    import pyarrow as pa

    return pl.Series(pa.Array.from_buffers(pa.int64(), len(ids), [None, pa.py_buffer(ids)])).sort().n_unique()


def _notes(pages: Sequence[Seen]) -> tuple[str, ...]:
    errors = tuple(dict.fromkeys(page.note for page in pages if page.note))[:_LISTED]
    return (*errors, *dict.fromkeys(oddity for page in pages for oddity in page.oddities))


def _doubts(pages: Sequence[Seen], options: FetchOptions) -> tuple[str, ...]:
    if options.total and any(page.count for page in pages) and all(page.total is None for page in pages):
        return (f"no page states a total at {options.total!r}, so the count was not checked; mend total=",)
    if options.paging is None and pages and pages[0].lead and pages[0].total is None:
        return (f"the answer points to a next page at {pages[0].lead!r}, but no paging= is declared",)
    return ()


def _lost(lost: list[Seen], options: FetchOptions) -> list[str]:
    reasons = [f"{options.pager.label(page.position)} failed: {page.failure}" for page in lost[:_LISTED]]
    return reasons + ([f"{len(lost) - _LISTED:,} more pages failed"] if len(lost) > _LISTED else [])


def _stopped(trail: Trail, options: FetchOptions) -> str | None:
    reason = options.pager.unfinished(trail)
    if reason and len(trail.pages) >= options.max_pages:
        return f"paging stopped at the limit of {options.max_pages:,} pages; raise max_pages="
    return reason


def _gaps(trail: Trail, options: FetchOptions, *, vouched: bool) -> list[str]:
    """What is seen to be left out, where no total can say so."""
    if vouched:
        return []
    gaps = [f"records are missing at {options.pager.label(hole)}" for hole in options.pager.holes(trail)[:_LISTED]]
    if blank := sum(page.blank for page in trail.received() if page.note):
        gaps.append(f"{blank:,} records came as null, beside errors")
    return gaps


def _shortfall(trail: Trail, options: FetchOptions, distinct: int, *, hidden_cap: bool) -> tuple[int, str]:
    stated = trail.total
    if stated is not None and distinct <= stated:
        told = f"the origin states {stated:,} records, but"
        if hidden_cap:
            return stated - distinct, f"{told} serves only {distinct:,}; if that is its cap, declare cap= and split="
        return stated - distinct, f"{told} {distinct:,} distinct ones came"
    if not options.pager.shifts or trail.loop():
        return 0, ""
    repeated = sum(count_distinct(page.ids) for page in trail.received()) - distinct
    return repeated, f"{repeated:,} records came on two pages, so as many may have been pushed out of sight"


def _looks_capped(trail: Trail, options: FetchOptions, distinct: int) -> bool:
    """Whether the records came in good order up to some point short of a steady total, and none after it."""
    if trail.total is None or not 0 < distinct < trail.total or (trail.loop() and trail.filled <= 2):
        return False
    pages = trail.in_order()
    served = [page for page in pages if page.count and not page.failure and page.position not in trail.repeats]
    return (
        pages[: len(served)] == served
        and {page.total for page in served} <= {trail.total, None}
        and sum(page.count for page in served) == distinct
        and all(hole >= served[-1].position for hole in options.pager.holes(trail))
        and (trail.loop() is not None or options.pager.unfinished(trail) is None)
        # One lost page at the end is an accident, not a cap.
        and sum(bool(page.failure) for page in pages) != 1
    )
