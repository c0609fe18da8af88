"""Where the servers are, and every timeout of the product sync."""

import os
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import platformdirs
from croniter import CroniterError, croniter
from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from columnar_ingest.errors import ConfigurationError

_PREFIX = "COLUMNAR_INGEST_"
_STALE_AFTER, _STALE_ROUNDS = timedelta(hours=3), 3
# Rounds that are spread wider than this are a way to switch the schedule off.
_NO_SCHEDULE = timedelta(days=100)


def _seconds(value: Any) -> Any:
    """A bare number is seconds; pydantic reads the other spellings."""
    return float(value) if isinstance(value, str) and value.replace(".", "", 1).isdigit() else value


Duration = Annotated[timedelta, BeforeValidator(_seconds), Field(gt=timedelta(0))]


def services_folder() -> Path:
    """Where `services up` keeps its servers. Root's own folders are closed to the user who runs them."""
    if chosen := os.environ.get(f"{_PREFIX}SERVICES_DIR"):
        return Path(chosen)
    if os.geteuid() == 0:
        return Path("/var/lib/columnar-ingest/services")
    return platformdirs.user_data_path("columnar-ingest") / "services"


class Settings(BaseSettings):
    """The product sync's settings. One that is not given is read from `COLUMNAR_INGEST_<NAME>`.

    A duration is a `timedelta`, seconds or `HH:MM:SS`. Timeouts that contradict each other raise `ConfigurationError`.

    Attributes:
        database_url: PostgreSQL. By default, that of `services up`.
        redis_url: Redis. By default, that of `services up`.
        store: The folder or `s3://` URL where snapshots land. By default, `./data`.
        webhook_url: Gets a post when a flow turns failed, held, short or stale, and when it recovers.
        stale_after: A flow whose data is older is stale. By default, three hours or three rounds, whichever is longer.
        public_urls_only: Whether flows are kept from local paths, and from loopback, private and link-local addresses.
        token_key: Encrypts the tokens that must be stored. Of several between commas, the first encrypts.
        schedule: When every flow is enqueued: a cron line, in UTC.
        concurrency: How many flows one worker runs at once.
        transform_parallelism: How many batches one flow maps at once.
        waiting_bytes: A larger flow that has to wait for the lock does so in a temporary file.
        lock_scope: `load` locks only the load, and `flow` the fetch as well.
        fetch_timeout: The longest fetch.
        lock_wait: The longest wait for the execution lock.
        lock_hold: Its holder is stopped after this.
        lock_lease: A dead holder's lock frees within this.
        scheduler_lock_expiry: The scheduler is stopped after this.
        load_idle_timeout: PostgreSQL ends the transaction of a frozen holder after this.
        database_timeout: How long PostgreSQL may be silent. A statement that it is working on is not cut.
        job_timeout: A job is stopped after this.
        job_heartbeat: A job that is silent for this long is requeued.
        job_attempts: How often a job is tried, in all.
        job_retry_delay: The time between those attempts.
        shutdown_grace: How long a load may take to commit once the worker is told to stop.
    """

    model_config = SettingsConfigDict(env_prefix=_PREFIX, env_ignore_empty=True, frozen=True)

    database_url: SecretStr | None = None
    redis_url: SecretStr | None = None
    store: str | None = None
    webhook_url: SecretStr | None = None
    stale_after: Duration | None = None
    public_urls_only: bool = False
    token_key: SecretStr | None = None

    schedule: str = "0 * * * *"
    concurrency: int = Field(4, ge=1)
    transform_parallelism: int = Field(2, ge=1)
    waiting_bytes: int = Field(32 * 2**20, ge=0)
    lock_scope: Literal["load", "flow"] = "load"

    fetch_timeout: Duration = timedelta(hours=1)
    lock_wait: Duration = timedelta(hours=4)
    lock_hold: Duration = timedelta(hours=4)
    lock_lease: Duration = timedelta(seconds=30)
    scheduler_lock_expiry: Duration = timedelta(hours=6)
    load_idle_timeout: Duration = timedelta(minutes=5)
    database_timeout: Duration = timedelta(seconds=30)
    job_timeout: Duration = timedelta(hours=10)
    job_heartbeat: Duration = timedelta(seconds=60)
    job_attempts: int = Field(3, ge=1)
    job_retry_delay: Duration = timedelta(seconds=10)
    shutdown_grace: Duration = timedelta(seconds=25)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(_env_file=services_folder() / "services.env", **values)
        except ValidationError as error:
            raise ConfigurationError(" ".join(map(_explain, error.errors()))) from None

    @model_validator(mode="after")
    def _timeouts_agree(self) -> Self:
        self._require_less("fetch_timeout", "lock_wait", "lock_hold", than="job_timeout")
        self._require_less("lock_lease", than="load_idle_timeout")
        self._require_less("job_heartbeat", than="job_timeout")
        self._require_less("shutdown_grace", than="job_timeout")
        if self.lock_scope == "flow":
            self._require_less("fetch_timeout", than="lock_hold")
        return self

    def _require_less(self, *parts: str, than: str) -> None:
        total = sum((getattr(self, part) for part in parts), timedelta())
        if total >= getattr(self, than):
            raise ValueError(
                f"{variable(than)} ({getattr(self, than)}) must be longer than "
                f"{' + '.join(map(variable, parts))} ({total}), or work that is within its limits would be killed"
            )

    def stale_before(self, now: datetime) -> datetime:
        """A flow whose data is from before this is stale at the time `now`."""
        if self.stale_after:
            return now - self.stale_after
        with suppress(CroniterError):  # the worker refuses such a schedule
            rounds = croniter(self.schedule, now)
            earliest: datetime = min(rounds.get_prev(datetime) for _ in range(_STALE_ROUNDS))
            if now - earliest < _NO_SCHEDULE:
                return min(earliest, now - _STALE_AFTER)
        return now - _STALE_AFTER

    def url(self, name: Literal["database_url", "redis_url"]) -> str:
        """The URL in the setting `name`, password and all. If it is unset, an error says how to provide it."""
        secret: SecretStr | None = getattr(self, name)
        if secret is None:
            raise ConfigurationError(
                f"{variable(name)} is not set and no private servers are up. "
                "Set it, or run `columnar-ingest services up`."
            )
        return secret.get_secret_value()


def variable(name: str) -> str:
    """The environment variable of a setting."""
    return _PREFIX + name.upper()


def _explain(problem: Any) -> str:
    where = "".join(f"{variable(str(name))}: " for name in problem["loc"][:1])
    hint = " (give seconds, or HH:MM:SS)" if problem["type"] == "time_delta_parsing" else ""
    return f"{where}{problem['msg'].removeprefix('Value error, ')}{hint}."
