"""Which entity each row is, and the rows of one entity folded to one."""

from collections.abc import Sequence

import polars as pl

from columnar_ingest.frames.values import is_blank

KeyGroups = Sequence[Sequence[str]]

ID = "entity_id"

REPEATED = "$repeated"


def can_be_key(dtype: pl.DataType) -> bool:
    """Whether values of this type have one spelling that no Polars release will change."""
    return dtype.is_integer() or dtype.base_type() in (pl.String, pl.Enum, pl.Decimal, pl.Date, pl.Boolean)


def identify(rows: pl.LazyFrame, groups: KeyGroups) -> pl.LazyFrame:
    """Add `entity_id`, keeping the rows' order. Blank key values become null.

    A row's id comes from its first whole key group. If that is not the first group of all, the row joins the
    entity that shares a later group with it, provided that there is exactly one.
    """
    schema = rows.collect_schema()
    named = {name for group in groups for name in group}
    rows = rows.with_columns(
        pl.when(~is_blank(pl.col(name))).then(name) for name in named if schema.get(name) == pl.String
    )
    ids = [_id(group, groups) if set(group) <= set(schema) else pl.lit(None, pl.String) for group in groups]
    if len(groups) == 1:
        return rows.with_columns(ids[0].alias(ID))
    spelled = [f"$group:{rank}" for rank in range(len(groups))]
    rows = rows.with_columns(expr.alias(name) for expr, name in zip(ids, spelled, strict=True))
    rows = rows.with_columns(pl.col(spelled[0]).alias(ID))
    for rank in range(1, len(groups)):
        rows = _join_known(rows, spelled[rank:])
    return rows.drop(spelled)


def id_order() -> pl.Expr:
    """The row numbers in order of `entity_id`, with rows that have none last and as they came."""
    # Numbers sort five times faster than text, and an id's first 16 bytes nearly always decide its place.
    start = pl.col(ID).str.pad_end(16, "\0").cast(pl.Binary).bin.head(16)
    number = start.bin.reinterpret(dtype=pl.UInt128, endianness="big")
    return pl.arg_sort_by(number.fill_null(pl.UInt128.max()), ID, maintain_order=True)  # no UTF-8 starts so


def _join_known(rows: pl.LazyFrame, spelled: list[str]) -> pl.LazyFrame:
    """Give an id to the rows that have none yet and do have the group `spelled[0]`."""
    own, shared = spelled[0], pl.concat_list(spelled).alias("$shared")
    known = rows.filter(pl.col(ID).is_not_null()).select(pl.col(ID).alias("$found"), shared).explode("$shared")
    pending = rows.filter(pl.col(ID).is_null(), pl.col(own).is_not_null()).select(own, shared).explode("$shared")
    candidates = pending.join(known.unique(), on="$shared").select(own, "$found").unique()
    only = candidates.filter(pl.col(own).is_unique())
    joined = rows.join(only, on=own, how="left", maintain_order="left")
    return joined.with_columns(pl.coalesce(ID, "$found", own)).drop("$found")


def _id(group: Sequence[str], groups: KeyGroups) -> pl.Expr:
    if group != groups[0] or len(group) > 1:
        return _spelled(group)
    value = pl.col(group[0]).cast(pl.String)
    if len(groups) == 1:
        return value
    # A value that looks like a spelled id is spelled too, or it could be taken for one.
    looks_spelled = pl.any_horizontal(value.str.starts_with(f"{other[0]}=") for other in groups)
    return pl.when(looks_spelled).then(_spelled(group)).otherwise(value)


def _spelled(group: Sequence[str]) -> pl.Expr:
    escaped = (pl.col(name).cast(pl.String).str.replace_many(["\\", "|"], ["\\\\", "\\|"]) for name in group)
    return pl.concat_str([f"{name}=" + value for name, value in zip(group, escaped, strict=True)], separator="|")


def mark_repeats(rows: pl.LazyFrame) -> pl.LazyFrame:
    """Add `REPEATED`. Few entities repeat, and only those need grouping."""
    suspects = pl.when(pl.col(ID).hash().is_duplicated()).then(ID)  # hashes compare three times faster than text
    return rows.with_columns((suspects.is_not_null() & suspects.is_duplicated()).alias(REPEATED))


def deduplicate(
    marked: pl.LazyFrame, fields: Sequence[str], first_group: Sequence[str] = (), together: Sequence[Sequence[str]] = ()
) -> pl.LazyFrame:
    """One row an entity, folded as by `folded`. Rows with no id are all kept."""
    repeats = marked.filter(REPEATED).group_by(ID, maintain_order=True).agg(folded(fields, first_group, together))
    return pl.concat([marked.filter(~pl.col(REPEATED)).select(ID, *fields), repeats])


def folded(fields: Sequence[str], first_group: Sequence[str], together: Sequence[Sequence[str]]) -> list[pl.Expr]:
    """For each field, the last non-null value of an entity's rows.

    Fields that belong `together` come from one row: the last of those that have most of them. The columns of
    `first_group` come from the rows that have all of them, so that they agree with the id.
    """
    key = [name for name in first_group if name in fields]

    def last(name: str) -> pl.Expr:
        value, group = pl.col(name).last(ignore_nulls=True), next((one for one in together if name in one), [])
        whole = [pl.all_horizontal(pl.col(key).is_not_null())] if set(key) & {name, *group} else []
        if len(mapped := [one for one in group if one in fields]) > 1:
            worth = pl.sum_horizontal(pl.col(mapped).is_not_null(), *(one * len(fields) for one in whole))
            return pl.col(name).filter(worth == worth.max()).last()
        return pl.coalesce(pl.col(name).filter(whole).last(), value) if whole and len(key) > 1 else value

    return [last(name) for name in fields]
