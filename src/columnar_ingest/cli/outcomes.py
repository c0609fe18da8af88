"""The outcomes of days as programs get them: in `--json`, and at the webhook."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from columnar_ingest.pipeline.outcome import RunReport


def report_document(reports: Sequence["RunReport"]) -> dict[str, Any]:
    document: dict[str, Any] = {
        "day": reports[0].day,
        "assets": {key: asdict(one) for report in reports for key, one in report.assets.items()},
        "checks": [asdict(check) for report in reports for check in report.checks],
    }
    if errors := [f"{key}: {message}" for report in reports for key, message in report.errors.items()]:
        document["error"] = "\n".join(errors)
    return document


def post_failed_checks(reports: Sequence["RunReport"], store: str | None) -> None:
    """One post for each pipeline. A webhook that is down is warned of, and changes no exit code."""
    from columnar_ingest.pipeline.alerts import Failure, post_failures
    from columnar_ingest.store.partitions import Partitions
    from columnar_ingest.webhook import WEBHOOK_SETTING, WebhookError

    if not (url := os.environ.get(WEBHOOK_SETTING)):
        return
    failures: dict[str, list[Failure]] = {}
    for report in reports:
        for check in report.failed_checks:
            failures.setdefault(check.asset.rsplit("/", 2)[0], []).append((report.day.isoformat(), check))
    for pipeline, own in failures.items():
        try:
            post_failures(url, pipeline, own, Partitions(store))
        except WebhookError as error:
            click.echo(f"Warning: {error} The next run of that day tries again.", err=True)
