"""Tokens: a value's exact JSON text, as a String column.

A number never passes through a float, and an object where a scalar belongs is only a token that starts with `{`.
A place that could not be reached has the token `!reason<TAB>text`, which no JSON text can be.
"""

from collections.abc import Sequence

import polars as pl

SEPARATOR = b"\0"  # valid JSON holds no NUL byte
_SHOWN = 500


def misfit(reason: str, text: bytes) -> str:
    return f"!{reason}\t{text[:_SHOWN].decode(errors='replace')}"


def column(chunks: Sequence[bytes]) -> pl.Series:
    """The tokens of chunks that were joined with `SEPARATOR`, with no Python object made for each."""
    if not chunks:
        return pl.Series(dtype=pl.String)
    try:
        texts = pl.Series(chunks, dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.ComputeError:
        texts = pl.Series([_decoded(token) for chunk in chunks for token in chunk.split(SEPARATOR)])
    return texts.str.split(SEPARATOR.decode()).explode()


def is_unfit(token: pl.Expr) -> pl.Expr:
    """Whether the token is no scalar."""
    return token.str.starts_with("{") | token.str.starts_with("[") | token.str.starts_with("!")


def text(token: pl.Expr, *, escapes: bool = True) -> pl.Expr:
    """A string's content, or any other scalar as it was written; null for null and for what is no scalar.

    `escapes=False` is faster, and right for a column that holds no backslash.
    """
    quoted = token.str.starts_with('"')
    content = token.str.strip_chars('"')
    if escapes:
        escaped = pl.when(quoted & token.str.contains("\\", literal=True)).then(token)
        content = pl.coalesce(escaped.str.json_decode(pl.String), content)
    return pl.when(quoted).then(content).when(~is_unfit(token) & (token != "null")).then(token)


def text_of(column: pl.Series) -> pl.Expr:
    """`text` of a frame's column, by the faster way if it will do."""
    return text(pl.col(column.name), escapes=column.str.contains("\\", literal=True).any()).alias(column.name)


def reason(token: pl.Expr) -> pl.Expr:
    """Why an unfit token is no value."""
    return (
        pl.when(token.str.starts_with("!"))
        .then(token.str.extract(r"^!([^\t]*)"))
        .when(token.str.starts_with("{"))
        .then(pl.lit("an object where one value belongs"))
        .otherwise(pl.lit("a list where one value belongs"))
    )


def shown(token: pl.Expr) -> pl.Expr:
    """A token or text as a reject quotes it."""
    return token.str.replace(r"^![^\t]*\t", "").str.head(_SHOWN)


def _decoded(value: bytes) -> str:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return misfit("not valid Unicode", value)
