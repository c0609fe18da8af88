"""What one query returned more than once: in a second pass, in a rerun, or before and after it was split.

Rows with an id fold by it. Rows with none, and rejects, have to be told apart by where they came from.
"""

from collections.abc import Sequence

import polars as pl

from columnar_ingest.frames.extract import RECORD, RESPONSE
from columnar_ingest.frames.identity import ID

_PLACE = [RESPONSE, RECORD]


def roots(queries: pl.DataFrame) -> dict[str, str]:
    """For each part of a split, the query that it all started from."""
    parents: dict[str, str] = dict(queries.drop_nulls("parent").select("query", "parent").iter_rows())

    def root(query: str) -> str:
        return root(parents[query]) if query in parents else query

    return {query: root(query) for query in parents}


def readings(raw: pl.DataFrame, queries: pl.DataFrame) -> pl.DataFrame:
    """For each response: its `$query`, `$root` and `$page`, and the `$reading` of the query that it is part of.

    A reading is one pass of one run, and is numbered by its first response. A query is `$superseded` if it was split,
    or is no longer among the day's requests.
    """
    query, imported = pl.col("query"), pl.col("run").str.ends_with("import")
    # A capture's pages have no order, and it may hold one several times.
    asked = pl.when(imported).then(pl.concat_str("url", "request_body", ignore_nulls=True))
    page = pl.concat_str(pl.col("page").fill_null(-1), asked, separator=" ", ignore_nulls=True)
    superseded = pl.concat([queries["parent"].drop_nulls(), queries.filter(~pl.col("planned"))["query"]])
    paged = raw.with_row_index(RESPONSE).with_columns(page=page)
    return paged.with_columns(again=pl.int_range(pl.len()).over(query, "run", "pass", "page")).select(
        RESPONSE,
        query.alias("$query"),
        query.replace(roots(queries)).alias("$root"),
        pl.col("page").alias("$page"),
        pl.col(RESPONSE).min().over(query, "run", "pass", "again").alias("$reading"),
        query.is_in(superseded.implode()).alias("$superseded"),
    )


def reread_rows(keyless: pl.DataFrame, fields: Sequence[str], responses: pl.DataFrame) -> pl.DataFrame:
    """The `RESPONSE` and `RECORD` of the rows that another reading has too. `responses` is from `readings`.

    Of each query, the last reading with the most such rows stands, whatever their values. Another adds only the rows
    that differ from these, on the pages that this one lacks.
    """
    rows = keyless.select(*_PLACE, *fields).join(responses, on=RESPONSE)
    reading, count = pl.col("$reading"), pl.col("$count")
    rows = rows.with_columns(pl.len().over(reading).alias("$count"))
    best = rows.filter(reading == reading.filter(count == count.max()).max().over("$query"))
    covered = responses.join(best, on="$reading", how="semi")
    others = rows.join(covered, on=["$query", "$page"], how="anti")
    others = others.filter(reading == reading.max().over("$query", "$page"))
    kept = pl.concat([best, others.join(best, on=["$query", *fields], how="anti", nulls_equal=True)])

    current, superseded = kept.filter(~pl.col("$superseded")), kept.filter("$superseded")
    replacing = current.group_by("$root").len("$replacing")
    lost = superseded.join(replacing, on="$root", how="left").filter(count > pl.col("$replacing").fill_null(0))
    lost = lost.join(current, on=list(fields), how="anti", nulls_equal=True)
    return rows.select(_PLACE).join(pl.concat([current.select(_PLACE), lost.select(_PLACE)]), on=_PLACE, how="anti")


def distinct_rejects(rejects: pl.DataFrame, responses: pl.DataFrame) -> pl.DataFrame:
    """Each entity's rejects from the last reading that has them."""
    placed = rejects.join(responses, left_on="response", right_on=RESPONSE, how="left", maintain_order="left")
    last = pl.col("$reading").max().over("$root", ID, "kind", "field", "path", "text", "reason")
    return placed.filter(pl.col(ID).is_null() | (pl.col("$reading") == last)).select(rejects.columns)
