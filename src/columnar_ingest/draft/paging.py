"""How an endpoint pages: from two requests in a row or, failing that, from the names in one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl, urljoin, urlsplit

from columnar_ingest.draft.collections import Collection
from columnar_ingest.draft.envelope import Answer
from columnar_ingest.draft.exchanges import Exchange
from columnar_ingest.draft.names import joined, vocabulary, words
from columnar_ingest.draft.parameters import Slot, is_of_the_moment, name_of, path_of, single, whole_number
from columnar_ingest.draft.secrets import Secrets
from columnar_ingest.errors import DeclarationError
from columnar_ingest.http import graphql
from columnar_ingest.http.models import Response
from columnar_ingest.http.paging import Cursor, LinkHeader, NextLink, Offset, PageNumber, Paging
from columnar_ingest.http.signs import Header

_ROLES = {
    "offset": re.compile(
        r"(page|result|results|record|row|item)?(offset|start|skip)(at|index|row|record|num|position|from|count)?"
        r"|from(index|row)?|first(result|row|index)|begin(index)?"
    ),
    "page": re.compile(r"(current|curr?)?(page|pg)(no|nr|num|number|index|idx)?|p|paged|seite|pagina"),
    "cursor": re.compile(
        r".*cursor(mark)?|(starting|search|page)?after(id)?|sinceid|(next|page|nextpage|continuation|paging)token"
        r"|continuation|continue|marker|bookmark|scroll(id)?|next|startkey|lastid"
    ),
    "size": re.compile(
        r"(page|max|batch|result)?(size|limit|length)|(hits|items|results?|rows|records|entries|products)?perpage"
        r"|(max|num|numberof)(results|items|rows|records|count|hits)|rows|count|take|top|first|num|max|pagelen"
    ),
}
# The position that usually goes with a size of that name.
_PARTNERS = {
    **dict.fromkeys(("perpage", "hitsperpage", "pagesize", "itemsperpage", "resultsperpage"), "page"),
    **dict.fromkeys(("limit", "count"), "offset"),
    "rows": "start",
    "take": "skip",
    "top": "$skip",
}
_NOT_POSITIONS = vocabulary("id zip year price radius distance range code mileage km miles min max dealer store model")
_OF_ONE_PAGE = "the capture shows one page only, so this goes by the names"


@dataclass(frozen=True)
class Paged:
    """What was found out.

    Attributes:
        pager: None if there is none, or none that the library has.
        position: Where a request has the position.
        opening: The position in the first request, or None if it has none.
        size: Where it has the size, and `asked` is the largest.
        followers: The exchanges that a link led to.
        guess: What is in doubt.
    """

    pager: Paging | None = None
    position: Slot | None = None
    opening: Any = None
    size: Slot | None = None
    asked: int | None = None
    followers: frozenset[Exchange] = field(default_factory=frozenset)
    guess: str | None = None


def infer_paging(collection: Collection, pages: Sequence[Answer], secrets: Secrets, *, has_more: bool) -> Paged:
    """`has_more` is whether a stated total is above the records of its page."""
    if collection.is_lone:
        return Paged()
    return _Inference(collection, pages, secrets).result(has_more)


class _Inference:
    def __init__(self, collection: Collection, pages: Sequence[Answer], secrets: Secrets) -> None:
        self._collection, self._pages, self._secrets = collection, pages, secrets
        self._first = pages[0]
        self._fullest = max(page.count for page in pages)
        slots = dict.fromkeys(slot for page in pages for slot in page.exchange.parameters if slot[0] != "path")
        self._roles = {slot: _role(slot) for slot in slots} | self._graphql_roles()
        self._size = next((slot for slot in self._with("size") if self._largest(slot) >= self._fullest > 0), None)
        self._asked = self._largest(self._size) if self._size else None
        self._steps = list(self._differences())

    def result(self, has_more: bool) -> Paged:
        found = (
            self._stepped_number()
            or self._stepped_cursor()
            or self._stepped_together()
            or self._named_number()
            or self._link()
            or self._named_cursor()
            or self._echoed_number()
            or self._usual_number(has_more)
            or Paged()
        )
        try:
            if found.pager:
                found.pager.first(self._first.exchange.request)
        except DeclarationError:
            found = Paged()
        return replace(found, size=self._size, asked=self._asked)

    def _with(self, *roles: str) -> list[Slot]:
        """Of a batch of searches, those of the one whose records are read come first."""
        batch = {int(number) for number in re.findall(r"\[(\d+)\]", self._collection.path)}
        found = [slot for slot, role in self._roles.items() if role in roles]
        return sorted(
            found, key=lambda slot: (bool(batch) and batch.isdisjoint(slot), len(slot), len(name_of(slot)) < 2)
        )

    def _numbers(self, slot: Slot) -> list[int | None]:
        return [whole_number(page.exchange.parameters.get(slot)) for page in self._pages]

    def _largest(self, slot: Slot) -> int:
        return max(number or 0 for number in self._numbers(slot))

    def _graphql_roles(self) -> dict[Slot, str | None]:
        """A variable means what the argument means that it is given to, on the field that has the records."""
        if not (operation := self._first.exchange.operation):
            return {}
        part: Slot = ("json",) if "json" in self._first.exchange.parts else ("query",)
        names, selected = self._collection.listing.names[1:], graphql.selections(operation.text)
        ours = [names[:length] for length in range(len(names), 0, -1) if selected.get(names[:length])][:1]
        roles: dict[Slot, str | None] = {}
        for path, arguments in sorted(selected.items(), key=lambda pair: pair[0] in ours):
            for argument, given in arguments.items():
                slot = (*part, "variables", given[1:]) if given.startswith("$") else (*part, "query", argument)
                if role := _role(("json", argument)):
                    roles[slot] = role if path in ours or not ours else None
        # A list inside groups is not paged by the groups' request.
        return dict.fromkeys(roles) if self._collection.listing.outer and ours == [names[:-1]] else roles

    def _differences(self) -> Iterator[tuple[Answer, Answer, list[Slot]]]:
        """Pairs of requests that are the same but for a slot or two."""
        for number, later in enumerate(self._pages):
            for earlier in self._pages[:number]:
                ours, theirs = earlier.exchange.parameters, later.exchange.parameters
                differing = [
                    slot
                    for slot in {**ours, **theirs}
                    if ours.get(slot) != theirs.get(slot) and slot != self._size and slot[0] != "header"
                    if not is_of_the_moment(slot, theirs.get(slot))
                    if not self._secrets.holds(slot, ours.get(slot))
                    or _source_of(theirs.get(slot), earlier, strict=False)
                ]
                if 0 < len(differing) < 3:
                    yield earlier, later, differing

    def _stepped_number(self) -> Paged | None:
        lone = Counter(slots[0] for _, _, slots in self._steps if len(slots) == 1 and slots[0][0] != "path")
        for slot in sorted(lone, key=lambda slot: self._roles.get(slot) not in ("offset", "page")):
            if kind := self._counts_by(slot, [pair[:2] for pair in self._steps if pair[2] == [slot]]):
                return self._numbered(slot, kind, None)
        return None

    def _counts_by(self, slot: Slot, pairs: Sequence[tuple[Answer, Answer]]) -> str | None:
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
                if slot[0] != "path" and (place := _source_of(sent, earlier, strict=not is_named)):
                    votes[slot, place] += 1
        return self._cursor(*votes.most_common(1)[0][0], None) if votes else None

    def _stepped_together(self) -> Paged | None:
        """A number in the path, or two that move together, unless the pages also link to each other."""
        for _, later, slots in self._steps:
            numbers = [whole_number(later.exchange.parameters.get(slot)) for slot in slots]
            segments = later.exchange.segments
            in_path = any(
                slot[0] == "path" and slot[1] and segments[int(slot[1]) - 1 :][:1] == ("page",) for slot in slots
            )
            in_pair = (
                len(slots) == 2 and None not in numbers and any(slot in self._with("offset", "page") for slot in slots)
            )
            if in_path or (
                in_pair and _NOT_POSITIONS.isdisjoint(word for slot in slots for word in words(name_of(slot)))
            ):
                how = "a number in the path" if in_path else "two numbers that move together"
                guess = f"it pages by {how}, which needs a pager of your own. These are only the captured pages"
                return self._link() or Paged(guess=guess)
        return None

    def _named_number(self) -> Paged | None:
        for slot in self._with("offset", "page"):
            given = [number for number in self._numbers(slot) if number is not None]
            is_vague = joined(name_of(slot)) in ("from", "start", "begin", "p")
            if given and not (is_vague and min(given) > 1 and (not self._asked or min(given) % self._asked)):
                return self._numbered(slot, str(self._roles[slot]), _OF_ONE_PAGE)
        # A variable that a GraphQL operation declares, and that the first request leaves out.
        declared = [slot for slot in self._with("offset", "page") if "variables" in slot and not self._largest(slot)]
        return self._numbered(declared[0], str(self._roles[declared[0]]), _OF_ONE_PAGE) if declared else None

    def _link(self) -> Paged | None:
        for page in self._pages:
            sign = page.signs.link or page.signs.null_link
            if sign is None:
                continue
            is_named = re.search(r"url|uri|link|href|(^|\.)next$", str(sign.place), re.IGNORECASE)
            if sign.is_url or (sign is page.signs.null_link and is_named and not self._with("cursor")):
                place = sign.place
                inner = [path for path in page.around if path.startswith(f"{place}.") and "href" in path.lower()]
                pager = LinkHeader() if place == Header("link") else NextLink(inner[0] if inner else place)
                followers = self._followers(pager)
                return Paged(pager, followers=followers, guess=None if followers else _OF_ONE_PAGE)
        return None

    def _followers(self, pager: Paging) -> frozenset[Exchange]:
        linked = set()
        for exchange in self._collection.exchanges:
            response = Response(url=exchange.request.url, headers=exchange.headers)
            if link := pager.onward(response, self._collection.document(exchange))[0]:
                linked.add(_address(urljoin(exchange.request.url, link)))
        later = self._collection.exchanges[1:]
        return frozenset(exchange for exchange in later if _address(exchange.request.url) in linked)

    def _named_cursor(self) -> Paged | None:
        signs = self._first.signs
        sign = signs.link or signs.null_link
        place = sign.place if sign else next((path for path in self._first.around if _is_next(path)), None)
        slots = self._with("cursor")
        place = place or (signs.cursor.place if signs.cursor and (slots or signs.more) else None)
        if slots and place is None:
            ends = [path for path in self._first.last if re.search(r"\]\.(cursor|id)$", path)]
            place = min(ends) if ends and re.search("after|since|last", path_of(slots[0]).lower()) else None
        if place is None or (self._first.exchange.operation and not slots):
            return None
        if slots:
            return self._cursor(slots[0], place, _OF_ONE_PAGE)
        name = place.name.removeprefix("x-") if isinstance(place, Header) else place.rpartition(".")[2]
        name = re.sub(r"^(next|end)[_-]?(.)", lambda match: match[2].lower(), name, flags=re.IGNORECASE)
        name = "cursor" if name.lower() == "next" else name
        guess = "no request in the capture has the position, so its name is taken from the answer"
        slot, role = self._beside_size(name), _role(("json", name))
        is_number = role in ("offset", "page") and whole_number(self._first.around.get(str(place)) or 0) is not None
        return self._numbered(slot, str(role), guess) if is_number else self._cursor(slot, place, guess)

    def _echoed_number(self) -> Paged | None:
        """An answer that names its own page can probably be asked for another by that name."""
        signs = self._first.signs
        for path, value in self._first.around.items():
            holder, _, name = path.rpartition(".")
            role, number = _role(("json", name)), whole_number(value)
            is_near = self._collection.path.startswith(holder) or re.search(
                "pag|meta", holder.rpartition(".")[2].lower()
            )
            if (
                role in ("offset", "page")
                and number in (0, 1)
                and is_near
                and (signs.total or signs.pages or signs.more)
            ):
                # Sites that answer with these names are asked with the shorter ones.
                name = {"pagestart": "start", "currentpage": "page"}.get(joined(name), name)
                guess = "no request in the capture has the position, so its name is taken from the answer"
                return self._numbered(self._beside_size(name), role, guess, start=number)
        return None

    def _usual_number(self, has_more: bool) -> Paged | None:
        signs = self._first.signs
        if self._first.exchange.operation or not (has_more or signs.more or (signs.pages and signs.pages.number > 1)):
            return None
        name = "page" if signs.pages or not self._size else _PARTNERS.get(joined(name_of(self._size)), "page")
        guess = "more follows, but the capture does not show how to ask for it; this is only the usual name"
        return self._numbered(self._beside_size(name), "page" if name == "page" else "offset", guess)

    def _beside_size(self, name: str) -> Slot:
        parts = self._first.exchange.parts
        if self._size and self._size[1] != "preferences":
            return (*self._size[:-1], name)
        in_json = isinstance(parts.get("json"), dict)
        holder = next((key for key in parts["json"] if key.endswith("Parameters")), None) if in_json else None
        return (
            ("json", holder, name) if holder else ("json" if in_json else "form" if "form" in parts else "query", name)
        )

    def _numbered(self, slot: Slot, kind: str, guess: str | None, start: int | None = None) -> Paged:
        numbers = self._numbers(slot)
        given = sorted({number for number in numbers if number is not None})
        if start is None and kind == "offset":
            start = int(given[:1] == [1] and None not in numbers and self._fullest > 1)
        elif start is None:
            at_one = [page for page, number in zip(self._pages, numbers, strict=True) if number == 1]
            bare = [page for page, number in zip(self._pages, numbers, strict=True) if number is None]
            follows = any(one is not two and slots == [slot] for one, two, slots in self._steps if one in bare
                          if two in at_one and one.records != two.records)  # fmt: skip
            start = 0 if given[:1] == [0] or follows or any(page.signs.earlier for page in at_one) else 1
        sent = next((value for page in self._pages if (value := page.exchange.parameters.get(slot)) is not None), None)
        opening: Any = str(start) if isinstance(single(sent), str) else start
        pager = (Offset if kind == "offset" else PageNumber)(start=start, **self._where(slot))
        is_kept = sent is not None and (slot[0] != "query" or len(slot) > 2)
        return Paged(pager, slot, ([opening] if isinstance(sent, list) else opening) if is_kept else None, guess=guess)

    def _cursor(self, slot: Slot, place: str | Header, guess: str | None) -> Paged:
        sent = self._first.exchange.parameters.get(slot)
        opening = sent if sent in ("*", "", 0, "0", -1, "-1") else None
        return Paged(Cursor(next=place, **self._where(slot)), slot, opening, guess=guess)

    def _where(self, slot: Slot) -> dict[str, Any]:
        """The arguments by which a pager finds the position, and the size if that is in the same part."""
        is_written = bool(self._first.exchange.operation) and slot[1] == "query"
        arguments: dict[str, Any] = {"param": name_of(slot) if is_written else path_of(slot)}
        if self._size and self._size[0] == slot[0]:
            size_is_written = bool(self._first.exchange.operation) and self._size[1] == "query"
            arguments |= {"size_param": (name_of if size_is_written else path_of)(self._size), "size": self._asked}
        if slot[0] != "query" and len(slot) == 2 and slot not in self._first.exchange.parameters:
            arguments["where"] = slot[0]
        return arguments


def _role(slot: Slot) -> str | None:
    """By its name, or by that and its holder's, as in `page.number`."""
    names = [joined(step) for step in slot[1:] if isinstance(step, str)]
    if len(names) > 1 and re.search("price|year|range|mileage|date|filter|facet|outside", names[-2]):
        return None
    tried = [*names[-1:], re.sub("^pag(ing|ination|er|eable)", "page", "".join(names[-2:]))]
    return next((role for name in tried for role, pattern in _ROLES.items() if pattern.fullmatch(name)), None)


def _is_next(path: str) -> bool:
    return re.search(r"(end|next)_?cursor$|cursors?\.(after|next)$", path, re.IGNORECASE) is not None


def _source_of(sent: Any, earlier: Answer, *, strict: bool) -> str | Header | None:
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
