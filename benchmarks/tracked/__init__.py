"""What asv tracks from commit to commit. `BENCH_SCALE` multiplies every size."""

import os


def scaled(size: int) -> int:
    return round(size * float(os.environ.get("BENCH_SCALE", "1")))


class Tracked:
    """A subclass's `_work` is measured for time and for peak memory, which includes what its `setup` holds."""

    timeout = 600
    number = 1
    repeat = 3
    rounds = 1
    warmup_time = 0

    def __init_subclass__(cls) -> None:
        if "_work" in vars(cls):
            cls.time_it = lambda self, *cached: self._work()
            cls.peakmem_it = lambda self, *cached: self._work()
