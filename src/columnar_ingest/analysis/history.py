"""`Store.history`, and `Entities`: some days of one asset, followed back to its sources and their queries."""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from itertools import pairwise

import polars as pl

from columnar_ingest.analysis.selection import Version, scan_alike, scan_data, scan_files, table_files, versions
from columnar_ingest.errors import ConfigurationError, nearest
from columnar_ingest.frames.history import DAY, FINISHED, RETURNED, gone_on, sightings, true_changes
from columnar_ingest.frames.identity import ID
from columnar_ingest.frames.merge import ALIASES, SOURCES
from columnar_ingest.frames.values import stack
from columnar_ingest.store import layout
from columnar_ingest.store.layout import CONSOLIDATED, TRANSFORMED, tier_of
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


class Entities:
    """Every frame has `entity_id`, as this asset knows it, and `day`. A transformed asset is its own one source."""

    def __init__(self, partitions: Partitions, key: str, days: Sequence[date]) -> None:
        require_entities(key)
        self._partitions, self.key = partitions, key
        self._merged = tier_of(key) == CONSOLIDATED
        self.versions = {one.day: one for one in versions(partitions, [(key, day) for day in days])}
        if missing := [day for day in days if day not in self.versions]:
            raise partitions.missing(key, missing[0])

    @cached_property
    def rows(self) -> pl.LazyFrame:
        return scan_data(self._partitions, self.key, self.versions)

    @cached_property
    def fields(self) -> list[str]:
        """The columns that came from the sources."""
        added = {name for one in self.versions.values() for name in one.footer.tier.references}
        return [name for name in self.rows.collect_schema() if name not in {ID, DAY, SOURCES, *added}]

    @cached_property
    def winners(self) -> pl.LazyFrame:
        if self._merged:
            return scan_files(self._partitions, table_files(self.versions.values(), "winners"))
        own = pl.lit(next(iter(self.sources)))
        return self.rows.with_columns(pl.when(pl.col(name).is_not_null()).then(own).alias(name) for name in self.fields)

    @cached_property
    def sources(self) -> dict[str, dict[date, Version]]:
        """Each source's partitions, best source first, without those that were rebuilt since they were merged."""
        names = {(key, day): name for day in self.versions for name, key in self.declared(day).items()}
        found: dict[str, dict[date, Version]] = {name: {} for name in names.values()}
        for one in versions(self._partitions, names):
            used = self.versions[one.day].footer
            if one.footer.fingerprint == used.inputs.get(one.key, used.fingerprint):
                found[names[one.key, one.day]][one.day] = one
        return found

    def declared(self, day: date) -> dict[str, str]:
        """The name and key of each source of a day."""
        return dict(self.versions[day].footer.tier.sources or {self.key.rpartition("/")[2]: self.key})

    def rebuilt(self, day: date) -> list[str]:
        """The sources that no longer are what the day was made from."""
        return [name for name in self.declared(day) if day not in self.sources[name]]

    def said(self) -> dict[str, pl.LazyFrame]:
        """Each source's own rows."""
        return {
            source: self._one_row_each(source, scan_files(self._partitions, files))
            for source, own in self.sources.items()
            if (files := {layout.data_path(one.key, day): day for day, one in own.items()})
        }

    def table(self, source: str, name: str, days: Iterable[date]) -> pl.LazyFrame:
        """One of a source's side tables."""
        files = table_files([self.sources[source][day] for day in days], name)
        return self._renamed(source, scan_files(self._partitions, files))

    def gone_on(self, seen: pl.LazyFrame) -> pl.LazyFrame:
        """`history.gone_on`, by the evidence of these days. Queries are read only where a day is not complete."""
        complete = [day for day, one in self.versions.items() if one.footer.verdict is Verdict.COMPLETE]
        doubtful = [pair for pair in pairwise(self.versions) if pair[1] not in complete]
        returned = [self._returned(day) for day, _ in doubtful if not self.rebuilt(day)]
        finished = [self._finished(day) for _, day in doubtful]
        return gone_on(
            seen,
            complete,
            pl.concat([RETURNED.to_frame(eager=False), *returned]),
            pl.concat([FINISHED.to_frame(eager=False), *finished]),
        )

    def _returned(self, day: date) -> pl.LazyFrame:
        def of(source: str) -> pl.LazyFrame:
            query = pl.col("query").cast(pl.String)
            root = query.replace(_roots(self._queries(self.sources[source][day])))
            return self.table(source, "lineage", [day]).select(ID, DAY, source=pl.lit(source), query=query, root=root)

        return pl.concat(map(of, self.declared(day)))

    def _finished(self, day: date) -> pl.LazyFrame:
        rows = [
            (day, source, query)
            for source, own in self.sources.items()
            # A source that could not read some responses lacks entities that its queries did return.
            if day in own and not own[day].footer.details.reasons
            for query in self._queries(own[day]).filter(verdict=str(Verdict.COMPLETE))["query"]
        ]
        return pl.LazyFrame(rows, FINISHED, orient="row")

    def _queries(self, source: Version) -> pl.DataFrame:
        columns = ["query", "parent", "verdict"]
        [(key, fingerprint)] = source.footer.inputs.items()
        with self._partitions.open_path(layout.table_path(key, source.day, fingerprint, "queries")) as table:
            return table.read(columns) if table else pl.DataFrame(schema=dict.fromkeys(columns, pl.String))

    @cached_property
    def _aliases(self) -> pl.DataFrame:
        files = table_files(self.versions.values(), "aliases") if self._merged else {}
        return scan_alike(self._partitions, files, ALIASES).collect()

    def _renamed(self, source: str, frame: pl.LazyFrame) -> pl.LazyFrame:
        own = self._aliases.filter(source=source).select(
            DAY, pl.col("source_entity_id").alias(ID), pl.col(ID).alias("$merged")
        )
        if own.is_empty():
            return frame
        joined = frame.join(own.lazy(), on=[ID, DAY], how="left", maintain_order="left")
        return joined.with_columns(pl.coalesce("$merged", ID).alias(ID)).drop("$merged")

    def _one_row_each(self, source: str, frame: pl.LazyFrame) -> pl.LazyFrame:
        if source not in self._aliases["source"]:
            return frame
        return self._renamed(source, frame).group_by(ID, DAY).agg(pl.all().last(ignore_nulls=True))


def require_entities(key: str) -> None:
    if tier_of(key) not in (TRANSFORMED, CONSOLIDATED):
        raise ConfigurationError(f"{key} holds no entities. Name a transformed or a consolidated asset.")


def _roots(queries: pl.DataFrame) -> dict[str, str]:
    """For each part of a split, the query that it all started from."""
    parents: dict[str, str] = dict(queries.drop_nulls("parent").select("query", "parent").iter_rows())

    def root(query: str) -> str:
        return root(parents[query]) if query in parents else query

    return {query: root(query) for query in parents}


def history(entities: Entities, track: str | None) -> pl.LazyFrame:
    if track and track not in entities.fields:
        raise ConfigurationError(f"{entities.key} has no field {track!r}. {nearest(track, entities.fields)}")
    seen = sightings(entities.rows).cache()
    result = seen.join(entities.gone_on(seen), on=ID, how="left")
    result = result.select(pl.exclude("gone_on"), gone=pl.col("gone_on").is_not_null(), gone_on="gone_on")
    if (field := track or "price") in entities.fields:
        changes = _changes(entities, field)
        none = pl.lit([], changes.collect_schema()["changes"])
        result = result.join(changes, on=ID, how="left").with_columns(pl.col("changes").fill_null(none))
        result = result.rename({"changes": f"{field}_changes"})
    return result.join(
        entities.rows, left_on=[ID, "last_seen"], right_on=[ID, DAY], suffix="_value", build_side="force_left"
    ).sort(ID)


def _changes(entities: Entities, field: str) -> pl.LazyFrame:
    winners = entities.winners.select(ID, DAY, source=pl.col(field).cast(pl.String))
    merged, own, said = entities.rows.select(ID, DAY, value=field), entities.said(), {}
    for source, days in entities.sources.items():
        # Where a source has been rebuilt since, the merged rows still show what it won with.
        otherwise = pl.col(DAY).is_in([day for day in entities.versions if day not in days])
        frames = [merged.filter(otherwise).join(winners.filter(otherwise, source=source), on=[ID, DAY], how="semi")]
        if source in own and field in own[source].collect_schema():
            frames.append(own[source].select(ID, DAY, value=field))
        said[source] = stack(frames)
    return true_changes(said, winners)
