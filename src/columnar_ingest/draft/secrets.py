"""The credentials in a capture, and the environment variables that stand for them."""

import math
import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from columnar_ingest.draft.names import Namespace, identifier, joined, vocabulary, words
from columnar_ingest.draft.parameters import Parameters, Slot, name_of, single
from columnar_ingest.http.redaction import is_distinctive, is_secret
from columnar_ingest.raw.har import Captured

_SECRET_WORDS = vocabulary(
    "key token secret auth session sess sid csrf xsrf jwt password pass signature sig hmac ticket captcha recaptcha "
    "bearer credential visitor nonce security"
)
_SECRET_ENDINGS = ("sessionid", "sessid", "clientid", "appid", "token", "nonce", "wskey")
_PLAIN_WORDS = vocabulary("sort order group filter facet page next cursor continuation scroll partition primary")
_TOKEN = re.compile(
    r"eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|\b(?:[spr]k_(?:live|test)_|gh[opsu]_|glpat-|shp[a-z]{2}_|xox[abp]-|AIza)[\w-]{12,}"
)
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=%.:~|-]{16,}")
_SCHEME = re.compile(r"(?:[A-Za-z-]+ +)?(?:token=)?\"?(.*?)\"?")
_IN_BODY = re.compile(
    rb'"([\w.-]{0,30}(?:[Tt]oken|[Ss]ecret|[Aa]pi_?[Kk]ey|[Ss]ession_?[Ii]d))" ?: ?"([^"\\]{8,2000})"'
)
# Inside a text: in a URL, an attribute, an element, a multipart form, or a header that is written out.
_IN_TEXT = re.compile(
    r"""\b([A-Za-z_][\w-]{1,40}+)(?:=["']?|>|"\r?\n\r?\n|" ?: ?"|(?<=[Bb]earer) )(?=([^\s"'<>&]{6,2000}))"""
)
_SLUG = re.compile(r"([A-Za-z]+|\d+)([_. -]([A-Za-z]+|\d+))+|[A-Za-z]+\d{0,4}")
_KEYS_OF_DATA = vocabulary(
    "experience vertical store dealer category model product brand locale language market region country currency "
    "type series channel"
)
_HOLDERS = vocabulary("auth authentication authorization credentials credential")
_SEARCHED = 2**14
_START = 6


def is_opaque(value: Any) -> bool:
    return isinstance(value, str) and _OPAQUE.fullmatch(value) is not None


def is_setting(name: str, value: str) -> bool:
    """Such as `storeKey=new-york-1`: words, under a name that says what they choose."""
    named = set(words(name))
    is_weak = named & _SECRET_WORDS <= {"key", "ticket", "signature"} and not is_secret(name)
    return is_weak and bool(named & _KEYS_OF_DATA) and _SLUG.fullmatch(value) is not None


def is_credential(name: str, value: Any) -> bool:
    """By its name and its look. It is wider than what raw masks, since a wrong guess here only costs an edit."""
    if type(value) is int and value >= 10**7:
        value = str(value)
    if not isinstance(value, str) or not value or is_setting(name, value):
        return False
    if joined(name) in ("pass", "xapiuser", "xauthuser", "xauthemail") or (
        name in ("hash", "code", "k", "ak") and len(value) >= 24 and _is_random(value)
    ):
        return True
    if is_secret(name):
        # As in {"key": "model"}, half of a filter.
        return joined(name) != "key" or len(value) >= 16 or (is_distinctive(value) and not _is_name(value))
    is_telling = len(value) >= _shortest_credential(name) and (is_distinctive(value) or value.isdigit())
    return (is_telling and " " not in value) or _TOKEN.fullmatch(value) is not None


@lru_cache(maxsize=4096)
def _shortest_credential(name: str) -> float:
    named = _SECRET_WORDS.intersection(words(name))
    if not (named or joined(name).endswith(_SECRET_ENDINGS)) or not _PLAIN_WORDS.isdisjoint(words(name)):
        return math.inf
    return 16 if named == {"key"} else 8  # many a plain id is called a key


class Secrets:
    """Learns the values from every entry, so that one is known wherever else it turns up."""

    def __init__(self, oem: str) -> None:
        self._prefix = identifier(oem, "api").upper()
        self._names: dict[str, str] = {}
        # By their first characters, since a site may set a new cookie with each of thousands of answers.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        self._variables: dict[tuple[str, str, Slot], str] = {}
        self._by_value: dict[tuple[str, str, str], str] = {}
        self._taken = Namespace()
        self._hosts: set[str] = set()

    def learn(self, entry: Captured, parameters: Parameters) -> None:
        url = urlsplit(entry.url)
        self._hosts.add(url.hostname or "")
        found = [*_in_headers(entry.request_headers), *_in_headers(entry.headers)]
        found += [("password", unquote(url.password or url.username or ""))]
        found += re.findall(r";(\w*sess\w*)=([^;/]+)", url.path, re.IGNORECASE)
        named = [(name_of(slot), single(value)) for slot, value in parameters.items()]
        named += [pair for _, text in named if isinstance(text, str) for pair in _IN_TEXT.findall(text[:_SEARCHED])]
        named += [(name.decode(), value.decode(errors="replace")) for name, value in _in_body(entry.body)]
        found += [(name, value) for name, value in named if is_credential(name, value)]
        for name, value in found:
            value = str(value)
            is_password = len(value) >= _START and bool(re.search("pass(word|wd)?$", name, re.IGNORECASE))
            if (is_distinctive(value) or is_password) and not value.startswith(("http:", "https:")):
                for spelling in (value, quote(value, safe="")):
                    self._names.setdefault(spelling, name)
                    self._lengths[spelling[:_START]].add(len(spelling))

    def holds(self, slot: Slot, value: Any) -> bool:
        """Whether a parameter's whole value is a credential."""
        value = single(value)
        if isinstance(value, str) and value and not _HOLDERS.isdisjoint(joined(str(step)) for step in slot[1:-1]):
            return joined(name_of(slot)) not in ("type", "method", "scheme")
        return is_credential(name_of(slot), value) or (isinstance(value, str) and self.within(value) == [value])

    def within(self, text: str) -> list[str]:
        """The credentials in `text`, the longest first."""
        starts = ((at, self._lengths.get(text[at : at + _START], ())) for at in range(len(text)))
        found = {text[at : at + length] for at, lengths in starts for length in lengths} & self._names.keys()
        found.update(_TOKEN.findall(text))
        kept = (value for value in found if not any(value in host for host in self._hosts))
        return sorted(kept, key=lambda value: (-len(value), value))

    def name_of(self, value: str) -> str:
        """What it was called where it was first seen."""
        return self._names.get(value, "token")

    def variable(self, host: str, name: str, place: Slot = (), value: Any = None) -> str:
        """The environment variable for one host's credential. Two places share one only if their value is the same."""
        name = identifier(re.sub("^x[-_]", "", name, flags=re.IGNORECASE), "token").upper()
        same, wish = (host, name, str(single(value))), f"{self._prefix}_{name.removeprefix(self._prefix + '_')}"
        if (host, name, place) not in self._variables:
            self._variables[host, name, place] = self._by_value.get(same) or self._taken.take(wish)
        self._by_value.setdefault(same, self._variables[host, name, place])
        return self._variables[host, name, place]

    @property
    def variables(self) -> dict[str, str]:
        """Those that were given out, each with its host."""
        return {variable: host for (host, *_), variable in self._variables.items()}


def is_query_key(slot: Slot, value: Any, secrets: Secrets) -> bool:
    """Whether it is a credential that `QueryKey` sends."""
    return slot[0] == "query" and len(slot) == 2 and secrets.holds(slot, value)


def _is_random(value: str) -> bool:
    return is_opaque(value) and not _SLUG.fullmatch(value)


def _is_name(value: str) -> bool:
    return re.fullmatch(r"[A-Za-z]+([_. ][A-Za-z]+)*", value) is not None


def _in_body(body: bytes | None) -> list[tuple[bytes, bytes]]:
    """An answer that grants a token is short."""
    may_grant = body and len(body) < _SEARCHED and any(word in body for word in (b"oken", b"ecret", b"ey", b"ession"))
    return _IN_BODY.findall(body) if body and may_grant else []


def _in_headers(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name, value in headers.items():
        if name in ("cookie", "set-cookie"):
            # Other cookies hold settings, such as the chosen dealer, which belong in a request.
            pairs = re.findall(r"([^\s=;,]+)=\"?([^\s;,\"]+)", value)
            yield from (pair for pair in pairs if is_credential(*pair) or (is_opaque(pair[1]) and len(pair[1]) > 19))
        elif is_credential(name, value) and (bare := _SCHEME.fullmatch(value)):
            yield name, bare[1]
            if value.lower().startswith("basic "):
                with suppress(ValueError):
                    yield "password", b64decode(bare[1]).decode().rstrip(":").rpartition(":")[2]
