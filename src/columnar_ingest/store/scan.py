"""Many days' files as one lazy frame, whatever happened to the columns between them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import groupby
from typing import TypeVar

import polars as pl

from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.selection import Selection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

DAY = "day"


def scan_data(partitions: Partitions, selection: Selection) -> pl.LazyFrame:
    frames = []
    for key, days in selection.days.items():
        frame = scan_files(partitions, {layout.data_path(key, day): day for day in days})
        oem, market, *_ = [*key.split("/"), None]
        frames.append(
            frame.with_columns(oem=pl.lit(oem), market=pl.lit(market, pl.String)) if selection.several else frame
        )
    return stack(frames, last=[DAY, "oem", "market"] if selection.several else [DAY])


def scan_files(partitions: Partitions, files: Mapping[str, date]) -> pl.LazyFrame:
    """Those of `files` that exist, in order, with the `day` of each. A filter on it skips whole files."""

    def schema_of(path: str) -> pl.Schema | None:
        with partitions.open_path(path) as file:
            return file.schema if file else None

    schemas = dict(zip(files, each(schema_of, files), strict=True))
    runs = [
        _scan_alike(partitions, {path: files[path] for path in paths}, schema)
        for schema, paths in groupby(files, key=schemas.__getitem__)
        if schema is not None
    ]
    return stack(runs or [pl.LazyFrame(schema={DAY: pl.Date})], last=[DAY])


def stack(frames: Sequence[pl.LazyFrame], *, last: Sequence[str] = ()) -> pl.LazyFrame:
    """The frames one below the other, by column name, each column in a type that holds all of its values."""
    return pl.concat(frames, how="diagonal_relaxed").select(pl.exclude(last), *last)


def each(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """`read` of every item, many at a time, since on S3 each is a round trip."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, items))


def _scan_alike(partitions: Partitions, files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
    def scan(paths: Iterable[str], *, hive: bool) -> pl.LazyFrame:
        uris = [partitions.uri(path) for path in paths]
        options = partitions.blobs.scan_options()
        return pl.scan_parquet(uris, glob=False, hive_partitioning=hive, storage_options=options)

    # Polars takes every `name=value` folder for a column, those above the store too.
    above = {folder.partition("=")[0] for folder in partitions.location.split("/") if "=" in folder}
    columns = list(dict.fromkeys([*schema, DAY]))
    if above.isdisjoint(columns):
        return scan(files, hive=True).select(columns)
    return pl.concat(scan([path], hive=False).with_columns(pl.lit(day).alias(DAY)) for path, day in files.items())
