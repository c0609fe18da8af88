"""Where the records are in one answer, and which of its lists are worth having."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from columnar_ingest.draft.names import joined, nouns_of, singular, vocabulary, words
from columnar_ingest.paths import key_text

VIN, ID, CODE, LABEL = 4, 3, 2, 1

GOODS = vocabulary(
    "vehicle car inventory stock listing dealer dealership retailer store shop location showroom centre center model "
    "product offer article fahrzeug"
)
GENERIC = vocabulary(
    "result item data datum hit doc document record row entry node edge list content value element object payload "
    "response body collection source match found search prop page array graph json"
)
FILLERS = vocabulary("info summary detail new all nearby")
_PARTS = vocabulary(
    "variant image photo picture media video option attribute feature equipment tag label address price pricing hour "
    "department service color colour package disclaimer footnote badge button spec specification update component "
    "phone contact category review promotion incentive"
)
_OTHERS = vocabulary("similar related recommendation recommended sponsored featured promoted")
_COMPLAINTS = vocabulary("error warning")
_FILTERS = vocabulary("facet filter aggregation agg bucket refinement criteria sort sorting suggestion autocomplete")
_SETTINGS = vocabulary(
    "config configuration setting i18n l10n locale language translation manifest consent cookie flag toggle experiment "
    "menu nav navigation breadcrumb footer link interlinking taxonomy seo banner icon analytic tracking telemetry "
    "beacon collect metric performance"
)
# A list of objects that have only such keys, and one of the marks, describes the site and not its goods.
_MARKS = vocabulary(
    "count doccount hits selected isselected checked active enabled disabled isenabled label value href icon variant "
    "variation"
)
_CHROME = _MARKS | vocabulary(
    "id key code name title text description displayname displayvalue slug url link type field min max values options "
    "buckets children items order sort position target default total typename"
)
_CODES = vocabulary("code number no sku key slug login username handle ref reference ean gtin upc isbn asin tcin")
_VIN = re.compile(r"(?=.*[A-Z])[A-HJ-NPR-Z0-9]{13}\d{4}")
_SAMPLE, _DEPTH, _WIDTH = 120, 14, 300


def is_vin(name: str, value: Any) -> bool:
    named = words(name)[-1:] in (("vin",), ("vin17",)) or joined(name) in ("vehicleidentificationnumber", "vinnumber")
    return isinstance(value, str) and bool(value) and (named or _VIN.fullmatch(value) is not None)


def id_last(name: str) -> tuple[str, ...]:
    """Its words, with those of `idDealer` and `codeDealer` in the order of `dealerId`."""
    named = words(name)
    return named[::-1] if len(named) == 2 and named[0] in ("id", "code") and named[1] not in _CODES else named


def identifying(name: str, value: Any) -> int:
    """How surely a field of that name identifies something: from `VIN` down to 0."""
    if isinstance(value, bool | float | list) or value in (None, ""):
        return 0
    last = (id_last(name) or ("",))[-1]
    if is_vin(name, value):
        return VIN
    if last in ("id", "uuid", "guid", "uid", "pk", "identifier", "objectid") or re.fullmatch(r"\w{4,}id", name):
        return 0 if last in ("valid", "invalid", "hybrid", "android", "prepaid", "unpaid") else ID
    if last in _CODES and not re.search("zip|post|phone|fax|country|currency|area|house|street", joined(name)):
        return CODE
    return LABEL if last in ("url", "link", "href", "uri", "path", "self", "name", "title", "email") else 0


def scalars(record: Any, path: str = "", name: str = "", depth: int = 6) -> Iterator[tuple[str, str, Any]]:
    """The path, name and value of all that a record has outside its lists. A row of a table is itself a list."""
    if isinstance(record, dict) and depth:
        for key, member in islice(record.items(), _WIDTH):
            yield from scalars(member, path + key_text(key), key, depth - 1)
    elif isinstance(record, list) and not path:
        yield from ((key_text(n), "", cell) for n, cell in enumerate(record) if not isinstance(cell, dict | list))
    elif not isinstance(record, dict | list):
        yield path.removeprefix("."), name, record


@dataclass(frozen=True, eq=False)
class Listing:
    """Records at one path. `steps` has every wildcard, `names` are the keys on the way, and `outer` holds these."""

    steps: str
    names: tuple[str, ...]
    sample: Sequence[Any]
    count: int
    outer: "Listing | None"

    @property
    def path(self) -> str:
        """As `records=` has it."""
        return re.sub(r"(?<![*])(?<!\[\*\])\[\*\]$", "", self.steps).removeprefix(".") or "$"

    @cached_property
    def name(self) -> str:
        """The last key on the way that says what they are."""
        named = (name for name in reversed(self.names) if name not in ("member", "hydra:member"))
        return next((name for name in named if not nouns_of(name) <= GENERIC), "")

    @cached_property
    def is_goods(self) -> bool:
        """By their name: `dealerInfo` are, and `dealerCodes` are not."""
        nouns = [noun for noun in map(singular, words(self.name)) if noun not in GENERIC | FILLERS]
        return not GOODS.isdisjoint(nouns[-1:])

    @cached_property
    def shape(self) -> frozenset[str]:
        return shape_of(self.sample[:20])

    @cached_property
    def width(self) -> int:
        return len(self._fields)

    @cached_property
    def identity(self) -> int:
        """How surely a field that differs from record to record identifies them."""
        found = [CODE if self.steps.endswith("*") else 0]
        for path, (name, values) in self._fields.items():
            if len(set(values)) > len(self.sample[:30]) * (0.2 if self.outer else 0.6):
                strength = identifying(name, values[0])
                found.append(strength - (0 < strength < VIN and path.count(".") > 1))
        return max(found)

    @cached_property
    def has_price(self) -> bool:
        return any(re.search("price|msrp", path, re.IGNORECASE) for path in self._fields)

    def clutter(self, address: Sequence[str]) -> str | None:
        """What they are, if they only describe the site. `address` has the words of the URL that say what it serves."""
        own, above = nouns_of(self.name), nouns_of(*self.names)
        keys = {joined(key) for key in self.shape if isinstance(key, str)}
        if self.identity == VIN or (self.has_price and self.identity >= CODE and self.width > 4):
            return None
        if above & _COMPLAINTS or (own == {"message"} and self.identity < ID):
            return "errors"
        is_thin = keys <= _CHROME and bool(keys & _MARKS)
        if self.is_goods and self.identity >= CODE and self.width > 4 and not is_thin and not own & _FILTERS:
            return None
        if (above | set(address)) & _FILTERS or (is_thin and keys & {"count", "doccount", "hits", "selected"}):
            return "filters"
        return "settings" if (above | set(address)) & _SETTINGS or is_thin else None

    def is_part(self, address: Sequence[str]) -> bool:
        """Whether they are details of something else, such as its images."""
        nouns = nouns_of(self.name)
        if nouns & _OTHERS:
            return not nouns <= set(address)
        return bool(nouns & _PARTS) and not nouns <= set(address) and not self.is_goods

    def worth(self, address: Sequence[str]) -> float:
        nouns, outer = nouns_of(self.name), self.outer
        worth = 1.5 * self.identity + 1.5 * math.log2(min(self.width, 40) + 1) + 0.7 * math.log2(self.count + 1)
        worth += 2 * self.is_goods + 2 * bool(nouns & set(address)) + self.has_price
        worth += 1.5 * (not self.names or nouns_of(self.names[-1]) <= GENERIC)
        worth -= 4 * self.is_part(address) + 12 * bool(self.clutter(address))
        while outer:
            is_group = outer.identity < CODE or outer.width < 6 or self.identity == VIN > outer.identity
            # The products of the orders at /orders are only their details.
            is_asked_for = outer.identity >= ID and outer.width > 2 and not nouns_of(outer.name).isdisjoint(address)
            worth -= 6 * (is_asked_for and self.identity < VIN and nouns.isdisjoint(address))
            worth -= 0.3 if is_group else 6 if outer.identity == VIN else 1 if self.is_goods else 4
            outer = outer.outer
        return worth

    @cached_property
    def _fields(self) -> dict[str, tuple[str, list[Any]]]:
        found: dict[str, tuple[str, list[Any]]] = {}
        for record in self.sample[:30]:
            for path, name, value in scalars(record):
                if value is not None and name != "__typename":
                    found.setdefault(path, (name, []))[1].append(value)
        return found


def listings(document: Any) -> list[Listing]:
    """Every list of objects, and every object whose values are alike and are kept under their ids."""
    return [found for found in _explore([document], "", (), None, 1) if found.width]


def lone_record(document: Any, asked: set[str]) -> Listing | None:
    """The object that an answer is about, if its id is one of the values that were `asked` for or it has a VIN."""
    level: list[tuple[str, tuple[str, ...], Any]] = [("", (), document)]
    for _ in range(5):
        objects = [one for one in level if isinstance(one[2], dict)]
        for steps, names, record in objects:
            own = [(identifying(name, value), value) for name, value in islice(record.items(), _WIDTH) if value]
            if len(record) > 1 and any(how == VIN or (how >= CODE and str(value) in asked) for how, value in own):
                return Listing(steps, names, [record], 1, None)
        inner = ((steps, names, key, value) for steps, names, record in objects for key, value in record.items())
        level = [(steps + key_text(key), (*names, key), value) for steps, names, key, value in islice(inner, 200)]
    return None


def shape_of(records: Sequence[Any]) -> frozenset[str]:
    """The keys at their top."""
    return frozenset(key for record in records for key in (record if isinstance(record, dict) else ["[]"]))


def likeness(one: frozenset[str], other: frozenset[str]) -> float:
    return len(one & other) / (min(len(one), len(other)) or 1)


def _explore(
    values: list[Any], steps: str, names: tuple[str, ...], outer: Listing | None, weight: float
) -> Iterator[Listing]:
    """`values` are all at `steps`, or a sample of which each stands for `weight`."""
    if len(names) > _DEPTH or steps.count("*") > 4:
        return
    objects = [value for value in values if isinstance(value, dict)]
    items = (item for value in values if isinstance(value, list) for item in value)
    elements: list[Any] = [item for item in items if isinstance(item, dict | list)]
    if len(values) == 1 and len(elements) == 2 and [type(item) for item in values[0]] == [dict, list]:
        # The envelope and the records, as a pair.
        yield from _explore(elements[1:], f"{steps}[1]", names, outer, weight)
    elif elements:
        is_edges = all(isinstance(item, dict) and "node" in item for item in elements)
        inner = [item["node"] for item in elements if item["node"]] if is_edges else elements
        yield from _listed(inner, steps + ("[*].node" if is_edges else "[*]"), names, outer, weight)
    if objects and not (outer and outer.steps == steps and len(objects[0]) > 60) and _is_by_id(objects):
        yield from _listed([item for one in objects for item in one.values()], f"{steps}.*", names, outer, weight)
    elif objects:
        nested = dict.fromkeys(key for one in objects for key, item in one.items() if isinstance(item, dict | list))
        for key in islice(nested, _WIDTH):
            members = [one[key] for one in objects if key in one]
            yield from _explore(members, steps + key_text(key), (*names, key), outer, weight)


def _listed(
    items: list[Any], steps: str, names: tuple[str, ...], outer: Listing | None, weight: float
) -> Iterator[Listing]:
    sample = items[:: len(items) // _SAMPLE + 1]
    if records := [item for item in sample if isinstance(item, dict)] or (sample if _is_table(sample) else []):
        outer = Listing(steps, names, records, round(len(items) * weight), outer)
        yield outer
    if sample:
        yield from _explore(sample, steps, names, outer, weight * len(items) / len(sample))


def _is_table(rows: list[Any]) -> bool:
    widths = {len(row) if isinstance(row, list) else 0 for row in rows}
    return len(widths) == 1 and min(widths) > 2 and len(rows) > 1 and any(isinstance(cell, str) for cell in rows[0])


def _is_by_id(objects: list[dict[str, Any]]) -> bool:
    """Whether the keys are data, and not the names of fields."""
    members = [member for one in objects[:20] for member in islice(one.items(), 50)]
    if not members or not all(isinstance(value, dict | list) for _, value in members):
        return False
    own = [key for key, value in members if isinstance(value, dict) and key in map(str, value.values())]
    if all(re.search(r"^\d+$|\d.*\d|^[A-Z]+\d", key) for key, _ in members) or len(own) == len(members) > 1:
        return True
    shapes = Counter(shape_of(value[:1] if isinstance(value, list) else [value]) for _, value in members)
    (shape, count), *_ = shapes.most_common(1)
    is_alike = len(shape) > 2 and count >= 0.8 * len(members)
    is_spelt_as_data = all(re.match(r"[A-Z]|.* |[a-z]{2}$", key) for key, _ in members)
    return is_alike and max(map(len, objects)) >= (2 if is_spelt_as_data else 4)
