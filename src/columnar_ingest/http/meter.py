"""Counts of what this process sent."""

import threading
import time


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
