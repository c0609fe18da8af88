"""A build of the kernel under AddressSanitizer and UBSan. It can be loaded only by a process started for it."""

import ctypes
import os
import shutil
import subprocess
import sys
from bisect import bisect_right
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from columnar_ingest.reader import kernel
from columnar_ingest.reader.kernel import Mode, Texts, spans

ROOT = Path(__file__).parents[2]
NEEDS = "the sanitizers need Linux, and gcc with libasan and libubsan"

_VARIABLE = "COLUMNAR_INGEST_TEST_KERNEL"
_FLAGS = (
    *("-O1", "-g", "-fno-omit-frame-pointer", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"),
    "-DSPARE_ROOM(needed)=((needed) < 4096 ? 0 : (needed) / 2)",
)
# Counts the blocks that are held, and fails the allocation at which `allocations_left` is zero.
_ALLOCATOR = """
#include <stdlib.h>
__attribute__((weak, visibility("default"))) _Atomic long blocks_held = 0, allocations_left = -1;
static inline void *held(void *block, int is_new) { blocks_held += block && is_new; return block; }
#define calloc(count, size) (allocations_left-- == 0 ? NULL : held(calloc(count, size), 1))
#define realloc(block, size) (allocations_left-- == 0 ? NULL : held(realloc(block, size), !(block)))
#define free(block) (blocks_held -= (block) != NULL, free(block))
"""


def are_available():
    return sys.platform == "linux" and bool(shutil.which("gcc")) and _runtime("libasan.so").is_absolute()


def are_loaded():
    return _VARIABLE in os.environ


def build(folder, *flags):
    """Returns the environment of a process that is to use the build."""
    from hatch_build import compile_kernel

    (allocator := folder / "allocator.h").write_text(_ALLOCATOR)
    compile_kernel(library := folder / "libkernel.so", (*_FLAGS, "-include", str(allocator), *flags), ["gcc"])
    return os.environ | {
        _VARIABLE: str(library),
        # Without the C++ library from the start, AddressSanitizer cannot pass on the exceptions that Arrow throws.
        "LD_PRELOAD": f"{_runtime('libasan.so')} {_runtime('libstdc++.so.6')}",
        # Python never frees much of its memory, so leaks are found by `blocks_held` instead.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:quarantine_size_mb=32",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


def load_if_asked():
    if are_loaded():
        kernel.LIBRARY = Path(os.environ[_VARIABLE])
        kernel.libraries.cache_clear()
        kernel.read = _read_exact_copies


def counter(name):
    return ctypes.c_long.in_dll(kernel.libraries()[0], name)


@contextmanager
def _read_exact_copies(plan, texts, nesting, read=kernel.read):
    """A `bytes` has a header before it and a NUL after it, which would hide a read just outside the document."""
    libc, blocks, copies = _libc(), [], spans()
    for address, size in zip(texts.spans[::2], texts.spans[1::2], strict=True):
        blocks.append(libc.malloc(size or 1))
        copies.extend((ctypes.memmove(blocks[-1], address, size) + (size == 0), size))
    try:
        with read(plan, Texts(copies), nesting) as result:
            if plan.mode != Mode.COLUMNS:
                _point_back(result, plan.mode, dict(zip(copies[::2], texts.spans[::2], strict=True)))
            yield result
    finally:
        for block in blocks:
            libc.free(block)


def _point_back(result, mode, originals):
    """Moves each text that was found from its document's copy to the document. `originals` has both addresses."""
    copies, texts = sorted(originals), [result.holder]
    for buffer in () if mode == Mode.IDS else (result.found, result.keys):
        addresses = range(buffer.data, buffer.data + buffer.size, ctypes.sizeof(kernel.CText))
        texts += map(kernel.CText.from_address, addresses)
    for text in texts:
        if text.start:
            copy = copies[bisect_right(copies, text.start) - 1]
            text.start += originals[copy] - copy


@cache
def _libc():
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes, libc.malloc.restype = (ctypes.c_size_t,), ctypes.c_void_p
    libc.free.argtypes, libc.free.restype = (ctypes.c_void_p,), None
    return libc


def _runtime(name):
    return Path(subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip())
