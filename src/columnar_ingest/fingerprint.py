"""A declaration's fingerprint: it changes when the meaning does, and is otherwise the same in every process.

The user's code counts by its instructions and by all that they name. A library's counts by its name alone. What code
writes to, such as a list that a hook appends to, is state and not meaning; so is a logger, a lock or an open client.
"""

import dataclasses
import dis
import hashlib
import io
import json
import operator
import os
import pickle
import re
import sys
import types
import uuid
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import tzinfo
from enum import Enum
from functools import cache, cached_property, partial, partialmethod
from pathlib import Path
from typing import Any

_LIBRARY = __name__.partition(".")[0]
_DEEPEST = 80
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, type(...))
_VALUES = (tzinfo, operator.attrgetter, operator.itemgetter, operator.methodcaller)
_MUTABLE = (list, dict, set, deque, bytearray)
_MUTATORS = {
    *("add", "append", "appendleft", "clear", "discard", "extend", "insert"),
    *("pop", "popitem", "popleft", "remove", "setdefault", "update"),
}
_CONSTRUCTORS = ("__init__", "__post_init__", "__new__")
_PICKLE = re.compile(rb"\x80[\x04\x05]\x95")


def fingerprint(value: object) -> str:
    """A hash of what `value` means. Only the hash leaves this module, so a secret in it is never stored."""
    speller = _Speller(set())
    digest = speller.digest(value)
    # State shows only in the code that writes it, which may have been met after the code that reads it.
    return _Speller(speller.written).digest(value) if speller.written else digest


class _Speller:
    """`written` has the variables that code was seen to write to. An attribute's name starts with a dot."""

    def __init__(self, written: set[str]) -> None:
        self.written = written
        self._known: dict[int, tuple[object, str]] = {}
        self._open: list[int] = []

    def digest(self, value: object) -> str:
        return hashlib.sha256(self._spell(value).encode(errors="backslashreplace")).hexdigest()[:32]

    def _spell(self, value: object) -> str:
        if type(value) in _PLAIN:
            return hex(value) if type(value) is int else repr(value)  # Python refuses very long decimals
        if id(value) in self._open:
            return f"<{len(self._open) - self._open.index(id(value))} up>"
        if len(self._open) == _DEEPEST:
            return "<deep>"
        if id(value) not in self._known:
            self._open.append(id(value))
            text = ",".join([self._spell(part) for part in self._parts(value)])
            self._open.pop()
            # The value is kept, so that no other takes its id.
            self._known[id(value)] = value, hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()
        return self._known[id(value)][1]

    def _parts(self, value: Any) -> Iterable[object]:
        kind = type(value)
        if kind in (list, tuple):
            return ["list", *value]
        if kind is types.FunctionType:
            return self._function(value)
        if kind is types.CodeType:
            return _instructions(value)
        if issubclass(kind, type):
            return self._class(value)
        if issubclass(kind, types.ModuleType):
            return ["module" if _is_users(value.__name__) else value.__name__]
        if (polars := sys.modules.get("polars")) and issubclass(kind, polars.Expr):
            return _expression(value)
        return [kind, *self._contents(value), *(self._attributes(value) if _is_users(kind.__module__) else ())]

    def _contents(self, value: Any) -> Iterable[object]:
        """What an object holds by virtue of a library's class."""
        match value:
            case Enum():
                return value.name, value.value
            case re.Pattern():
                return value.pattern, value.flags
            case partial() | partialmethod():
                return value.func, value.args, value.keywords
            case types.MethodType():
                return value.__func__, value.__self__
            case types.BuiltinFunctionType() | types.MethodWrapperType():
                return value.__qualname__, None if value.__name__ in _MUTATORS else value.__self__
            case types.MethodDescriptorType() | types.WrapperDescriptorType():
                return [value.__qualname__]
            case property():
                return [value.fget]
            case cached_property():
                return [value.func]
            case staticmethod() | classmethod():
                return [value.__func__]
            case dict() | types.MappingProxyType():
                return [part for item in list(value.items()) for part in item]
            case set() | frozenset():
                return sorted(map(self._spell, list(value)))
            case list() | tuple() | deque():
                return list(value)
        if plain := next((kind for kind in (str, int, float, bytes) if isinstance(value, kind)), None):
            return [plain.__repr__(value)]
        if _is_users(type(value).__module__):
            return ()
        if dataclasses.is_dataclass(value):
            return _given(value)
        if callable(value) and not isinstance(value, _VALUES):  # a wrapper, such as a cache
            return [inner for inner in getattr(value, "__dict__", {}).values() if callable(inner)]
        return _reduced(value)

    def _function(self, function: types.FunctionType) -> Iterator[object]:
        code, scope = function.__code__, function.__globals__
        cells = {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            if cell != types.CellType()
        }
        written = set(_written(code))
        if not _is_users(scope.get("__name__")):
            # What a library's decorator or factory was given is the user's again.
            given = [value for name, value in cells.items() if not _is_state(name, value, written)]
            yield from (str(scope.get("__name__")).partition(".")[0], code.co_qualname, given)
            return
        self.written |= written
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        defaults |= function.__kwdefaults__ or {}
        steps = [step for inner in _nested(code) for step in dis.get_instructions(inner)]
        used = {step.argval: scope[step.argval] for step in steps if _is_global(step) and step.argval in scope}
        yield code
        yield {name: value for name, value in defaults.items() if not _is_state(f"({name}", value, written)}
        yield {name: value for name, value in (used | cells).items() if not _is_state(name, value, self.written)}
        yield self._attributes(function)
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        yield from self._of_modules([*used.values(), *cells.values()], names, set())

    def _of_modules(self, values: Iterable[object], names: set[str], met: set[str]) -> Iterator[object]:
        """What code that uses `names` can read from the user's modules among `values`, as in `settings.LIMIT`."""
        for module in values:
            if type(module) is types.ModuleType and _is_users(module.__name__) and module.__name__ not in met:
                met.add(module.__name__)
                found = {name: vars(module)[name] for name in sorted(names & vars(module).keys())}
                yield self._meant(found)
                yield from self._of_modules(found.values(), names, met)

    def _class(self, kind: type) -> list[object]:
        if not _is_users(kind.__module__):
            # Without its module, which a library is free to move.
            return [kind.__module__.partition(".")[0], kind.__qualname__]
        members = {
            name: member
            for name, member in sorted(vars(kind).items())
            if not name.startswith("__") or isinstance(member, types.FunctionType | staticmethod | classmethod)
        }
        # A pydantic model, which a hook may validate with, keeps its types and bounds apart from its members.
        fields = re.sub(r" at 0x\w+", "", repr(vars(kind).get("__pydantic_fields__")))
        return ["class", kind.__bases__, self._meant(members), fields]

    def _attributes(self, value: object) -> list[object]:
        held = dict(getattr(value, "__dict__", {}))
        for kind in type(value).__mro__ if _is_users(type(value).__module__) else ():
            for name, member in vars(kind).items():
                if isinstance(member, cached_property):
                    held.pop(name, None)
                elif isinstance(member, types.MemberDescriptorType) and hasattr(value, name):
                    held[name] = getattr(value, name)
        return [self._meant(dict(sorted(held.items())))]

    def _meant(self, attributes: Mapping[str, object]) -> dict[str, object]:
        return {name: one for name, one in attributes.items() if not _is_state(f".{name}", one, self.written)}


@cache
def _is_users(module: str | None) -> bool:
    """Code is a library's if it is Python's, ours, or in an installed package that makes no use of ours."""
    package = (module or "").partition(".")[0]
    if package in sys.stdlib_module_names or package == _LIBRARY:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    if package == "__main__" or {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts):
        return True
    return any(
        str(value.__name__ if type(value) is types.ModuleType else kind.__module__).partition(".")[0] == _LIBRARY
        for name, loaded in list(sys.modules.items())
        if name.partition(".")[0] == package
        for value in list(getattr(loaded, "__dict__", {}).values())
        for kind in [value if issubclass(type(value), type) else type(value)]
    )


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _is_global(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_GLOBAL", "LOAD_NAME")


def _instructions(code: types.CodeType) -> Iterator[object]:
    """Without the docstring, and without the padding that depends on how the lines are broken."""
    bytecode, steps, numbers = dis.Bytecode(code), list[dis.Instruction](), {}
    for step in bytecode:
        numbers[step.offset] = len(steps)
        if step.opname not in ("NOP", "EXTENDED_ARG"):
            steps.append(step)
    yield code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for step in steps:
        yield step.opname
        if step.opcode in dis.hasconst:
            yield code.co_consts[step.arg or 0]
        elif step.opcode in dis.hasjrel:
            yield numbers[step.argval]
        else:
            yield step.argval if step.opcode in dis.hasname else step.arg
    for entry in bytecode.exception_entries:  # type: ignore[attr-defined]
        yield [numbers.get(offset) for offset in (entry.start, entry.end, entry.target)]


def _written(function: types.CodeType) -> Iterator[str]:
    """The variables that it changes in place, and with `=` those that it assigns. A local one starts with `(`."""
    for code in () if function.co_name in _CONSTRUCTORS else _nested(function):
        # `seen.append(x)` and `seen[x] = 1` start in the source where `seen` does.
        starts: dict[object, str] = {}
        for step in dis.get_instructions(code):
            action, _, scope = step.opname.partition("_")
            is_attribute = scope in ("ATTR", "METHOD")
            name = f".{step.argval}" if is_attribute else f"({step.argval}" if "FAST" in scope else str(step.argval)
            start = step.positions and (step.positions.lineno, step.positions.col_offset)
            changes = action in ("STORE", "DELETE")
            if (changes and scope == "SUBSCR") or (is_attribute and step.argval in _MUTATORS):
                yield starts.get(start, "")
            elif changes and (scope == "GLOBAL" or is_attribute or step.argval in function.co_freevars):
                yield f"{name}="
            elif action == "LOAD" and (scope in ("GLOBAL", "DEREF", "ATTR") or "FAST" in scope):
                starts[start] = name


def _is_state(name: str, value: object, written: Set[str]) -> bool:
    return f"{name}=" in written or (name in written and isinstance(value, _MUTABLE))


def _given(instance: Any) -> list[object]:
    """The fields that are not at their defaults, so that an option which a later release adds changes nothing."""
    values = ((field, getattr(instance, field.name, None)) for field in dataclasses.fields(instance))
    return [
        (field.name, value)
        for field, value in values
        if field.compare and not (type(value) is type(field.default) and value == field.default)
    ]


def _reduced(value: Any) -> list[object]:
    """What a library's value, such as a date, a decimal or a frame, is made of. What has no equality is a resource."""
    has_equality = any("__eq__" in vars(kind) for kind in type(value).__mro__[:-1])
    if value is os.environ or not (has_equality or isinstance(value, _VALUES)):
        return []
    try:
        reduced = value.__reduce_ex__(2)
    except (TypeError, pickle.PicklingError):
        return []
    return [reduced] if isinstance(reduced, str) else list(reduced[:3])


def _expression(expression: Any) -> list[object]:
    """Polars' own serial form has every argument, which `str` has not."""
    import polars as pl

    def opened(node: Any) -> Any:
        match node:
            case {"Literal": _}:
                return json.dumps(node)
            case {"function": {"Boolean": {"IsIn": _}}, "input": [tested, {"Literal": _} as members]}:
                # They may have been given as a set.
                listed = pl.select(pl.Expr.deserialize(io.StringIO(json.dumps(members)), format="json")).to_series()
                return [node["function"], opened(tested), str(listed.dtype), set(map(repr, listed.explode()))]
            case dict():
                return {key: opened(inner) for key, inner in node.items()}
            case [int(), *_] if all(type(byte) is int and 0 <= byte < 256 for byte in node):
                found = _PICKLE.search(blob := bytes(node))
                return [blob[: found.start()], _Unpickler(io.BytesIO(blob[found.start() :])).load()] if found else blob
            case list():
                return list(map(opened, node))
        return node

    try:
        text = expression.meta.serialize(format="json")
        # JSON has null for each of these.
        unwritten = re.findall(r"-?\binf\b|NaN", str(expression)) if re.search(r'"Float\d*":null', text) else []
        return [opened(json.loads(text)), unwritten]
    except (pl.exceptions.PolarsError, pickle.UnpicklingError):
        # It holds a function that cannot be pickled, and so cannot be seen. It may have changed.
        return [uuid.uuid4().hex]


class _Unpickler(pickle.Unpickler):
    """Polars shows the Python functions of an expression only as pickles, which hold paths and line numbers."""

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if name in ("_make_skeleton_class", "_make_skeleton_enum"):
            # Given the id that stands second last, cloudpickle would overwrite the user's class instead of copying it.
            return lambda *arguments: found(*arguments[:-2], None, arguments[-1])
        return found
