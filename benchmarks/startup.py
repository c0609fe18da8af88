"""Start-up, as whole processes, beside `import polars`."""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median

ROUNDS = 15
COMMANDS = {
    "import polars": [sys.executable, "-c", "import polars"],
    "import columnar_ingest": [sys.executable, "-c", "import columnar_ingest"],
    "columnar-ingest --help": [str(Path(sys.executable).with_name("columnar-ingest")), "--help"],
    "from columnar_ingest import Store": [sys.executable, "-c", "from columnar_ingest import Store"],
    "from columnar_ingest import Pipeline": [sys.executable, "-c", "from columnar_ingest import Pipeline"],
}


def _seconds(command: list[str]) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    rounds = [{name: _seconds(command) for name, command in COMMANDS.items()} for _ in range(ROUNDS)]
    medians = {name: median(one[name] for one in rounds) for name in COMMANDS}
    for name, seconds in medians.items():
        print(f"{name}: {seconds:.3f} s, {seconds / medians['import polars']:.2f}x import polars")
