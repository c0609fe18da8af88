"""How an endpoint pages: from two requests in a row or, failing that, from the names in one."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.envelope import PageSample, is_near
from columnar_ingest.draft.exchanges import CapturedExchange
from columnar_ingest.draft.names import joined, vocabulary, words
from columnar_ingest.draft.parameters import (
    Slot,
    is_of_the_moment,
    name_of,
    parameters,
    path_of,
    single,
    take_apart,
    whole_number,
)
from columnar_ingest.draft.roles import CONVENTIONS, Role, cursor_name, partner_of, role_of, spelt_like
from columnar_ingest.draft.secrets import Secrets
from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Response
from columnar_ingest.http.paging import Cursor, LinkHeader, NextLink, Offset, PageNumber, Paging
from columnar_ingest.http.paging.positions import is_in_path
from columnar_ingest.http.signs import Header, could_be_page_size

_NOT_POSITIONS = vocabulary("id zip year price radius distance range code mileage km miles min max dealer store model")
_NAMED_IN_PATH = re.compile(
    r"(?P<before>/(?P<name>page|pg|seite|pagina|offset|skip|start)[/_=-]?)[0-9]{1,6}(?P<after>(\.\w+)?(/\w+/\d+)?)$"
)
_LAST_IN_PATH = re.compile(r"(?P<before>/(p[/_-]?)?)[0-9]{1,3}(?P<after>(\.\w+)?)$")
# In a multipart form, in JSON lines, or in XML.
_IN_TEXT = re.compile(r"""["<](page[a-z_]{0,7}|offset|from|start|skip)[">:\s]+[0-9]""", re.IGNORECASE)
# Not `size` or `count`, which in an answer may be the number of its own records.
_STATED_SIZE = re.compile(r"[a-z]*perpage|page(size|limit)|limit|maxresults")
_OPENINGS = ("*", "", 0, "0", -1, "-1")
_AFTER: Slot = ("json", "query", "after")
_LONGEST_RANGE = 5000
_OF_ONE_PAGE = "the capture shows one page only, so this goes by the names"
_FROM_THE_ANSWER = "no request in the capture has the position, so its name is taken from the answer"


@dataclass(frozen=True)
class Paged:
    """What was found out.

    Attributes:
        pager: None if there is none, or none that the library has.
        position: Where a request has the position.
        opening: The position in the first request, or None if it has none.
        beside: What else changes with the position, each with its value in the first request, or None to leave it out.
        opens_bare: Of a position in the path, that the first page's address has none.
        size: Where it has the size, and `asked` is the largest, or else the one that the answer states.
        followers: The exchanges that a link led to.
        guess: What is in doubt.
    """

    pager: Paging | None = None
    position: Slot | None = None
    opening: Any = None
    beside: dict[Slot, Any] = field(default_factory=dict)
    opens_bare: bool = False
    size: Slot | None = None
    asked: int | None = None
    followers: frozenset[CapturedExchange] = field(default_factory=frozenset)
    guess: str | None = None

    @property
    def slots(self) -> set[Slot | None]:
        """Those that are the pager's."""
        return {self.position, self.size, *self.beside}

    def prepared(self, exchange: CapturedExchange) -> CapturedExchange:
        """With the path of the first page, or with a place for the cursor in its GraphQL text, as the pager needs."""
        pager, request, operation = self.pager, exchange.request, exchange.operation
        if isinstance(pager, PageNumber | Offset) and is_in_path(pager.param):
            pager = replace(pager, size_param=None)
            request = pager.bare(request) if self.opens_bare else pager.first(request)
        elif operation and self.position == _AFTER and not graphql.argument_text(operation.text, "after"):
            size = graphql.argument_text(operation.text, "first")
            text = graphql.with_argument(operation.text, "first", f"{size}, after: null")
            request = request.replace(json={**request.json, "query": text})
        else:
            return exchange
        parts = take_apart(request)
        return replace(exchange, request=request, parts=parts, parameters=dict(parameters(parts)))

    def is_later(self, exchange: CapturedExchange) -> bool:
        """Whether it asks for a page after the first."""
        if self.position is None:
            return self.prepared(exchange).request.url != exchange.request.url
        sent = single(exchange.parameters.get(self.position))
        return sent is not None and str(sent) != str(getattr(self.pager, "start", None))


def infer_paging(collection: Collection, pages: Sequence[PageSample], secrets: Secrets, *, has_more: bool) -> Paged:
    """`has_more` is whether a stated total is above the records of its page."""
    if collection.is_lone:
        return Paged()
    return _Inference(collection, pages, secrets, has_more).result()


class _Inference:
    def __init__(self, collection: Collection, pages: Sequence[PageSample], secrets: Secrets, has_more: bool) -> None:
        self._collection, self._pages, self._secrets, self._has_more = collection, pages, secrets, has_more
        self._first = pages[0]
        self._fullest = max(page.count for page in pages)
        slots = dict.fromkeys(slot for page in pages for slot in page.exchange.parameters if slot[0] != "path")
        self._roles = {slot: role_of(slot) for slot in slots} | self._graphql_roles()
        self._size = next((slot for slot in self._with("size") if self._largest(slot) >= self._fullest > 0), None)
        self._asked = self._largest(self._size) if self._size else None
        self._limit = self._asked or self._stated_size()
        self._is_full = self._limit == self._fullest > 1
        self._steps = list(self._differences())

    def result(self) -> Paged:
        """What two requests show comes before what names suggest."""
        found = (
            self._stepped_number()
            or self._stepped_cursor()
            or self._in_path()
            or self._out_of_reach()
            or self._named_number()
            or self._link()
            or self._named_cursor()
            or self._by_convention()
            or self._echoed_number()
            or self._usual_number()
            or Paged()
        )
        try:
            if found.pager:
                found.pager.first(found.prepared(self._first.exchange).request)
        except DeclarationError:
            found = Paged()
        return replace(found, size=self._size, asked=self._limit)

    def _stated_size(self) -> int | None:
        for path, value in self._first.around.items():
            holder, _, name = path.rpartition(".")
            size = whole_number(value) or 0
            is_named = _STATED_SIZE.fullmatch(joined(name)) and is_near(holder, self._collection.path)
            if is_named and size >= self._fullest and could_be_page_size(size):
                return size
        return None

    def _with(self, *roles: str) -> list[Slot]:
        """Of a batch of searches, those of the one whose records are read come first."""
        batch = {int(number) for number in re.findall(r"\[(\d+)\]", self._collection.path)}
        found = [slot for slot, role in self._roles.items() if role in roles]
        return sorted(
            found, key=lambda slot: (bool(batch) and batch.isdisjoint(slot), len(slot), len(name_of(slot)) < 2)
        )

    def _numbers(self, slot: Slot) -> list[int | None]:
        return [whole_number(page.exchange.parameters.get(slot)) for page in self._pages]

    def _given(self, slot: Slot) -> list[int]:
        return [number for number in self._numbers(slot) if number is not None]

    def _largest(self, slot: Slot) -> int:
        return max(number or 0 for number in self._numbers(slot))

    def _graphql_roles(self) -> dict[Slot, Role | None]:
        """A variable means what the argument means that it is given to, on the field that has the records."""
        if not (operation := self._first.exchange.operation):
            return {}
        part: Slot = ("json",) if "json" in self._first.exchange.parts else ("query",)
        names, selected = self._collection.listing.names[1:], graphql.selections(operation.text)
        ours = [names[:length] for length in range(len(names), 0, -1) if selected.get(names[:length])][:1]
        roles: dict[Slot, Role | None] = {}
        for path, arguments in sorted(selected.items(), key=lambda pair: pair[0] in ours):
            for argument, given in arguments.items():
                slot = (*part, "variables", given[1:]) if given.startswith("$") else (*part, "query", argument)
                if role := role_of(("json", argument)):
                    roles[slot] = role if path in ours or not ours else None
        # A connection takes `after` even if the site never asks for a second page.
        sized = [path for path, arguments in selected.items() if "first" in arguments]
        if part == ("json",) and ours and ours == sized[:1] and self._first.signs.more:
            roles |= {} if any("after" in arguments for arguments in selected.values()) else {_AFTER: "cursor"}
        # A list inside groups is not paged by the groups' request.
        return dict.fromkeys(roles) if self._collection.listing.outer and ours == [names[:-1]] else roles

    def _differences(self) -> Iterator[tuple[PageSample, PageSample, list[Slot]]]:
        """Pairs of requests that are the same but for a slot or two."""
        for number, later in enumerate(self._pages):
            for earlier in self._pages[:number]:
                ours, theirs = earlier.exchange.parameters, later.exchange.parameters
                differing = [
                    slot
                    for slot in {**ours, **theirs}
                    if ours.get(slot) != theirs.get(slot) and slot != self._size
                    if not is_of_the_moment(slot, theirs.get(slot))
                    if not self._secrets.holds(slot, ours.get(slot))
                    or _source_of(theirs.get(slot), earlier, strict=False)
                ]
                if 0 < len(differing) < 3:
                    yield earlier, later, differing

    def _stepped_number(self) -> Paged | None:
        moved: dict[Slot, list[tuple[PageSample, PageSample]]] = defaultdict(list)
        for earlier, later, slots in self._steps:
            leading = [slot for slot in slots if slot not in self._beside_offset()]
            if len(leading) == 1 and leading[0][0] != "path":
                moved[leading[0]].append((earlier, later))
        for slot in sorted(moved, key=lambda slot: self._roles.get(slot) not in ("offset", "page")):
            if kind := self._counts_by(slot, moved[slot]):
                return self._numbered(slot, kind, None)
        return None

    def _beside_offset(self) -> list[Slot]:
        """What follows from an offset in the same object: the end of its range, or the number of its page."""
        holders = {slot[:-1] for slot in self._with("offset") if self._is_position(slot)}
        return [slot for slot in self._with("end", "page") if slot[:-1] in holders and self._given(slot)]

    def _counts_by(self, slot: Slot, pairs: Sequence[tuple[PageSample, PageSample]]) -> str | None:
        """ "offset" or "page", if the number in a slot moves as one does."""
        role, moves = self._roles.get(slot), []
        for earlier, later in pairs:
            was, now = (page.exchange.parameters.get(slot) for page in (earlier, later))
            if whole_number(now) is None or (was not in (None, "") and whole_number(was) is None):
                continue
            moves.append((whole_number(was), whole_number(now) or 0, earlier, later))
        if not moves or role == "size":
            return None
        is_by_records = any(now - (was or 0) in (one.count, self._asked) and now > 1 for was, now, one, _ in moves)
        is_by_one = any(now - was == 1 if was is not None else now <= 2 for was, now, _, _ in moves)
        if role == "offset":
            is_opaque = any(_source_of(now, one, strict=True) for _, now, one, _ in moves)
            return "page" if is_by_one and self._fullest > 1 else "offset" if is_by_records or not is_opaque else None
        if role == "page":
            return "offset" if is_by_records and not is_by_one and self._fullest > 2 else "page"
        are_new = all(one.records.isdisjoint(other.records) for _, _, one, other in moves)
        is_full = any(one.count == self._fullest > 1 for _, _, one, _ in moves)
        starts = min(number or 0 for number in self._numbers(slot)) <= 1
        if not (are_new and is_full and starts and _NOT_POSITIONS.isdisjoint(words(name_of(slot)))):
            return None
        is_regular = all(one.count == self._fullest for was, now, one, _ in moves if now > (was or 0))
        return "offset" if is_by_records else "page" if is_by_one and is_regular and role != "cursor" else None

    def _stepped_cursor(self) -> Paged | None:
        votes: Counter[tuple[Slot, str | Header]] = Counter()
        for earlier, later, slots in self._steps:
            for slot in slots if len(slots) == 1 else (one for one in slots if self._roles.get(one) == "cursor"):
                is_named = self._roles.get(slot) in ("cursor", "offset")
                sent = later.exchange.parameters.get(slot)
                # A parameter that only the second request has, and whose value the first page ends with.
                is_added = slot not in earlier.exchange.parameters and earlier.records.isdisjoint(later.records)
                is_named |= (
                    is_added and could_be_page_size(earlier.count) and str(sent) in map(str, earlier.last.values())
                )
                if slot[0] != "path" and (place := _source_of(sent, earlier, strict=not is_named)):
                    votes[slot, place] += 1
        return self._cursor(*votes.most_common(1)[0][0], None) if votes else None

    def _in_path(self) -> Paged | None:
        """A number near the end of the path, which the word before it or two pages in a row show to be the page's."""
        for page in reversed(self._pages):
            path = urlsplit(page.exchange.request.url).path.rstrip("/")
            named = _NAMED_IN_PATH.search(path)
            if not (found := named or _LAST_IN_PATH.search(path)):
                continue
            role = (role_of(("query", found["name"])) if named else None) or "page"
            param = f"{found['before']}{{}}{found['after']}"
            sent = [whole_number(PageNumber(param).value(one.exchange.request)) for one in self._pages]
            is_stepped = len(set(sent)) > 1
            if not (named or self._looks_paged(sent)):
                continue
            start = int(0 not in sent) if role == "page" else 0
            sized = {"size_param": path_of(self._size), "size": self._asked} if self._size else {}
            pager = (PageNumber if role == "page" else Offset)(param, start=start, **sized)  # type: ignore[arg-type]
            guess = _OF_ONE_PAGE if not is_stepped else None if named else "the number in the path is the page's"
            return self._link() or Paged(pager, guess=guess, opens_bare=None in sent)
        return None

    def _looks_paged(self, numbers: Sequence[int | None]) -> bool:
        """Whether they count from the start, and each but the last gave a full page of other records."""
        by_number = dict(zip(numbers, self._pages, strict=True))
        counts_up = len(by_number) > 1 and any(set(by_number) == set(range(n, n + len(by_number))) for n in (0, 1))
        if not (counts_up and could_be_page_size(self._fullest)):
            return False
        pairs = pairwise(by_number[number] for number in sorted(by_number, key=lambda number: number or 0))
        return all(one.count == self._fullest and one.records.isdisjoint(other.records) for one, other in pairs)

    def _out_of_reach(self) -> Paged | None:
        """A position where no pager of the library can write it."""
        is_written_out = any(_IN_TEXT.search(page.exchange.parts.get("content", "")) for page in self._pages)
        if not is_written_out:
            return None
        guess = "its position is in a body that needs a pager of your own. These are only the captured pages"
        return self._link() or Paged(guess=guess)

    def _is_position(self, slot: Slot) -> bool:
        """`from=2019` is more likely a year, and `from=0&to=30000` a price."""
        given = self._given(slot)
        ends = [end for end in self._with("end") if end[:-1] == slot[:-1] and self._given(end)]
        if self._roles[slot] == "offset" and ends and not self._span(slot, ends[0]):
            return False
        is_vague = joined(name_of(slot)) in ("from", "start", "begin", "p", "current")
        size = self._asked or self._fullest or 1
        is_page_start = bool(given) and min(given) % size <= (0 if self._asked else 1) and min(given) < 20 * size
        return bool(given) and (not is_vague or min(given) <= 1 or is_page_start)

    def _named_number(self) -> Paged | None:
        for slot in self._with("offset", "page"):
            if self._is_position(slot) and slot not in self._beside_offset():
                return self._numbered(slot, str(self._roles[slot]), _OF_ONE_PAGE)
        # A variable that a GraphQL operation declares, and that the first request leaves out.
        declared = [slot for slot in self._with("offset", "page") if "variables" in slot and not self._largest(slot)]
        return self._numbered(declared[0], str(self._roles[declared[0]]), _OF_ONE_PAGE) if declared else None

    def _link(self) -> Paged | None:
        page, place = next(((page, place) for page in self._pages if (place := self._link_place(page))), (None, None))
        if page is None or place is None:
            return None
        pager = LinkHeader() if place == Header("link") else NextLink(place)
        sent = page.exchange.request.params
        link = dict(parse_qsl(urlsplit(self._onward(pager, page.exchange) or "").query, keep_blank_values=True))
        moved = [name for name in link if sent.get(name) != link[name]]
        lost = [name for name in sent.keys() - link.keys() if self._is_filter(("query", name), sent[name])]
        # A link that leaves out the search's filters, or its body, leads into another search.
        for name in moved if lost or page.exchange.request.body else ():
            role, number = role_of(("query", name)), whole_number(link[name])
            if role in ("offset", "page") and number is not None:
                start = int(number > 1) if role == "page" else 0
                return self._numbered(("query", name), role, _OF_ONE_PAGE, start=start)
        followers = self._followers(pager)
        # The capture may begin at a later page, whose position the first request must not have.
        carried = [name for name in moved if name in self._first.exchange.request.params]
        is_midway = len(carried) == 1 and sent.get(carried[0]) not in _OPENINGS
        position = ("query", carried[0]) if is_midway else next(iter(self._sent_cursors()), None)
        return Paged(pager, position, followers=followers, guess=None if followers else _OF_ONE_PAGE)

    def _link_place(self, page: PageSample) -> str | Header | None:
        if (sign := page.signs.link or page.signs.null_link) is None:
            return None
        is_named = re.search(r"url|uri|link|href|(^|\.)next$", str(sign.place), re.IGNORECASE)
        if not (sign.is_url or (sign is page.signs.null_link and is_named and not self._with("cursor"))):
            return None
        inner = (path for path in page.around if path.startswith(f"{sign.place}.") and "href" in path.lower())
        listed = (path for path in page.around if "=next]." in path and "=next]" in str(sign.place))
        return next(chain(inner, listed), sign.place)

    def _sent_cursors(self) -> list[Slot]:
        sent = self._first.exchange.parameters
        return [slot for slot in self._with("cursor") if sent.get(slot) not in (None, *_OPENINGS)]

    def _is_filter(self, slot: Slot, value: Any) -> bool:
        return not (self._roles.get(slot) or is_of_the_moment(slot, value) or self._secrets.holds(slot, value))

    def _onward(self, pager: Paging, exchange: CapturedExchange) -> str | None:
        response = Response(url=exchange.request.url, headers=exchange.headers)
        link: str | None = pager.onward(response, self._collection.document(exchange))[0]
        return link

    def _followers(self, pager: Paging) -> frozenset[CapturedExchange]:
        linked = {_address(link) for one in self._collection.exchanges if (link := self._onward(pager, one))}
        later = self._collection.exchanges[1:]
        return frozenset(exchange for exchange in later if _address(exchange.request.url) in linked)

    def _named_cursor(self) -> Paged | None:
        slots = self._with("cursor")
        place = self._cursor_place(slots)
        if place is None or (self._first.exchange.operation and not slots):
            return None
        if slots:
            return self._cursor(slots[0], place, _OF_ONE_PAGE)
        name = cursor_name(place.name.removeprefix("x-") if isinstance(place, Header) else place, self._first)
        slot, role = self._beside_size(name), role_of(("json", name))
        if role in ("offset", "page") and whole_number(self._first.at(place) or 0) is not None:
            return self._numbered(slot, str(role), _FROM_THE_ANSWER)
        return self._cursor(slot, place, _FROM_THE_ANSWER)

    def _cursor_place(self, slots: Sequence[Slot]) -> str | Header | None:
        """Where the first answer has a cursor. `slots` are those of the request that are named like one."""
        signs = self._first.signs
        sign = signs.link or signs.null_link
        named = next(filter(_is_next, self._first.around), None)
        if named and (sign is None or named.startswith(f"{sign.place}.")):
            return named
        if sign:
            return sign.place
        if signs.cursor and (slots or signs.more or re.search(r"\b(after|offset)$", str(signs.cursor.place))):
            return signs.cursor.place
        ends = [path for path in self._first.last if re.search(r"\]\.(cursor|id)$", path)]
        is_by_last = slots and re.search("after|since|last|max", path_of(slots[0]).lower())
        return min(ends) if ends and is_by_last else None

    def _by_convention(self) -> Paged | None:
        usual = next((one for one in CONVENTIONS if one.knows(self._first)), None)
        if usual is None or self._first.exchange.operation or self._with("cursor"):
            return None
        slot, guess = self._beside_size(usual.name), "it is paged like other APIs that answer in this form"
        if usual.role != "cursor":
            return self._numbered(slot, usual.role, guess, start=usual.start)
        place = next((path for path in self._first.last if path.endswith(f"].{usual.last}")), None)
        return self._cursor(slot, place, guess) if place else None

    def _echoed_number(self) -> Paged | None:
        """An answer that names its own page can probably be asked for another by that name."""
        signs = self._first.signs
        for path, value in self._first.around.items():
            holder, _, name = path.rpartition(".")
            role, number = role_of(("json", name)), whole_number(value)
            is_position = role in ("offset", "page") and number in (0, 1) and is_near(holder, self._collection.path)
            if is_position and (signs.total or signs.pages or signs.more or self._has_more or self._is_full):
                # Sites that answer with these names are asked with the shorter ones.
                name = {"pagestart": "start", "currentpage": "page"}.get(joined(name), name)
                return self._numbered(self._beside_size(name), str(role), _FROM_THE_ANSWER, start=number)
        return None

    def _usual_number(self) -> Paged | None:
        signs = self._first.signs
        is_stated = self._has_more or signs.more or (signs.pages and signs.pages.number > 1)
        is_whole = signs.last or (signs.total and not could_be_page_size(signs.total.number))
        if self._first.exchange.operation or not (is_stated or (self._is_full and not is_whole)):
            return None
        name = "page" if signs.pages or not self._size else partner_of(name_of(self._size))
        how = "more follows" if is_stated else "the answer is as long as it may be"
        guess = f"{how}, but the capture does not show how to ask for more; this is only the usual name"
        return self._numbered(self._beside_size(name), "page" if name in ("page", "number") else "offset", guess)

    def _beside_size(self, name: str) -> Slot:
        """Where a position of that name would stand."""
        parts = self._first.exchange.parts
        if self._size and self._size[1] != "preferences":
            return (*self._size[:-1], spelt_like(name_of(self._size), name))
        if any(slot[:3] == ("json", 0, "variables") for slot in self._first.exchange.parameters):
            return ("json", 0, "variables", name)
        if not isinstance(parts.get("json"), dict):
            return ("form" if "form" in parts else "query", name)
        holders = [key for key in parts["json"] if key.endswith("Parameters") or key == "variables"]
        return ("json", *holders[:1], name)

    def _numbered(self, slot: Slot, kind: str, guess: str | None, start: int | None = None) -> Paged:
        if start is None:
            start = self._first_offset(slot) if kind == "offset" else self._first_page(slot)
            if kind == "page" and all((number or 0) > 1 for number in self._numbers(slot)):
                guess = "the capture lacks the first page. If that is number 0, say start=0, or it is never fetched"
        opening = self._opening(slot, start)
        if kind == "page":
            return Paged(PageNumber(start=start, **self._where(slot)), slot, opening, guess=guess)
        arguments = self._where(slot)
        beside: dict[Slot, Any] = dict.fromkeys(one for one in self._beside_offset() if self._roles[one] == "page")
        for end in [one for one in self._beside_offset() if self._roles[one] == "end"][:1]:
            if span := self._span(slot, end):
                size, is_inclusive = span
                arguments |= {"end_param": self._param(end), "size": size, "inclusive": is_inclusive}
                beside[end] = self._opening(end, start + size - is_inclusive)
        return Paged(Offset(start=start, **arguments), slot, opening, beside=beside, guess=guess)

    def _span(self, offset: Slot, end: Slot) -> tuple[int, bool] | None:
        """The length of a range, and whether its end is one of its records."""
        pairs = zip(self._numbers(offset), self._numbers(end), strict=True)
        spans = [to - (start or 0) for start, to in pairs if to is not None]
        span = max(spans)
        if not max(self._fullest - 1, 0) <= span <= _LONGEST_RANGE:
            return None
        is_inclusive = self._fullest > span or (self._fullest < span and could_be_page_size(span + 1))
        return (span + is_inclusive, is_inclusive) if span + is_inclusive else None

    def _first_offset(self, slot: Slot) -> int:
        numbers = self._numbers(slot)
        size = self._asked or self._fullest
        return int(None not in numbers and size > 1 and min(self._given(slot)) % size == 1)

    def _first_page(self, slot: Slot) -> int:
        """0 if a request has it, or if page 1 comes after another."""
        numbers = self._numbers(slot)
        at_one = [page for page, number in zip(self._pages, numbers, strict=True) if number == 1]
        bare = [page for page, number in zip(self._pages, numbers, strict=True) if number is None]
        follows_bare = any(
            slots == [slot] and earlier in bare and later in at_one and earlier.records != later.records
            for earlier, later, slots in self._steps
        )
        by_convention = any(one.role == "page" and not one.start and one.knows(self._first) for one in CONVENTIONS)
        is_second = follows_bare or any(page.signs.earlier for page in at_one)
        is_unseen = not at_one and not bare
        return 0 if 0 in numbers or is_second or (by_convention and is_unseen) else 1

    def _opening(self, slot: Slot, number: int) -> Any:
        """The number as the site's requests write it, or None where the pager can add it unaided."""
        sent = next((value for page in self._pages if (value := page.exchange.parameters.get(slot)) is not None), None)
        if sent is None or (slot[0] == "query" and len(slot) == 2):
            return None
        opening = str(number) if isinstance(single(sent), str) else number
        return [opening] if isinstance(sent, list) else opening

    def _cursor(self, slot: Slot, place: str | Header, guess: str | None) -> Paged:
        sent = self._first.exchange.parameters.get(slot)
        opening = sent if sent in _OPENINGS else None
        return Paged(Cursor(next=place, **self._where(slot)), slot, opening, guess=guess)

    def _param(self, slot: Slot) -> str:
        """An argument that is written in a GraphQL text goes by its name alone."""
        return name_of(slot) if self._first.exchange.operation and slot[1] == "query" else path_of(slot)

    def _where(self, slot: Slot) -> dict[str, Any]:
        """The arguments by which a pager finds the position, and the size if that is in the same part."""
        arguments: dict[str, Any] = {"param": self._param(slot)}
        if self._size and self._size[0] == slot[0]:
            arguments |= {"size_param": self._param(self._size), "size": self._asked}
        given = self._first.exchange.parameters
        if slot[0] in ("json", "form") and len(slot) == 2 and (slot not in given or ("query", slot[1]) in given):
            arguments["where"] = slot[0]
        return arguments


def _is_next(path: str) -> bool:
    return (
        re.search(r"(end|next)_?cursor$|cursors?\.(after|next)$|next\.(after|cursor)$", path, re.IGNORECASE) is not None
    )


def _source_of(sent: Any, earlier: PageSample, *, strict: bool) -> str | Header | None:
    """Where an earlier answer had the value that was then sent. If `strict`, only one that seems a cursor."""
    if sent in (None, "", []) or isinstance(sent, bool):
        return None
    places: list[tuple[str | Header, Any]] = [*earlier.around.items(), *({} if strict else earlier.last).items()]
    places += [(Header(name), value) for name, value in earlier.exchange.headers.items()]
    found = [place for place, value in places if value == sent or str(value) == str(single(sent))]
    named = [place for place in found if re.search("next|end|after|cursor|token|contin|scroll", str(place).lower())]
    is_opaque = isinstance(sent, str) and len(sent) >= 12
    return next(iter(named or (found if is_opaque or not strict else [])), None)


def _address(url: str) -> tuple[str, frozenset[tuple[str, str]]]:
    parts = urlsplit(url)
    return parts.path, frozenset(parse_qsl(parts.query))
