"""A maker's recordings, imported as a user would, and the figures that `expected.json` has of them."""

import json
import re

import polars as pl

from columnar_ingest.cli import main
from tests.oems.helpers import Day, real


def import_recordings(pipeline, store, shared, day, *names):
    """Run `import` on one capture of the bodies, each under the request that is kept beside it."""
    entries = []
    for name in names:
        asked = json.loads(real(shared, re.sub(r"\.json(\.gz)?$", ".request.json", name)))
        request = {"method": asked["method"], "url": re.sub(r"<\w+>", "12345", asked["url"])}
        request |= {"postData": {"text": json.dumps(asked["body"])}} if asked["body"] else {}
        response = {"status": 200, "content": {"text": real(shared, name).decode()}}
        entries.append({"startedDateTime": f"{day}T20:00:00Z", "request": request, "response": response})
    file = store / "capture.har"
    file.write_text(json.dumps({"log": {"entries": entries}}))
    assert main(["import", pipeline.name, str(file), "--store", str(store)]) == 0
    return Day(pipeline, store, {})


def expected(shared, name):
    maker, file = name.split("/")
    figures = json.loads(real(shared, f"{maker}/expected.json"))[file]
    return {figure: value for figure, value in figures.items() if figure != "rule"}


def figures(cars):
    found = {"cars": cars.height, "vins": cars["vin"].n_unique(), "dealers": cars["dealer_id"].n_unique()}
    for name in ("msrp", "price"):
        amounts = cars.select(pl.col(name).drop_nulls()).to_series()
        total = f"{amounts.sum().normalize():f}" if len(amounts) else None
        found |= {f"{name}_count": len(amounts), f"{name}_sum": total}
    return found
