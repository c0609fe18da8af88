import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import clock

pytest_plugins = ["tests.s3"]

SHARED = Path(__file__).resolve().parents[2] / "shared"

# Set before anything is imported, and inherited by child processes: no test may reach AWS or a telemetry host,
# or touch the developer's own store and servers.
for name in [name for name in os.environ if name.startswith(("COLUMNAR_INGEST_", "DISTRIBUTED_THROTTLE_"))]:
    if not name.startswith("COLUMNAR_INGEST_TEST_"):
        del os.environ[name]
for name in ("DAGSTER_HOME", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    DAGSTER_DISABLE_TELEMETRY="1",
    RUNTIME__DLTHUB_TELEMETRY="false",
)
clock.start()

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that the tests import


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the real captures and feeds live in ../shared, which is absent")
    return SHARED


@pytest.fixture
def acme():
    from tests.acme import Acme

    with Acme() as origin:
        yield origin
