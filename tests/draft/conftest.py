import pytest

from columnar_ingest.draft import writer
from tests.draft.helpers import assert_passes_ruff


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """For drafts, each of which must pass ruff."""
    monkeypatch.setattr(writer, "_SECONDS_APART", 0.001)
    yield tmp_path
    if list(tmp_path.glob("*.py")):
        assert_passes_ruff(tmp_path)
