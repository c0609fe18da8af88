"""The few figures of a raw partition that go into its footer."""

from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from columnar_ingest.http.fetch.tally import IMPORTED
from columnar_ingest.pipeline.raw.ledger import Ledger, Settled
from columnar_ingest.verdict import Verdict

_LISTED = 10
_TEXT = 500


class AttemptSummary:
    def __init__(self) -> None:
        self._statuses: Counter[str] = Counter()
        self._seconds = array("d")
        self._patterns: dict[str, dict[tuple[Any, Any], dict[str, Any]]] = {"failures": {}, "retried": {}}
        self._endpoints: Counter[str] = Counter()

    def add(self, row: Mapping[str, Any], *, failure: bool) -> None:
        """`failure` marks a request that the day still lacks; any other error was retried or made good."""
        self._statuses[str(row["status"] or "no answer")] += 1
        self._seconds.append(row["seconds"])
        endpoint = f"{row['method']} {row['url'].partition('?')[0]}"[:_TEXT]
        if endpoint in self._endpoints or len(self._endpoints) < 100:
            self._endpoints[endpoint] += 1
        if row["error"]:
            new = {"status": row["status"], "error": row["error"], "count": 0, "sample": row["message"][:_TEXT]}
            patterns = self._patterns["failures" if failure else "retried"]
            patterns.setdefault((row["status"], row["error"]), new)["count"] += 1

    def details(self) -> dict[str, Any]:
        seconds = sorted(self._seconds)
        shares = {"median": 0.5, "p95": 0.95, "max": 1.0} if seconds else {}
        ranked = {
            name: sorted(patterns.values(), key=lambda pattern: -pattern["count"])
            for name, patterns in self._patterns.items()
        }
        return {
            "endpoint": next((name for name, _ in self._endpoints.most_common(1)), None),
            "attempts": len(seconds),
            "statuses": dict(sorted(self._statuses.items())),
            "latency": {name: round(seconds[int(share * (len(seconds) - 1))], 4) for name, share in shares.items()},
            "failed_requests": sum(pattern["count"] for pattern in ranked["failures"]),
            **{name: patterns[:_LISTED] for name, patterns in ranked.items()},
        }


def summarize_queries(ledger: Ledger) -> tuple[Verdict, dict[str, Any]]:
    """The day's verdict, and the counts and reasons behind it."""
    plan, planned = ledger.plan, list(ledger.planned())
    roots = [ledger.results[query].result for query in plan.roots]
    unvouched = [] if plan.run or roots or plan.upstream_reasons else ["no capture has any entry for it"]
    verdicts = [*(settled.result.verdict for settled in planned), plan.upstream, *(Verdict.UNKNOWN for _ in unvouched)]
    stated = [result.stated for result in roots if result.stated is not None]
    worst_first = sorted(planned, key=lambda settled: -settled.result.verdict.badness)
    return Verdict.worst(verdicts), {
        "queries": len(roots),
        "short_queries": sum(result.verdict is Verdict.SHORT for result in roots),
        "unfinished": sum(not ledger.finished(query) for query in plan.roots),
        "stated": sum(stated) if stated else None,
        "received": sum(result.received for result in roots),
        "distinct": sum(result.distinct for result in roots),
        "tolerated": sum(settled.result.tolerated for settled in planned),
        "reasons": list(dict.fromkeys([*plan.upstream_reasons, *_told(worst_first, "reasons"), *unvouched])),
        "notes": _told(planned, "notes"),
        "tracking": "instrumented" if all(result.instrumented for result in roots) else "uninstrumented",
    }


def _told(queries: Iterable[Settled], kind: str) -> list[str]:
    counts = Counter(text for settled in queries for text in getattr(settled.result, kind))
    listed = [
        text[:_TEXT] + (f" ({count:,} queries)" if count > 1 and text != IMPORTED else "")
        for text, count in list(counts.items())[:_LISTED]
    ]
    return listed + ([f"and {len(counts) - _LISTED:,} more, in the queries table"] if len(counts) > _LISTED else [])
