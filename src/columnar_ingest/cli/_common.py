"""Options and output that the commands share. Results go to standard output, all else to standard error."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from columnar_ingest.errors import ConfigurationError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class DayType(click.ParamType[date]):
    name = "YYYY-MM-DD"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> date:
        try:
            return value if isinstance(value, date) else date.fromisoformat(value)
        except ValueError:
            self.fail(f"{value!r} is not a day. Write it as YYYY-MM-DD.", param, ctx)


class DayRange(NamedTuple):
    """Both ends count, and None leaves one open."""

    first: date | None = None
    last: date | None = None

    def __str__(self) -> str:
        return f"{self.first or ''}..{self.last or ''}" if any(self) else "any day"


class DaysType(click.ParamType[date | DayRange]):
    name = "DAY|FROM..TO"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> date | DayRange:
        if not isinstance(value, str) or ".." not in value:
            return value if isinstance(value, DayRange) else DayType().convert(value, param, ctx)
        first, last = (DayType().convert(end, param, ctx) if end else None for end in value.split("..", 1))
        if first and last and first > last:
            self.fail(f"The range ends on {last}, before it starts on {first}.", param, ctx)
        return DayRange(first, last)


store_option = click.option(
    "--store",
    metavar="FOLDER|S3_URL",
    callback=lambda context, _, value: value or context.meta.get("store"),
    help="Where the Parquet is kept.  [default: $COLUMNAR_INGEST_STORE, or ./data]",
)
stored_pipelines_argument = click.argument(
    "pipelines", nargs=-1, metavar="[PIPELINE]...", callback=lambda _, __, specs: tuple(map(stored_name, specs))
)
config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="More settings, as JSON or, in a .toml file, TOML.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document, whatever the outcome.")


@dataclass
class _Invocation:
    owes_json: bool = False
    failure: Mapping[str, Any] = field(default_factory=dict)


_invocation = _Invocation()


def start_invocation(*, as_json: bool) -> None:
    _invocation.owes_json, _invocation.failure = as_json, {}


def on_failure(document: Mapping[str, Any]) -> None:
    """What `--json` prints, with an `error` added, if the command raises."""
    _invocation.failure = document


def emit_json(document: object) -> None:
    _invocation.owes_json = False
    click.echo(json.dumps(document, indent=2, default=_json_value))


def report_failure(message: str, *, say: bool = True) -> None:
    if say:
        click.echo(f"Error: {plain(message)}", err=True)
    if _invocation.owes_json:
        emit_json({**_invocation.failure, "error": message})


def flow_settings(file: Path | None, **flags: str | None) -> dict[str, Any]:
    """Those in the file of `--config`, and over them the flags that were given."""
    import tomllib

    parse = tomllib.loads if file and file.suffix.lower() == ".toml" else json.loads
    try:
        given = parse(file.read_text(encoding="utf-8-sig")) if file else {}
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{file} is not JSON (or TOML, in a .toml file): {error}") from None
    if not isinstance(given, dict):
        raise ConfigurationError(f'{file} must hold one object of settings, such as {{"currency": "EUR"}}.')
    return given | {name: value for name, value in flags.items() if value is not None}


def plain(value: object) -> str:
    """Outside text, with nothing left in it that a terminal would obey."""
    return "" if value is None else _CONTROL.sub("\N{REPLACEMENT CHARACTER}", str(value))


def console(*, stderr: bool = False) -> "Console":
    from rich.console import Console

    # Piped output is not folded at 80 columns, so that a key stays on one line for grep.
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(columns: Sequence[str], rows: Iterable[Sequence[object]], *, title: str | None = None) -> "Table":
    """Numbers are grouped and right-aligned. A `rich.text.Text` cell keeps its style; other cells are `plain`."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    result = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for number, column in enumerate(columns):
        numeric = any(type(row[number]) is int for row in rows)
        result.add_column(column, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        cells = (f"{cell:,}" if type(cell) is int else cell for cell in row)
        result.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in cells))
    return result


def stored_name(spec: str) -> str:
    if not spec.endswith(".py"):
        return spec
    from columnar_ingest.pipeline.pipeline import load_pipelines

    return load_pipelines(spec)[0].name


def _json_value(value: object) -> str:
    return value.isoformat() if isinstance(value, date) else str(value)
