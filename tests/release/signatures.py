"""Describing a Python name as JSON, and finding what has broken since such a description. Annotations are ignored."""

import dataclasses
import dis
import inspect
from collections.abc import Mapping
from datetime import date, time, timedelta
from enum import Enum
from itertools import pairwise
from pkgutil import resolve_name

import pydantic

REQUIRED, COMPUTED = "<required>", "<computed>"
_CALLED_BY_PYTHON = {"__iter__", "__enter__", "__exit__", "__aenter__", "__aexit__"}
_PROTOCOLS = {"__call__", *_CALLED_BY_PYTHON}
_BY_POSITION = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_BY_NAME = ("POSITIONAL_OR_KEYWORD", "KEYWORD_ONLY")


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("columnar_ingest")


def spelled(value):
    """A default as text. One that is an object of some other kind is only known to be there."""
    if value is inspect.Parameter.empty:
        return REQUIRED
    if isinstance(value, Enum):
        return spelled(value.value)
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if value is None or isinstance(value, int | float | str | bytes | date | time | timedelta):
        return repr(value)
    if isinstance(value, Mapping):
        return repr({key: spelled(item) for key, item in value.items()})
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(spelled, value))
        return f"[{', '.join(items if isinstance(value, list | tuple) else sorted(items))}]"
    return f"<class {value.__name__}>" if inspect.isclass(value) else COMPUTED


def parameters(function, *, bound=False, factories=None):
    """{name: "KIND default"}, in order."""
    found = {}
    for one in list(inspect.signature(function).parameters.values())[bound:]:
        default = spelled(one.default)
        if factory := (factories or {}).get(one.name):
            made = factory()
            default = COMPUTED if isinstance(made, date) else spelled(made)
        found[one.name] = one.kind.name if one.kind.name.startswith("VAR_") else f"{one.kind.name} {default}"
    return found


def _function(function, *, bound=False):
    return {"async": inspect.iscoroutinefunction(function), "parameters": parameters(function, bound=bound)}


def _constructor(cls):
    if issubclass(cls, pydantic.BaseModel):
        defaults = {
            name: REQUIRED if one.is_required() else spelled(one.get_default(call_default_factory=True))
            for name, one in cls.model_fields.items()
        }
        return {name: f"KEYWORD_ONLY {default}" for name, default in defaults.items()}
    if cls.__init__ is object.__init__:
        return {} if cls.__new__ is object.__new__ else parameters(cls.__new__, bound=True)
    if issubclass(cls, Exception) and not inspect.isfunction(cls.__init__):
        return {"message": f"POSITIONAL_ONLY {COMPUTED}"}
    fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
    factories = {one.name: one.default_factory for one in fields if callable(one.default_factory)}
    return parameters(cls.__init__, bound=True, factories=factories)


def _attributes(cls):
    """What an instance has and its class may not: fields, and what the constructor assigns."""
    names = set()
    for base in filter(is_ours, cls.__mro__):
        names |= set(inspect.get_annotations(base))
        for method in filter(inspect.isfunction, map(vars(base).get, ("__init__", "__post_init__"))):
            steps = dis.get_instructions(method)
            names |= {
                step.argval
                for owner, step in pairwise(steps)
                if step.opname == "STORE_ATTR" and "self" in str(owner.argval)
            }
    return names


def _member(cls, name):
    found = inspect.getattr_static(cls, name, None)
    if isinstance(found, staticmethod | classmethod):
        return _function(getattr(cls, name)) | {"on_class": True}
    is_field = dataclasses.is_dataclass(cls) and name in {one.name for one in dataclasses.fields(cls)}
    if inspect.isfunction(found) and not is_field and name not in _CALLED_BY_PYTHON:
        return _function(found, bound=True)
    return "attribute" if hasattr(cls, name) or name in _attributes(cls) else None


def describe(thing, public):
    """`public` has the import path of each of our classes that may be named as a base."""
    if inspect.isfunction(thing):
        return _function(thing)
    if not inspect.isclass(thing) or not is_ours(thing):
        return "attribute"
    names = _attributes(thing).union(*(vars(base) for base in thing.__mro__ if is_ours(base)))
    if issubclass(thing, pydantic.BaseModel):
        names = {name for name in names if not name.startswith("model_")}
    foreign = {Exception: "builtins:Exception", str: "builtins:str", resolve_name("httpx:Auth"): "httpx:Auth"}
    described = {
        "bases": [path for base in thing.__mro__[1:] if (path := (public | foreign).get(base))],
        "abstract": sorted(getattr(thing, "__abstractmethods__", ())),
        "members": {name: _member(thing, name) for name in sorted(names) if name[0] != "_" or name in _PROTOCOLS},
    }
    if dataclasses.is_dataclass(thing):
        described["dataclass"] = True
    if issubclass(thing, Enum):
        described["values"] = {one.name: one.value for one in thing}
    elif not getattr(thing, "_is_protocol", False):
        described["parameters"] = _constructor(thing)
    return described


def breaks(released, thing):
    """What a program that was written for the `released` description could no longer do with `thing`."""
    if released == "attribute":
        return []
    if "members" not in released:
        return _call_breaks(released, _function(thing))
    if not inspect.isclass(thing):
        return ["is no longer a class"]
    found = [f"is no longer a {base}" for base in released["bases"] if not issubclass(thing, resolve_name(base))]
    abstract = set(getattr(thing, "__abstractmethods__", ())) - set(released["abstract"])
    found += [f"subclasses must now define {name}" for name in sorted(abstract)]
    if released.get("dataclass") and not dataclasses.is_dataclass(thing):
        found.append("is no longer a dataclass, which `replace` and `asdict` need")
    for name, value in released.get("values", {}).items():
        if getattr(getattr(thing, name, None), "value", None) != value:
            found.append(f"{name} is no longer {value!r}")
    if "parameters" in released:
        found += _parameter_breaks(released["parameters"], _constructor(thing), released.get("options"))
    for name, before in released["members"].items():
        if (now := _member(thing, name)) is None:
            found.append(f"{name} is gone")
        elif (before == "attribute") != (now == "attribute"):
            found.append(f"{name} has changed between attribute and method")
        elif before != "attribute":
            found += [f"{name}: {problem}" for problem in _call_breaks(before, now)]
    return found


def _call_breaks(before, now):
    found = ["has changed between plain and async"] if before["async"] != now["async"] else []
    if before.get("on_class") and not now.get("on_class"):
        found.append("can no longer be called on the class")
    return found + _parameter_breaks(before["parameters"], now["parameters"], before.get("options"))


def _parameter_breaks(before, now, options):
    """`options` are the names that `**` took, or None if it took any."""
    before, now = ({name: text.partition(" ")[::2] for name, text in one.items()} for one in (before, now))
    kinds = {kind for kind, _ in now.values()}
    positions = [name for name, (kind, _) in now.items() if kind in _BY_POSITION]
    named = {name for name, (kind, _) in now.items() if kind in _BY_NAME}
    found, kept = [], set()
    for place, (name, (kind, default)) in enumerate(before.items()):
        if kind.startswith("VAR_"):
            if kind == "VAR_KEYWORD" and kind not in kinds and options is not None:
                found += [f"the option {option} is gone" for option in options if option not in named]
            elif kind not in kinds:
                found.append(f"*{name} is gone")
            continue
        at_place = positions[place] if place < len(positions) else None
        current = at_place if kind == "POSITIONAL_ONLY" else name if name in named else None
        if current is None:
            found.append(f"the argument {name} is gone")
            continue
        kept.add(current)
        if kind in _BY_POSITION and current != at_place:
            found.append(f"the argument {name} is no longer at position {place}")
        if default not in (REQUIRED, now[current][1]) and (default != COMPUTED or now[current][1] == REQUIRED):
            found.append(f"the default of {name} was {default}, and is {now[current][1]}")
    required = [name for name, (_, default) in now.items() if default == REQUIRED and name not in kept]
    return found + [f"the argument {name} is newly required" for name in required]
