"""The processes that run the product.

They are forked from a server that has imported it, which saves seconds each, and has never run Polars, whose threads
would not survive a fork.
"""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from unittest.mock import patch

from chaos.guards import GUARDS
from chaos.trial import PATIENCE, Invariant, Trial, ViolationError

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["chaos.preload"])
# Starting a process reaps the others, and two threads that reap one process lose its exit code.
_REAPING = threading.Lock()
# The product's waits for a silent server that are no setting, in seconds.
_SHORTENED = {"store.s3.TIMEOUT": 2, "worker.connection.COMMAND_TIMEOUT": 3, "catalog.tasks._LEFT_BEHIND_AFTER": 3}


class Child:
    """Runs `work(line)`, where `line` is the other end of `self.line`. `said` has its standard output and error."""

    def __init__(self, trial: Trial, work: Callable[[Connection], object], env: Mapping[str, str] = {}) -> None:
        self.line, theirs = _CONTEXT.Pipe()
        output, printed = _CONTEXT.Pipe(duplex=False)
        self.said = ""
        self._process = _CONTEXT.Process(target=_main, args=(work, theirs, printed, trial.without, env), daemon=True)
        with _REAPING, theirs, printed:
            self._process.start()
        self.pid = self._process.pid or 0
        self._listener = threading.Thread(target=self._listen, args=(output, trial))
        self._listener.start()

    def _listen(self, output: Connection, trial: Trial) -> None:
        with output, (trial.folder / f"{self.pid}.log").open("wb", buffering=0) as log:
            while chunk := os.read(output.fileno(), 1 << 16):
                log.write(chunk)
                self.said += chunk.decode(errors="replace")

    def ended(self, within: float = 0) -> bool:
        if not wait([self._process.sentinel], within):
            return False
        self._listener.join()
        return True

    @property
    def exit_code(self) -> int | None:
        with _REAPING:
            return self._process.exitcode

    def send(self, number: signal.Signals) -> None:
        if not self.ended():
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def close(self) -> None:
        self.send(signal.SIGKILL)
        self._listener.join()
        self.line.close()


def in_child(trial: Trial, *parts: Callable[[Trial], None]) -> None:
    """Run parts of a schedule that call the product themselves, and take over their story and their failure."""
    with closing(Child(trial, partial(_report, trial, parts))) as child:
        Invariant.BOUNDED.require(child.line.poll(3 * PATIENCE), f"a call does not return: {child.said[-600:]}")
        try:
            trial.story, trial.landed, failure = child.line.recv()
        except EOFError:
            child.ended(PATIENCE)
            raise ChildProcessError(child.said) from None
    if failure:
        raise failure


def _report(trial: Trial, parts: tuple[Callable[[Trial], None], ...], line: Connection) -> None:
    failure = None
    try:
        for part in parts:
            part(trial)
    except ViolationError as violation:
        failure = violation
    except Exception:
        failure = ViolationError(Invariant.EXPLAINED, traceback.format_exc())
    line.send((trial.story, trial.landed, failure))


def _main(
    work: Callable[[Connection], object],
    line: Connection,
    printed: Connection,
    without: str | None,
    env: Mapping[str, str],
) -> None:
    for descriptor in (1, 2):
        os.dup2(printed.fileno(), descriptor)
    os.environ.update(env)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=_die_with_the_harness, daemon=True).start()
    for name, seconds in _SHORTENED.items():
        patch(f"columnar_ingest.{name}", seconds).start()
    if without:
        GUARDS[without].switch_off()
    raise SystemExit(work(line))


def _die_with_the_harness() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
