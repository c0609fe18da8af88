"""Telling the webhook when a flow turns failed, held, short or stale, and when it recovers.

A flow's row has the state that was last announced. The statement that changes it also queues the post, so two workers
cannot both queue one, and a post stays queued until the webhook has accepted it.
"""

import logging
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import UUID

from columnar_ingest import webhook
from columnar_ingest.catalog.database import Database
from columnar_ingest.catalog.registry import DataFlow
from columnar_ingest.catalog.settings import Settings
from columnar_ingest.catalog.tasks import is_stopping
from columnar_ingest.catalog.timeline import storable
from columnar_ingest.errors import IngestError

log = logging.getLogger(__name__)

State = Literal["ok", "failed", "held", "short", "stale"]

POST_TIMEOUT = 10.0

# Loading a stored snapshot again makes no flow fresh, and does not show that the shop answers.
_TURN = """
WITH turned AS (
    UPDATE catalog.data_flow SET announced = %(state)s WHERE id = %(flow)s AND announced <> %(state)s
    AND retired_at IS NULL AND NOT (announced IN ('stale', 'failed') AND %(state)s = 'ok' AND %(replayed)s) RETURNING id
), queued AS (
    INSERT INTO catalog.alert (data_flow_id, flow_execution_id, state, message)
    SELECT id, %(run)s, %(state)s, %(message)s FROM turned
)
SELECT EXISTS (SELECT FROM turned) OR EXISTS (SELECT FROM catalog.alert WHERE data_flow_id = %(flow)s) AS due
"""
# A flow that is known to be in trouble is not also called stale: the two would take turns, hour after hour.
_TURN_STALE = """
WITH idle AS (
    UPDATE catalog.data_flow SET idle_at = %(now)s
    WHERE id IN (SELECT id FROM catalog.data_flow WHERE id = ANY(%(idle)s) FOR NO KEY UPDATE SKIP LOCKED)
), turned AS (
    UPDATE catalog.data_flow SET announced = 'stale' WHERE id IN (
        SELECT id FROM catalog.data_flow WHERE id = ANY(%(scheduled)s) AND announced = 'ok'
        AND greatest(coalesce(synced_at, created_at), idle_at) < %(before)s FOR NO KEY UPDATE SKIP LOCKED
    ) RETURNING id, synced_at
)
INSERT INTO catalog.alert (data_flow_id, state, message)
SELECT id, 'stale', coalesce(
    'Its data is from ' || to_char(synced_at AT TIME ZONE 'UTC', 'YYYY-MM-DD HH24:MI') || ' UTC.',
    'It has never been loaded.'
) FROM turned
"""
# Of each flow the oldest, so that a recovery never overtakes its failure. The claim of a killed sender runs out.
_CLAIM = """
UPDATE catalog.alert a SET claimed_until = now() + interval '1 minute'
FROM catalog.data_flow f JOIN catalog.merchant m ON m.id = f.merchant_id
WHERE f.id = a.data_flow_id AND a.id = (
    SELECT id FROM catalog.alert one
    WHERE data_flow_id = coalesce(%s, data_flow_id) AND claimed_until <= now()
    AND NOT EXISTS (SELECT FROM catalog.alert WHERE data_flow_id = one.data_flow_id AND id < one.id)
    ORDER BY claimed_until, id LIMIT 1 FOR UPDATE SKIP LOCKED
)
RETURNING a.id, a.flow_execution_id, a.state, a.message, a.created_at, f.name AS flow, m.name AS merchant
"""
_FORGET_OLD = """
DELETE FROM catalog.alert one WHERE created_at < now() - interval '7 days'
AND EXISTS (SELECT FROM catalog.alert WHERE data_flow_id = one.data_flow_id AND id > one.id)
"""


class Alerts:
    """For settings with a webhook. Its methods block, and log their failures in place of raising them."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._query, self._settings = database.query, settings
        self._url = settings.webhook_url.get_secret_value() if settings.webhook_url else ""

    def after_run(self, flow: DataFlow, run: UUID, state: State, message: str, *, replayed: bool = False) -> None:
        """Post `state` if it is news, after whatever earlier posts of this flow are due. `replayed`: from raw."""
        values = {"flow": flow.id, "run": run, "state": state, "message": storable(message), "replayed": replayed}
        with _logged():
            if self._query(_TURN, values)[0]["due"]:
                self._post_due(flow.id)

    def after_round(self, flows: Sequence[DataFlow], invalid: dict[str, str]) -> None:
        """For the scheduler: find the flows that are stale, or `invalid` for some reason, and post all that is due."""
        scheduled = [flow.id for flow in flows if not flow.unscheduled_because]
        idle = [flow.id for flow in flows if flow.unscheduled_because]
        with _logged():
            for flow in flows:
                if problem := invalid.get(flow.name):
                    failure = {"state": "failed", "message": storable(problem), "run": None, "replayed": False}
                    self._query(_TURN, {"flow": flow.id, **failure})
            now = datetime.now(UTC)
            before = self._settings.stale_before(now)
            self._query(_TURN_STALE, {"scheduled": scheduled, "idle": idle, "now": now, "before": before})
            self._query(_FORGET_OLD)
            self._post_due(None)

    def _post_due(self, flow_id: int | None) -> None:
        while not is_stopping() and (claimed := self._query(_CLAIM, [flow_id])):
            [alert] = claimed
            try:
                webhook.post(self._url, _text(alert), _fields(alert), timeout=POST_TIMEOUT)
            except webhook.WebhookError:
                self._query("UPDATE catalog.alert SET claimed_until = now() WHERE id = %s", [alert["id"]])
                raise
            self._query("DELETE FROM catalog.alert WHERE id = %s", [alert["id"]])


@contextmanager
def _logged() -> Iterator[None]:
    try:
        yield
    except IngestError as error:
        log.warning("%s The alert is left to the flow's next run or the scheduler's next round.", error)


def _text(alert: dict[str, Any]) -> str:
    name, state = alert["flow"], alert["state"]
    if state == "ok":
        return f"Flow {name} has recovered: {alert['message']}"
    turned = "has failed" if state == "failed" else f"is {state}"
    return f"Flow {name} {turned}: {alert['message']}\nSee: columnar-ingest flow diagnose {shlex.quote(name)}"


def _fields(alert: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: alert[name] for name in ("id", "flow", "merchant", "message")},
        "status": "recovered" if alert["state"] == "ok" else alert["state"],
        "flow_execution_id": alert["flow_execution_id"] and str(alert["flow_execution_id"]),
        "at": alert["created_at"].astimezone(UTC).isoformat(),
    }
