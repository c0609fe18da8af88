"""`flow`: one merchant's source of products."""

import click

from columnar_ingest.cli.flow import inspect, manage, run

command = click.Group(
    "flow",
    help="Add, run and inspect product flows.",
    commands=[
        *(manage.add, manage.set_, manage.pause, manage.resume, manage.prune),
        *(run.run, run.approve, run.enqueue),
        *(inspect.list_, inspect.show, inspect.timeline, inspect.held, inspect.rejects, inspect.snapshots),
    ],
)
