"""A day of runs that are killed, interrupted, doubled and starved of disk, and then one clean run."""

import signal
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import wait

from chaos.bucket import Bucket
from chaos.children import Child
from chaos.daily.child import Run
from chaos.daily.maker import Habits, Maker
from chaos.daily.reader import Reader
from chaos.daily.scans import run_scans
from chaos.disk import Disk, tells_of_full_disk
from chaos.trial import PATIENCE, Invariant, Trial
from chaos.weather import cut_reads, roll_weather, silence

# About as many as a run takes.
_STEPS, _STEPS_ON_S3 = 330, 200


@dataclass(frozen=True)
class _Blow:
    """It falls at the run's chosen step, or `lag` seconds after it, which may be inside Arrow or Polars."""

    kind: str
    lag: float
    room: int


def run_on_s3(trial: Trial, disk: Disk) -> None:
    with Bucket(mirror=disk.store) as bucket:
        cut_reads(bucket, trial)
        run_daily(trial, disk, bucket=bucket)
        run_scans(trial, bucket, disk.store)


def run_daily(trial: Trial, disk: Disk, *, through_command: bool = False, bucket: Bucket | None = None) -> None:
    random = trial.random("daily")
    habits = Habits.draw(random)
    trial.story.append(str(habits))
    file = trial.folder / "acme.py"
    file.write_text(f"from chaos.daily.maker import Habits, declare\n\npipeline = declare({habits!r})\n")
    with Maker(habits, random) as maker:
        reader = Reader(trial, disk.store, maker.truth)
        clean = Run(habits, bucket.store if bucket else str(disk.store), maker.url, file if through_command else None)
        for turn in range(random.randint(1, 2) if through_command or bucket else random.randint(2, 4)):
            roll_weather(maker, trial, turn)
            flag = random.choice([None, None, None, "--refetch", "--refetch", "--from-raw"]) if turn else None
            fault = "silence" if bucket else "fill"
            kind = random.choice(["kill", "kill", "kill", fault, fault, "interrupt", "rival", "rival", None])
            run = replace(
                clean, flag=flag, step=random.randint(1, _STEPS_ON_S3 if bucket else _STEPS) if kind else None
            )
            blow = _Blow(kind or "", random.choice([0, random.random() * 0.03]), random.choice([0, 4096, 20_000]))
            trial.story.append(f"  run {flag or ''}" + (f" with {blow} at step {run.step}" if kind else ""))
            _attend(trial, disk, bucket, maker, reader, run, blow)
        maker.heal()
        trial.story.append("the clean run")
        last = _attend(trial, disk, bucket, maker, reader, clean, None)
        Invariant.CONVERGES.require(last.exit_code == 0, f"the clean run failed: {last.said[-600:]}")
        reader.require_clean()


def _attend(
    trial: Trial, disk: Disk, bucket: Bucket | None, maker: Maker, reader: Reader, run: Run, blow: _Blow | None
) -> Child:
    """Keep reading until the run has ended, and strike when it says that the time has come."""
    deadline = time.monotonic() + PATIENCE
    env, where, silenced = (bucket.env, " on S3", None) if bucket else ({}, "", None)
    with ExitStack() as stack:
        stack.callback(disk.free)
        child = stack.enter_context(closing(Child(trial, run, env)))
        children, struck = [child], None

        def read_until_ended(awaited: Child) -> None:
            while not awaited.ended(0.01):
                reader.look()
                Invariant.CONVERGES.require(time.monotonic() < deadline, "a run hangs")

        while not wait([child.line], 0.01) and time.monotonic() < deadline:
            reader.look()
        with suppress(EOFError):
            struck = child.line.recv() if child.line.poll() else None
        if blow and struck:
            trial.story.append(f"    at {struck}")
            reader.look()
            if blow.lag:
                child.line.send(None)
                time.sleep(blow.lag)
            if blow.kind == "fill":
                disk.fill(blow.room, [child.pid])
            elif bucket and blow.kind == "silence":
                silenced = bucket.inject(silence)
            elif blow.kind == "rival":  # in better weather, so that the two have different things to store
                maker.heal()
                children.append(stack.enter_context(closing(Child(trial, replace(run, flag=None, step=None), env))))
                trial.landed[f"runs overtaken by another{where}"] += not child.ended()
                if not blow.lag:  # it may be waiting for a lock that the first one holds
                    children[-1].ended(5)
            else:
                child.send(signal.SIGKILL if blow.kind == "kill" else signal.SIGINT)
            with suppress(OSError):
                child.line.send(None)
        for one in children:
            read_until_ended(one)
    if silenced:
        trial.landed["silent connections to S3"] += silenced.hits
    trial.landed[f"runs killed{where}"] += child.exit_code == -signal.SIGKILL
    trial.landed["runs that met a full disk"] += tells_of_full_disk(child.said)
    if blow and blow.kind == "interrupt":
        trial.landed[f"runs interrupted{where}"] += "Interrupt" in child.said
    else:
        for one in children:
            explained = "Traceback" not in one.said and one.exit_code in (0, 1, -signal.SIGKILL)
            Invariant.EXPLAINED.require(explained, f"exit {one.exit_code}: {one.said[-600:]}")
    reader.look_at_rest()
    return child
