"""Which names hold secrets, and how their values are kept out of whatever is stored or shown."""

import html
import json
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"
# A shorter value is part of too much else to be masked.
SHORTEST = 4

# Matched against a name without case and punctuation. Tokens are listed by kind, since most others are cursors.
_SECRET_NAME = re.compile(
    r".*(apikey|accesskey|appkey|authkey|clientkey|consumerkey|privatekey|secretkey|subscriptionkey|functionskey"
    r"|developerkey|licensekey|sessionkey|userkey|secret|password|passwd|passphrase|authorization|signature"
    r"|credentials?|(access|api|app|auth|bearer|csrf|xsrf|private|refresh|security|session|storefront|user)token)"
    r"|x?(key|token|auth|jwt|pwd|sig|cookie|setcookie|idtoken)"
)
_GZIP = b"\x1f\x8b"
_WIDE = {BOM_UTF16_LE: "utf-16-le", BOM_UTF16_BE: "utf-16-be"}
# No feed may be larger, so nothing past it is ever inflated.
_MOST_INFLATED = 2**31
_USERINFO = re.compile(r"^(\w+://)([^/?#]*)@")
# Over HTTP a lone user name is often a token. On these servers it is only an account.
_BARE_LOGIN = re.compile(r"(?:sftp|ftps?)://[^/?#:]*@[^/?#@]*(?:[/?#]|$)", re.IGNORECASE)
_LOGIN = re.compile(r"(?:\w+://)?+[^/?#:]*:.*@", re.DOTALL)
_SITE = re.compile(r"(?:\w+://[^/?#]*)?")
_SCHEME = re.compile(r"^(?:basic|bearer|token) +", re.IGNORECASE)


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Whether a query parameter, form field or header of this name is taken to hold a credential."""
    return _SECRET_NAME.fullmatch(re.sub(r"[^a-z0-9]", "", name.lower())) is not None


def mask_query(query: str, found: set[str], public: Collection[str] = ()) -> str:
    """`query` with its secrets masked and added to `found`. The rest keeps its spelling."""
    pairs = []
    for pair in query.split("&"):
        spelt, _, value = pair.partition("=")
        name = unquote_plus(spelt)
        if value and is_secret(name) and name not in public:
            found.update((value, unquote_plus(value)))
            pair = f"{spelt}={MASK}"
        pairs.append(pair)
    return "&".join(pairs)


def mask_url(url: str, found: set[str] | None = None, public: Collection[str] = ()) -> str:
    """`url` with its userinfo and secret parameters masked, and added to `found`."""
    found = set() if found is None else found
    if (userinfo := _USERINFO.match(url)) and not _BARE_LOGIN.match(url):
        user, _, password = userinfo[2].partition(":")
        found.add(unquote(password or user))
        url = f"{userinfo[1]}{MASK}@{url[userinfo.end() :]}"
    address, mark, query = url.partition("?")
    return address + mark + mask_query(query, found, public)


def may_hold_password(url: str) -> bool:
    """Whether `url` can be read as having one. `mask_url` misses all or part of a password with `/`, `?` or `#`."""
    return _LOGIN.match(url) is not None


def mask_json(value: Any, found: set[str], public: Collection[str] = (), secrets: Collection[str] = ()) -> Any:
    """A JSON value with the strings under secret names masked, and added to `found`, and without any of `secrets`."""
    if isinstance(value, list):
        return [mask_json(item, found, public, secrets) for item in value]
    if secrets and isinstance(value, str):
        return scrub(value, secrets)
    if not isinstance(value, dict):
        return MASK if secrets and str(value) in secrets else value
    masked = {}
    for name, item in value.items():
        # In JSON, `key` is nearly always half of a filter: {"key": "model", "value": "A4"}.
        if isinstance(item, str) and item and name != "key" and is_secret(name) and name not in public:
            found.add(item)
            masked[name] = MASK
        else:
            masked[name] = mask_json(item, found, public, secrets)
    return masked


def header_secrets(name: str, value: str) -> set[str]:
    """The parts of a secret header's value that an origin might echo."""
    if name == "cookie":
        # Short cookies are mostly settings, such as a zip code or a locale, which belong in the data.
        return {part for pair in value.split(";") if len(part := pair.partition("=")[2].strip()) >= 16}
    return {_SCHEME.sub("", value)}


def scrub(text: str, secrets: Iterable[str]) -> str:
    """`text` without any of `secrets`, however they are escaped."""
    for spelling in _spellings(frozenset(secrets)):
        text = text.replace(spelling, MASK)
    return text


def scrub_url(url: str, secrets: Iterable[str]) -> str:
    """`url` without any of `secrets` after its host, so that it is still an address."""
    rest = _SITE.sub("", url, count=1)
    return url.removesuffix(rest) + scrub(rest, secrets)


def scrub_body(body: bytes, secrets: Iterable[str]) -> bytes:
    """`body` without any of `secrets`, however they are escaped. A gzip file that has one is packed anew."""
    if not (spellings := _spellings(frozenset(secrets))):
        return body
    if body.startswith(_GZIP) and any(found for _, found in _masked(_Gunzip(body), spellings)):
        content, packer = _Gunzip(body), zlib.compressobj(1, wbits=31)
        packed = b"".join(packer.compress(piece) for piece, _ in _masked(content, spellings))
        # A file that was cut or damaged must not become whole.
        body = packed + packer.flush(zlib.Z_FINISH if content.is_whole else zlib.Z_SYNC_FLUSH) + content.rest
    encoding = _WIDE.get(body[:2], "utf-8")
    for spelling in spellings:
        body = body.replace(spelling.encode(encoding, errors="replace"), MASK.encode(encoding))
    return body


class _Gunzip:
    """The content of a gzip file, piece by piece. `rest` is what follows it, or else bytes that cannot be inflated."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.is_whole = False
        self.rest = b""

    def __iter__(self) -> Iterator[bytes]:
        position = size = 0
        while self._body.startswith(_GZIP, position):
            member = zlib.decompressobj(wbits=31)
            while not member.eof:
                chunk = self._body[position : position + 2**13]
                if not chunk or size > _MOST_INFLATED:
                    return
                try:
                    piece = member.decompress(chunk)
                except zlib.error:
                    self.rest = b"\x07"  # a kind of block that does not exist
                    return
                position += len(chunk) - len(member.unused_data)
                size += len(piece)
                yield piece
        self.is_whole, self.rest = True, self._body[position:]


def _masked(pieces: Iterable[bytes], spellings: list[str]) -> Iterator[tuple[bytes, bool]]:
    """The pieces without the spellings, also where one spans two, and whether each had any."""
    held, encoding, longest = b"", "", 4 * len(spellings[0])
    for piece in filter(None, pieces):
        encoding = encoding or _WIDE.get(piece[:2], "utf-8")
        text = before = held + piece
        for spelling in spellings:
            text = text.replace(spelling.encode(encoding, errors="replace"), MASK.encode(encoding))
        held = text[-longest:]
        yield text[:-longest], text != before
    yield held, False


def is_distinctive(secret: str) -> bool:
    """Whether `secret` is unlike a plain word or number, so that masking it cannot damage data."""
    return len(secret) >= 16 or (len(secret) >= 6 and not secret.isalpha() and not secret.isdigit())


def excerpt(body: bytes, secrets: Iterable[str], length: int = 160) -> str:
    """The start of a body as one printable line. Secrets go before the cut, which could leave half of one."""
    words = " ".join(scrub(body[:8192].decode(errors="replace"), secrets).split())
    printable = "".join(char if char.isprintable() else "?" for char in words[:length])
    return printable + ("…" if len(words) > length else "")


@lru_cache(maxsize=64)
def _spellings(secrets: frozenset[str]) -> list[str]:
    spellings: set[str] = set()
    for secret in secrets:
        if len(secret) >= SHORTEST:
            in_json, raw = json.dumps(secret)[1:-1], secret.encode(errors="replace")
            spellings.update((secret, in_json, in_json.replace("/", r"\/"), quote(raw), quote(raw, safe="")))
            spellings.update((quote_plus(raw), html.escape(secret), html.escape(secret, quote=False)))
    return sorted(spellings, key=len, reverse=True)
