"""A body in the charset that it declares, as the UTF-8 that the kernel reads."""

from functools import lru_cache

from w3lib.encoding import html_to_unicode, http_content_type_encoding

WIDE_BOMS = (b"\xff\xfe", b"\xfe\xff")


@lru_cache(maxsize=256)
def other_charset(content_type: str | None) -> str | None:
    """The charset that a Content-Type header names, unless that is UTF-8."""
    charset = http_content_type_encoding(content_type)
    return None if charset == "utf-8" else charset


def as_utf8(body: bytes, content_type: str | None) -> tuple[bytes, str | None]:
    """The body, and the charset from which it was recoded, if it was.

    UTF-8 stays as it is under any label: servers add ISO-8859-1 by default, and a capture's bodies are recoded already.
    """
    if (other_charset(content_type) or body.startswith(WIDE_BOMS)) and not _is_utf8(body):
        charset, text = html_to_unicode(content_type, body)
        return text.encode(), charset
    return body, None


def _is_utf8(body: bytes) -> bool:
    # ASCII text in UTF-16 is valid UTF-8, but for its NULs.
    return b"\0" not in body[:2] and len(body.decode(errors="ignore").encode()) == len(body)
