"""Where rows that should say the same do not, and how much of one source another covers.

Null against a value is no conflict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.merge import SideBySide
from columnar_ingest.frames.structs import compared
from columnar_ingest.frames.values import as_text

SAMPLES = 50
PATTERNS = 100

DISCREPANCIES = pl.Schema(
    {ID: pl.String(), "pattern": pl.List(pl.String), "field": pl.String(), "side": pl.String(), "value": pl.String()}
)


def conflicts_within(rows: pl.LazyFrame, fields: Sequence[str], side: pl.Expr) -> pl.LazyFrame:
    """Conflicts among the rows of each entity: one row for each value of each field that disagrees."""
    if not fields:
        return pl.LazyFrame(schema=DISCREPANCIES)
    schema = rows.collect_schema()
    differs = [
        pl.any_horizontal(part.drop_nulls().n_unique() > 1 for part in compared(pl.col(name), schema[name])).alias(
            _flag(name)
        )
        for name in fields
    ]
    flags = _patterned(rows.filter(pl.col(ID).is_not_null()).group_by(ID).agg(differs), fields)
    conflicting = rows.join(flags, on=ID, maintain_order="left")
    return _listed(conflicting, [(name, side, as_text(pl.col(name), schema[name])) for name in fields])


def conflicts_across(wide: pl.LazyFrame, sides: Mapping[str, Mapping[str, str]]) -> pl.LazyFrame:
    """The same for sources set side by side. `sides` has, for each field, each source's column of it."""
    shared = {name: columns for name, columns in sides.items() if len(columns) > 1}
    if not shared:
        return pl.LazyFrame(schema=DISCREPANCIES)
    schema = wide.collect_schema()

    def differs(columns: Mapping[str, str]) -> pl.Expr:
        parts = zip(*(compared(pl.col(column), schema[column]) for column in columns.values()), strict=True)
        return pl.any_horizontal(other != pl.coalesce(said) for said in parts for other in said[1:]).fill_null(False)

    conflicting = _patterned(wide.with_columns(differs(shared[name]).alias(_flag(name)) for name in shared), [*shared])
    return _listed(
        conflicting,
        [
            (name, pl.lit(source), as_text(pl.col(column), schema[column]))
            for name, columns in shared.items()
            for source, column in columns.items()
        ],
    )


def summarize_conflicts(discrepancies: pl.DataFrame) -> dict[str, Any]:
    """The count of entities, overall and by field, and the commonest patterns with samples, as JSON values."""
    if discrepancies.is_empty():
        return {"entities": 0, "by_field": {}, "patterns": []}
    entities = discrepancies.select(ID, "pattern").filter(pl.col(ID).is_first_distinct())
    patterns = (
        entities.group_by(pl.col("pattern").list.join(",").alias("name"))
        .agg(pl.col("pattern").first(), pl.len().alias("entities"), pl.col(ID).head(SAMPLES))
        .sort("entities", "name", descending=[True, False])
    )
    shown = patterns.head(PATTERNS)
    samples: dict[str, dict[str, dict[str, str]]] = {}
    sampled = discrepancies.filter(pl.col(ID).is_in(shown[ID].explode().implode()))
    for entity, name, side, value in sampled.select(ID, "field", "side", pl.col("value").str.head(200)).iter_rows():
        samples.setdefault(entity, {}).setdefault(name, {})[side] = value
    by_field = patterns.explode("pattern").group_by("pattern").agg(pl.col("entities").sum()).sort("pattern")
    return {
        "entities": entities.height,
        "by_field": dict(by_field.iter_rows()),
        "patterns": [
            {"fields": fields, "entities": count, "samples": [{ID: one, "values": samples[one]} for one in ids]}
            for fields, count, ids in shown.select("pattern", "entities", ID).iter_rows()
        ],
    }


def _flag(name: str) -> str:
    return f"$differs:{name}"


def _patterned(flagged: pl.LazyFrame, fields: Sequence[str]) -> pl.LazyFrame:
    names = pl.concat_str(
        [pl.when(_flag(name)).then(pl.lit(name)) for name in fields], separator=",", ignore_nulls=True
    )
    return flagged.filter(pl.any_horizontal(map(_flag, fields))).with_columns(names.str.split(",").alias("$pattern"))


def _listed(conflicting: pl.LazyFrame, values: list[tuple[str, pl.Expr, pl.Expr]]) -> pl.LazyFrame:
    conflicting = conflicting.cache()
    parts = [
        conflicting.filter(_flag(name)).select(ID, pattern="$pattern", field=pl.lit(name), side=side, value=value)
        for name, side, value in values
    ]
    return pl.concat(parts).drop_nulls("value").sort(ID, maintain_order=True)


def coverage(joined: SideBySide, source: str, other: str, by: str | None = None) -> pl.LazyFrame:
    """For each value of `by`: the `entities` of `source`, how many of them `other` is `missing`, and some `keys`."""
    column = joined.sides.get(by or "", {}).get(source)
    group = as_text(pl.col(column), joined.wide.collect_schema()[column]) if column else pl.lit(None, pl.String)
    lacking = ~joined.has(other)
    return (
        joined.wide.filter(joined.has(source), pl.col(ID).is_not_null())
        .select(ID, lacking.alias("lacking"), group.alias("group"))
        .group_by("group")
        .agg(entities=pl.len(), missing=pl.col("lacking").sum(), keys=pl.col(ID).filter("lacking").head(SAMPLES))
        .sort("missing", "group", descending=[True, False], nulls_last=True)
    )


def summarize_coverage(groups: pl.DataFrame, *, other_entities: int, by: str | None) -> dict[str, Any]:
    """`coverage` as JSON values. An empty side counts as covered only if the other is empty too."""
    entities, missing = int(groups["entities"].sum()), int(groups["missing"].sum())
    summary = {
        "entities": entities,
        "missing": missing,
        "coverage": (entities - missing) / entities if entities else float(not other_entities),
        "missing_keys": groups["keys"].explode().head(SAMPLES).to_list(),
    }
    if by:
        worst = groups.filter(pl.col("missing") > 0).head(SAMPLES)
        summary["missing_by"] = worst.select(value="group", missing="missing", entities="entities").to_dicts()
    return summary
