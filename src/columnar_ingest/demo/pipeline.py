"""The real `audi/us` pipeline under the name `audi_demo/us`, so that generated cars never mix with real ones."""

from dataclasses import replace
from functools import cache

from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.registry import load_pipelines
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.raw.source import Source


def live_pipeline() -> Pipeline:
    """It has Audi's own addresses, so it is only ever run with the stand-in as its origin."""
    return replace(load_pipelines("audi/us")[0], oem="audi_demo", daily=False)


def demo_pipeline() -> Pipeline:
    """The demo's assets with no requests to send: they can be shown and rebuilt, but never fetched."""
    live = live_pipeline()

    @cache
    def source(one: Source) -> Source:
        after = [transform(other) if isinstance(other, Transform) else source(other) for other in one.after]
        return replace(one, requests=None, after=after, matches="https://generated.invalid/")

    @cache
    def transform(one: Transform) -> Transform:
        return replace(one, source=source(one.source))

    @cache
    def entity(one: Entity) -> Entity:
        return replace(
            one,
            transforms=list(map(transform, one.transforms)),
            foreign_keys=[replace(key, entity=entity(key.entity)) for key in one.foreign_keys],
            overlap=[
                replace(pair, first=transform(pair.first), second=transform(pair.second)) for pair in one.overlaps
            ],
        )

    return replace(live, entities=list(map(entity, live.entities)))
