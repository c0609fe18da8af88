"""Reading a HAR capture, one entry at a time."""

import gzip
import re
import zlib
from base64 import b64decode
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from io import BufferedReader
from pathlib import Path
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from columnar_ingest.errors import InputError
from columnar_ingest.http.limits import Limits
from columnar_ingest.reader.document import Json, read_document
from columnar_ingest.reader.flaws import Fault
from columnar_ingest.reader.kernel import Flaw, Oddity

_CHUNK = 1 << 16
_ENDS_IN_A_CHARACTER = re.compile(rb"(?:[\xc0-\xff]|[\xe0-\xff].|[\xf0-\xff]..)\Z")
# Stands for the part of the file that has been read.
_SO_FAR = b'{"log":{"entries":[{}'
_ANSWER = "response.content.text"
_ADVICE = "Save it again from the browser's network panel, as a HAR with content."
_FIREFOX_LIMIT = 2**20
_HALF_A_CHARACTER = 3
_FIREFOX_ADVICE = (
    " Firefox cuts a body at 1 MiB: set devtools.netmonitor.responseBodyLimit to 0 in about:config, and capture again."
)


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, defer_build=True)


class _Pair(_Part):
    name: str
    value: str | int | None = None


class _Content(_Part):
    text: bytes | None = None
    encoding: str | None = None
    size: float | None = None


class _Posted(_Content):
    mime_type: str | None = None
    params: list[Any] | None = None


class _HarRequest(_Part):
    url: str
    method: str = "GET"
    headers: list[_Pair] | None = None
    cookies: list[_Pair] | None = None
    post_data: _Posted | None = None


class _HarResponse(_Part):
    status: int | None = None
    headers: list[_Pair] | None = None
    content: _Content | None = None


class _HarEntry(_Part):
    started_date_time: str
    request: _HarRequest
    response: _HarResponse | None = None
    time: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Captured:
    """One exchange, credentials and all. `status` is 0 if no answer came; `body` is None if it was not saved."""

    at: datetime
    seconds: float
    method: str
    url: str
    request_headers: Mapping[str, str]
    request_body: bytes | None
    status: int
    headers: Mapping[str, str]
    body: bytes | None

    @property
    def advice(self) -> str:
        """What to add to the error about a body that cannot be read: nothing, unless it has the length of a cut one."""
        if self.body is None or not _FIREFOX_LIMIT - _HALF_A_CHARACTER <= len(self.body) <= 4 * _FIREFOX_LIMIT:
            return ""
        # Firefox has counted in bytes and in JavaScript's characters.
        characters = len(self.body.decode(errors="replace").encode("utf-16-le")) // 2
        lengths = len(self.body), characters
        return _FIREFOX_ADVICE if any(abs(length - _FIREFOX_LIMIT) <= _HALF_A_CHARACTER for length in lengths) else ""


def read_har(file: Path, limits: Limits) -> Iterator[Captured]:
    """Raises `InputError` for a file that is not a whole HAR."""
    number = 0
    try:
        with file.open("rb") as stream:
            for number, entry in enumerate(_entries(stream, limits), 1):  # noqa: B007
                yield _captured(_HarEntry.model_validate(entry))
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None
    except (_NotWholeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        fault = error if isinstance(error, _NotWholeError) else "cut off" if isinstance(error, EOFError) else "damaged"
        raise InputError(f"{file} is {fault}, after {number:,} entries. {_ADVICE}") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]  # the input may hold credentials
        place = ".".join(map(str, problem["loc"])) or "it"
        cause = "Input should be an object" if problem["type"] == "model_type" else problem["msg"]
        raise InputError(f"{file}: entry {number:,} is not a HAR entry: {place}: {cause}.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file}: entry {number:,} is not a HAR entry: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def capture_days(files: Sequence[Path], timezone: str | tzinfo) -> dict[date, int]:
    """The number of entries on each day in `timezone`, oldest day first."""
    zone = ZoneInfo(timezone) if isinstance(timezone, str) else timezone
    days = Counter(entry.at.astimezone(zone).date() for file in files for entry in read_har(Path(file), Limits()))
    return dict(sorted(days.items()))


class _NotWholeError(Exception):
    """What the file is instead. It quotes none of it, since it holds credentials."""


def _entries(file: BufferedReader, limits: Limits) -> Iterator[Any]:
    """Those that stand whole in what has been read, which is then let go."""
    stream = gzip.open(file) if file.peek(2).startswith(b"\x1f\x8b") else file  # noqa: SIM115
    text, done, total = b"", 0, 0
    while True:
        size = len(text)
        text += _piece(stream, size)
        total += len(text) - size
        # Escapes or base64 make a body up to twice as long in the file.
        limits.check_size(len(text) // 2, len(text))
        if stream is not file:
            limits.check_inflation(total, file.tell())
        document, fault = read_document(text, limits.nesting)
        is_last = len(text) == size
        if fault and (is_last or fault.flaw not in (Flaw.CUT, Flaw.EMPTY)):
            raise _refusal(Fault(fault.flaw, total - len(text) + fault.offset), limits)
        if document.oddities & Oddity.NOT_UTF8 and not _ENDS_IN_A_CHARACTER.search(text[-3:]):
            raise _NotWholeError("not JSON in UTF-8")
        found = [one for one in document.each(document.values("log.entries[*]", only_whole=True)) if one.end > done]
        if is_last:
            break
        if found:
            text, done = _SO_FAR + text[found[-1].end :], len(_SO_FAR)
        entries = list(map(_loaded, found))
        del document, found  # an entry may be most of the memory
        yield from entries
    if not ((listed := document.first("log.entries")) and listed.is_list):
        raise InputError(f"It is JSON, but not a HAR: it has no log.entries. {_ADVICE}")


def _piece(stream: BufferedReader | gzip.GzipFile, held: int) -> bytes:
    """An entry is read anew with each piece, so pieces grow with it. None ends inside a character."""
    piece = stream.read(max(_CHUNK, held // 2))
    for _ in range(_HALF_A_CHARACTER):
        piece += stream.read(1) if _ENDS_IN_A_CHARACTER.search(piece[-3:]) else b""
    return piece


def _refusal(fault: Fault, limits: Limits) -> Exception:
    if fault.flaw is Flaw.TOO_DEEP:
        return limits.too_deep(fault.offset)
    invalid = f"not JSON in UTF-8 (an invalid character: {fault})"
    return _NotWholeError({Flaw.CUT: "cut off", Flaw.EMPTY: "empty"}.get(fault.flaw, invalid))


def _loaded(entry: Json) -> Any:
    """The answer stays bytes: as a Python string, one emoji would make it four times as large."""
    answer = entry.first(_ANSWER)
    if not (answer and answer.is_text):
        return entry.load()
    loaded = entry.load_around(answer)
    loaded["response"]["content"]["text"] = entry.load_utf8(_ANSWER)
    return loaded


def _captured(entry: _HarEntry) -> Captured:
    request, response = entry.request, entry.response or _HarResponse()
    at = datetime.fromisoformat(entry.started_date_time)
    cookies = "; ".join(f"{pair.name}={pair.value}" for pair in request.cookies or ())
    return Captured(
        at=at.astimezone(UTC) if at.tzinfo else at.replace(tzinfo=UTC),
        seconds=max(entry.time or 0, 0) / 1000,
        method=request.method.upper(),
        url=request.url,
        request_headers={"cookie": cookies, **_headers(request.headers)},
        request_body=_form(request.post_data) or _body(request.post_data),
        status=max(response.status or 0, 0),
        headers=_headers(response.headers),
        body=_body(response.content),
    )


def _headers(pairs: list[_Pair] | None) -> dict[str, str]:
    headers: dict[str, str] = {}
    for pair in pairs or ():
        name = pair.name.lower()
        between = "; " if name == "cookie" else ", "  # HTTP/2 may send each cookie in a header of its own
        headers[name] = f"{headers[name]}{between}{pair.value}" if name in headers else str(pair.value)
    return headers


def _form(posted: _Posted | None) -> bytes | None:
    """A HAR may have a form's fields in place of its text."""
    if posted is None or posted.text or "urlencoded" not in (posted.mime_type or ""):
        return None
    pairs = map(_Pair.model_validate, posted.params or ())
    return urlencode([(pair.name, "" if pair.value is None else pair.value) for pair in pairs]).encode()


def _body(content: _Content | None) -> bytes | None:
    if content is None or not content.text:
        return b"" if content and content.size == 0 else None
    if (content.encoding or "").lower() != "base64":
        return content.text
    try:
        return b64decode(content.text + b"==") if content.text.isascii() else None
    except ValueError:
        return None
