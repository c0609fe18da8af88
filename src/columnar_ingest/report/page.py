"""Rendering and writing the page."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from columnar_ingest.errors import MissingPartitionError
from columnar_ingest.report.section import section
from columnar_ingest.store import Store


def write_report(
    store: Store,
    path: str | os.PathLike[str] = "report.html",
    *,
    pipelines: str | Sequence[str] | None = None,
    days: int = 30,
) -> Path:
    """Write the last `days` of some pipelines, or of all, worst first. Returns the page's absolute path."""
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
    return templates


def _percent(share: float) -> str:
    """Never rounded to all or nothing, since a few missing cars are the news."""
    return f"{min(max(share, 0.001), 0.999):.1%}" if 0 < share < 1 else f"{share:.0%}"


def _short_day(day: datetime) -> str:
    return f"{day.day} {day:%b}"
