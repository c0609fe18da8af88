"""The columns of a collection: which fields are worth having, their plain names, and their types."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from json import dumps
from math import inf
from typing import Any, NamedTuple

import polars as pl

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.exchanges import CapturedExchange, sampled
from columnar_ingest.draft.names import Namespace, joined, singular, vocabulary, words
from columnar_ingest.draft.records import CODE, identifying
from columnar_ingest.draft.secrets import Secrets
from columnar_ingest.draft.types import TEXT, Reading, is_money, is_unknown_date, readings
from columnar_ingest.http.redaction import is_secret
from columnar_ingest.paths import Key, Pick, children, key_text, parse_path
from columnar_ingest.pipeline.entity import RESERVED
from columnar_ingest.reader.columns import ColumnReader, Columns, Wanted
from columnar_ingest.reader.kernel import Texts
from columnar_ingest.reader.plan import holder_depths

MOST_COLUMNS = 40
_ROWS, _VALUES, _BATCH = 3000, 300_000, 2**23
_MACHINERY = vocabulary("__typename _highlightResult _snippetResult _rankingInfo _links _score @context @type expand")
_LABELS = ("typeClass", "type", "name", "key", "code", "label", "id", "trait_type")
_HELD = ("value", "amount", "price", "number")
_CHOSEN = re.compile(r"(is_?)?(final|current|default|primary|selected)\w*", re.IGNORECASE | re.ASCII)
_OF_ELEMENTS = ("code", "name", "url", "uri", "src", "title", "id")
# Objects that only group fields, and names that say little without that of their object.
_GROUPS = vocabulary(
    "source node field attribute property data detail info summary spec specification general address location geo "
    "geoloc geolocation coordinate contact pricing price vehicle car item product tracking offer"
)
_VAGUE = vocabulary("id code name value amount description type label title text number status url raw formatted key")
_TELLING = vocabulary(
    "name title make brand model trim year mileage odometer color colour condition status stock dealer city state "
    "country zip postal postcode address street phone email latitude longitude lat lng lon currency url fuel body "
    "transmission engine type created updated date quantity paint interior exterior"
)


class Row(NamedTuple):
    """One record's values by path. Rows of one `group` stand in the same list."""

    values: dict[str, Any]
    group: int
    exchange: CapturedExchange


@dataclass
class Column:
    path: str
    name: str
    reading: Reading
    is_rare: bool = False


def sample_rows(collection: Collection, secrets: Secrets) -> list[Row]:
    """Records from all over the capture."""
    filled = [exchange for exchange, count in collection.counts.items() if count]
    size = sum(len(collection.document(exchange).body) for exchange in filled)
    pages = filled[:: max(collection.rows // _ROWS, size // 2**24, 1)]
    steps = parse_path(collection.listing.steps.removeprefix(".")).steps
    # The parent, and each further object that is one of many, as the model year around a dealer's cars is.
    depths = [depth for depth in holder_depths(steps) if steps and isinstance(steps[depth], Key)]
    groups_above = [up for up, at in enumerate(depths, 1) if up == 1 or (at and not isinstance(steps[at - 1], Key))]
    rows: list[Row] = []
    held = 0
    for exchange in pages:
        document, found = sampled(collection.document(exchange)), 0
        level: list[tuple[tuple[Any, ...], Any, str | int, Any]] = [((), None, "", document)]
        for step in steps:
            is_list = not isinstance(step, Key)
            level = [
                ((value, *holders) if isinstance(step, Key) else holders, value if is_list else within, key, child)
                for holders, within, _, value in level
                for key, child in children(step, value, document)
                if child is not None
            ]
        first, groups = len(rows), dict[int, int]()
        for holders, within, key, record in islice(level, 0, None, len(level) * len(pages) // (2 * _ROWS) + 1):
            values = dict(_flattened(record, "", 6))
            if collection.listing.steps.endswith("*"):
                values["$key"] = key
            for up in groups_above if collection.listing.outer or collection.path.endswith("[*].node") else ():
                values |= _of_parent(holders[up - 1], up, collection)
            rows.append(Row(values, groups.setdefault(id(within), first + found), exchange))
            found, held = found + 1, held + len(values)
        if held > _VALUES:
            break
    hidden = {path for path in {path for row in rows for path in row.values} if _is_hidden(path, secrets)}
    return [row._replace(values={path: row.values[path] for path in row.values if path not in hidden}) for row in rows]


def filled_values(rows: Sequence[Row]) -> dict[str, list[Any]]:
    found: dict[str, list[Any]] = defaultdict(list)
    for row in rows:
        for path, value in row.values.items():
            if value not in (None, "", []):
                found[path].append(value)
    return found


def choose_columns(collection: Collection, rows: Sequence[Row], needed: Sequence[str]) -> tuple[list[Column], int]:
    """The columns, with those at the `needed` paths first and as text, and how many more paths there are."""
    values = filled_values(rows)
    plain = [path for path, found in values.items() if len({isinstance(value, list) for value in found}) == 1]
    ranked = sorted(plain, key=lambda path: -_worth(path, values[path], len(rows)))
    seen: set[str] = set()
    for path in list(ranked):
        # A field that the site repeats under another path, as for its trackers.
        twin = repr((joined(last_name(path)), [row.values.get(path) for row in rows[:200]]))
        if twin in seen and len(ranked) > MOST_COLUMNS:
            ranked.remove(path)
        seen.add(twin)
    kept = set(ranked[:MOST_COLUMNS])
    paths = list(dict.fromkeys([*needed, *(path for path in plain if path in kept)]))
    options = {path: [TEXT] if path in needed else readings(_meaning(path), values[path]) for path in paths}
    chosen = _tried(collection, options, needed)
    names = _names([path for path in paths if path in chosen], collection.name)
    rare = {path for path in names if len(values.get(path, rows)) < 0.2 * len(rows)}
    return [Column(path, name, chosen[path], path in rare) for path, name in names.items()], len(values) - len(names)


def read_all(collection: Collection, wanted: dict[str, Wanted]) -> Iterator[Columns]:
    """The text at some paths in every record of the capture, as a transform would get it."""
    reader, batch, size = ColumnReader(collection.path, wanted), [], 0
    for exchange in collection.exchanges:
        batch.append(collection.document(exchange).body)
        size += len(batch[-1])
        if size > _BATCH or exchange is collection.exchanges[-1]:
            yield reader(Texts.of(batch))
            batch, size = [], 0


def last_name(path: str) -> str:
    return (path_names(path) or [""])[-1]


def path_names(path: str) -> list[str]:
    """The keys of a path. `prices[type=list].amount` has prices, list and amount."""
    steps = Wanted.parse(path).path.steps
    return [step.name if isinstance(step, Key) else _label(step) for step in steps if isinstance(step, Key | Pick)]


def _label(pick: Pick) -> str:
    return "_".join(words(pick.field.text)).removeprefix("is_") if pick.equals == "true" else pick.equals


def _meaning(path: str) -> str:
    """The words that say what kind of value it is: `price.value` is a price, and `price.currency` is not."""
    names = path_names(path)
    while len(names) > 1 and joined(names[-1]) in ("value", "raw", "formatted", "display", "text", "net", "gross"):
        names.pop()
    return "_".join(names[-2:] if path.endswith("]") or "]." in path else names[-1:])


def _is_hidden(path: str, secrets: Secrets) -> bool:
    return (
        (is_secret(name := last_name(path)) and name != "key")
        or bool(secrets.within(path))
        or len(path) > 100
        or "\0" in path
    )


def _flattened(value: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, member in islice(value.items(), 300 if depth else 0):
            if key not in _MACHINERY:
                step = f"[{dumps(key)}]" if not path and key.startswith(("$", "^")) else key_text(key)
                yield from _flattened(member, (path + step).removeprefix("."), depth - 1)
    elif not isinstance(value, list):
        yield path, value
    elif not path:
        for number, cell in enumerate(value[:300]):
            yield from _flattened(cell, key_text(number), depth - 1)
    elif not any(isinstance(item, dict | list) for item in value):
        yield f"{path}[*]", value
    elif all(isinstance(item, dict) for item in value):
        yield from _of_objects(value, path)


def _of_objects(items: list[dict[str, Any]], path: str) -> Iterator[tuple[str, Any]]:
    """A list of labelled values gives a field for each label, and any other a list of its names."""

    def all_have(key: str) -> bool:
        return all(key in item and not isinstance(item[key], dict | list) for item in items)

    held, label = next(filter(all_have, _HELD), None), next(filter(all_have, _LABELS), None)
    labels = [str(item[label]) for item in items] if label else []
    is_labelled = held and label and len(items[0]) < 7 and (held in _HELD[:2] or label.startswith("type"))
    if is_labelled and all(re.fullmatch(r"[^\W\d][\w -]{0,40}(?<! )", one) for one in labels):
        once = {one for one, count in Counter(labels).items() if count == 1}
        picked = zip(labels[:40], items, strict=False)
        yield from ((f"{path}[{label}={one}].{held}", item[str(held)]) for one, item in picked if one in once)
        # The one that counts, whose label can differ from record to record.
        marked = [(key, item) for item in items[:40] for key in item if item[key] is True and _CHOSEN.fullmatch(key)]
        yield from ((f"{path}[{key}=true].{held}", item[str(held)]) for key, item in marked if len(marked) == 1)
    elif held and re.search("prices$", path, re.IGNORECASE):
        yield f"{path}[*].{held}", [item[held] for item in items]
    elif key := next(filter(all_have, chain(_OF_ELEMENTS, filter(_is_telling, items[0]))), None):
        yield f"{path}[*].{key}", [item[key] for item in items]


def _is_telling(name: str) -> bool:
    return not _TELLING.isdisjoint(words(name))


def _of_parent(holder: dict[str, Any], up: int, collection: Collection) -> dict[str, Any]:
    """All that an edge says, and what identifies a group."""
    own = {key: value for key, value in holder.items() if not isinstance(value, dict | list) and key not in _MACHINERY}
    if up == 1 and collection.path.endswith("[*].node"):
        own.pop("cursor", None)
    elif len(own) > 4:
        # A blank must not change the choice, or some groups would give other fields than the rest.
        rank = {key: (identifying(key, value or "x"), words(key)[-1:] == ("name",)) for key, value in own.items()}
        own = {key: own[key] for key in sorted(own, key=rank.__getitem__, reverse=True)[:2]}
    return {".".join(["$parent"] * up) + key_text(key): value for key, value in own.items()}


def _worth(path: str, values: list[Any], rows: int) -> float:
    name, fill = last_name(path), sum(not is_unknown_date(value) for value in values) / rows
    if not fill:
        return -inf
    is_varied = len({repr(value) for value in values[:200]}) > 1
    worth = 3 * fill + is_varied - 0.6 * len(path_names(path)) - 1.5 * isinstance(values[0], bool | list)
    worth += 4 * is_money(_meaning(path), values) + 2 * _is_telling(name)
    return worth + (identifying(name, values[0]) >= CODE) + 3 * path.startswith("$") - 0.4 * len(words(name))


def _tried(collection: Collection, options: dict[str, list[Reading]], needed: Iterable[str]) -> dict[str, Reading]:
    """For each path, the first reading that fits every record. A path at which some have an object is left out."""
    for found in read_all(collection, {path: Wanted.parse(path) for path in options}):
        flawed = set(found.flaws["column"].drop_nulls()) - set(needed)
        options = {
            path: [one for one in readings if one is readings[-1] or one.fits(found.records[path])]
            for path, readings in options.items()
            if path not in flawed
        }
    return {path: readings[0] for path, readings in options.items()}


def _names(paths: Sequence[str], entity: str) -> dict[str, str]:
    """Each gets as few of the names on its path as tell it from the others."""
    names, own = Namespace(RESERVED), singular(entity)
    ordered = sorted(paths, key=lambda path: (path.startswith("$"), len(path_names(path)) > 1))
    found = {path: names.take(*_wishes(path, own)) for path in ordered}
    return {path: found[path] for path in paths}


def _wishes(path: str, entity: str) -> list[str]:
    names = [name for name in path_names(path) if words(name)]
    if not names:
        return ["key" if path == "$key" else "column_" + re.sub(r"\D", "", path)]
    if len(names) > 1 and "]." in path and ("[*]" in path or (names[-1] in _HELD and len(names) > 2)):
        names = (
            names[:-1] if "[*]" in path or names[-1] == "value" else [*names[:-3], f"{names[-2]}_{singular(names[-3])}"]
        )
    if joined(names[-1]) in ("vehicleidentificationnumber", "vin17"):
        names[-1] = "vin"
    wishes = ["_".join(dict.fromkeys(word for name in names[n:] for word in words(name))) for n in range(len(names))]
    wishes.reverse()
    holder = singular((words(names[-2]) or ("",))[-1]) if len(names) > 1 else "source"
    is_wrapper = holder in ("source", "node", "field", "attribute", "property", "data", "item", entity)
    if not is_wrapper and (holder not in _GROUPS or wishes[0] in _VAGUE) and wishes[0] != "vin":
        wishes = wishes[1:]
    if path.startswith("$parent"):
        wishes = [*(wish for wish in wishes if wish not in _VAGUE), f"group_{wishes[0]}"]
    return [wish if not wish[0].isdigit() else f"field_{wish}" for wish in (*wishes, f"{entity}_{wishes[0]}")]


def distinct_texts(collection: Collection, path: str) -> set[str]:
    """All that the records of the capture have at a path."""
    parts = (found.records[path] for found in read_all(collection, {path: Wanted.parse(path)}))
    return {text for part in parts for text in (part.explode() if part.dtype == pl.List else part).drop_nulls()}
