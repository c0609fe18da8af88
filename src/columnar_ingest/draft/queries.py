"""The requests of a source: what they share, what varies, and which collection supplies that."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple
from urllib.parse import unquote, unquote_plus, urlencode

from columnar_ingest.draft.collections import Collection, endpoint_of
from columnar_ingest.draft.columns import Row, last_name
from columnar_ingest.draft.envelope import no_match
from columnar_ingest.draft.exchanges import Capture, CapturedExchange
from columnar_ingest.draft.names import nouns_of, singular
from columnar_ingest.draft.paging import Paged
from columnar_ingest.draft.parameters import Parameters, Slot, is_counter, is_of_the_moment, name_of, path_of, single
from columnar_ingest.draft.roles import role_of
from columnar_ingest.draft.secrets import Secrets, is_query_key
from columnar_ingest.http import graphql
from columnar_ingest.http.options import NoMatch, PastEnd
from columnar_ingest.http.redaction import scrub
from columnar_ingest.raw.matching import named_values
from columnar_ingest.raw.source import Match

_VAGUE = {"id", "code", "key", "number", "no", "name", "value"}
_IN_PATH = "path_key"
_VARYING = re.compile(rf"\\\{{(?:id|{_IN_PATH})\\\}}")


class Supplier(NamedTuple):
    """The field of another collection whose values fill a slot."""

    collection: Collection
    path: str


@dataclass
class Template:
    """Requests of one form.

    Attributes:
        exchange: The first of them.
        fixed: The values that all have. A slot that is neither here nor `varied` is left out.
        varied: For each slot whose value differs, that of each request in turn.
        supplied: The slots that another collection fills.
    """

    exchange: CapturedExchange
    fixed: Parameters
    varied: dict[Slot, list[Any]]
    supplied: dict[Slot, Supplier] = field(default_factory=dict)


class Known(NamedTuple):
    """What a collection could supply: all its keys, and in `unique` a sample of each field that could serve as one."""

    collection: Collection
    key: str | None
    keys: set[str]
    unique: dict[str, set[str]]
    rows: Sequence[Row]


def templates(exchanges: Sequence[CapturedExchange], paged: Paged, secrets: Secrets) -> list[Template]:
    """One request for each query, at its first page."""
    forms: dict[Any, dict[str, tuple[CapturedExchange, Parameters]]] = defaultdict(dict)
    for exchange in exchanges:
        if exchange not in paged.followers:
            exchange = paged.prepared(exchange)
            found = _at_first_page(exchange, paged)
            telling = {slot: value for slot, value in found.items() if not _is_incidental(slot, value, secrets)}
            # A text with a credential in it cannot be listed among values, so each such text is a form of its own.
            spliced = {
                slot: scrub(value, held)
                for slot, value in telling.items()
                if isinstance(value, str) and (held := secrets.within(value))
            }
            telling |= spliced
            queries = forms[frozenset(telling), frozenset(spliced.items()), exchange.site]
            queries.setdefault(repr(sorted(telling.items(), key=repr)), (exchange, found))
    return [_template(list(queries.values()), secrets) for queries in forms.values()]


def find_suppliers(template: Template, others: Sequence[Known], paged: Paged) -> None:
    """Note which slots hold the ids of a collection that came earlier in the capture."""
    given = {slot: [value] for slot, value in template.fixed.items()} | template.varied
    given = {slot: values for slot, values in given.items() if slot not in paged.slots}
    earlier = [one for one in others if one.collection.first.number < template.exchange.number or template.varied]
    supplied: dict[Slot, Supplier] = {}
    for slot, values in given.items():
        if found := _supplier(slot, values, template.exchange, earlier):
            supplied[slot] = found
    for slot in template.varied.keys() - supplied.keys():
        for lead, supplier in list(supplied.items()):
            rows = next(one.rows for one in others if one.collection is supplier.collection)
            if path := _companion(given[lead], template.varied[slot], supplier.path, rows):
                supplied[slot] = Supplier(supplier.collection, path)
    rest = [values for slot, values in template.varied.items() if slot not in supplied]
    is_tied = (
        rest and len(set(map(repr, zip(*rest, strict=True)))) == len(rest[0]) and template.varied.keys() & supplied
    )
    template.supplied = {} if is_tied else supplied


def slot_name(slot: Slot, exchange: CapturedExchange) -> str:
    """A segment of the path is named after the one before it."""
    return singular(exchange.segments[int(slot[1]) - 1]) if slot[0] == "path" and slot[1] else name_of(slot)


class Matching(NamedTuple):
    """The rules that pick a source's entries out of a capture, and those of them that say "no match"."""

    matches: list[Match]
    is_needed: bool
    empty: dict[CapturedExchange, NoMatch]


def endpoint(collection: Collection, capture: Capture, found: Sequence[Collection], paged: Paged) -> Matching:
    ours, secrets = collection.exchanges, capture.secrets
    alike = endpoint_of(ours[0])
    vacant = [
        one for one in capture.exchanges if one.status in (204, 404) and len(one.segments) == len(ours[0].segments)
    ]
    vacant = [one for one in vacant if endpoint_of(one) == alike]
    patterns = _patterns([*ours, *vacant], secrets)
    taken = {exchange for one in found for exchange in one.exchanges}
    near = [one for one in _at(patterns, capture.exchanges) if one not in collection.counts]
    operation = _operation(collection, near)
    near = [one for one in near if operation is None or _has_operation(one, operation)]
    failed = dict.fromkeys(one for one in near if one not in taken and (not one.ok or no_match(one)))
    strangers = [one for one in near if one not in failed]
    marks = _marks(ours, strangers, paged, secrets)
    query = urlencode({str(slot[1]): value for slot, value in marks.items() if slot[0] == "query"})
    where = {path_of(slot): value for slot, value in marks.items() if slot[0] != "query"}
    ignored = {str(slot[1]) for one in ours for slot, value in one.parameters.items() if is_of_the_moment(slot, value)}
    ignored |= {str(slot[1]) for slot in paged.beside if len(slot) == 2 and role_of(slot) == "page"}
    rules = (
        Match(f"{pattern}?{query}" if query else pattern, operation, where=where, ignore=sorted(ignored))
        for pattern in patterns
    )
    matches = [_with_secret_names(rule, ours[0], secrets) for rule in rules]
    marked = (one for one in failed if all(one.parameters.get(slot) == value for slot, value in marks.items()))
    empty = {one: rule for one in marked if (rule := _empty(one, paged, secrets))}
    return Matching(matches, bool(marks or ignored or operation or any(rule.secret for rule in matches)), empty)


def _with_secret_names(rule: Match, exchange: CapturedExchange, secrets: Secrets) -> Match:
    """So that an import masks the credentials that it would not know by their names."""
    request, held, names = exchange.request, set(), {_IN_PATH}
    unmasked = f"{request.masked_url} {(request.masked_body or b'').decode(errors='replace')}"
    unmasked += unquote_plus(unmasked)
    for slot, value in exchange.parameters.items():
        if slot[0] != "path" and not is_query_key(slot, value, secrets):
            text = str(single(value))
            found = [text] if secrets.holds(slot, value) else secrets.within(text)
            if found := [one for one in found if scrub(unmasked, [one]) != unmasked]:
                held.update(found)
                names.update([name_of(slot), *map(secrets.name_of, found)])

    def names_only_credentials(name: str) -> bool:
        values = named_values(replace(rule, secret=[name]), request)
        return bool(values) and all({one, unquote_plus(one)} & held or secrets.within(one) for one in values)

    return replace(rule, secret=sorted(name for name in names if name and names_only_credentials(name)))


def _at_first_page(exchange: CapturedExchange, paged: Paged) -> Parameters:
    openings = {paged.position: paged.opening, **paged.beside} if paged.position else {}
    found = {
        slot: value
        for slot, value in exchange.parameters.items()
        if slot not in openings and (slot[0] != "query" or is_counter(slot) or not is_of_the_moment(slot, value))
    }
    found |= {slot: opening for slot, opening in openings.items() if opening is not None}
    if paged.size and paged.size in found:
        sent = found[paged.size]
        size = str(paged.asked) if isinstance(single(sent), str) else paged.asked
        found[paged.size] = [size] if isinstance(sent, list) else size
    if paged.size and getattr(paged.pager, "size_param", None) and paged.size[0] == "query" and len(paged.size) == 2:
        found.pop(paged.size, None)
    return found


def _is_incidental(slot: Slot, value: Any, secrets: Secrets) -> bool:
    return is_of_the_moment(slot, value) or secrets.holds(slot, value)


def _template(queries: Sequence[tuple[CapturedExchange, Parameters]], secrets: Secrets) -> Template:
    exchange, first = queries[0]
    values = {slot: [found.get(slot) for _, found in queries] for slot in first}
    varied = {
        slot: each
        for slot, each in values.items()
        if any(value != first[slot] for value in each) and not _is_incidental(slot, first[slot], secrets)
        if not any(isinstance(value, str) and secrets.within(value) for value in each)
    }
    return Template(exchange, {slot: value for slot, value in first.items() if slot not in varied}, varied)


def _supplier(
    slot: Slot, values: Sequence[Any], exchange: CapturedExchange, others: Sequence[Known]
) -> Supplier | None:
    flat = [item for value in values for item in (value if isinstance(value, list) else [value])]
    if not flat or any(isinstance(item, bool | float) or item in (None, "") for item in flat):
        return None
    sent = {unquote(str(item)) if slot[0] == "path" else str(item) for item in flat}
    named = nouns_of(slot_name(slot, exchange))
    ranked = []
    for known in others:
        own = nouns_of(known.collection.name or known.collection.listing.name)
        own = own or nouns_of(known.collection.first.segments[-1])
        fields = {known.key: known.keys} if known.key else {}
        fields |= {path: texts for path, texts in known.unique.items() if path != known.key}
        for path, texts in fields.items():
            field_words = nouns_of(last_name(path))
            is_alike = bool(named & own or (named & field_words) - _VAGUE)
            is_telling = min(map(len, sent)) > 3 and (len(sent) > 1 or _is_made_up(*sent))
            # A search for the ZIP code in which one of the results lies is no look-up.
            is_plausible = (is_alike or is_telling) if path == known.key else len(sent) > 1 and (is_alike or is_telling)
            if is_plausible and len(sent & texts) >= (0.5 if is_alike else 0.8) * len(sent):
                earlier = known.collection.first.number < exchange.number
                rank = len(sent & texts), path == known.key, earlier, is_alike, -len(known.collection.exchanges)
                ranked.append((rank, Supplier(known.collection, path)))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _is_made_up(value: str) -> bool:
    """Unlike a year, a ZIP code or a word."""
    return len(value) > 5 and bool(re.search(r"\d", value))


def unique_fields(rows: Sequence[Row]) -> dict[str, set[str]]:
    found = {
        path: [row.values.get(path) for row in rows] for path in (rows[0].values if rows else ()) if "*" not in path
    }
    texts = {path: {str(value) for value in values if value is not None} for path, values in found.items()}
    return {path: unique for path, unique in texts.items() if len(unique) >= 0.9 * len(rows) and "$parent" not in path}


def _companion(leads: Sequence[Any], values: Sequence[Any], lead_path: str, rows: Sequence[Row]) -> str | None:
    """The field that has each of `values` in the record that has the lead beside it."""
    by_lead = {str(row.values.get(lead_path)): row.values for row in rows}
    pairs = [
        (by_lead.get(str(single(lead)), {}), str(single(value))) for lead, value in zip(leads, values, strict=False)
    ]
    fitting = (path for path in pairs[0][0] if all(str(record.get(path)) == value for record, value in pairs))
    return next(fitting, None) if len(leads) == len(values) else None


def _patterns(exchanges: Sequence[CapturedExchange], secrets: Secrets) -> list[str]:
    """Their addresses, with `{id}` for a segment that varies, and `{path_key}` for one with a credential."""
    by_length: dict[tuple[str, int], list[tuple[str, ...]]] = defaultdict(list)
    for exchange in exchanges:
        by_length[exchange.site, len(exchange.segments)].append(exchange.segments)

    def shown(*seen: str) -> str:
        if secrets.within(seen[0]):
            return f"{{{_IN_PATH}}}"
        return seen[0] if len(set(seen)) == 1 else "{id}"

    return [f"{site}/" + "/".join(map(shown, *paths)) for (site, _), paths in by_length.items()]


def _at(patterns: Sequence[str], exchanges: Sequence[CapturedExchange]) -> list[CapturedExchange]:
    """Those whose address fits one of the patterns."""
    fitting = re.compile("|".join(_VARYING.sub("[^/]+", re.escape(one.rstrip("/"))) for one in patterns))
    return [one for one in exchanges if fitting.fullmatch("/".join([one.site, *one.segments]).rstrip("/"))]


def _operation(collection: Collection, near: Sequence[CapturedExchange]) -> str | None:
    """The shortest path of fields that tells its GraphQL requests from the others."""
    if not (operation := collection.first.operation):
        return None
    names, selected = collection.listing.names[1:], graphql.selections(operation.text)
    paths = [".".join(names[:length]) for length in range(1, len(names) + 1) if names[:length] in selected]
    alone = (path for path in paths if not any(_has_operation(one, path) for one in near))
    return next(alone, paths[-1] if paths else None)


def _has_operation(exchange: CapturedExchange, path: str) -> bool:
    return exchange.operation is not None and tuple(path.split(".")) in graphql.selections(exchange.operation.text)


def _marks(
    ours: Sequence[CapturedExchange], strangers: Sequence[CapturedExchange], paged: Paged, secrets: Secrets
) -> Parameters:
    """A few values that all our requests have, and that each stranger at the same address lacks one of."""
    shared = {
        slot: value
        for slot, value in ours[0].parameters.items()
        if _is_plain(slot, ours[0]) and isinstance(value, str | int) and len(str(value)) < 80
        if slot not in paged.slots and not _is_incidental(slot, value, secrets)
        if not secrets.within(str(value)) and all(one.parameters.get(slot) == value for one in ours)
    }
    marks: Parameters = {}
    while strangers and shared:
        lacking = {slot: [one for one in strangers if one.parameters.get(slot) != shared[slot]] for slot in shared}
        slot = max(shared, key=lambda slot: len(lacking[slot]))
        if not lacking[slot]:
            break
        marks[slot] = shared.pop(slot)
        strangers = [one for one in strangers if one.parameters.get(slot) == marks[slot]]
    return marks


def _is_plain(slot: Slot, exchange: CapturedExchange) -> bool:
    """Whether it is not inside the text of another."""
    if slot[0] != "json":
        return slot[0] in ("query", "form") and len(slot) == 2
    value = exchange.parts["json"]
    for step in slot[1:]:
        if not isinstance(value, Mapping | list):
            return False
        value = value[step]  # type: ignore[index]
    return True


def _empty(exchange: CapturedExchange, paged: Paged, secrets: Secrets) -> NoMatch | None:
    if paged.is_later(exchange) and exchange.status in (400, 404, 416, 422):
        return PastEnd(exchange.status)
    rule = no_match(exchange)
    return None if rule is None or secrets.within(repr(rule)) else rule
