"""What a parameter's name says of its part in paging, and the names that well-known APIs use."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from columnar_ingest.draft.envelope import PageSample
from columnar_ingest.draft.names import joined
from columnar_ingest.draft.parameters import Slot

# An "end" is that of a range, whose start is an offset.
Role = Literal["offset", "page", "cursor", "size", "end"]

_UNIT = "(at|index|row|record|rec|result|item|num|position|from|count)"
_NAMES: dict[Role, str] = {
    "offset": rf"(page|results?|record|row|item|i?display|search)?(offset|start|skip){_UNIT}?|(from|begin){_UNIT}?"
    rf"|first{_UNIT}|(?!tz|utc|gmt|.*zone|time|[xy]o)[a-z]+offset",
    "page": r"(current|curr?|num|no|result|search)?(page|pg)(no|nr|num|number|index|idx)?|p|pn|paged|current|seite"
    r"|pagina",
    "cursor": r".*cursor(mark)?|(starting|search|page)?after(id)?|(since|max|last)id|continuation|continue|marker"
    r"|(next|page|nextpage|continuation|paging|pagination|skip)token|bookmark|scroll(id)?|next|startkey",
    "size": r"(page|max|batch|result|i?display)?(size|limit|length)|[a-z]*p[ae]rpage|rows|count|take|top|first|num"
    r"|(max|num|numberof)(results?|items|rows|records|count|hits)(count)?|resultrecordcount|max|pagelen|sz|n?rpp"
    r"|(max|num|nbr|number)(of)?(stores|dealers|locations|products|vehicles)",
    "end": rf"(to|end|stop){_UNIT}?|last{_UNIT}|(row|record|item|range)end",
}
_FILTER = re.compile("price|year|range|mileage|date|filter|facet|outside")
# The position that usually goes with a size of that name. With any other, it is "page".
_PARTNERS = {
    **dict.fromkeys(("limit", "count"), "offset"),
    **dict.fromkeys(("rows", "length", "sz"), "start"),
    **dict.fromkeys(("take", "top"), "skip"),
    "resultrecordcount": "resultOffset",
    "maxresultcount": "skipCount",
}


class Convention(NamedTuple):
    """How a kind of API is asked for a page, for one whose answer it `knows`. `last` is the field of a cursor."""

    knows: Callable[[PageSample], bool]
    name: str
    role: Role
    start: int = 0
    last: str | None = None


def _has(*paths: str) -> Callable[[PageSample], bool]:
    """Whether values around the records have paths that end so."""
    return lambda page: all(any(f".{one}".endswith(f".{path}") for one in page.around) for path in paths)


CONVENTIONS = (
    Convention(_has("timed_out", "_shards.total"), "from", "offset"),  # Elasticsearch
    Convention(_has("totalElements", "number"), "page", "page"),  # Spring Data
    Convention(_has("exceededTransferLimit"), "resultOffset", "offset"),  # ArcGIS
    Convention(_has("search_criteria.current_page"), "searchCriteria[currentPage]", "page", 1),  # Magento
    Convention(lambda page: page.around.get("pagination.currentPage") == 0, "currentPage", "page"),  # SAP Commerce
    Convention(lambda page: page.exchange.segments[-1:] == ("products.json",), "page", "page", 1),  # Shopify
    Convention(_has("object", "url", "has_more"), "starting_after", "cursor", last="id"),  # Stripe
)


def role_of(slot: Slot) -> Role | None:
    """By its name, or by that and its holder's, as in `page.number` and `page[number]`."""
    if slot[1:] == ("No",):  # Endeca
        return "offset"
    steps = (part for step in slot[1:] if isinstance(step, str) for part in re.split(r"[.\[\]]", step))
    names = [joined(step) for step in steps if step]
    if len(names) > 1 and _FILTER.search(names[-2]):
        return None
    tried = [*names[-1:], re.sub("^pag(ing|ination|er|eable)", "page", "".join(names[-2:]))]
    return next((role for name in tried for role, pattern in _NAMES.items() if re.fullmatch(pattern, name)), None)


def partner_of(size: str) -> str:
    """The name of the position that usually goes with a size of that name."""
    if size == "page[size]":
        return "number"
    return _PARTNERS.get(joined(re.split(r"[.\[]", size)[-1]), "page")


def spelt_like(size: str, name: str) -> str:
    """Beside `page[limit]` stands `page[offset]`, and beside `$top` stands `$skip`."""
    around = re.fullmatch(r"(.*\[|.*\.|[$_]|)[^\[\].]*(\]?)", size)
    return f"{around[1]}{name}{around[2]}" if around and "[" not in name else name


def cursor_name(place: str, page: PageSample) -> str:
    """The parameter in which the cursor at that place in an answer is probably sent."""
    name = place.rpartition(".")[2]
    if place.endswith("pageInfo.endCursor"):
        return "after"
    if (place, page.around.get("object")) == ("next_cursor", "list"):  # Notion
        return "start_cursor"
    if place == "meta.next_token":
        return "pagination_token"
    if joined(name) == "nexttoken":
        return name
    name = re.sub(r"^(next|end)[_-]?(.)", lambda match: match[2].lower(), name, flags=re.IGNORECASE)
    return "cursor" if name.lower() == "next" else name
