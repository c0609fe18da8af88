"""What an answer says about the records that are not in it, in its headers or around its records, declared or not.

Undeclared signs are known by their names, whatever the case and the punctuation.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import orjson

from columnar_ingest.errors import DeclarationError
from columnar_ingest.paths import Step, children, key_text, scalar_text

_RECORDS = "(?:result|record|item|row|entry|entrie|element|hit|doc|document|product|vehicle|object|matche?)s?"
_THINGS = f"(?:pages?|data|stream|{_RECORDS})"
_ROLES = {
    "more": rf"(has|is|are)?(more|next){_THINGS}(available|exists?)?|has(more|next)|(is)?more(available)?"
    r"|(is)?truncated|exceededtransferlimit",
    "remaining": rf"remaining{_RECORDS}(count)?|{_RECORDS}remaining",
    "partial": r"(is)?(partial|incomplete)(results?)?|timedout|terminatedearly",
    "last": rf"(is)?(last|final)(page)?|endof{_THINGS}|nomore{_THINGS}?|done",
    "earlier": r"has(prev|previous)(page)?|(prev|previous)(page)?(url|uri|link|href)?",
    "first": r"(is)?first(page)?",
    "link": rf"(odata)?next{_THINGS}?(cursor|cursormark|token|url|uri|link|href|offset|marker|key|number)?"
    r"|(ms)?continuation(token)?|lastevaluatedkey",
    "cursor": r"(after|end)?cursor|after(url)?|continue|bookmark|marker|offset|scroll(id|param|token)",
    "pages": r"total(numberof)?pages|(total)?pages?count|pagestotal|(num|nb|numberof)pages|lastpage|pages",
    "page": r"(current)?page(number|no|num)?",
    "filtered": rf"({_RECORDS}|total)filtered|(total|numberof)?filtered(count|total|{_RECORDS})"
    r"|itotaldisplayrecords",
    "total": rf"total(count|size|found|available|(numberof)?{_RECORDS}(count|found)?)?|{_RECORDS}total(count)?"
    r"|numfound|nbhits|odatacount|numbermatched",
    # Of all the records or of the page's, so it counts only where there is no total.
    "count": rf"({_RECORDS})?count|(num|numberof){_RECORDS}",
    "at_least": r"(total(count|hits)?)?(relation|precision)|(total|count)?(is)?(lowerbound|capped|estimated?)",
    "exact": r"(total|count|numfound)(is)?exact|exhaustivenbhits",
}
# These words mean other things too, so they count only beside the records or in an object about paging.
_PLAIN = re.compile(r"next|more|last|final|done|truncated|prev|previous|pages?")
_ABOUT_PAGING = re.compile(
    r".*(paginat|paging|pager|cursor|scroll).*|(response|search|result)?(pages?|meta|metadata|header|summary)"
    r"|links|nav|navigation|view|(page|result|results|search)?info"
)
_HEADERS = ("headers", "responseheaders")
_OF_HEADER = re.compile(r"^(x-)?(wp-|pagination-|paging-)?")
_NUMBER = re.compile(r"([0-9]{1,15}|[0-9]{1,3}(?:[,. \xa0][0-9]{3}){1,4})(?:\.0{1,2})?")
_OR_MORE = re.compile(r"^(>=?|≥)\s*|\s*\+$")
_RANGE = re.compile(r"(?!bytes\b)(?:\w+[ =])?(?:\d+-\d+|\*)/(\d+)")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_LINK = re.compile(rf'<(?P<url>[^<>]*)>(?P<parameters>(?:[^<"]|{_QUOTED})*)')
_PARAMETER = re.compile(rf';\s*([^\s=;,"]+)\s*=\s*({_QUOTED}|[^\s;,]*)')
_WIDTH, _DEPTH = 200, 4


@dataclass(frozen=True)
class Header:
    """A response header, where a path is expected: `total=Header("X-WP-Total")`.

    Args:
        name: The header's name, in any case.
    """

    name: str

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise DeclarationError(f"Header takes the name of a response header, not {self.name!r}.")

    def __repr__(self) -> str:
        return f"Header({self.name!r})"


class Sign(NamedTuple):
    """`number` is that of a count. A link `is_url` if it is an address, and no cursor, which last pages have too.

    One that is not `declared` is a guess by its name.
    """

    place: str | Header
    number: int = 0
    is_url: bool = False
    declared: bool = False


class Signs(NamedTuple):
    """The first sign of each kind in one answer.

    Attributes:
        more: A flag says that more follows.
        last: A flag, or the page's number, says that nothing does.
        partial: A flag says that the answer itself lacks records.
        link: A link or a cursor for a next page.
        null_link: The place for one is there, and empty.
        cursor: What may be a cursor for a next page, or as well the one that was sent.
        earlier: There is a page before this one.
        pages: The count of all pages.
        total: The count of all records.
        at_least: The count of records is only a lower bound.
    """

    more: Sign | None = None
    last: Sign | None = None
    partial: Sign | None = None
    link: Sign | None = None
    null_link: Sign | None = None
    cursor: Sign | None = None
    earlier: Sign | None = None
    pages: Sign | None = None
    total: Sign | None = None
    at_least: Sign | None = None

    def beyond(self, records: int) -> str | None:
        """What says that one answer with that many records is not all, as the end of a sentence about it."""
        if self.more:
            return f"says at {self.more.place!r} that more follows"
        if self.partial:
            return f"says at {self.partial.place!r} that it is not whole"
        if self.link and not self.last:
            return f"points to a next page at {self.link.place!r}"
        if self.pages and self.pages.number > 1:
            return f"states {self.pages.number:,} pages at {self.pages.place!r}"
        if self.total and self.total.number > records:
            return f"states {self.total.number:,} records at {self.total.place!r}, and has {records:,}"
        if self.at_least and self.total and self.total.number == records:
            return f"says at {self.at_least.place!r} that its count of {records:,} is only a lower bound"
        return None


NO_SIGNS = Signs()


def read_signs(headers: Mapping[str, str], envelope: Any = None, records: Sequence[Step] = ()) -> Signs:
    """`envelope` is the body as Python objects, where the steps `records` lead to null or to the records.

    Without `records`, only what is at its top, or in an object about paging, is looked at.
    """
    found: dict[str, Sign] = {}
    for name, value in headers.items():
        if _is_sign_header(name):
            _read_header(found, name, value)
    _read_along(found, envelope, records, "", envelope)
    if not found:
        return NO_SIGNS
    page, pages, count = found.pop("page", None), found.get("pages"), found.pop("count", None)
    if page and pages and page.number >= pages.number:
        found.setdefault("last", pages)
    if total := found.pop("filtered", None) or found.get("total") or count:
        found["total"] = total
    if "more" in found:
        found.pop("last", None)
    return Signs(**found)


def means_otherwise(flag: str | Header) -> bool:
    """Whether the name of a flag that is declared to tell of more is known to tell of the end, or of earlier pages."""
    name = _OF_HEADER.sub("", flag.name.lower()) if isinstance(flag, Header) else flag.rpartition(".")[2]
    return not {"last", "first", "earlier"}.isdisjoint(_roles(name))


def sign_headers(headers: Mapping[str, str]) -> list[str]:
    """The names among `headers` that may hold a sign, and so are stored with a response."""
    return list(filter(_is_sign_header, headers))


def linked(header: str, relation: str = "next") -> str | None:
    """The URL that a `Link` header gives for a relation."""
    for link in _LINK.finditer(header):
        named = (value for name, value in _PARAMETER.findall(link["parameters"]) if name.lower() == "rel")
        if relation in next(named, "").strip("\"'").lower().split():
            return link["url"].strip()
    return None


def as_count(value: Any) -> int | None:
    """A count, however it is spelt: 1200, "1,200", "1200+"."""
    if type(value) is int:
        return value if 0 <= value < 10**15 else None
    text = (scalar_text(value) or "").strip()
    match = _NUMBER.fullmatch(_OR_MORE.sub("", text)) or _RANGE.fullmatch(text)
    return int(re.sub(r"\D", "", match[1])) if match else None


def could_be_page_size(count: int) -> bool:
    """Origins choose round ones."""
    return count >= 5 and (count % 5 == 0 or count % 12 == 0 or count.bit_count() == 1)


def is_or_more(count: Any) -> bool:
    return isinstance(count, str) and bool(_OR_MORE.search(count.strip()))


def is_set(flag: Any) -> bool:
    """Whether a flag, a link or a cursor says yes. An object, such as {"href": null}, does by what is in it."""
    if isinstance(flag, dict):
        return any(map(is_set, flag.values()))
    return bool(flag) and str(flag).strip().lower() not in ("false", "0", "-1", "no", "n", "none", "null", "")


@lru_cache(maxsize=4096)
def _roles(name: str) -> tuple[str, ...]:
    word = _word(name)
    return tuple(role for role, pattern in _ROLES.items() if re.fullmatch(pattern, word))


@lru_cache(maxsize=4096)
def _word(name: str) -> str:
    """Without a namespace, as in `hydra:next`."""
    return re.sub("^.*:|^@iot|[^a-z]", "", name.lower())


@lru_cache(maxsize=4096)
def _is_about_paging(name: str) -> bool:
    return bool(_ABOUT_PAGING.fullmatch(_word(name)))


@lru_cache(maxsize=1024)
def _is_sign_header(name: str) -> bool:
    return name in ("link", "content-range", "x-pagination") or bool(_roles(_OF_HEADER.sub("", name)))


def _read_header(found: dict[str, Sign], name: str, value: str) -> None:
    place = Header(name)
    if name == "link":
        for role, relation in (("link", "next"), ("earlier", "prev"), ("earlier", "previous")):
            if linked(value, relation):
                found.setdefault(role, Sign(place, is_url=True))
    elif name == "x-pagination":
        try:
            members = orjson.loads(value)
        except orjson.JSONDecodeError:
            return
        for inner, member in members.items() if isinstance(members, dict) else ():
            _read_value(found, inner, member, place)
    else:
        _read_value(found, "total" if name == "content-range" else _OF_HEADER.sub("", name), value, place)


def _read_saved_headers(found: dict[str, Sign], headers: dict[str, Any]) -> None:
    """Those of an earlier answer, which a script or a proxy has put beside its body."""
    for name, value in islice(headers.items(), _WIDTH):
        for text in map(scalar_text, value[:_WIDTH] if isinstance(value, list) else [value]):
            if text and _is_sign_header(name.lower()):
                _read_header(found, name.lower(), text)


def _read_along(found: dict[str, Sign], value: Any, steps: Sequence[Step], path: str, root: Any) -> None:
    """Read each object on the way to the records, the nearest to them first."""
    onward = list(islice(children(steps[0], value, root), _WIDTH)) if steps else []
    for key, child in onward if len(steps) > 1 else ():
        _read_along(found, child, steps[1:], path + key_text(key), root)
    if isinstance(value, dict):
        _read_object(found, value, path, near=True, skipped={key for key, _ in onward})


def _read_object(
    found: dict[str, Sign], members: dict[str, Any], path: str, *, near: bool, skipped: Any = (), depth: int = _DEPTH
) -> None:
    for name, value in islice(members.items(), _WIDTH):
        if name in skipped:
            continue
        if isinstance(value, dict) and _word(name) in _HEADERS:
            _read_saved_headers(found, value)
        if name == "_shards" and isinstance(value, dict) and is_set(value.get("failed")):
            found.setdefault("partial", Sign(f"{path}._shards.failed".lstrip(".")))
        if (roles := _roles(name)) and (near or _stands_alone(name, roles)):
            _read_value(found, name, value, (path + key_text(name)).lstrip("."))
        if isinstance(value, dict):
            about = _is_about_paging(name) or "total" in roles or "count" in roles
            if depth and (about or not _is_collection(value)):
                _read_object(found, value, path + key_text(name), near=near and about, depth=depth - 1)
        elif near and isinstance(value, list) and _word(name) in ("link", "links"):
            for relation, address in _relations(value):
                _read_value(found, relation, address, f"{path}{key_text(name)}[rel={relation}]".lstrip("."))


def _stands_alone(name: str, roles: Sequence[str]) -> bool:
    return roles[0] in ("more", "link", "pages") and not _PLAIN.fullmatch(_word(name))


def _is_collection(members: dict[str, Any]) -> bool:
    """Its signs are about records of its own."""
    return any(
        isinstance(value, list) and value and isinstance(value[0], dict) for value in islice(members.values(), _WIDTH)
    )


def _relations(links: list[Any]) -> Iterator[tuple[str, Any]]:
    for link in links[:_WIDTH]:
        relation = link.get("rel", link.get("relation")) if isinstance(link, dict) else None
        if relation in ("next", "prev", "previous"):
            yield relation, link.get("href") or link.get("url")


def _read_value(found: dict[str, Sign], name: str, value: Any, place: str | Header) -> None:
    """Note what one value says. Of two signs of a kind the first stands, or of two counts the greater."""
    text = (scalar_text(value) or "").strip().lower()
    is_flag = text in ("true", "false", "yes", "no", "y", "n")
    for role in _roles(name):
        if role in ("pages", "page", "filtered", "total", "count"):
            stated = value.get("value") if isinstance(value, dict) else value
            number = as_count(stated)
            if number is not None and (role not in found or number > found[role].number):
                found[role] = Sign(f"{place}.value" if isinstance(value, dict) else place, number)
            if number is not None and is_or_more(stated):
                found.setdefault("at_least", Sign(place))
        elif role in ("at_least", "partial"):
            if text in ("gte", "at_least", "true"):
                found.setdefault(role, Sign(place))
        elif role in ("exact", "first"):
            if text == "false":
                found.setdefault("at_least" if role == "exact" else "earlier", Sign(place))
        elif role == "remaining":
            # Alone in a header it is more likely a quota.
            if as_count(value) and not isinstance(place, Header):
                found.setdefault("more", Sign(place))
        elif role in ("more", "last"):
            if is_flag or (text.isdecimal() and _word(name).startswith(("has", "is", "more"))):
                # That an answer is not cut says nothing about further pages.
                if is_set(value) == (role == "more"):
                    found.setdefault("more", Sign(place))
                elif re.search("more|next|last|final|endof|done", _word(name)):
                    found.setdefault("last", Sign(place))
                return
        elif role == "link" and value in (None, ""):
            found.setdefault("null_link", Sign(place))
        elif text.isdecimal() and re.match("prev|offset", _word(name)):
            continue  # page 1 may name itself as the one before, and an offset is the page's own
        elif is_set(value):
            is_url = bool(re.search(r"^(https?:)?/|\?\w.*=", str(value))) or "href" in str(value)[:200]
            if role not in found or (is_url and not found[role].is_url):
                found[role] = Sign(place, is_url=is_url)
