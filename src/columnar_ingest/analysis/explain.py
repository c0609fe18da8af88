"""`Store.explain`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, datetime
from typing import Any

import polars as pl

from columnar_ingest.analysis.display import Block, Grid, Shown, Span
from columnar_ingest.analysis.history import Entities, require_entities
from columnar_ingest.analysis.selection import Version, one_asset, scan_data, scan_files, select
from columnar_ingest.errors import ConfigurationError, MissingPartitionError, nearest
from columnar_ingest.frames.extract import RECORD, RESPONSE
from columnar_ingest.frames.history import DAY
from columnar_ingest.frames.identity import ID
from columnar_ingest.store import layout
from columnar_ingest.store.layout import Day
from columnar_ingest.store.marks import read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_WIDEST_REQUEST = 300


@dataclass(frozen=True)
class RawResponse:
    """Row number `row` of the raw `asset`, whose file is at `path` in the store."""

    asset: str
    row: int
    method: str
    url: str
    request_body: str | None
    status: int
    fetched_at: datetime
    path: str


@dataclass(frozen=True)
class Claim:
    """What one record of one response said. If it was `rejected`, that is why, and `value` is the text as it came."""

    source: str
    value: Any
    response: RawResponse
    record: int
    rejected: str | None = None


@dataclass(frozen=True)
class FieldOrigin:
    """A field's `value`, the `source` that won, the `response` and `record` that held it, and every other claim."""

    value: Any
    source: str | None
    response: RawResponse | None
    record: int | None
    others: list[Claim]


@dataclass(frozen=True, repr=False)
class Explanation(Shown):
    """Where each field of one entity came from, on one day.

    Attributes:
        asset: The key of the asset that has the entity.
        day: The day.
        verdict: That day's.
        entity_id: The entity.
        fields: Each field's value, with the source and the response that gave it, and what the others said.
        warnings: Sentences on what could not be traced.
    """

    asset: str
    day: date
    verdict: Verdict
    entity_id: str
    fields: dict[str, FieldOrigin]
    warnings: list[str]
    _partitions: Partitions = field(compare=False)

    def body(self, of: str | RawResponse) -> bytes:
        """The stored bytes of a response, or of the one that a field's value came from.

        Args:
            of: The name of a field, or a response found in `fields`.
        """
        if isinstance(of, str) and of not in self.fields:
            raise ConfigurationError(f"{self.asset} has no field {of!r}. {nearest(of, self.fields)}")
        response = self.fields[of].response if isinstance(of, str) else of
        if response is None:
            raise MissingPartitionError(f"No stored response gave {self.entity_id} its {of} on {self.day}.")
        with self._partitions.open_path(response.path) as raw:
            if raw is None:
                raise MissingPartitionError(f"{self._partitions.uri(response.path)} is missing.")
            body: bytes = raw.value(response.row, "body")
        return body

    def summary(self) -> dict[str, Any]:
        """All of it as dictionaries and lists."""
        about = {name: getattr(self, name) for name in ("asset", "day", "verdict", ID, "warnings")}
        return about | {"fields": {name: asdict(origin) for name, origin in self.fields.items()}}

    def _blocks(self) -> Iterator[Block]:
        numbers: dict[RawResponse, int] = {}

        def cited(source: str | None, response: RawResponse | None) -> str | None:
            return f"{source} [{numbers.setdefault(response, len(numbers) + 1)}]" if response else source

        def others(origin: FieldOrigin) -> list[Span]:
            spans = []
            for claim in origin.others:
                said = f"{claim.value!r} was rejected ({claim.rejected})" if claim.rejected else _spelled(claim.value)
                agrees = not claim.rejected and claim.value == origin.value
                text = cited(claim.source, claim.response)
                spans += [Span("; "), Span(f"{text} agrees", "faint") if agrees else Span(f"{text}: {said}", "doubt")]
            return spans[1:]

        yield Span(f"{self.entity_id} in {self.asset} on {self.day} ({self.verdict})", "title")
        yield from (Span(warning, "doubt") for warning in self.warnings)
        rows = [
            (
                name,
                Span("null", "faint") if one.value is None else _spelled(one.value),
                cited(one.source, one.response),
                others(one),
            )
            for name, one in self.fields.items()
        ]
        yield Grid(["field", "value", "from", "others"], rows)
        for response, number in numbers.items():
            request = " ".join(f"{response.method} {response.url} {response.request_body or ''}".split())
            yield Span(f"[{number}] {response.asset}, row {response.row}, fetched {response.fetched_at:%F %T} UTC")
            yield Span(f"    {request[:_WIDEST_REQUEST]}{'…' if len(request) > _WIDEST_REQUEST else ''}", "faint")


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {_spelled(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_spelled, value)) + "]"
    return "null" if value is None else str(value)


def explain(partitions: Partitions, key: str, entity_id: str, day: Day | None) -> Explanation:
    key, days = one_asset(partitions, key)
    asked = select(partitions, key, day)[key]
    require_entities(key)
    found = _last_seen(partitions, key, entity_id, asked[-1:]) or _last_seen(partitions, key, entity_id, asked[:-1])
    if found is None:
        raise _not_found(partitions, key, entity_id, days, asked)
    entities, own = Entities(partitions, key, [found]), pl.col(ID) == entity_id
    row, winners = (frame.filter(own).collect().row(0, named=True) for frame in (entities.rows, entities.winners))
    claims: dict[str, list[Claim]] = {name: [] for name in entities.fields}
    for source in (name for name, stored in entities.sources.items() if stored):
        for name, claim in _claims(partitions, entities, source, found, entity_id):
            claims.setdefault(name, []).append(claim)
    warnings = [
        f"{source} was rebuilt after this day was, so what it said is not known. Rebuild the day with --from-raw."
        for source in entities.rebuilt(found)
    ]
    if (mark := read_marks(partitions, layout.pipeline_of(key)).get(found)) and mark.is_bad:
        warnings.append(f"This day is {mark}")
    if found != asked[-1]:
        warnings.append(f"This is the last day that has it; the latest day is {asked[-1]}.")
    fields = {}
    for name in entities.fields:
        group = next((group for group in entities.together if name in group), [name])
        agreeing = [claim for one in group for claim in claims.get(one, ()) if claim.value == row.get(one)]
        fields[name] = _origin(row[name], winners[name], claims[name], agreeing)
    return Explanation(key, found, entities.versions[found].footer.verdict, entity_id, fields, warnings, partitions)


def _origin(value: Any, winner: str | None, claims: list[Claim], agreeing: list[Claim]) -> FieldOrigin:
    """`agreeing` has the claims that give this field, or one that belongs together with it, the value that it has."""
    own = [claim for claim in reversed(claims) if claim.source == winner and not claim.rejected]
    # The last record wins, except that a key, or fields that belong together, come from a record that has them all.
    support = Counter((claim.response, claim.record) for claim in agreeing if claim.source == winner)
    won = max(own, key=lambda claim: (claim.value == value, support[claim.response, claim.record]), default=None)
    others = [claim for claim in claims if claim is not won]
    return FieldOrigin(value, winner, won.response if won else None, won.record if won else None, others)


def _claims(
    partitions: Partitions, entities: Entities, source: str, day: date, entity_id: str
) -> Iterator[tuple[str, Claim]]:
    """Every value that the source's records of the entity gave, in raw order, and then those that were rejected."""
    own = pl.col(ID).is_in(entities.own_ids(source, entity_id))
    said = {row.pop(ID): row for row in entities.own_rows(source).filter(own).drop(DAY).collect().to_dicts()}
    if not said:
        return
    lineage, repeats, rejects = pl.collect_all(
        entities.table(source, name, day).filter(own) for name in ("lineage", "duplicates", "rejects")
    )
    responses = _responses(partitions, entities.sources[source][day], lineage["response"].to_list())
    repeated = {(row.pop(RESPONSE), row.pop(RECORD)): row for row in repeats.drop(ID, DAY).to_dicts()}
    for response, record, own_id in lineage.select("response", "record", ID).sort(pl.all()).iter_rows():
        for name, value in repeated.get((response, record), said[own_id]).items():
            if value is not None:
                yield name, Claim(source, value, responses[response], record)
    for row in rejects.drop_nulls("field").to_dicts():
        # A leaf of a struct, such as `options.price`, is told with its column.
        name = max((one for one in entities.fields if f"{row['field']}.".startswith(f"{one}.")), key=len, default="")
        leaf = row["field"].removeprefix(name).removeprefix(".")
        reason = f"{leaf}: {row['reason']}" if leaf else row["reason"]
        yield name, Claim(source, row["text"], responses[row["response"]], row["record"], reason)


def _responses(partitions: Partitions, source: Version, numbers: Sequence[int]) -> dict[int, RawResponse]:
    """From the version of raw that the source was made from, which may have been superseded since."""
    [(key, fingerprint)] = source.footer.inputs.items()
    if not source.footer.tier.remembered:
        return _rows(partitions, key, source.day, fingerprint, numbers)
    places = partitions.table(source.key, source.day, source.footer, "responses")[sorted(set(numbers))]
    found: dict[int, RawResponse] = {}
    for day, version, responses, rows in places.group_by("day", "version").agg("response", "row").iter_rows():
        stored = _rows(partitions, key, day, version, rows)
        found |= {number: stored[row] for number, row in zip(responses, rows, strict=True)}
    return found


def _rows(
    partitions: Partitions, key: str, day: date, fingerprint: str, numbers: Sequence[int]
) -> dict[int, RawResponse]:
    current = partitions.footer(key, day)
    path = layout.data_path(key, day)
    if not current or current.fingerprint != fingerprint:
        path = layout.table_path(key, day, fingerprint, layout.DATA)
    rows = scan_files(partitions, {path: day}).select("method", "url", "request_body", "status", "fetched_at")
    wanted = rows.with_row_index("row").filter(pl.col("row").is_in(numbers)).collect()
    return {row["row"]: RawResponse(key, path=path, **row) for row in wanted.to_dicts()}


def _last_seen(partitions: Partitions, key: str, entity_id: str, days: Sequence[date]) -> date | None:
    if not days:
        return None
    found: date | None = (
        scan_data(partitions, key, days).filter(entity_id=entity_id).select(pl.max(DAY)).collect().item()
    )
    return found


def _not_found(
    partitions: Partitions, key: str, entity_id: str, days: Sequence[date], asked: Sequence[date]
) -> MissingPartitionError:
    alike = pl.col(ID).str.to_lowercase().str.contains(entity_id.strip().lower(), literal=True)
    near = scan_data(partitions, key, days).filter(alike).select(ID, DAY).collect()
    if not (seen := near.filter(entity_id=entity_id)[DAY].to_list()):
        hint = f" Did you mean {near[ID][-1]!r}?" if near.height else ""
        return MissingPartitionError(f"{key} has no entity {entity_id!r} on any day.{hint}")
    return MissingPartitionError(
        f"{key} has no entity {entity_id!r} on {asked[-1]}. It was first seen on {min(seen)} and last on {max(seen)}."
    )
