"""The table of check results."""

import polars as pl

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
