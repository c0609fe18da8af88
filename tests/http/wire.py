"""What the session tests share."""

import time

from columnar_ingest.http import Retry

CARS = {"cars": [{"vin": f"VIN{n}", "dealer": {"id": n}} for n in range(20)]}
QUICK = Retry(attempts=3, backoff=0.001)


def attempts(session, url, **expectations):
    return list(session.request_events(url, **expectations))


def wait_until(condition, seconds=60):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.005)
