"""Judging one body: is it a page, the declared empty answer, or something to refuse?"""

import re
from array import array
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import orjson

from columnar_ingest.errors import IngestError
from columnar_ingest.http.errors import InvalidResponseError, RefusedResponseError, TruncatedResponseError
from columnar_ingest.http.fetch.document import find_records, longest_list, read_document
from columnar_ingest.http.fetch.empty import NoMatch, unmet
from columnar_ingest.http.fetch.options import FetchOptions
from columnar_ingest.http.integrity import opens_json, raise_for_incomplete_body
from columnar_ingest.http.limits import Limits
from columnar_ingest.http.models import Response
from columnar_ingest.http.paging.base import read
from columnar_ingest.http.paging.trail import Seen, no_ids
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.http.retry import status_error
from columnar_ingest.paths import Key, parse_path, scalar_text

_TOTAL = re.compile(r"([0-9]{1,15}|[0-9]{1,3}(?:[,. \xa0][0-9]{3}){1,4})(?:\.0{1,2})?")


class Reader:
    """The same judge serves a live fetch, a stored body and a capture."""

    def __init__(self, options: FetchOptions, limits: Limits | None = None) -> None:
        self._options = options
        self._limits = limits or options.limits or Limits()
        self._records = parse_path(options.records)
        self._identify = _identifier(options.id_paths)

    def read(self, response: Response, position: int) -> tuple[Seen, Any]:
        """What the page tells, and its document. Raises why it is refused."""
        try:
            document = self._document(response)
        except (InvalidResponseError, TruncatedResponseError) as error:
            if not (response.ok and isinstance(error, TruncatedResponseError)) and self._is_empty(response, position):
                return Seen(position, declared_empty=True), None
            raise (error if response.ok else status_error(response)) from None
        if self._is_empty(response, position, document):
            return Seen(position, declared_empty=True), None
        if not response.ok:
            raise status_error(response)
        self._check_envelope(response, document)
        return self._page(response, document, position), document

    def verdict(self, response: Response, position: int) -> Seen | IngestError:
        """`read`, for a body that cannot be asked for again."""
        try:
            return self.read(response, position)[0]
        except IngestError as error:
            return error
        except Exception as error:
            return RefusedResponseError(f"The validation hook raised {type(error).__name__}: {error}")

    def salvage(self, response: Response | None, position: int, failure: str) -> Seen:
        """A lost page. If it is whole and holds a list, its records have probably only moved, so paging goes on."""
        with suppress(IngestError):
            if response and response.ok and (guess := longest_list(document := self._document(response))[1]):
                onward, more = self._options.pager.onward(response, document)
                ids, _ = self._count(guess)
                count = min(len(guess), getattr(self._options.paging, "size", None) or len(guess))
                total = self._total(response, document)
                return Seen(position, count, ids, total=total, next=onward, more=more, failure=failure)
        return Seen(position, failure=failure)

    def has_ids(self, document: Any) -> bool:
        """Whether the first record has the declared id."""
        return self._identify(next(find_records(self._records, document) or iter(()), None)) is not None

    def _document(self, response: Response) -> Any:
        if opens_json(response.body):
            self._limits.check_nesting(response.body)
        raise_for_incomplete_body(response)
        return read_document(response)

    def _is_empty(self, response: Response, position: int, document: Any = None) -> bool:
        first_page = position == self._options.pager.opening()
        fits = any(
            rule.fits(response.status, document, first_page=first_page) if isinstance(rule, NoMatch) else rule(response)
            for rule in self._options.empty_rules
        )
        # A rule that is too wide must not hide records.
        return fits and not (response.ok and self._records.steps and any(find_records(self._records, document) or ()))

    def _check_envelope(self, response: Response, document: Any) -> None:
        if path := unmet(self._options.expect, document):
            found = _shown(parse_path(path).first(document), response)
            raise InvalidResponseError(f"The answer has {found} at {path!r}, not {self._options.expect[path]!r}.")
        if self._options.validate and self._options.validate(response) is False:
            raise RefusedResponseError("The validation hook refused the response.")

    def _page(self, response: Response, document: Any, position: int) -> Seen:
        total = self._total(response, document)
        complaint = _complaint(document)
        records = find_records(self._records, document)
        if records is not None and self._is_envelope(document, complaint):
            records = None
        ids, blank = self._count(records or ())
        if not ids and complaint:
            raise InvalidResponseError(f"The answer is an error and has no records: {_shown(complaint, response)}")
        if not ids and (records is None or blank) and total != 0:
            raise InvalidResponseError(self._not_found(response, document))
        pager = self._options.pager
        onward, more = pager.onward(response, document)
        # A last page may leave its cursor out, so a cursor that has moved would read as the end.
        alone = not more and position == pager.opening() and self._records.steps and not self._options.fetcher
        lead = pager.overlooked(document) if alone else None
        note = f"the origin sent errors beside its records: {_shown(complaint, response)}" if complaint else None
        return Seen(position, len(ids) + blank, ids, blank, total, onward, more, note=note, lead=lead)

    def _is_envelope(self, document: Any, complaint: Any) -> bool:
        """Whether an object stands where a list is due, or is empty, or no more than an error."""
        if self._records.many or not isinstance(found := self._records.first(document), dict):
            return False
        only_error = bool(complaint) and not self._records.steps and not document.get("data")
        return only_error or not found or self._options.paging is not None

    def _not_found(self, response: Response, document: Any) -> str:
        path, guess = longest_list(document)
        start = f"The answer has no records at {self._records.text!r}"
        if guess and path != self._records.text:
            return f"{start}, but a list of {len(guess):,} at {path[:100]!r}. If they moved, mend records=."
        return f'{start}: {excerpt(response.body, response.secrets)} If that means "no match", declare empty=.'

    def _total(self, response: Response, document: Any) -> int | None:
        if self._options.total is None:
            return None
        value = read(self._options.total, response, document)
        if type(value) is int:
            return value if 0 <= value < 10**15 else None
        match = _TOTAL.fullmatch((scalar_text(value) or "").strip())
        return int(re.sub(r"\D", "", match[1])) if match else None

    def _count(self, records: Iterable[Any]) -> tuple["array[int]", int]:
        """A hash for each record, and the number of nulls. A record with no id is known by its content."""
        ids, blank, identify = no_ids(), 0, self._identify
        twins: Counter[int] = Counter()
        for record in records:
            if record is None:
                blank += 1
            elif (known := identify(record)) is not None:
                ids.append(hash(known))
            else:
                # Equal records in one page cannot be the work of shifting pages, so each counts.
                content = hash(_dumped(record))
                twins[content] += 1
                ids.append(hash((content, twins[content])))
        return ids, blank


def _identifier(paths: tuple[str, ...]) -> Callable[[Any], str | None]:
    parsed = [parse_path(path) for path in paths]

    def composite(record: Any) -> str | None:
        values = [scalar_text(path.first(record)) for path in parsed]
        return repr(values) if any(values) else None

    if len(parsed) != 1 or not all(isinstance(step, Key) for step in parsed[0].steps):
        return composite
    names = [step.name for step in parsed[0].steps if isinstance(step, Key)]

    def plain(value: Any) -> str | None:
        for name in names:
            value = value.get(name) if isinstance(value, dict) else None
        return (value if type(value) is str else scalar_text(value)) or None

    return plain


def _complaint(document: Any) -> Any:
    """What GraphQL and most other envelopes put in `errors` or `error`, if it says anything."""
    if not isinstance(document, dict):
        return None
    said = document.get("errors") or document.get("error")
    if isinstance(said, list) and isinstance(said[0], dict):
        return said[0].get("message") or said[0]
    if isinstance(said, dict):
        return said if any(said.values()) else None
    return None if str(said).lower() in ("none", "false", "0", "ok") else said


def _dumped(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:
        return ascii(value).encode()


def _shown(value: Any, response: Response) -> str:
    return excerpt(_dumped(value), response.secrets)
