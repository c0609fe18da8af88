"""A capture's exchanges, sorted into collections: the answers of one endpoint that hold the same kind of record."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from columnar_ingest.draft.exchanges import Capture, CapturedExchange, sampled
from columnar_ingest.draft.names import Namespace, identifier, plural, singular, vocabulary, words
from columnar_ingest.draft.parameters import single
from columnar_ingest.draft.records import (
    CODE,
    FILLERS,
    GENERIC,
    GOODS,
    VIN,
    Listing,
    likeness,
    listings,
    lone_record,
    scalars,
    shape_of,
)
from columnar_ingest.http import graphql
from columnar_ingest.http.parsing import Parser
from columnar_ingest.parsers import JsonLd
from columnar_ingest.paths import parse_path
from columnar_ingest.reader.document import Json

_PLUMBING = GENERIC | vocabulary(
    "api rest graphql gql get fetch find load locate query all index service svc public ajax php aspx html xml csv do "
    "by for new info view lst en us v1 v2 v3 v4 multi msearch select read admin aa vertical"
)
_WAYS_TO_ASK = vocabulary("zip map near locator radius")
_VALUE = re.compile(r"(?!v\d{1,2}(\.\d)?$)[^.]*\d.*")
_STUDIED = 40


@dataclass(eq=False)
class Collection:
    """Records of one kind.

    Attributes:
        listing: Where they are in an answer.
        parser: What makes JSON of an answer.
        exchanges: The answers that have the list, even if it is empty, in the order of the capture.
        is_lone: Each answer is one record.
        host: The collection whose answers these records come with, if they are not what was asked for.
        passed_over: Why it is drafted only when it is asked for.
    """

    listing: Listing
    parser: Parser | None
    exchanges: list[CapturedExchange]
    is_lone: bool = False
    host: "Collection | None" = None
    passed_over: str | None = None
    name: str = ""
    beside: list[Listing] = field(default_factory=list)

    @property
    def path(self) -> str:
        return self.listing.path

    @property
    def first(self) -> CapturedExchange:
        return self.exchanges[0]

    @cached_property
    def counts(self) -> dict[CapturedExchange, int]:
        return {exchange: len(self.document(exchange).records(self.path)) for exchange in self.exchanges}

    @property
    def rows(self) -> int:
        return sum(self.counts.values())

    def document(self, exchange: CapturedExchange) -> Json:
        return exchange.readings[self.parser]

    def fits(self, exchange: CapturedExchange) -> bool:
        """Whether that answer has such records, or an empty list in their place."""
        if (document := exchange.readings.get(self.parser)) is None:
            return False
        found = document.records(self.path)
        if not len(found):
            holder = document.first(re.split(r"\[\*\]|\.?\*", self.path)[0] or "$")
            return holder is not None and (holder.is_list or (holder.is_empty and not self.is_lone))
        firsts = [sampled(record, 2**16) for record in document.each(found.slice(0, min(len(found), 3)))]
        return likeness(shape_of(firsts), self.listing.shape) > 0.5


def find_collections(capture: Capture) -> list[Collection]:
    """In the order of the capture, each before those that come with its answers. They have no names yet."""
    endpoints: dict[Any, list[CapturedExchange]] = defaultdict(list)
    for exchange in capture.exchanges:
        if exchange.ok and exchange.readings:
            endpoints[endpoint_of(exchange)].append(exchange)
    found = _joined([one for exchanges in endpoints.values() for one in _of_endpoint(exchanges)])
    for collection in found:
        collection.exchanges.sort(key=lambda exchange: exchange.number)
    found = [one for one in found if not one.is_lone or one.listing.identity == VIN or _is_looked_up(one, found)]
    found.sort(key=lambda one: one.first.number)
    return [each for one in found for each in (one, *_companions(one))]


def name_collections(
    collections: Sequence[Collection], parents: dict[Collection, Collection], capture: Capture
) -> None:
    """The plain name goes to the one that is asked for directly, and then to the larger."""
    names = Namespace()
    for one in sorted(collections, key=lambda one: (bool(one.passed_over), one in parents, bool(one.host), -one.rows)):
        name, parent = _name(one, capture), parents.get(one)
        qualified = identifier(f"{singular(_name(parent, capture))}_{name}", name) if parent else name
        is_shared = parent and sum(_name(other, capture) == name for other in collections) > 1
        details = f"{singular(name)}_details"
        one.name = names.take(*([details] if is_shared and one.is_lone else [qualified] if is_shared else [name]))


def address_words(exchange: CapturedExchange) -> list[str]:
    """What the end of a URL says that it serves."""
    telling = [segment for segment in exchange.segments if segment and not _VALUE.fullmatch(segment)]
    named = [word for segment in telling[-1:] for word in words(segment)]
    if set(map(singular, named)) <= _PLUMBING:
        named += [word for segment in telling[-2:-1] for word in words(segment)]
    return [singular(word) for word in named]


def endpoint_of(exchange: CapturedExchange) -> tuple[Any, ...]:
    """The same for requests that differ only in their values."""
    segments = tuple("*" if _VALUE.fullmatch(segment) else segment for segment in exchange.segments)
    selected = frozenset(graphql.selections(exchange.operation.text)) if exchange.operation else None
    named = tuple(value for slot, value in exchange.parameters.items() if slot[1:] == ("operationName",))
    return exchange.request.method, exchange.site, segments, selected, repr(named)


def _of_endpoint(exchanges: list[CapturedExchange]) -> list[Collection]:
    """The largest answers decide, as a small one may have more filters than records."""
    found: list[Collection] = []
    studied = 0
    for exchange in sorted(exchanges, key=lambda one: -max(len(each.body) for each in one.readings.values())):
        if fitting := [one for one in found if one.fits(exchange)]:
            max(fitting, key=lambda one: _kinship(one.first, exchange)).exchanges.append(exchange)
            continue
        studied += 1
        new = _collection(exchange) if studied <= _STUDIED else None
        # The rest of an answer that lacks the records is no collection of its own.
        if new and not any(new.path == other.path != one.path for one in found for other in one.beside):
            found.append(new)
    return found


def _kinship(one: CapturedExchange, other: CapturedExchange) -> int:
    return sum(other.parameters.get(slot) == value for slot, value in one.parameters.items())


def _collection(exchange: CapturedExchange) -> Collection | None:
    address = address_words(exchange)
    asked = {unquote(str(single(value))) for value in exchange.parameters.values()}
    asked |= {value.rpartition(".")[0] for value in asked}
    ranked: list[tuple[float, Collection]] = []
    for parser, document in exchange.readings.items():
        if not (document.is_list or document.is_object):
            continue
        loaded = sampled(document)
        lists = sorted(listings(loaded), key=lambda listing: -listing.worth(address))
        best = lists[0] if lists else None
        lone = lone_record(loaded, asked)
        is_wanted = best and not best.clutter(address) and not best.is_part(address) and best.identity >= CODE
        if lone and not (best and is_wanted and (best.identity == VIN or lone.identity < VIN)):
            ranked.append((lone.worth(address), Collection(lone, parser, [exchange], is_lone=True)))
        elif best:
            best = _of_one_search(best, loaded)
            clutter = best.clutter(address)
            ranked.append(
                (best.worth(address), Collection(best, parser, [exchange], passed_over=clutter, beside=lists))
            )
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _of_one_search(listing: Listing, document: Any) -> Listing:
    """A batch of searches has counts for each. All but the longest only fill the filters."""
    outer = listing.outer
    if not outer or outer.outer or not outer.steps.endswith("[*]") or outer.shape.isdisjoint(("nbPages", "out_of")):
        return listing
    paths = [listing.steps.replace("[*]", f"[{number}]", 1) for number in range(outer.count)]
    steps = max(paths, key=lambda path: len(parse_path(path.removeprefix(".")).find(document)))
    return Listing(steps, listing.names, listing.sample, listing.count, None)


def _joined(found: list[Collection]) -> list[Collection]:
    """Addresses that differ in a word, such as a model's name, are one endpoint if their records are just alike."""
    kept: dict[Any, list[Collection]] = defaultdict(list)
    for one in found:
        method, site, _, *operation = endpoint_of(one.first)
        alike = kept[method, site, *operation, one.path, one.parser]
        if twin := next((other for other in alike[:_STUDIED] if _are_twins(one, other)), None):
            twin.exchanges += one.exchanges
        else:
            alike.append(one)
    return [one for alike in kept.values() for one in alike]


def _are_twins(one: Collection, other: Collection) -> bool:
    ours, theirs = endpoint_of(one.first), endpoint_of(other.first)
    shapes = one.listing.shape, other.listing.shape
    if len(shapes[0] & shapes[1]) < 0.8 * len(shapes[0] | shapes[1]) or ours[2] == theirs[2]:
        return False
    short, long = sorted((tuple(filter(None, ours[2])), tuple(filter(None, theirs[2]))), key=len)
    if len(short) != len(long):
        return long[: len(short)] == short and set(long[len(short) :]) <= {"*", "page", "p"}
    differing = [pair for pair in zip(short, long, strict=True) if pair[0] != pair[1]]
    are_nouns = all(singular(word) != word or word in GOODS for pair in differing for word in pair)
    is_telling = len(shapes[0]) > 4 or one.listing.identity == VIN or one.listing.name or one.is_lone
    return len(differing) <= 2 and len(differing) < len(short) and bool(is_telling) and not are_nouns


def _is_looked_up(lone: Collection, found: Sequence[Collection]) -> bool:
    """One object is a collection if several were asked for, or if another collection lists it."""
    if len({exchange.request for exchange in lone.exchanges}) > 1:
        return True
    asked = {str(single(value)) for slot, value in lone.first.parameters.items()}
    ours = {str(value) for _, _, value in scalars(lone.listing.sample[0], depth=1)} & asked
    listed = (record for one in found if not one.is_lone for record in one.listing.sample)
    return any(str(value) in ours for record in listed for _, name, value in scalars(record, depth=1) if name == "id")


def _companions(host: Collection) -> Iterator[Collection]:
    """Other goods in the same answers, such as the dealers of the cars."""
    address, taken = address_words(host.first), [host.listing]
    for listing in host.beside:
        inside = any(listing.steps.startswith(one.steps) for one in taken) or listing.path.endswith(host.path)
        if inside or listing.clutter(address) or listing.is_part(address) or listing.identity < CODE:
            continue
        # As used cars may stand beside the new ones.
        is_more = listing.names[:-1] == host.listing.names[:-1] and listing.shape == host.listing.shape
        if listing.width > (1 if listing.is_goods or is_more else 3) and (not listing.outer or listing.is_goods):
            taken.append(listing)
            aside = None if listing.is_goods or is_more or listing.identity == VIN else "beside the records"
            aside = "the same records again" if _ids(listing) & _ids(host.listing) else aside
            yield Collection(listing, host.parser, host.exchanges, host=host, passed_over=host.passed_over or aside)


def _ids(listing: Listing) -> set[tuple[str, str]]:
    found = ((name, str(value)) for record in listing.sample for _, name, value in scalars(record, depth=1))
    return {(name, value) for name, value in found if name.lower() in ("id", "uuid", "vin") and len(value) > 8}


def _name(collection: Collection, capture: Capture) -> str:
    """By the key of its list or else by its address, where a word for goods comes first."""
    listing = collection.listing
    if isinstance(collection.parser, JsonLd):
        return plural(identifier(collection.parser.types[0], "record"))
    segments = [segment for segment in reversed(collection.first.segments) if not _VALUE.fullmatch(segment)]
    shared = [one for one in segments if all(one in exchange.segments for exchange in collection.exchanges)]
    own, *named = (_telling("" if capture.secrets.within(name) else name) for name in (listing.name, *shared))
    is_vague = not any(named) or singular(next(filter(None, named))[-1]) in _WAYS_TO_ASK
    goods = [[word] for found in named for word in found if singular(word) in GOODS]
    wishes = [own, *(goods if is_vague or listing.identity == VIN else []), *named]
    if listing.identity == VIN:
        wishes = [*(wish for wish in wishes if wish and singular(wish[-1]) in GOODS), ["vehicles"]]
    return plural(identifier("_".join(next(filter(None, wishes), [])), "records"))


def _telling(name: str) -> list[str]:
    said = words(re.sub("^get(?=[a-z]{4})|(By|With)[A-Z].*", "", name))
    kept = [word for word in said if singular(word) not in _PLUMBING | FILLERS]
    return kept[:1] if kept[1:] == ["location"] else kept
