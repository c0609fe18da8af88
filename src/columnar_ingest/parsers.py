"""Parsers for `Source(parse=)`: CSV, XML, and JSON that is embedded in a web page.

Each refuses a body that is cut off or is something else, so such a day is never `complete`.
"""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from columnar_ingest.errors import DeclarationError, InputError
from columnar_ingest.http.models import Response
from columnar_ingest.reader.charset import as_utf8
from columnar_ingest.reader.document import Json, read_document

__all__ = ["Csv", "JsonAfter", "JsonLd", "NextData", "Xml"]

_OPENED = re.compile(rb"<html[\s>]", re.IGNORECASE)
_CLOSED = re.compile(rb"</(?:html|body)\s*>", re.IGNORECASE)
_AROUND_JSON = re.compile(
    r"\A\s*(?:(?://|/\*)?\s*<!\[CDATA\[(?:\s*\*/)?|<!--)|(?:(?://|/\*)\s*)?(?:\]\]>|-->)[\s*/]*\Z"
)


@dataclass(frozen=True)
class Csv:
    """Delimited text with a header. Gives a list with an object for each row, whose cells are text or null.

    Args:
        columns: Names that the header must have. By default it is the first line that is about as wide as any.
        encoding: For a body that is not UTF-8 and does not say what it is.
        paged: Whether a footer may say that the table is a part, as "Page 1 of 3" does. Only a pager gets the rest.
    """

    columns: Sequence[str] = ()
    _: KW_ONLY
    encoding: str | None = None
    paged: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", _names(self.columns, "Csv"))

    def __call__(self, response: Response) -> bytes:
        from columnar_ingest.catalog.partial import in_footer
        from columnar_ingest.catalog.syntax.whole_table import read_whole_table

        content_type, footer = response.headers.get("content-type"), list[str]()
        frame = read_whole_table(response.body, content_type, self.columns, self.encoding, footer=footer)
        for _, said in () if self.paged else in_footer(footer, frame.height):
            raise InputError(f"The file {said}. Ask for all of it, or declare paging= and say Csv(paged=True).")
        return frame.write_json().encode()


@dataclass(frozen=True)
class Xml:
    """Gives what the root element holds, as an object. An attribute is `@name`, and the text beside it `#text`.

    Args:
        lists: Elements that are a list even if there is one or none, each after its parent: `"cars.car"`.
    """

    lists: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "lists", _names(self.lists, "Xml"))
        if bad := [name for name in self.lists if not re.fullmatch(r"[^.]+\.[^.]+", name)]:
            raise DeclarationError(f'Xml names a list by its parent and itself, as in "cars.car", not {bad[0]!r}.')

    def __call__(self, response: Response) -> Any:
        from xml.parsers.expat import ExpatError

        import xmltodict

        pairs = [tuple(name.split(".")) for name in self.lists]

        def with_empty_lists(_: Any, name: str, value: Any) -> tuple[str, Any]:
            for parent, child in pairs:
                if parent == name and _is_vacant(value):
                    value = {child: [], **(value or {})}
            return name, value

        body = response.body.lstrip()
        recoded, charset = as_utf8(body, response.headers.get("content-type"))
        try:
            ((root, content),) = xmltodict.parse(
                recoded.decode() if charset else body,
                force_list=lambda path, name, _: bool(path) and (path[-1][0], name) in pairs,
                postprocessor=with_empty_lists if pairs else None,
            ).items()
        except (ExpatError, ValueError) as error:
            raise InputError(f"The XML is cut off or not well-formed ({error}).") from None
        if root.lower() in ("html", "error", "errors", "fault"):
            raise InputError(f"The XML has the root <{root}>, so it is a web page or an error.")
        return content


@dataclass(frozen=True)
class JsonLd:
    """Gives a list of the objects in a page's `application/ld+json` blocks.

    Args:
        types: Only the objects with one of these as their `@type`, however deep they stand: `"Vehicle"`.
        closed: Whether a page that opens `<html>` is cut off unless it closes it. HTML lets a site leave that out.
    """

    types: Sequence[str] = ()
    _: KW_ONLY
    closed: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "types", _names(self.types, "JsonLd"))

    def __call__(self, response: Response) -> list[Any]:
        # A page that is cut between two blocks would only seem to have fewer.
        if self.closed and _OPENED.search(response.body, 0, 2048) and not _is_closed(response.body):
            raise InputError("The page is cut off: it has no </html>. If it never has, say JsonLd(closed=False).")
        if not (blocks := _scripts(response, "type", "application/ld+json")):
            raise InputError('The page has no JSON-LD. If that means "no match", declare empty=.')
        return list(self._objects([block.load_exactly() for block in blocks]))

    def _objects(self, value: Any) -> Iterator[Any]:
        if isinstance(value, dict) and self._is_wanted(value):
            yield value
        elif isinstance(value, dict | list):
            inner = value if isinstance(value, list) else value.values() if self.types else [value["@graph"]]
            for one in inner:
                yield from self._objects(one)

    def _is_wanted(self, node: dict[str, Any]) -> bool:
        if not self.types:
            return "@graph" not in node
        stated = node.get("@type")
        names = {str(one) for one in (stated if isinstance(stated, list) else [stated])}
        return any(name in self.types or re.split("[/:#]", name)[-1] in self.types for name in names)


@dataclass(frozen=True)
class NextData:
    """Gives the JSON of a Next.js page, whose data is under `props.pageProps`.

    Args:
        id: That of the `<script>` which holds the JSON.
    """

    id: str = "__NEXT_DATA__"

    def __call__(self, response: Response) -> bytes:
        if not (blocks := _scripts(response, "id", self.id.lower())):
            raise InputError(f"The page has no script with the id {self.id}.")
        return blocks[0].body


@dataclass(frozen=True)
class JsonAfter:
    """Gives the object or list that a script assigns or passes to a function, if it is written as JSON.

    Args:
        text: What stands before it, but for spaces and an `=`: "window.__STATE__", or "(" for JSONP.
    """

    text: str

    def __post_init__(self) -> None:
        if not isinstance(self.text, str) or not self.text:
            raise DeclarationError(f'JsonAfter takes the text before the JSON, such as "(", not {self.text!r}.')

    def __call__(self, response: Response) -> str:
        body = _text(response)
        found = re.search(rf"{re.escape(self.text)}\s*+=?\s*+(?=[\[{{])", body)
        if not found:
            raise InputError(f"The answer has no JSON after {self.text!r}.")
        try:
            _, end = json.JSONDecoder().raw_decode(body, found.end())
        except ValueError as error:
            raise InputError(f"What follows {self.text!r} is cut off or is not JSON ({error}).") from None
        return body[found.end() : end]


def _names(given: Any, parser: str) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(name, str) for name in names):
        raise DeclarationError(f"{parser} takes a name or a list of names. Write parse={parser}(), with the brackets.")
    return names


def _is_vacant(element: Any) -> bool:
    """Whether it has neither records, which may be those of a list under a new name, nor word of an error."""
    if not isinstance(element, dict):
        return element is None
    from columnar_ingest.catalog.syntax.messages import complains

    return (
        "#text" not in element
        and not any(isinstance(one, dict | list) for one in element.values())
        and not complains(element)
    )


def _is_closed(page: bytes) -> bool:
    """Its scripts may hold those tags as text, so only what follows the last one that opens counts."""
    lower = page.lower()
    in_script = lower.rfind(b"<script") > lower.rfind(b"</script")
    return not in_script and _CLOSED.search(page, max(lower.rfind(b"application/ld+json"), 0)) is not None


def _text(response: Response) -> str:
    from w3lib.encoding import html_to_unicode

    body, _ = as_utf8(response.body, response.headers.get("content-type"))
    try:
        return body.decode()
    except UnicodeDecodeError:
        return html_to_unicode(None, body)[1]


def _scripts(response: Response, attribute: str, value: str) -> list[Json]:
    """The JSON of each script that has this attribute."""
    from lxml import etree

    page = etree.fromstring(_text(response).encode() or b" ", etree.HTMLParser(encoding="utf-8", huge_tree=True))
    found: list[Json] = []
    for script in () if page is None else page.iter("script"):
        if script.get(attribute, "").partition(";")[0].strip().lower() == value and (script.text or "").strip():
            document, fault = read_document(_AROUND_JSON.sub("", script.text or "").encode())
            if fault:
                raise InputError(f"The page's block {len(found) + 1} of {value} is cut off or is not JSON ({fault}).")
            found.append(document)
    return found
