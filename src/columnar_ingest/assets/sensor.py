"""A sensor that posts failed checks to a webhook. Dagster's own failure sensors do not fire for WARN checks."""

import hashlib
import json
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime

import dagster as dg

from columnar_ingest.pipeline.checks import AssetCheck, urgency
from columnar_ingest.webhook import WEBHOOK_SETTING, WebhookError, post

_FIRST_LOOK_BACK = 24 * 3600
# Runs are read again for this long, since their times come from other machines' clocks.
_CLOCK_SLACK = 600
_REMEMBERED = 5000
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]


def failed_checks_sensor(pipeline: str, name: str) -> dg.SensorDefinition:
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
        found = dict(_failures(context.instance, pipeline, after - _CLOCK_SLACK))
        new = {mark: failure for mark, failure in found.items() if mark not in posted}
        if new:
            _post(url, pipeline, sorted(new.values(), key=lambda one: urgency(one[1])))
        remembered = [*posted, *new][-max(_REMEMBERED, len(found)) :]
        context.update_cursor(json.dumps({"after": now, "posted": remembered}))
        return dg.SkipReason(f"Posted {len(new)} failed checks.")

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


def _failures(
    instance: dg.DagsterInstance, pipeline: str, after: float
) -> Iterator[tuple[str, tuple[str, AssetCheck]]]:
    """Each failure with its day, under a mark that is the same if a rerun finds just the same."""
    for run in instance.get_runs(dg.RunsFilter(statuses=_ENDED, updated_after=datetime.fromtimestamp(after, UTC))):
        for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_CHECK_EVALUATION):
            evaluation = entry.get_dagster_event().asset_check_evaluation_data
            check, day = as_asset_check(evaluation), evaluation.partition or ""
            if not check.passed and check.asset.startswith(f"{pipeline}/"):
                mark = hashlib.sha256(repr((check.asset, check.name, day, check.summary)).encode()).hexdigest()[:12]
                yield mark, (day, check)


def _post(url: str, pipeline: str, failures: list[tuple[str, AssetCheck]]) -> None:
    """If this raises, the next tick tries again."""
    lines = [f"{check.severity} {day} {check.asset} {check.name}: {check.summary}" for day, check in failures]
    text = "\n".join([f"{pipeline}: {len(failures)} failed checks", *lines])
    checks = [
        {"asset": one.asset, "day": day, "name": one.name, "severity": one.severity, "summary": one.summary}
        for day, one in failures
    ]
    try:
        return post(url, text, {"pipeline": pipeline, "checks": checks}, timeout=30)
    except WebhookError as error:
        failure = dg.Failure(str(error))
    raise failure
