import gzip
import json
import re

import polars as pl

import columnar_ingest as ci
from chaos.daily.stages import run_day
from columnar_ingest.cli import main
from columnar_ingest.pipeline.importing import import_day

COUNTED = {"vin": "vin", "dealer": "dealer_id"}


class Day:
    """One day of a maker's pipeline, once it has run."""

    def __init__(self, pipeline, store, checks):
        self.pipeline, self.store, self.checks = pipeline, store, checks

    def rows(self, entity):
        key = f"{self.pipeline.name}/consolidated/{entity}"
        return ci.Store(self.store).scan(key).drop("day").collect()

    def row(self, entity, **where):
        """The one row with these values, without its nulls."""
        row = self.rows(entity).row(
            by_predicate=pl.all_horizontal(pl.col(k) == v for k, v in where.items()), named=True
        )
        return {name: value for name, value in row.items() if value is not None}

    def check(self, asset, name):
        return self.checks[f"{self.pipeline.name}/{asset}", name]

    def completeness(self, source):
        return self.check(f"raw/{source}", "completeness")

    @property
    def failed(self):
        return {(key.split("/", 2)[2], name) for (key, name), check in self.checks.items() if not check.passed}


def fetched(pipeline, store, origin):
    return Day(pipeline, store, run_day(pipeline, store, origin=origin.url))


def capture(folder, *exchanges):
    """A HAR file of `(request, body)` pairs, where a request is a URL or has the `method`, `url` and `body` of one."""
    entries = []
    for request, body in exchanges:
        asked = {"method": "GET", "url": request} if isinstance(request, str) else request
        sent = {"postData": {"text": json.dumps(asked["body"])}} if asked.get("body") else {}
        entries.append(
            {
                "startedDateTime": "2026-01-15T12:00:00Z",
                "request": {"method": asked["method"], "url": asked["url"], **sent},
                "response": {"status": 200, "content": {"text": body.decode()}},
            }
        )
    file = folder / "capture.har"
    file.write_text(json.dumps({"log": {"entries": entries}}))
    return file


def imported(pipeline, store, *exchanges):
    result = import_day([pipeline], [capture(store, *exchanges)], store, None)
    assert result.report.unmatched == 0
    return Day(pipeline, store, run_day(pipeline, store, result.day, from_raw=True))


def imported_by_command(spec, name, store, day, *exchanges):
    """The inventory of the pipeline `name`, after `columnar-ingest import SPEC`."""
    assert main(["import", spec, str(capture(store, *exchanges)), "--day", day, "--store", str(store)]) == 0
    return ci.Store(store).scan(f"{name}/consolidated/inventory", day=day).collect()


def figures(inventory):
    """As `expected.json` gives them beside a recording."""
    found = {"cars": inventory.height}
    found |= {f"{name}s": inventory[column].drop_nulls().n_unique() for name, column in COUNTED.items()}
    for name in ("msrp", "price"):
        count = inventory[name].count()
        found |= {f"{name}_count": count, f"{name}_sum": f"{inventory[name].sum().normalize():f}" if count else None}
    return found


def expected(shared, name):
    """The figures that `expected.json` has of a recording."""
    maker, file = name.split("/")
    stated = json.loads(real(shared, f"{maker}/expected.json"))[file]
    return {figure: value for figure, value in stated.items() if figure != "rule"}


def import_recordings(pipeline, store, shared, day, *names):
    """Run `columnar-ingest import` on one capture of recordings, each under the request that is kept beside it."""
    requests = [json.loads(real(shared, name.partition(".")[0] + ".request.json")) for name in names]
    filled = [asked | {"url": re.sub(r"<\w+>", "12345", asked["url"])} for asked in requests]
    file = capture(store, *zip(filled, (real(shared, name) for name in names), strict=True))
    assert main(["import", pipeline.name, str(file), "--day", day, "--store", str(store)]) == 0
    return Day(pipeline, store, {})


def real(shared, name):
    """A recorded body's bytes."""
    data = (shared / "oems" / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data
