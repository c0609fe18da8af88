"""All that a draft declares, worked out from a capture."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any

from columnar_ingest.draft.collections import Collection, find_collections, name_collections
from columnar_ingest.draft.columns import (
    Column,
    Row,
    choose_columns,
    distinct_texts,
    filled_values,
    path_names,
    sample_rows,
)
from columnar_ingest.draft.envelope import PageSample, answers, flag_of, signs_of_success, total_of
from columnar_ingest.draft.exchanges import Capture
from columnar_ingest.draft.keys import RecordKey, choose_key
from columnar_ingest.draft.names import nouns_of, singular, words
from columnar_ingest.draft.paging import Paged, infer_paging
from columnar_ingest.draft.queries import Known, Matching, Template, endpoint, find_suppliers, templates, unique_fields
from columnar_ingest.draft.records import CODE, GOODS, VIN
from columnar_ingest.errors import InputError, nearest
from columnar_ingest.http.signs import Header, as_count

MOST_COLLECTIONS = 60


@dataclass(eq=False)
class Fetching:
    """How a collection is asked for. `stated` has `total`, `more` and `pages`, as far as they are."""

    paged: Paged
    templates: list[Template]
    endpoint: Matching
    stated: dict[str, str | Header]
    expect: dict[str, Any]
    doubts_total: bool
    saw_end: bool


@dataclass(eq=False)
class Planned:
    """One entity. It has no `fetching` if it comes with the answers of another.

    `references` are its foreign keys, by the path that holds the other's key.
    """

    collection: Collection
    rows: Sequence[Row]
    key: RecordKey
    fetching: Fetching | None
    columns: list[Column] = field(default_factory=list)
    left_out: int = 0
    references: dict[str, "Planned"] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.collection.name

    @property
    def templates(self) -> list[Template]:
        return self.fetching.templates if self.fetching else []

    @property
    def suppliers(self) -> list[Collection]:
        return list(dict.fromkeys(one.collection for template in self.templates for one in template.supplied.values()))

    def column(self, path: str) -> str:
        return next(column.name for column in self.columns if column.path == path)


@dataclass
class DraftPlan:
    """`entities` come after those that they need. `sources` may have one more, for a collection that is not drafted."""

    capture: Capture
    entities: list[Planned]
    sources: dict[Collection, Planned]
    passed_over: list[Collection]


def make_plan(capture: Capture, only: Sequence[str] = ()) -> DraftPlan:
    every = sorted(find_collections(capture), key=lambda one: bool(one.passed_over))
    name_collections(every, {}, capture)
    largest = sorted(every, key=lambda one: (one.name not in only, bool(one.passed_over), -one.rows))[:MOST_COLLECTIONS]
    studied = {*largest, *(one.host for one in largest)}
    found, rest = [one for one in every if one in studied], [one for one in every if one not in studied]
    for small in rest:
        small.passed_over = small.passed_over or f"not among the {MOST_COLLECTIONS} largest"
    planned = {one: _planned(one, capture, found) for one in found}
    known = [_known(one) for one in planned.values() if not one.collection.passed_over]
    _link(planned, known)
    name_collections(every, {one: each.suppliers[0] for one, each in planned.items() if each.suppliers}, capture)
    chosen = _chosen(planned, only, capture)
    for one in chosen:
        for template in one.templates:
            if any(planned[supplier.collection] not in chosen for supplier in template.supplied.values()):
                template.supplied = {}
    needs = {one: [planned[supplier] for supplier in one.suppliers] for one in chosen}
    for one in chosen:
        if (host := one.collection.host) is not None:
            needs[one] += [planned[supplier] for supplier in planned[host].suppliers if planned[host] in chosen]
    _refer(needs, {one.collection: one for one in known})
    for one in chosen:
        supplied = [
            supplier.path
            for other in chosen
            for template in other.templates
            for supplier in template.supplied.values()
            if supplier.collection is one.collection
        ]
        needed = list(dict.fromkeys([*one.key.paths, *supplied, *one.references]))
        one.columns, one.left_out = choose_columns(one.collection, one.rows, needed)
    ordered = list(TopologicalSorter(needs).static_order())
    sources = {one.collection: planned[one.collection.host or one.collection] for one in ordered}
    for source in set(sources.values()) - set(chosen):
        for template in source.templates:
            template.supplied = {}
    return DraftPlan(capture, ordered, sources, [one for one in found if planned[one] not in chosen] + rest)


def _planned(collection: Collection, capture: Capture, found: Sequence[Collection]) -> Planned:
    rows = sample_rows(collection, capture.secrets)
    fetching = None if collection.host else _fetching(collection, capture, found)
    return Planned(collection, rows, choose_key(collection, rows), fetching)


def _fetching(collection: Collection, capture: Capture, found: Sequence[Collection]) -> Fetching:
    pages, secrets = answers(collection), capture.secrets
    first_guess = total_of(collection, pages, is_paged=False)
    has_more = first_guess is not None and any((as_count(page.at(first_guess[0])) or 0) > page.count for page in pages)
    paged = infer_paging(collection, pages, secrets, has_more=has_more)
    total = total_of(collection, pages, is_paged=paged.pager is not None)
    counted = next((page.signs.pages.place for page in pages if page.signs.pages), None)
    stated = {"total": total and total[0], "more": flag_of(pages), "pages": counted if paged.pager else None}
    if "*" in collection.path.removesuffix("[*].node") and collection.listing.outer:
        # A sign inside a group speaks of that group alone.
        stated = {name: place for name, place in stated.items() if "[" not in str(place) or name == "total"}
    at = endpoint(collection, capture, found, paged)
    asked = sorted([*collection.exchanges, *at.empty], key=lambda exchange: exchange.number)
    requests = templates(asked, paged, secrets)
    return Fetching(
        paged,
        requests,
        at,
        {name: place for name, place in stated.items() if place and not secrets.within(str(place))},
        {path: value for path, value in signs_of_success(pages).items() if not secrets.within(path)},
        doubts_total=total is not None and not total[1],
        saw_end=_saw_end(collection, pages, paged, total and total[0]),
    )


def _saw_end(collection: Collection, pages: Sequence[PageSample], paged: Paged, total: str | Header | None) -> bool:
    """Whether some page of the capture is plainly the last of its list."""
    if total and any(collection.rows >= (as_count(page.at(total)) or 0) > 0 for page in pages):
        return True
    size = max(page.count for page in pages) if len(pages) > 1 else paged.asked or 0
    is_thin = not total and any(page.count < size and not page.signs.more for page in pages)
    return is_thin or any(page.signs.last or page.signs.null_link or not page.count for page in pages)


def _known(planned: Planned) -> Known:
    key = planned.key.paths[0] if len(planned.key.paths) == 1 else None
    keys = distinct_texts(planned.collection, key) if key else set()
    return Known(planned.collection, key, keys, unique_fields(planned.rows), planned.rows)


def _link(planned: dict[Collection, Planned], known: Sequence[Known]) -> None:
    """Find who fills whose requests, with no circle."""
    needs: dict[Collection, list[Collection]] = {one: [one.host] if one.host else [] for one in planned}
    for one in planned.values():
        for template in one.templates:
            assert one.fetching is not None
            free = [other for other in known if not _leads_to(other.collection, one.collection, needs)]
            find_suppliers(template, free, one.fetching.paged)
        needs[one.collection] += one.suppliers


def _leads_to(start: Any, goal: Any, needs: dict[Any, list[Any]]) -> bool:
    reached, waiting = {start}, [start]
    while waiting:
        new = set(needs[waiting.pop()]) - reached
        reached |= new
        waiting += new
    return goal in reached


def _chosen(planned: dict[Collection, Planned], only: Sequence[str], capture: Capture) -> list[Planned]:
    by_name = {one.name: one for one in planned.values()}
    for name in only:
        if by_name and name not in by_name:
            raise InputError(
                f"The capture has no collection {name!r}. {nearest(name, by_name)} It has {', '.join(by_name)}."
            )
    usable = [one for one in planned.values() if not one.collection.passed_over and any(row.values for row in one.rows)]
    small = {one: why for one in usable if (why := _why_small(one, usable))}
    supplying = {supplier for one in usable if one not in small for supplier in one.suppliers}
    small = {one: why for one, why in small.items() if one.collection not in supplying}
    if len(small) < len(usable):
        for one, why in small.items():
            one.collection.passed_over = why
    if chosen := [one for one in planned.values() if one.name in only] or [
        one for one in usable if not one.collection.passed_over
    ]:
        return chosen
    raise _nothing_usable(capture, list(planned))


def _why_small(one: Planned, usable: Sequence[Planned]) -> str | None:
    listing = one.collection.listing
    if listing.identity == VIN or nouns_of(listing.name or one.name) & GOODS:
        return None
    is_paged = one.fetching is not None and one.fetching.paged.pager is not None and not listing.outer
    if listing.width < 3 and not is_paged and (listing.outer or listing.identity < CODE or listing.width < 2):
        return "only a field or two"
    larger = [other for other in usable if other.collection.rows > 10 * one.collection.rows]
    if listing.outer and any(other.collection.listing.name == listing.name for other in larger):
        return "a small look-up"
    return None


def _nothing_usable(capture: Capture, found: Sequence[Collection]) -> InputError:
    if not capture.entries:
        return InputError("The capture has no entries. Open the network panel first, reload the page, and save again.")
    reasons = dict(capture.unused.most_common())
    in_lists = {exchange for one in found for exchange in one.exchanges}
    bare = sum(one.ok and bool(one.readings) and one not in in_lists for one in capture.exchanges)
    reasons |= {"JSON with no list of records, or an empty one": bare, "only filters or settings": len(in_lists)}
    told = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items() if count)
    advice = "Search or browse the site until it shows the records, and capture again."
    if "saved without their content" in reasons:
        advice = "Save the HAR with content."
    also = (
        f" To draft such a list anyway, give --only with one of: {', '.join(one.name for one in found)}."
        if found
        else ""
    )
    entries = "one entry holds" if capture.entries == 1 else f"{capture.entries:,} entries hold"
    return InputError(f"The capture's {entries} no records: {told}. {advice}{capture.advice}{also}")


def _refer(needs: dict[Planned, list[Planned]], known: dict[Collection, Known]) -> None:
    """Add a foreign key wherever one collection's keys stand in another's records, with no circle."""
    for one in sorted(needs, key=lambda one: -one.collection.rows):
        values = {
            path: {str(item) for value in found for item in (value if isinstance(value, list) else [value])}
            for path, found in filled_values(one.rows).items()
            if not isinstance(found[0], bool | float)
        }
        # A group that holds the record comes before another endpoint's list of the same things.
        for other in sorted(needs, key=lambda other: other.collection.host is not one.collection):
            theirs = known.get(other.collection)
            if theirs is None or theirs.key is None or _leads_to(other, one, needs):
                continue
            own = {singular(word) for word in words(other.name)[-1:]}
            ranked = []
            for path, texts in values.items():
                if texts.isdisjoint(theirs.keys):
                    continue
                share = len(texts & theirs.keys) / len(texts)
                is_named = bool(own & nouns_of(*path_names(path)))
                is_telling = min(map(len, texts)) > 3 and not all(text.isdigit() and len(text) < 7 for text in texts)
                is_inside = path.startswith("$parent") and other.collection.host is one.collection
                is_key = path in one.key.paths and len(one.key.paths) == 1
                if is_key and not (other.collection in one.suppliers and one.collection.is_lone):
                    continue
                is_reference = share >= 0.5 if is_named or is_inside else is_telling and share >= 0.9
                if is_reference and path not in one.references:
                    ranked.append((share, is_named, -len(path), path))
            if ranked:
                one.references[max(ranked)[-1]] = other
                needs[one].append(other)
