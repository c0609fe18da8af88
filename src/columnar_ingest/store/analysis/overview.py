"""How a `Store` shows itself."""

from collections.abc import Iterator
from datetime import date

from columnar_ingest.errors import StoreError
from columnar_ingest.store.analysis.display import Block, Grid, Span
from columnar_ingest.store.analysis.status import State
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.store.scan import each
from columnar_ingest.store.selection import TIERS, tier_of

_RECENT = 7


def overview(partitions: Partitions) -> Iterator[Block]:
    listing = partitions.listing()
    yield Span(f"Store at {partitions.location}{'' if listing else ' (empty)'}", "title")
    if listing:
        keys = sorted(listing, key=lambda key: (key.split("/")[:2], (*TIERS, None).index(tier_of(key)), key))
        lines = each(lambda key: _line(partitions, key, listing[key]), keys)
        yield Grid(["asset", "days", "first", "latest", "rows", "verdict", f"last {_RECENT}"], lines)


def _line(partitions: Partitions, key: str, days: list[date]) -> list[object]:
    recent = [_outcome(partitions, key, day) for day in days[-_RECENT:]]
    rows, state = recent[-1]
    return [key, len(days), days[0], days[-1], rows, state.word, [state.mark for _, state in recent]]


def _outcome(partitions: Partitions, key: str, day: date) -> tuple[int | None, State]:
    try:
        with partitions.open(key, day) as partition:
            return partition.footer.rows, State(partition.footer.verdict)
    except StoreError:
        return None, State.FAILED
