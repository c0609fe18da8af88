"""`Pipeline`: one maker in one market, its days and the keys of its assets; and finding one by name or in a file."""

import runpy
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from importlib.metadata import entry_points
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from columnar_ingest.declarations import all_of, require_distinct, require_name
from columnar_ingest.errors import ConfigurationError, DeclarationError, nearest
from columnar_ingest.pipeline.entity import Entity, Transform
from columnar_ingest.pipeline.periods import turning_days
from columnar_ingest.raw.source import Source
from columnar_ingest.store.layout import Day, as_day

GROUP = "columnar_ingest.pipelines"


@dataclass(frozen=True, eq=False)
class Pipeline:
    """The entities of one maker in one market.

    Args:
        oem: The maker: the first segment of every asset key.
        market: The second segment, such as "us".
        entities: What it builds. Their transforms name the sources.
        timezone: The IANA zone in which its days begin and end.
        start: Its first day.
        daily: False for one that is run by hand: it has no schedule, and `status` misses no day of it.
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
        """`oem/market`."""
        return f"{self.oem}/{self.market}"

    @cached_property
    def sources(self) -> list[Source]:
        """Every source, each after those that it depends on."""
        found: dict[Source, None] = {}

        def add(source: Source) -> None:
            if source not in found:
                for upstream in source.upstream_sources:
                    add(upstream)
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

    def fetches_on(self, day: date) -> bool:
        """Whether a source that can be fetched is in use on `day`."""
        return any(source.fetchable and source.in_use(day) for source in self.sources)

    @property
    def last_day(self) -> date | None:
        """The last day on which a source is fetched, if all of them end."""
        periods = pairwise(turning_days(self.sources))
        ends = [following - timedelta(1) for first, following in periods if self.fetches_on(first)]
        return None if self.fetches_on(date.max) else max(ends, default=None)

    @property
    def keys(self) -> list[str]:
        """The keys of the assets that are stored, tier by tier."""
        return self._keys(self.sources)

    def keys_on(self, day: date) -> list[str]:
        """Those of `keys` that are built for `day`, by the `start` and `end` of the sources."""
        return self._keys([source for source in self.sources if source.in_use(day)])

    def _keys(self, sources: Sequence[Source]) -> list[str]:
        fed = {entity: [one for one in entity.transforms if one.source in sources] for entity in self.entities}
        return [
            *map(self.raw_key, sources),
            *(self.transformed_key(entity, one) for entity in self.entities for one in fed[entity]),
            *(self.consolidated_key(entity) for entity in self.entities if fed[entity]),
        ]

    def source_key(self, source: Source) -> str:
        """The key of the outside API behind `source`."""
        return f"{self.name}/sources/{source.name}"

    def raw_key(self, source: Source) -> str:
        """The key of the stored responses of `source`."""
        return f"{self.name}/raw/{source.name}"

    def transformed_key(self, entity: Entity, transform: Transform) -> str:
        """The key of the rows of `entity` as `transform` gives them."""
        return f"{self.name}/transformed/{transform.name}_{entity.name}"

    def consolidated_key(self, entity: Entity) -> str:
        """The key of the merged rows of `entity`."""
        return f"{self.name}/consolidated/{entity.name}"

    def upstream_keys(self, source: Source) -> list[str]:
        """The key of each entry of the source's `after`."""
        return [
            self.transformed_key(self._entity_of(one, source), one) if isinstance(one, Transform) else self.raw_key(one)
            for one in source.after
        ]

    def today(self, now: datetime | None = None) -> date:
        """The day in the pipeline's zone at the time `now`; by default, at present."""
        zone = ZoneInfo(self.timezone)
        return (now or datetime.now(zone)).astimezone(zone).date()

    def require_day(self, day: date) -> None:
        """Raise `ConfigurationError` if `day` is before the start, has not come yet, or has no source in use."""
        if day < as_day(self.start):
            raise ConfigurationError(f"{day} is before {self.name} starts, on {self.start}. See Pipeline's `start`.")
        if day > self.today():
            raise ConfigurationError(f"{day} has not come yet: in {self.timezone} it is {self.today()}.")
        if not self.keys_on(day):
            periods = "; ".join(f"{one.name} runs {one.period}" for one in self.sources if one.period)
            raise ConfigurationError(f"No source of {self.name} is in use on {day}: {periods}.")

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


class UnknownPipelineError(ConfigurationError):
    """No pipeline has this name, or there is no such file."""


def registered() -> list[str]:
    """The `oem/market` of every installed pipeline. None is imported, so a broken one stops no other."""
    return sorted(entry_points(group=GROUP).names)


def load_pipelines(spec: str) -> list[Pipeline]:
    """The pipelines of a registered `oem/market`, of a bare `oem`, or of a Python file that defines `pipeline`."""
    if spec.endswith(".py"):
        return [_from_file(Path(spec))]
    names = [name for name in registered() if spec in (name, name.partition("/")[0])]
    if not names:
        known = {part for name in registered() for part in (name, name.partition("/")[0])}
        raise UnknownPipelineError(f"There is no pipeline {spec!r}. {nearest(spec, known)} A .py file also works.")
    return [_checked(entry_points(group=GROUP)[name].load(), f"The entry point {name}") for name in names]


def _from_file(file: Path) -> Pipeline:
    if not file.is_file():
        raise UnknownPipelineError(f"There is no file {file}.")
    folder = str(file.resolve().parent)
    if folder not in sys.path:  # so that it can import its neighbours
        sys.path.append(folder)
    return _checked(runpy.run_path(str(file)).get("pipeline"), f"`pipeline` in {file}")


def _checked(found: object, what: str) -> Pipeline:
    if not isinstance(found, Pipeline):
        is_now = "is not defined" if found is None else f"is a {type(found).__name__}"
        raise DeclarationError(f"{what} must be a columnar_ingest.Pipeline, and {is_now}.")
    return found
