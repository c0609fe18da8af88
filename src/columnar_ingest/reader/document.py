"""Questions about one JSON body. The kernel answers each from the bytes, so the body is never decoded whole."""

import json
import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import orjson

from columnar_ingest.errors import LimitError
from columnar_ingest.paths import Path, parse_path
from columnar_ingest.reader import kernel
from columnar_ingest.reader.flaws import Fault
from columnar_ingest.reader.kernel import ANY_DEPTH, CPlan, Flaw, Mode, Oddity, Texts, address_of, spans
from columnar_ingest.reader.plan import ColumnPlan, compile_plan

_PAST_ORJSON = int(~(Oddity.BOM | Oddity.NUL | Oddity.ESCAPE))
_EMPTY = re.compile(rb"[{[]\s*[]}]")
# A pair of surrogates or an escaped backslash, which stay; or half a pair.
_SURROGATES = re.compile(r"(\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|\\u[dD][89a-fA-F]\w\w")


class RecordIds(NamedTuple):
    """The records at a path. `holder` is what stands there, or before its first wildcard."""

    hashes: "array[int]"
    nulls: int
    without_id: int
    holder: "Json | None"


class Number:
    """A number that Python would not write back as it came, such as `1.50`."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Number) and other.text == self.text

    def __repr__(self) -> str:
        return self.text


@dataclass(slots=True, repr=False)
class Json:
    """The value at `body[start:end]`. In a body with a fault, questions see what stands before the fault."""

    body: bytes
    start: int
    end: int
    oddities: int
    nesting: float

    @property
    def is_object(self) -> bool:
        return self.body.startswith(b"{", self.start)

    @property
    def is_list(self) -> bool:
        return self.body.startswith(b"[", self.start)

    @property
    def is_text(self) -> bool:
        return self.body.startswith(b'"', self.start)

    @property
    def is_null(self) -> bool:
        return self.body.startswith(b"null", self.start)

    @property
    def is_empty(self) -> bool:
        """Whether it is `{}` or `[]`."""
        return bool(_EMPTY.match(self.body, self.start))

    @property
    def texts(self) -> Texts:
        return Texts(spans((address_of(self.body) + self.start, self.end - self.start)), [self.body])

    def values(self, path: str, *, only_whole: bool = False) -> Texts:
        """The values at a path, nulls too. Unless `only_whole`, also the one that a fault is inside of."""
        with kernel.read(_plan(Mode.VALUES, path), self.texts, self.nesting) as result:
            found = Texts(spans(result.found.copy()), [self.body])
            return found.slice(0, len(found) - result.unfinished) if only_whole else found

    def records(self, path: str) -> Texts:
        """The records at a path: a list at its end stands for its elements. Nulls are left out."""
        with kernel.read(_plan(Mode.RECORDS, path), self.texts, self.nesting) as result:
            return Texts(spans(result.found.copy()), [self.body])

    def first(self, path: str) -> "Json | None":
        """The first value at a path that is not null."""
        return next((value for value in self.each(self.values(path)) if not value.is_null), None)

    def members(self) -> Iterator[tuple[str, "Json"]]:
        with kernel.read(_plan(Mode.VALUES, "*"), self.texts, self.nesting) as result:
            keys, values = Texts(spans(result.keys.copy())), Texts(spans(result.found.copy()))
        return zip((key.load() for key in self.each(keys)), self.each(values), strict=True)

    def ids(self, records: str, paths: tuple[str, ...]) -> RecordIds:
        """A hash for each record, of the text at `paths` or else of all its text. Hashes differ between processes."""
        with kernel.read(_plan(Mode.IDS, records, paths), self.texts, self.nesting) as result:
            holder = self._at(result.holder.start, result.holder.size) if result.holder.size else None
            return RecordIds(array("q", result.found.copy()), result.nulls, result.without_id, holder)

    def each(self, texts: Texts) -> Iterator["Json"]:
        """Texts that were found in this body."""
        return map(self._at, texts.spans[::2], texts.spans[1::2])

    def first_bytes(self, texts: Texts) -> bytes:
        """The first byte of each of the texts that were found in this body."""
        base = address_of(self.body)
        return bytes([self.body[address - base] for address in texts.spans[::2]])

    def load(self) -> Any:
        """As Python objects. Integers are exact."""
        return _load(memoryview(self.body)[self.start : self.end], self.oddities)

    def load_utf8(self, path: str) -> bytes:
        """The text of a string in this object, with no Python string in between."""
        with kernel.read(_plan(Mode.COLUMNS, "$", (path,)), self.texts, self.nesting) as result:
            view, text = result.columns[0].views.copy(), result.columns[0].text.copy()
        return bytes(text or view[4 : 4 + int.from_bytes(view[:4], sys.byteorder)])  # a short one is inside its view

    def load_all(self, texts: Texts) -> list[Any]:
        """Texts that were found in this body, as Python objects."""
        return list(_load(b"[%b]" % b",".join(texts), self.oddities))

    def load_records(self, path: str) -> list[Any]:
        """The records of a page that is known to have some, if only one in place of the path's list."""
        found, lone = self.records(path), parse_path(path).lone
        return self.load_all(self.records(lone.text) if lone and not len(found) else found)

    def load_exactly(self) -> Any:
        """As `load`, with a `Number` wherever the text of a number would otherwise be lost."""
        return _load_odd(self.body[self.start : self.end], parse_float=_exact_float, parse_int=_exact_int)

    def load_around(self, *inner: "Json") -> Any:
        """As `load`, with null in place of values inside this one, which are given in their order."""
        edges = [self.start, *(edge for value in inner for edge in (value.start, value.end)), self.end]
        return _load(b"null".join(map(self.body.__getitem__, map(slice, edges[::2], edges[1::2]))), self.oddities)

    def _at(self, address: int, size: int) -> "Json":
        start = address - address_of(self.body)
        return Json(self.body, start, start + size, self.oddities, self.nesting)


def read_document(body: bytes, nesting: float = ANY_DEPTH) -> tuple[Json, Fault | None]:
    """Check every byte of a body in UTF-8. Returns its value, and why it is not JSON if it is not."""
    with kernel.read(_plan(Mode.VALUES, "$"), Texts.of([body]), nesting) as result:
        fault = Fault(Flaw(result.fault), result.fault_offset) if result.fault else None
        whole, found = Json(body, 0, len(body), result.oddities, nesting), Texts(spans(result.found.copy()))
    return next(whole.each(found), whole), fault


def read_list(body: bytes, nesting: float = ANY_DEPTH) -> tuple[Json, Texts, Fault | None]:
    """As `read_document`, of a body that starts a list. The same pass finds its whole elements."""
    with kernel.read(_plan(Mode.VALUES, "[*]"), Texts.of([body]), nesting) as result:
        fault = Fault(Flaw(result.fault), result.fault_offset) if result.fault else None
        whole, found = Json(body, 0, len(body), result.oddities, nesting), Texts(spans(result.found.copy()), [body])
        return whole, found.slice(0, len(found) - result.unfinished), fault


def read_lines(body: bytes, nesting: float = ANY_DEPTH) -> tuple[Json, Texts, dict[int, Fault]]:
    """JSON Lines: the body, the value of each good line, and the fault of each other by its number from 1.

    Blank lines are not counted. Reading stops at a line that nests too deeply.
    """
    with kernel.read(_plan(Mode.LINES, "$"), Texts.of([body]), nesting) as result:
        flaws, lines = array("I", result.flaws.copy()), Texts(spans(result.found.copy()), [body])
        whole = Json(body, 0, len(body), result.oddities, nesting)
    faults = zip(flaws[1::4], flaws[2::4], flaws[3::4], strict=True)
    return whole, lines, {line + 1: Fault(Flaw(flaw), offset) for line, flaw, offset in faults}


def value_at(path: str, document: Any, *, exact: bool = False) -> Any:
    """The first value at a path, as Python objects, in a `Json` or in a document that is decoded already."""
    if not isinstance(document, Json):
        return parse_path(path).first(document)
    found = document.first(path)
    return None if found is None else found.load_exactly() if exact else found.load()


def dump(value: Any) -> bytes:
    """As JSON, with each `Number` as it came."""
    return orjson.dumps(value, default=_as_written, option=orjson.OPT_NON_STR_KEYS)


@lru_cache(maxsize=1024)
def _plan(mode: Mode, records: str, columns: Sequence[str] = ()) -> CPlan:
    paths: list[Path] = [parse_path(path) for path in columns]
    return compile_plan(mode, parse_path(records).steps, [ColumnPlan(path.steps) for path in paths])


def _load(text: bytes | memoryview, oddities: int) -> Any:
    if oddities & _PAST_ORJSON:
        return _load_odd(text, parse_int=_integer)
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:  # the kernel has accepted all else about it
        raise _too_deep() from None


def _load_odd(text: bytes | memoryview, **numbers: Any) -> Any:
    """orjson refuses the oddities, and turns an integer past 64 bits into a float."""
    mended = _SURROGATES.sub(lambda escape: escape[1] or "\ufffd", str(text, errors="replace"))
    try:
        return json.loads(mended, strict=False, **numbers)
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> LimitError:
    return LimitError("The JSON nests about a thousand levels or more, which is too deep to become Python objects.")


def _integer(text: str) -> int | Decimal:
    return int(text) if len(text) <= 640 else Decimal(text)  # Python may refuse to read more digits than that


def _exact_int(text: str) -> int | Number:
    return int(text) if len(text) <= 18 else Number(text)


def _exact_float(text: str) -> float | Number:
    return float(text) if repr(float(text)) == text else Number(text)


def _as_written(value: Any) -> orjson.Fragment:
    if not isinstance(value, Number):
        raise TypeError
    return orjson.Fragment(value.text)
