"""Raw to transformed: extract, apply rules, identify, deduplicate."""

from collections.abc import Mapping
from datetime import date
from functools import partial, reduce
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import orjson
import polars as pl
import pyarrow.compute as pc

from columnar_ingest.frames import discrepancies
from columnar_ingest.frames.deduplicate import REPEATED, deduplicate, mark_repeats
from columnar_ingest.frames.extract import Extracted, Extractor, Responses
from columnar_ingest.frames.fields import RECORD, RESPONSE
from columnar_ingest.frames.identity import ID, identify
from columnar_ingest.frames.rules import apply_rules
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.tier import Tier, filled
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.reader.charset import WIDE_BOMS, as_utf8
from columnar_ingest.reader.columns import texts_in
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.kernel import Texts
from columnar_ingest.store.footer import Footer, TierDetails, derived_fingerprint
from columnar_ingest.store.partition import Partition
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_REQUEST_COLUMNS = ["url", "method", "request_body", "context", "fetched_at"]


def refine(pipeline: Pipeline, entity: Entity, transform: Transform, partitions: Partitions, day: date) -> Tier:
    """The transform's entities for a day, with the tables `rejects`, `discrepancies`, `lineage` and `duplicates`."""
    raw_key, extractor = pipeline.raw_key(transform.source), entity.extractors[transform]
    with partitions.open(raw_key, day) as raw:
        extracted = extract_records(extractor, raw)
        origins, raw_footer = raw.read(["url", "query"]), raw.footer
    frame, tables = _fold(entity, transform, extracted, origins)

    # Records that raw has and this tier lacks would read as gone.
    unread = tables["rejects"].filter(kind="document")["response"].n_unique()
    inputs = {raw_key: raw_footer.fingerprint}
    details = TierDetails(
        records=extracted.rows.height,
        filled=filled(frame),
        uncompared=list(entity.uncompared),
        reasons=[f"the records of {unread} of {raw_footer.rows} responses could not be read"] if unread else [],
    )
    declared = (entity.columns, entity.key_groups, transform.records, transform.source.records, transform.where)
    declaration = repr([*map(str, declared), *map(_spelled, (transform.fields, entity.rules_of(transform)))])
    verdict = Verdict.SHORT if unread else raw_footer.verdict
    footer = Footer(verdict, derived_fingerprint(inputs, declaration), inputs, details, rows=frame.height)
    return Tier(frame.lazy(), footer, tables)


def extract_records(extractor: Extractor, raw: Partition) -> Extracted:
    columns = ["body", "status", "records", "headers", *(_REQUEST_COLUMNS if extractor.reads_requests else ())]
    return extractor(partial(_answers, raw, group, first, columns) for group, first in enumerate(raw.first_rows()))


def _spelled(expressions: Mapping[str, object]) -> dict[str, str]:
    return {name: str(expression) for name, expression in expressions.items()}


def _fold(
    entity: Entity, transform: Transform, extracted: Extracted, origins: pl.DataFrame
) -> tuple[pl.DataFrame, dict[str, pl.DataFrame]]:
    fields = list(entity.extractors[transform].schema)
    keys = {name for group in entity.key_groups for name in group}
    ruled, broken = apply_rules(extracted.rows.lazy(), entity.rules_of(transform), protected=keys)
    rows = mark_repeats(identify(ruled, entity.key_groups)).collect(engine="in-memory").lazy()

    places = rows.select(ID, response=RESPONSE, record=RECORD)
    repeats = rows.filter(REPEATED).drop(REPEATED)
    compared = [name for name in fields if name not in entity.uncompared]
    plans = {
        "rejects": pl.concat([extracted.rejects.lazy(), broken])
        .join(places, on=["response", "record"], how="left")
        .with_columns(url=pl.lit(origins["url"]).gather("response"))
        .sort("response", "record", "kind", "field", "reason", "text"),
        "discrepancies": discrepancies.within(repeats, compared, pl.format("response {}, record {}", RESPONSE, RECORD)),
        "lineage": places.with_columns(query=pl.lit(origins["query"].cast(pl.Categorical)).gather("response")),
        "duplicates": repeats.select(ID, RESPONSE, RECORD, *fields),
    }
    frame, *tables = pl.collect_all(
        [deduplicate(rows, fields, entity.key_groups[0]), *plans.values()], engine="in-memory"
    )
    return frame, dict(zip(plans, tables, strict=True))


def _answers(raw: Partition, group: int, first: int, columns: list[str]) -> Responses:
    """The 2xx answers of one row group, whose first row has the number `first`."""
    table = raw.row_group(group, columns)
    numbers = pl.int_range(first, first + table.num_rows, dtype=pl.UInt32, eager=True)
    answered = pc.and_(pc.greater_equal(table["status"], 200), pc.less(table["status"], 300))
    if not pc.all(answered).as_py():
        table, numbers = table.filter(answered), numbers.filter(pl.Series(answered))
    bodies, headers = table["body"], table["headers"]
    texts = texts_in(bodies)
    signs = [pc.match_substring(headers, "charset", ignore_case=True), *(pc.starts_with(bodies, b) for b in WIDE_BOMS)]
    for row in pc.indices_nonzero(reduce(pc.or_kleene, signs)).to_pylist():
        texts.put(row, as_utf8(bodies[row].as_py(), orjson.loads(headers[row].as_py() or "{}").get("content-type"))[0])
    requests = Texts.of(map(_request, table.select(_REQUEST_COLUMNS).to_pylist())) if "url" in columns else None
    return Responses(texts, numbers, numbers.filter(pl.Series(pc.equal(table["records"], 0))), requests)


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
