"""Raw to transformed: extract, apply rules, identify, deduplicate."""

from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import orjson
import polars as pl
import pyarrow as pa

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
from columnar_ingest.store.footer import Footer, derived_fingerprint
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
    details = {
        "records": extracted.rows.height,
        "filled": filled(frame),
        "uncompared": list(entity.uncompared),
        "reasons": [f"the records of {unread} of {raw_footer.rows} responses could not be read"] if unread else [],
    }
    declared = (entity.columns, entity.key_groups, transform.records, transform.source.records, transform.where)
    declaration = repr([*map(str, declared), *map(_spelled, (transform.fields, entity.rules_of(transform)))])
    verdict = Verdict.SHORT if unread else raw_footer.verdict
    footer = Footer(verdict, derived_fingerprint(inputs, declaration), inputs, details, rows=frame.height)
    return Tier(frame.lazy(), footer, tables)


def extract_records(extractor: Extractor, raw: Partition) -> Extracted:
    return extractor(_responses(raw, with_requests=extractor.reads_requests))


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


def _responses(raw: Partition, *, with_requests: bool) -> Iterator[Responses]:
    """Each row group's 2xx answers. The next one is decompressed while this one is decoded."""
    groups = raw.row_groups(["body", "status", "records", *(_REQUEST_COLUMNS if with_requests else ())])
    first = 0
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, groups, None)
        while (group := coming.result()) is not None:
            coming = reader.submit(next, groups, None)
            yield _answers(group, first, with_requests=with_requests)
            first += group.num_rows


def _answers(group: pa.Table, first: int, *, with_requests: bool) -> Responses:
    described = enumerate(group.drop_columns("body").to_pylist(), first)
    rows, bodies = [(number, row) for number, row in described if 200 <= row["status"] < 300], group["body"]
    return Responses(
        bodies=(bodies[number - first].as_py() for number, _ in rows),
        numbers=[number for number, _ in rows],
        may_be_empty=[row["records"] == 0 for _, row in rows],
        requests=[_request(row) for _, row in rows] if with_requests else (),
    )


def _request(row: dict[str, Any]) -> bytes:
    """What a path that starts at `$request` sees."""
    try:
        sent = orjson.loads(row["request_body"] or "null")
    except orjson.JSONDecodeError:
        sent = None
    return orjson.dumps(
        {
            "url": row["url"],
            "method": row["method"],
            "params": dict(parse_qsl(urlsplit(row["url"]).query, keep_blank_values=True)),
            "json": sent,
            "context": orjson.Fragment(row["context"] or "null"),
            "fetched_at": row["fetched_at"],
        }
    )
