"""The rotating tokens of an app in a shop, kept encrypted in PostgreSQL."""

import hashlib
import time
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import orjson
import psycopg
from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from columnar_ingest.catalog.clients.base import Context
from columnar_ingest.catalog.database import explained
from columnar_ingest.catalog.settings import Settings, variable
from columnar_ingest.errors import ConfigurationError
from columnar_ingest.http.errors import TransientHTTPError
from columnar_ingest.http.waiting import POLL, sleep

_SHORTEST_KEY = 32
_LONGEST_USE = 86_400.0
# A holder that is silent for this long beyond its request's timeout has frozen.
_FROZEN_AFTER = 5.0

_ADD = "INSERT INTO catalog.token (shop, app) VALUES (%(shop)s, %(app)s) ON CONFLICT DO NOTHING"
_EXISTS = "SELECT FROM catalog.token WHERE shop = %(shop)s AND app = %(app)s"
_LOCK = f"{_EXISTS} FOR UPDATE SKIP LOCKED"
_LIMIT_HOLD = "SELECT set_config('idle_in_transaction_session_timeout', %s, true)"
_BE_DURABLE = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_READ = """
SELECT pair, extract(epoch FROM good_until - clock_timestamp())::float8 FROM catalog.token
WHERE shop = %(shop)s AND app = %(app)s AND %(given)s = ANY (given)
"""
_WRITE = """
UPDATE catalog.token SET pair = %(pair)s, given = array_append(array_remove(given, %(given)s), %(given)s),
    refreshed_at = clock_timestamp(), good_until = clock_timestamp() + make_interval(secs => %(seconds)s)
WHERE shop = %(shop)s AND app = %(app)s
"""


@dataclass(frozen=True)
class TokenPair:
    """`seconds` is how long the access token may still be used."""

    access: str = field(repr=False)
    refresh: str = field(repr=False)
    seconds: float


@dataclass(frozen=True)
class Slot:
    """A locked row. What is written counts once the lock's block has ended without an error."""

    connection: psycopg.Connection[Any]
    cipher: MultiFernet
    row: dict[str, str]

    def read(self) -> TokenPair | None:
        """The newest pair, unless the given refresh token has never brought one: that is a new authorisation."""
        if (found := self.connection.execute(_READ, self.row).fetchone()) is None:
            return None
        try:
            access, refresh = orjson.loads(self.cipher.decrypt(found[0]))
        except InvalidToken:
            raise ConfigurationError(
                f"The stored tokens of {self.row['shop']} cannot be decrypted with this {variable('token_key')}. Set "
                "the key that they were stored with. If it is lost, give the flow a new refresh token."
            ) from None
        return TokenPair(access, refresh, found[1])

    def write(self, pair: TokenPair) -> None:
        sealed = self.cipher.encrypt(orjson.dumps([pair.access, pair.refresh])).decode()
        self.connection.execute(_WRITE, {**self.row, "pair": sealed, "seconds": min(pair.seconds, _LONGEST_USE)})


class TokenStore:
    """Flows of one shop and app share a row, since each refresh would otherwise spend the other's token.

    Args:
        context: The database, the key and the signal to stop.
        timeout: The seconds that a refresh may take.
    """

    def __init__(self, context: Context, timeout: float) -> None:
        self._cipher = _cipher(context.settings)
        if context.database is None:
            raise ConfigurationError("A refresh token is used only in a flow's run, which can store its replacement.")
        self._database, self._cancel = context.database, context.cancel
        self._longest_hold = timeout + _FROZEN_AFTER

    @contextmanager
    def locked(self, shop: str, client_id: str, given: str) -> Iterator[Slot]:
        """The row, for one worker at a time. The lock ends with its connection, so a killed holder delays nobody."""
        row = {"shop": shop, "app": _digest(client_id), "given": _digest(given)}
        give_up_at = time.monotonic() + 2 * self._longest_hold
        with explained(), closing(self._database.connect(prepare_threshold=None)) as connection:
            while not connection.execute(_LOCK, row).rowcount:
                # An insert would wait for the holder's update, so it is tried only if there is no row.
                is_held = connection.execute(_EXISTS, row).rowcount
                if not is_held:
                    connection.execute(_ADD, row)
                connection.commit()
                if is_held and time.monotonic() > give_up_at:
                    raise TransientHTTPError(f"Another worker has been refreshing the tokens of {shop} for too long.")
                sleep(POLL if is_held else 0, self._cancel)
            connection.execute(_LIMIT_HOLD, [f"{min(self._longest_hold, _LONGEST_USE):.0f}s"])
            connection.execute(_BE_DURABLE)
            yield Slot(connection, self._cipher, row)
            connection.commit()


def _cipher(settings: Settings) -> MultiFernet:
    """The first key encrypts, and any decrypts."""
    keys = [key.strip() for key in (settings.token_key.get_secret_value() if settings.token_key else "").split(",")]
    if min(map(len, keys)) < _SHORTEST_KEY:
        problem = f"has a key of fewer than {_SHORTEST_KEY} characters" if any(keys) else "is not set"
        raise ConfigurationError(
            f"{variable('token_key')} {problem}, and a refresh token is stored only encrypted. "
            "Make a key with `openssl rand -base64 32`, and set the same one for every worker."
        )
    return MultiFernet(Fernet(urlsafe_b64encode(bytes.fromhex(_digest(key)))) for key in keys)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
