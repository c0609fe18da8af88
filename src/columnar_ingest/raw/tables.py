"""Storing the rows of an old table as a source's day. Nothing in them can be judged, so only a person can vouch."""

import hashlib
from array import array
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime
from typing import Any
from urllib.parse import quote

from columnar_ingest.errors import ConflictError, InputError
from columnar_ingest.http.judge import Evidence, Judgement, count_distinct, judge
from columnar_ingest.http.models import Response
from columnar_ingest.http.queries import QueryResult
from columnar_ingest.raw.commit import raw_row
from columnar_ingest.raw.day import ROW, Plan, RawDay, publish, run_id
from columnar_ingest.raw.documents import TABLE, holding
from columnar_ingest.raw.journal import Journal, open_spool
from columnar_ingest.raw.rebuild import rebuild
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.document import read_document
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

UNVOUCHED = "it was imported from a table, which cannot show that it is whole"
VOUCHED = "it was imported from a table, and a person vouched that it is complete"
_PAGE = 1000

Tables = Sequence[tuple[str, Sequence[dict[str, Any]]]]


def land_table(
    source: Source, tables: Tables, partitions: Partitions, key: str, day: date, *, complete: bool, replace: bool
) -> bool:
    """Store each file's name and records, and return whether that changed the day.

    A day that has other records is an `InputError`, unless it is to be replaced. It then stays as a superseded version.
    """
    with open_spool(partitions.blobs) as spool:
        raw = RawDay(spool)
        digest = _fill(raw, source, tables, complete=complete)
        journal = Journal(partitions.blobs, key, day)
        if journal.segments:  # what an interrupted fetch got is part of the day too
            rebuild(source, partitions, key, day, inputs={})
        while True:
            stored = partitions.footer(key, day)
            if stored and not replace and stored.raw.table == digest:
                if stored.raw.vouched or not complete:
                    return False
            elif stored and not replace and (stored.rows or stored.raw.refused):
                raise InputError(
                    f"{key} already has {day} ({stored.verdict}, {stored.raw.distinct:,} records), and is left as it "
                    "was. Give --replace to put the table in its place."
                )
            with suppress(ConflictError):
                publish(raw, source, partitions, key, day, replacing=stored)
                return True


def leave_vacant(source: Source, partitions: Partitions, key: str, day: date) -> None:
    """As after a capture, a source that the import has nothing for is `unknown`, and not a fetch that failed."""
    if not (partitions.footer(key, day) or Journal(partitions.blobs, key, day).segments):
        with open_spool(partitions.blobs) as spool, suppress(ConflictError):
            publish(RawDay(spool), source, partitions, key, day, replacing=None)


def _fill(raw: RawDay, source: Source, tables: Tables, *, complete: bool) -> str:
    """Returns a hash of the content."""
    now, digest, ids = datetime.now(UTC), hashlib.sha256(), array("q")
    run, context = run_id(now, imported=True), {"records": source.records}
    pages = [(name, rows[at : at + _PAGE], at) for name, rows in tables for at in range(0, len(rows) or 1, _PAGE)]
    for number, (name, records, start) in enumerate(pages):
        body = holding(records, source.records)
        digest.update(body)
        ids.extend(read_document(body)[0].ids(source.records, source.id_paths).hashes)
        url = f"file:{quote(name, errors='replace')}?from_row={start + 1}"
        response = Response(url=url, method="IMPORT", body=body, fetched_at=now)
        raw.add(
            ROW,
            (1, number),
            raw_row(response, query=TABLE, records=len(records), context=context, run=run, page=number),
        )
    verdict = judge(Evidence(parts=[Judgement(Verdict.COMPLETE)]) if complete else Evidence(doubts=[UNVOUCHED]))
    result = QueryResult(
        TABLE,
        f"sha256:{digest.hexdigest()}",
        verdict.verdict,
        verdict.reasons,
        notes=(VOUCHED,) if complete else (),
        received=len(ids),
        distinct=count_distinct(ids),
        passes=1,
    )
    raw.settle(result, run)
    raw.plan = Plan(roots=(TABLE,))
    return result.request
