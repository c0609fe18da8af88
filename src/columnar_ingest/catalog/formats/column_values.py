"""The values of a column mapping: checking the stored data of one, and the expression that it stands for."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Any

import polars as pl

from columnar_ingest.catalog.formats.base import PRICE_FIELDS, clean, word
from columnar_ingest.catalog.syntax.base import NO_TEXT
from columnar_ingest.catalog.values import EXACT
from columnar_ingest.catalog.words import AVAILABILITY, is_known
from columnar_ingest.errors import nearest

LIST_FIELDS = ("images", "tags")

_SOURCES = ("column", "constant", "first", "all")
_KEYS = (*_SOURCES, "template", "regex", "split", "words", "otherwise", "factor", "round")
_POSITION = re.compile(r"#([0-9]{1,6})")
# A path may have one pair of braces of its own.
_TEMPLATE = re.compile(r"\{\{|\}\}|\{((?:[^{}]|\{[^{}]*\})*)\}|[{}]|[^{}]+")
MAX_DEPTH = 5


@dataclass(frozen=True)
class Value:
    """One of `column`, `constant`, `first`, `all` and `joined`, and then the steps, in the order of their attributes.

    `joined` has a template's texts and columns. `around` has the texts between which a template puts the value itself.
    `words` are in lower case, with the key None for every other word.
    """

    column: str | None = None
    constant: str | None = None
    first: tuple["Value", ...] = ()
    all: tuple["Value", ...] = ()
    joined: tuple["Value", ...] = ()
    regex: str | None = None
    split: str | None = None
    words: Mapping[str | None, str] | None = None
    around: tuple[str, ...] = ()
    factor: Decimal | None = None
    round: int | None = None

    def parts(self) -> Iterator["Value"]:
        """Itself, and every value inside it."""
        yield self
        for inner in (*self.first, *self.all, *self.joined):
            yield from inner.parts()

    @property
    def columns(self) -> list[str]:
        return [part.column for part in self.parts() if part.column]


def position(column: str) -> int | None:
    """Of a column that is named as `#4`."""
    return int(match[1]) if (match := _POSITION.fullmatch(column)) else None


def parse_field(data: object, field: str) -> Value:
    """As `parse_value`, of one of `columns`, where some fields cannot take every value."""
    value = parse_value(data, field)
    if field in ("id", "sku_id") and not all(choice.columns for choice in (value, *value.first)):
        raise ValueError("an id needs a column, or several rows would have the same")
    if field == "currency":
        for text in _fixed_texts(value):
            if text.strip() and not re.fullmatch(r"[A-Za-z]{3}", text.strip()):
                raise ValueError(f"{text[:80]!r} is no ISO 4217 code, such as EUR")
    if field == "availability":
        for text in _fixed_texts(value):
            if text.strip() and not is_known(text, AVAILABILITY):
                raise ValueError(f"{text[:80]!r} is no availability. {nearest(text, set(AVAILABILITY.values()))}")
    return value


def _fixed_texts(value: Value) -> Iterator[str]:
    """Those that the mapping itself spells out as a result."""
    if value.around:
        return
    if value.words:
        yield from value.words.values()
    elif not value.regex:
        yield value.constant or ""
        for choice in value.first:
            yield from _fixed_texts(choice)


def parse_value(data: object, field: str, depth: int = 0) -> Value:
    """The value of `field` that stored `data` describes. Raises `ValueError`."""
    if isinstance(data, list):
        raise ValueError('write a list as {"first": […]} for the first that is filled, or as {"all": […]}')
    if not isinstance(data, dict):
        return Value(column=parse_column(data))
    if depth > MAX_DEPTH:
        raise ValueError(f"values may be nested {MAX_DEPTH} deep")
    if "position" in data:
        raise ValueError('name a column by its position as in "#4"')
    check_keys(data, _KEYS)
    sources = [key for key in _SOURCES if key in data]
    if len(sources) > 1 or not (sources or "template" in data):
        raise ValueError("give exactly one of `column`, `constant`, `template`, `first` and `all`")
    for keys, fields in ((("all", "split"), LIST_FIELDS), (("factor", "round"), PRICE_FIELDS)):
        if field not in fields and (key := next((key for key in keys if key in data), None)):
            raise ValueError(f"`{key}` is only for {', '.join(fields)}")
    if depth and "round" in data:
        raise ValueError("`round` belongs beside the outermost `first`")
    if "otherwise" in data and "words" not in data:
        raise ValueError("`otherwise` needs `words`")

    def values(entries: object) -> tuple[Value, ...]:
        if not isinstance(entries, list) or not entries:
            raise ValueError(f"`{sources[0]}` takes a list of columns or values")
        return tuple(parse_value(entry, field, depth + 1) for entry in entries)

    parsers: dict[str, Callable[[Any], Any]] = {
        "column": parse_column,
        "constant": parse_text,
        "first": values,
        "all": values,
        "regex": parse_regex,
        "split": _separator,
        "words": lambda words: _words(words, data),
        "factor": _factor,
        "round": _places,
    }
    value = Value(**{key: parse(data[key]) for key, parse in parsers.items() if key in data})
    if value.factor and sum(bool(part.factor) for part in value.parts()) > 1:
        raise ValueError("give `factor` beside `first` or inside it, not both")
    return (
        _with_template(value, parse_text(data["template"]), has_source=bool(sources)) if "template" in data else value
    )


def check_keys(data: Mapping[Any, object], known: Collection[str]) -> None:
    for key in data:
        if key not in known:
            raise ValueError(f"there is no key {key!r}. {nearest(str(key), known)}")


def parse_text(data: object) -> str:
    """A number or a truth value is spelt as in JSON, and null is blank."""
    if not isinstance(data, str | int | float | Decimal | None):
        raise ValueError(f"a text is expected, not {repr(data)[:80]}")
    text = "" if data is None else str(data).lower() if isinstance(data, bool) else str(data)
    if re.search("[\0\ud800-\udfff]", text):
        raise ValueError(f"{text[:80]!r} has a character that cannot be stored")
    return text


def parse_word(data: object) -> str:
    """For comparing: in lower case, and with one spelling of each accent, space and letter."""
    return unicodedata.normalize("NFKC", parse_text(data)).strip().lower()


def parse_column(data: object) -> str:
    if not isinstance(data, str) or not data.strip() or position(data.strip()) == 0:
        raise ValueError(f'{repr(data)[:80]} names no column: give a header, a path, or a position from "#1" on')
    return parse_text(data).strip()


def parse_number(data: object) -> Decimal:
    try:
        number = Decimal(parse_text(data))
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or not -(10**9) <= number <= 10**9 or number != round(number, 14):
        raise ValueError(f"{repr(data)[:80]} is not a number such as 1.19, up to a billion and with up to 14 decimals")
    return number


def parse_regex(data: object) -> str:
    if not (regex := parse_text(data)):
        raise ValueError("`regex` is empty")
    try:
        pl.Series([""]).str.extract(regex, 0)
    except pl.exceptions.PolarsError as error:
        cause = re.search(r"(?m)^error: (.*)", str(error))
        raise ValueError(
            f"{regex[:80]!r} is no regular expression: {cause[1] if cause else 'it is too large'}"
        ) from None
    return regex


def _separator(data: object) -> str:
    if not isinstance(data, str) or not data:
        raise ValueError('`split` takes the text between the items, such as ";"')
    return parse_text(data)


def _factor(data: object) -> Decimal:
    if (factor := parse_number(data)) <= 0:
        raise ValueError("`factor` must be above zero")
    return factor


def _places(data: object) -> int:
    if type(data) is not int or not 0 <= data <= 6:
        raise ValueError("`round` takes a number of decimals from 0 to 6")
    return data


def _words(data: object, beside: Mapping[str, object]) -> dict[str | None, str]:
    if not isinstance(data, dict) or not data:
        raise ValueError('`words` takes a table such as {"ja": "in_stock"}')
    words: dict[str | None, str] = {None: parse_text(beside["otherwise"])} if "otherwise" in beside else {}
    for said, meant in data.items():
        if words.setdefault(parse_word(said), parse_text(meant)) != parse_text(meant):
            raise ValueError(f"`words` has {said!r} twice, since letter case does not count")
    return words


def _with_template(value: Value, template: str, *, has_source: bool) -> Value:
    texts, names = [""], []
    for match in _TEMPLATE.finditer(template):
        if match[0] in ("{", "}"):
            raise ValueError(f"the template {template[:80]!r} has a lone {match[0]}; double it if it is meant as text")
        if match[1] is None:
            texts[-1] += match[0][0] if match[0] in ("{{", "}}") else match[0]
        else:
            names.append(match[1].strip())
            texts.append("")
    if has_source:
        if not names or any(names):
            raise ValueError("beside a column or another source, a template has only {}, which stands for its value")
        return replace(value, around=tuple(texts))
    if not names or not all(names):
        raise ValueError('a template names columns in braces, as in "{Brand} {Name}"; a fixed text is a `constant`')
    parts = [Value(constant=texts[0])]
    for name, text in zip(names, texts[1:], strict=True):
        parts += [Value(column=parse_column(name)), Value(constant=text)]
    return replace(value, joined=tuple(parts))


@dataclass(frozen=True)
class MappedCells:
    """For each row a text, or a list of them."""

    expr: pl.Expr
    is_list: bool = False

    def each(self, change: Callable[[pl.Expr], pl.Expr]) -> "MappedCells":
        return replace(self, expr=self.expr.list.eval(change(pl.element())) if self.is_list else change(self.expr))

    def cut(self, into_list: Callable[[pl.Expr], pl.Expr]) -> "MappedCells":
        if not self.is_list:
            return MappedCells(into_list(self.expr), is_list=True)
        return self.each(lambda text: into_list(text).explode(empty_as_null=False))

    def items(self) -> pl.Expr:
        """A list of those that are filled."""
        items = self.expr if self.is_list else pl.concat_list(self.expr)
        return items.list.eval(clean(pl.element())).list.drop_nulls().fill_null([])


Lookup = Callable[[str], MappedCells]


def evaluate(value: Value, column: Lookup) -> MappedCells:
    """All but the factor, which has to wait until the text is read as an amount."""
    cells = _source(value, column)
    if regex := value.regex:
        group = min(len(pl.Series([""]).str.extract_groups(regex).struct.fields), 1)
        cells = cells.each(lambda text: clean(text).str.extract(regex, group))
    if (separator := value.split) == " ":
        cells = cells.cut(lambda text: text.str.extract_all(r"\S+"))
    elif separator:
        cells = cells.cut(lambda text: text.str.split(separator))
    if words := value.words:
        cells = cells.each(lambda text: _translated(text, words))
    if value.around:
        cells = cells.each(lambda text: _between(clean(text), value.around))
    return cells


def factor_of(value: Value, column: Lookup) -> pl.Expr:
    """For each row, the value's factor, or else that of the alternative that is filled."""
    factor = pl.lit(value.factor or Decimal(1), EXACT)
    for choice in () if value.factor else reversed(value.first):
        is_filled = clean(evaluate(choice, column).expr).is_not_null()
        factor = pl.when(is_filled).then(factor_of(choice, column)).otherwise(factor)
    return factor


def _source(value: Value, column: Lookup) -> MappedCells:
    if value.column:
        return column(value.column)
    if value.constant is not None:
        return MappedCells(pl.repeat(value.constant, pl.len(), dtype=pl.String))
    if value.joined:
        texts = {name: column(name) for name in value.columns}
        filled = {name: one.items().list.first() if one.is_list else clean(one.expr) for name, one in texts.items()}
        parts = [filled[part.column] if part.column else pl.lit(part.constant) for part in value.joined]
        is_filled = pl.any_horizontal(text.is_not_null() for text in filled.values())
        return MappedCells(pl.when(is_filled).then(pl.concat_str(parts, ignore_nulls=True)))
    inner = [evaluate(part, column) for part in (*value.first, *value.all)]
    if value.all:
        return MappedCells(pl.concat_list(cells.items() for cells in inner), is_list=True)
    if not any(cells.is_list for cells in inner):
        return MappedCells(pl.coalesce(clean(cells.expr) for cells in inner))
    lists = [cells.items() for cells in inner]
    return MappedCells(pl.coalesce(pl.when(items.list.len() > 0).then(items) for items in lists), is_list=True)


def spellings(text: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
    """A cell as `parse_word` spells, and that again without the decimals that a spreadsheet gives a whole number."""
    said = word(text.str.normalize("NFKC")).fill_null("")
    return said, said.str.replace(r"^(-?[0-9]+)[.,]00?$", "$1")


def _translated(text: pl.Expr, words: Mapping[str | None, str]) -> pl.Expr:
    known = {said: meant for said, meant in words.items() if said is not None}
    meaning = pl.coalesce(
        said.replace_strict(known, default=NO_TEXT, return_dtype=pl.String) for said in spellings(text)
    )
    other = pl.when(clean(text).is_not_null()).then(pl.lit(words[None])) if None in words else text
    return pl.coalesce(meaning, other)


def _between(text: pl.Expr, texts: tuple[str, ...]) -> pl.Expr:
    return pl.concat_str(pl.lit(texts[0]), *(part for after in texts[1:] for part in (text, pl.lit(after))))
