"""Rows to a Parquet file, in row groups bounded by bytes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

# A reader holds one row group at a time, so this decides the memory of every later stage.
ROW_GROUP_BYTES = 8 * 2**20
_ROW_OVERHEAD = 500
_SIZED = (bytes, str)

Compression = Literal["zstd", "snappy"]


class RowWriter:
    """Not thread-safe. A row that is larger than the bound gets a row group of its own."""

    def __init__(self, file: Path, schema: pa.Schema, compression: Compression = "zstd") -> None:
        self.file = file
        self.schema = schema
        self.rows = 0
        self._waiting: list[Mapping[str, Any]] = []
        self._bytes = 0
        small = [field.name for field in schema if field.type not in (pa.binary(), pa.large_binary())]
        self._writer = pq.ParquetWriter(
            file,
            schema,
            compression=compression,
            compression_level=1 if compression == "zstd" else None,
            use_dictionary=small,
            write_statistics=small,
            store_schema=False,
        )

    def append(self, row: Mapping[str, Any]) -> None:
        size = _ROW_OVERHEAD + sum([len(value) for value in row.values() if isinstance(value, _SIZED)])
        if self._bytes + size > ROW_GROUP_BYTES:
            self._flush()
        self._waiting.append(row)
        self._bytes += size
        self.rows += 1

    def close(self, metadata: Mapping[str, str] | None = None) -> None:
        self._flush()
        if metadata:
            self._writer.add_key_value_metadata(metadata)
        self._writer.close()

    def _flush(self) -> None:
        waiting, self._waiting, self._bytes = self._waiting, [], 0
        if waiting:
            columns = [_column([row.get(field.name) for row in waiting], field.type) for field in self.schema]
            self._writer.write_table(pa.Table.from_arrays(columns, schema=self.schema))


def _column(values: list[Any], type: pa.DataType) -> pa.Array:
    if len(values) == 1 and isinstance(body := values[0], bytes) and type == pa.binary():  # may be huge: not copied
        offsets = pa.array([0, len(body)], pa.int32()).buffers()[1]
        return pa.Array.from_buffers(type, 1, [None, offsets, pa.py_buffer(body)])
    return pa.array(values, type)
