"""Spacing between the requests of a pool, and counting them."""

import math
import os
import threading
import time
from typing import Protocol

from columnar_ingest.errors import ConfigurationError, DeclarationError
from columnar_ingest.http.waiting import holding, raise_if_cancelled, sleep

SCALE_SETTING = "COLUMNAR_INGEST_THROTTLE_SCALE"


class RequestMeter:
    """Counts requests, and the time that they waited for the throttle. Every session has its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests = self._pauses = 0
        self._waited = self._first = self._last = 0.0

    def record(self, waited: float = 0.0) -> None:
        """Count a request that is about to be sent."""
        with self._lock:
            self._last = time.monotonic()
            if not self._requests:
                self._first = self._last
            self._requests += 1
            self._waited += waited

    def record_pause(self) -> None:
        """Count a pause that this process put on the pool."""
        with self._lock:
            self._pauses += 1

    def summary(self) -> dict[str, float]:
        """Plain numbers, fit for an asset's metadata. `waited_seconds` is summed over threads."""
        with self._lock:
            span = self._last - self._first
            return {
                "requests": self._requests,
                "seconds": round(span, 3),
                "requests_per_second": round((self._requests - 1) / span, 3) if span else 0.0,
                "waited_seconds": round(self._waited, 3),
                "pauses": self._pauses,
            }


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
    """Keeps the requests of a pool apart, whichever thread or retry sends them.

    Args:
        min_interval: The seconds between two requests of the pool.
        backend: What keeps the pool's time. By default, this process.
        meter: Counts the requests and their waits.
    """

    def __init__(
        self, min_interval: float, *, backend: ThrottleBackend | None = None, meter: RequestMeter | None = None
    ) -> None:
        self.min_interval = checked_seconds("min_interval", min_interval)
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
        self.backend.penalize(checked_seconds("seconds", seconds))
        if self.meter:
            self.meter.record_pause()

    def _interval(self) -> float:
        return self.min_interval

    def __repr__(self) -> str:
        return f"Throttle({self.min_interval:g})"


def stand_in_scale() -> float:
    """The factor for intervals towards a stand-in, which needs no politeness."""
    text = os.getenv(SCALE_SETTING) or "1"
    try:
        return checked_seconds(SCALE_SETTING, float(text))
    except (ValueError, DeclarationError):
        raise ConfigurationError(f"{SCALE_SETTING}={text!r} must be a number, 0 or more.") from None


def checked_seconds(name: str, value: float) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise DeclarationError(f"A throttle's {name} must be a number of seconds, 0 or more, not {value!r}.")
    return float(value)
