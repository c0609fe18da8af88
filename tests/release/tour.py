"""Every command that prints JSON, run on the release's store and database: once as it succeeds, once as it fails."""

import json
import os
import re
import shlex
from contextlib import chdir
from unittest import mock

from tests.release import shops, zenith
from tests.release.helpers import command, noon, restored_database, succeed, through, unpacked

LINES = [
    "run zenith_pipeline.py --origin $ORIGIN --json",
    "run zenith_pipeline.py --day 2024-01-01 --from-raw --json",
    "import zenith_pipeline.py zenith.har --store imported --strict --json",
    "import zenith_pipeline.py zenith_pipeline.py --json",
    "status zenith --days 1 --due 23:00 --json",
    "status nobody --json",
    f"diff zenith/us {zenith.FIRST} {zenith.SECOND} --examples 2 --json",
    "diff nobody --json",
    f"explain zenith/us Z1 --day {zenith.FIRST} --json",
    "explain zenith/us nothing --json",
    "report zenith -o page.html --days 3 --json",
    "report nobody --json",
    "merchant list --json",
    "flow list --json",
    "flow show columns",
    *(f"flow {verb} google --json" for verb in ("timeline", "rejects", "snapshots")),
    "flow held held --json",
    "flow run held --dry-run --json",
    "flow run held --json",
    "flow approve held --from-raw --json",
    "flow run google --json",
    *(f"flow {verb} nobody --json" for verb in ("run", "approve", "timeline", "held", "rejects", "snapshots")),
]


def shape(value, path="$"):
    """Each path in a document, and the kind of each value that is not null."""
    found = {path}
    if isinstance(value, dict):
        for key, item in value.items():
            found |= shape(item, f"{path}.{re.sub(r'^[0-9-]{10}$', '<day>', key)}")
    elif isinstance(value, list):
        found = found.union(*(shape(item, f"{path}[]") for item in value))
    elif value is not None:
        return {f"{path}: {'text' if isinstance(value, str) else 'boolean' if isinstance(value, bool) else 'number'}"}
    return found


def tour(folder, servers):
    """The exit code and the shape of the output of each line."""
    store, url = unpacked("store", folder / "store"), restored_database(servers)
    settings = servers.environment | {"COLUMNAR_INGEST_DATABASE_URL": url, "COLUMNAR_INGEST_STORE": str(store)}
    zenith.pipeline_file(folder, noon()[0])
    zenith.capture(folder / "zenith.har")
    results = {}
    with (
        zenith.Zenith() as maker,
        shops.Shops() as shop,
        chdir(folder),
        mock.patch.dict(os.environ, settings | shops.SECRETS | through(shop) | {"no_proxy": "127.0.0.1"}),
    ):
        succeed("db", "migrate")
        for line in LINES:
            code, out, errors = command(*shlex.split(line.replace("$ORIGIN", maker.url)))
            results[line] = {"exit": code, "keys": sorted(shape(json.loads(out))) if out else [errors]}
    return results
