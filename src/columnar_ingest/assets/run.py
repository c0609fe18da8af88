"""One day of one pipeline, through Dagster, in this process, and what it came to."""

from datetime import UTC, date, datetime

import dagster as dg

from columnar_ingest.assets.deployment import IN_USE, Deployment, OnProgress, asset_key
from columnar_ingest.assets.instance import dagster_home, explained, open_instance
from columnar_ingest.assets.sensor import STORE_TAG, as_asset_check
from columnar_ingest.errors import OUT_OF_MEMORY
from columnar_ingest.pipeline.outcome import AssetOutcome, RunReport
from columnar_ingest.pipeline.pipeline import Pipeline
from columnar_ingest.pipeline.stages import Stages
from columnar_ingest.store.blobs import Location
from columnar_ingest.store.layout import Day, as_day
from columnar_ingest.store.partitions import Partitions
from columnar_ingest.verdict import Verdict

_QUIET = {"console": {"config": {"log_level": "CRITICAL"}}}


def materialize(
    pipeline: Pipeline,
    *,
    day: Day | None = None,
    store: Location | None = None,
    from_raw: bool = False,
    refetch: bool = False,
    origin: str | None = None,
    on_progress: OnProgress = lambda *_: None,
) -> RunReport:
    """What `columnar-ingest run` does. A step that fails is in the report; a run that cannot start raises.

    Args:
        pipeline: The pipeline to run.
        day: By default today, in the pipeline's zone. A past day needs `from_raw`.
        store: A folder or `s3://bucket/prefix`; by default that of `COLUMNAR_INGEST_STORE`, or else `./data`.
        from_raw: Rebuild from the stored responses, with no network.
        refetch: Ask for everything again. The earlier raw stays if the new is worse.
        origin: Send the requests to this scheme, host and port.
        on_progress: Is given an asset's key and None when work on it begins, and the counts so far as a fetch goes on.
    """
    # The clock is read once, since midnight may pass before Dagster records the run's start.
    partitions, now = Partitions(store), datetime.now(UTC)
    chosen = pipeline.today(now) if day is None else as_day(day)
    Stages(pipeline, partitions, chosen).require_runnable(now, from_raw=from_raw, refetch=refetch, origin=origin)
    deployment = Deployment(pipeline, on_progress, now)
    job = deployment.definitions(partitions.location, None).resolve_job_def(deployment.name)
    fetch = {"config": {"from_raw": from_raw, "refetch": refetch, "origin": origin}}
    steps = {asset_key(pipeline.raw_key(source)).to_python_identifier(): fetch for source in pipeline.sources}
    home = dagster_home(partitions)
    with explained(home), open_instance(home) as instance:
        result = job.execute_in_process(
            {"ops": steps, "loggers": _QUIET},
            instance,
            chosen.isoformat(),
            raise_on_error=False,
            tags={STORE_TAG: partitions.location},
        )
    return _report(pipeline, chosen, result)


def _report(pipeline: Pipeline, day: date, result: dg.ExecuteInProcessResult) -> RunReport:
    made = {}
    for event in result.get_asset_materialization_events():
        asset = event.step_materialization_data.materialization
        if IN_USE in asset.metadata:
            continue
        rows, verdict = (asset.metadata[name].value for name in ("dagster/row_count", "completeness"))
        made[asset.asset_key.to_user_string()] = AssetOutcome(int(str(rows)), Verdict(str(verdict)))
    keys = {asset_key(key).to_python_identifier(): key for key in pipeline.keys}
    failures = {
        keys.get(event.step_key or "", event.step_key or ""): _message(event)
        for event in result.get_step_failure_events()
    }
    return RunReport(
        day=day,
        assets={key: made[key] for key in pipeline.keys if key in made},
        checks=[as_asset_check(one) for one in result.get_asset_check_evaluations() if IN_USE not in one.metadata],
        errors={key: message for key, message in failures.items() if message},
        unwritten=[key for key in pipeline.keys_on(day) if key not in made],
    )


def _message(event: dg.DagsterEvent) -> str | None:
    """Why a step failed; None for a blocking check, whose result says it better."""
    error = event.step_failure_data.error
    if error is None:
        return "The step failed."
    if error.cls_name == "DagsterAssetCheckFailedError":
        return None
    while error.cause and (error.cls_name or "").startswith("Dagster"):
        error = error.cause
    name, _, message = error.message.strip().partition(": ")
    if error.cls_name == "Failure" or name.startswith("columnar_ingest."):
        return message
    if (error.cls_name or "").endswith("MemoryError"):
        return f"{OUT_OF_MEMORY} lower the source's page size, concurrency or Limits(body=), or POLARS_MAX_THREADS."
    if error.cls_name == "DagsterExecutionInterruptedError":
        return "Interrupted. What had finished is kept; run again to go on."
    return "\n".join([error.message.strip(), *(frame.rstrip() for frame in error.stack[-1:])])
