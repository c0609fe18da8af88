"""The one judge: from the evidence of a fetch to its verdict and the reasons for it.

It does no I/O, so a live fetch, a rebuild from raw, an import and a feed client are all judged alike. `complete` needs
evidence: to say nothing is to get `unknown`.
"""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from columnar_ingest.http.evidence import PageEvidence, Pass, no_ids
from columnar_ingest.http.options import FetchOptions
from columnar_ingest.http.paging import Cursor
from columnar_ingest.http.signs import Sign, could_be_page_size
from columnar_ingest.verdict import Verdict

IMPORTED = "it was imported, and a capture cannot show that every query was made"
_FROM_ZERO = "; if it counts from 0, declare start=0 in paging="
_LISTED = 3
_MANY_IDS = 200_000
_ONE_PAGE = FetchOptions()


@dataclass(frozen=True, slots=True)
class Judgement:
    """A verdict. The counts are those of the best pass, or of all parts together.

    `tolerated` is the number of missing records that the tolerance let through. `too_large` and `worth_repeating` say
    of the last pass that a split, or another pass, may do better.
    """

    verdict: Verdict
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    stated: int | None = None
    received: int = 0
    distinct: int = 0
    passes: int = 0
    tolerated: int = 0
    ids: "array[int]" = field(default_factory=no_ids)
    too_large: bool = False
    worth_repeating: bool = False


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """What is known of a fetch. At most one of the first four is given.

    Attributes:
        passes: Each walk through the pages of one query.
        captured: The pages of one query in a browser's capture, in any order.
        split: The narrower queries that were asked in place of one. Between them they must hold what it `stated`.
        parts: Whatever else the whole is made of, such as the queries of a day. It is as good as the worst.
        faults: Losses that the pages cannot show, such as a cut that the mapping found.
        doubts: Why the rest of the evidence cannot vouch for the fetch.
    """

    passes: Sequence[Pass] = ()
    captured: Sequence[PageEvidence] = ()
    split: Sequence[Judgement] = ()
    parts: Sequence[Judgement] = ()
    stated: int | None = None
    faults: Sequence[str] = ()
    doubts: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class _Count:
    """One pass. `faults` make it short outright; `missing` records may come in another pass, or be tolerated.

    `doubts` leave a pass that is not short with nothing to vouch for it.
    """

    stated: int | None = None
    received: int = 0
    distinct: int = 0
    ids: "array[int]" = field(default_factory=no_ids)
    faults: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    missing: int = 0
    shortfall: str = ""
    too_large: bool = False
    worth_repeating: bool = False
    doubts: tuple[str, ...] = ()


def judge(evidence: Evidence, options: FetchOptions = _ONE_PAGE) -> Judgement:
    """The verdict under a source's options. The best pass counts: records may move, so passes never add up."""
    counts = [_count_pass(walked, options) for walked in evidence.passes] or [_count_together(evidence, options)]
    best = max(reversed(counts), key=lambda count: (not count.faults, -count.missing, not count.doubts, count.distinct))
    faults = (*evidence.faults, *best.faults) if evidence.passes else (*best.faults, *evidence.faults)
    tolerated = 0 if faults or best.missing > _allowed(best.stated or best.distinct, options) else best.missing
    losses = (*faults, *([best.shortfall] if best.missing > tolerated else []))
    doubts = (*([IMPORTED] if evidence.captured else []), *evidence.doubts, *best.doubts)
    own = Verdict.SHORT if losses else Verdict.UNKNOWN if doubts else Verdict.COMPLETE
    return Judgement(
        verdict=Verdict.worst([own, *(part.verdict for part in evidence.parts)]),
        reasons=tuple(dict.fromkeys((*losses, *best.doubts) if losses else doubts)),
        notes=(*best.notes, f"{best.shortfall}; that is within the tolerance") if tolerated else best.notes,
        stated=best.stated,
        received=best.received,
        distinct=best.distinct,
        passes=len(counts),
        tolerated=tolerated,
        ids=best.ids,
        too_large=counts[-1].too_large,
        worth_repeating=counts[-1].worth_repeating,
    )


def _allowed(records: int, options: FetchOptions) -> float:
    return options.tolerance if type(options.tolerance) is int else options.tolerance * records


def _count_together(evidence: Evidence, options: FetchOptions) -> _Count:
    if evidence.captured:
        return _count_capture(evidence.captured, options)
    if evidence.split:
        return _count_split(evidence.split, evidence.stated)
    if not evidence.parts:
        return _Count(doubts=() if evidence.faults or evidence.doubts else ("nothing shows that the end was reached",))
    told = {verdict: [part for part in evidence.parts if part.verdict is verdict] for verdict in Verdict}
    faults, doubts = (tuple(why for part in told[v] for why in part.reasons) for v in (Verdict.SHORT, Verdict.UNKNOWN))
    return _Count(faults=faults, doubts=doubts)


def _count_pass(walked: Pass, options: FetchOptions) -> _Count:
    pages = walked.received()
    ids = _joined(page.ids for page in pages)
    stated, distinct = walked.total, count_distinct(ids)
    lost = _lost([page for page in walked.in_order() if page.failure], options)
    capped = reaches_cap(walked, options)
    stopped = None if capped else _stopped(walked, options)
    counted = stated is not None and distinct == stated
    gaps = [] if counted or lost else _gaps(walked, options, vouched=stated is not None and distinct < stated)
    hidden_cap = not capped and _looks_capped(walked, options, distinct)
    missing, shortfall = (0, "") if capped else _shortfall(walked, options, distinct, hidden_cap=hidden_cap)
    faults = (*lost, *([_cap_reason(stated, options)] if capped else []), *([stopped] if stopped else []), *gaps)
    futile = stopped is not None and not options.pager.restarts(walked)
    doubts = _doubts(pages, options)
    if walked.at_least and stated == distinct and _is_round(stated) and not faults:
        hidden_cap, futile = True, True
        faults = (
            f"the origin counts no further than {stated:,} ({walked.at_least.place!r}) and serves no more; "
            "if that is its cap, declare cap= and split=",
        )
    seems_whole = pages and not (faults or doubts or missing > _allowed(stated or distinct, options))
    against = (_pointer_onward(walked, options) or _count_unmet(walked, options)) if seems_whole else None
    if against:
        faults, doubts = (faults, (*doubts, against.reason)) if against.is_guess else ((against.reason,), doubts)
    return _Count(
        stated,
        len(ids),
        distinct,
        ids,
        faults,
        _notes(pages),
        missing,
        shortfall,
        too_large=capped or hidden_cap,
        worth_repeating=bool(missing or faults or (against and options.paging)) and not (lost or capped or futile),
        doubts=doubts,
    )


class _Objection(NamedTuple):
    """A guess leaves the verdict `unknown`, and anything else makes it `short`."""

    reason: str
    is_guess: bool


def _pointer_onward(walked: Pass, options: FetchOptions) -> _Objection | None:
    """A flag or a link that tells of more, although the pages seem to have reached the end."""
    pages, name = walked.received(), options.pager.label if options.paging else lambda _: "the answer"
    for page in pages:
        if sign := page.signs.partial:
            told = f"{name(page.position)} says at {sign.place!r} that it is not whole"
            return _Objection(told + _unless(sign, "more"), True)
    is_counted = walked.filled and (walked.total == walked.received_count or walked.outgrew_page())
    sign = None if is_counted else pages[0].signs.earlier
    if sign and pages[0].position == 1 and options.pager.skips(walked.size, walked):
        return _Objection(f"page 1 points to an earlier page at {sign.place!r}{_FROM_ZERO}", True)
    # Flags past the last page mean nothing, and a fetcher's pages come in any order.
    filled = [page for page in pages if page.count] or pages
    if any(page.signs.last for page in (pages if options.fetcher else filled[-1:])):
        return None
    last = pages[-1]
    if sign := last.signs.more:
        told = f"says at {sign.place!r} that more follows"
    elif (sign := last.signs.link) and not (options.fetcher or _is_idle_link(sign, walked, options)):
        told = f"points to a next page at {sign.place!r}"
    elif (sign := last.signs.cursor) and _may_overlook_cursor(walked, options):
        told = f"may have the cursor of a next page at {sign.place!r}"
    else:
        return None
    cure = "paging ends there; mend paging=" if options.paging else "no paging= is declared"
    reason = f"{name(last.position)} {told}, but {cure}{_unless(sign, 'more')}"
    return _Objection(reason, sign is last.signs.cursor or not (options.paging or sign.declared))


def _count_unmet(walked: Pass, options: FetchOptions) -> _Objection | None:
    """A count of pages, or an undeclared one of records, that the pages do not reach."""
    unpaged = "" if options.paging or options.fetcher else ", and no paging= is declared"
    if (sign := walked.page_count) and walked.lacks_pages() and not walked.outgrew_page():
        skipped = walked.size * (sign.number - walked.filled)
        told, option = f"{sign.number:,} pages at {sign.place!r}, but {walked.filled:,} came with records", "pages"
    elif not (sign := walked.counted) or (options.total and not (unpaged and could_be_page_size(walked.total or 0))):
        return None
    elif (skipped := sign.number - walked.received_count) > _allowed(sign.number, options):
        told, option = f"{sign.number:,} records at {sign.place!r}, but {walked.received_count:,} came", "total"
    elif not skipped and _is_round(sign.number) and walked.received()[0].signs.at_least:
        told, option = f"at least {sign.number:,} records at {sign.place!r}, and serves no more", "total"
    else:
        return None
    cure = _FROM_ZERO if skipped and options.pager.skips(skipped, walked) else ""
    cure += "" if sign.declared else f"; declare it as {option}={_unless(sign, option)}"
    return _Objection(f"the origin states {told}{unpaged}{cure}", not sign.declared)


def _is_round(count: int | None) -> bool:
    """As a count is at which an origin stops counting."""
    return bool(count and count % 100 == 0)


def _unless(sign: Sign, option: str) -> str:
    return "" if sign.declared else f"; if that means something else, say {option}=False"


def _is_idle_link(link: Sign, walked: Pass, options: FetchOptions) -> bool:
    """Many origins give a cursor on the last page too, and some a link."""
    pages = walked.received()
    last = pages[-1]
    if last.more or walked.outgrew_page() or walked.said_last():
        return True
    if len(pages) > 1:
        is_habit = not link.is_url and pages[-2].signs.link is not None and pages[-2].signs.link.place == link.place
        return is_habit or last.count < max(walked.size, 1)
    is_thin = last.count < (getattr(options.paging, "size", None) or 0)
    return not (link.is_url or could_be_page_size(last.count)) and (walked.has_total() or (is_thin and last.count > 0))


def _may_overlook_cursor(walked: Pass, options: FetchOptions) -> bool:
    """Whether paging ended on a first page that may be full, for want of a pager or of the right path in a `Cursor`."""
    if options.fetcher or not isinstance(options.paging, Cursor | None) or walked.last.signs.null_link:
        return False
    if (ended := walked.said_last()) and ended.declared:
        return False
    return len(walked.pages) == 1 and could_be_page_size(walked.size) and not walked.has_total()


def _count_split(parts: Sequence[Judgement], stated: int | None) -> _Count:
    """A split query is whole if its parts are, and if between them they hold as many records as it stated."""
    ids = _joined(part.ids for part in parts)
    distinct = count_distinct(ids)
    short = [part for part in parts if part.verdict is Verdict.SHORT]
    faults = (f"{len(short):,} of its {len(parts):,} parts are short: {short[0].reasons[0]}",) if short else ()
    missing = 0 if short else max((stated or 0) - distinct, 0)
    shortfall = f"the origin states {stated or 0:,} records, but the parts of the split hold {distinct:,}"
    doubts = tuple(reason for part in parts if part.verdict is Verdict.UNKNOWN for reason in part.reasons)
    received = sum(part.received for part in parts)
    return _Count(stated, received, distinct, ids, faults, (), missing, shortfall, doubts=doubts)


def _count_capture(pages: Sequence[PageEvidence], options: FetchOptions) -> _Count:
    """A person pages back and forth, so all that was captured counts together."""
    walked, received = Pass(pages), [page for page in pages if not page.failure]
    ids = _joined(page.ids for page in received)
    stated, distinct = walked.total, count_distinct(ids)
    missing = max((stated or 0) - distinct, 0)
    faults = [] if stated is not None and not missing else _lost([page for page in pages if page.failure], options)
    if reaches_cap(walked, options):
        faults.append(_cap_reason(stated, options))
    if stated is None and received and all(_promises_more(page) for page in received):
        faults.append("the capture lacks the last page")
    elif stated is None and options.paging and len(received) == 1 and received[0].lead:
        faults.append(f"the capture lacks the page that {received[0].lead!r} points to")
    if stated is None and (count := walked.page_count) and count.declared and walked.lacks_pages():
        faults.append(f"the origin states {count.number:,} pages, but the capture has {walked.filled:,}")
    if stated is None and options.pager.shifts and not faults:
        faults += _gaps(walked, options, vouched=False)
    shortfall = f"the origin states {stated or 0:,} records, but the capture has {distinct:,} distinct ones"
    doubts = _doubts(received, options)
    return _Count(stated, len(ids), distinct, ids, tuple(faults), _notes(received), missing, shortfall, doubts=doubts)


def _promises_more(page: PageEvidence) -> bool:
    signs = page.signs
    return bool(signs.more and signs.more.declared) or (page.more and page.count > 0 and not signs.last)


def reaches_cap(walked: Pass, options: FetchOptions) -> bool:
    """A total equal to the cap counts too: some origins count no further than they serve."""
    if options.cap is None:
        return False
    return max(walked.total or 0, sum(page.count for page in walked.pages.values() if not page.failure)) >= options.cap


def _cap_reason(stated: int | None, options: FetchOptions) -> str:
    size = "the query fills" if stated is None else f"the origin states {stated:,} records, which reaches"
    cure = "split= cannot narrow it" if options.split else "narrow the request, or declare split="
    return f"{size} the cap of {options.cap:,}; {cure}"


def _joined(arrays: Iterable["array[int]"]) -> "array[int]":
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


def _notes(pages: Sequence[PageEvidence]) -> tuple[str, ...]:
    errors = tuple(dict.fromkeys(page.note for page in pages if page.note))[:_LISTED]
    return (*errors, *dict.fromkeys(oddity for page in pages for oddity in page.oddities))


def _doubts(pages: Sequence[PageEvidence], options: FetchOptions) -> tuple[str, ...]:
    if options.total and any(page.count for page in pages) and all(page.total is None for page in pages):
        return (f"no page states a total at {options.total!r}, so the count was not checked; mend total=",)
    if options.pages and any(page.count for page in pages) and not any(page.signs.pages for page in pages):
        return (f"no page states a count of pages at {options.pages!r}, so it was not checked; mend pages=",)
    # A flag may be left out where it is false, but not on a page that another follows.
    flags = (page.signs.more or page.signs.last for page in pages)
    if options.more and sum(page.count > 0 for page in pages) > 1 and not any(flag and flag.declared for flag in flags):
        return (f"no page has a flag at {options.more!r}, so it was not checked; mend more=",)
    return ()


def _lost(lost: list[PageEvidence], options: FetchOptions) -> list[str]:
    reasons = [f"{options.pager.label(page.position)} failed: {page.failure}" for page in lost[:_LISTED]]
    return reasons + ([f"{len(lost) - _LISTED:,} more pages failed"] if len(lost) > _LISTED else [])


def _stopped(walked: Pass, options: FetchOptions) -> str | None:
    reason = options.pager.unfinished(walked) or ("paging stopped early" if walked.cut_short else None)
    if reason and len(walked.pages) >= options.max_pages:
        return f"paging stopped at the limit of {options.max_pages:,} pages; raise max_pages="
    return reason


def _gaps(walked: Pass, options: FetchOptions, *, vouched: bool) -> list[str]:
    """What is seen to be left out, where no total can say so."""
    if vouched:
        return []
    gaps = [f"records are missing at {options.pager.label(hole)}" for hole in options.pager.holes(walked)[:_LISTED]]
    if blank := sum(page.blank for page in walked.received() if page.note):
        gaps.append(f"{blank:,} records came as null, beside errors")
    return gaps


def _shortfall(walked: Pass, options: FetchOptions, distinct: int, *, hidden_cap: bool) -> tuple[int, str]:
    stated = walked.total
    if stated is not None and distinct <= stated:
        told = f"the origin states {stated:,} records, but"
        from_zero = _FROM_ZERO if distinct < stated and options.pager.skips(stated - distinct, walked) else ""
        if hidden_cap and not from_zero:
            return (
                stated - distinct,
                f"{told} serves only {distinct:,}; if that is its cap, declare cap= and split=",
            )
        return stated - distinct, f"{told} {distinct:,} distinct ones came{from_zero}"
    if not options.pager.shifts or walked.loop():
        return 0, ""
    repeated = sum(count_distinct(page.ids) for page in walked.received()) - distinct
    return repeated, f"{repeated:,} records came on two pages, so as many may have been pushed out of sight"


def _looks_capped(walked: Pass, options: FetchOptions, distinct: int) -> bool:
    """Whether the records came in good order up to some point short of a steady total, and none after it."""
    if walked.total is None or not 0 < distinct < walked.total or (walked.loop() and walked.filled <= 2):
        return False
    pages = walked.in_order()
    served = [page for page in pages if page.count and not page.failure and page.position not in walked.repeats]
    return (
        pages[: len(served)] == served
        and {page.total for page in served} <= {walked.total, None}
        and sum(page.count for page in served) == distinct
        and all(hole >= served[-1].position for hole in options.pager.holes(walked))
        and (walked.loop() is not None or options.pager.unfinished(walked) is None)
        # One lost page at the end is an accident, not a cap.
        and sum(bool(page.failure) for page in pages) != 1
    )
