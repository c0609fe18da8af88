"""The stages of the daily pipeline, each on the stored output of the one before."""

from pathlib import Path

import polars as pl

from benchmarks.cars import DAY, dealers, graph, inventory, pipeline, write_raw
from benchmarks.refine import stages
from benchmarks.tracked import Tracked, scaled
from columnar_ingest.frames.compare import (
    conflicts_across,
    summarize_conflicts,
)
from columnar_ingest.frames.identity import deduplicate, identify, mark_repeats
from columnar_ingest.frames.merge import count_references, resolve_references
from columnar_ingest.pipeline.checks import measure_overlaps
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.pipeline.tiers import Tier, consolidate, extract_records, join_sources
from columnar_ingest.store.partitions import Partitions


def _extracted(partitions: Partitions) -> pl.DataFrame:
    with partitions.open(pipeline.raw_key(graph.source), DAY) as raw:
        return extract_records(inventory.extractors[graph], raw).rows


class _Stage(Tracked):
    def setup_cache(self) -> Path:
        store = Path("store").resolve()
        write_raw(store, scaled(500_000))
        stages(store)()
        _extracted(Partitions(store)).write_parquet(store / "extracted.parquet")
        return store

    def setup(self, store: Path) -> None:
        self.store, self.partitions = store, Partitions(store)
        self.tiers = Stages(pipeline, self.partitions, DAY).read_transforms(inventory)
        self.dealers = Tier.read(self.partitions, pipeline.consolidated_key(dealers), DAY)


class Extract(_Stage):
    def _work(self) -> None:
        _extracted(self.partitions)


class Deduplicate(_Stage):
    def _work(self) -> None:
        rows = identify(pl.scan_parquet(self.store / "extracted.parquet"), inventory.key_groups)
        deduplicate(mark_repeats(rows), list(graph.fields)).collect(engine="in-memory")


class Discrepancies(_Stage):
    def _work(self) -> None:
        joined, _ = join_sources(inventory, self.tiers)
        summarize_conflicts(conflicts_across(joined.wide, joined.sides).collect(engine="in-memory"))


class Overlap(_Stage):
    def _work(self) -> None:
        measure_overlaps(inventory.overlaps, join_sources(inventory, self.tiers, only=["dealer_id"])[0])


class ForeignKeys(_Stage):
    def _work(self) -> None:
        cars, (key,) = self.tiers[graph].frame, inventory.foreign_keys
        resolved = resolve_references(cars, self.dealers.frame, key.pairs, key.column)
        pl.collect_all([resolved, count_references(cars, self.dealers.frame, key.pairs)], engine="in-memory")


class Consolidate(_Stage):
    def _work(self) -> None:
        consolidate(pipeline, inventory, self.tiers, {dealers: self.dealers}, *join_sources(inventory, self.tiers))
