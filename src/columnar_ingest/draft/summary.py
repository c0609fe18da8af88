"""What a draft found, and what to capture next."""

from typing import Any

from columnar_ingest.draft.plan import DraftPlan, Planned
from columnar_ingest.http.paging import Cursor, LinkHeader, NextLink, Offset, PageNumber
from columnar_ingest.http.signs import Header

_KINDS = {Offset: "offset", PageNumber: "page", Cursor: "cursor", NextLink: "link", LinkHeader: "link"}


def summarise(plan: DraftPlan) -> dict[str, Any]:
    """As plain JSON. It is asked for after the file is written, which gives out the variables."""
    capture = plan.capture
    return {
        "entries": capture.entries,
        "days": sorted({exchange.at.date() for one in plan.entities for exchange in one.collection.exchanges}),
        "collections": [_collection(one, plan) for one in plan.entities],
        "passed_over": [
            {"name": one.name, "rows": one.rows, "reason": one.passed_over or "not in --only"}
            for one in plan.passed_over
        ],
        "unused": dict(capture.unused.most_common()),
        "variables": capture.secrets.variables,
        "next": [advice for one in dict.fromkeys(plan.sources.values()) for advice in _advice(one)],
    }


def _collection(one: Planned, plan: DraftPlan) -> dict[str, Any]:
    fetching = plan.sources[one.collection].fetching
    assert fetching is not None
    pager, total = fetching.paged.pager, one.fetching and fetching.stated.get("total")
    return {
        "name": one.name,
        "method": one.collection.first.request.method,
        "url": fetching.endpoint.matches[0].url,
        "entries": [exchange.number for exchange in one.collection.exchanges],
        "records": one.collection.path,
        "rows": one.collection.rows,
        "key": list(one.key.paths),
        "paging": next((kind for known, kind in _KINDS.items() if isinstance(pager, known)), "none"),
        "parameter": getattr(pager, "param", None),
        "total": f"header:{total.name}" if isinstance(total, Header) else total,
        "after": [supplier.name for supplier in one.suppliers],
        "columns": len(one.columns),
    }


def _advice(source: Planned) -> list[str]:
    fetching, wanted = source.fetching, []
    assert fetching is not None
    paged = fetching.paged
    if paged.pager and paged.guess:
        wanted.append("a second page")
    if paged.pager and not fetching.saw_end:
        wanted.append("the last page")
    if not (paged.pager or source.collection.is_lone or fetching.stated):
        wanted.append("the end of the list, in case it has pages")
    is_search = any(one.varied or one.supplied or one.exchange.request.params for one in fetching.templates)
    saw_nothing = fetching.endpoint.empty or 0 in source.collection.counts.values()
    if is_search and not saw_nothing:
        wanted.append("a request that matches nothing")
    if any(one.varied.keys() - one.supplied.keys() for one in fetching.templates):
        wanted.append("the list that its requests are made from")
    return [f"{source.name}: {'; '.join(wanted)}"] if wanted else []
