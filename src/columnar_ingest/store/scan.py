"""Many days' files as one lazy frame."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import groupby
from typing import TypeVar

import polars as pl

from columnar_ingest.errors import MissingPartitionError
from columnar_ingest.frames.history import DAY
from columnar_ingest.frames.stack import stack
from columnar_ingest.store import layout
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.selection import Selection

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def scan_data(partitions: Partitions, key: str, days: Iterable[date]) -> pl.LazyFrame:
    return scan_files(partitions, {layout.data_path(key, day): day for day in days})


def across(selection: Selection, frame_of: Callable[[str, list[date]], pl.LazyFrame]) -> pl.LazyFrame:
    """Each selected asset's frame. If several were asked for, `oem` and `market` tell them apart."""
    frames = {key: frame_of(key, days) for key, days in selection.days.items()}
    if not selection.several:
        return next(iter(frames.values()))

    def labelled(key: str) -> pl.LazyFrame:
        oem, market, *_ = [*key.split("/"), None]
        return frames[key].with_columns(oem=pl.lit(oem), market=pl.lit(market, pl.String))

    return stack([labelled(key) for key in frames], last=["oem", "market"])


def scan_files(partitions: Partitions, files: Mapping[str, date]) -> pl.LazyFrame:
    """The files in order, with the `day` of each, whatever their columns."""

    def schema_of(path: str) -> pl.Schema:
        with partitions.open_path(path) as file:
            if file is None:
                raise MissingPartitionError(f"{partitions.uri(path)} is missing. Rebuild the day with --from-raw.")
            return file.schema

    schemas = dict(zip(files, each(schema_of, files), strict=True))
    runs = [
        scan_alike(partitions, {path: files[path] for path in paths}, schema)
        for schema, paths in groupby(files, key=schemas.__getitem__)
    ]
    return stack(runs, last=[DAY])


def scan_alike(partitions: Partitions, files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
    """Files of one schema, with the `day` of each. A filter on it skips whole files."""
    if not files:
        return pl.LazyFrame(schema={**schema, DAY: pl.Date()})
    options = partitions.blobs.scan_options()

    def scan(paths: Iterable[str], *, hive: bool) -> pl.LazyFrame:
        # Given no schema, Polars keeps the first file's footer, and panics if that day is then rebuilt.
        return pl.scan_parquet(
            [partitions.uri(path) for path in paths],
            schema=schema,
            glob=False,
            hive_partitioning=hive,
            storage_options=options,
            missing_columns="insert",
            extra_columns="ignore",
        )

    # Polars takes every `name=value` folder for a column, those above the store too.
    above = {folder.partition("=")[0] for folder in partitions.location.split("/") if "=" in folder}
    columns = list(dict.fromkeys([*schema, DAY]))
    if above.isdisjoint(columns):
        return scan(files, hive=True).select(columns)
    return pl.concat(scan([path], hive=False).with_columns(pl.lit(day).alias(DAY)) for path, day in files.items())


def each(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    """`read` of every item, many at a time, since on S3 each is a round trip."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(read, items))
