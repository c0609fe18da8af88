"""What a server prints around a feed, and whether it tells of an error.

Each syntax finds by its structure what is no record. Wording only decides whether that is harmless.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from columnar_ingest.catalog.syntax.base import Findings, plain_name
from columnar_ingest.http.redaction import excerpt
from columnar_ingest.reader.document import read_document

# How much of a feed's end is looked at, in bytes or characters.
WINDOW = 2**18

_BREAKS = rb"(?:\s|<br ?/?>)*+"
_MESSAGE = rb"(?:<b>|PHP )?(?:%b)(?:</b>)?: [^\0]{0,4000}? on line (?:<b>)?[0-9]+(?:</b>)?" + _BREAKS
_WARNINGS = re.compile(_BREAKS + rb"(?:%b)++" % (_MESSAGE % b"Warning|Notice|Deprecated|Strict Standards"))
_FATAL = re.compile(_MESSAGE % b"Fatal error" + rb"\Z")
_NOTICE = re.compile(
    rb"(?:<br ?/?>)?\r?\n(?:<b>|PHP )?(?:Notice|Deprecated|Strict Standards)(?:</b>)?: .* on line \S+( />)?\Z"
)
_LAST_MESSAGE = 4200
# Every message has this, and it is far quicker to find.
_PLACE = b" on line "
_OPENS_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*[{\[]")

_TROUBLE = re.compile(
    r"error|exception|traceback|stack ?trace|fatal|panic|\bfail(?:ed|ure|s)?\b|\bwarning\b|\babort|\bcrash|\bkilled\b"
    r"|\bdied\b|terminated|interrupted|cancell?ed|incomplete|truncated|time[ds]? ?-?out|exceeded|exhausted|unavailable"
    r"|refused|denied|forbidden|unauthori[sz]ed|unexpected|unhandled|uncaught|undefined|deadlock|segmentation fault"
    r"|out of memory|bad gateway|upstream|gone away|went wrong|too many|try again|not found|no space left|broken pipe"
    r"|\b(?:cannot|can't) (?:be )?(?:connect|open|read|writ|allocat|load|complet|fetch|display|reach|process)"
    r"|could ?n[o']t|unable to|maintenance|\bis down\b|\bsorry\b|\b[wh]*oops|overload|rate.limit|limit reached"
    r"|\bnot (?:respond|complete|finish)|\bno (?:response|answer)|\bproblem\b|\binvalid\b|\bexpired\b|\bstopped\b"
    r"|connection (?:was )?(?:lost|reset|closed)|(?:lost|closed the) connection|sqlstate|\bora-[0-9]|\berrno\b"
    r"|\.(?:py|php|rb|go|js|ts|java|cs|pl|pm|rs|exs?)\"?(?::|\(|,? line )[0-9]"
    r"|fehler|erreur|\berro\b|\bfout|błąd|chyba|\bhata\b|ошибка|エラー|错误|錯誤|오류",
    re.IGNORECASE,
)
# The first words of a report that no description would hold in passing.
_REPORT = re.compile(
    r"(?:[45][0-9]{2} )?(?:Internal Server Error|Bad Gateway|Service (?:Temporarily )?Unavailable|Gateway Time-?out)"
    r"|Traceback \(most|(?:Fatal|Parse) error|Exception in thread|Unhandled exception|SQLSTATE\[|ORA-[0-9]{5}"
    r"|(?:Error|Exception|ERROR|FATAL|panic)(?: [0-9]+(?: \(\w+\))?)?: |upstream (?:connect|request|timed)"
)
_MACHINE_REPORT = re.compile(
    r'<!doctype html|<html[\s>]|(?<=\w)\{\s*"|\{\s*"?(?:error|message|code|status)"?\s*:', re.IGNORECASE
)
_ALL_WELL = re.compile(
    r"\b(?:0|no|without|keine|ohne) (?:error|warning|fail|fehler)\w*"
    r"|(?:error|warning|fail|fehler)\w*\W{1,3}(?:0|none)\b"
    r"|errors (?:and|&) omissions|(?:errors|fehler) (?:excepted|vorbehalten)|sauf erreur|salvo error"
    r"|(?:typographical|printing|pricing|subject to|(?:responsib|liab)\w+ for(?: any)?) errors?|(?:druck|tipp)fehler",
    re.IGNORECASE,
)
_UNSEEN = re.compile(r"<(script|style)\b.*?(?:</\1>|\Z)|<!--(?:(?!-->).)*?cach.*?(?:-->|\Z)", re.I | re.DOTALL)
_TAG = re.compile(r"</?(?!error|exception|fault)[a-z!][^<>]*>(?<!-->)", re.IGNORECASE)

_ERROR_KEY = re.compile(r"errors?(code|message|msg|type|description)?|err|exception|fault|stack(trace)?|trace(back)?")
_MESSAGE_KEYS = {"message", "msg", "detail", "reason"}
_STATUS_KEYS = {"code", "status", "statuscode", "type", "level", "result"}


def tells_of_error(text: str) -> bool:
    """Whether text that is no part of any record says that something went wrong."""
    return _TROUBLE.search(_ALL_WELL.sub("", _shown(text))) is not None


def has_report(cell: str, *, glued: bool) -> bool:
    """Whether a server's report stands in a cell. If `glued`, a sentence counts only if it starts inside a word."""
    cell = cell[-WINDOW:]
    if (opening := _MACHINE_REPORT.search(cell)) and tells_of_error(cell[opening.start() :]):
        return True
    return any(not glued or cell[found.start() - 1 : found.start()].isalnum() for found in _REPORT.finditer(cell))


def complains(members: Mapping[str, Any]) -> bool:
    """Whether a JSON object that is no product is an error's."""
    plain = {plain_name(key): value for key, value in members.items()}
    return any(
        (_ERROR_KEY.fullmatch(key) and _says_something(value))
        or (key in ("success", "ok") and value is False)
        or (key in _STATUS_KEYS and re.fullmatch("[45][0-9]{2}", str(value)))
        or (key in _STATUS_KEYS | _MESSAGE_KEYS and isinstance(value, str) and tells_of_error(value))
        for key, value in plain.items()
    )


def is_error_object(members: Mapping[str, Any], usual: Collection[str]) -> bool:
    """Whether the last object of a feed, whose first record has the keys `usual`, is an error and no product."""
    own = {key: value for key, value in members.items() if key not in usual}
    if members.get("id") is None and complains({key: own[key] for key in own if _ERROR_KEY.fullmatch(plain_name(key))}):
        return True
    if (len(members) - len(own)) * 2 > len(usual) or members.keys() & {"__parentId", "price"}:
        return False
    # A product may have a status or a code too, but has other keys beside them.
    is_bare = {plain_name(key) for key in members.keys() - own} <= {*_STATUS_KEYS, *_MESSAGE_KEYS, "title", "name"}
    if is_bare and "id" not in members:
        return complains(members) or members.keys() == {"message"}
    return complains({key: own[key] for key in own if plain_name(key) not in _STATUS_KEYS})


def ends_in_error_object(body: bytes) -> bool:
    """Of JSON that lacks its end, where the object stands in place of a record or of a value."""
    tail = body[-_LAST_MESSAGE:]
    readings = (read_document(tail[brace.start() :]) for brace in re.finditer(rb'\{\s*"', tail))
    return any(fault is None and complains(found.load()) for found, fault in readings)


def report_error(text: str, findings: Findings) -> None:
    said = excerpt(_shown(text).encode(), ()) or excerpt(text.encode(), ())
    findings.cut_off(f"The feed is cut off by an error of its server, at the end of the raw snapshot: {said!r}.")


def warnings_length(body: bytes) -> int:
    """How many bytes at the start of `body` are PHP's warnings."""
    return warnings.end() if (warnings := _WARNINGS.match(body)) else 0


def remarks_length(body: bytes) -> int:
    """How many bytes at the end of `body` are harmless remarks: a cache plugin's comments, or PHP's notices."""
    window, is_json = body[-WINDOW:], _OPENS_JSON.match(body, warnings_length(body)) is not None
    end = len(window)
    while (start := _last_remark(window[:end].rstrip(), is_json=is_json)) is not None:
        end = start
    return len(window) - end


def without_messages(text: bytes, findings: Findings) -> bytes:
    """A script goes on after a warning. After a fatal error it does not, even if that came between two rows."""
    if start := warnings_length(text):
        findings.notes.append("PHP warnings before the feed were passed over. They are in the raw snapshot.")
    end = len(text) - remarks_length(text)
    since = max(start, end - _LAST_MESSAGE)
    if text.find(_PLACE, since, end) < 0 or not (fatal := _FATAL.search(text, since, end)):
        return text[start:end]
    findings.cut_off("The feed is cut off by a fatal error of PHP, which is at the end of the raw snapshot.")
    return text[start : fatal.start()].removesuffix(b"<br />\n")


def _last_remark(text: bytes, *, is_json: bool) -> int | None:
    """Where it starts. A comment in the middle of a line of a table is a part of its cell."""
    if text.endswith(b"-->") and (start := text.rfind(b"<!--")) > 0:
        stands_apart = is_json or text[:start].rstrip(b" \t").endswith((b"\n", b"\r", b"-->"))
    elif is_json and text.startswith((b"#", b"//"), start := text.rfind(b"\n") + 1):
        stands_apart = start > 0
    else:
        since = max(len(text) - _LAST_MESSAGE, 0)
        notice = _NOTICE.search(text, since) if text.find(_PLACE, since) >= 0 else None
        return notice.start() + notice[0].startswith((b"\r", b"\n")) if notice else None
    return start if stands_apart and not tells_of_error(text[start:].decode(errors="replace")) else None


def _shown(text: str) -> str:
    """What a browser would show, and comments other than a cache's."""
    return _TAG.sub(" ", _UNSEEN.sub(" ", text[:WINDOW]))


def _says_something(value: Any) -> bool:
    if isinstance(value, dict):
        return any(value.values())
    return bool(value) and str(value).lower() not in ("none", "false", "0", "ok")
