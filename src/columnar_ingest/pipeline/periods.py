"""An entity as it is on one day, when its sources have a `start` or an `end`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import date, timedelta
from functools import lru_cache

from columnar_ingest.pipeline.entity import Entity, ForeignKey, Transform
from columnar_ingest.raw.source import Source
from columnar_ingest.store.layout import as_day


def entity_on(entity: Entity, day: date) -> Entity | None:
    """The entity without whatever needs a source that is not in use on `day`; None if none of its own is."""
    transforms = tuple(one for one in entity.transforms if one.source.in_use(day))
    keys = tuple(key for key in entity.foreign_keys if any(one.source.in_use(day) for one in key.entity.transforms))
    if (transforms, keys) == (entity.transforms, entity.foreign_keys):
        return entity
    return _narrowed(entity, transforms, keys) if transforms else None


@lru_cache
def _narrowed(entity: Entity, transforms: tuple[Transform, ...], keys: tuple[ForeignKey, ...]) -> Entity:
    overlaps = [pair for pair in entity.overlaps if pair.first in transforms and pair.second in transforms]
    absent = {key.column for key in entity.foreign_keys if key not in keys}
    checks = [one for one in entity.checks if absent.isdisjoint(one.condition.meta.root_names())]
    return replace(entity, transforms=transforms, foreign_keys=keys, overlap=overlaps, checks=checks)


def forms_of(entity: Entity) -> list[Entity]:
    """A form of the entity for each set of its transforms that is in use on some day."""
    days = turning_days(source for one in entity.transforms for source in lineage(one.source))
    return list(dict.fromkeys(form for day in days if (form := entity_on(entity, day))))


def turning_days(sources: Iterable[Source]) -> list[date]:
    """The first day of each period in which the same ones of `sources` are in use."""
    days = {date.min}
    for source in sources:
        days |= {as_day(source.start)} if source.start else set()
        days |= {as_day(source.end) + timedelta(1)} if source.end and as_day(source.end) < date.max else set()
    return sorted(days)


def lineage(source: Source) -> Iterator[Source]:
    """The source, and all that it comes after."""
    yield source
    for upstream in source.upstream_sources:
        yield from lineage(upstream)


def followed(entity: Entity, transform: Transform) -> list[str]:
    """The entity's transforms that `transform` comes after. It is only asked about what those have listed."""
    upstream = {*lineage(transform.source)} - {transform.source}
    return [one.name for one in entity.transforms if one.source in upstream]
