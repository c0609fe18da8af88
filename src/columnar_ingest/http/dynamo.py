"""A throttle's pool across processes, as one DynamoDB item.

`next_slot` is the time of the first free slot. A process books one slot at a time by moving it on, and holds
nothing, so its death costs the others that one slot at most.
"""

import logging
import os
import random
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from functools import cache, cached_property
from itertools import count
from typing import Any

from columnar_ingest.errors import DeclarationError
from columnar_ingest.http.throttle import LocalBackend, RequestMeter, Throttle, ThrottleBackend, checked_seconds
from columnar_ingest.http.waiting import holding, raise_if_cancelled, sleep

log = logging.getLogger(__name__)

_THROTTLED = frozenset({"ProvisionedThroughputExceededException", "ThrottlingException", "RequestLimitExceeded"})
_ERRORS_IN_AN_OUTAGE = 3
_IDLE_LIFE = 86_400
# No real queue is longer, so a `next_slot` beyond it was written by a wrong clock.
_LONGEST_QUEUE = 128
_CLOCK_SLACK = 1.0
_RECHECK_AFTER = 1.0

_pools_lock = threading.Lock()

Item = dict[str, float]


class _OutageError(Exception):
    pass


class DynamoThrottleBackend:
    """A pool that processes share through DynamoDB. Nothing is loaded or contacted before the first slot.

    Args:
        table: The DynamoDB table.
        key: The pool's name.
        region: The table's region.
        endpoint: Another endpoint than AWS's.
        local_min_interval: The least seconds between requests in an outage, when this process is paced alone.
        retry_interval: The seconds after which DynamoDB is tried again.
    """

    def __init__(
        self,
        table: str,
        key: str,
        *,
        region: str | None = None,
        endpoint: str | None = None,
        local_min_interval: float = 0.0,
        retry_interval: float = 30.0,
    ) -> None:
        self.table = table
        self.key = key
        self._region = region
        self._endpoint = endpoint
        self._local_min_interval = local_min_interval
        self._retry_interval = retry_interval
        self._local = LocalBackend()
        self._turn = threading.Lock()
        self._counting = threading.Lock()
        self._errors = 0
        self._retry_at = 0.0
        self._skew = 0.0
        self._next_slot: float | None = None

    def acquire(self, interval: float, cancel: threading.Event | None = None) -> None:
        with holding(self._turn, cancel):
            try:
                self._wait_for_slot(interval, cancel)
            except _OutageError:
                interval = max(interval, self._local_min_interval)
            self._local.acquire(interval, cancel)

    def penalize(self, seconds: float) -> None:
        self._local.penalize(seconds)
        end = time.monotonic() + seconds
        try:
            self._introduce(None, end)
            self._update(
                "SET paused_until = :until, paused_for = :seconds, expires_at = :expiry",
                "attribute_not_exists(paused_until) OR paused_until < :until OR paused_until > :expiry",
                {"until": self._now() + end - time.monotonic(), "seconds": seconds},
                None,
                end,
            )
        except _OutageError:
            return

    def _wait_for_slot(self, interval: float, cancel: threading.Event | None) -> None:
        self._introduce(cancel)
        while True:
            item = self._book(interval, cancel)
            wait = item["next_slot"] - interval - self._now()
            if not self._pause_left(item):
                sleep(wait, cancel)
                if wait > _RECHECK_AFTER:
                    item = self._read(cancel)
            if not (pause := self._pause_left(item)):
                return
            sleep(pause, cancel)

    def _introduce(self, cancel: threading.Event | None, give_up: float | None = None) -> None:
        """Read before the first write, which a wrong clock would otherwise date."""
        if self._next_slot is None:
            self._next_slot = self._read(cancel, give_up).get("next_slot", 0.0)

    def _book(self, interval: float, cancel: threading.Event | None) -> Item:
        """Take the next slot. What we last saw says whether there is a queue, so one call nearly always does."""
        while True:
            raise_if_cancelled(cancel)
            now = self._now()
            window = {"now": now, "horizon": now + max(_LONGEST_QUEUE * interval, 10)}
            if now <= (self._next_slot or 0) <= window["horizon"]:
                change, condition = "next_slot + :step", "next_slot BETWEEN :now AND :horizon"
                step = interval
            else:
                change, condition = (
                    ":step",
                    "attribute_not_exists(next_slot) OR next_slot < :now OR next_slot > :horizon",
                )
                step = now + interval
            expression = f"SET next_slot = {change}, expires_at = :expiry"
            won, item = self._update(expression, condition, window | {"step": step}, cancel)
            self._next_slot = item.get("next_slot", 0.0)
            if won:
                return item

    def _pause_left(self, item: Item) -> float:
        left = item.get("paused_until", 0.0) - self._now()
        # More than the pause's whole length can be left only by a wrong clock.
        return left if 0 < left <= item.get("paused_for", 0.0) + 4 * _CLOCK_SLACK else 0.0

    def _read(self, cancel: threading.Event | None, give_up: float | None = None) -> Item:
        return _numbers(self._call("get_item", {"ConsistentRead": True}, cancel, give_up).get("Item", {}))

    def _update(
        self,
        expression: str,
        condition: str,
        values: Item,
        cancel: threading.Event | None,
        give_up: float | None = None,
    ) -> tuple[bool, Item]:
        """Whether the condition held, and the item as it now is."""
        numbers = {f":{name}": {"N": f"{value:.6f}"} for name, value in values.items()}
        arguments = {
            "UpdateExpression": expression,
            "ConditionExpression": condition,
            "ExpressionAttributeValues": numbers | {":expiry": {"N": str(int(self._now()) + _IDLE_LIFE)}},
            "ReturnValues": "ALL_NEW",
            "ReturnValuesOnConditionCheckFailure": "ALL_OLD",
        }
        reply = self._call("update_item", arguments, cancel, give_up)
        if "Error" not in reply:
            return True, _numbers(reply["Attributes"])
        # Older stand-ins for DynamoDB do not return the item that failed the condition.
        return False, _numbers(reply["Item"]) if "Item" in reply else self._read(cancel, give_up)

    def _call(
        self, operation: str, arguments: Mapping[str, Any], cancel: threading.Event | None, give_up: float | None
    ) -> Mapping[str, Any]:
        """DynamoDB's reply, which may be a failed condition. Raises _OutageError when there is none to be had."""
        from botocore.exceptions import BotoCoreError, ClientError

        for tried in count():
            if time.monotonic() < self._retry_at or (tried and give_up and time.monotonic() > give_up):
                break
            reply: Mapping[str, Any]
            try:
                call = getattr(self._client, operation)
                sent = time.time()
                reply = call(TableName=self.table, Key={"throttle_key": {"S": self.key}}, **arguments)
            except ClientError as error:
                reply = error.response
                if (code := reply.get("Error", {}).get("Code")) != "ConditionalCheckFailedException":
                    self._count(None if code in _THROTTLED else error)
                    sleep(_backoff(tried) if code in _THROTTLED else _backoff(0), cancel)
                    continue
            except (BotoCoreError, ValueError) as error:
                self._count(error)
                sleep(_backoff(0), cancel)
                continue
            self._count(None)
            self._check_clock(reply, sent)
            return reply
        raise _OutageError

    def _count(self, error: Exception | None) -> None:
        with self._counting:
            if error is None and self._errors >= _ERRORS_IN_AN_OUTAGE:
                log.info("DynamoDB answers again; the throttle %r is shared once more.", self.key)
            self._errors = self._errors + 1 if error else 0
            if self._errors >= _ERRORS_IN_AN_OUTAGE:
                self._retry_at = time.monotonic() + self._retry_interval
            if self._errors == _ERRORS_IN_AN_OUTAGE:
                log.warning(
                    "The throttle %r paces this process alone until the DynamoDB table %r answers again: %s",
                    self.key,
                    self.table,
                    error,
                )

    def _check_clock(self, reply: Mapping[str, Any], sent: float) -> None:
        """Adopt DynamoDB's time if ours is plainly wrong. Its Date header tells whole seconds only."""
        if date := reply.get("ResponseMetadata", {}).get("HTTPHeaders", {}).get("date"):
            # A front end may add its Date to the server's own.
            theirs = parsedate_to_datetime(date[:29]).timestamp()
            least, most = theirs - time.time(), theirs + 1 - sent
            if not least - _CLOCK_SLACK <= self._skew <= most + _CLOCK_SLACK:
                self._skew = (least + most) / 2

    def _now(self) -> float:
        return time.time() + self._skew

    @cached_property
    def _client(self) -> Any:
        import boto3
        from botocore.config import Config

        # boto3's own retries would hide an outage for minutes, and could book a slot twice.
        config = Config(connect_timeout=2, read_timeout=3, retries={"total_max_attempts": 1})
        session = boto3.Session(region_name=self._region)
        region = session.region_name or ("us-east-1" if self._endpoint else None)
        return session.client("dynamodb", region_name=region, endpoint_url=self._endpoint, config=config)


def _backoff(tried: int) -> float:
    return min(0.05 * 2.0 ** min(tried, 10), 20) * random.uniform(1, 1.25)


def _numbers(item: Mapping[str, Mapping[str, str]]) -> Item:
    return {name: float(value["N"]) for name, value in item.items() if "N" in value}


class KeyedThrottle(Throttle):
    """A named pool. Makers declare these on import, so where the pool lives is settled only when it is used."""

    def __init__(self, key: str, min_interval: float, local_min_interval: float, meter: RequestMeter | None) -> None:
        super().__init__(min_interval, meter=meter)
        if not isinstance(key, str) or not key.strip():
            raise DeclarationError(f"A throttle's key must be a name such as 'gm/inventory', not {key!r}.")
        self.key = key
        self.local_min_interval = checked_seconds("local_min_interval", local_min_interval)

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

    Otherwise the pool is this process, and AWS is never touched.

    Args:
        key: The pool's name, such as "gm/inventory".
        min_interval: The seconds between two requests of the pool.
        local_min_interval: The seconds between requests while this process is paced alone. By default, `min_interval`.
        meter: Counts the requests and their waits.
    """
    return KeyedThrottle(key, min_interval, min_interval if local_min_interval is None else local_min_interval, meter)


def _table() -> str:
    return os.getenv("DISTRIBUTED_THROTTLE_TABLE", "").strip()


@cache
def _local_pool(key: str) -> LocalBackend:
    return LocalBackend()


@cache
def _shared_pool(table: str, key: str, region: str | None, endpoint: str | None, local: float) -> ThrottleBackend:
    return DynamoThrottleBackend(table, key, region=region, endpoint=endpoint, local_min_interval=local)
