"""Generated rows, and plain-Python models of identity and folding."""

import polars as pl
from hypothesis import strategies as st

from columnar_ingest.frames.identity import deduplicate, identify, mark_repeats
from columnar_ingest.frames.merge import align, merge, side_by_side

SCHEMA = pl.Schema({"vin": pl.String, "dealer": pl.String, "stock": pl.String, "price": pl.Int64})
GROUPS = [["vin"], ["dealer", "stock"]]
FIELDS = list(SCHEMA)

ROWS = st.lists(
    st.tuples(
        st.sampled_from([None, "A", "B", "C"]),
        st.sampled_from([None, "d1", "d2"]),
        st.sampled_from([None, "s1", "s2"]),
        st.sampled_from([None, 1, 2]),
    ),
    max_size=10,
)


def frame(rows):
    return pl.LazyFrame(rows, SCHEMA, orient="row")


def entities(rows, groups=(["vin"],)):
    return deduplicate(mark_repeats(identify(frame(rows), groups)), FIELDS, groups[0])


def merged(sources, groups=(["vin"],), together=()):
    aligned, _ = align({name: entities(rows, groups) for name, rows in sources.items()}, groups)
    return pl.collect_all(merge(side_by_side(aligned), SCHEMA, together, groups[0]))


def ids(rows, groups=GROUPS):
    return identify(frame(rows), groups).collect()["entity_id"].to_list()


def model_ids(rows):
    def own(vin, dealer, stock, _):
        if vin or not (dealer and stock):
            return vin
        owners = {row[0] for row in rows if row[0] and row[1:3] == (dealer, stock)}
        return owners.pop() if len(owners) == 1 else f"dealer={dealer}|stock={stock}"

    return [own(*row) for row in rows]


def model_fold(keys, rows):
    folded, keyless = {}, []
    for key, row in zip(keys, rows, strict=True):
        if key is None:
            keyless.append((None, *row))
        else:
            folded[key] = [old if new is None else new for old, new in zip(folded.get(key, row), row, strict=True)]
    return [(key, *row) for key, row in folded.items()] + keyless


def same(found, expected):
    return sorted(found, key=repr) == sorted(expected, key=repr)
