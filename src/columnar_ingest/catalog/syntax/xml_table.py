"""XML's records as a table, whose columns are paths such as `name`, `@id` and `images/image`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import polars as pl

from columnar_ingest.catalog.lists import firsts, gathered
from columnar_ingest.catalog.syntax.base import FAULT, NO_TEXT, Table, column_names, known_clean
from columnar_ingest.catalog.syntax.xml_records import VALUES, local_name, why_unread

_NO_VALUES = pl.DataFrame(schema=VALUES)
_SELECTS = re.compile(r"""([^\[\]]+)\[([^\[\]=]+)=\s*["']?([^\[\]]*?)["']?\s*\](.*)""")


@lru_cache(maxsize=4096)
def key_of(path: str) -> str:
    """The same for all spellings of a path."""
    steps = path.replace("@", "/@").split("/")
    return "/".join("@" * step.startswith("@") + local_name(step) for step in steps if step.strip(". "))


@dataclass(frozen=True)
class XmlTable(Table):
    """A column has each record's first value at its path.

    Attributes:
        root: The name of the document's root.
        record: The name of the records' element.
        values: By `key_of` its path, every element or attribute, in the document's order: its `record`, its `place`
            in the document, and its `text`.
        beside: Reads other records of the same document, such as a list of categories.
    """

    root: str
    record: str
    values: Mapping[str, pl.DataFrame]
    beside: Callable[[str], "XmlTable"]

    def has(self, *names: str) -> bool:
        return any(map(self._name, names))

    def column(self, *names: str) -> pl.Expr:
        name = next(filter(None, map(self._name, names)), None)
        return known_clean(pl.col(name)) if name and self.frame[name].count() else NO_TEXT

    def every(self, path: str, per: str | None = None) -> pl.Series:
        """For each record, a list of all values at `path`, or null.

        With `per`, the path of an element around them, a list has the first value in each such element, or null. A step
        of `path` may choose among elements: `param[@name=Color]`, `PARAM[PARAM_NAME=Size]/VAL`.
        """
        found = self._found(path).drop_nulls("text") if per is None else self.inside(per, text=path)
        return gathered(found["text"], found["record"], self.frame.height)

    def inside(self, holder: str, **paths: str) -> pl.DataFrame:
        """A row for each element at `holder`: its `record`, its `place`, and the first value at each of `paths`."""
        holders = self._found(holder).drop("text")
        for name, path in paths.items():
            found = self._found(path).drop_nulls("text")
            rows = holders["place"].search_sorted(found["place"], "right").cast(pl.Int64) - 1
            found = found.with_columns(row=rows).filter(rows >= 0)
            found = found.filter(holders["record"].gather(found["row"]) == found["record"])
            holders = holders.with_columns(firsts(found["text"], found["row"], holders.height).alias(name))
        return holders

    def why_unread(self, path: str) -> str | None:
        """Why nothing is read at `path`, whatever the document has."""
        steps = key_of(re.sub(r"\[.*?\]", "", path)).split("/")
        return None if self.has(path) else why_unread([step for step in steps if not step.startswith("@")])

    @classmethod
    def united(cls, tables: Sequence[Self]) -> Self:
        """The records of several documents."""
        values: dict[str, list[pl.DataFrame]] = {}
        header = list({key_of(name): name for table in tables for name in table.header}.values())
        names, frames, count, places = dict(zip(map(key_of, header), column_names(header), strict=True)), [], 0, 0
        for table in tables:
            for key, found in table.values.items():
                values.setdefault(key, []).append(moved(found, count, places))
            places += 1 + max((found["place"][-1] for found in table.values.values() if found.height), default=0)
            frames.append(table.frame.rename({old: names[key] for key, old in table._names().items()}))
            count += table.frame.height
        frame = pl.concat(frames, how="diagonal").select(*names.values(), FAULT)
        return replace(tables[0], header=header, frame=frame, values={k: pl.concat(v) for k, v in values.items()})

    def _names(self) -> dict[str, str]:
        return dict(zip(map(key_of, self.header), self.frame.columns, strict=False))

    def _name(self, path: str) -> str | None:
        names, key = self._names(), key_of(path)
        return names.get(key) or names.get(f"@{key}")

    def _found(self, path: str) -> pl.DataFrame:
        if not (selects := _SELECTS.fullmatch(path)):
            return self.values.get(key := key_of(path), self.values.get(f"@{key}", _NO_VALUES)).rechunk()
        holder, child, wanted, rest = selects.groups()
        holders = self.inside(holder, chosen=f"{holder}/{child}")
        found = self._found(holder + rest)
        chosen = holders["chosen"].str.to_lowercase() == wanted.lower()
        return found.filter(chosen.gather(holders["place"].search_sorted(found["place"], "right") - 1))


def moved(values: pl.DataFrame, records: int, places: int) -> pl.DataFrame:
    """As they are numbered after that many `records` and `places`."""
    return pl.DataFrame([values["record"] + records, values["place"] + places, values["text"]])
