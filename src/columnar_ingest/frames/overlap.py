"""How much of each of two sources the other covers."""

from typing import Any

import polars as pl

from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.merge import SideBySide
from columnar_ingest.frames.text import as_text

_SHOWN = 50


def coverage(joined: SideBySide, source: str, other: str, by: str | None = None) -> pl.LazyFrame:
    """For each value of `by`: the `entities` of `source`, how many of them `other` is `missing`, and some `keys`."""
    column = joined.sides.get(by or "", {}).get(source)
    group = as_text(pl.col(column), joined.wide.collect_schema()[column]) if column else pl.lit(None, pl.String)
    lacking = ~joined.has(other)
    return (
        joined.wide.filter(joined.has(source), pl.col(ID).is_not_null())
        .select(ID, lacking.alias("lacking"), group.alias("group"))
        .group_by("group")
        .agg(entities=pl.len(), missing=pl.col("lacking").sum(), keys=pl.col(ID).filter("lacking").head(_SHOWN))
        .sort("missing", "group", descending=[True, False], nulls_last=True)
    )


def summarize(groups: pl.DataFrame, *, other_entities: int, by: str | None) -> dict[str, Any]:
    """`coverage` as JSON values. An empty side counts as covered only if the other is empty too."""
    entities, missing = int(groups["entities"].sum()), int(groups["missing"].sum())
    summary = {
        "entities": entities,
        "missing": missing,
        "coverage": (entities - missing) / entities if entities else float(not other_entities),
        "missing_keys": groups["keys"].explode().head(_SHOWN).to_list(),
    }
    if by:
        worst = groups.filter(pl.col("missing") > 0).head(_SHOWN)
        summary["missing_by"] = worst.select(value="group", missing="missing", entities="entities").to_dicts()
    return summary
