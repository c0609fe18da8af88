"""Foreign keys. A reference resolves to one entity or to null; it never drops or multiplies a row."""

from collections.abc import Mapping

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.values import element_type


def resolve(rows: pl.LazyFrame, target: pl.LazyFrame, on: Mapping[str, str], into: str) -> pl.LazyFrame:
    """Add `into`: the id of the one `target` row whose columns equal ours, by `on` (ours to theirs).

    If one of our columns is a list, `into` is a list of the same length. If one of theirs is, any element matches.
    """
    lookup = (
        _lookup(target, on, rows.collect_schema()).filter(pl.col("$matches") == 1).select(*on, pl.col(ID).alias(into))
    )
    listed = _list_column(rows, list(on))
    if listed is None:
        return rows.join(lookup, on=list(on), how="left", maintain_order="left")
    rows = rows.with_row_index("$row")
    found = rows.select("$row", *on).filter(pl.col(listed).list.len() > 0).explode(listed)
    lists = found.join(lookup, on=list(on), how="left", maintain_order="left").group_by("$row").agg(into)
    empty = pl.when(pl.col(listed).is_not_null()).then(pl.lit([], pl.List(pl.String)))
    return rows.join(lists, "$row", "left", maintain_order="left").with_columns(pl.coalesce(into, empty)).drop("$row")


def tally(rows: pl.LazyFrame, target: pl.LazyFrame, on: Mapping[str, str]) -> pl.LazyFrame:
    """Each distinct whole `key`, with its count of `references` and of `matches` in the target, commonest first."""
    references = rows.select(*on)
    if listed := _list_column(rows, list(on)):
        references = references.explode(listed)
    counted = references.drop_nulls().group_by(*on).agg(pl.len().alias("$references"))
    return (
        counted.join(_lookup(target, on, rows.collect_schema()), on=list(on), how="left")
        .select(
            key=pl.concat_str(pl.col(list(on)).cast(pl.String), separator=" | "),
            references="$references",
            matches=pl.col("$matches").fill_null(0),
        )
        .sort("references", "key", descending=[True, False])
    )


def _lookup(target: pl.LazyFrame, on: Mapping[str, str], ours: pl.Schema) -> pl.LazyFrame:
    keys = target.select(*(pl.col(theirs).alias(name) for name, theirs in on.items()), pl.col(ID).alias("$id"))
    while listed := _list_column(keys, list(on)):
        keys = keys.explode(listed)
    keys = keys.with_columns(pl.col(name).cast(element_type(ours[name]), strict=False) for name in on)
    return keys.drop_nulls().unique().group_by(*on).agg(pl.col("$id").first().alias(ID), pl.len().alias("$matches"))


def _list_column(frame: pl.LazyFrame, names: list[str]) -> str | None:
    schema = frame.collect_schema()
    return next((name for name in names if isinstance(schema[name], pl.List)), None)
