"""The tables of format 1 that are the same for every pipeline."""

import polars as pl
import pyarrow as pa

# `metadata` is JSON. `fingerprint` is that of the version that was checked.
CHECKS = pl.Schema(
    {
        "asset": pl.String(),
        "day": pl.Date(),
        "name": pl.String(),
        "passed": pl.Boolean(),
        "severity": pl.String(),
        "summary": pl.String(),
        "metadata": pl.String(),
        "fingerprint": pl.String(),
        "checked_at": pl.Datetime("us", "UTC"),
    }
)


_TIME = pa.timestamp("us", tz="UTC")

# One row a response. `headers` and `context` are JSON text; `page` is an offset, a page number or a count from 0.
RAW = pa.schema(
    {
        "url": pa.string(),
        "method": pa.string(),
        "request_body": pa.string(),
        "status": pa.int64(),
        "fetched_at": _TIME,
        "body": pa.binary(),
        "headers": pa.string(),
        "query": pa.string(),
        "context": pa.string(),
        "records": pa.int64(),
        "run": pa.string(),
        "pass": pa.int64(),
        "page": pa.int64(),
    }
)

# One row an attempt. `body` is a whole body that was refused; `lost` marks the last attempt of a failed request.
ATTEMPTS = pa.schema(
    [
        *(column for column in RAW if column.name != "records"),
        ("attempt", pa.int64()),
        ("seconds", pa.float64()),
        ("error", pa.string()),
        ("message", pa.string()),
        ("lost", pa.bool_()),
    ]
)

# One row a query. Only those that are `planned` count towards the day's verdict; a part of a split has a `parent`.
QUERIES = pa.schema(
    {
        "query": pa.string(),
        "request": pa.string(),
        "verdict": pa.string(),
        "reasons": pa.list_(pa.string()),
        "notes": pa.list_(pa.string()),
        "stated": pa.int64(),
        "received": pa.int64(),
        "distinct": pa.int64(),
        "passes": pa.int64(),
        "tolerated": pa.int64(),
        "parent": pa.string(),
        "parts": pa.list_(pa.string()),
        "instrumented": pa.bool_(),
        "run": pa.string(),
        "planned": pa.bool_(),
    }
)

# Of a source that remembers. One row for the `keys` that the day asked about with the same `queries`, or with none.
ASKED = pl.Schema({"queries": pl.List(pl.String), "keys": pl.List(pl.String)})

# One row for the `keys` that the same `queries` of one `day` answer. They were `asked` about that many keys in all.
ANSWERS = pl.Schema({"day": pl.Date(), **ASKED, "asked": pl.Int64()})
