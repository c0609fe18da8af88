"""Compiles the JSON kernel: for a wheel, for an editable install, and when run as a script, in place."""

import argparse
import os
import platform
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
_WARNINGS = (
    *("-Werror", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Wcast-qual", "-Wundef", "-Wvla"),
    *("-Wstrict-prototypes", "-Wmissing-prototypes"),
)
_OLDEST_MACOS = "11.0"


def compile_kernel(target: Path, flags: Sequence[str] = (), compiler: Sequence[str] | None = None) -> None:
    """A process that has the old file loaded keeps it, since the new one is renamed into place."""
    compiler = compiler or system_compiler() or zig_compiler()
    with tempfile.TemporaryDirectory(prefix="libkernel.", dir=target.parent) as folder:
        built = Path(folder, target.name)
        subprocess.run([*compiler, *_FLAGS, *flags, *sorted(READER.glob("native/*.c")), "-o", built], check=True)
        built.replace(target)


@cache
def system_compiler() -> list[str] | None:
    """The first that can build a library. One may be on the PATH without its headers, or be only an installer."""
    with tempfile.TemporaryDirectory() as folder:
        (probe := Path(folder, "probe.c")).write_text("#include <stdlib.h>\nvoid *probe(void) { return malloc(1); }\n")
        for command in filter(None, map(shlex.split, (os.environ.get("CC", ""), "cc", "gcc", "clang"))):
            compiler = [*command, *_macos_flags()]
            try:
                subprocess.run([*compiler, *_FLAGS, probe, "-o", Path(folder, NAME)], check=True, capture_output=True)
            except (OSError, subprocess.CalledProcessError):
                continue
            return compiler
    return None


def zig_compiler() -> list[str]:
    """Zig would otherwise use every instruction of this machine, and the wheel may run on another."""
    target = f"{platform.machine().replace('arm64', 'aarch64')}-macos.{_OLDEST_MACOS}"
    return [*ZIG, "-mcpu=baseline", "-s", *(("-target", target) if sys.platform == "darwin" else ())]


def wheel_tag() -> str:
    """The kernel has no Python headers, so one wheel serves every Python of a platform.

    A universal2 Python names two architectures, and the kernel is built only for the one that is running.
    """
    name = f"macosx-{_OLDEST_MACOS}-{platform.machine()}" if sys.platform == "darwin" else sysconfig.get_platform()
    return "py3-none-" + name.replace("-", "_").replace(".", "_")


def _macos_flags() -> tuple[str, ...]:
    return ("-arch", platform.machine(), f"-mmacosx-version-min={_OLDEST_MACOS}") if sys.platform == "darwin" else ()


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
        build_data.update(pure_python=False, tag=wheel_tag())

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if version != "editable":
            self._folder.cleanup()


def check(target: str) -> None:
    """Compile with warnings as errors: for "native" as an install would, or for one of Zig's targets."""
    compiler = (system_compiler() or ZIG) if target == "native" else (*ZIG, "-target", target)
    with tempfile.TemporaryDirectory() as folder:
        for source in sorted(READER.glob("native/*.c")):
            flags = [flag for flag in _FLAGS if flag != "-shared"]
            subprocess.run([*compiler, *flags, *_WARNINGS, "-c", source, "-o", Path(folder, "kernel.o")], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", nargs="+", default=[], metavar="TARGET", help=check.__doc__)
    targets = parser.parse_args().check
    for target in targets:
        check(target)
    if not targets:
        compile_kernel(READER / NAME)


if __name__ == "__main__":
    main()
