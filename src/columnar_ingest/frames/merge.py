"""Several sources' rows of the same entities to one row each, and their references to other entities.

A reference resolves to one entity or to null; it never drops or multiplies a row.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import polars as pl

from columnar_ingest.frames.identity import ID, KeyGroups, deduplicate, identify, mark_repeats
from columnar_ingest.frames.values import element_type

SOURCES = "sources"
_HASHED_ID = pl.when(pl.col(ID).is_not_null()).then(pl.col(ID).hash())
ALIASES = pl.Schema({ID: pl.String, "source": pl.String, "source_entity_id": pl.String})


@dataclass(frozen=True)
class SideBySide:
    """`wide` has one row an entity. `sides` has, for each field, each source's column of it, best source first."""

    wide: pl.LazyFrame
    sources: Sequence[str]
    sides: Mapping[str, Mapping[str, str]]

    def has(self, source: str) -> pl.Expr:
        return pl.col(f"{source}:").is_not_null()


def align(
    frames: Mapping[str, pl.LazyFrame], groups: KeyGroups, together: Sequence[Sequence[str]] = ()
) -> tuple[dict[str, pl.LazyFrame], pl.LazyFrame]:
    """Give a row that lacks the first key group the id of the entity that another source knows it as.

    Returns the frames, and the ids that changed, as `ALIASES`.
    """
    if len(groups) == 1 or len(frames) == 1:
        return dict(frames), pl.LazyFrame(schema=ALIASES)
    named = {name for group in groups for name in group}
    keys = [
        frame.select(
            pl.lit(source).alias("$source"), pl.col(ID).alias("$own"), *(named & set(frame.collect_schema()))
        ).drop_nulls("$own")
        for source, frame in frames.items()
    ]
    aliases = (
        identify(pl.concat(keys, how="diagonal"), groups)
        .filter(pl.col(ID) != pl.col("$own"))
        .select(ID, source="$source", source_entity_id="$own")
        .collect(engine="in-memory")
        .lazy()
    )

    def renamed(source: str, frame: pl.LazyFrame) -> pl.LazyFrame:
        own = aliases.filter(source=source).select(pl.col("source_entity_id").alias(ID), pl.col(ID).alias("$found"))
        rows = frame.join(own, on=ID, how="left", maintain_order="left").with_columns(
            pl.coalesce("$found", ID).alias(ID)
        )
        fields = [name for name in frame.collect_schema() if name != ID]
        return deduplicate(mark_repeats(rows), fields, groups[0], together)

    return {source: renamed(source, frame) for source, frame in frames.items()}, aliases


def side_by_side(frames: Mapping[str, pl.LazyFrame]) -> SideBySide:
    """Join aligned sources, given best first. A row with no id joins nothing."""
    sides: dict[str, dict[str, str]] = {}
    prefixed = []
    for source, frame in frames.items():
        fields = [name for name in frame.collect_schema() if name != ID]
        for name in fields:
            sides.setdefault(name, {})[source] = f"{source}:{name}"
        prefixed.append(frame.select(ID, pl.lit(True).alias(f"{source}:"), pl.col(fields).name.prefix(f"{source}:")))
    # Gathering from one chunk is ten times faster than from several.
    wide = reduce(_full_join, (frame.collect(engine="in-memory").rechunk() for frame in prefixed))
    return SideBySide(wide.rechunk().lazy(), list(frames), sides)


def _full_join(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """Each side has an id at most once, so only the right rows have to move. That halves the cost of Polars' own."""
    found = _positions(left, right, _HASHED_ID)
    if found.len() != left.height or not (right[ID].gather(found) == left[ID]).all():  # two ids have one hash
        found = _positions(left, right, pl.col(ID))
    only_right = pl.repeat(True, right.height, eager=True).scatter(found.drop_nulls(), False).arg_true()
    extended = pl.concat([left, right.select(ID)[only_right]], how="diagonal", rechunk=True)
    return extended.hstack(right.drop(ID)[pl.concat([found, only_right], rechunk=True)])


def _positions(left: pl.DataFrame, right: pl.DataFrame, key: pl.Expr) -> pl.Series:
    """For each left row, the number of the right row with its key."""
    numbered = right.lazy().select(key.alias(ID)).with_row_index()
    pairs = left.lazy().select(key.alias(ID)).join(numbered, on=ID, how="left", maintain_order="left")
    return pairs.select("index").collect(engine="in-memory").to_series()


def merge(
    joined: SideBySide, schema: pl.Schema, together: Sequence[Sequence[str]] = (), first_group: Sequence[str] = ()
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The merged rows, and for each of them the source that won each field. Both are in the order of `wide`."""
    names = pl.Enum(joined.sources)
    merged, winners = [], []
    for name, dtype in schema.items():
        group = next((group for group in together if name in group), [name])
        value, winner = pl.lit(None, dtype), pl.lit(None, names)
        contenders = _contenders(joined, name, group, first_group)
        for source, gives in reversed(contenders):
            column = joined.sides.get(name, {}).get(source)
            own = pl.col(column) if column else pl.lit(None, dtype)
            value = pl.when(gives).then(own).otherwise(value)
            winner = pl.when(gives).then(pl.when(own.is_not_null()).then(pl.lit(source, names))).otherwise(winner)
        if len(contenders) == len(joined.sources) and len(group) == 1 and name in joined.sides:
            value = pl.coalesce(*joined.sides[name].values())  # the same, and quicker
        merged.append(value.alias(name))
        winners.append(winner.alias(name))
    return joined.wide.select(ID, *merged, _sources(joined)), joined.wide.select(ID, *winners)


def _contenders(
    joined: SideBySide, name: str, group: Sequence[str], first_group: Sequence[str]
) -> list[tuple[str, pl.Expr]]:
    """Each source, in order, with the condition on which it gives the field."""

    def filled(source: str, fields: Sequence[str]) -> list[pl.Expr]:
        columns = (joined.sides.get(field, {}).get(source) for field in fields)
        return [pl.col(column).is_not_null() if column else pl.lit(False) for column in columns]

    contenders = [(source, pl.any_horizontal(filled(source, group))) for source in joined.sources]
    if name in first_group and len(first_group) > 1:  # a whole key beats part of one, so that it agrees with the id
        return [(source, pl.all_horizontal(filled(source, first_group))) for source in joined.sources] + contenders
    return contenders


def _sources(joined: SideBySide) -> pl.Expr:
    present = [pl.when(joined.has(source)).then(pl.lit(source)) for source in joined.sources]
    return pl.concat_str(present, separator=",", ignore_nulls=True).str.split(",").alias(SOURCES)


def resolve_references(rows: pl.LazyFrame, target: pl.LazyFrame, on: Mapping[str, str], into: str) -> pl.LazyFrame:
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


def count_references(rows: pl.LazyFrame, target: pl.LazyFrame, on: Mapping[str, str]) -> pl.LazyFrame:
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
