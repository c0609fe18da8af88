"""The peers of `refine`, `refine_scale` and `age`: the same jobs in hand-written DuckDB SQL."""

import os
import re
from collections.abc import Callable
from pathlib import Path

_FIGURES = """
select (select sum(entities) from graph_discrepancies), (select sum(entities) from cross_discrepancies),
       (select sum(in_both) from overlap), (select sum(cars) from orphans)
"""


def by_hand(store: Path) -> Callable[[], tuple]:
    import duckdb

    script = re.sub(
        r"-- for each FEED(.*)-- end",
        lambda block: "".join(block[1].replace("FEED", feed) for feed in ("graph", "scs")),
        Path(__file__).with_suffix(".sql").read_text(),
        flags=re.DOTALL,
    )
    os.chdir(store)
    database = duckdb.connect()
    for name in ("graph", "scs", "locator"):
        database.execute(f"set variable {name} = ?", [f"bench/us/raw/{name}_*/*/data.parquet"])
    return lambda: tuple(figure or 0 for figure in database.execute(script + _FIGURES).fetchone())


def find_vin(store: Path, vin: str) -> Callable[[], list[tuple]]:
    import duckdb

    database, files = duckdb.connect(), str(store / "bench/us/consolidated/inventory/*/*.parquet")
    database.execute("set enable_progress_bar = false")
    query = "select day, price from read_parquet(?, union_by_name = true) where vin = ? order by day"
    return lambda: database.execute(query, [files, vin]).fetchall()
