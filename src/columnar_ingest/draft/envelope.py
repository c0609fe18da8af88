"""What the JSON around the records says: how many there are, and that all is well."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.exchanges import CapturedExchange, sampled
from columnar_ingest.draft.names import joined, nouns_of, vocabulary
from columnar_ingest.draft.records import GENERIC, scalars
from columnar_ingest.http.options import NoMatch
from columnar_ingest.http.signs import Header, Signs, as_count, means_otherwise, read_signs
from columnar_ingest.paths import Index, Key, Step, key_text, parse_path

_FIRST_PAGES, _LAST_PAGES = 40, 4
_COUNTS = vocabulary("total count found match num nb number size anzahl nombre")
_COUNTED = vocabulary("vehicle car listing product offer inventory store location dealer rec resultat treffer")
_OF_ALL = _COUNTS | _COUNTED | GENERIC | vocabulary("of available all estimated matching")
_STATUS = re.compile(r"(response|result|return|http|api|error|err)?(status|code|statuscode|result|state)(title|text)?")
_WELL = vocabulary("ok success successful succeeded")
_TRUE_IF_WELL = _WELL | vocabulary("issuccess issuccessful status")
_FALSE_IF_WELL = vocabulary("error iserror haserror haserrors")
_NOTHING = re.compile(
    r"no[\W_]*(record|result|match|data|vehicle|item|inventory|content|car)|not[\W_]*found|zero_", re.I
)


@dataclass(frozen=True)
class PageSample:
    """One page. `around` has the values outside its records by path, and `last` those of its last record."""

    exchange: CapturedExchange
    count: int
    around: dict[str, Any]
    last: dict[str, Any]
    records: frozenset[str]
    signs: Signs

    def at(self, place: str | Header) -> Any:
        return self.exchange.headers.get(place.name) if isinstance(place, Header) else self.around.get(place)


def answers(collection: Collection) -> list[PageSample]:
    """The first pages of the capture, and its last."""
    chosen = collection.exchanges[:_FIRST_PAGES] + collection.exchanges[_FIRST_PAGES:][-_LAST_PAGES:]
    return [_answer(collection, exchange) for exchange in chosen]


def total_of(
    collection: Collection, pages: Sequence[PageSample], *, is_paged: bool
) -> tuple[str | Header, bool] | None:
    """Where the count of all records is stated, and whether its name leaves no doubt of that."""
    filled = [page for page in pages if page.count]
    if not filled or collection.is_lone:
        return None
    own = nouns_of(collection.listing.name)
    known = [page.signs.total.place for page in filled if page.signs.total][:1]
    named = [path for path in filled[0].around if _counts(path, own, collection.path)]
    for place in dict.fromkeys([*known, *sorted(named, key=lambda path: "total" not in path.lower())]):
        stated = [as_count(page.at(place)) for page in filled]
        name = str(place).lower()
        is_sure = bool(re.search("total|found|nbhits|content-range", name))
        if any(total is None or total < page.count for total, page in zip(stated, filled, strict=True)):
            continue
        is_own_size = is_paged and len(filled) > 1 and stated == [page.count for page in filled]
        is_asked = any(str(value) == str(stated[0]) for value in filled[0].exchange.parameters.values())
        is_of_fields = collection.rows == 1 and stated[0] != 1
        if is_sure or not (is_own_size or is_of_fields or (is_asked and is_paged)):
            return place, is_sure
    return None


def flag_of(pages: Sequence[PageSample]) -> str | Header | None:
    """Where a page says whether more follows."""
    for page in pages:
        sign = page.signs.more or page.signs.last
        if sign and sign != page.signs.pages and not means_otherwise(sign.place):
            return sign.place
    return None


def signs_of_success(pages: Sequence[PageSample]) -> dict[str, Any]:
    """The values by which every answer says that all is well."""
    found = {path: value for path, value in pages[0].around.items() if _says_well(path, value)}
    kept = [path for path, value in found.items() if all(page.around.get(path) == value for page in pages)]
    return {path: found[path] for path in sorted(kept, key=lambda path: path.count("."))[:2]}


def no_match(exchange: CapturedExchange) -> NoMatch | None:
    """The rule for an answer without the list of records, if it says that nothing matched."""
    if exchange.status in (204, 404):
        return NoMatch(exchange.status)
    if None not in exchange.readings or not exchange.ok:
        return None
    said = ((path, value) for path, _, value in scalars(sampled(exchange.readings[None], 2**16)))
    where = next(({path: text} for path, text in said if isinstance(text, str) and _is_nothing(text)), None)
    return NoMatch(where=where) if where else None


def _is_nothing(text: str) -> bool:
    return len(text) < 60 and _NOTHING.search(text) is not None


def _answer(collection: Collection, exchange: CapturedExchange) -> PageSample:
    document, steps = collection.document(exchange), parse_path(collection.path).steps
    records = document.records(collection.path)
    ends = [one for start in (0, len(records) - 1) if len(records) for one in document.each(records.slice(start, 1))]
    loaded = sampled(document, 2**18) if steps else None
    last = {}
    if ends and not collection.listing.outer and "*" not in collection.path.removesuffix("[*].node"):
        holder = collection.path.removesuffix("[*].node").removeprefix("$") + "[-1]"
        last = dict(_around(sampled(document.first(holder) or ends[-1], 2**16), (), holder, depth=2))
    signs = read_signs(exchange.headers, None if collection.is_lone else loaded, steps)
    texts = frozenset(repr(sampled(record, 2**16)) for record in ends)
    return PageSample(exchange, len(records), dict(_around(loaded, steps, "")) if steps else {}, last, texts, signs)


def _around(value: Any, steps: Sequence[Step], path: str, depth: int = 8) -> Iterator[tuple[str, Any]]:
    """The values that are neither in the records at `steps` nor in another list of objects."""
    step = steps[0] if steps else None
    if isinstance(value, dict) and depth and (step is None or isinstance(step, Key)):
        for key, member in islice(value.items(), 200):
            if step != Key(key):
                yield from _around(member, (), path + key_text(key), min(depth, 4) - 1)
            elif steps[1:]:
                yield from _around(member, steps[1:], path + key_text(key), depth)
    elif isinstance(value, list) and step is not None:
        at = step.position if isinstance(step, Index) else 0
        if at == 1 and not steps[1:]:  # a pair of the envelope and the records
            yield from _around(value[0], (), f"{path}[0]", 2)
        if (isinstance(step, Index) or len(value) == 1) and at < len(value) and steps[1:] != (Key("node"),):
            yield from _around(value[at], steps[1:], path + key_text(at), depth)
    elif isinstance(value, list) and any(isinstance(one, dict) for one in value):
        yield from _next_links(value, path.removeprefix("."))
    elif not isinstance(value, dict):
        yield path.removeprefix("."), value


def _next_links(links: list[Any], path: str) -> Iterator[tuple[str, Any]]:
    """As in `[{"rel": "next", "href": "/cars?page=2"}]`."""
    for link, relation, address in product(links[:20], ("rel", "relation"), ("href", "url")):
        if isinstance(link, dict) and link.get(relation) == "next" and address in link:
            yield f"{path}[{relation}=next].{address}", link[address]


def _counts(path: str, own: set[str], records: str) -> bool:
    """Whether a value is named as a count of such records, and stands on the way to them or beside it."""
    holder, _, name = path.rpartition(".")
    named = nouns_of(name)
    is_count = bool(named & (_COUNTS - {"size", "number"} | {"of"})) and named <= (_OF_ALL | own) - {"page"}
    return is_count and is_near(holder, records)


def is_near(holder: str, records: str) -> bool:
    """Whether the object at `holder` is on the way to the records, or is about their paging."""
    is_on_the_way = records.startswith(holder) or records.replace("[*]", "[0]").startswith(holder)
    is_paired = holder.endswith("[0]") and records == holder.removesuffix("[0]") + "[1]"
    return is_on_the_way or is_paired or bool(re.search("meta|pag|info|summary", holder.rpartition(".")[2].lower()))


def _says_well(path: str, value: Any) -> bool:
    names = path.split(".")
    name = joined(names[-1])
    is_at_top = len(names) == 1 or bool(re.search("status|meta|head|response|result", ".".join(names[:-1]).lower()))
    if not is_at_top or len(names) > 3 or re.search("request|param|quer|filter", path.lower()):
        return False
    if isinstance(value, bool):
        return name in (_TRUE_IF_WELL if value else _FALSE_IF_WELL)
    is_status = _STATUS.fullmatch(name) is not None
    if isinstance(value, str) and value.lower() in _WELL:
        return is_status or name in ("description", "message", "msg", "statusmessage", "stat")
    return is_status and type(value) in (int, str) and str(value) in ("0", "200")
