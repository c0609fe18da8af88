"""`Pipeline`: one maker in one market, its days, and the keys of its assets."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime
from functools import cached_property
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from columnar_ingest.declarations import all_of, require_distinct, require_name
from columnar_ingest.errors import ConfigurationError, DeclarationError, nearest
from columnar_ingest.pipeline.entity import Entity
from columnar_ingest.pipeline.transform import Transform
from columnar_ingest.raw.source import Source
from columnar_ingest.store.layout import Day, as_day


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The entities of one maker in one market. Its days are those of `timezone`, from `start` on.

    One that is not `daily` is run by hand: it has no schedule, and `status` misses no day of it.
    """

    oem: str
    market: str
    entities: Sequence[Entity]
    _: KW_ONLY
    timezone: str = "UTC"
    start: Day = "2020-01-01"
    daily: bool = True

    def __post_init__(self) -> None:
        require_name(self.oem, "an oem")
        require_name(self.market, "a market")
        object.__setattr__(self, "entities", all_of(Entity, self.entities, f"The pipeline {self.name}"))
        if not self.entities:
            raise DeclarationError(f"The pipeline {self.name} needs at least one entity.")
        try:
            ZoneInfo(self.timezone)
            as_day(self.start)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            hint = nearest(self.timezone, available_timezones())
            raise DeclarationError(f"{self.timezone!r} is not a time zone. {hint}") from None
        except ConfigurationError as error:
            raise DeclarationError(f"The `start` of {self.name}: {error}") from None
        self._check_links()

    @property
    def name(self) -> str:
        return f"{self.oem}/{self.market}"

    @cached_property
    def sources(self) -> list[Source]:
        """Every source, each after those that it depends on."""
        found: dict[Source, None] = {}

        def add(source: Source) -> None:
            if source not in found:
                for upstream in source.after:
                    add(upstream.source if isinstance(upstream, Transform) else upstream)
                found[source] = None

        for entity in self.entities:
            for transform in entity.transforms:
                add(transform.source)
        return list(found)

    @property
    def fetchable(self) -> bool:
        """False if every source is fed by import only."""
        return any(source.fetchable for source in self.sources)

    @property
    def scheduled(self) -> bool:
        """Whether a fetch is due every day."""
        return self.daily and self.fetchable

    @property
    def keys(self) -> list[str]:
        """The keys of the assets that are stored, tier by tier."""
        return [
            *map(self.raw_key, self.sources),
            *(self.transformed_key(entity, one) for entity in self.entities for one in entity.transforms),
            *map(self.consolidated_key, self.entities),
        ]

    def source_key(self, source: Source) -> str:
        return f"{self.name}/sources/{source.name}"

    def raw_key(self, source: Source) -> str:
        return f"{self.name}/raw/{source.name}"

    def transformed_key(self, entity: Entity, transform: Transform) -> str:
        return f"{self.name}/transformed/{transform.name}_{entity.name}"

    def consolidated_key(self, entity: Entity) -> str:
        return f"{self.name}/consolidated/{entity.name}"

    def upstream_keys(self, source: Source) -> list[str]:
        """The key of each entry of the source's `after`."""
        return [
            self.transformed_key(self._entity_of(one, source), one) if isinstance(one, Transform) else self.raw_key(one)
            for one in source.after
        ]

    def today(self, now: datetime | None = None) -> date:
        zone = ZoneInfo(self.timezone)
        return (now or datetime.now(zone)).astimezone(zone).date()

    def require_day(self, day: date) -> None:
        if day < as_day(self.start):
            raise ConfigurationError(f"{day} is before {self.name} starts, on {self.start}. See Pipeline's `start`.")
        if day > self.today():
            raise ConfigurationError(f"{day} has not come yet: in {self.timezone} it is {self.today()}.")

    def _entity_of(self, transform: Transform, follower: Source) -> Entity:
        owners = [entity for entity in self.entities if transform in entity.transforms]
        if len(owners) != 1:
            raise DeclarationError(
                f"The source {follower.name!r} comes after the transform {transform.name!r}, which must belong to "
                f"exactly one entity of {self.name}, not {len(owners)}."
            )
        return owners[0]

    def _check_links(self) -> None:
        require_distinct(self.keys, f"The pipeline {self.name}")
        for source in self.sources:
            self.upstream_keys(source)
        for entity in self.entities:
            for key in entity.foreign_keys:
                if key.entity not in self.entities:
                    raise DeclarationError(
                        f"{entity.name!r} has a foreign key to {key.entity.name!r}. Add that entity to {self.name}."
                    )
