"""Files of one schema as a lazy frame, with the `day` of each. A file is read in one version, or the query fails.

On disk that is Polars' own scan, which keeps each file open. On S3 Polars sends ranged requests that name no version,
so there the bytes come through `s3`, like those of every other read.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from columnar_ingest.errors import ConflictError, DamagedError, MissingPartitionError
from columnar_ingest.frames.history import DAY

if TYPE_CHECKING:
    from columnar_ingest.store.s3 import S3Blobs, S3Object

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# How many footers, and how many row groups, are on their way at once.
_AHEAD = 8
# Fetching this much that is not wanted costs less than another request.
_SPARE_BYTES = 2**17
_OPENINGS = 3
_CURE = "A later tier is mended by --from-raw. Raw must be restored, or moved away and fetched again on its day."


@contextmanager
def as_parquet(where: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        raise DamagedError(f"{where} cannot be read as Parquet: {str(error).rstrip('.')}. {_CURE}") from error


def afresh(opening: Callable[[], _Result]) -> _Result:
    """A file that is replaced before its footer has come is opened again: nothing of it has been used."""
    for _ in range(_OPENINGS - 1):
        with suppress(ConflictError):
            return opening()
    return opening()


def scan_folder(root: str, files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
    def scan(paths: Iterable[str], *, hive: bool) -> pl.LazyFrame:
        # Given no schema, Polars keeps the first file's footer, and panics if that day is then rebuilt.
        return pl.scan_parquet(
            [f"{root}/{path}" for path in paths],
            schema=schema,
            glob=False,
            hive_partitioning=hive,
            missing_columns="insert",
            extra_columns="ignore",
        )

    # Polars takes every `name=value` folder for a column, those above the store too.
    above = {folder.partition("=")[0] for folder in root.split("/") if "=" in folder}
    columns = list(dict.fromkeys([*schema, DAY]))
    if above.isdisjoint(columns):
        return scan(files, hive=True).select(columns)
    return pl.concat(scan([path], hive=False).with_columns(pl.lit(day).alias(DAY)) for path, day in files.items())


def scan_bucket(blobs: "S3Blobs", files: Mapping[str, date], schema: pl.Schema) -> pl.LazyFrame:
    """Only the wanted columns are fetched. A filter on `day` skips files, and any other the rest of a row group."""
    schema = pl.Schema({**schema, DAY: pl.Date()})
    source = partial(_frames, blobs, dict(files), schema)
    return register_io_source(source, schema=schema, is_pure=True, explain_name="S3", explain_detail=blobs.location)


@dataclass(frozen=True)
class _RowGroup:
    """The first `rows` rows of row group `number`."""

    file: "S3Object"
    metadata: pq.FileMetaData
    day: date
    number: int
    rows: int

    def matching(self, wanted: pl.Schema, tested: pl.Schema, predicate: pl.Expr | None) -> pl.DataFrame:
        if predicate is None:
            return self._read(wanted)
        first = self._read(tested)
        if first.filter(predicate).is_empty():
            return wanted.to_frame()
        rest = self._read(pl.Schema({name: dtype for name, dtype in wanted.items() if name not in tested}))
        return first.with_columns(rest.drop(DAY)).filter(predicate)

    def _read(self, schema: pl.Schema) -> pl.DataFrame:
        """Those columns, and `day`."""
        frame = pl.repeat(self.day, self.rows, dtype=pl.Date, eager=True).alias(DAY).to_frame()
        if names := [name for name in schema if name != DAY]:
            with as_parquet(self.file.uri), self.file.open(self._span(names)) as file:
                reader = pq.ParquetFile(file, metadata=self.metadata, pre_buffer=False)
                table = reader.read_row_group(self.number, columns=names, use_threads=False)
            frame = frame.with_columns(pl.DataFrame(table.slice(0, self.rows)))
        return frame.match_to_schema({**schema, DAY: pl.Date()}, missing_columns="insert", extra_columns="ignore")

    def _span(self, names: Sequence[str]) -> range:
        """The bytes to fetch in one request, if these columns lie close together."""
        group = self.metadata.row_group(self.number)
        chunks = [
            range(start, start + chunk.total_compressed_size)
            for chunk in map(group.column, range(group.num_columns))
            if chunk.path_in_schema.partition(".")[0] in names
            for start in [chunk.dictionary_page_offset or chunk.data_page_offset]
        ]
        span = range(min(one.start for one in chunks), max(one.stop for one in chunks)) if chunks else range(0)
        return span if len(span) - sum(map(len, chunks)) <= _SPARE_BYTES * (len(chunks) - 1) else range(0)


def _frames(
    blobs: "S3Blobs",
    files: Mapping[str, date],
    schema: pl.Schema,
    columns: list[str] | None,
    predicate: pl.Expr | None,
    limit: int | None,
    _batch_size: int | None,
) -> Iterator[pl.DataFrame]:
    """Polars' `limit` counts the rows before the predicate."""

    def row_groups(path: str) -> list[_RowGroup]:
        if (file := blobs.find(path)) is None:
            raise MissingPartitionError(f"{blobs.location}/{path} was deleted after the scan was set up.")
        with as_parquet(file.uri), file.open() as opened:
            metadata = pq.read_metadata(opened)
        sizes = [metadata.row_group(number).num_rows for number in range(metadata.num_row_groups)]
        return [_RowGroup(file, metadata, files[path], number, rows) for number, rows in enumerate(sizes) if rows]

    wanted = pl.Schema({name: schema[name] for name in columns or schema})
    tested = pl.Schema({name: schema[name] for name in (() if predicate is None else predicate.meta.root_names())})
    paths = list(files) if predicate is None or limit is not None else _on_matching_days(files, predicate)
    groups = (group for found in _ahead(lambda path: afresh(lambda: row_groups(path)), paths) for group in found)
    for frame in _ahead(lambda group: group.matching(wanted, tested, predicate), _first(groups, limit)):
        yield frame.select(list(wanted))


def _on_matching_days(files: Mapping[str, date], predicate: pl.Expr) -> list[str]:
    days = pl.DataFrame({"path": list(files), DAY: list(files.values())})
    for condition in _conditions(predicate):
        if set(condition.meta.root_names()) == {DAY}:
            days = days.filter(condition)
    return days["path"].to_list()


def _conditions(predicate: pl.Expr) -> list[pl.Expr]:
    """The parts that `&` joins."""
    parts = predicate.meta.pop()
    if len(parts) == 2 and predicate.meta.eq(parts[1] & parts[0]):
        return [condition for part in parts for condition in _conditions(part)]
    return [predicate]


def _first(groups: Iterable[_RowGroup], rows: int | None) -> Iterator[_RowGroup]:
    for group in groups:
        if rows is not None and (rows := rows - group.rows) <= 0:
            yield replace(group, rows=group.rows + rows)
            return
        yield group


def _ahead(read: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """`read` of each item in order, with the next few on their way."""
    waiting: deque[Future[_Result]] = deque()
    with ThreadPoolExecutor(_AHEAD) as pool:
        for item in items:
            waiting.append(pool.submit(read, item))
            if len(waiting) == _AHEAD:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
