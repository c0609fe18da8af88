import json
import runpy
import subprocess
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import columnar_ingest as ci
from columnar_ingest.draft.exchanges import read_capture
from columnar_ingest.draft.plan import make_plan
from columnar_ingest.draft.summary import summarise
from columnar_ingest.draft.writer import write_pipeline
from columnar_ingest.pipeline.importing import import_day
from columnar_ingest.pipeline.rebuilding import rebuild_day
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store.partitions import Partitions
from tests.raw.helpers import entry, write_har

API = "https://cars.example"
PROJECT = Path(__file__).resolve().parents[2]


def car(number, **more):
    return {"vin": f"KM8KMDAF0NU{number:06}", "model": f"Comet {number % 3}", "price": 30_000 + number, **more}


def cars(count):
    return [car(number) for number in range(count)]


def get(path, body, status=200, **options):
    return entry(f"{API}{path}", body, status, **options)


def post(path, sent, body, status=200, **options):
    made = entry(f"{API}{path}", body, status, method="POST", **options)
    made["request"]["postData"] = {"text": sent if isinstance(sent, str) else json.dumps(sent)}
    return made


@dataclass
class Drafted:
    capture: Path
    file: Path
    summary: dict

    @property
    def code(self):
        return self.file.read_text()

    @property
    def pipeline(self):
        return runpy.run_path(str(self.file))["pipeline"]

    @property
    def collections(self):
        return {one["name"]: one for one in self.summary["collections"]}

    def entity(self, name=None):
        [found] = [one for one in self.pipeline.entities if name in (None, one.name)]
        return found

    def source(self, name=None):
        return self.entity(name).transforms[0].source

    def imported(self):
        """Each entity's consolidated rows, after an import of the capture."""
        pipeline, store = self.pipeline, self.file.with_suffix(".store")
        day = import_day([pipeline], [self.capture], store, self.summary["days"][0]).day
        return self._tables(rebuild_day(pipeline, Partitions(store), day), store)

    def fetched(self, origin):
        """The same, after a fetch from a stand-in."""
        pipeline, store = self.pipeline, self.file.with_suffix(".store")
        stages = Stages(pipeline, Partitions(store), pipeline.today())
        for source in pipeline.sources:
            stages.raw(source, datetime.now(UTC), origin=origin.url)
            report = rebuild_day(pipeline, stages.partitions, stages.day)
        return self._tables(report, store)

    def _tables(self, report, store):
        assert not report.errors
        self.report, self.store = report, ci.Store(store)
        keys = {one.name: f"acme/us/consolidated/{one.name}" for one in self.pipeline.entities}
        self.verdicts = {name: str(report.assets[key].completeness) for name, key in keys.items()}
        return {name: self.store.scan(key, day=report.day).collect() for name, key in keys.items()}

    @property
    def failed_checks(self):
        return {check.name for check in self.report.failed_checks}


def draft(folder, entries, only=(), name=None):
    capture = entries if isinstance(entries, Path) else write_har(folder, entries)
    plan = make_plan(read_capture([capture], "acme"), only)
    file = folder / f"{name or 'draft_' + str(len(list(folder.glob('*.py'))))}.py"
    file.write_text(write_pipeline(plan, "acme", "us"))
    return Drafted(capture, file, summarise(plan))


def run_tool(name, *arguments, cwd=PROJECT):
    command = [Path(sys.executable).with_name(name), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stdout + done.stderr


def assert_passes_ruff(folder):
    """With ruff's own settings in a user's folder, and with this project's."""
    for settings, cwd in (
        (["--isolated"], folder if folder.is_dir() else folder.parent),
        (["--config", PROJECT / "pyproject.toml"], PROJECT),
    ):
        run_tool("ruff", "format", "--diff", "--no-cache", *settings, folder, cwd=cwd)
        run_tool("ruff", "check", "--no-cache", *settings, folder, cwd=cwd)
