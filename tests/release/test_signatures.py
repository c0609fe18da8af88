"""The comparison itself allows growth and notices breaks."""

from dataclasses import field, make_dataclass

import pytest

from tests.release.signatures import breaks, describe


def function(parameters):
    exec(f"def made({parameters}): ...", scope := {})
    return scope["made"]


RELEASED = describe(function("a, b=1, *, c=(), **options"), {}) | {"options": ["x", "y"]}


@pytest.mark.parametrize(
    "later",
    [
        "a: int, b: float = 1.0, *, c=[], **more",
        "a, b=1, new=None, *, newer=2, c=(), **options",
        "a=None, b=1, c=(), **options",
        "a, b=1, *, y=None, x=3, z=None, c=()",
    ],
)
def test_growth_is_allowed(later):
    assert breaks(RELEASED, function(later)) == []


@pytest.mark.parametrize(
    ("later", "problem"),
    [
        ("first, b=1, *, c=(), **options", "the argument a is gone"),
        ("a, /, b=1, *, c=(), **options", "the argument a is gone"),
        ("a, b=1, **options", "the argument c is gone"),
        ("a, new=0, b=1, *, c=(), **options", "the argument b is no longer at position 1"),
        ("a, *, b=1, c=(), **options", "the argument b is no longer at position 1"),
        ("a, b=True, *, c=(), **options", "the default of b was 1, and is True"),
        ("a, b, *, c=(), **options", "the default of b was 1, and is <required>"),
        ("a, b=1, *, new, c=(), **options", "the argument new is newly required"),
        ("a, b=1, *, c=(), x=None", "the option y is gone"),
        ("a, b=1, *, c=(), x=None, y", "the argument y is newly required"),
    ],
)
def test_a_break_is_named(later, problem):
    assert problem in breaks(RELEASED, function(later))


def test_a_class_may_gain_members_and_may_lose_none():
    def made(*fields, **members):
        cls = make_dataclass("Made", fields, namespace=members)
        cls.__module__ = "columnar_ingest.anywhere"
        return cls

    tags, method = ("tags", list, field(default_factory=list)), function("self, a")
    before = describe(made("name", tags, run=method, size=property(len)), {})
    assert breaks(before, made("name", ("tags", tuple, ()), ("size", int, 0), run=method, stop=method)) == []
    assert breaks(before, made("name", run=function("self, a, b"), size=method)) == [
        "the argument tags is gone",
        "run: the argument b is newly required",
        "size has changed between attribute and method",
        "tags is gone",
    ]
