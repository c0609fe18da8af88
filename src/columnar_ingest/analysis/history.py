"""`Store.history`, and `Entities`: some days of one asset, followed back to its sources and their queries."""

from collections.abc import Iterable, Sequence
from datetime import date
from functools import cached_property
from itertools import pairwise

import polars as pl

from columnar_ingest.analysis.selection import Version, scan_alike, scan_data, scan_files, table_files, versions
from columnar_ingest.errors import ConfigurationError, nearest
from columnar_ingest.frames.history import DAY, FINISHED, RETURNED, gone_on, sightings, still_watched, true_changes
from columnar_ingest.frames.identity import ID, folded
from columnar_ingest.frames.merge import ALIASES, SOURCES
from columnar_ingest.frames.rereads import roots
from columnar_ingest.frames.values import stack
from columnar_ingest.store import layout
from columnar_ingest.store.absence import Absence
from columnar_ingest.store.layout import CONSOLIDATED, TRANSFORMED, tier_of
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict


class Entities:
    """Every frame has `entity_id`, as this asset knows it, and `day`. A transformed asset is its own one source."""

    def __init__(self, partitions: Partitions, key: str, days: Sequence[date], absence: Absence | None = None) -> None:
        require_entities(key)
        self._partitions, self._absence, self.key = partitions, absence or Absence(partitions), key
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

    @cached_property
    def doubts(self) -> dict[date, list[str]]:
        """For each day, why it proves nothing gone, whatever its verdict."""
        return self._absence.doubts(self.key, {day: one.footer for day, one in self.versions.items()})

    def losses(self, day: date) -> list[str]:
        """Why a day may lack entities that were there, whatever its verdict."""
        return self._absence.doubts(self.key, {day: self.versions[day].footer}, only_losses=True)[day]

    @property
    def together(self) -> Sequence[Sequence[str]]:
        return self.versions[max(self.versions)].footer.tier.together

    def declared(self, day: date) -> dict[str, str]:
        """The name and key of each source of a day."""
        return dict(self.versions[day].footer.tier.sources or {self.key.rpartition("/")[2]: self.key})

    def rebuilt(self, day: date) -> list[str]:
        """The sources that no longer are what the day was made from."""
        return [name for name in self.declared(day) if day not in self.sources[name]]

    def said(self) -> dict[str, pl.LazyFrame]:
        """Each source's own rows, to be compared between days."""
        return {
            source: self._one_row_each(source, self.own_rows(source)) for source, own in self.sources.items() if own
        }

    def own_rows(self, source: str) -> pl.LazyFrame:
        """By the ids that the source knows them by."""
        return self._comparable(self.sources[source].values())

    def own_ids(self, source: str, entity_id: str) -> list[str]:
        """The ids by which a source knows an entity."""
        aliases = self._aliases.filter(source=source)
        same = [] if entity_id in aliases["source_entity_id"] else [entity_id]
        return [*same, *aliases.filter(entity_id=entity_id)["source_entity_id"]]

    def merged_rows(self) -> pl.LazyFrame:
        """`rows`, to be compared between days."""
        return self._comparable(self.versions.values())

    def _comparable(self, found: Iterable[Version]) -> pl.LazyFrame:
        return scan_files(
            self._partitions, {layout.data_path(one.key, one.day): one.day for one in found}, respell=True
        )

    def table(self, source: str, name: str, day: date) -> pl.LazyFrame:
        """One of a source's side tables, by the ids that the source knows."""
        return scan_files(self._partitions, table_files([self.sources[source][day]], name))

    def gone_on(self, seen: pl.LazyFrame) -> pl.LazyFrame:
        """`history.gone_on`, by the evidence of these days. Queries are read only where a day is not complete."""
        believed = {day: one.footer for day, one in self.versions.items() if not self.doubts[day]}
        complete = [day for day, footer in believed.items() if footer.verdict is Verdict.COMPLETE]
        turns = {day for _, day in self.ended_upstreams}
        turns |= {min((day for day in complete if day >= turn), default=turn) for turn in turns}
        doubtful = [pair for pair in pairwise(self.versions) if pair[1] in turns or pair[1] not in complete]
        returned = [self._returned(day) for day, _ in doubtful if not self.rebuilt(day)]
        finished = [self._finished(day) for _, day in doubtful if day in believed]
        asked = pl.concat([RETURNED.to_frame(eager=False), *returned])
        answered = pl.concat([FINISHED.to_frame(eager=False), *finished])
        kept = (self.declared(day).keys() <= self.declared(later).keys() for day, later in pairwise(self.versions))
        if all(kept) and not turns:
            return gone_on(seen, complete, asked, answered)
        # A source has ended. Its queries will never run again, and what only it listed is missed by nobody.
        in_use = [(name, day) for day in self.versions for name in self.declared(day)]
        ends = pl.col("source").replace_strict(dict(in_use), return_dtype=pl.Date)
        asked, listed = asked.filter(pl.col(DAY) < ends), self._listed(seen)
        gone, watching = gone_on(seen, complete, asked, answered), _source_days(in_use)
        if not turns:
            return still_watched(gone, listed, watching)
        # Nor is that asked about by the sources that came after it. Only a query that has run again can miss an entity.
        by_days = still_watched(gone, listed, watching, _source_days(self.ended_upstreams))
        by_queries = still_watched(gone_on(seen, [], asked, answered), listed, watching)
        return pl.concat([by_days, by_queries]).group_by(ID).agg(pl.min("gone_on"))

    @cached_property
    def ended_upstreams(self) -> dict[tuple[str, date], list[str]]:
        """By source and day, the raw assets that it has ceased to come after. An imported day comes after none."""
        found: dict[tuple[str, date], list[str]] = {}
        for name, own in self.sources.items():
            known = [(day, keys) for day, one in own.items() if (keys := self._absence.upstreams(day, one.footer))]
            found |= {(name, day): sorted(old - new) for (_, old), (day, new) in pairwise(known) if old - new}
        return found

    def _listed(self, seen: pl.LazyFrame) -> pl.LazyFrame:
        """Each `source` that had an entity on its last day, but not one that was only asked about it."""
        if not self._merged:
            return seen.select(ID, "last_seen", source=pl.lit(next(iter(self.sources))))
        last = self.rows.select(ID, DAY, SOURCES).join(seen, left_on=[ID, DAY], right_on=[ID, "last_seen"], how="semi")
        followers = list({name for one in self.versions.values() for name in one.footer.tier.followers})
        follows = pl.col("source").is_in(pl.lit(followers, pl.List(pl.String)))
        listed = last.select(ID, last_seen=DAY, source=SOURCES).explode("source")
        return listed.filter(~follows | follows.all().over(ID))

    def _returned(self, day: date) -> pl.LazyFrame:
        def of(source: str) -> pl.LazyFrame:
            query = pl.col("query").cast(pl.String)
            root = query.replace(roots(self._absence.queries(day, self.sources[source][day].footer)))
            lineage = self._renamed(source, self.table(source, "lineage", day))
            return lineage.select(ID, DAY, source=pl.lit(source), query=query, root=root)

        # A source that remembers lists nothing itself, and never makes a query again.
        listing = [name for name in self.declared(day) if not self.sources[name][day].footer.tier.remembered]
        return pl.concat([RETURNED.to_frame(eager=False), *map(of, listing)])

    def _finished(self, day: date) -> pl.LazyFrame:
        rows = [
            (day, source, query)
            for source, own in self.sources.items()
            # A source that could not read some responses lacks entities that its queries did return.
            if day in own and not own[day].footer.details.reasons
            for query in self._absence.queries(day, own[day].footer).filter(verdict=str(Verdict.COMPLETE))["query"]
        ]
        return pl.LazyFrame(rows, FINISHED, orient="row")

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
        fields = [name for name in frame.collect_schema() if name not in (ID, DAY)]
        return self._renamed(source, frame).group_by(ID, DAY).agg(folded(fields, (), self.together))


def _source_days(pairs: Iterable[tuple[str, date]]) -> pl.LazyFrame:
    return pl.LazyFrame(list(pairs), {"source": pl.String, DAY: pl.Date}, orient="row")


def require_entities(key: str) -> None:
    if tier_of(key) not in (TRANSFORMED, CONSOLIDATED):
        raise ConfigurationError(f"{key} holds no entities. Name a transformed or a consolidated asset.")


def history(partitions: Partitions, key: str, days: Sequence[date], track: str | None) -> pl.LazyFrame:
    """Days that are marked bad take no part, as if they had never been stored."""
    absence = Absence(partitions)
    struck = absence.struck(key)
    if kept := [day for day in days if day not in struck]:
        return _history(Entities(partitions, key, kept, absence), track)
    return _history(Entities(partitions, key, days[-1:], absence), track).clear()


def _history(entities: Entities, track: str | None) -> pl.LazyFrame:
    if track and track not in entities.fields:
        raise ConfigurationError(f"{entities.key} has no field {track!r}. {nearest(track, entities.fields)}")
    seen = sightings(entities.rows).cache()
    result = seen.join(entities.gone_on(seen), on=ID, how="left")
    unseen = (pl.col("gone_on") - pl.col("last_seen")).dt.total_days() - 1
    result = result.select(
        pl.exclude("gone_on"),
        gone=pl.col("gone_on").is_not_null(),
        gone_on="gone_on",
        gone_on_uncertain=unseen.fill_null(0) > 0,
    )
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
    rows = entities.merged_rows() if any(map(entities.rebuilt, entities.versions)) else entities.rows
    merged, own, said = rows.select(ID, DAY, value=field), entities.said(), {}
    for source, days in entities.sources.items():
        # Where a source has been rebuilt since, the merged rows still show what it won with.
        otherwise = pl.col(DAY).is_in([day for day in entities.versions if day not in days])
        frames = [merged.filter(otherwise).join(winners.filter(otherwise, source=source), on=[ID, DAY], how="semi")]
        if source in own and field in own[source].collect_schema():
            frames.append(own[source].select(ID, DAY, value=field))
        said[source] = stack(frames, respell=True)
    return true_changes(said, winners)
