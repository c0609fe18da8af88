"""What PHP prints into a feed when the script that writes it goes wrong."""

import re

from columnar_ingest.catalog.formats.findings import Findings

_BREAKS = rb"(?:\s|<br ?/?>)*+"
_MESSAGE = rb"(?:<b>|PHP )?(?:%b)(?:</b>)?: [^\0]{0,4000}? on line (?:<b>)?[0-9]+(?:</b>)?" + _BREAKS
_WARNINGS = re.compile(_BREAKS + rb"(?:%b)++" % (_MESSAGE % b"Warning|Notice|Deprecated|Strict Standards"))
_FATAL = re.compile(_MESSAGE % b"Fatal error" + rb"\Z")
_TAIL = 4200


def warnings_length(body: bytes) -> int:
    """How many bytes at the start of `body` are warnings."""
    return warnings.end() if (warnings := _WARNINGS.match(body)) else 0


def without_messages(text: bytes, findings: Findings) -> bytes:
    """A script goes on after a warning. After a fatal error it does not, even if that came between two rows."""
    if start := warnings_length(text):
        findings.notes.append("PHP warnings before the feed were passed over. They are in the raw snapshot.")
    fatal = _FATAL.search(text, max(start, len(text) - _TAIL))
    if fatal is None:
        return text[start:]
    findings.cut_off("The feed is cut off by a fatal error of PHP, which is at the end of the raw snapshot.")
    return text[start : fatal.start()].removesuffix(b"<br />\n")
