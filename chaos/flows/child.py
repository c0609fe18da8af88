"""The command, as a worker or for one flow."""

from dataclasses import dataclass
from multiprocessing.connection import Connection

from columnar_ingest.cli import main


@dataclass(frozen=True)
class Command:
    arguments: tuple[str, ...]

    def __call__(self, line: Connection) -> int:
        return main(self.arguments)
