"""A fingerprint follows a declaration's meaning, and nothing else."""

import os
import subprocess
import sys
import types
from textwrap import dedent

import pytest

from columnar_ingest.fingerprint import fingerprint

IMPORTS = """
import collections, dataclasses, datetime, decimal, enum, functools, logging, operator, os, re, threading, zoneinfo
import httpx
import polars as pl
import columnar_ingest as ci
from columnar_ingest.http import Paging
"""

# Each declares `it`, whose meaning depends on what stands for @.
MEANINGS = {
    "an argument of an expression": "it = pl.col('a').round(@)",
    "a format": "it = pl.col('a').str.to_date('%Y-@')",
    "a member far down a list": "it = pl.col('a').is_in([*range(100, 150), @, *range(200, 250)])",
    "a member of a set": "it = pl.col('a').is_in({'x', 'y', 'z', 'w@'})",
    "the end of a long text": "it = pl.lit('x' * 500 + '@')",
    "a mapping": "it = pl.col('a').replace({'x': 'y', 'z': '@'})",
    "the sign of infinity": "it = pl.col('a') < float('inf') * (@ - 1.5)",
    "a lambda in an expression": "it = pl.col('a').map_elements(lambda x: divmod(x, @)[0], return_dtype=pl.Int64)",
    "a global of a function in an expression": "N = @\ndef f(s): return s * N\nit = pl.col('a').map_batches(f)",
    "a class in an expression": "class F:\n def __call__(self, s): return s * @\nit = pl.col('a').map_batches(F())",
    "an expression in a function": "E = pl.col('a').round(@)\ndef it(r): return E",
    "an enum's categories": "it = {'a': pl.Enum([*'abcdefghijklmnop', '@', *'qrstuvwxyz'])}",
    "a decimal's scale": "it = {'a': pl.List(pl.Decimal(12, @))}",
    "a frame": "T = pl.DataFrame({'a': ['x', '@']})\ndef it(r): return T",
    "a model's bound": "import pydantic\nclass M(pydantic.BaseModel):\n n: int = pydantic.Field(gt=@)\nit = M",
    "a constant": "def it(r): return r.status < @",
    "a constant in a set": "def it(r): return r.status in {'a', 'b', 'c', '@'}",
    "the name of a keyword": "def it(r): return r.get(x@=0)",
    "a default": "def it(r, most=@): return r < most",
    "a keyword default": "def it(r, *, most=@): return r < most",
    "a closure": "def make(most): return lambda r: r < most\nit = make(@)",
    "a global": "MOST = @\ndef it(r): return r < MOST",
    "a global in a comprehension": "MOST = @\ndef it(r): return all(one < MOST for one in r)",
    "a deep container": "C = {'a': [{'b': ({'c': [[[{@, 'x', 'y'}]]]},)}]}\ndef it(r): return C.get(r)",
    "a container beside state": "C, seen = [@], []\ndef it(r): seen.append(C[0]); seen[0] = C",
    "a container whose copy is changed": "C = [@]\ndef it(r): own = list(C); own.append(r); return own",
    "a helper's helper": "def c(): return @\ndef b(): return c()\ndef a(): return b()\ndef it(r): return a()",
    "a nested function": "def it(r):\n def inner(): return @\n return inner()",
    "functions that call each other": "def a(n): return it(n - @)\ndef it(n): return n and a(n)",
    "a list that holds itself": "it = [@]\nit.append(it)",
    "a partial": "def f(r, most): return r < most\nit = functools.partial(f, most=@)",
    "a partial's function": "def f(most, r): return r < @\nit = functools.partial(f, 0)",
    "a cached function": "@@functools.cache\ndef it(r): return @",
    "a decorated function": "import contextlib\n@@contextlib.contextmanager\ndef it(r): yield @",
    "a bound method": "class C:\n def __init__(self, n): self.n = n\n def ok(self, r): return self.n\nit = C(@).ok",
    "a callable": "class C:\n def __call__(self, r): return self.f()\n def f(self): return @\nit = C()",
    "a class's constant": "class C:\n N = @\n def __call__(self, r): return self.N\nit = C()",
    "a base's property": "class B:\n @@property\n def n(self): return @\nclass C(B): pass\nit = C()",
    "slots": "class C:\n __slots__ = ('n',)\n def __init__(self, n): self.n = n\nit = C(@)",
    "a regex": "P = re.compile('x' * 300 + '@')\ndef it(r): return P.match(r)",
    "a regex's flags": "it = re.compile('x', @ * 8).search",
    "a dataclass": "@@dataclasses.dataclass\nclass C:\n n: int = dataclasses.field(repr=False)\nit = C(@)",
    "a named tuple": "it = collections.namedtuple('N', 'a')(@)",
    "an enum": "class E(enum.Enum):\n A = @\ndef it(r): return E.A.value",
    "a decimal": "it = decimal.Decimal('@.50')",
    "a date": "it = datetime.datetime(2026, 3, @, tzinfo=datetime.UTC)",
    "a zone": "it = zoneinfo.ZoneInfo('Etc/GMT+@')",
    "a getter": "it = operator.attrgetter('a@')",
    "a pager of ours": "it = ci.Offset('from', size_param='n', size=@)",
    "a pager's method": "class P(Paging):\n def next(self, page): return page + @\nit = P",
    "a pager's attribute": "class P(Paging):\n def __init__(self, n): self.n = n\nit = P(@)",
    "a subclass of a pager of ours": "class P(ci.Offset): pass\nit = P('from', size_param='n', size=@)",
}

# Calling `it` changes something that is no part of its meaning.
STATES = {
    "a list": "seen = []\ndef it(r): seen.append(r)",
    "a list that another function fills": "seen = []\ndef note(r): seen.append(r)\ndef it(r): len(seen); note(r)",
    "a counter in a dict": "calls = {'n': 0}\ndef it(r): calls['n'] += 1",
    "a list in a dict": "state = {'seen': []}\ndef it(r): state['seen'].append(r)",
    "a global count": "n = 0\ndef it(r):\n global n\n n += 1",
    "a global made on first use": "def it(r):\n global made\n made = r\n return made",
    "a closure's count": "def make():\n n = 0\n def it(r):\n  nonlocal n\n  n += 1\n return it\nit = make()",
    "a closure's set": "def make(seen): return lambda r: seen.add(r)\nit = make(set())",
    "a default": "def it(r, seen=[]): seen.append(r)",
    "a list's own method": "it = [].append",
    "attributes": "class C:\n def __init__(s): s.n, s.all = 0, []\n"
    " def __call__(s, r): s.n += 1; s.last = r; s.all.append(r)\nit = C()",
    "a cached property": "class C:\n @functools.cached_property\n def n(s): return 1\n"
    " def __call__(s, r): s.n\nit = C()",
    "a cache": "@functools.cache\ndef it(r): return r",
    "a logger": "log = logging.getLogger('hook')\ndef it(r): log.debug(r)",
    "a client and a lock": "c, lock = httpx.Client(), threading.Lock()\ndef it(r): lock.acquire(); c.close()",
    "an iterator": "numbers = iter(range(9))\ndef it(r): next(numbers)",
}


def declared(text, file="pipeline.py"):
    exec(compile(IMPORTS + text, file, "exec"), scope := {"__name__": file.removesuffix(".py")})
    return scope["it"]


def filled(text, number):
    return "@".join(part.replace("@", str(number)) for part in text.split("@@"))


@pytest.mark.parametrize("text", MEANINGS.values(), ids=MEANINGS)
def test_it_changes_with_the_meaning_and_not_with_the_file_or_the_line(text):
    one = fingerprint(declared(filled(text, 1)))
    assert fingerprint(declared("\n\n# moved\n" + filled(text, 1), "elsewhere.py")) == one
    assert fingerprint(declared(filled(text, 2))) != one


def test_it_is_the_same_in_every_process():
    program = (
        "from tests.test_fingerprint import *\n"
        "for text in [*(filled(one, 1) for one in MEANINGS.values()), *STATES.values()]:\n"
        "    print(fingerprint(declared(text)), repr(text))"
    )
    first, second = (
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in ("1", "2")
    )
    assert first.splitlines() == second.splitlines()
    assert len(first.splitlines()) == len(MEANINGS) + len(STATES)


@pytest.mark.parametrize("text", STATES.values(), ids=STATES)
def test_what_a_hook_keeps_while_it_runs_is_no_part_of_it(text):
    hook = declared(text)
    before = fingerprint(hook)
    hook("a response")
    assert fingerprint(hook) == before


def test_a_docstring_a_comment_and_a_line_break_change_nothing():
    plain = "def it(r):\n if r: return max(r, 1)\n return 2"
    told = 'def it(r):\n "Why."\n if r:\n  # Because.\n  return max(\n   r,\n   1)\n return 2'
    assert fingerprint(declared(plain)) == fingerprint(declared(told))


def test_what_a_try_covers_is_meaning():
    texts = (
        "def it(r):\n r.a()\n try:\n  r.b()\n except KeyError: pass",
        "def it(r):\n try:\n  r.a()\n  r.b()\n except KeyError: pass",
    )
    assert len({fingerprint(declared(text)) for text in texts}) == 2


@pytest.mark.parametrize("folder", ["project", "site-packages"])
def test_a_neighbouring_module_counts_by_what_is_read_from_it_also_when_installed(monkeypatch, tmp_path, folder):
    name = f"maker_{folder[:4]}"
    settings = types.ModuleType(name)
    settings.__file__ = str(tmp_path / folder / "settings.py")
    monkeypatch.setitem(sys.modules, name, settings)
    exec("import columnar_ingest\nMOST = OTHER = 1\ndef ok(r): return r < MOST", vars(settings))
    hooks = [declared(f"import {name} as s\ndef it(r): return s.{used}") for used in ("MOST", "ok(r)")]
    before = list(map(fingerprint, hooks))
    settings.OTHER = 2
    assert list(map(fingerprint, hooks)) == before
    settings.MOST = 2
    assert set(map(fingerprint, hooks)).isdisjoint(before)


def test_the_environment_is_not_read(monkeypatch):
    hook = declared("from os import environ\ndef it(r): return environ['ACME_KEY'] not in r")
    before = fingerprint(hook)
    monkeypatch.setenv("ACME_KEY", "generated-key")
    assert fingerprint(hook) == before


def test_a_class_inside_an_expression_is_left_as_it_was():
    expression, kind = declared(MEANINGS["a class in an expression"].replace("@", "1") + ", F")
    method = kind.__call__
    fingerprint(expression)
    assert kind.__call__ is method


def test_an_expression_that_cannot_be_seen_into_counts_as_changed():
    text = dedent("""
        lock = threading.Lock()
        it = pl.col('a').map_batches(lambda s: lock and s * @)
    """)
    assert fingerprint(declared(filled(text, 1))) != fingerprint(declared(filled(text, 2)))


def test_a_chain_of_any_length_is_no_error():
    chain = None
    for _ in range(5000):
        chain = [chain]
    assert fingerprint(chain) != fingerprint([])
