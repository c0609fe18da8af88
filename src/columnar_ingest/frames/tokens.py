"""Tokens: a value's exact JSON text, as a String column.

A number never passes through a float, and an object where a scalar belongs is only a token that starts with `{`.
A place that could not be reached has the token `!reason<TAB>text`, which no JSON text can be.
"""

from collections.abc import Sequence

import msgspec
import polars as pl

_SHOWN = 500


def misfit(reason: str, text: bytes) -> str:
    return f"!{reason}\t{text[:_SHOWN].decode(errors='replace')}"


def column(values: Sequence[msgspec.Raw | bytes]) -> pl.Series:
    """Many tokens with no Python object made for each. Valid JSON holds no NUL byte, so NUL can part them."""
    if not values:
        return pl.Series(dtype=pl.String)
    try:
        joined = b"\0".join(values).decode()
    except UnicodeDecodeError:
        joined = "\0".join(map(_decoded, values))
    return pl.Series([joined]).str.split("\0").explode()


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


def _decoded(value: msgspec.Raw | bytes) -> str:
    try:
        return bytes(value).decode()
    except UnicodeDecodeError:
        return misfit("not valid Unicode", bytes(value))
