"""Named rules: expressions that are true, or null, for a good row."""

from collections.abc import Collection, Mapping

import polars as pl

from columnar_ingest.frames.fields import RECORD, REJECTS, RESPONSE
from columnar_ingest.frames.text import as_text


def apply_rules(
    rows: pl.LazyFrame, rules: Mapping[str, pl.Expr], *, protected: Collection[str]
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The rows, all of them, and a reject for each rule that a row breaks.

    A rule on one column also nulls that value, unless the column is `protected`. A rule on several cannot tell
    which is wrong, so it changes nothing.
    """
    schema = rows.collect_schema()
    rejects = [pl.LazyFrame(schema=REJECTS)]
    nulled: dict[str, list[pl.Expr]] = {}
    for name, rule in rules.items():
        columns = list(dict.fromkeys(rule.meta.root_names()))
        broken = ~rule.fill_null(True)
        shown = [as_text(pl.col(column), schema[column]).fill_null("null") for column in columns]
        rejects.append(
            rows.filter(broken).select(
                kind=pl.lit("rule"),
                field=pl.lit(", ".join(columns)),
                path=pl.lit(None, pl.String),
                text=pl.concat_str(shown, separator=", ").str.head(500),
                reason=pl.lit(f"breaks the rule {name}"),
                response=RESPONSE,
                record=RECORD,
            )
        )
        if len(columns) == 1 and columns[0] not in protected:
            nulled.setdefault(columns[0], []).append(broken)
    cleared = (pl.when(~pl.any_horizontal(broken)).then(column) for column, broken in nulled.items())
    return rows.with_columns(cleared), pl.concat(rejects)
