"""Reading a HAR capture, one entry at a time."""

import gzip
import re
import zlib
from base64 import b64decode
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, date, datetime, tzinfo
from pathlib import Path
from typing import Any, BinaryIO, cast
from zoneinfo import ZoneInfo

import ijson
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel

from columnar_ingest.errors import InputError, LimitError
from columnar_ingest.http.limits import Limits

_CHUNK = 1 << 16
_LONGEST_ESCAPE = 12
_SURROGATE = re.compile(rb"\\ud[89a-f]", re.IGNORECASE)
_ESCAPE = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_ADVICE = "Save it again from the browser's network panel, as a HAR with content."
_FIREFOX_LIMIT = 2**20
_HALF_A_CHARACTER = 3
_FIREFOX_ADVICE = (
    " Firefox cuts a body at 1 MiB: set devtools.netmonitor.responseBodyLimit to 0 in about:config, and capture again."
)


class _Part(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)


class _Pair(_Part):
    name: str
    value: str | int | None = None


class _Content(_Part):
    text: str | None = None
    encoding: str | None = None
    size: float | None = None


class _HarRequest(_Part):
    url: str
    method: str = "GET"
    headers: list[_Pair] | None = None
    cookies: list[_Pair] | None = None
    post_data: _Content | None = None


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
        if self.body is None or len(self.body) < _FIREFOX_LIMIT - _HALF_A_CHARACTER:
            return ""
        # Firefox has counted in bytes and in JavaScript's characters.
        characters = len(self.body.decode(errors="replace").encode("utf-16-le")) // 2
        lengths = len(self.body), characters
        return _FIREFOX_ADVICE if any(abs(length - _FIREFOX_LIMIT) <= _HALF_A_CHARACTER for length in lengths) else ""


def read_har(file: Path, limits: Limits) -> Iterator[Captured]:
    """Raises `InputError` for a file that is not a whole HAR."""
    number = 0
    try:
        with ExitStack() as stack:
            for number, entry in enumerate(_entries(_Metered(file, limits, stack), limits), 1):  # noqa: B007
                yield _captured(_HarEntry.model_validate(entry))
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None
    except (ijson.JSONError, EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError) as error:
        raise InputError(f"{file} is {_fault(file, error)}, after {number:,} entries. {_ADVICE}") from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]  # the input may hold credentials
        place = ".".join(map(str, problem["loc"])) or "it"
        raise InputError(f"{file}: entry {number:,} is not a HAR entry: {place}: {problem['msg']}.") from None
    except (ValueError, OverflowError) as error:
        raise InputError(f"{file}: entry {number:,} is not a HAR entry: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}.") from None


def capture_days(files: Sequence[Path], timezone: str | tzinfo) -> dict[date, int]:
    """The number of entries on each day in `timezone`, oldest day first."""
    zone = ZoneInfo(timezone) if isinstance(timezone, str) else timezone
    days = Counter(entry.at.astimezone(zone).date() for file in files for entry in read_har(Path(file), Limits()))
    return dict(sorted(days.items()))


def _fault(file: Path, error: Exception) -> str:
    if isinstance(error, EOFError) or "premature EOF" in str(error):
        return "cut off" if file.stat().st_size else "empty"
    # The parser goes on to quote the file, credentials and all.
    said = re.search(r"(?:lexical|parse) error: ([^.\n\\]+)", str(error))
    return f"not JSON in UTF-8 ({said[1]})" if said else "not JSON in UTF-8"


class _Metered:
    """The file's JSON, refused once a single entry or the inflation of the whole passes the limits."""

    def __init__(self, file: Path, limits: Limits, stack: ExitStack) -> None:
        self._limits = limits
        self._file = stack.enter_context(file.open("rb"))
        zipped = self._file.peek(2).startswith(b"\x1f\x8b")
        self._stream = cast(BinaryIO, stack.enter_context(gzip.open(self._file))) if zipped else self._file  # noqa: SIM115
        self._total = self.in_entry = 0

    def read(self, size: int) -> bytes:
        if not size:
            return b""
        pieces = [self._piece()]
        while b"\\" in pieces[-1][-_LONGEST_ESCAPE:]:
            pieces.append(self._piece())
        chunk = b"".join(pieces)
        # JavaScript writes half an emoji as an escape, which the parser would garble or refuse.
        return _ESCAPE.sub(lambda match: match[1] or rb"\ufffd", chunk) if _SURROGATE.search(chunk) else chunk

    def _piece(self) -> bytes:
        # The parser starts a string over with each piece, so pieces must grow with it.
        chunk = self._stream.read(max(_CHUNK, self.in_entry // 2))
        chunk = chunk if self._total else chunk.removeprefix(BOM_UTF8)
        self._total += len(chunk)
        self.in_entry += len(chunk)
        # Escapes or base64 make a body up to twice as long in the file.
        self._limits.check_size(self.in_entry // 2, self.in_entry)
        if self._stream is not self._file:
            self._limits.check_inflation(self._total, self._file.tell())
        return chunk


def _entries(source: _Metered, limits: Limits) -> Iterator[Any]:
    path: list[str | None] = []
    builder, found = None, False
    for event, value in ijson.basic_parse(source, use_float=True):
        if builder is None and path == ["log", "entries", None] and event != "end_array":
            builder = ijson.ObjectBuilder()
        if builder:
            builder.event(event, value)
        if event == "map_key":
            path[-1] = value
        elif event in ("start_map", "start_array"):
            found |= event == "start_array" and path == ["log", "entries"]
            path.append(None)
            if len(path) > limits.nesting:
                raise LimitError(f"It nests deeper than the limit of {limits.nesting} levels; see Limits(nesting=).")
        elif event in ("end_map", "end_array"):
            path.pop()
        if builder and len(path) == 3:
            entry, builder, source.in_entry = builder.value, None, 0
            yield entry
    if not found:
        raise InputError(f"It is JSON, but not a HAR: it has no log.entries. {_ADVICE}")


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
        request_body=_body(request.post_data),
        status=max(response.status or 0, 0),
        headers=_headers(response.headers),
        body=_body(response.content),
    )


def _headers(pairs: list[_Pair] | None) -> dict[str, str]:
    headers: dict[str, str] = {}
    for pair in pairs or ():
        name = pair.name.lower()
        headers[name] = f"{headers[name]}, {pair.value}" if name in headers else str(pair.value)
    return headers


def _body(content: _Content | None) -> bytes | None:
    if content is None or not content.text:
        return b"" if content and content.size == 0 else None
    if (content.encoding or "").lower() != "base64":
        return content.text.encode(errors="replace")
    try:
        return b64decode(content.text + "==")
    except ValueError:
        return None
