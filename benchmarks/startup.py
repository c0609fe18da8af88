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


def medians(commands: dict[str, list[str]], rounds: int) -> dict[str, float]:
    """Each command's median seconds over `rounds` taken in turn."""
    taken = [{name: _seconds(command) for name, command in commands.items()} for _ in range(rounds)]
    return {name: median(one[name] for one in taken) for name in commands}


def main() -> None:
    found = medians(COMMANDS, ROUNDS)
    for name, seconds in found.items():
        print(f"{name}: {seconds:.3f} s, {seconds / found['import polars']:.2f}x import polars")
