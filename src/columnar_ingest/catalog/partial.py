"""Whether a file says that it is only a part of its catalogue: in its headers, around its records, or in its footer."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from columnar_ingest.catalog.syntax.base import Envelope, examples, plain_name
from columnar_ingest.catalog.syntax.messages import complains, has_report
from columnar_ingest.http.models import Response
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.signs import Signs, read_signs

_KINDS = {"more": ("more", "partial", "link", "earlier"), "pages": ("pages",), "total": ("total", "at_least")}
# On a page of an API these may only mean that another page follows. A file has no other.
_ADMISSIONS = {
    **dict.fromkeys(("complete", "iscomplete", "completed", "finished"), ("false",)),
    "status": ("partial", "incomplete", "truncated"),
}

_FIGURE = r"\d{1,3}(?:[,. ]\d{3}){1,4}|\d{1,12}"
_RECORDS = r"(?:rows|records|products|results|entries|zeilen|datensätze|produkte|produits)"
_PAGE = re.compile(r"\b(?:page|seite|página|pagina|part|teil) (\d{1,6}) ?(?:of|von|de|di|van|sur|/) ?(\d{1,6})\b")
_TOTAL = re.compile(
    rf"\d (?:of|von|sur) ({_FIGURE}) (?:{_RECORDS}|items|artikeln?)|^\W*(?:showing|displaying) .*\d of ({_FIGURE})"
    rf"|^\W*(?:total|exported)?\W*({_FIGURE}) {_RECORDS}(?: exported| written| in total)?\W*$"
    rf"|^\W*(?:total |number of )?{_RECORDS}(?: count| exported)?\W+({_FIGURE})\W*$"
)
_LIMIT = re.compile(rf"\b(?:only (?:the )?first|limited to(?: the first)?|nur die ersten) ({_FIGURE}) {_RECORDS}")
_MORE = re.compile(
    rf"^\W*(?:and )?[1-9][\d,.]* more {_RECORDS}|^\W*next(?:[ _]page)?\W+(?:https?:|/)"
    rf"|(?:^\W*|\b(?:export|report|output|list|data|file|{_RECORDS}) (?:is |are |was |were )?)(?:truncated|incomplete)"
)
_FAILED = re.compile(r"\b(?:export|report|query|download) (?:has |was )?(?:failed|aborted|timed out|interrupted)")
# A count of rows may take in the header and the footer itself.
_UNCOUNTED = 2


def signs_of_more(
    feed: Response, envelope: Envelope, footer: Sequence[str], count: int, ignored: Collection[str]
) -> Iterator[str]:
    """Why a feed of `count` records is only a part, by what it says of itself."""
    around = envelope.load()
    signs = read_signs(feed.headers, around, envelope.steps)
    found = [*_declared(signs, count), *_admitted(around), *in_footer(footer, count)]
    if heeded := [(kind, said) for kind, said in found if kind not in ignored]:
        kind, said = heeded[0]
        yield (
            f"The feed {said}, and the `file` client reads one answer only. Give the URL of the whole feed, or "
            f'use the shop\'s own client. If the sign means something else, add "{kind}" to `ignored_signs`.'
        )
    errors = [repr(around)] if envelope.steps and isinstance(around, Mapping) and complains(around) else []
    errors += [line for line in footer if has_report(line, glued=False) or _FAILED.search(line.lower())]
    if errors and "error" not in ignored:
        yield (
            f"The feed tells of an error beside its records: {excerpt(errors[0].encode(), ())} "
            'If it always does, add "error" to `ignored_signs`.'
        )


def _declared(signs: Signs, count: int) -> Iterator[tuple[str, str]]:
    for kind, names in _KINDS.items():
        own = Signs(last=signs.last, **{name: getattr(signs, name) for name in names})
        if said := own.beyond(count) or (own.earlier and f"points to an earlier page at {own.earlier.place!r}"):
            yield kind, said


def _admitted(around: Any) -> Iterator[tuple[str, str]]:
    for name, value in around.items() if isinstance(around, Mapping) else ():
        if isinstance(value, str | bool) and str(value).lower() in _ADMISSIONS.get(plain_name(name), ()):
            yield "more", f"says at {name!r} that it is not whole"


def in_footer(lines: Sequence[str], count: int) -> Iterator[tuple[str, str]]:
    """The kind and the wording of each sign that a table of `count` rows is only a part."""
    for line in lines:
        text, said = " ".join(line[:300].lower().split()), f"says in its footer that it is a part: {examples([line])}"
        if (page := _PAGE.search(text)) and int(page[1]) < int(page[2]):
            yield "pages", said
        if (total := _TOTAL.search(text)) and _number(total) > count + _UNCOUNTED:
            yield "total", said
        if _MORE.search(text) or ((limit := _LIMIT.search(text)) and _number(limit) <= count + _UNCOUNTED):
            yield "more", said


def _number(found: re.Match[str]) -> int:
    return int(re.sub(r"\D", "", next(filter(None, found.groups()))))
