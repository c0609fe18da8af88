"""The day of a source that asks once for each key: what it asks, and what it takes from earlier days."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime

import polars as pl

from columnar_ingest.errors import ConfigurationError, ConflictError, IngestError, counted
from columnar_ingest.http.queries import make_queries
from columnar_ingest.raw.answers import AnswerIndex, own_answers
from columnar_ingest.raw.day import IMPORT, Plan, RawDay, overtaken, publish, publish_better, run_id, walk_of
from columnar_ingest.raw.journal import Journal, open_spool
from columnar_ingest.raw.landing import Landing, Progress
from columnar_ingest.raw.questions import attribute, key_of, mentions, spelled
from columnar_ingest.raw.rebuild import StoredQueries
from columnar_ingest.raw.source import JUDGE, Source, judging_fingerprint
from columnar_ingest.store.footer import Footer
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

log = logging.getLogger(__name__)


class RememberingDay:
    """`inputs` and `frames` are the footers and the rows of the source's upstreams on the day."""

    def __init__(
        self,
        source: Source,
        partitions: Partitions,
        key: str,
        day: date,
        inputs: Mapping[str, Footer],
        frames: Sequence[pl.DataFrame],
    ) -> None:
        assert source.remember
        self._source, self._column, self._inputs, self._frames = source, source.remember, inputs, frames
        self._partitions, self._key, self._day = partitions, key, day
        self._keyed = [frame for frame in frames if self._column in frame.columns]
        self._keys: dict[str, None] = {
            one: None for frame in self._keyed for one in frame.select(key_of(self._column)).to_series() if one
        }
        self._index = AnswerIndex(source, partitions, key)
        self._earlier = self._index.before(day, self._keys)
        self._known = set(self._earlier["keys"].explode())

    def fetch(
        self, *, refetch: bool = False, origin: str | None = None, on_progress: Callable[[Progress], None] | None = None
    ) -> None:
        """Ask about the keys that have no answer. With `refetch`, the day's own answers do not count."""
        try:
            aborted_by = self._fetch(refetch, origin, on_progress)
        except ConfigurationError as error:
            # Without its credentials, a source still has its answers, and the others still consolidate.
            log.error("%s: %s", self._key, error)
            self.rebuild(str(error))
            return
        self.rebuild()  # the version that stands may be an earlier one, which was made for other keys
        if aborted_by:
            raise aborted_by

    def _fetch(
        self, refetch: bool, origin: str | None, on_progress: Callable[[Progress], None] | None
    ) -> IngestError | None:
        source, place = self._source, (self._partitions, self._key, self._day)
        journal, stored = Journal(self._partitions.blobs, self._key, self._day), self._partitions.footer(*place[1:])
        if journal.segments or (stored and not self._is_judged(stored)):
            stored = self.rebuild()
        with open_spool(self._partitions.blobs) as spool:
            raw = RawDay(spool)
            stored = raw.load(*place) if stored and not refetch and not stored.raw.table else None
            new = self._keys.keys() - self._known - raw.answered_keys()
            frames = [self._narrowed(frame, new) for frame in self._frames]
            queries = make_queries(source.build_requests(*frames), source.pager) if new else []
            asked, start = attribute(queries, frames, self._column) if new else {}, spool.end
            aborted_by = None
            if not stored or queries or not asked.items() <= raw.asked.items():
                raw.ask(asked)
                plan = self._plan(raw, run_id(datetime.now(UTC)), [query.id for query in queries])
                raw.adopt(plan, [query.unjudged() for query in queries])
                raw.plan = plan
                landing = Landing(source, raw, [query for query in queries if not raw.finished(query.id)], on_progress)
                with journal.following(spool, plan.run, start):
                    landing.run(origin, None)
                self._find_answers(raw)
                aborted_by = landing.aborted_by
                publish_better(raw, source, *place, holding=stored)
                journal.clear()
        return aborted_by

    def rebuild(self, why: str = "") -> Footer:
        """Judge what is stored, and find the day's answers, with no network. `why` says why nothing could be asked."""
        while True:
            with suppress(ConflictError):
                return self._rebuild(why)

    def _rebuild(self, why: str) -> Footer:
        partitions, key, day = self._partitions, self._key, self._day
        journal, stored = Journal(partitions.blobs, key, day), partitions.footer(key, day)
        if stored and overtaken(Plan.of("", None, self._inputs), stored, partitions, day):
            return stored
        # Half of a refetch adds nothing to a complete day.
        interrupted = bool(journal.segments) and not (stored and stored.verdict is Verdict.COMPLETE)
        with open_spool(partitions.blobs) as spool:
            raw = RawDay(spool)
            stored = raw.load(partitions, key, day) if stored else None
            if stored and stored.raw.remember != self._column:
                raw.asked.clear()
            before, asked, answers, changed = raw.plan, dict(raw.asked), raw.answers, interrupted
            if interrupted:
                journal.replay(raw.replay)
            if changed or (stored and (stored.raw.refused or not self._is_judged(stored))):
                judge = StoredQueries(self._source, raw)
                judge.judge_all()
                changed |= judge.changed
            self._attribute_stored(raw)
            unasked = self._keys.keys() - self._known - raw.asked.keys()
            # What a capture lacks is not known to be missing, so it keeps the verdict of an import.
            if raw.plan.run or not stored or not (raw.plan.roots or unasked) or raw.plan.upstream_reasons:
                named = {query for queries in raw.asked.values() for query in queries}
                unnamed = [query for query in raw.plan.roots if query not in named]
                raw.plan = self._plan(raw, raw.plan.run or run_id(datetime.now(UTC)), unnamed)
                if unasked:
                    lack = f"nothing was asked about {len(unasked):,} of its {counted(len(self._keys), 'key')}"
                    earlier = next((one for one in before.upstream_reasons if one.startswith(lack)), lack)
                    raw.plan = raw.plan.lacking(f"{lack}: {why}" if why else earlier)
            self._find_answers(raw)
            same = _gist(raw.plan) == _gist(before) and raw.asked == asked and raw.answers.equals(answers)
            if not stored or changed or not same or stored.raw.remember != self._column:
                stored = publish(raw, self._source, partitions, key, day, replacing=stored)
            self._index.record(raw, day, stored)
        if interrupted:
            journal.clear()
        return stored

    def _is_judged(self, stored: Footer) -> bool:
        details = stored.raw
        return (details.declaration, details.judge, details.remember) == (
            judging_fingerprint(self._source),
            JUDGE,
            self._column,
        )

    def _narrowed(self, frame: pl.DataFrame, keys: set[str]) -> pl.DataFrame:
        """One row for each of the `keys`. A frame that has no keys is given whole."""
        if self._column not in frame.columns:
            return frame
        key = key_of(self._column)
        return frame.filter(key.is_in(pl.Series(list(keys), dtype=pl.String).implode()), key.is_first_distinct())

    def _own(self, raw: RawDay) -> list[str]:
        """The keys for which the day's own queries count, whether or not they ended whole."""
        answered = raw.answered_keys()
        return [key for key in self._keys if key in answered or (key in raw.asked and key not in self._known)]

    def _plan(self, raw: RawDay, run: str, also: Sequence[str]) -> Plan:
        """A query that failed no longer counts once its keys have been asked about again, or have left."""
        groups = dict.fromkeys(raw.asked[key] for key in self._own(raw))
        roots = tuple(dict.fromkeys([*(query for queries in groups for query in queries), *also]))
        plan = replace(Plan.of(run, None, self._inputs), roots=roots)
        if not self._keys and any(frame.height for frame in self._keyed or self._frames):
            return plan.lacking(f"no row of its upstream has a {self._column}; the field may have been renamed")
        return plan

    def _find_answers(self, raw: RawDay) -> None:
        own = self._own(raw)
        theirs = ~pl.element().is_in(pl.Series(own, dtype=pl.String).implode())
        earlier = self._earlier.with_columns(pl.col("keys").list.filter(theirs)).filter(pl.col("keys").list.len() > 0)
        raw.reused = int(earlier["keys"].list.len().sum())
        raw.answers = pl.concat([earlier, own_answers(raw, self._day, own)])

    def _attribute_stored(self, raw: RawDay) -> None:
        """Find the keys of queries that were imported or made before `remember`, in the request or else the answer."""
        named = {query for queries in raw.asked.values() for query in queries}
        results = [raw.results[query] for query in raw.plan.roots if query in raw.results]
        loose = {
            one.result.id: one.result for one in results if one.result.id not in named or walk_of(one.run) == IMPORT
        }
        if not loose:
            return
        keys = pl.DataFrame(
            {"$key": list(self._keys), "text": list(self._keys)}, {"$key": pl.String, "text": pl.String}
        )
        found = mentions({query: spelled(result.request) for query, result in loose.items()}, keys)
        bodies: dict[str, list[str]] = {query: [] for query in loose if query not in found}
        for entry in (entry for entry in raw.rows.values() if entry.query in bodies):
            bodies[entry.query].append((raw.read(entry)["body"] or b"").decode(errors="replace"))
        found |= mentions({query: " ".join(texts) for query, texts in bodies.items()}, keys)
        about: dict[str, list[str]] = {}
        for query in loose:
            for key in found.get(query, ()):
                about.setdefault(key, []).append(query)
        raw.ask({key: tuple(queries) for key, queries in about.items()})


def _gist(plan: Plan) -> tuple[object, ...]:
    return plan.run, set(plan.roots), plan.upstream, plan.upstream_reasons, plan.inputs
