import gzip
import json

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
        found |= {f"{name}_count": inventory[name].count(), f"{name}_sum": f"{inventory[name].sum().normalize():f}"}
    return found


def real(shared, name):
    """A recorded body's bytes."""
    data = (shared / "oems" / name).read_bytes()
    return gzip.decompress(data) if name.endswith(".gz") else data
