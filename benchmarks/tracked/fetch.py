"""Landing pages from an origin that answers after 50 ms, with 16 workers."""

from contextlib import ExitStack

from benchmarks import fetch
from benchmarks.tracked import Tracked, scaled


class Fetch(Tracked):
    def setup(self) -> None:
        self.pages, self.stack = scaled(2000), ExitStack()
        self.land = fetch.ours(self.stack.enter_context(fetch.origin(self.pages, 0.05)), self.pages, 16)

    def teardown(self) -> None:
        self.stack.close()

    def _work(self) -> None:
        if self.land() != self.pages * fetch.SIZE:
            raise AssertionError("The fetch was short.")
