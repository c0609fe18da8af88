"""What is kept beside the data, as lazy frames that start with `asset` and `day`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date

import polars as pl

from columnar_ingest.analysis.selection import (
    Days,
    Keys,
    Listing,
    Version,
    below,
    places,
    scan_alike,
    select,
    table_files,
    versions,
)
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.frames.compare import DISCREPANCIES
from columnar_ingest.frames.extract import REJECTS
from columnar_ingest.frames.history import DAY
from columnar_ingest.frames.identity import ID
from columnar_ingest.pipeline.checks import cross_source_discrepancies
from columnar_ingest.store import layout
from columnar_ingest.store.layout import RAW, TIERS, TRANSFORMED, tier_of
from columnar_ingest.store.marks import read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.schemas import ATTEMPTS, CHECKS

_PARTITIONS = pl.Schema(
    {
        "asset": pl.String(),
        DAY: pl.Date(),
        "rows": pl.Int64(),
        "verdict": pl.String(),
        "reasons": pl.List(pl.String),
        "written_at": pl.Datetime("us", "UTC"),
        "mark": pl.String(),
        "mark_reason": pl.String(),
    }
)
_REJECTS = pl.Schema({ID: pl.String(), **REJECTS, "url": pl.String()})


def summaries(partitions: Partitions, found: Sequence[Version]) -> pl.LazyFrame:
    marks = {
        (name, day): (mark.kind, mark.reason or None)
        for name in {layout.pipeline_of(one.key) for one in found if tier_of(one.key)}
        for day, mark in read_marks(partitions, name).items()
    }
    rows = [
        (one.key, one.day, footer.rows, str(footer.verdict), footer.details.reasons, footer.written_at, *mark)
        for one in found
        for footer, mark in [(one.footer, marks.get((layout.pipeline_of(one.key), one.day), (None, None)))]
    ]
    return pl.LazyFrame(rows, _PARTITIONS, orient="row")


def checks(partitions: Partitions, found: Iterable[Version]) -> pl.LazyFrame:
    """The results that were found on these versions, and not on one that they replaced."""
    frames = [pl.LazyFrame(schema=CHECKS)]
    for key, own in _by_key(found).items():
        folders = {layout.checks_folder(key, one.day): one.day for one in own}
        stored = _stored(partitions, own)
        files = {path: folders[folder] for path in stored if (folder := path.rpartition("/")[0]) in folders}
        current = pl.col("fingerprint").is_in([one.footer.fingerprint for one in own])
        frames.append(scan_alike(partitions, files, CHECKS).filter(current))
    return pl.concat(frames).drop("fingerprint")


def attempts(partitions: Partitions, keys: Keys | None, day: Days) -> pl.LazyFrame:
    schema = pl.DataFrame(ATTEMPTS.empty_table()).schema
    return _side_table(partitions, _of_tier(partitions, keys, day, RAW), "attempts", schema)


def rejects(partitions: Partitions, keys: Keys | None, day: Days) -> pl.LazyFrame:
    return _side_table(partitions, _of_tier(partitions, keys, day, TRANSFORMED), "rejects", _REJECTS)


def discrepancies(partitions: Partitions, keys: Keys | None, day: Days) -> pl.LazyFrame:
    found = _of_tier(partitions, keys, day, TRANSFORMED)
    return pl.concat(
        _side_table(partitions, found, table, DISCREPANCIES).with_columns(between=pl.lit(between))
        for between, table in (("sources", cross_source_discrepancies.name), ("records", "discrepancies"))
    )


def _side_table(partitions: Partitions, found: Iterable[Version], name: str, schema: pl.Schema) -> pl.LazyFrame:
    def labelled(key: str, files: Mapping[str, date]) -> pl.LazyFrame:
        return scan_alike(partitions, files, schema).with_columns(asset=pl.lit(key)).select("asset", DAY, *schema)

    frames = []
    for key, own in _by_key(found).items():
        stored = set(_stored(partitions, own))
        frames.append(labelled(key, {path: day for path, day in table_files(own, name).items() if path in stored}))
    return pl.concat(frames or [labelled("", {})])


def _stored(partitions: Partitions, own: list[Version]) -> list[str]:
    """The side files of one asset, from the first of these days to the last."""
    return partitions.blobs.list(f"{layout.META}/{own[0].key}", layout.day_names(one.day for one in own))


def _by_key(found: Iterable[Version]) -> dict[str, list[Version]]:
    grouped: dict[str, list[Version]] = {}
    for version in found:
        grouped.setdefault(version.key, []).append(version)
    return grouped


def _of_tier(partitions: Partitions, keys: Keys | None, day: Days, tier: str) -> list[Version]:
    """The selected partitions of `tier`. An asset of a later tier stands for those that it was made from."""

    def find(_: Partitions, pattern: str) -> Listing:
        found = below(partitions, pattern)
        if own := {key: days for key, days in found.items() if tier_of(key) == tier}:
            return own
        if later := {key: days for key, days in found.items() if tier_of(key) in TIERS[TIERS.index(tier) :]}:
            return later
        raise ConfigurationError(f"Only {tier} assets have this table, and {pattern} is neither one nor made from one.")

    chosen = places(select(partitions, keys, day, find))
    wanted = [(key, one) for key, one in chosen if tier_of(key) == tier or (keys is not None and tier_of(key))]
    found = versions(partitions, wanted)
    while later := [one for one in found if tier_of(one.key) != tier]:
        found = [one for one in found if tier_of(one.key) == tier]
        inputs = {(key, one.day) for one in later for key in one.footer.inputs if tier_of(key) != tier_of(one.key)}
        found += versions(partitions, sorted(inputs - {(one.key, one.day) for one in found}))
    return found
