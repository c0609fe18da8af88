"""Reading one body: is it a page, the declared empty answer, or something to refuse?"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from columnar_ingest.errors import IngestError
from columnar_ingest.http.errors import InvalidResponseError, RefusedResponseError, TruncatedResponseError
from columnar_ingest.http.evidence import PageEvidence
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Request, Response, read_json
from columnar_ingest.http.options import FetchOptions, NoMatch, unmet
from columnar_ingest.http.paging.base import Paging, read
from columnar_ingest.http.paging.pagers import has_own_next_request
from columnar_ingest.http.parsing import parsed, refuse_blank_page
from columnar_ingest.http.queries import Page, Place, Query
from columnar_ingest.http.redaction import excerpt, scrub
from columnar_ingest.http.retry import status_error
from columnar_ingest.http.signs import Header, Sign, Signs, as_count, is_or_more, is_set, means_otherwise, read_signs
from columnar_ingest.paths import Elements, Key, Path, parse_path
from columnar_ingest.reader.document import Json, RecordIds, dump, value_at

_NOT_RECORDS = ("error", "errors", "warnings", "messages")
_OF_AN_ERROR = {*_NOT_RECORDS, "code", "message", "msg", "status", "success", "detail", "details", "reason", "type"}
_OF_A_FAULT = re.compile("error|exception|fault|message|status|timestamp|path")


class PageReader:
    """The same reader serves a live fetch, a stored body and a capture."""

    def __init__(self, options: FetchOptions, limits: Limits | None = None) -> None:
        self._options = options
        self._limits = limits or options.limits or Limits()
        self._records = parse_path(options.records)
        self._is_built_in = type(options.pager).__module__.startswith("columnar_ingest.")
        self._asks_for_next = has_own_next_request(options.pager)

    def read(self, response: Response, position: int, request: Request | None = None) -> PageEvidence:
        """What the page tells. Raises why it is refused. `request` is the one that was sent, if it is at hand."""
        response = parsed(response, self._options.parse)
        try:
            document, oddities = read_json(response, self._limits)
        except (InvalidResponseError, TruncatedResponseError) as error:
            if not (response.ok and isinstance(error, TruncatedResponseError)) and self._is_empty(response, position):
                return PageEvidence(position, declared_empty=True)
            raise (error if response.ok else status_error(response)) from None
        if self._is_empty(response, position, document):
            return PageEvidence(position, declared_empty=True)
        if not response.ok:
            raise status_error(response)
        self._check_envelope(response, document)
        page = self._page(response, document, position, oddities)
        if self._options.parse and not page.count and page.total != 0 and document.is_list:
            refuse_blank_page(response, is_first=position == self._options.pager.opening())
        if not self._asks_for_next:
            return page
        following = self._next_request(response, page, request or response.stored_request())
        return replace(page, next=following, more=following is not None)

    def verdict(
        self, response: Response, position: int, context: Mapping[str, Any] | None = None
    ) -> PageEvidence | IngestError:
        """`read`, for a body that cannot be asked for again. `context` is that of its request."""
        try:
            request = response.stored_request().replace(context=context) if self._asks_for_next else None
            return self.read(response, position, request)
        except IngestError as error:
            return error
        except Exception as error:
            return RefusedResponseError(f"The validation hook raised {type(error).__name__}: {error}")

    def salvage(self, response: Response | None, position: int, failure: str) -> PageEvidence:
        """A lost page. If it is whole and holds a list, its records have probably only moved, so paging goes on."""
        response = response and parsed(response, self._options.parse)
        with suppress(IngestError):
            if response and response.ok and (guess := _longest_list(document := read_json(response, self._limits)[0])):
                onward, more = self._onward(response, document)
                size, _, records = guess
                ids = records.ids("$", self._options.id_paths).hashes
                count = min(size, getattr(self._options.paging, "size", None) or size)
                total = as_count(self._stated(response, document))
                return PageEvidence(position, count, ids, total=total, next=onward, more=more, failure=failure)
        return PageEvidence(position, failure=failure)

    def has_ids(self, response: Response) -> bool:
        """Whether some record of a page that was accepted has the declared id."""
        _, found = self._ids(read_json(parsed(response, self._options.parse))[0])
        return found.without_id < len(found.hashes)

    def _ids(self, document: Json) -> tuple[Path, RecordIds]:
        """The records, and their path in this document."""
        path, found = self._records, document.ids(self._records.text, self._options.id_paths)
        if found.holder and found.holder.is_object and path.lone:
            return path.lone, document.ids(path.lone.text, self._options.id_paths)
        return path, found

    def _onward(self, response: Response, document: Json) -> tuple[Any, bool]:
        """A user's own pager is handed Python objects."""
        return self._options.pager.onward(response, document if self._is_built_in else response.json())

    def _next_request(self, response: Response, page: PageEvidence, request: Request) -> Request | None:
        place, name = Place(Query("", request, ()), 1, page.position), type(self._options.paging).__name__
        try:
            following = self._options.pager.next_request(
                Page(place, response, len(page.ids), self._records.text, request=request)
            )
        except Exception as error:
            told = f"{name}.next_request raised {type(error).__name__}: {error}"
            raise RefusedResponseError(scrub(told, response.secrets)) from None
        if following is not None and not isinstance(following, Request):
            raise RefusedResponseError(f"{name}.next_request gave a {type(following).__name__}, not a Request or None.")
        return following

    def _is_empty(self, response: Response, position: int, document: Json | None = None) -> bool:
        first_page = position == self._options.pager.opening()
        fits = any(
            rule.fits(response.status, document, first_page=first_page)
            and not (rule.without and document and self._says_otherwise(document))
            and not _fits_by_accident(rule, response, document)
            if isinstance(rule, NoMatch)
            else rule(response)
            for rule in self._options.empty_rules
        )
        # A rule that is too wide must not hide records.
        if fits and document and response.ok and self._records.steps:
            return not any(record.load() for record in document.each(document.records(self._records.text)))
        return fits

    def _says_otherwise(self, document: Json) -> bool:
        """An error has no records either, nor has an answer whose records have moved."""
        holder = None if self._records.many else document.first(self._records.text.rpartition(".")[0])
        if any(_is_error(part) for part in (document, holder) if part and part.is_object):
            return True
        ids = [step.name for path in self._options.id_paths for step in parse_path(path).steps if isinstance(step, Key)]
        return bool(ids) and all(dump(name) in document.body for name in ids)

    def _check_envelope(self, response: Response, document: Json) -> None:
        if path := unmet(self._options.expect, document):
            found = _shown(value_at(path, document), response)
            raise InvalidResponseError(f"The answer has {found} at {path!r}, not {self._options.expect[path]!r}.")
        if self._options.validate and self._options.validate(response) is False:
            raise RefusedResponseError("The validation hook refused the response.")

    def _page(self, response: Response, document: Json, position: int, oddities: tuple[str, ...]) -> PageEvidence:
        stated = self._stated(response, document)
        total = as_count(stated)
        complaint = _complaint(document)
        path, (ids, blank, without_id, holder) = self._ids(document)
        found = holder is not None and _holds_records(holder, path, complaint)
        if holder and found and holder.is_object and not path.many:
            found = self._is_one_record(holder, total, position, has_id=not without_id)
        if not found:
            ids, blank = ids[:0], 0
        if not ids and complaint:
            raise InvalidResponseError(f"The answer is an error and has no records: {_shown(complaint, response)}")
        if not ids and (not found or blank) and 0 not in (total, self._page_count(response, document)):
            raise InvalidResponseError(self._not_found(response, document))
        self._check_inner_lists(document, path)
        onward, more = self._onward(response, document)
        signs = self._signs(response, document, _envelope(document, path, holder), path, len(ids))
        if self._options.total and is_or_more(stated):
            signs = signs._replace(at_least=Sign(self._options.total))
        note = f"the origin sent errors beside its records: {_shown(complaint, response)}" if complaint else None
        return PageEvidence(
            position, len(ids) + blank, ids, blank, total, onward, more, note=note, signs=signs, oddities=oddities
        )

    def _check_inner_lists(self, document: Json, path: Path) -> None:
        """A second `[*]` would pass over an object that stands in place of its list."""
        lists, _, rest = path.text.rpartition("[*]")
        if not parse_path(lists).many or b"{" not in document.first_bytes(found := document.values(lists)):
            return
        if any(value.is_object and not value.is_empty for value in document.each(found)):
            raise RefusedResponseError(
                f"The answer has an object at {lists!r}, where a list is due. If it is one record, "
                f"declare records={lists + rest!r}."
            )

    def _is_one_record(self, holder: Json, total: int | None, position: int, *, has_id: bool) -> bool:
        """Whether an object in place of the list is a record, as it is in JSON that was made from XML."""
        paging = self._options.paging
        if total == 0:
            return False
        if has_id:
            return True
        members = dict(islice(holder.members(), 200))
        if paging is None and not self._records.many:
            return not all(value.is_list and value.is_empty for value in members.values())
        if self._options.id_paths or members.keys() <= _OF_AN_ERROR:
            return False
        if all(value.is_list or value.is_object or value.is_null for value in members.values()):
            return False
        # With a list of its own it may as well be the envelope of the records.
        inner = _longest_list(holder, depth=1)
        later = position != self._options.pager.opening()
        return inner is None or total == 1 or (later and inner[0] < (getattr(paging, "size", None) or inner[0] + 1))

    def _signs(self, response: Response, document: Json, envelope: Any, path: Path, records: int) -> Signs:
        """What is declared, and for the rest what the names suggest."""
        options = self._options
        signs = read_signs(response.headers, envelope, path.steps)
        if options.paging and type(options.paging).overlooked is not Paging.overlooked:
            place = options.paging.overlooked(response.json())
            signs = signs._replace(more=None, cursor=None, link=Sign(place, is_url=True) if place else None)
        if options.flag is False:
            signs = Signs(pages=signs.pages, total=signs.total, at_least=signs.at_least)
        elif options.flag:
            signs = _with_flag(signs, options.flag, response, document)
        if options.pages is not None:
            count = self._page_count(response, document)
            pages = Sign(options.pages, count, declared=True) if options.pages and count is not None else None
            signs = signs._replace(pages=pages, last=None if signs.last == signs.pages else signs.last)
        if options.total is False or (signs.total and _counts_other_things(signs.total, response, records)):
            signs = signs._replace(total=None, at_least=None)
        return signs

    def _not_found(self, response: Response, document: Json) -> str:
        size, path, _ = _longest_list(document) or (0, "", None)
        start = f"The answer has no records at {self._records.text!r}"
        if size and path != self._records.text:
            return f"{start}, but a list of {size:,} at {path[:100]!r}. If they moved, mend records=."
        return f'{start}: {excerpt(response.body, response.secrets)} If that means "no match", declare empty=.'

    def _stated(self, response: Response, document: Json) -> Any:
        return read(self._options.total, response, document) if self._options.total else None

    def _page_count(self, response: Response, document: Json) -> int | None:
        return as_count(read(self._options.pages, response, document)) if self._options.pages else None


def _fits_by_accident(rule: NoMatch, response: Response, document: Json | None) -> bool:
    """A block page has null at every path, and so have an error and a list of records."""
    if not rule.where or response.status == 204:
        return False
    if document is None:
        return True
    is_other = _complaint(document) or (document.is_list and not document.is_empty)
    return response.ok and bool(is_other) and all(value_at(path, document) is None for path in rule.where)


def _holds_records(holder: Json, path: Path, complaint: Any) -> bool:
    """Not so an object that stands where a list is due, or is empty, or is no more than an error."""
    if not (holder.is_list or holder.is_object):
        return False
    if path.many:
        return holder.is_empty or holder.is_list == isinstance(path.wildcard, Elements)
    only_error = bool(complaint) and not path.steps and not value_at("data", holder)
    return holder.is_list or not (only_error or holder.is_empty)


def _envelope(document: Json, path: Path, holder: Json | None) -> Any:
    """The document as Python objects, without the records at `path`."""
    if not path.steps:
        return None
    # The records may come in several lists, each with signs of its own, as with "results[*].hits".
    for lists in (path.text, path.text.rpartition("[*]")[0]) if path.many else ():
        if parse_path(lists).many and not lists.endswith(("*", "[*]")):
            found = document.values(lists)
            if document.first_bytes(found.slice(0, 1)) == b"[":
                return document.load_around(*document.each(found))
    return document.load_around(holder) if holder else document.load()


def _with_flag(signs: Signs, place: str | Header, response: Response, document: Json) -> Signs:
    """The declared flag replaces the guesses, unless it is a slip such as `more="isLast"` and one of them says more."""
    flag = read(place, response, document)
    if flag is None:
        is_null = isinstance(place, str) and len(document.values(place)) > 0
        return signs._replace(last=Sign(place)) if is_null and not (signs.more or signs.link) else signs
    said, signs = Sign(place, declared=True), signs._replace(link=None, cursor=None)
    if is_set(flag):
        return signs._replace(more=said, last=None)
    return signs if signs.more and means_otherwise(place) else signs._replace(more=None, last=said)


def _counts_other_things(total: Sign, response: Response, records: int) -> bool:
    """A bare `count` may be the page size that was asked for or, beside a lone record, the number of its fields."""
    if not re.search(r"\bcount$", str(total.place), re.IGNORECASE):
        return False
    asked = f"{response.url} {(response.request_body or b'').decode(errors='replace')}"
    return (records == 1 < total.number) or re.search(rf"\bcount\W{{1,3}}{total.number}\b", asked) is not None


def _longest_list(value: Json, path: str = "", depth: int = 8) -> tuple[int, str, Json] | None:
    """The length, path and value of the longest list of objects in a document: where the records probably are."""
    if value.is_list:
        elements = value.values("[*]")
        has_objects = value.first_bytes(elements.slice(0, 1)) == b"{"
        return (len(elements), path or "$", value) if has_objects else None
    if not value.is_object or not depth:
        return None
    members = islice(((name, inner) for name, inner in value.members() if name not in _NOT_RECORDS), 200)
    found = (_longest_list(inner, f"{path}.{name}".lstrip("."), depth - 1) for name, inner in members)
    return max(filter(None, found), key=lambda guess: guess[0], default=None)


def _complaint(document: Json) -> Any:
    """What GraphQL and most other envelopes put in `errors` or `error`, if it says anything."""
    if not document.is_object or b'"error' not in document.body:
        return None
    said = value_at("errors", document) or value_at("error", document)
    if isinstance(said, list) and isinstance(said[0], dict):
        return said[0].get("message") or said[0]
    if isinstance(said, dict):
        return said if any(said.values()) else None
    return None if str(said).lower() in ("none", "false", "0", "ok") else said


def _is_error(part: Json) -> bool:
    names = [name.lower() for name, value in part.members() if not (value.is_null or value.is_empty)]
    is_only_that = all(name in _OF_AN_ERROR or _OF_A_FAULT.search(name) for name in names)
    return bool(_complaint(part) or (names and is_only_that))


def _shown(value: Any, response: Response) -> str:
    try:
        return excerpt(dump(value), response.secrets)
    except TypeError:
        return excerpt(ascii(value).encode(), response.secrets)
