"""Wall-clock times of calls, for `plait bench` and the benchmarks."""

import time
from collections.abc import Callable


def time_call(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def time_block(function: Callable[[], object], seconds: float) -> list[float]:
    """The duration of each call for about `seconds`, after one that warms caches and threads."""
    function()
    durations: list[float] = []
    deadline = time.perf_counter() + seconds
    while not durations or time.perf_counter() < deadline:
        durations.append(time_call(function))
    return durations
