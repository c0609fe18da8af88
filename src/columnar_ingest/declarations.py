"""Checks on the names and objects in a declaration."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import wraps
from typing import ParamSpec, TypeVar

from columnar_ingest.errors import DeclarationError, nearest

P = ParamSpec("P")
T = TypeVar("T")


def require_name(name: object, what: str) -> None:
    """Names become folders and Dagster keys."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_]*", name):
        raise DeclarationError(f"{name!r} cannot name {what}: use letters, digits and underscores.")


def require_known(names: Iterable[str], valid: Collection[str], what: str) -> None:
    for name in names:
        if name not in valid:
            raise DeclarationError(f"{what} names {name!r}, which is not in the schema. {nearest(str(name), valid)}")


def require_distinct(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise DeclarationError(f"{what} has {name!r} {count} times. Give each its own name.")


def all_of(kind: type[T], values: T | Sequence[T] | None, what: str) -> tuple[T, ...]:
    """None, one or several of `kind`, as a tuple."""
    listed = () if values is None else tuple(values) if isinstance(values, list | tuple) else (values,)
    for value in listed:
        if not isinstance(value, kind):
            given = "the name" if isinstance(value, str) else f"the {type(value).__name__}"
            raise DeclarationError(
                f"{what} takes {kind.__name__} objects, not {given} {getattr(value, 'name', value)!r}."
            )
    return tuple(value for value in listed if isinstance(value, kind))


def suggesting_options(function: Callable[P, T]) -> Callable[P, T]:
    """`function` with the same signature. A misspelt keyword is a `DeclarationError` that names the nearest one."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @wraps(function)
    def checked(*arguments: P.args, **options: P.kwargs) -> T:
        for name in options.keys() - known:
            raise DeclarationError(f"There is no option {name!r}. {nearest(name, known)}")
        return function(*arguments, **options)

    return checked
