"""An origin's random misbehaviour."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from chaos.trial import PATIENCE, Trial
from columnar_ingest.testing import Origin, Received, Reply, faults
from columnar_ingest.testing.origin import Fault


def _repaged(change: Callable[[list[Any]], list[Any]]) -> Fault:
    """Other records on a page. Only where a total is stated: without one, nobody could tell."""

    def fault(request: Received, reply: Reply) -> Reply:
        if "x-wp-total" in reply.headers:
            return replace(reply, body=change(reply.body))
        if "x-total-count" in reply.headers:
            return replace(reply, body={**reply.body, "items": change(reply.body["items"])})
        return reply

    return fault


def silence(request: Received, reply: Reply) -> Reply:
    """Half the answer, on a connection that then stays open."""
    whole = reply.head({"content-length": len(reply.content)}) + (b"" if request.method == "HEAD" else reply.content)
    return replace(reply, wire=[whole[: len(whole) // 2], 10 * PATIENCE])


_LASTING: list[Fault] = [
    faults.status(500),
    faults.status(503),
    faults.status(403),
    faults.status(429, retry_after=0.01),
    faults.bot_wall(),
    faults.empty(),
    faults.answer({"error": "try again later"}),
    faults.hang_up(),
    faults.cut_length(),
    faults.cut_chunks(),
    faults.cut_gzip(),
    *[faults.cut_json()] * 3,
    faults.compress(),
    faults.mislabel(),
    _repaged(lambda records: []),
    _repaged(lambda records: records[:-1]),
    _repaged(lambda records: records[:1] + records[:-1]),
]
_PASSING = [*_LASTING * 3, faults.delay(0.1), faults.delay(0.1), faults.drip(0.5)]


def roll_weather(origin: Origin, trial: Trial, turn: int) -> None:
    """Spoil some requests once, and some for the whole turn.

    A request's fate follows from the seed, its address and how often it has come, and not from the order of arrival.
    """
    passing, lasting = trial.random("weather", turn).choice([(0, 0), (0.2, 0), (0.1, 0.1), (0.2, 0.3), (0.6, 0)])
    trial.story.append(f"turn {turn}: {passing:.0%} of answers are spoiled, and {lasting:.0%} of addresses for good")
    seen: Counter[tuple[str, str]] = Counter()

    def misbehave(request: Received, reply: Reply) -> Reply:
        address = request.path, request.query
        seen[address] += 1
        always, now = trial.random(turn, address), trial.random(turn, address, seen[address])
        if always.random() < lasting:
            spoiled = always.choice(_LASTING)(request, reply)
        else:
            spoiled = now.choice(_PASSING)(request, reply) if now.random() < passing else reply
        trial.landed["answers spoiled"] += spoiled != reply
        return spoiled

    origin.heal()
    origin.inject(misbehave, times=None)


def cut_reads(bucket: Origin, trial: Trial) -> None:
    """Cut one GET in ten, but none twice, so that a retry always mends it."""
    cut: set[tuple[str, str, str | None]] = set()

    def misbehave(request: Received, reply: Reply) -> Reply:
        read = request.path, request.query, request.headers.get("range")
        if read in cut or reply.status >= 300 or trial.random("cut", len(bucket.requests)).random() > 0.1:
            return reply
        cut.add(read)
        trial.landed["reads from S3 cut"] += 1
        return faults.cut_length()(request, reply)

    bucket.inject(misbehave, when=lambda request: request.method == "GET", times=None)
