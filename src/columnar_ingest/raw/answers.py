"""Where the answers of a source that remembers are stored, found without reading each of its days.

An answer is never copied: it stays in the raw of the day on which it came. One file for each source, the index, says
which day and queries answered each key. It is made from those days alone, and what it lacks is read from them again.
"""

from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from datetime import date

import polars as pl

from columnar_ingest.errors import ConflictError, DamagedError
from columnar_ingest.raw.day import RawDay, by_queries
from columnar_ingest.raw.journal import open_spool
from columnar_ingest.raw.rebuild import StoredQueries
from columnar_ingest.raw.source import JUDGE, Source, judging_fingerprint
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partition, Partitions
from columnar_ingest.store.schemas import ANSWERS

# Each day has one row with no keys, so that a day with no answer is known too. `version` is that of its raw.
_INDEX = pl.Schema({**ANSWERS, "version": pl.String(), "declaration": pl.String()})


def own_answers(raw: RawDay, day: date, keys: Iterable[str]) -> pl.DataFrame:
    """What the day itself asked about `keys`, as `ANSWERS`. A query that was split comes with its parts."""

    def with_parts(queries: Iterable[str]) -> list[str]:
        parts = (raw.results[query].result.parts if query in raw.results else () for query in queries)
        return [*queries, *(one for own in parts for one in with_parts(own))]

    sizes = {queries: len(all_keys) for queries, all_keys in by_queries(raw.asked).items()}
    groups = by_queries({key: raw.asked[key] for key in sorted(keys)})
    rows = [(day, with_parts(queries), own, sizes[queries]) for queries, own in groups.items() if queries]
    return pl.DataFrame(rows, ANSWERS, orient="row")


def indexed_versions(partitions: Partitions, key: str) -> dict[str, str]:
    """The version of each day of a source's raw, as far as its index knows them: one file in place of every footer."""
    with suppress(DamagedError), partitions.open_path(_index_path(key)) as index:
        if index:
            return {str(day): version for day, version in index.read(["day", "version"]).unique().iter_rows()}
    return {}


def _index_path(key: str) -> str:
    return f"{layout.ANSWERS}/{layout.asset_folder(key)}.parquet"


class AnswerIndex:
    def __init__(self, source: Source, partitions: Partitions, key: str) -> None:
        self._source, self._partitions, self._key = source, partitions, key
        self._path, self._judging = _index_path(key), judging_fingerprint(source)
        self._declaration = f"{self._judging} {JUDGE} {source.remember}"
        self._read()

    def before(self, day: date, keys: Collection[str]) -> pl.DataFrame:
        """The latest answer before `day` for each of the `keys` that has one, as `ANSWERS`."""
        days = [one for one in self._partitions.days(self._key) if one < day]
        known = dict(self._rows.select("day", "version").unique().iter_rows())
        # A run that was killed just after its commit has not told the index.
        last = {one: self._partitions.footer(self._key, one) for one in days[-1:] if one in known}
        changed = [one for one, footer in last.items() if not footer or footer.fingerprint != known[one]]
        if unknown := [*(one for one in days if one not in known), *changed]:
            self._update(pl.concat(map(self._of_day, unknown)))
        stored = self._rows.filter(pl.col("day").is_in(pl.Series(days, dtype=pl.Date).implode())).with_row_index()
        wanted = pl.col("keys").is_in(pl.Series(list(keys), dtype=pl.String).implode())
        found = stored.select("index", "day", "keys").explode("keys").filter(wanted)
        latest = (
            found.sort("day", "keys").unique("keys", keep="last", maintain_order=True).group_by("index").agg("keys")
        )
        return stored.drop("keys").join(latest, on="index", maintain_order="left").select(*ANSWERS)

    def record(self, raw: RawDay, day: date, footer: Footer) -> None:
        """Take in a day that was just stored or judged."""
        rows = self._stamped(own_answers(raw, day, raw.answered_keys()), day, footer)
        if not rows.equals(self._rows.filter(day=day)):
            self._update(rows)

    def _of_day(self, day: date) -> pl.DataFrame:
        """By today's declaration, so that it does not matter which days have been rebuilt under it."""
        footer = self._partitions.footer(self._key, day)
        if not footer or footer.raw.remember != self._source.remember:
            return self._stamped(ANSWERS.to_frame(), day, footer)
        with open_spool(self._partitions.blobs) as spool:
            raw = RawDay(spool)
            footer = raw.load(self._partitions, self._key, day)
            keys = raw.answered_keys()
            if (footer.raw.declaration, footer.raw.judge) != (self._judging, JUDGE):
                StoredQueries(self._source, raw).judge_all()
            return self._stamped(own_answers(raw, day, keys & raw.answered_keys()), day, footer)

    def _stamped(self, answers: pl.DataFrame, day: date, footer: Footer | None) -> pl.DataFrame:
        rows = pl.concat([pl.DataFrame([(day, [], [], 0)], ANSWERS, orient="row"), answers])
        return rows.with_columns(
            version=pl.lit(footer.fingerprint if footer else ""), declaration=pl.lit(self._declaration)
        )

    def _read(self) -> None:
        self._rows, self._tag = _INDEX.to_frame(), None
        if blob := self._partitions.blobs.open(self._path):
            self._tag = blob.tag
            with closing(blob.file), suppress(DamagedError):
                stored = Partition(blob.file, self._partitions.uri(self._path)).read()
                self._rows = stored.filter(declaration=self._declaration)

    def _update(self, rows: pl.DataFrame) -> None:
        blobs = self._partitions.blobs
        while True:
            others = self._rows.filter(~pl.col("day").is_in(rows["day"].implode()))
            with blobs.scratch() as folder, suppress(ConflictError):  # another run has written since it was read
                merged = pl.concat([others, rows]).sort("day", maintain_order=True)
                merged.write_parquet(folder / "answers.part", compression_level=1)
                blobs.swap(self._path, folder / "answers.part", tag=self._tag, keep_as=None)
                self._rows = merged
                return
            self._read()
