"""One run of the pipeline, in a process that tells the harness when it has come to the chosen step."""

import sys
from dataclasses import dataclass
from itertools import count
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from chaos.daily.maker import Habits, declare
from chaos.daily.stages import run_day
from columnar_ingest.cli import main
from columnar_ingest.errors import IngestError

_FILE_EVENTS = {"open", "os.rename", "os.remove", "shutil.rmtree", "sqlite3.connect"}


@dataclass(frozen=True)
class Run:
    """With `file`, through the command and Dagster.

    A step is a file of the store being opened, moved or removed, or something being sent to S3.
    """

    habits: Habits
    store: str
    origin: str
    file: Path | None
    flag: str | None = None
    step: int | None = None

    def __call__(self, line: Connection) -> int:
        steps, store = count(1), self.store

        def watch(event: str, arguments: tuple[Any, ...]) -> None:
            on_disk = event in _FILE_EVENTS and str(arguments[0]).startswith(store)
            if (on_disk or event == "http.client.send") and next(steps) == self.step:
                line.send(f"{event} {str(arguments[0]).removeprefix(store) if on_disk else repr(arguments[1])[:120]}")
                line.recv()

        sys.addaudithook(watch)
        origin = None if self.flag == "--from-raw" else self.origin
        if self.file:
            flags = [*(["--origin", origin] if origin else []), *([self.flag] if self.flag else [])]
            return main(["run", str(self.file), "--store", store, *flags])
        try:
            run_day(declare(self.habits), store, origin=origin, from_raw=not origin, refetch=self.flag == "--refetch")
        except (IngestError, OSError, KeyboardInterrupt) as error:  # what the command reports in a line
            print(f"Error: {error!r}: {error}", file=sys.stderr)
            return 1
        return 0
