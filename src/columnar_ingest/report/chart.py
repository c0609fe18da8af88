"""The geometry of a line chart by day. The template draws it as SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby

WIDTH, HEIGHT = 560, 220
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 22, 10, 26
_DAY_LABELS = 6


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    day: date
    rows: int
    verdict: str


@dataclass(frozen=True)
class Line:
    """`runs` are its stretches of consecutive days: nothing is drawn across a missing one."""

    name: str
    runs: list[list[Point]]


@dataclass(frozen=True)
class Chart:
    lines: list[Line]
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
        [Line(name, runs(line)) for name, line in series.items()],
        [(y(level), level) for level in levels],
        [(x(day), day) for day in labelled],
    )


def _levels(highest: int) -> range:
    """Round numbers from zero to just above `highest`."""
    magnitude = 10 ** (len(str(highest // 5)) - 1)
    step = next(size * magnitude for size in (1, 2, 5, 10, 20) if size * magnitude * 5 > highest)
    return range(0, highest + step + 1, step)
