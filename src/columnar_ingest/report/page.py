"""What the page says of each pipeline, the geometry of its chart, and the writing of it."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from itertools import groupby
from pathlib import Path
from typing import Any

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined

from columnar_ingest.analysis.status import PipelineStatus
from columnar_ingest.analysis.store import Store
from columnar_ingest.errors import DamagedError, MissingPartitionError
from columnar_ingest.pipeline import checks
from columnar_ingest.store.layout import CONSOLIDATED, RAW, TRANSFORMED, tier_of

WIDTH, HEIGHT = 560, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 10, 26
_DAY_LABELS = 6

Row = dict[str, Any]


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    day: date
    rows: int
    verdict: str


@dataclass(frozen=True)
class Chart:
    """`lines` has each one's name and its stretches of consecutive days: nothing is drawn across a missing one."""

    lines: list[tuple[str, list[list[Point]]]]
    levels: list[tuple[float, int]]
    days: list[tuple[float, date]]
    width: int = WIDTH
    height: int = HEIGHT
    left: int = _LEFT


def line_chart(series: Mapping[str, Mapping[date, tuple[int, str]]], days: Sequence[date]) -> Chart:
    """`series` has each line's rows and verdict by day. The axis starts at zero."""
    levels = _levels(max((rows for line in series.values() for rows, _ in line.values()), default=0))

    def x(day: date) -> float:
        share = (day - days[0]).days / (len(days) - 1) if len(days) > 1 else 0.5
        return round(_LEFT + 8 + share * (WIDTH - _LEFT - _RIGHT - 8), 1)

    def y(rows: int) -> float:
        return round(HEIGHT - _BOTTOM - rows / levels[-1] * (HEIGHT - _TOP - _BOTTOM), 1)

    def runs(line: Mapping[date, tuple[int, str]]) -> list[list[Point]]:
        stretches = (stretch for stored, stretch in groupby(days, line.__contains__) if stored)
        return [[Point(x(day), y(line[day][0]), day, *line[day]) for day in stretch] for stretch in stretches]

    labelled = days[:: -math.ceil(len(days) / _DAY_LABELS)]
    return Chart(
        [(name, runs(line)) for name, line in series.items()],
        [(y(level), level) for level in levels],
        [(x(day), day) for day in labelled],
    )


def _levels(highest: int) -> range:
    """Round numbers from zero to just above `highest`."""
    magnitude = 10 ** (len(str(highest // 5)) - 1)
    step = next(size * magnitude for size in (1, 2, 5, 10, 20) if size * magnitude * 5 > highest)
    return range(0, highest + step + 1, step)


@dataclass(frozen=True)
class Stock:
    """The main entity: its `latest` partition, and its `diff` against the stored day before, if there is one."""

    name: str
    latest: Row
    diff: Row | None
    chart: Chart


@dataclass(frozen=True)
class Section:
    """`sources` has each raw asset's partitions by day. `checks` has the latest day's results by name."""

    status: PipelineStatus
    days: Sequence[date]
    sources: Mapping[str, Mapping[date, Row]]
    stock: Stock | None
    checks: Mapping[str, Sequence[Row]]


def section(store: Store, status: PipelineStatus, count: int) -> Section:
    # A pipeline that stopped long ago is shown as it last was.
    last = max(status.days) if status.latest in status.days else status.latest
    stored: dict[str, dict[date, Row]] = {}
    for row in store.partitions(status.name, (last - timedelta(count - 1), last)).collect().to_dicts():
        stored.setdefault(row["asset"], {})[row["day"]] = row
    gaps = [day for day, state in status.days.items() if state.is_trouble and day <= last]
    first = min([*gaps, *(day for days in stored.values() for day in days)], default=last)
    days = [first + timedelta(number) for number in range((last - first).days + 1)]
    sources = {_name(key): own for key, own in stored.items() if tier_of(key) == RAW}
    return Section(status, days, sources, _stock(store, stored, days), _checks(store, status.name))


def _stock(store: Store, stored: Mapping[str, Mapping[date, Row]], days: Sequence[date]) -> Stock | None:
    entities = {_name(key): key for key in stored if tier_of(key) == CONSOLIDATED}
    if not entities:
        return None
    name = max(
        entities, key=lambda one: (one == "inventory", max(row["rows"] for row in stored[entities[one]].values()))
    )
    own = stored[entities[name]]
    feeding = {
        _name(key).removesuffix(f"_{name}"): partitions
        for key, partitions in stored.items()
        if tier_of(key) == TRANSFORMED and _entity_of(key, entities) == name
    }
    lines = {"all sources": own, **(feeding if len(feeding) > 1 else {})}
    series = {label: {day: (row["rows"], _state(row)) for day, row in line.items()} for label, line in lines.items()}
    diff = None
    with suppress(DamagedError, MissingPartitionError):  # a damaged file is among the findings
        diff = store.diff(entities[name], after=max(own)).summary() if len(own) > 1 else None
    return Stock(name, own[max(own)], diff, line_chart(series, days))


def _state(partition: Row) -> str:
    return "bad" if partition["mark"] == "bad" else str(partition["verdict"])


def _checks(store: Store, pipeline: str) -> dict[str, list[Row]]:
    by_name: dict[str, list[Row]] = {}
    for row in store.checks(pipeline, "latest").sort("passed", "asset").collect().to_dicts():
        result = row | {"asset": _name(row["asset"]), "metadata": orjson.loads(row["metadata"])}
        by_name.setdefault(row["name"], []).append(result)
    return by_name


def _entity_of(transformed: str, entities: Iterable[str]) -> str | None:
    return max((name for name in entities if transformed.endswith(f"_{name}")), key=len, default=None)


def _name(key: str) -> str:
    return key.rpartition("/")[2]


def write_report(
    store: Store,
    path: str | os.PathLike[str] = "report.html",
    *,
    pipelines: str | Sequence[str] | None = None,
    days: int = 30,
) -> Path:
    """Write one HTML page about a store, worst pipeline first, and return its absolute path.

    Args:
        store: The store to read.
        path: The file to write.
        pipelines: An `oem` or `oem/market`, or several; by default, all.
        days: How many days to cover.
    """
    status = store.status(pipelines, days=days)
    if not status.pipelines:
        raise MissingPartitionError(f"No pipeline has stored a day in {store.location}, so there is nothing to report.")
    page = (
        _templates()
        .get_template("report.html")
        .render(sections=[section(store, one, days) for one in status.pipelines], written_at=datetime.now(UTC))
    )
    target = Path(path).expanduser().absolute()
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(page, encoding="utf-8")
    return target


def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(number="{:,}".format, signed="{:+,}".format, percent=_percent, short_day=_short_day)
    templates.globals["checks"] = checks
    return templates


def _percent(share: float) -> str:
    """Never rounded to all or nothing, since a few missing cars are the news."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"


def _short_day(day: datetime) -> str:
    return f"{day.day} {day:%b}"
