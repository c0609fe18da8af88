"""Expressions that several shops' formats are built from."""

import re
from collections.abc import Iterator

import polars as pl

from columnar_ingest.catalog.formats.base import clean, first_filled, unguarded, whole
from columnar_ingest.catalog.lists import gathered, rises, spread
from columnar_ingest.catalog.syntax.base import NO_TEXT, Table, examples, is_clean, known_clean
from columnar_ingest.catalog.words import NO, YES

IN_STOCK, OUT_OF_STOCK, BACKORDER = pl.lit("in_stock"), pl.lit("out_of_stock"), pl.lit("backorder")
_ABOVE_ZERO = r"^[^-]*[1-9]"
_ENDLESS = r"(?i:^(?:unlimited|infinite|∞|unbegrenzt|illimité|ilimitado|illimitato)$)"

# A header, or a column of the table's frame.
Column = str | pl.Expr


class Cells:
    """A table's columns by name, which remembers those that were asked for as `used`."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.used: set[str] = set()
        self._cleaned: dict[str, pl.Expr] = {}

    def __call__(self, *names: Column) -> pl.Expr:
        """The first of the named columns that is filled in, without the space around it."""
        return first_filled(*(self._clean(column) for name in names if (column := self.raw(name)) is not NO_TEXT))

    def number(self, *names: Column) -> pl.Expr:
        """An id or a coded value, as by `whole`."""
        return clean(whole(self(*names))) if self._is_respelt(names) else self(*names)

    def unguarded(self, *names: Column) -> pl.Expr:
        return clean(unguarded(self(*names))) if self._is_respelt(names) else self(*names)

    def code(self, *names: Column) -> pl.Expr:
        """An article's code. A long number never ends in ".0" by itself, though a size may."""
        if not self._is_respelt(names):
            return self(*names)
        return known_clean(clean(unguarded(self(*names))).str.replace(r"^([0-9]{5,})\.0$", "$1"))

    def _is_respelt(self, names: tuple[Column, ...]) -> bool:
        if (text := self(*names)) is NO_TEXT:
            return False
        texts = self.table.frame.select(text).to_series().drop_nulls()
        return bool((texts.str.starts_with("'") | texts.str.ends_with(".0")).any())

    def _clean(self, column: pl.Expr) -> pl.Expr:
        """Most columns are clean, and an expression may read one many times."""
        if (name := column.meta.output_name()) not in self._cleaned:
            is_stripped = is_clean(column) or _is_stripped(self.table.frame[name].drop_nulls())
            self._cleaned[name] = known_clean(pl.col(name)) if is_stripped else clean(column)
        return self._cleaned[name]

    def raw(self, name: Column) -> pl.Expr:
        column = self.table.column(name) if isinstance(name, str) else name
        self.used.update(column.meta.root_names())
        return column

    def numbered(self, stem: str) -> Iterator[int]:
        """Each n for which the column with the plain name `stem` and n has something."""
        found = (re.fullmatch(rf"{stem}([0-9]+)", column.name) for column in self.table.frame if column.count())
        return iter(sorted(int(match[1]) for match in found if match))


def _is_stripped(texts: pl.Series) -> bool:
    lengths = texts.str.len_bytes()
    return lengths.min() != 0 and texts.str.strip_chars().str.len_bytes().equals(lengths)


def is_yes(text: pl.Expr) -> pl.Expr:
    return _is_among(text, YES)


def is_no(text: pl.Expr) -> pl.Expr:
    return _is_among(text, NO)


def _is_among(text: pl.Expr, words: str) -> pl.Expr:
    if text is NO_TEXT:
        return pl.lit(False)
    return text.str.contains(rf"(?i)^'?(?:{words.replace(',', '|')})(?:[.,]0+)?$").fill_null(False)


def above_zero(text: pl.Expr) -> pl.Expr:
    """Of a number in any spelling."""
    return text.str.contains(_ABOVE_ZERO)


def by_quantity(quantity: pl.Expr, sold_out: pl.Expr = OUT_OF_STOCK) -> pl.Expr:
    """The availability that a cell for stock gives: by its figure, or else by its word."""
    # Polars works out an inherited `quantity` anew each time that it is named.
    has_some = quantity.str.contains(f"{_ABOVE_ZERO}|{_ENDLESS}")
    return pl.when(has_some).then(IN_STOCK).when(quantity.str.contains("[0-9]")).then(sold_out).otherwise(quantity)


def figure(quantity: pl.Expr) -> pl.Expr:
    """Of a cell that has either a quantity or a word for stock, the quantity."""
    return pl.when(quantity.str.contains("[0-9]")).then(quantity)


def from_above(text: pl.Expr, starts: pl.Expr) -> pl.Expr:
    """For each row, the value on the last row that `starts` a product."""
    return pl.when(starts).then(text.fill_null("")).forward_fill().pipe(filled)


def filled(text: pl.Expr) -> pl.Expr:
    return text.replace("", None)


def id_or(frame: pl.DataFrame, ids: pl.Expr, stand_in: pl.Expr) -> pl.Expr:
    """A row that was written for import has no id yet. Its `stand_in` counts, unless that is another row's id."""
    if ids is NO_TEXT:
        return stand_in
    if not frame.select((ids.is_null() & stand_in.is_not_null()).any()).item():
        return ids
    return pl.coalesce(ids, pl.when(~stand_in.is_in(ids.implode())).then(stand_in))


def lacking(ids: pl.Expr, among: pl.Expr) -> pl.Expr | None:
    """Which of the rows `among` have no id, in a file that has ids."""
    return None if ids is NO_TEXT else among & ids.is_null()


def note_items(table: Table, frame: pl.DataFrame, ids: pl.Expr, found: pl.Expr, what: str, result: str) -> None:
    """`what` follows the number of the rows that are `found`, as in "offers have no price"."""
    if (named := frame.with_columns(_id=ids).filter(found)["_id"]).len():
        table.findings.notes.append(f"{named.len():,} {what} ({examples(named)}). {result}")


def group_id(text: pl.Expr) -> pl.Expr:
    """Some shops write 0 for an item that is in no group."""
    return text if text is NO_TEXT else known_clean(pl.when(text != "0").then(clean(text)))


def first_item(text: pl.Expr, separator: str) -> pl.Expr:
    return text.str.split(separator).list.first()


def telling_apart(pairs: pl.DataFrame) -> pl.DataFrame:
    """Of `pairs`, each a `group`, a `name` and a `value`, those in which the members of a group differ."""
    pairs = pairs.drop_nulls(["group", "value"])
    # Numbers group faster than text.
    hashes = pairs.select(pl.col("group").hash() ^ pl.col("name").hash(1), pl.col("value").hash())
    return pairs.filter(hashes.select((pl.min("value") != pl.max("value")).over("group")).to_series())


def as_options(pairs: pl.DataFrame, height: int) -> pl.Series:
    """The `value`s of each `record` as a variant's name."""
    if rises(pairs["record"]):
        return spread(pairs["value"], pairs["record"], height)
    names = pairs.group_by(pl.col("record").set_sorted(), maintain_order=True).agg("value")
    return spread(names["value"].list.join(" / "), names["record"], height)


def with_pairs(frame: pl.DataFrame, pairs: pl.DataFrame) -> pl.DataFrame:
    """With the lists `_names` and `_values`, from `pairs`: each a `record`, a `name` and a `value`, by record."""
    lists = {f"_{part}s": gathered(pairs[part], pairs["record"], frame.height) for part in ("name", "value")}
    return frame.with_columns(**lists)


def each_of(lists: pl.Series) -> pl.DataFrame:
    """A row for each element: its `record` and its `text`."""
    return lists.to_frame("text").with_row_index("record").explode("text", empty_as_null=False).drop_nulls()


def split_pairs(texts: pl.DataFrame, separator: str) -> pl.DataFrame:
    """With each `text` as a `name` and a `value`."""
    parts = pl.col("text").str.splitn(separator, 2).struct.rename_fields(["name", "value"])
    return texts.lazy().with_columns(parts).unnest("text").collect(engine="streaming")  # on every core


def with_params(frame: pl.DataFrame, params: pl.DataFrame, group: pl.Expr) -> pl.DataFrame:
    """With `params` as by `with_pairs`, and as `_options` those in which the items of a `group` differ."""
    params = params.select("record", "name", "value").drop_nulls()
    record, name = pl.col("record"), pl.col("name")
    if params.select(((record == record.shift()) & (name == name.shift())).any()).item():
        params = params.group_by("record", "name", maintain_order=True).agg(pl.col("value").str.join(", "))
    groups = frame.with_columns(_group=group)["_group"]
    options = telling_apart(params.with_columns(group=groups.gather(params["record"])))
    return with_pairs(frame, params).with_columns(_options=as_options(options, frame.height))
