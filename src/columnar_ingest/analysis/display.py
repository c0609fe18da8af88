"""A result as a person reads it: the same lines and tables in a terminal and in a notebook."""

import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape
from typing import Literal

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

Tone = Literal["plain", "title", "good", "doubt", "bad", "faint"]

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_STYLES = {"plain": "", "title": "bold", "good": "green", "doubt": "yellow", "bad": "bold red", "faint": "dim"}
_CSS = {
    "plain": "",
    "title": "font-weight:600",
    "good": "color:#23874b",
    "doubt": "color:#b07100",
    "bad": "color:#d33;font-weight:600",
    "faint": "opacity:.65",
}


@dataclass(frozen=True)
class Span:
    text: str
    tone: Tone = "plain"


@dataclass(frozen=True)
class Grid:
    """A cell is a number, a span, a list of spans, or anything else as text."""

    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def is_numeric(self, column: int) -> bool:
        return any(type(row[column]) is int for row in self.rows)


Block = Span | Grid


class Shown(ABC):
    """Gives `repr`, Rich and Jupyter the same blocks. Outside text in them stays text."""

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def __rich_console__(self, *_: object) -> Iterator[RenderableType]:
        after_grid = False
        for number, block in enumerate(self._blocks()):
            if number and (after_grid or isinstance(block, Grid)):
                yield Text()
            after_grid = isinstance(block, Grid)
            yield _table(block) if isinstance(block, Grid) else _text(block)

    def __repr__(self) -> str:
        text = io.StringIO()
        Console(file=text, width=160, color_system=None, force_jupyter=False).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    def _repr_html_(self) -> str:
        blocks = (_html_table(one) if isinstance(one, Grid) else f"<div>{_html(one)}</div>" for one in self._blocks())
        # Jupyter would otherwise typeset whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def _spans(cell: object) -> list[Span]:
    if isinstance(cell, Span):
        return [cell]
    if isinstance(cell, list):
        return cell
    return [Span("" if cell is None else f"{cell:,}" if type(cell) is int else str(cell))]


def _text(cell: object) -> Text:
    return Text.assemble(*((_CONTROL.sub("\ufffd", span.text), _STYLES[span.tone]) for span in _spans(cell)))


def _table(grid: Grid) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for number, column in enumerate(grid.columns):
        table.add_column(_text(column), justify="right" if grid.is_numeric(number) else "left", overflow="fold")
    for row in grid.rows:
        table.add_row(*map(_text, row))
    return table


def _html(cell: object) -> str:
    return "".join(f'<span style="{_CSS[span.tone]}">{escape(span.text)}</span>' for span in _spans(cell))


def _html_table(grid: Grid) -> str:
    sides = ["right" if grid.is_numeric(number) else "left" for number in range(len(grid.columns))]

    def line(tag: str, cells: Sequence[object]) -> str:
        pairs = zip(sides, cells, strict=True)
        return "<tr>" + "".join(f'<{tag} style="text-align:{side}">{_html(c)}</{tag}>' for side, c in pairs) + "</tr>"

    body = "".join(line("td", row) for row in grid.rows)
    return f"<table><thead>{line('th', grid.columns)}</thead><tbody>{body}</tbody></table>"
