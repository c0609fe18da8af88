"""Paged fetches as one `Fetched`."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from columnar_ingest.errors import FetchError, IngestError
from columnar_ingest.http.errors import FetchCancelledError, HTTPStatusError
from columnar_ingest.http.fetch import Fetch
from columnar_ingest.http.judge import Evidence, Judgement
from columnar_ingest.http.models import Response
from columnar_ingest.http.queries import Page
from columnar_ingest.paths import parse_path
from columnar_ingest.raw.snapshots import Fetched
from columnar_ingest.verdict import Verdict


@dataclass
class Pages:
    """`parts` are the fetches that came whole, and `reasons` say what did not. `advice` is by HTTP status."""

    advice: dict[int, str]
    feeds: list[Response] = field(default_factory=list)
    context: list[Response] = field(default_factory=list)
    parts: list[Judgement] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def collect(self, run: Fetch, on_page: Callable[[Page], None] = lambda _: None) -> None:
        """Take every page of `run`. Raises if it is the first run, is short, and brought no record."""
        came = []
        for page in run:
            on_page(page)
            came.append((page.order, page.query.id, page.count, page.response))
        # An earlier pass of a query that then came whole may hold products that have since gone.
        whole = {query.id: query.passes for query in run.queries if query.verdict is Verdict.COMPLETE}
        for order, query, count, response in sorted(came, key=lambda page: page[0]):
            (self.feeds if count and whole.get(query, order[0]) == order[0] else self.context).append(response)
        self.notes += run.notes
        self.parts += [query.judgement() for query in run.queries if query.verdict is Verdict.COMPLETE]
        if run.verdict is not Verdict.COMPLETE:
            self.reasons += [*run.reasons, *dict.fromkeys(filter(None, map(self.advice_on, run.errors)))]
            if not self.feeds:
                raise FetchError(f"No product came. {' '.join(self.reasons)}")

    def advice_on(self, error: IngestError) -> str:
        return self.advice.get(error.status, "") if isinstance(error, HTTPStatusError) else ""

    def fetched(self, currency: str | None = None) -> Fetched:
        return Fetched.judged(
            Evidence(parts=self.parts, faults=self.reasons),
            feeds=self.feeds,
            context=self.context,
            notes=self.notes,
            currency=currency,
            validators={"currency": currency} if currency else {},
        )

    def ask_currency(self, ask: Callable[[], Response], path: str, last_known: str | None) -> str | None:
        """The shop's currency. If it will not say, what it said last, so that no stored value is cleared."""
        try:
            self.context.append(response := ask())
            code = parse_path(path).first(response.json())
        except FetchCancelledError:
            raise
        except FetchError as error:
            code = error
        if isinstance(code, str) and re.fullmatch("[A-Z]{3}", code):
            return code
        self.notes.append(f"The shop did not tell its currency ({str(code)[:300]}). Set `currency` for the flow.")
        return last_known
