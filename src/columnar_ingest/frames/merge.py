"""Several sources' rows of the same entities to one row each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from columnar_ingest.frames.deduplicate import deduplicate, mark_repeats
from columnar_ingest.frames.identity import ID, KeyGroups, identify

SOURCES = "sources"
ALIASES = pl.Schema({ID: pl.String, "source": pl.String, "source_entity_id": pl.String})


@dataclass(frozen=True)
class SideBySide:
    """`wide` has one row an entity. `sides` has, for each field, each source's column of it, best source first."""

    wide: pl.LazyFrame
    sources: Sequence[str]
    sides: Mapping[str, Mapping[str, str]]

    def has(self, source: str) -> pl.Expr:
        return pl.col(f"{source}:").is_not_null()


def align(frames: Mapping[str, pl.LazyFrame], groups: KeyGroups) -> tuple[dict[str, pl.LazyFrame], pl.LazyFrame]:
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
        .cache()
    )

    def renamed(source: str, frame: pl.LazyFrame) -> pl.LazyFrame:
        own = aliases.filter(source=source).select(pl.col("source_entity_id").alias(ID), pl.col(ID).alias("$found"))
        rows = frame.join(own, on=ID, how="left", maintain_order="left").with_columns(
            pl.coalesce("$found", ID).alias(ID)
        )
        return deduplicate(mark_repeats(rows), [name for name in frame.collect_schema() if name != ID], groups[0])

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
    wide = prefixed[0]
    for frame in prefixed[1:]:
        wide = wide.join(frame, on=ID, how="full", coalesce=True, maintain_order="left_right")
    return SideBySide(wide, list(frames), sides)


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
