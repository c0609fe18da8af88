"""The kernel's tests again, and the fuzzer, in processes that have the sanitized build."""

import re
import subprocess
import sys

import pytest

from tests.reader import fuzz, sanitizers

pytestmark = pytest.mark.skipif(not sanitizers.are_available(), reason=sanitizers.NEEDS)

READ = """
from columnar_ingest.reader.document import read_document
from tests.reader import sanitizers

sanitizers.load_if_asked()
read_document(%r)
"""


def python(environment, *arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=sanitizers.ROOT, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    return sanitizers.build(tmp_path_factory.mktemp("sanitized"))


@pytest.fixture
def break_kernel(tmp_path, monkeypatch):
    """Makes later builds use a copy of the source with one change."""

    def change(old, new):
        (tmp_path / "native").mkdir()
        for source in (sanitizers.ROOT / "src/columnar_ingest/reader/native").glob("*.[ch]"):
            (tmp_path / "native" / source.name).write_text(source.read_text().replace(old, new))
        assert new in (tmp_path / "native" / "scan.c").read_text()
        monkeypatch.setattr("hatch_build.READER", tmp_path)

    return change


@pytest.mark.timeout(600)
@pytest.mark.parametrize("module", ["test_cases", "test_generated", "test_out_of_memory"])
def test_the_tests_pass_under_the_sanitizers(sanitized, module):
    # A sanitizer ends the process, so its report must not be held back by pytest.
    done = python(sanitized, "-m", "pytest", "-qx", "--capture=sys", "-pno:cacheprovider", f"tests/reader/{module}.py")
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[:5000]
    assert " passed" in done.stdout


@pytest.mark.parametrize(
    ("old", "new", "body", "report"),
    [
        ("return at < end ? *at : 0;", "return at <= end ? *at : 0;", b"[1,", "0 bytes .* 3-byte region"),
        ("vectors && end - at >= 16", "vectors && end - at >= 15", b'"' + b"x" * 15, "0 bytes .* 16-byte region"),
        ("scanner->end[-1] >= '0'", "scanner->start[-1] >= '0'", b"[1,", "1 bytes .* 3-byte region"),
        ("(*code & 0x3FF) << 10)", "(*code & 0x3FF) << (*code & 63))", rb'"\ud83d\ude00"', "shift exponent 61"),
    ],
    ids=["one byte past the end", "a vector past the end", "one byte before the start", "undefined behaviour"],
)
def test_the_sanitizers_see_a_planted_error(break_kernel, tmp_path, old, new, body, report):
    break_kernel(old, new)
    done = python(sanitizers.build(tmp_path, "-O0"), "-c", READ % body)
    assert done.returncode != 0
    assert re.search(report, done.stderr)


def test_a_short_fuzz_run_finds_nothing(tmp_path, capfd):
    assert fuzz.main(["--seconds=3", "--seed=1", f"--failures={tmp_path}"]) == 0
    assert re.fullmatch(r"Seed 1\n\d+ s: [\d,]+ cases.*\nNo failure.\n", capfd.readouterr().out)


def test_the_fuzzer_saves_the_case_that_crashed_and_replays_it(break_kernel, tmp_path, capfd):
    break_kernel("return at < end ? *at : 0;", "return at <= end ? *at : 0;")
    for arguments in (["--seconds=100"], [f"--replay={tmp_path / '1.txt'}"]):
        assert fuzz.main([*arguments, "--seed=1", f"--failures={tmp_path}"]) == 1
        output = capfd.readouterr()
        assert "heap-buffer-overflow" in output.err
        assert f"--replay {tmp_path / '1.txt'}" in output.out
