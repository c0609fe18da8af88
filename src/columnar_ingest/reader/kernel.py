"""The binding of the C kernel. Its types and constants mirror `native/kernel.h`, which explains them."""

import ctypes
import sys
from array import array
from collections.abc import Iterable, Iterator, Sequence
from ctypes import POINTER, Structure, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from functools import cache
from pathlib import Path
from typing import Any

from columnar_ingest.errors import ConfigurationError

LIBRARY = Path(__file__).with_name("libkernel.dll" if sys.platform == "win32" else "libkernel.so")
NO_COLUMN = 2**32 - 1
ANY_DEPTH = 2**31
_SIZE_T = "Q" if ctypes.sizeof(c_size_t) == 8 else "I"
# Handing the interpreter lock to another thread and back takes longer than reading this much.
_READ_WITH_LOCK = 1 << 16

Mode = IntEnum("Mode", "VALUES RECORDS IDS LINES COLUMNS", start=0)
StepKind = IntEnum("StepKind", "END ROW KEY NAMED_BY VALUES INDEX PICK ELEMENTS", start=0)
Level = IntEnum("Level", "DOCUMENT PARENT MEMBER RECORD", start=0)
ColumnKind = IntEnum("ColumnKind", "TEXT LIST KEY", start=0)
Spelling = IntEnum("Spelling", "PLAIN MARKED VERBATIM", start=0)
Oddity = IntFlag("Oddity", "BOM CONTROL NOT_FINITE SURROGATE NOT_UTF8 NUL WIDE_NUMBER ESCAPE")
Flaw = IntEnum(
    "Flaw",
    "CUT EMPTY TOO_DEEP TOO_LARGE VALUE KEY COLON COMMA ESCAPE DIGIT TRAILING "
    "NO_RECORDS NOT_OBJECT NOT_LIST IS_OBJECT IS_LIST NOT_UNICODE",
)


def _fields(names: str, kind: Any) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class CText(Structure):
    _fields_ = _fields("start size", c_size_t)


class CBuffer(Structure):
    _fields_ = _fields("data size capacity", c_size_t)

    def copy(self) -> bytes:
        if self.size >= 2**31:  # past what `string_at` takes
            raise MemoryError("The JSON reader found too many values at once")
        return ctypes.string_at(self.data, self.size)


class Taken:
    """The memory of a buffer, which the result then no longer has. It is freed with this object."""

    def __init__(self, buffer: CBuffer) -> None:
        self._free = libraries()[0].ci_free_data
        self.address, self.size, buffer.data = buffer.data, buffer.size, 0

    def __del__(self) -> None:
        self._free(self.address)


class CColumn(Structure):
    _fields_ = (*_fields("valid views text list_valid offsets", CBuffer), ("first_nulls", c_size_t))


class CPlan(Structure):
    _fields_ = (
        *_fields("names places keys steps columns", c_void_p),
        ("seed", c_uint64),
        *_fields("column_count mode portable", c_uint32),
    )


class CResult(Structure):
    _fields_ = (
        *_fields("found keys flaws", CBuffer),
        ("excerpts", CColumn),
        *_fields("documents numbers", CBuffer),
        ("owners", CBuffer * Level.RECORD),
        ("columns", POINTER(CColumn)),
        ("holder", CText),
        *_fields("column_count oddities fault fault_offset nulls without_id unfinished", c_uint32),
    )


def address_of(data: bytes) -> int:
    return c_size_t.from_buffer(ctypes.c_char_p(data)).value


def spans(data: bytes | Iterable[int] = b"") -> "array[int]":
    """Texts as the kernel takes and gives them: the address and the size of each, in turn."""
    return array(_SIZE_T, data)


@dataclass
class Texts:
    """Documents that stay where they are. `owners` keeps alive the memory that `spans` point into."""

    spans: "array[int]" = field(default_factory=spans)
    owners: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, bodies: Iterable[bytes]) -> "Texts":
        texts = cls()
        for body in bodies:
            texts.spans.extend((address_of(body), len(body)))
            texts.owners.append(body)
        return texts

    def extend(self, other: "Texts") -> None:
        self.spans += other.spans
        self.owners += other.owners

    def slice(self, start: int, stop: int) -> "Texts":
        return Texts(self.spans[2 * start : 2 * stop], [self.owners])

    def take(self, indices: Sequence[int]) -> "Texts":
        """Those at `indices`, which are in order."""
        if len(indices) == len(self):
            return self
        return Texts(spans(self.spans[2 * index + half] for index in indices for half in (0, 1)), [self.owners])

    def put(self, index: int, body: bytes) -> None:
        self.spans[2 * index : 2 * index + 2] = spans((address_of(body), len(body)))
        self.owners.append(body)

    def __len__(self) -> int:
        return len(self.spans) // 2

    def __iter__(self) -> Iterator[bytes]:
        """A copy of each."""
        for index in range(0, len(self.spans), 2):
            yield ctypes.string_at(self.spans[index], self.spans[index + 1])


class read:  # named as the function that it would be, if generators were not too slow for small pages
    """Run the kernel. What the result points to is freed at the end of the block."""

    __slots__ = ("_result",)

    def __init__(self, plan: CPlan, texts: Texts, nesting: float) -> None:
        address, numbers = texts.spans.buffer_info()
        library = libraries()[numbers != 2 or texts.spans[1] >= _READ_WITH_LOCK]
        self._result = library.ci_read(plan, address, numbers // 2, int(min(nesting, ANY_DEPTH)))
        if not self._result:
            raise MemoryError("The JSON reader ran out of memory")

    def __enter__(self) -> CResult:
        result: CResult = self._result.contents
        return result

    def __exit__(self, *exception: object) -> None:
        libraries()[0].ci_free(self._result)


def vectors() -> str:
    """The vector instructions that this build uses: "sse2", "neon", or "portable" for none."""
    return str(libraries()[0].ci_vectors().decode())


@cache
def libraries() -> tuple[ctypes.CDLL, ctypes.CDLL]:
    """The kernel twice: called with the interpreter lock held, and with it released."""
    try:
        loaded = ctypes.PyDLL(str(LIBRARY)), ctypes.CDLL(str(LIBRARY))
    except OSError as error:
        raise ConfigurationError(
            f"The JSON kernel cannot be loaded: {error}. Install columnar-ingest again; in a clone, run `make setup`."
        ) from None
    for library in loaded:
        library.ci_read.argtypes = POINTER(CPlan), c_void_p, c_size_t, c_size_t
        library.ci_read.restype = POINTER(CResult)
        library.ci_free.argtypes, library.ci_free.restype = (POINTER(CResult),), None
        library.ci_free_data.argtypes, library.ci_free_data.restype = (c_void_p,), None
        library.ci_vectors.restype = ctypes.c_char_p
    return loaded
