"""`Store.fields`: the paths in a source's stored records, beside those that its transforms read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from columnar_ingest.analysis.display import Block, Grid, Shown, Span
from columnar_ingest.analysis.selection import LATEST
from columnar_ingest.errors import ConfigurationError, counted, nearest
from columnar_ingest.frames.survey import Found, Steps, Survey, in_order, survey
from columnar_ingest.paths import Elements, Key, NamedBy, Pick, Values, parse_path, spelled_path
from columnar_ingest.pipeline.pipeline import Pipeline, load_pipelines
from columnar_ingest.pipeline.remembered import RememberedRaw
from columnar_ingest.raw.documents import document_of
from columnar_ingest.raw.source import Source
from columnar_ingest.reader.columns import Wanted
from columnar_ingest.reader.document import read_document
from columnar_ingest.reader.plan import holder_depths
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.marks import read_marks
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.schemas import RAW
from columnar_ingest.verdict import Verdict

_PATHS = pl.Schema(
    {
        "path": pl.String(),
        "type": pl.String(),
        "fill_rate": pl.Float64(),
        "examples": pl.List(pl.String),
        "read": pl.Boolean(),
        "read_by": pl.List(pl.String),
        "change": pl.String(),
        "fill_rate_before": pl.Float64(),
        "records": pl.String(),
    }
)
# Records are decoded this many at a time: few enough to stay in the processor's cache.
_BATCH = 1000
_DAYS_SEARCHED = 30
_WIDEST_EXAMPLES = 60

# The keys on the way from a response to a value, with None for any key. Lists are left out.
Route = tuple[str | None, ...]


@dataclass(frozen=True, repr=False, eq=False)
class SourceFields(Shown):
    """One day of a raw asset. `records` has the number of records at each path that they are declared at."""

    asset: str
    day: date
    verdict: Verdict
    before: date | None
    records: dict[str, int]
    paths: pl.DataFrame

    def summary(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "paths"} | {
            "fields": self.paths.to_dicts()
        }

    def _blocks(self) -> Iterator[Block]:
        compared = f", compared with {self.before}" if self.before else ""
        yield Span(f"{self.asset} on {self.day} ({self.verdict}){compared}", "title")
        for place, count in self.records.items():
            yield Span(f"{counted(count, 'record')} at {place}", "plain" if count else "doubt")
            if rows := [_line(row) for row in self.paths.filter(records=place).to_dicts()]:
                yield Grid(["path", "type", "filled", "change", "read by", "examples"], rows)


def _line(row: dict[str, Any]) -> Sequence[object]:
    rate, examples = row["fill_rate"], ", ".join(row["examples"])
    filled = "<1%" if 0 < rate < 0.01 else ">99%" if 0.99 < rate < 1 else f"{rate:.0%}"
    change = Span(row["change"] or "", "bad" if row["change"] == "vanished" and row["read"] else "doubt")
    read_by = "" if row["type"] in ("object", "list") else ", ".join(row["read_by"])
    shown = examples[:_WIDEST_EXAMPLES] + ("…" if examples[_WIDEST_EXAMPLES:] else "")
    return row["path"], row["type"], filled, change, read_by, Span(shown, "faint")


def fields(partitions: Partitions, pipeline: Pipeline | str, source: Source | str, day: Day | None) -> SourceFields:
    pipeline, source = _declared(pipeline, source)
    key = pipeline.raw_key(source)
    days = partitions.days(key)
    if not days:
        raise partitions.missing(key)
    day = days[-1] if day is None or day == LATEST else as_day(day)
    with partitions.open(key, day) as raw:
        verdict = raw.footer.verdict
    before = _day_before(partitions, pipeline, key, [one for one in days if one < day])
    reads = _reads(pipeline, source)
    transforms = (one for entity in pipeline.entities for one in entity.transforms if one.source is source)
    places = [source.records, *(one.records for one in transforms if one.records is not None)]
    counts, rows = {}, []
    for place in {_without_last_list(place): place for place in places}.values():
        start = _route(parse_path(place).steps)
        sets = [partial(_records, partitions, source, key, one, place) for one in filter(None, (day, before))]
        now, *then = survey(sets, partial(_is_read_as_map, reads, start))
        counts[place or "$"] = now.records
        rows += [row | {"records": place or "$"} for row in _rows(now, then[0] if then else Survey(), reads, start)]
    return SourceFields(key, day, verdict, before, counts, pl.DataFrame(rows, _PATHS))


def _declared(pipeline: Pipeline | str, source: Source | str) -> tuple[Pipeline, Source]:
    pipelines = [pipeline] if isinstance(pipeline, Pipeline) else load_pipelines(str(pipeline))
    name = source.name if isinstance(source, Source) else source
    sources = [(one, own) for one in pipelines for own in one.sources]
    found = [(one, own) for one, own in sources if name in (own.name, one.raw_key(own))]
    if not found:
        hint = nearest(name, {own.name for _, own in sources})
        raise ConfigurationError(f"{', '.join(one.name for one in pipelines)} has no source {name!r}. {hint}")
    if len(found) > 1:
        raise ConfigurationError(f"{name} is a source of {', '.join(one.name for one, _ in found)}. Name one of them.")
    return found[0]


def _day_before(partitions: Partitions, pipeline: Pipeline, key: str, days: Sequence[date]) -> date | None:
    """Beside a day on which nothing came, every path would be new."""
    struck = {day for day, mark in read_marks(partitions, pipeline.name).items() if mark.is_bad}
    for day in islice((day for day in reversed(days) if day not in struck), _DAYS_SEARCHED):
        if (footer := partitions.footer(key, day)) and (footer.raw.received or footer.raw.remember):
            return day
    return None


def _records(partitions: Partitions, source: Source, key: str, day: date, place: str) -> Iterator[list[Any]]:
    batch: list[Any] = []
    with partitions.open(key, day) as own:
        raw = RememberedRaw(partitions, key, day, own.footer) if own.footer.raw.remember else own
        for row in (
            row for group, _ in enumerate(raw.first_rows()) for row in raw.row_group(group, RAW.names).to_pylist()
        ):
            # An answer that the source calls empty may have a message where records would be.
            if not 200 <= row["status"] < 300 or (row["records"] == 0 and place == source.records):
                continue
            document, fault = read_document(document_of(source, row, place))
            found, lone = document.records(place), parse_path(place).lone
            found = document.records(lone.text) if lone and not len(found) and row["records"] else found
            for first in range(0, 0 if fault else len(found), _BATCH):
                batch += document.load_all(found.slice(first, min(first + _BATCH, len(found))))
                if len(batch) >= _BATCH:
                    yield batch
                    batch = []
    yield batch


def _rows(now: Survey, then: Survey, reads: dict[Route, list[str]], start: Route) -> Iterator[dict[str, Any]]:
    for steps in in_order({**now.paths, **then.paths} if now.records else ()):
        today, before = now.paths.get(steps), then.paths.get(steps)
        shown = today if today and (today.filled or not before or not before.filled) else before
        assert shown
        # A record, or an element, that is an object says nothing that its members and its holder do not.
        if shown.type_name == "object" and not (steps and isinstance(steps[-1], Key)):
            continue
        route = (*start, *_route(steps))
        readers = [name for read, names in reads.items() if _leads_through(read, route) for name in names]
        rise = _standing(today) - _standing(before) if then.records else 0
        yield {
            "path": spelled_path(steps) or "$",
            "type": shown.type_name,
            "fill_rate": today.filled / now.records if today else 0.0,
            "examples": list(shown.examples),
            "read": bool(readers),
            "read_by": list(dict.fromkeys(readers)),
            "change": "appeared" if rise > 0 else "vanished" if rise < 0 else None,
            "fill_rate_before": (before.filled if before else 0) / then.records if then.records else None,
        }


def _standing(found: Found | None) -> int:
    """A renamed field is often left behind as null, which counts as vanishing too."""
    return 0 if found is None else 2 if found.filled else 1


def _reads(pipeline: Pipeline, source: Source) -> dict[Route, list[str]]:
    """Each route that a transform of the source reads, with the `transform.field` that it is read for."""
    reads: dict[Route, list[str]] = {}
    for entity in pipeline.entities:
        for transform, extractor in entity.extractors.items():
            for text, wanted in extractor.wanted.items() if transform.source is source else ():
                names = [name for name, paths in extractor.paths.items() if text in paths]
                leaves = [name for name in names if not any(other.startswith(f"{name}.") for other in names)]
                for route in _routes_read(parse_path(extractor.records).steps, wanted):
                    reads.setdefault(route, []).extend(f"{transform.name}.{name}" for name in leaves or ["where"])
    return reads


def _routes_read(records: Steps, wanted: Wanted) -> Iterator[Route]:
    """Its own, and those of the fields by which it picks an element or names a key."""
    starts = {"": records, "$envelope": ()}
    yield from (_route((*records, *path.steps)) for path in wanted.record_keys)
    start = records[: holder_depths(records)[wanted.up - 1]] if wanted.up else starts.get(wanted.scope)
    if start is None:
        return
    steps = wanted.path.steps
    yield _route((*start, *steps))
    for number, step in enumerate(steps):
        if isinstance(step, Pick | NamedBy):
            yield _route((*start, *(steps[:number] if isinstance(step, Pick) else ()), *step.field.steps))


def _route(steps: Steps) -> Route:
    keys = (step for step in steps if isinstance(step, Key | Values | NamedBy))
    return tuple(step.name if isinstance(step, Key) else None for step in keys)


def _leads_through(read: Route, route: Route) -> bool:
    pairs = zip(read, route, strict=False)
    return len(read) >= len(route) and all(None in pair or pair[0] == pair[1] for pair in pairs)


def _is_read_as_map(reads: dict[Route, list[str]], start: Route, steps: Steps) -> bool | None:
    route = (*start, *_route(steps))
    following = [read[len(route)] for read in reads if len(read) > len(route) and _leads_through(read, route)]
    return None in following if following else None


def _without_last_list(place: str) -> Steps:
    """`cars` and `cars[*]` are the same records."""
    steps = parse_path(place).steps
    return steps[:-1] if steps[-1:] == (Elements(),) else steps
