"""The built library, and whether `kernel.py` and `plan.py` mirror `kernel.h`."""

import ctypes
import platform
import re
import shutil
import subprocess
import sys

import pytest

from columnar_ingest.errors import ConfigurationError
from columnar_ingest.reader import kernel
from hatch_build import READER, compile_kernel

HEADER = re.sub(r"/\*.*?\*/", "", (READER / "native" / "kernel.h").read_text(), flags=re.DOTALL)
ENUMS = {name: re.findall(r"[A-Z][A-Z_0-9]+", body) for name, body in re.findall(r"enum (\w+) \{(.*?)\}", HEADER, re.S)}
STRUCTS = {
    name: re.findall(r"(\w+)(?:\[\w+\])?[,;]", body)
    for body, name in re.findall(r"struct \{(.*?)\} (\w+);", HEADER, re.S)
}
# These cross the boundary as runs of 32-bit numbers, in this order.
RUNS = {
    "Step": "kind name path level position",
    "Place": "first_key key_count other_members elements",
    "PlaceKey": "name size place",
    "ColumnPlan": "kind level path spelling",
    "FlawRow": "column row flaw offset",
}
elf = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("nm"), reason="needs Linux and binutils")


def layout(struct):
    """The struct's size, and each field's name, offset and size."""
    if struct in RUNS:
        return 4 * len(RUNS[struct].split()), [(name, 4 * n, 4) for n, name in enumerate(RUNS[struct].split())]
    mirror = getattr(kernel, f"C{struct}")
    fields = {name: getattr(mirror, name) for name, _ in mirror._fields_}
    return ctypes.sizeof(mirror), [(name, field.offset, field.size) for name, field in fields.items()]


def symbols(*options):
    lines = subprocess.check_output(["nm", "--defined-only", *options], text=True).splitlines()
    return {name: kind for _, kind, name in (line.split() for line in lines)}


def test_the_constants_and_layouts_match_the_header(tmp_path):
    claims = [f"CI_NO_COLUMN == {kernel.NO_COLUMN}U"]
    assert len(ENUMS) == 7
    for enum, names in ENUMS.items():
        members = {name: name.split("_", 1)[1] for name in names if name != "FLAW_NONE"}
        assert list(members.values()) == list(getattr(kernel, enum).__members__)
        claims += [f"{name} == {getattr(kernel, enum)[short].value}" for name, short in members.items()]
    assert len(STRUCTS) == 10
    for struct, names in STRUCTS.items():
        size, fields = layout(struct)
        assert names == [name for name, _, _ in fields]
        claims.append(f"sizeof({struct}) == {size}")
        claims += [f"offsetof({struct}, {name}) == {offset}" for name, offset, _ in fields]
        claims += [f"sizeof((({struct} *)0)->{name}) == {width}" for name, _, width in fields]
    asserts = "".join(f'_Static_assert({claim}, "{claim}");\n' for claim in claims)
    (source := tmp_path / "claims.c").write_text(f'#include "kernel.h"\n{asserts}')
    compile_kernel(tmp_path / "claims.so", ("-O0", f"-I{READER / 'native'}", str(source)))


def test_the_build_has_this_machines_vector_path():
    expected = {"x86_64": "sse2", "AMD64": "sse2", "aarch64": "neon", "arm64": "neon", "ARM64": "neon"}
    assert kernel.vectors() == expected.get(platform.machine(), "portable")


@elf
def test_the_library_exports_only_its_four_functions():
    exported = set(symbols("--dynamic", kernel.LIBRARY)) - {"_init", "_fini"}
    assert exported == {"ci_read", "ci_free", "ci_free_data", "ci_vectors"}


@elf
def test_the_kernel_has_no_writable_global_state(tmp_path):
    compile_kernel(tmp_path / "bare.so", ("-O0", "-nostartfiles"))
    kinds = {name: kind for name, kind in symbols(tmp_path / "bare.so").items() if not name.startswith("_")}
    assert "ci_read" in kinds
    assert {name for name, kind in kinds.items() if kind not in "tTrR"} == set()


def test_a_missing_library_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel, "LIBRARY", tmp_path / "libkernel.so")
    with pytest.raises(ConfigurationError, match="make setup"):
        kernel.libraries.__wrapped__()
