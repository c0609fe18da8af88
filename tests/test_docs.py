"""The manual's examples run, its commands exist, and its links lead somewhere."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import click
import pytest

from columnar_ingest.cli import _cli
from columnar_ingest.testing.servers import Servers

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for glob in ("*.md", "docs/*.md", "oems/*/*.md") for page in ROOT.glob(glob)}
# The pages whose shell commands are run too.
WALKTHROUGHS = ["docs/inspect.md", "docs/first-pipeline.md", "docs/first-flow.md", "docs/reference.md"]

# A comment above a block says `not run: WHY`, `file: NAME` (to be saved) or `edit: NAME` (a diff to apply).
BLOCK = re.compile(r"(?:<!-- (not run|file|edit): (.*?) -->\n)?^```(\w+)\n((?s:.*?))^```$", re.MULTILINE)


def blocks(page, language):
    found = BLOCK.findall(PAGES[page].read_text())
    return [code for marker, _, written_in, code in found if written_in == language and not marker]


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def edited(text, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] in (" ", side)) for side in "-+")
    assert text.count(old) == 1, old
    return text.replace(old, new)


def as_script(text):
    """A page as one shell script, and for each of its `sh` blocks the lines that the page says it prints."""
    script, files, shown = [], {}, []
    for marker, name, language, code in BLOCK.findall(text):
        if marker in ("file", "edit"):
            files[name] = code if marker == "file" else edited(files[name], code)
            script.append(f"printf %s {shlex.quote(files[name])} > {name}")
        elif language == "sh" and not marker:
            script.append(f"exec > {len(shown)}.out 2>&1\n{code}")
            shown.append([])
        elif language == "text":
            shown[-1] += code.splitlines()
    return "\n".join(script), shown


@pytest.fixture
def empty_folder():
    """Not `tmp_path`, which is closed to the user who runs root's servers."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o711)
        yield folder
        if (folder / "services").exists():
            Servers(folder / "services").stop()


@pytest.mark.parametrize("page", WALKTHROUGHS)
def test_a_reader_who_follows_the_page_sees_what_it_shows(page, empty_folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script, shown = as_script(PAGES[page].read_text().replace("8123", str(port)))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-ec", script], cwd=empty_folder, env=env, start_new_session=True) as shell:
        try:
            shell.wait()
        finally:
            with suppress(ProcessLookupError):  # what the page left in the background
                os.killpg(shell.pid, signal.SIGKILL)
    outputs = [file.read_text() for file in sorted(empty_folder.glob("*.out"), key=lambda file: int(file.stem))]
    assert shell.returncode == 0, outputs[-1]
    for output, lines in zip(outputs, shown, strict=True):
        for line in lines:
            assert " ".join(line.split()) in " ".join(output.split()), output


def test_shell_examples_name_real_commands_and_flags():
    scripts = "\n".join(code for page in PAGES for code in blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"^(?:\.venv/bin/)?columnar-ingest (.*)", scripts, re.MULTILINE)
    assert len(lines) > 10
    for line in lines:
        command, words = _cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        assert {word for word in words if word.startswith("--")} <= {
            flag for one in command.params for flag in one.opts
        }, line


def prose(file):
    return re.sub(r"^```.*?^```$", "", file.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(file):
    headings = re.findall(r"^#+ (.*)", prose(file), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(PAGES[page])):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\(([^)#]*)", prose(PAGES["README.md"])))
    assert {page for page in PAGES if page.startswith("docs/")} | {"CHANGELOG.md", "CONTRIBUTING.md"} <= linked
