"""One day of one transformed or consolidated asset, on its way to or from the store."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

import polars as pl

from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions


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
    """The number of non-null values in each column."""
    return {column.name: column.count() for column in frame}
