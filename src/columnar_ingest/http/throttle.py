"""Spacing between the requests of a pool: the threads of a process, or every process that shares a key."""

import math
import os
import threading
import time
from functools import cache
from typing import Protocol

from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http.meter import RequestMeter
from columnar_ingest.http.waiting import holding, raise_if_cancelled, sleep

SCALE_SETTING = "COLUMNAR_INGEST_THROTTLE_SCALE"


class ThrottleBackend(Protocol):
    """Keeps a pool's time."""

    def acquire(self, interval: float, cancel: threading.Event | None = None) -> None:
        """Return at this caller's slot, and keep the next one `interval` seconds away."""

    def penalize(self, seconds: float) -> None:
        """Give no slot for `seconds`. A shorter pause never cuts a longer one."""


class LocalBackend:
    """One pool for the threads of this process."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._pausing = threading.Lock()
        self._next_slot = self._paused_until = 0.0

    def acquire(self, interval: float, cancel: threading.Event | None = None) -> None:
        # Slots are not booked ahead, so a pause also holds back the threads that were already waiting.
        with holding(self._turn, cancel):
            while (wait := max(self._next_slot, self._paused_until) - time.monotonic()) > 0:
                sleep(wait, cancel)
            self._next_slot = time.monotonic() + interval

    def penalize(self, seconds: float) -> None:
        with self._pausing:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)


class Throttle:
    """Keeps `min_interval` seconds between the requests of a pool, whichever thread or retry sends them."""

    def __init__(
        self, min_interval: float, *, backend: ThrottleBackend | None = None, meter: RequestMeter | None = None
    ) -> None:
        self.min_interval = _seconds("min_interval", min_interval)
        self.meter = meter
        self._backend = LocalBackend() if backend is None else backend

    @property
    def backend(self) -> ThrottleBackend:
        return self._backend

    def acquire(self, cancel: threading.Event | None = None, *, scale: float = 1.0) -> float:
        """Wait for a slot, and return the seconds waited. `scale` multiplies the interval."""
        raise_if_cancelled(cancel)
        start = time.monotonic()
        self.backend.acquire(self._interval() * scale, cancel)
        waited = time.monotonic() - start
        if self.meter:
            self.meter.record(waited)
        return waited

    def penalize(self, seconds: float = 5.0) -> None:
        """Pause the whole pool."""
        self.backend.penalize(_seconds("seconds", seconds))
        if self.meter:
            self.meter.record_pause()

    def _interval(self) -> float:
        return self.min_interval

    def __repr__(self) -> str:
        return f"Throttle({self.min_interval:g})"


class KeyedThrottle(Throttle):
    """A named pool. Makers declare these on import, so where the pool lives is settled only when it is used."""

    def __init__(self, key: str, min_interval: float, local_min_interval: float, meter: RequestMeter | None) -> None:
        super().__init__(min_interval, meter=meter)
        if not isinstance(key, str) or not key.strip():
            raise DeclarationError(f"A throttle's key must be a name such as 'gm/inventory', not {key!r}.")
        self.key = key
        self.local_min_interval = _seconds("local_min_interval", local_min_interval)

    @property
    def backend(self) -> ThrottleBackend:
        region, endpoint = os.getenv("DISTRIBUTED_THROTTLE_REGION"), os.getenv("DYNAMODB_LOCAL_ENDPOINT")
        with _pools_lock:
            if not (table := _table()):
                return _local_pool(self.key)
            return _shared_pool(table, self.key, region or None, endpoint or None, self.local_min_interval)

    def _interval(self) -> float:
        return self.min_interval if _table() else self.local_min_interval

    def __repr__(self) -> str:
        return f"distributed_throttle({self.key!r}, {self.min_interval:g})"


def distributed_throttle(
    key: str, min_interval: float, *, local_min_interval: float | None = None, meter: RequestMeter | None = None
) -> KeyedThrottle:
    """One pool for every process that uses `key`, if DISTRIBUTED_THROTTLE_TABLE names a DynamoDB table.

    Otherwise the pool is this process, paced at `local_min_interval`, and AWS is never touched.
    """
    return KeyedThrottle(key, min_interval, min_interval if local_min_interval is None else local_min_interval, meter)


def stand_in_scale() -> float:
    """The factor for intervals towards a stand-in, which needs no politeness."""
    text = os.getenv(SCALE_SETTING) or "1"
    try:
        return _seconds(SCALE_SETTING, float(text))
    except (ValueError, DeclarationError):
        raise ConfigurationError(f"{SCALE_SETTING}={text!r} must be a number, 0 or more.") from None


_pools_lock = threading.Lock()


def _table() -> str:
    return os.getenv("DISTRIBUTED_THROTTLE_TABLE", "").strip()


@cache
def _local_pool(key: str) -> LocalBackend:
    return LocalBackend()


@cache
def _shared_pool(table: str, key: str, region: str | None, endpoint: str | None, local: float) -> ThrottleBackend:
    from columnar_ingest.http.dynamo import DynamoThrottleBackend

    return DynamoThrottleBackend(table, key, region=region, endpoint=endpoint, local_min_interval=local)


def _seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise DeclarationError(f"A throttle's {name} must be a number of seconds, 0 or more, not {value!r}.")
    return float(value)
