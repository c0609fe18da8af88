"""Compiles the JSON kernel: for a wheel, for an editable install, and when run as a script, in place."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

READER = Path(__file__).parent / "src" / "columnar_ingest" / "reader"
NAME = "libkernel.dll" if sys.platform == "win32" else "libkernel.so"
ZIG = (sys.executable, "-m", "ziglang", "cc")
_FLAGS = ("-std=c11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden")


def compile_kernel(target: Path, flags: Sequence[str] = (), compiler: Sequence[str] | None = None) -> None:
    """A process that has the old file loaded keeps it, since the new one is renamed into place."""
    # Zig would otherwise use every instruction of this machine, and the wheel may run on another.
    compiler = compiler or system_compiler() or (*ZIG, "-mcpu=baseline", "-s")
    with tempfile.TemporaryDirectory(prefix="libkernel.", dir=target.parent) as folder:
        built = Path(folder, target.name)
        subprocess.run([*compiler, *_FLAGS, *flags, *sorted(READER.glob("native/*.c")), "-o", built], check=True)
        built.replace(target)


@cache
def system_compiler() -> list[str] | None:
    """The first that can build a library. One may be on the PATH without its headers, or be only an installer."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe.c")).write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
        for compiler in filter(None, map(shlex.split, (os.environ.get("CC", ""), "cc", "gcc", "clang"))):
            try:
                subprocess.run([*compiler, *_FLAGS, probe, "-o", Path(folder, NAME)], check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError):
                continue
            return compiler
    return None


class KernelHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        return [] if system_compiler() else ["ziglang>=0.13"]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            compile_kernel(READER / NAME)
            return
        self._folder = tempfile.TemporaryDirectory()
        compile_kernel(built := Path(self._folder.name, NAME))
        build_data["force_include"][str(built)] = f"columnar_ingest/reader/{NAME}"
        # The kernel has no Python headers, so one wheel serves every Python of a platform.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")


if __name__ == "__main__":
    compile_kernel(READER / NAME)
