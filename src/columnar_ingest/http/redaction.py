"""Which names hold secrets, and how their values are kept out of whatever is stored or shown."""

import json
import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "***"

# Matched against a name without case and punctuation. Tokens are listed by kind, since most others are cursors.
_SECRET_NAME = re.compile(
    r".*(apikey|accesskey|appkey|authkey|clientkey|consumerkey|privatekey|secretkey|subscriptionkey|functionskey"
    r"|developerkey|licensekey|sessionkey|userkey|secret|password|passwd|passphrase|authorization|signature"
    r"|credentials?|(access|api|app|auth|bearer|csrf|xsrf|private|refresh|security|session|storefront|user)token)"
    r"|x?(key|token|auth|jwt|pwd|sig|cookie|setcookie|idtoken)"
)
_USERINFO = re.compile(r"^(\w+://)([^/?#]*)@")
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
    if userinfo := _USERINFO.match(url):
        user, _, password = userinfo[2].partition(":")
        found.add(unquote(password or user))
        url = f"{userinfo[1]}{MASK}@{url[userinfo.end() :]}"
    address, mark, query = url.partition("?")
    return address + mark + mask_query(query, found, public)


def mask_json(value: Any, found: set[str], public: Collection[str] = ()) -> Any:
    """A JSON value with the strings under secret names masked, and added to `found`."""
    if isinstance(value, list):
        return [mask_json(item, found, public) for item in value]
    if not isinstance(value, dict):
        return value
    masked = {}
    for name, item in value.items():
        # In JSON, `key` is nearly always half of a filter: {"key": "model", "value": "A4"}.
        if isinstance(item, str) and item and name != "key" and is_secret(name) and name not in public:
            found.add(item)
            masked[name] = MASK
        else:
            masked[name] = mask_json(item, found, public)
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


def scrub_body(body: bytes, secrets: Iterable[str]) -> bytes:
    """`body` without any of `secrets`, however they are escaped."""
    for spelling in _spellings(frozenset(secrets)):
        body = body.replace(spelling.encode(errors="replace"), MASK.encode())
    return body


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
        if len(secret) >= 4:
            in_json, raw = json.dumps(secret)[1:-1], secret.encode(errors="replace")
            spellings.update((secret, in_json, in_json.replace("/", r"\/"), quote(raw), quote(raw, safe="")))
            spellings.add(quote_plus(raw))
    return sorted(spellings, key=len, reverse=True)
