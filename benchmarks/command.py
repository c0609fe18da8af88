"""A whole command on a real day, beside the imports that it cannot do without.

It needs Toyota's captures in a folder `shared` beside the checkout.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.startup import medians

DAY = "2023-05-18"
TOYOTA = Path(__file__).resolve().parents[2] / "shared" / "oems" / "toyota"
IMPORTS = "import dagster, dagster_polars, polars, pyarrow"


def main() -> None:
    if not TOYOTA.is_dir():
        print(f"skipped: there is no folder {TOYOTA}")
        return
    with tempfile.TemporaryDirectory() as store:
        program = [str(Path(sys.executable).with_name("columnar-ingest")), "--store", store]
        subprocess.run([*program, "import", "toyota", TOYOTA / f"{DAY}.har.gz", "--day", DAY], capture_output=True)
        rebuild = [*program, "run", "toyota", "--day", DAY, "--from-raw"]
        report = json.loads(subprocess.run([*rebuild, "--json"], check=True, capture_output=True).stdout)
        cars = report["assets"]["toyota/us/consolidated/inventory"]["rows"]
        if cars != json.loads((TOYOTA / "expected.json").read_text())[DAY]["inventory"]:
            raise AssertionError(f"The day has {cars:,} cars, which is not the expected count.")
        seconds = medians({"imports": [sys.executable, "-c", IMPORTS], "ours": rebuild}, rounds=9)
    print(f"{IMPORTS}: {seconds['imports']:.2f} s")
    print(f"run toyota --from-raw, {cars:,} cars: {seconds['ours']:.2f} s, {seconds['ours'] / seconds['imports']:.2f}x")
