"""The Python file of a plan."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass, replace
from typing import Any

import polars as pl

from columnar_ingest.draft.columns import Column
from columnar_ingest.draft.names import Namespace, qualified
from columnar_ingest.draft.paging import Paged
from columnar_ingest.draft.parameters import Slot, path_of
from columnar_ingest.draft.plan import DraftPlan, Fetching, Planned
from columnar_ingest.draft.python import INDENT, Call, Code, Commented, comment, lines
from columnar_ingest.draft.requests import Module, credentials_of, has_varying_headers, headers_of, requests_of
from columnar_ingest.draft.types import Step
from columnar_ingest.errors import IngestError
from columnar_ingest.http.options import PastEnd
from columnar_ingest.http.paging import Cursor, PageNumber
from columnar_ingest.http.signs import could_be_page_size
from columnar_ingest.paths import key_text
from columnar_ingest.pipeline.entity import RESERVED
from columnar_ingest.raw.source import Match

_IMPORTED = ("ci", "pl", "os", "json", "quote", "urlencode", "parsers", "pipeline", "path", "text")
_SECONDS_APART = 0.25
_FIRST_DAY = "2020-01-01"


def write_pipeline(plan: DraftPlan, oem: str, market: str) -> str:
    """`oem` and `market` must be names that a pipeline takes."""
    code = _Writer(plan, oem, market).file()
    if plan.capture.secrets.within(code):
        raise IngestError("A credential of the capture would be in the draft, so none was written. Try --only.")
    return code


class _Writer:
    def __init__(self, plan: DraftPlan, oem: str, market: str) -> None:
        self._plan, self._oem, self._market = plan, oem, market
        self._module = Module(plan, Namespace.of_python(_IMPORTED))
        self._names = self._module.names
        self._entities = {one: self._names.take(one.name, f"{one.name}_entity") for one in plan.entities}
        self._transforms = {one.collection: self._names.take(f"site_{one.name}") for one in plan.entities}
        self._sources: dict[Planned, str] = {}
        self._constants: dict[str, tuple[str, list[str]]] = {}
        self._cleaners: dict[tuple[Step, ...], str] = {}
        self._blocks: list[list[str]] = []

    def file(self) -> str:
        for one in self._plan.entities:
            source = self._plan.sources[one.collection]
            declared = self._source(source) if source not in self._sources else []
            declared += self._entity(one, self._sources[source])
            self._blocks += [*self._module.preamble, declared]
            self._module.preamble.clear()
        first = min(exchange.at for exchange in self._plan.capture.exchanges).date().isoformat()
        pipeline = Call(
            "ci.Pipeline",
            [self._oem, self._market, [Code(name) for name in self._entities.values()]],
            {"start": first} if first < _FIRST_DAY else {},
        )
        told = comment("Guess: its days are those of UTC. Give the market's own as timezone=.")
        constants = [line for _, written in self._constants.values() for line in written]
        blocks = [constants, *self._blocks, [*told, *lines(pipeline, "pipeline = ")]]
        text = "\n".join([f'"""{self._oem}/{self._market}, drafted from a capture."""', "", *self._imports()])
        for before, block in zip([[""], *blocks], blocks, strict=False):
            is_apart = any(one[0].startswith("def ") for one in (before, block))
            text += "\n" * (2 + is_apart) + "\n".join(block)
        return text + "\n"

    def _imports(self) -> list[str]:
        taken: dict[str, list[str]] = defaultdict(list)
        for entry in sorted(self._module.imports):
            module, _, name = entry.partition(":")
            taken[module] += filter(None, [name])
        ours = [
            f"from {module} import {', '.join(taken.pop(module))}" for module in sorted(taken) if "columnar" in module
        ]
        standard = [f"import {module}" for module, names in taken.items() if not names]
        standard += [f"from {module} import {', '.join(names)}" for module, names in taken.items() if names]
        # A sorter puts this library after Polars in this repository, and before it anywhere else.
        libraries = ["import polars as pl", "", "# isort: split", "import columnar_ingest as ci", *ours]
        return [*standard, *[""] * bool(standard), *libraries]

    def _constant(self, name: str, value: Any) -> Code:
        """One constant for each different value."""
        if repr(value) not in self._constants:
            name = self._names.take(name)
            self._constants[repr(value)] = name, lines(value, f"{name} = ")
        return Code(self._constants[repr(value)][0])

    def _source(self, source: Planned) -> list[str]:
        fetching, collection = source.fetching, source.collection
        assert fetching is not None
        requests = requests_of(source, self._module)
        headers = headers_of(collection, self._module.secrets)
        pace = Call("ci.distributed_throttle", [f"{self._oem}/{self._market}", _SECONDS_APART])
        is_matched = fetching.endpoint.is_needed or isinstance(requests, Code)
        has_id = source.key.paths and not any(path.startswith("$") for path in source.key.paths)
        each = "Guess: it is asked once for each of their rows."
        options = {
            "after": source.suppliers and Commented([Code(self._transforms[one]) for one in source.suppliers], each),
            "matches": _one_or_all([self._declared(rule) for rule in _matches(fetching)]) if is_matched else None,
            "parse": collection.parser
            and self._declared(collection.parser, self._module.use("columnar_ingest", "parsers")),
            "records": collection.path if collection.path != "$" else None,
            **self._paging(source, fetching),
            "record_id": _one_or_all(list(source.key.paths)) if has_id and not _repeats(source) else None,
            "expect": fetching.expect,
            "empty": self._empty(fetching),
            "headers": headers and self._constant("HEADERS", headers),
            "auth": (auth := credentials_of(collection, self._module)) and self._constant("AUTH", auth),
            "throttle": self._constant("THROTTLE", Commented(pace, "Guess: the site bears four requests a second.")),
        }
        if has_varying_headers(collection, self._module.secrets):
            requests = Commented(requests, "Guess: it needs none of the headers that differ from request to request.")
        name = self._sources[source] = self._names.take(f"{source.name}_source")
        given = {option: value for option, value in options.items() if value}
        return lines(Call("ci.Source", [source.name, requests], given), f"{name} = ")

    def _paging(self, source: Planned, fetching: Fetching) -> dict[str, Any]:
        paged, stated = fetching.paged, dict(fetching.stated)
        pager = paged.pager
        if isinstance(pager, Cursor):
            pager = replace(pager, more=stated.pop("more", None))
        remarks = [f"Guess: {paged.guess}."] if paged.guess else []
        remarks += ["The capture does not show the last page."] if not fetching.saw_end and pager else []
        options: dict[str, Any] = {name: self._declared(place) for name, place in stated.items()}
        if fetching.doubts_total:
            options["total"] = Commented(options["total"], "Guess: this counts all records, and not only one page's.")
        if pager:
            if not stated.keys() & {"total", "pages"}:
                remarks.append("No total is stated, so a gap would not show.")
                if _may_count_from_zero(source, paged) and "start=0" not in remarks[0]:
                    remarks.append("If the site counts its pages from 0, say start=0, or the first is never fetched.")
            return {"paging": Commented(self._declared(pager), " ".join(remarks)), **options}
        # An answer that is as long as it may be is then short, and not taken for the whole.
        cap = paged.asked or (max(source.collection.counts.values()) if paged.guess else None)
        if cap and ("total" not in stated or fetching.doubts_total):
            return {
                **options,
                "cap": Commented(cap, " ".join(remarks) or "Guess: it has no pages, and stops at this size."),
            }
        if (fetching.doubts_total or not stated) and (cap := _round_limit(source)):
            why = "Guess: the site cuts its answers at this round number. If they were whole, take this out."
            return {**options, "cap": Commented(cap, why)}
        if not (source.collection.is_lone or stated):
            remarks.append("Guess: one answer has all the records; the capture shows no paging and no total.")
        path = source.collection.path
        return {**options, "records": Commented(path, " ".join(remarks))} if remarks else options

    def _empty(self, fetching: Fetching) -> Any:
        rules = list({repr(rule): rule for rule in fetching.endpoint.empty.values()}.values())
        means = "there are no more pages" if all(isinstance(rule, PastEnd) for rule in rules) else "nothing matches"
        return rules and Commented(
            _one_or_all(list(map(self._declared, rules))), f"Guess: this answer means that {means}."
        )

    def _declared(self, value: Any, module: str = "ci") -> Any:
        """The call that makes one of the library's declarations, without the arguments that have their defaults."""
        if not is_dataclass(value):
            return list(value) if isinstance(value, tuple) else value
        arguments, keywords = [], {}
        for one in fields(value):
            given = getattr(value, one.name)
            if one.default is MISSING and not one.kw_only and one.default_factory is MISSING:
                arguments.append(self._declared(given))
            elif given != one.default and given not in ({}, (), []):
                keywords[one.name] = self._declared(given)
        if isinstance(value, Match) and not keywords:
            return value.url
        return Call(f"{module}.{type(value).__name__}", arguments, keywords)

    def _entity(self, one: Planned, source: str) -> list[str]:
        schema: dict[str, Any] = {column.name: _type(column.reading.dtype) for column in one.columns}
        values = {column.name: self._field(column) for column in one.columns}
        free = Namespace([*RESERVED, *schema])
        links = {one.column(path): other for path, other in one.references.items()}
        for other, value in {other: value for value, other in self._asked_for(one)}.items():
            name = free.take(qualified(other.column(other.key.paths[0]), other.name))
            schema[name], values[name], links[name] = Code("pl.String"), value, other
        key = [one.column(path) for path in one.key.paths]
        if key and one.key.guess and not _is_shared(one):
            # A stock number may be unique only at one dealer, and the capture may show only one.
            key = list(dict.fromkeys([*(name for name, to in links.items() if to.collection in one.suppliers), *key]))
        if not key:
            key = [free.take("record_key")]
            parts = [
                Code(f'pl.col("{column.name}").cast(pl.String).fill_null("")')
                for column in one.columns
                if "*" not in column.path
            ]
            schema[key[0]], values[key[0]] = (
                Code("pl.String"),
                Call("pl.concat_str", parts or [Code('pl.lit("")')], {"separator": "|"}),
            )
        rest = (
            f"{one.left_out:,} more paths are left out; `columnar-ingest fields` lists them."
            if one.left_out > 0
            else None
        )
        options = {
            "fields": Commented(values, rest),
            "records": one.collection.host and one.collection.path,
            "optional": [column.name for column in one.columns if column.is_rare],
        }
        transform = Call(
            "ci.Transform", ["site", Code(source)], {name: value for name, value in options.items() if value}
        )
        keywords: dict[str, Any] = {
            "key": Commented(_one_or_all(key), one.key.guess and f"Guess: {one.key.guess}."),
            "transforms": [Code(self._transforms[one.collection])],
        }
        if links:
            keywords["foreign_keys"] = [self._foreign_key(column, other, schema) for column, other in links.items()]
        return [
            *lines(transform, f"{self._transforms[one.collection]} = "),
            *lines(Call("ci.Entity", [one.name, schema], keywords), f"{self._entities[one]} = "),
        ]

    def _foreign_key(self, column: str, other: Planned, schema: dict[str, Any]) -> Call:
        theirs = other.column(other.key.paths[0])
        keywords: dict[str, Any] = {"on": column if column == theirs else {column: theirs}}
        if f"{other.name}_ref" in schema:
            keywords["name"] = f"linked_{other.name}"
        return Call("ci.ForeignKey", [Code(self._entities[other])], keywords)

    def _asked_for(self, one: Planned) -> Iterator[tuple[Any, Planned]]:
        """The field that gives the id in the request, for records that do not have it and belong to that id alone."""
        if len(one.templates) != 1 or _is_shared(one):
            return
        template = one.templates[0]
        for slot, supplier in template.supplied.items():
            other = next(entity for entity in self._plan.entities if entity.collection is supplier.collection)
            value = self._of_request(slot, template.exchange.parameters[slot], template.exchange.parts)
            if value and other.key.paths == (supplier.path,) and other not in one.references.values():
                yield (
                    Call(self._cleaner(value, "path_segment"), ["$request.url"]) if slot[0] == "path" else value,
                    other,
                )

    def _of_request(self, slot: Slot, sent: Any, parts: dict[str, Any]) -> Any:
        """The path of a slot's value, or for a segment the steps that cut it out of the URL."""
        if slot[0] == "path":
            return (("str.extract", (f"//(?:[^/]*/){{{int(slot[1]) + 1}}}([^/?]*)",)),)
        if slot[0] == "query":
            return f"$request.params{key_text(slot[1])}" if len(slot) == 2 and not isinstance(sent, list) else None
        holder = parts.get("json")
        for step in slot[1:]:
            holder = holder[step] if isinstance(holder, dict | list) else None  # type: ignore[index]
        if holder is None or (isinstance(sent, list) and len(sent) > 1):
            return None
        path = path_of(slot)
        return "$request.json" + (path if path.startswith("[") else f".{path}") + "[0]" * isinstance(sent, list)

    def _field(self, column: Column) -> Any:
        reading = column.reading
        value = Call(self._cleaner(reading.steps, reading.cleaner), [column.path]) if reading.steps else column.path
        return Commented(value, reading.guess and f"Guess: {reading.guess}.")

    def _cleaner(self, steps: tuple[Step, ...], wish: str) -> str:
        """The name of a function that applies those steps to the text at a path."""
        if (known := self._cleaners.get(steps)) is None:
            known = self._cleaners[steps] = self._names.take(wish)
            body = [f"def {known}(path: str) -> pl.Expr:"]
            for number, (method, arguments) in enumerate(steps):
                given = [list(one) if isinstance(one, tuple) else one for one in arguments]
                call = Call(f"{'text' if number else 'ci.path(path)'}.{method}", given)
                body += lines(call, "return " if number == len(steps) - 1 else "text = ", "", INDENT)
            self._module.preamble.append(body)
        return known


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def _may_count_from_zero(source: Planned, paged: Paged) -> bool:
    """A request with no page number would have shown which page is the first."""
    if not (isinstance(paged.pager, PageNumber) and paged.pager.start == 1 and paged.position):
        return False
    return all(paged.position in exchange.parameters for exchange in source.collection.exchanges)


def _round_limit(source: Planned) -> int | None:
    """The length of the longest answers, if a whole list would hardly have it. Many a one has 20 records, by chance."""
    collection = source.collection
    most = max(collection.counts.values())
    longest = {collection.document(one).body for one, count in collection.counts.items() if count == most}
    keys = {repr([row.values.get(path) for path in source.key.paths]) for row in source.rows}
    is_repeated = len(longest) > 1 and len(keys) > most >= 10 and could_be_page_size(most)
    return most if is_repeated or (most >= 100 and most % 50 == 0) else None


def _matches(fetching: Fetching) -> list[Match]:
    """A segment that another collection fills varies, even if the capture has one value of it."""
    filled = {int(slot[1]) + 3 for one in fetching.templates for slot in one.supplied if slot[0] == "path"}
    found = []
    for rule in fetching.endpoint.matches:
        address, mark, query = rule.url.partition("?")
        segments = ("{id}" if number in filled else one for number, one in enumerate(address.split("/")))
        found.append(replace(rule, url="/".join(segments) + mark + query))
    return found


def _repeats(source: Planned) -> bool:
    """Whether one answer lists a key twice, so that keys would count fewer records than there are."""
    keys = [(row.exchange.number, *(str(row.values.get(path)) for path in source.key.paths)) for row in source.rows]
    records = {(row.exchange.number, repr(row.values)) for row in source.rows}
    return len(set(keys)) < len(keys if source.collection.listing.outer else records)


def _is_shared(one: Planned) -> bool:
    """Whether a record comes in answer to several requests."""
    keys = {
        (row.exchange.request.url, row.exchange.request.body, repr([row.values.get(path) for path in one.key.paths]))
        for row in one.rows
    }
    return len({key[2] for key in keys}) < 0.9 * len(keys)


def _type(dtype: pl.DataType) -> Code:
    if isinstance(dtype, pl.Decimal):
        return Code(f"pl.Decimal({dtype.precision}, {dtype.scale})")
    if isinstance(dtype, pl.Datetime):
        return Code('pl.Datetime("us", "UTC")' if dtype.time_zone else 'pl.Datetime("us")')
    return Code(re.sub(r"\b(?=[A-Z])", "pl.", str(dtype)))
