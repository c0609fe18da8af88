"""The fixtures, the command, and what the tests and `write_fixtures` must read in the same way."""

import io
import json
import re
import shutil
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from uuid import uuid4
from zoneinfo import ZoneInfo

import polars as pl
import psycopg
from polars.testing import assert_frame_equal

FIXTURES = Path(__file__).with_name("fixtures")


def released(name):
    return json.loads((FIXTURES / f"{name}.json").read_text())


def unpacked(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", folder)
    return folder


def command(*words):
    """The exit code, standard output and standard error of `columnar-ingest`, run in this process."""
    main = entry_points(group="console_scripts")["columnar-ingest"].load()
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as errors:
        code = main(list(map(str, words)))
    return code, out.getvalue(), errors.getvalue()


def succeed(*words):
    code, out, errors = command(*words)
    assert code == 0, out + errors
    return json.loads(out) if "--json" in words else out


def usage(*words):
    """A command as its help shows it. For each flag: whether it takes a value, is required, and any plain default."""
    text = succeed(*words, "--help")
    synopsis = " ".join(text.partition("\n\n")[0].split()).partition("[OPTIONS]")[2]
    options, _, commands = text.partition("\nOptions:\n")[2].partition("\nCommands:\n")
    flags = {}
    for entry in re.split(r"^  (?=-)", options, flags=re.MULTILINE)[1:]:
        head, told = re.split(r"  |\n", entry)[0], " ".join(entry.split())
        default = re.search(r"\[default: ([^\s;\]]+)[;\]]", told)
        for flag in re.findall(r"(?<!\S)--?[a-z][\w-]*", head):
            flags[flag] = {
                "value": not head.split()[-1].startswith("-"),
                "required": "required]" in told,
                "default": default and default[1],
            }
    return {"arguments": synopsis.split(), "flags": flags, "commands": re.findall(r"^  (\S+)", commands, re.MULTILINE)}


def dagster_names(maker):
    """What a maker's code location has, by kind."""
    definitions = import_module(f"oems.{maker}.definitions").defs
    graph, repository = definitions.resolve_asset_graph(), definitions.get_repository_def()
    names = {
        "assets": [key.to_user_string() for key in graph.get_all_asset_keys()],
        "checks": [f"{key.asset_key.to_user_string()} {key.name}" for key in graph.asset_check_keys],
        "jobs": [job.name for job in repository.get_all_jobs() if not job.name.startswith("__")],
        "schedules": [f"{one.name} {one.cron_schedule} {one.execution_timezone}" for one in repository.schedule_defs],
        "sensors": [one.name for one in repository.sensor_defs],
        "resources": list(definitions.resources),
    }
    return {kind: sorted(found) for kind, found in names.items()}


def noon():
    """A time zone in which it is now about noon, and today's date there."""
    zone = f"Etc/GMT{datetime.now(UTC).hour - 12:+d}"
    return zone, datetime.now(ZoneInfo(zone)).date()


def redate(store, day, today):
    """Move a stored day, with its tables and journal, since only today can be fetched."""
    for folder in list(Path(store).rglob(f"day={day}")):
        folder.rename(folder.with_name(f"day={today}"))


def assert_kept(now: pl.DataFrame, before: pl.DataFrame, *, ordered=True):
    """The same rows, with the same types. Further columns may have come."""
    now = now.select(before.columns)
    if not ordered:
        now, before = (frame[pl.Series(list(map(repr, frame.rows()))).arg_sort()] for frame in (now, before))
    assert_frame_equal(now, before, check_exact=True)


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def new_database(servers):
    name = f"release_{uuid4().hex}"
    sql(servers.database_url, f"CREATE DATABASE {name}")
    return f"{servers.database_url.rpartition('/')[0]}/{name}"


def restored_database(servers):
    url = new_database(servers)
    sql(url, (FIXTURES / "catalog.sql").read_text(encoding="utf-8"))
    return url


def through(origin):
    """Settings that send every plain HTTP request to `origin`, so that a shop's address is the same in every run."""
    return {"HTTP_PROXY": origin.url, "http_proxy": origin.url, "NO_PROXY": "", "no_proxy": ""}
