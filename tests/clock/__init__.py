"""The tests' clock. It ticks, and the Python processes that a test starts read the same time.

PostgreSQL, Redis, OpenSSL, gRPC and the times of files stay on the machine's clock.
"""

import os
import time
from datetime import UTC, datetime
from pathlib import Path

import time_machine

# Hours before midnight, and before the noon at which a day is due, in each zone that the tests run in.
START = datetime(2026, 6, 17, 12, 5, tzinfo=UTC)

_SHIFT = "TESTS_CLOCK_SHIFT"  # the demo and the chaos harness keep COLUMNAR_INGEST_* from their children
_SITE = str(Path(__file__).with_name("site"))


def start() -> None:
    """Set the clock to `START`, for the life of this process."""
    time_machine.travel(START.timestamp()).start()
    os.environ[_SHIFT] = str(time.time() - time_machine.escape_hatch.time.time())
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SITE, os.environ.get("PYTHONPATH")]))


def unshifted_environment() -> dict[str, str]:
    """For a child process that must agree with the machine's clock."""
    return {name: value for name, value in os.environ.items() if name != _SHIFT}
