"""A generated past day, as the HAR file that a browser would have saved on it."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import orjson
import polars as pl

from columnar_ingest.demo.audi import Audi
from columnar_ingest.demo.lot import DEALERS, stock
from columnar_ingest.http import Offset, Request
from columnar_ingest.paths import parse_path
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.raw.source import Source
from columnar_ingest.testing import Reply

_PAGE_SIZE = 48


def capture(pipeline: Pipeline, day: date, *, short: bool) -> bytes:
    """Every page of every source. On a `short` day, each search of several pages lacks its last."""
    audi, dealers = Audi(stock(day)), pl.DataFrame({"dealer_id": [dealer.code for dealer in DEALERS]})
    moment = datetime.combine(day, time(6), ZoneInfo(pipeline.timezone))
    entries = []
    for source in pipeline.sources:
        for request in source.build_requests(*[dealers] * len(source.after)):
            pages = [_entry(page, reply, moment) for page, reply in _pages(audi, source, request)]
            entries += pages[:-1] if short and len(pages) > 1 else pages
    return orjson.dumps({"log": {"version": "1.2", "entries": entries}})


def _pages(audi: Audi, source: Source, request: Request) -> Iterator[tuple[Request, Reply]]:
    if not isinstance(source.paging, Offset):
        yield request, audi.answer(request)
        return
    paging = replace(source.paging, size=_PAGE_SIZE)
    total = parse_path(str(source.total)).first(audi.answer(paging.first(request)).body)
    for offset in range(0, total or 1, _PAGE_SIZE):
        page = paging.at(request, offset)
        yield page, audi.answer(page)


def _entry(request: Request, reply: Reply, moment: datetime) -> dict[str, Any]:
    sent = {"postData": {"mimeType": "application/json", "text": request.body.decode()}} if request.body else {}
    content = {"mimeType": "application/json", "text": reply.content.decode()}
    return {
        "startedDateTime": moment.isoformat(),
        "request": {"method": request.method, "url": request.url, "headers": [], **sent},
        "response": {"status": reply.status, "headers": [], "content": content},
    }
