"""What one fetch of a catalogue brought."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from columnar_ingest.http.models import Response
from columnar_ingest.verdict import Verdict


@dataclass(frozen=True, kw_only=True)
class Fetched:
    """`feeds` hold the products. `context` has the other answers of the conversation, which are only kept.

    `currency` is the shop's, where its records name none. `validators` come back to the client on its next fetch.
    """

    feeds: Sequence[Response]
    verdict: Verdict
    reasons: Sequence[str] = ()
    notes: Sequence[str] = ()
    context: Sequence[Response] = ()
    currency: str | None = None
    validators: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Snapshot(Fetched):
    """A fetch that is in the store. `reused` means that the same content already was, under this `id`."""

    id: str
    started_at: datetime
    reused: bool = False

    @property
    def responses(self) -> Sequence[Response]:
        return (*self.feeds, *self.context)

    @property
    def size(self) -> int:
        """The bytes of all bodies, which are held in memory."""
        return sum(len(response.body) for response in self.responses)
