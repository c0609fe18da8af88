"""A sensor that posts failed checks to a webhook. Dagster's own failure sensors do not fire for WARN checks."""

import json
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from columnar_ingest.pipeline.alerts import Failure, mark_of, post_failures
from columnar_ingest.pipeline.checks import AssetCheck
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.webhook import WEBHOOK_SETTING, WebhookError

# On a run of the command line, whose store need not be that of the definitions.
STORE_TAG = "columnar_ingest/store"
_FIRST_LOOK_BACK = 24 * 3600
# Runs are read again for this long, since their times come from other machines' clocks.
_CLOCK_SLACK = 600
_REMEMBERED = 5000
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def failed_checks_sensor(pipeline: str, name: str, store: Location | None) -> dg.SensorDefinition:
    @dg.sensor(
        name=name,
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Posts each failed check of {pipeline} once to ${WEBHOOK_SETTING}.",
    )
    def failed_checks(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        url, now = os.environ.get(WEBHOOK_SETTING), time.time()
        if not url:
            return dg.SkipReason(f"{WEBHOOK_SETTING} is not set.")
        cursor = json.loads(context.cursor or "{}")
        after, posted = cursor.get("after", now - _FIRST_LOOK_BACK), cursor.get("posted", [])
        found = {mark_of(one): (its, one) for its, one in _failures(context.instance, pipeline, after - _CLOCK_SLACK)}
        new = {mark: one for mark, one in found.items() if mark not in posted}
        outcomes = [
            _post(url, pipeline, [one for its, one in new.values() if (its or store) == location], location)
            for location in dict.fromkeys(its or store for its, _ in new.values())
        ]
        # A command that is posting some of them may yet fail to, so those are looked at again.
        if not any(is_pending for _, is_pending in outcomes):
            remembered = [*posted, *new][-max(_REMEMBERED, len(found)) :]
            context.update_cursor(json.dumps({"after": now, "posted": remembered}))
        return dg.SkipReason(f"Posted {sum(count for count, _ in outcomes)} failed checks.")

    return failed_checks


def as_asset_check(evaluation: dg.AssetCheckEvaluation) -> AssetCheck:
    return AssetCheck(
        asset=evaluation.asset_key.to_user_string(),
        name=evaluation.check_name,
        passed=evaluation.passed,
        severity=evaluation.severity.value,
        summary=evaluation.description or "",
        metadata={name: value.value for name, value in evaluation.metadata.items()},
    )


def _failures(instance: dg.DagsterInstance, pipeline: str, after: float) -> Iterator[tuple[str | None, Failure]]:
    """Each failure, with the store that its run names."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_ENDED, updated_after=datetime.fromtimestamp(after, UTC))):
        for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION):
            evaluation = entry.get_dagster_event().asset_check_evaluation_data
            check = as_asset_check(evaluation)
            if not check.passed and check.asset.startswith(f"{pipeline}/"):
                yield run.tags.get(STORE_TAG), (evaluation.partition or "", check)


def _post(url: str, pipeline: str, failures: list[Failure], store: Location | None) -> tuple[int, bool]:
    """If this raises, the next tick tries again."""
    try:
        return post_failures(url, pipeline, failures, Partitions(store))
    except WebhookError as error:
        failure = dg.Failure(str(error))
    raise failure
