"""What a wheel and an sdist carry, and which compiler builds the kernel."""

import ctypes
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling import build
from packaging.tags import sys_tags

import hatch_build

ROOT = Path(__file__).parents[2]
KERNEL = f"columnar_ingest/reader/{hatch_build.NAME}"


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The files that a build reads, with stale kernels among them, and no .gitignore to hide those."""
    folder = tmp_path / "project"
    shutil.copytree(hatch_build.READER, reader := folder / "src/columnar_ingest/reader")
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", "Makefile", "requirements.txt"):
        shutil.copy(ROOT / name, folder)
    for name in ("libkernel.so", "libkernel.dll"):
        (reader / name).write_bytes(b"stale")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def compilers(tmp_path, monkeypatch):
    """Puts only the given programs on the PATH. Each exits with the given status."""

    def install(**statuses):
        for name, status in statuses.items():
            (tmp_path / name).write_text(f"#!/bin/sh\nexit {status}\n")
            (tmp_path / name).chmod(0o755)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CC", raising=False)
    hatch_build.system_compiler.cache_clear()
    yield install
    hatch_build.system_compiler.cache_clear()


def test_a_wheel_carries_a_fresh_kernel_for_every_python(project, tmp_path):
    name = build.build_wheel(tmp_path)
    tag = name.removesuffix(".whl").split("-", 2)[2]
    assert tag in {str(one) for one in sys_tags() if one.interpreter == "py3" and one.platform != "any"}
    with zipfile.ZipFile(tmp_path / name) as wheel:
        assert [file for file in wheel.namelist() if "libkernel" in file or "native" in file] == [KERNEL]
        assert ctypes.CDLL(wheel.extract(KERNEL, tmp_path)).ci_read


def test_an_sdist_carries_the_source_and_no_kernel(project, tmp_path):
    with tarfile.open(tmp_path / build.build_sdist(tmp_path)) as sdist:
        names = {Path(name).name for name in sdist.getnames()}
    assert names >= {"hatch_build.py", *(source.name for source in hatch_build.READER.glob("native/*.[ch]"))}
    assert not any(name.startswith("libkernel") for name in names)


@pytest.mark.parametrize("changed", ["native/scan.c", "native/kernel.h", None])
def test_make_setup_rebuilds_the_kernel_only_when_its_source_changes(project, changed):
    (project / ".venv").mkdir()
    (project / ".venv/.ready").touch()
    for path in project.rglob("*"):
        os.utime(path, (2, 2) if changed and path.match(changed) else (1, 1))
    assert ("hatch_build.py" in subprocess.check_output(["make", "--dry-run", "setup"], text=True)) == bool(changed)


@pytest.mark.parametrize(
    ("statuses", "variable", "chosen"),
    [
        ({"cc": 0, "gcc": 0, "mine": 0}, "mine --flag", "mine"),
        ({"cc": 0, "gcc": 0}, "absent", "cc"),
        ({"cc": 1, "clang": 0}, "", "clang"),
    ],
)
def test_the_first_compiler_that_works_is_chosen(compilers, project, monkeypatch, statuses, variable, chosen):
    compilers(**statuses)
    monkeypatch.setenv("CC", variable)
    assert hatch_build.system_compiler()[0] == chosen
    assert build.get_requires_for_build_wheel() == []


def test_without_a_compiler_zig_is_required_and_builds_the_kernel(compilers, project, tmp_path):
    compilers(cc=1)
    assert build.get_requires_for_build_wheel() == ["ziglang>=0.13"]
    assert "ziglang>=0.13" in build.get_requires_for_build_editable()
    hatch_build.compile_kernel(tmp_path / hatch_build.NAME)
    assert ctypes.CDLL(str(tmp_path / hatch_build.NAME)).ci_read


@pytest.mark.parametrize(("machine", "zig"), [("arm64", "aarch64"), ("x86_64", "x86_64")])
def test_a_universal_python_gets_a_wheel_for_the_architecture_that_runs(compilers, monkeypatch, machine, zig):
    compilers(cc=0)
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr("sysconfig.get_platform", lambda: "macosx-10.9-universal2")
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert hatch_build.wheel_tag() == f"py3-none-macosx_11_0_{machine}"
    assert hatch_build.system_compiler() == ["cc", "-arch", machine, "-mmacosx-version-min=11.0"]
    assert hatch_build.zig_compiler()[-2:] == ["-target", f"{zig}-macos.11.0"]
