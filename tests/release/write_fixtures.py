"""Writes `fixtures`. It is to be run at the release, 2ef8d34, and at no later commit, whose output would pin nothing.

Copy this folder into a checkout of the release, and run `.venv/bin/python -m tests.release.write_fixtures` there.
It needs git, pg_dump and faketime. All data is generated, and dated March 2025, so that it is in every clock's past.
`format_1.zip` is older than this script, which leaves it alone.
"""

import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from importlib import import_module
from importlib.metadata import distribution
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import tests.conftest  # noqa: F401  It keeps every process from AWS, telemetry and the developer's own servers.

# isort: split
import columnar_ingest as ci
from columnar_ingest.assets import materialize
from columnar_ingest.http import HttpSession
from columnar_ingest.testing import faults
from columnar_ingest.testing.servers import temporary_servers
from tests.release import shops, zenith
from tests.release.helpers import FIXTURES, dagster_names, new_database, noon, redate, succeed, through, usage
from tests.release.signatures import describe, parameters
from tests.release.tour import tour

RELEASE = "2ef8d34"
ROOT = Path(__file__).parents[2]
MAKERS = ("audi", "bmw", "genesis", "gm", "toyota")
MODULES = ["", ".assets", ".http", ".catalog", ".catalog.clients", ".worker", ".testing", ".testing.servers", ".demo"]
IN_THE_MANUAL = [
    "columnar_ingest.catalog.migrations:migrate",
    "columnar_ingest.report:write_report",
    *(f"oems.{maker}.definitions:defs" for maker in MAKERS),
]


def save(name, document):
    (FIXTURES / f"{name}.json").write_text(json.dumps(document, indent=1) + "\n")


def archive(name, folder):
    with zipfile.ZipFile(FIXTURES / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as target:
        for file in sorted(path for path in folder.rglob("*") if path.is_file()):
            if (inside := file.relative_to(folder)).parts[0] != "_dagster":
                target.write(file, inside)


def write_names():
    modules = [import_module(f"columnar_ingest{name}") for name in MODULES]
    paths = [f"{module.__name__}:{name}" for module in modules for name in module.__all__]
    for module in (import_module("columnar_ingest.errors"), faults):
        own = [name for name, one in vars(module).items() if getattr(one, "__module__", None) == module.__name__]
        wanted = [name for name in own if name[0] != "_" and (module is faults or name.endswith("Error"))]
        paths += [f"{module.__name__}:{name}" for name in wanted]
    points = distribution("columnar-ingest").entry_points
    things = {path: resolve_name(path) for path in [*paths, *IN_THE_MANUAL, *(point.value for point in points)]}
    public = {thing: path for path, thing in things.items() if inspect.isclass(thing)}
    names = {path: describe(thing, public) for path, thing in things.items()}

    session = list(parameters(HttpSession))
    plain = [name for name in session if name != "transport"]
    http = {path.partition(":")[2]: one for path, one in names.items() if path.startswith("columnar_ingest.http:")}
    source = names["columnar_ingest:Source"]["parameters"]
    http["fetch"]["options"] = [name for name in source if name not in ("name", "requests", "after", "matches")]
    for name in ("http_get_with_retry", "http_post_with_retry", "ZyteSession"):
        http[name]["options"] = session
    for name, options in (("SessionFactory", plain), ("CurlSessionFactory", plain), ("ZyteSessionFactory", session)):
        http[name]["members"]["__call__"]["options"] = options
    for name in ("HttpSession", "ZyteSession"):
        http[name]["members"]["send"]["options"] = list(parameters(HttpSession.request_events))[2:]
    save("names", names)
    save("exports", {module.__name__: module.__all__ for module in modules})
    save("entry_points", sorted([point.group, point.name] for point in points))
    save("dagster", {maker: dagster_names(maker) for maker in MAKERS})


def write_commands():
    commands, waiting = {}, [()]
    for words in waiting:
        commands[" ".join(words)] = shown = usage(*words)
        waiting += [(*words, name) for name in shown.pop("commands")]
    save("commands", commands)


def write_manual():
    (FIXTURES / "manual").mkdir(exist_ok=True)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
        if runnable := [code for code in blocks if not code.startswith("duckdb.")]:
            (FIXTURES / "manual" / f"{page.stem.lower()}.txt").write_text("\n".join(runnable))


def start(moment, *words):
    """The command, in a process whose clock starts at `moment`."""
    faked = [
        "faketime",
        "-m",
        "--exclude-monotonic",
        f"{moment} UTC",
        Path(sys.executable).with_name("columnar-ingest"),
    ]
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.Popen([*faked, *map(str, words)], env=settings, start_new_session=True)


def run(moment, *words, exits=0):
    assert start(moment, *words).wait() == exits, words


def write_days(folder, store):
    file = zenith.pipeline_file(folder)
    run(f"{zenith.IMPORTED} 13:00", "import", file, zenith.capture(folder / "zenith.har"))
    with zenith.Zenith(later=False) as origin:
        origin.inject(faults.cut_json(), path="/stock")
        run(f"{zenith.FIRST} 12:00", "run", file, "--origin", origin.url)

    def searching(**asked):
        return {"path": "/search", "when": lambda request: asked.items() <= request.json.items()}

    with zenith.Zenith() as origin:
        origin.inject(faults.status(500), **searching(dealer="d3"), times=None)
        run(f"{zenith.SECOND} 12:00", "run", file, "--origin", origin.url)
        origin.heal()
        run(f"{zenith.SECOND} 13:00", "run", file, "--origin", origin.url)

        origin.inject(faults.bot_wall(), **searching(dealer="d2"))
        origin.inject(faults.status(500), **searching(dealer="d3"), times=None)
        stall = origin.inject(faults.delay(50), **searching(dealer="d4", model="B", **{"from": 2}))
        process = start(f"{zenith.INTERRUPTED} 12:00", "run", file, "--origin", origin.url)
        while not stall.hits:
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(2)
        os.killpg(process.pid, 9)
        process.wait()
    assert list(store.glob("_journal/**/*.zst"))
    assert list(store.glob("_tmp/*/spool"))


def write_flows(folder, servers):
    url = os.environ["COLUMNAR_INGEST_DATABASE_URL"] = new_database(servers)
    succeed("db", "migrate")
    succeed("merchant", "add", "zen")
    succeed("merchant", "add", "dormant", "--status", "suspended", "--plan", "trial")
    with shops.Shops(edition=0) as origin:
        os.environ.update(shops.SECRETS | through(origin))
        for name, config in shops.FLOWS.items():
            (folder / "flow.json").write_text(json.dumps(config))
            succeed("flow", "add", name, "--merchant", "zen", "--config", folder / "flow.json")
            run("2025-03-04 13:00", "flow", "run", name)
        origin.edition = 2
        run("2025-03-04 14:00", "flow", "run", "google")
        origin.edition = 1
        run("2025-03-05 13:00", "flow", "run", "google")
        run("2025-03-05 13:00", "flow", "run", "held", exits=1)
        for name in through(origin):
            del os.environ[name]
    succeed("flow", "pause", "cars")
    save("snapshots", {name: succeed("flow", "snapshots", name, "--json")["snapshots"] for name in shops.FLOWS})
    dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", "--no-privileges", url], text=True)
    # Without psql's own commands, any client can restore it.
    dump = re.sub(r"\n{3,}", "\n\n", re.sub(r"^(--.*|\\(un)?restrict .*)\n", "", dump, flags=re.MULTILINE))
    (FIXTURES / "catalog.sql").write_text(dump.strip() + "\n")


def write_expected(folder, store):
    """What the release itself reads from its store, and makes of it."""

    def keep(name, frames):
        (folder / "expected" / name).mkdir(parents=True)
        for table, frame in frames.items():
            frame.write_parquet(folder / "expected" / name / f"{table}.parquet")

    keep("readings", zenith.readings(ci.Store(store)))
    for day in (zenith.IMPORTED, zenith.FIRST, zenith.SECOND):
        keep(str(day), zenith.tiers(ci.Store(store), day))
    salvaged, resumed = (shutil.copytree(store, folder / name) for name in ("salvaged", "resumed"))
    materialize(zenith.pipeline(), store=salvaged, day=zenith.INTERRUPTED, from_raw=True)
    day = ci.Store(salvaged), zenith.INTERRUPTED
    keep("salvaged", zenith.tiers(*day) | zenith.landed(*day))
    zone, today = noon()
    redate(resumed, zenith.INTERRUPTED, today)
    with zenith.Zenith() as origin:
        materialize(zenith.pipeline(zone), store=resumed, origin=origin.url)
    keep("resumed", zenith.tiers(ci.Store(resumed), today))
    archive("expected", folder / "expected")


def main():
    parts = ["src", "oems", "docs", "README.md", "pyproject.toml"]
    if subprocess.run(["git", "diff", "--quiet", RELEASE, "--", *parts], cwd=ROOT).returncode:
        sys.exit(f"This checkout is not the release, {RELEASE}. Only the release may write the fixtures.")
    write_names()
    write_commands()
    write_manual()
    with TemporaryDirectory() as name, temporary_servers() as servers:
        folder = Path(name)
        store = folder / "store"
        os.environ.update(servers.environment, COLUMNAR_INGEST_STORE=str(store))
        write_days(folder, store)
        # Any later write would clear away the killed run's spool.
        shutil.move(store / "_tmp", folder / "abandoned")
        write_flows(folder, servers)
        shutil.copytree(folder / "abandoned", store / "_tmp", dirs_exist_ok=True)
        archive("store", store)
        write_expected(folder, store)
        save("json_output", tour(folder / "tour", servers))


if __name__ == "__main__":
    main()
