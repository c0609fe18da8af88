"""A day of a source that remembers, as a transform reads it: the responses about the day's keys, whenever they came."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import accumulate

import polars as pl
import pyarrow as pa

from columnar_ingest.errors import DeclarationError, MissingPartitionError
from columnar_ingest.frames.extract import RECORD, RESPONSE, Extracted
from columnar_ingest.raw.commit import open_version
from columnar_ingest.raw.questions import key_of
from columnar_ingest.store import layout
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partition, Partitions
from columnar_ingest.store.schemas import RAW

_PLACES = ["url", "request_body", "query", "run", "pass", "page"]


class RememberedRaw:
    """Has the methods of a `Partition` that a transform uses. Only the days that hold an answer are opened.

    `responses` says where each one is stored: in which `row` of which `version` of which `day`. `versions` has those by
    day, and `lost` the days whose answers are no longer there.
    """

    def __init__(self, partitions: Partitions, key: str, day: date, footer: Footer) -> None:
        self._partitions, self._key, self._day, self.footer = partitions, key, day, footer
        self._answers = partitions.table(key, day, footer, "answers")
        queries = self._answers.select("day", query="queries").explode("query").unique()
        wanted = {one: set(own) for one, own in queries.group_by("day").agg("query").sort("day").iter_rows()}
        with ThreadPoolExecutor(8) as pool:  # on S3 each is a round trip
            found = dict(zip(wanted, pool.map(self._rows_of, wanted, wanted.values()), strict=True))
        self.lost = [one for one, rows in found.items() if one != day and wanted[one] and rows.is_empty()]
        self._rows = pl.concat([self._no_rows(), *found.values()])
        self.responses = self._rows.select("day", "version", "row").with_row_index("response")
        self.versions = {
            str(one): version for one, version in self._rows.select("day", "version").unique().sort("day").rows()
        }
        self._groups = self._rows.group_by("day", "version", "group", maintain_order=True).agg("offset").rows()

    def first_rows(self) -> list[int]:
        return [*accumulate((len(group[-1]) for group in self._groups), initial=0)][:-1]

    def row_group(self, number: int, columns: Sequence[str] | None = None) -> pa.Table:
        day, version, group, offsets = self._groups[number]
        with open_version(self._partitions, self._key, day, version) as raw:
            if raw is None:
                raise MissingPartitionError(f"{self._key} for {day} was removed while it was read. Run again.")
            table = raw.row_group(group, columns)
        return table if len(offsets) == table.num_rows else table.take(offsets)

    def read(self, columns: Sequence[str]) -> pl.DataFrame:
        return self._rows.select(columns)

    def narrow(self, extracted: Extracted, candidates: Sequence[str], what: str) -> Extracted:
        """Without the records about other keys than those that each response answers for the day.

        A record's key is in the column that the source remembers by, or else in one of the `candidates` that has keys.
        """
        rows, remembered = extracted.rows, self.footer.raw.remember
        answers = self._answers.select("day", "queries", "keys").with_row_index("$answer")
        keys = answers.select("$answer", "keys").explode("keys").select("$answer", _plain("keys"))
        columns = (
            name
            for name in candidates
            if name in rows.columns and rows.select(_plain(name)).join(keys, "$key", "semi").height
        )
        column = remembered if remembered in rows.columns else next(columns, None)
        if column is None:
            if rows.height and (self._answers["keys"].list.len() < self._answers["asked"]).any():
                raise DeclarationError(
                    f"{what} reads responses that are each about several keys, and some of those have left. "
                    f"Give it the field {remembered!r}, by which its records can be told apart."
                )
            return extracted
        queries = answers.select("$answer", "day", query="queries").explode("query")
        about = self._rows.select("day", "query").with_row_index(RESPONSE).join(queries, on=["day", "query"])
        places = rows.select(RESPONSE, RECORD, _plain(column)).with_row_index("$row")
        wanted = places.join(keys, on="$key").join(about, on=[RESPONSE, "$answer"], how="semi")
        # A record with no key may be about one that has left. On the day it comes, it is kept, so that checks see it.
        keyless = places.filter(pl.col("$key").is_null()).join(about.filter(day=self._day), on=RESPONSE, how="semi")
        kept = rows[pl.concat([wanted["$row"], keyless["$row"]]).unique().sort()]
        dropped = places.join(kept, on=[RESPONSE, RECORD], how="anti").select(response=RESPONSE, record=RECORD)
        rejects = extracted.rejects.join(dropped, on=["response", "record"], how="anti", maintain_order="left")
        # Where no key has left, a record that is dropped has a key that nobody asked about. That is told once.
        whole = self._answers.with_row_index("$answer").filter(pl.col("keys").list.len() == pl.col("asked"))
        partial = about.join(whole, on="$answer", how="anti")
        fresh = about.filter(day=self._day).join(partial, on=RESPONSE, how="anti")
        strays = rows.join(kept, on=[RESPONSE, RECORD], how="anti").join(fresh, on=RESPONSE, how="semi")
        told = strays.select(
            kind=pl.lit("value"),
            field=pl.lit(column),
            path=pl.lit(None, pl.String),
            text=pl.col(column).cast(pl.String).str.head(500),
            reason=pl.lit("none of the keys that were asked about, so its record is left out"),
            response=RESPONSE,
            record=RECORD,
        )
        return replace(extracted, rows=kept, rejects=pl.concat([rejects, told]))

    def _rows_of(self, day: date, queries: set[str]) -> pl.DataFrame:
        with self._open(day) as raw:
            if raw is None:
                return self._no_rows()
            rows, starts, version = (
                raw.read(_PLACES),
                pl.Series(raw.first_rows(), dtype=pl.UInt32),
                raw.footer.fingerprint,
            )
        rows = rows.with_row_index("row").filter(pl.col("query").is_in(list(queries)))
        group = starts.search_sorted(rows["row"], side="right") - 1
        return rows.with_columns(
            group=group, offset=rows["row"] - starts.gather(group), day=day, version=pl.lit(version)
        )

    @contextmanager
    def _open(self, day: date) -> Iterator[Partition | None]:
        own = open_version(self._partitions, self._key, day, self.footer.fingerprint)
        with own if day == self._day else self._partitions.open_path(layout.data_path(self._key, day)) as raw:
            yield raw

    @staticmethod
    def _no_rows() -> pl.DataFrame:
        numbers = dict.fromkeys(("group", "offset"), pl.UInt32)
        places = pl.DataFrame(RAW.empty_table().select(_PLACES)).schema
        return pl.DataFrame(schema={"row": pl.UInt32, **places, **numbers, "day": pl.Date, "version": pl.String})


def _plain(column: str) -> pl.Expr:
    """A service may give a key back in another case."""
    return key_of(column).str.strip_chars().str.to_lowercase().alias("$key")
