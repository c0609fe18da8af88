"""What the page says of one pipeline."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import orjson

from columnar_ingest.errors import StoreError
from columnar_ingest.report.chart import Chart, line_chart
from columnar_ingest.store import Store
from columnar_ingest.store.analysis.status import PipelineStatus
from columnar_ingest.store.selection import CONSOLIDATED, RAW, TRANSFORMED, tier_of

Row = dict[str, Any]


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
    series = {label: {day: (row["rows"], row["verdict"]) for day, row in line.items()} for label, line in lines.items()}
    diff = None
    with suppress(StoreError):  # a damaged file is among the findings
        diff = store.diff(entities[name], *sorted(own)[-2:]).summary() if len(own) > 1 else None
    return Stock(name, own[max(own)], diff, line_chart(series, days))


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
