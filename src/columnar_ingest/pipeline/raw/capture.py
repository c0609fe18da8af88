"""Importing HAR captures into the raw tier."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from pathlib import Path

from columnar_ingest.errors import ConflictError, InputError
from columnar_ingest.http.limits import Limits
from columnar_ingest.pipeline.raw.filing import Filing
from columnar_ingest.pipeline.raw.har import read_har
from columnar_ingest.pipeline.raw.ledger import Ledger, Plan
from columnar_ingest.pipeline.raw.publish import publish
from columnar_ingest.pipeline.raw.spool import open_spool
from columnar_ingest.pipeline.raw.stored import StoredJudge
from columnar_ingest.pipeline.source import Source
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


@dataclass(frozen=True)
class ImportReport:
    """`entries` counts those filed under each key, and `skipped` those that carry no data, by reason.

    `samples` are a few addresses of the `unmatched` entries. `kept` are the keys whose raw was left as it was.
    `span` is when the first and the last of the filed entries were captured.
    """

    entries: dict[str, int]
    unmatched: int
    samples: list[str]
    skipped: dict[str, int]
    footers: dict[str, Footer]
    kept: list[str]
    span: tuple[datetime, ...]


def import_capture(
    targets: Mapping[str, Source], files: Sequence[Path], partitions: Partitions, day: date
) -> ImportReport:
    """Add the entries of `files` to the raw of the sources in `targets`, which is by raw key.

    Every file is read to its end before anything is written, so a bad one changes nothing. Nor is anything written
    for a pipeline that has no entry at all; if none has, that is an `InputError`.
    """
    with open_spool(partitions.blobs) as spool:
        filing = Filing(targets, spool)
        for file in files:
            filing.add(read_har(Path(file), _widest([source.limits or Limits() for source in targets.values()])))
        samples = [address for address, _ in filing.unmatched.most_common(5)]
        fed = {_pipeline_of(key) for key, count in filing.entries.items() if count}
        if not fed:
            raise _nothing_matched(files, filing, samples)
        merged = {
            key: _merge(source, filing.ledgers[key], partitions, key, day)
            for key, source in targets.items()
            if _pipeline_of(key) in fed
        }
    return ImportReport(
        entries=filing.entries,
        unmatched=filing.unmatched.total(),
        samples=samples,
        skipped=dict(filing.skipped),
        footers={key: footer for key, (footer, _) in merged.items()},
        kept=[key for key, (_, written) in merged.items() if not written],
        span=filing.span,
    )


def _merge(source: Source, captured: Ledger, partitions: Partitions, key: str, day: date) -> tuple[Footer, bool]:
    while True:
        stored = partitions.footer(key, day)
        # A capture could only put cars back that the complete fetch knows to be gone.
        if stored and (stored.verdict is Verdict.COMPLETE or not captured.attempts):
            return stored, False
        ledger = Ledger(captured.spool)
        stored = ledger.load(partitions, key, day) if stored else None
        queries = ledger.absorb(captured)
        if stored and not queries:
            return stored, False
        StoredJudge(source, ledger).judge_all()
        roots = tuple(dict.fromkeys([*ledger.plan.roots, *queries]))
        ledger.plan = replace(ledger.plan if ledger.plan.run else Plan(), roots=roots)
        with suppress(ConflictError):
            return publish(ledger, source, partitions, key, day, replacing=stored), True


def _pipeline_of(key: str) -> str:
    return key.rpartition("/raw/")[0]


def _nothing_matched(files: Sequence[Path], filing: Filing, samples: list[str]) -> InputError:
    count = filing.unmatched.total() + filing.skipped.total()
    found = f" Of its {count:,} entries, the commonest are: {'; '.join(samples)}." if samples else ""
    return InputError(
        f"No entry of {', '.join(map(str, files))} belongs to any source, so nothing was written.{found} "
        "Check that the capture is of this maker, or give the source matches=."
    )


def _widest(limits: list[Limits]) -> Limits:
    return Limits(**{name: max(getattr(each, name) for each in [Limits(), *limits]) for name in vars(Limits())})
