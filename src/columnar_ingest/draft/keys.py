"""Which fields tell a collection's records apart."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import chain, combinations
from typing import Any, NamedTuple

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.columns import Row, filled_values, last_name, path_names
from columnar_ingest.draft.names import nouns_of, singular, vocabulary, words
from columnar_ingest.draft.records import CODE, GENERIC, ID, VIN, id_last, identifying

_CHANGING = vocabulary(
    "price msrp amount distance index idx position rank score order count time date timestamp updated modified "
    "cursor mileage quantity row tracking volume"
)
_WRAPPERS = GENERIC | vocabulary(
    "vehicle car product listing field attribute property identifier identification detail"
)
_OWN = vocabulary("stock listing ad object unique record item document doc product vehicle car entity")
# The words of one kind may name the same thing.
_KINDS = (
    vocabulary("dealer dealership store shop location retailer seller showroom centre center branch vendor company"),
    vocabulary("user member person people customer account author employee contact seller vendor"),
    vocabulary("vehicle car inventory stock listing product offer article sku variant"),
    vocabulary("model trim series carline vehicle car product"),
    *map(vocabulary, ("review comment post article", "order invoice transaction", "job", "event", "ticket issue")),
)
_SHARED = vocabulary(
    "brand make manufacturer publisher category facet parent owner image photo logo thumbnail type status country "
    "currency search"
)
_OF_THE_PLACE = vocabulary("position rank index idx score sponsored promoted")
_OF_ANOTHER = 0.2


class RecordKey(NamedTuple):
    """It has no `paths` if nothing tells the records apart."""

    paths: tuple[str, ...]
    guess: str | None = None


def choose_key(collection: Collection, rows: Sequence[Row]) -> RecordKey:
    """A VIN or an id comes before what is unique by chance."""
    values = {path: found for path, found in filled_values(rows).items() if not isinstance(found[0], list)}
    varied = [path for path, found in values.items() if len(set(map(repr, found))) > 1]
    strengths = {path: identifying(_name(path), found[0]) for path, found in values.items()}
    witnesses = [path for path in varied if strengths[path] and _is_own(path)]
    merits = {path: _merit(path, found[0], collection) for path, found in values.items()}
    # Of `artistId` and `trackId`, the record's own is the one that more of its fields are named like.
    prefixes = Counter(words(last_name(path))[:1] for path in values)
    kin = {path: prefixes[words(last_name(path))[:1]] if merits[path] >= CODE else 0 for path in values}
    ranked = sorted(values, key=lambda path: (-merits[path], -kin[path]))
    full = [path for path in ranked if len(values[path]) == len(rows)]

    @cache
    def holds(*paths: str) -> bool:
        return _tells_apart(paths, rows, varied, witnesses) and _holds_everywhere(paths, collection, len(rows))

    for path in (path for path in full if merits[path] >= CODE - 0.5):
        if holds(path):
            is_sure = merits[path] >= ID and (len(rows) > 1 or merits[path] > ID)
            return RecordKey((path,), None if is_sure else "no other field looks more like an id")
    for path in (path for path in ranked if merits[path] >= ID and len(values[path]) >= 0.8 * len(rows)):
        keyed = [row for row in rows if row.values.get(path)]
        if path not in full and _tells_apart((path,), keyed, varied, witnesses):
            return RecordKey((path,), f"{len(rows) - len(values[path]):,} of {len(rows):,} records lack it")
    placeless = [path for path in varied if not nouns_of(last_name(path)) <= _OF_THE_PLACE]
    for path in (path for path in full if merits[path] >= CODE - 0.5 and path in witnesses and witnesses[1:]):
        if placeless != varied and _tells_apart((path,), rows, placeless, witnesses):
            return RecordKey((path,), "records that differ only in their place in the list are the same")
    named = [path for path in full if merits[path] > 0][:8]
    steady = [path for path in full if merits[path] >= 0][:12]
    pairs = list(combinations([path for path in values if path in named and strengths[path] >= CODE], 2))
    choices = chain(
        (pair for pair in pairs if not any(map(holds, pair))),
        combinations([path for path in named if merits[path] > _OF_ANOTHER], 1),
        pairs,
        combinations(steady, 1),
        combinations(steady, 2),
        combinations(steady[:8], 3),
        combinations(full[:20], 1),
    )
    if paths := next((paths for paths in choices if holds(*paths)), None):
        return RecordKey(paths, "the records have no id of their own, and this may be unique only by chance")
    return RecordKey((), "no field tells the records apart, so a change to any of these makes a new row")


def _name(path: str) -> str:
    """Of XML's `<guid kind="x">` and MongoDB's `{"$oid": ...}`, that of the object."""
    names = path_names(path)
    return names[-2] if names[1:] and names[-1] in ("#text", "$oid") else last_name(path)


def _merit(path: str, value: Any, collection: Collection) -> float:
    """About the strength of its name, less if it may be another thing's. Below 0 if its value may change."""
    if path == "$key":
        return CODE + 0.9
    name = _name(path)
    strength, named = identifying(name, value), nouns_of(name)
    own = nouns_of(collection.name or collection.listing.name)
    if isinstance(value, bool | float) or (strength < ID and (named - own if strength else named) & _CHANGING):
        return -1 if isinstance(value, str) else -2
    holders = [nouns_of(holder) for holder in path_names(path)[: -1 if name == last_name(path) else -2]]
    qualifiers = {singular(word) for word in id_last(name)[:-1]}
    if strength == VIN:
        return VIN + 0.5 + ("vin" in named or "identification" in named) - 0.1 * len(holders) - 0.2 * len(qualifiers)
    if not strength:
        return 0
    # `dealerId` and `dealer.id` identify a dealer, which these records may not be.
    if path.startswith("source.") or any(_is_of_another(thing, own) for thing in (qualifiers, *holders[-1:])):
        return _OF_ANOTHER
    is_own = not qualifiers or bool(qualifiers & (own | _OWN) or named & {"url", "path"})
    foreign = sum(not (holder <= _WRAPPERS or holder & own) for holder in holders) + path.startswith("$parent")
    merit = strength + (0.4 if is_own else -0.3) - 0.6 * foreign - 0.05 * len(holders) - 0.1 * len(qualifiers)
    return max(merit - bool(re.search(r"[=]$|\[", path)) - 0.2 * ("title" in named), 0.1)


def _is_of_another(thing: set[str], own: set[str]) -> bool:
    """Whether those words name a thing that many records of this `own` name may share."""
    if thing & (own | _OWN):
        return False
    ours, theirs = ({kind for kind in _KINDS if kind & nouns} for nouns in (own, thing))
    return bool(thing & _SHARED or (ours and theirs and ours.isdisjoint(theirs)))


def _is_own(path: str) -> bool:
    return not path.startswith("$parent") and nouns_of(*path_names(path)[:-1]) <= _WRAPPERS


def _tells_apart(paths: Sequence[str], rows: Sequence[Row], varied: Sequence[str], witnesses: Sequence[str]) -> bool:
    """A record may come again in another list. Its other ids and its name are the same then, if not its distance."""
    others = [path for path in varied if path not in paths and not path.startswith("$parent")]
    telling = [path for path in witnesses if path not in paths] or others
    found: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in rows:
        same = found[tuple(str(row.values.get(path)) for path in paths)]
        for other in same[:1] + same[1:][-1:]:
            compared, share = (others, 1.0) if other.group == row.group else (telling, 0.5)
            if sum(row.values.get(path) == other.values.get(path) for path in compared) < share * len(compared):
                return False
        same.append(row)
    return True


def _holds_everywhere(paths: tuple[str, ...], collection: Collection, sampled: int) -> bool:
    """Of the records that the sample left out, each page must have as many keys as different records."""
    if sampled == collection.rows or collection.listing.outer or any(path.startswith("$") for path in paths):
        return True
    lost = 0
    for exchange in collection.exchanges:
        document = collection.document(exchange)
        keyed = document.ids(collection.path, paths)
        if (count := len(set(keyed.hashes))) < len(keyed.hashes):
            lost += len(set(document.ids(collection.path, ()).hashes)) - count
        lost += keyed.without_id
    return lost <= collection.rows // 1000
