"""How the later tiers are made.

`refine` takes raw to transformed: extract, apply rules, identify, deduplicate. `consolidate` takes transformed to
consolidated: merge by priority, resolve foreign keys.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import partial, reduce
from itertools import zip_longest
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import orjson
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from columnar_ingest.errors import BlockedError, StoreError
from columnar_ingest.fingerprint import fingerprint
from columnar_ingest.frames.compare import conflicts_within
from columnar_ingest.frames.extract import RECORD, RESPONSE, Extracted, Extractor, Responses, apply_rules
from columnar_ingest.frames.identity import ID, REPEATED, deduplicate, id_order, identify, mark_repeats
from columnar_ingest.frames.merge import SideBySide, align, count_references, merge, resolve_references, side_by_side
from columnar_ingest.frames.rereads import distinct_rejects, readings, reread_rows
from columnar_ingest.frames.structs import having
from columnar_ingest.frames.unmatched import unmatched
from columnar_ingest.pipeline.checks import measure_overlaps
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.remembered import RememberedRaw
from columnar_ingest.raw.commit import Row
from columnar_ingest.raw.documents import document_of
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.charset import WIDE_BOMS, as_utf8
from columnar_ingest.reader.columns import texts_in
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.kernel import Texts
from columnar_ingest.store.footer import Footer, TierDetails, derived_fingerprint
from columnar_ingest.store.partitions import Partition, Partitions
from columnar_ingest.store.schemas import RAW
from columnar_ingest.verdict import Verdict

Joined = tuple[SideBySide, pl.DataFrame]
Raw = Partition | RememberedRaw

_REQUEST_COLUMNS = ["url", "method", "request_body", "context", "fetched_at"]

_REFERENCES = pl.Schema({"column": pl.String, "key": pl.String, "references": pl.UInt32, "matches": pl.UInt32})


@dataclass(frozen=True)
class Tier:
    """`tables` are the side tables of a tier that was just built; reading leaves them in the store."""

    frame: pl.LazyFrame
    footer: Footer
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)

    @classmethod
    def read(cls, partitions: Partitions, key: str, day: date) -> "Tier":
        with partitions.open(key, day) as partition:
            return cls(partition.scan(), partition.footer)

    def write(self, partitions: Partitions, key: str, day: date) -> None:
        with partitions.draft(key, day) as draft:
            draft.frame(self.frame)
            for name, table in self.tables.items():
                draft.frame(table, name)
            draft.overwrite(self.footer)


def filled(frame: pl.DataFrame) -> dict[str, int]:
    """The number of rows that have a value in each column, and in each leaf of a struct."""
    leaves = [has.sum().alias(leaf) for one in frame for leaf, has in having(one.name, pl.col(one.name), one.dtype)]
    return {column.name: column.count() for column in frame} | (
        frame.select(leaves).row(0, named=True) if leaves else {}
    )


def refine(pipeline: Pipeline, entity: Entity, transform: Transform, partitions: Partitions, day: date) -> Tier:
    """The transform's entities for a day, with the tables `rejects`, `discrepancies`, `lineage` and `duplicates`."""
    raw_key, extractor = pipeline.raw_key(transform.source), entity.extractors[transform]
    with partitions.open(raw_key, day) as own:
        remembered = RememberedRaw(partitions, raw_key, day, own.footer) if own.footer.raw.remember else None
        raw: Raw = remembered or own
        extracted = extract_records(extractor, raw, transform.source)
        if remembered:
            extracted = remembered.narrow(extracted, entity.key_groups[0], f"The transform {transform.name!r}")
        frame, tables = _fold(entity, transform, extracted, raw, partial(_readings, partitions, raw_key, day, raw))
        absent, raw_footer = _unmatched(transform, extractor, extracted, raw), raw.footer

    # Records that raw has and this tier lacks would read as gone.
    unread = tables["rejects"].filter(kind="document")["response"].n_unique()
    read = remembered.responses.height if remembered else raw_footer.rows
    reasons = [f"the records of {unread} of {read} responses could not be read"] if unread else []
    inputs, versions = {raw_key: raw_footer.fingerprint}, remembered.versions if remembered else {}
    if remembered:
        tables["responses"] = remembered.responses
        reasons += [f"the answers of {one} are no longer in raw" for one in remembered.lost]
    details = TierDetails(
        records=extracted.rows.height,
        filled=filled(frame),
        uncompared=list(entity.uncompared),
        together=entity.together_groups,
        max_drift=entity.max_drift,
        unmatched=absent,
        remembered=versions,
        reasons=reasons,
    )
    declared = (_shape(entity), transform.records, transform.source.records, transform.where, transform.optional)
    parser = [transform.source.parse] if transform.source.parse else []
    declaration = fingerprint([declared, dict(transform.fields), entity.rules_of(transform), *parser])
    verdict = Verdict.SHORT if reasons else raw_footer.verdict
    footer = Footer(verdict, derived_fingerprint(inputs | versions, declaration), inputs, details, rows=frame.height)
    return Tier(frame.lazy(), footer, tables)


def extract_records(extractor: Extractor, raw: Raw, source: Source | None = None) -> Extracted:
    """Without its `source`, each body is taken for JSON."""
    return extractor(_batches(extractor, raw, source))


def _batches(extractor: Extractor, raw: Raw, source: Source | None) -> Iterator[Callable[[], Responses]]:
    columns = ["body", "status", "records", "headers", *(_REQUEST_COLUMNS if extractor.reads_requests else ())]
    read = None
    if source and (source.parse or raw.footer.raw.table):
        columns, read = RAW.names, partial(document_of, source, records=extractor.records)
    return (partial(_answers, raw, group, first, columns, read) for group, first in enumerate(raw.first_rows()))


def _unmatched(transform: Transform, extractor: Extractor, extracted: Extracted, raw: Raw) -> list[dict[str, Any]]:
    """The paths that no record has, with the fields that read them. Raw is read again only if a path gave nothing."""
    excused = {path for name in transform.optional for path in extractor.paths.get(name, [name])}
    silent = {text: one for text, one in extractor.wanted.items() if text not in extracted.heard | excused}
    batches = (batch() for batch in _batches(extractor, raw, transform.source))
    responses = (pair for one in batches for pair in zip_longest(one.bodies, one.requests or (), fillvalue=b""))
    found = []
    for one in unmatched(extractor.records, silent, extractor.wanted.values(), responses):
        fields = [name for name, paths in extractor.paths.items() if one.path in paths]
        alone = [name for name in fields if extracted.heard.isdisjoint(extractor.paths[name])]
        found.append(vars(one) | {"fields": fields, "only_path_of": alone})
    return found


def _readings(partitions: Partitions, key: str, day: date, raw: Raw) -> pl.DataFrame:
    with partitions.open_table(key, day, raw.footer, "queries") as queries:
        places = raw.read(["query", "run", "pass", "page", "url", "request_body"])
        return readings(places, queries.read(["query", "parent", "planned"]))


def _shape(entity: Entity) -> list[object]:
    """What both tiers' rows and tables depend on."""
    return [
        dict(entity.columns),
        entity.key_groups,
        entity.together_groups,
        sorted(entity.uncompared),
        entity.max_drift,
    ]


def _fold(
    entity: Entity, transform: Transform, extracted: Extracted, raw: Raw, read: Callable[[], pl.DataFrame]
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    fields = list(entity.extractors[transform].schema)
    keys = {name for group in entity.key_groups for name in group}
    ruled, broken = apply_rules(extracted.rows.lazy(), entity.rules_of(transform), protected=keys)
    marked = mark_repeats(identify(ruled, entity.key_groups)).collect(engine="in-memory")
    rejects = pl.concat([extracted.rejects.lazy(), broken]).collect(engine="in-memory")
    responses = read() if rejects.height or marked[ID].has_nulls() else None
    if responses is not None and marked[ID].has_nulls():
        again = reread_rows(marked.filter(pl.col(ID).is_null()), fields, responses)
        marked = marked.join(again, on=[RESPONSE, RECORD], how="anti", maintain_order="left")
        rejects = rejects.join(again, left_on=["response", "record"], right_on=[RESPONSE, RECORD], how="anti")

    rows, origins = marked.lazy(), raw.read(["url", "query"])
    places = rows.select(ID, response=RESPONSE, record=RECORD)
    repeats = rows.filter(REPEATED).drop(REPEATED)
    compared = [name for name in fields if name not in entity.uncompared]
    plans = {
        "rejects": rejects.lazy()
        .join(
            places.filter(pl.col("response").is_in(rejects["response"].unique().implode())),
            on=["response", "record"],
            how="left",
        )
        .with_columns(url=pl.lit(origins["url"]).gather("response"))
        .sort("response", "record", "kind", "field", "reason", "text"),
        "discrepancies": conflicts_within(repeats, compared, pl.format("response {}, record {}", RESPONSE, RECORD)),
        "lineage": places.with_columns(query=pl.lit(origins["query"].cast(pl.Categorical)).gather("response")),
        "duplicates": repeats.select(ID, RESPONSE, RECORD, *fields),
    }
    entities = deduplicate(rows, fields, entity.key_groups[0], entity.together_groups)
    frame, *collected = pl.collect_all([entities, *plans.values()], engine="in-memory")
    tables = dict(zip(plans, collected, strict=True))
    if responses is not None:
        tables["rejects"] = distinct_rejects(tables["rejects"], responses)
    return frame, tables


def _answers(raw: Raw, group: int, first: int, columns: list[str], read: Callable[[Row], bytes] | None) -> Responses:
    """The 2xx answers of one row group, whose first row has the number `first`. `read` makes JSON of a row."""
    table = raw.row_group(group, columns)
    numbers = pl.int_range(first, first + table.num_rows, dtype=pl.UInt32, eager=True)
    answered = pc.and_(pc.greater_equal(table["status"], 200), pc.less(table["status"], 300))
    if not pc.all(answered).as_py():
        table, numbers = table.filter(answered), numbers.filter(pl.Series(answered))
    texts = Texts.of(map(read, table.to_pylist())) if read else _in_utf8(table["body"], table["headers"])
    requests = Texts.of(map(_request, table.select(_REQUEST_COLUMNS).to_pylist())) if "url" in columns else None
    return Responses(texts, numbers, numbers.filter(pl.Series(pc.equal(table["records"], 0))), requests)


def _in_utf8(bodies: pa.ChunkedArray, headers: pa.ChunkedArray) -> Texts:
    texts = texts_in(bodies)
    signs = [pc.match_substring(headers, "charset", ignore_case=True), *(pc.starts_with(bodies, b) for b in WIDE_BOMS)]
    for row in pc.indices_nonzero(reduce(pc.or_kleene, signs)).to_pylist():
        texts.put(row, as_utf8(bodies[row].as_py(), orjson.loads(headers[row].as_py() or "{}").get("content-type"))[0])
    return texts


def _request(row: dict[str, Any]) -> bytes:
    """What a path that starts at `$request` sees."""
    sent, fault = read_document((row["request_body"] or "null").encode())
    return orjson.dumps(
        {
            "url": row["url"],
            "method": row["method"],
            "params": dict(parse_qsl(urlsplit(row["url"]).query, keep_blank_values=True)),
            "json": None if fault else orjson.Fragment(sent.body[sent.start : sent.end]),
            "context": orjson.Fragment(row["context"] or "null"),
            "fetched_at": row["fetched_at"],
        }
    )


def join_sources(entity: Entity, tiers: Mapping[Transform, Tier], *, only: Iterable[str] | None = None) -> Joined:
    """The sources joined, with all their fields or `only` some, and the ids that joining them changed."""
    frames = {}
    for transform in entity.transforms:
        frame = tiers[transform].frame
        if frame.collect_schema() != pl.Schema({ID: pl.String(), **entity.extractors[transform].schema}):
            raise StoreError(
                f"{transform.name}_{entity.name} was built with other columns than are declared now. "
                "Rebuild the day with --from-raw."
            )
        frames[transform.name] = frame
    aligned, aliases = align(frames, entity.key_groups, entity.together_groups)
    if only is not None:
        kept = pl.selectors.by_name(ID, *only, require_all=False)
        aligned = {name: frame.select(kept) for name, frame in aligned.items()}
    return side_by_side(aligned), aliases.collect()


def consolidate(
    pipeline: Pipeline,
    entity: Entity,
    tiers: Mapping[Transform, Tier],
    targets: Mapping[Entity, Tier],
    joined: SideBySide,
    aliases: pl.DataFrame,
) -> Tier:
    """The entity's day, with the tables `winners`, `aliases` and `unresolved`.

    Raises `BlockedError` if one of its blocking overlaps fails.
    """
    require_overlap(entity, joined)
    frame, winners = _merged(entity, joined)

    rows, tallies = frame.lazy(), [pl.LazyFrame(schema=_REFERENCES)]
    for key in entity.foreign_keys:
        target = targets[key.entity].frame
        rows = resolve_references(rows, target, key.pairs, key.column)
        tallies.append(
            count_references(frame.lazy(), target, key.pairs).select(pl.lit(key.column).alias("column"), pl.all())
        )
    frame, tally = pl.collect_all([rows, pl.concat(tallies)], engine="in-memory")

    sources = {one.name: pipeline.transformed_key(entity, one) for one in entity.transforms}
    inputs = {sources[one.name]: tiers[one].footer.fingerprint for one in entity.transforms}
    inputs |= {pipeline.consolidated_key(target): tier.footer.fingerprint for target, tier in targets.items()}
    details = TierDetails(
        sources=sources,
        timezone=pipeline.timezone,
        fetched=pipeline.scheduled,
        filled=filled(frame),
        uncompared=list(entity.uncompared),
        together=entity.together_groups,
        max_drift=entity.max_drift,
        references={
            key.column: int(tally.filter(column=key.column)["references"].sum()) for key in entity.foreign_keys
        },
    )
    keys = [(key.column, key.pairs) for key in entity.foreign_keys]
    checks = [(one.name, one.condition, one.blocking) for one in entity.checks]
    declaration = fingerprint([_shape(entity), list(sources), keys, *checks])
    verdict = Verdict.worst(tier.footer.verdict for tier in tiers.values())
    footer = Footer(verdict, derived_fingerprint(inputs, declaration), inputs, details, rows=frame.height)
    tables = {"winners": winners, "aliases": aliases, "unresolved": tally.filter(pl.col("matches") != 1)}
    return Tier(frame.lazy(), footer, tables)


def require_overlap(entity: Entity, joined: SideBySide) -> None:
    if blocking := [pair for pair in entity.overlaps if pair.blocking]:
        result = measure_overlaps(blocking, joined)
        if not result.passed:
            raise BlockedError(f"The blocking overlap of {entity.name} failed: {result.summary}.")


def _merged(entity: Entity, joined: SideBySide) -> list[pl.DataFrame]:
    plans = merge(joined, entity.columns, entity.together_groups, entity.key_groups[0])
    order, *frames = pl.collect_all([joined.wide.select(id_order()), *plans], engine="in-memory")
    return [frame[order.to_series()] for frame in frames]
