"""A generated API in any style of paging, its declaration, and the lies that it can tell about where its list ends."""

import json
from dataclasses import dataclass, field
from math import ceil
from random import Random
from typing import Any
from urllib.parse import parse_qsl, urlencode

from columnar_ingest.http import Cursor, Header, LinkHeader, NextLink, Offset, PageNumber, Paging, Request, Retry
from columnar_ingest.testing import Received, Reply

SIZE = 10
_NUMBERED = ("offset", "page from 0", "page from 1")
_CURSORS = ("cursor", "cursor that is never null", "scroll token", "cursor from *")
_LINKS = ("next link", "Link header", "link to itself", "link that is never null")
# Where a request has its position, and the path that leads there.
_PLACES = {
    "query": "",
    "form": "",
    "JSON": "search.",
    "text in JSON": "search.",
    "JSON in a parameter": "query.",
    "list element": "requests[0].",
    "query in a list element": "requests[0].params.",
}
# What an answer can say of the rest, by the option that declares it: its key in the body, or its header.
_SIGNS = {
    "total": ("total", "x-total-count"),
    "more": ("has_more", "x-has-more"),
    "pages": ("total_pages", "x-total-pages"),
}
# The list ends early, against this sign.
_ENDINGS = {
    "an end before the total": "total",
    "an end against a flag": "more",
    "an end before the last page": "pages",
    "an end against a link": "link",
}
_UNDECLARED = "pages where none are declared"
_AT_LEAST = "a total that is a lower bound"
_OF_THE_PAGE = "a total that is the page's size"
_FROM_ZERO = "pages from zero"
LIES = (*_ENDINGS, _UNDECLARED, _AT_LEAST, _OF_THE_PAGE, _FROM_ZERO)
# A link on an empty page is no lie: honest origins give one too.
_TOLD_IN = {
    _FROM_ZERO: ["page from 0"],
    "an end against a link": ["cursor", "cursor from *", "next link", "Link header"],
}


@dataclass(frozen=True)
class Style:
    """`place` is where a request has its position. `bare`: a page of one record has that record for its list."""

    paging: str
    place: str
    signs: tuple[str, ...]
    declared: tuple[str, ...]
    in_headers: bool
    bare: bool
    lie: str | None = None

    @classmethod
    def draw(cls, random: Random, lie: str | None = None) -> "Style":
        paging = random.choice(_TOLD_IN.get(lie or "", [*_NUMBERED, *_CURSORS, *_LINKS]))
        signs = {sign for sign in (*_SIGNS, "link") if random.random() < (0.15 if lie else 0.4)}
        if paging == "link to itself":
            signs.add("more")
        if lie in (_UNDECLARED, _FROM_ZERO):
            signs.add(random.choice(["total", "pages"] if lie == _FROM_ZERO else [*_SIGNS, "link"]))
        elif lie:
            signs.add(_ENDINGS.get(lie, "total"))
        declared = [sign for sign in _SIGNS if sign in signs and random.random() < 0.5]
        place = "query" if paging in _LINKS else random.choice(list(_PLACES))
        in_headers = random.random() < 0.3 and lie != _AT_LEAST
        return cls(paging, place, tuple(sorted(signs)), tuple(declared), in_headers, random.random() < 0.25, lie)

    def request(self, url: str) -> Request:
        """With a filter, without which the origin refuses it."""
        given: dict[str, Any] = {"make": "acme"}
        if self.paging in _NUMBERED:
            given["at"] = str(self._first) if self.place == "text in JSON" else self._first
        match self.place:
            case "query":
                return Request(url, params=given)
            case "form":
                kind = {"content-type": "application/x-www-form-urlencoded"}
                return Request(url, content=urlencode(given), headers=kind)
            case "JSON in a parameter":
                return Request(url, params={"query": json.dumps(given)})
            case "query in a list element":
                return Request(url, json={"requests": [{"params": urlencode(given)}]})
        return Request(url, json={"requests": [given]} if self.place == "list element" else {"search": given})

    def options(self) -> dict[str, Any]:
        """For `fetch` or a `Source`."""
        places: dict[str, Any] = {
            sign: Header(name) if self.in_headers else key for sign, (key, name) in _SIGNS.items()
        }
        if self.lie == _AT_LEAST:
            places["total"] = "total.value"
        paging = None if self.lie == _UNDECLARED else self._pager()
        common = {"paging": paging, "records": "cars", "record_id": "vin", "retry": Retry(backoff=0.002)}
        return common | {sign: places[sign] for sign in self.declared}

    def _pager(self) -> Paging:
        param = f"{_PLACES[self.place]}at"
        where: Any = "form" if self.place == "form" else None
        if self.paging == "offset":
            return Offset(param, size=SIZE, where=where)
        if self.paging in _NUMBERED:
            return PageNumber(param, size=SIZE, start=self._first, where=where)
        if self.paging in _CURSORS:
            return Cursor(param, next="cursor", start="*" if self.paging == "cursor from *" else None, where=where)
        return LinkHeader() if self.paging == "Link header" else NextLink("next")

    @property
    def _first(self) -> int:
        return int(self.paging == "page from 1" or self.lie == _FROM_ZERO)


@dataclass
class Api:
    """A route. A lie needs more than two pages of `cars`."""

    style: Style
    cars: list[Any]
    _scrolls: list[int] = field(default_factory=list)

    def __call__(self, request: Received) -> Reply:
        style, asked = self.style, self._asked(request)
        at = asked.get("at")
        if asked.get("make") != "acme" or (style.place == "text in JSON" and not isinstance(at, str | None)):
            return Reply({"error": f"not what was declared: {asked}"}, 400)
        if style.paging == "scroll token" and at is None:
            at = f"c{len(self._scrolls)}"
            self._scrolls.append(0)
        start = int(request.params["skip"]) if "skip" in request.params else self._start(at)
        served = self.cars[: 2 * SIZE] if style.lie in _ENDINGS else self.cars
        page, end = served[start : start + SIZE], start + SIZE
        body: dict[str, Any] = {"cars": page[0] if style.bare and len(page) == 1 else page}
        headers: dict[str, str] = {}

        def link(to: int | None, *, in_header: bool) -> None:
            url = None if to is None else f"{request.path}?make=acme&skip={to}"
            if not in_header:
                body["next"] = url
            elif url:
                headers["link"] = f'<{url}>; rel="next"'

        more = style.lie in _ENDINGS or end < len(self.cars)
        if style.paging in _CURSORS:
            body["cursor"] = self._cursor(at, start + len(page), goes_on=end < len(served))
        if style.paging in _LINKS:
            last = {"link to itself": start, "link that is never null": start + len(page)}.get(style.paging)
            link(end if end < len(served) else last, in_header=style.paging == "Link header")
        if "link" in style.signs:
            other = style.paging != "Link header" if style.paging in _LINKS else style.in_headers
            link(end if more else None, in_header=other)
        said = {"total": self._total(page), "more": more, "pages": ceil(len(self.cars) / SIZE)}
        for sign in said.keys() & style.signs:
            key, header = _SIGNS[sign]
            if style.in_headers:
                headers[header] = json.dumps(said[sign])
            else:
                body[key] = said[sign]
        return Reply(body, headers=headers)

    def _asked(self, request: Received) -> Any:
        match "query" if "skip" in request.params else self.style.place:
            case "query":
                return request.params
            case "form":
                return dict(parse_qsl(request.body.decode()))
            case "JSON in a parameter":
                return json.loads(request.params["query"])
            case "list element":
                return request.json["requests"][0]
            case "query in a list element":
                return dict(parse_qsl(request.json["requests"][0]["params"]))
        return request.json["search"]

    def _start(self, at: Any) -> int:
        number = 0 if at in (None, "*") else int(str(at).removeprefix("c"))
        match self.style.paging:
            case "page from 0":
                return number * SIZE
            case "page from 1":
                return max(number - 1, 0) * SIZE
            case "scroll token":
                self._scrolls[number] += SIZE
                return self._scrolls[number] - SIZE
        return number

    def _cursor(self, at: Any, following: int, *, goes_on: bool) -> Any:
        match self.style.paging:
            case "scroll token":
                return at
            case "cursor from *" if at is None:
                return None
        return f"c{following}" if goes_on or self.style.paging == "cursor that is never null" else None

    def _total(self, page: list[Any]) -> object:
        if self.style.lie == _AT_LEAST:
            return {"value": 2 * SIZE, "relation": "gte"}
        return len(page) if self.style.lie == _OF_THE_PAGE else len(self.cars)
