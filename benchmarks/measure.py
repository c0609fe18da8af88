"""Time and peak memory of one piece of work, in a process of its own."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mb: float
    startup: float
    result: Any

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:,.0f} MB (start-up {self.startup:.2f} s)"


def measure(prepare: Callable[..., Callable[[], Any]], *arguments: Any) -> Measured:
    """`prepare(*arguments)` does the imports, which count as start-up, and returns the work that is timed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run, prepare, arguments, time.time()).result()


def interleaved(rounds: int, *arguments: Any, **contenders: Callable[..., Callable[[], Any]]) -> dict[str, Measured]:
    """Each contender's median over `rounds` taken in turn, so that a noisy minute hits them all."""
    runs = [{name: measure(prepare, *arguments) for name, prepare in contenders.items()} for _ in range(rounds)]
    return {
        name: Measured(
            median(run[name].seconds for run in runs),
            max(run[name].peak_mb for run in runs),
            median(run[name].startup for run in runs),
            runs[-1][name].result,
        )
        for name in contenders
    }


def _run(prepare: Callable[..., Callable[[], Any]], arguments: tuple, launched: float) -> Measured:
    work = prepare(*arguments)
    startup, began = time.time() - launched, time.perf_counter()
    result = work()
    return Measured(time.perf_counter() - began, _peak_mb(), startup, result)


def _peak_mb() -> float:
    if sys.platform == "linux":  # there, ru_maxrss starts from the parent's
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
