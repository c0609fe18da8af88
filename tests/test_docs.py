"""The manual's examples run, its commands exist, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from columnar_ingest.cli import _cli

ROOT = Path(__file__).parents[1]
PAGES = {str(page.relative_to(ROOT)): page for glob in ("*.md", "docs/*.md", "oems/*/*.md") for page in ROOT.glob(glob)}


def blocks(page, language):
    found = re.findall(
        rf"(<!-- not run: .*? -->\n)?^```{language}\n((?s:.*?))^```$", PAGES[page].read_text(), re.MULTILINE
    )
    return [code for skipped, code in found if not skipped]


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if blocks(page, "python")])
def test_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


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


def anchors(file):
    headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", sorted(PAGES))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```$", "", PAGES[page].read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
