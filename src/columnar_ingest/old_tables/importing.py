"""Files and folders of tables to the days of one source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from columnar_ingest.errors import ConfigurationError, InputError, nearest
from columnar_ingest.http.limits import Limits
from columnar_ingest.old_tables.files import Row, day_in, kind_of, read_rows
from columnar_ingest.old_tables.records import Nesting
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.source import Source
from columnar_ingest.raw.tables import land_table, leave_vacant
from columnar_ingest.store.partitions import Partitions

_NO_DAY = "has no single date in its name, such as 2023-05-17 or 20230517. Rename it, or import it alone with --day."


@dataclass
class FoundFiles:
    """The files of each day, oldest day first; the tables that have no day, with why; and files that are no tables."""

    days: dict[date, list[Path]] = field(default_factory=dict)
    undated: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ImportedTable:
    """`written` is False if the day had just these rows already."""

    rows: int
    written: bool
    notes: list[str]


def source_named(pipelines: Sequence[Pipeline], name: str | None) -> tuple[Pipeline, Source]:
    """Without a name, the only source that there is."""
    if len(pipelines) > 1:
        raise ConfigurationError(f"A table belongs to one market. Name one of {', '.join(p.name for p in pipelines)}.")
    sources = {source.name: source for source in pipelines[0].sources}
    if name is None and len(sources) > 1:
        raise ConfigurationError(f"Say whose records the rows are, with --source: one of {', '.join(sources)}.")
    if name is not None and name not in sources:
        raise ConfigurationError(f"{pipelines[0].name} has no source {name!r}. {nearest(name, sources)}")
    return pipelines[0], sources[name or next(iter(sources))]


def find_tables(paths: Sequence[Path], day: date | None) -> FoundFiles:
    """Without `day`, each file's is in its name, or else in those of the folders that it was found in."""
    found, days = FoundFiles(), dict[date, list[Path]]()
    for file, below in dict(_files(paths, found.skipped)).items():
        named = day_in(file.name) or day_in(below)
        if day and named and named != day and file not in paths:
            raise ConfigurationError(f"{file} is named for {named}, not {day}. Leave out --day to go by the names.")
        if its_day := day or named:
            days.setdefault(its_day, []).append(file)
        else:
            found.undated.append(f"{file} {_NO_DAY}")
    if not days:
        nothing = f"There is no Parquet, CSV, JSON or JSON Lines file in {', '.join(map(str, paths))}."
        raise InputError(next(iter(found.undated), nothing))
    found.days = dict(sorted(days.items()))
    return found


def _files(paths: Sequence[Path], skipped: list[str]) -> Iterator[tuple[Path, str]]:
    for path in paths:
        if not path.is_dir():
            yield path, ""
            continue
        for file in sorted(one for one in path.rglob("*") if one.is_file() or one.is_symlink()):
            below = file.relative_to(path)
            if kind_of(file) and not any(part.startswith((".", "__MACOSX")) for part in below.parts):
                yield file, f"{path.resolve().name}/{below.parent.as_posix()}"
            else:
                skipped.append(str(file))


def import_table(
    pipeline: Pipeline,
    source: Source,
    files: Sequence[Path],
    partitions: Partitions,
    day: date,
    *,
    complete: bool = False,
    replace: bool = False,
) -> ImportedTable:
    """Make the rows of `files` the source's raw for a day. All are read first, so a bad one changes nothing."""
    pipeline.require_day(day)
    if not source.in_use(day):
        runs = f"it runs {source.period}" if source.period else "the sources that it comes after are not"
        raise ConfigurationError(f"The source {source.name} is not in use on {day}: {runs}. See its `start` and `end`.")
    nesting, notes = Nesting(pipeline, source), list[str]()
    tables: list[tuple[str, list[Row]]] = []
    for file in files:
        rows = read_rows(file, source.records, nesting.names, source.limits or Limits(), notes)
        try:
            tables.append((file.name, nesting(rows, notes)))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    written = land_table(source, tables, partitions, pipeline.raw_key(source), day, complete=complete, replace=replace)
    for other in pipeline.sources:
        if other.in_use(day):
            leave_vacant(other, partitions, pipeline.raw_key(other), day)
    notes += _still_unknown(pipeline, source, partitions, day) if complete else ()
    return ImportedTable(sum(len(rows) for _, rows in tables), written, list(dict.fromkeys(notes)))


def _still_unknown(pipeline: Pipeline, source: Source, partitions: Partitions, day: date) -> Iterator[str]:
    """A person's word for one source does not make an entity of several complete."""
    for entity in pipeline.entities:
        sources = [one.source for one in entity.transforms if one.source.in_use(day)]
        for other in sources if source in sources else ():
            stored = partitions.footer(pipeline.raw_key(other), day)
            if stored and not stored.rows and stored.verdict.badness:
                lack = f"no answer yet for some {other.remember}" if other.remember else "nothing"
                yield (
                    f"{entity.name} also comes from {other.name}, and is not complete on a day for which that has "
                    f"{lack}. Import it too or, if it was not in use then, give {other.name} a start=."
                )
