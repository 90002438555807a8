"""Times functions in turn, so that a drift in the machine's speed slows all alike."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from plait._cli.terminal import progress_bar
from plait._cli.timing import time_block, time_call

BLOCK_SECONDS = 0.1
_QUIET_SECONDS = 0.02
_LONGEST_WAIT = 50


@dataclass
class Comparison:
    seconds: float
    peer_seconds: float
    # For each round, the peer's time over ours: above 1, we are faster.
    ratios: list[float]

    def ratio(self) -> float:
        return median(self.ratios)

    def speed(self) -> str:
        low, middle, high = quantiles(self.ratios, n=4, method="inclusive")
        return f"{middle:.2f}x ({low:.2f}-{high:.2f})"


def _wait_until_idle() -> None:
    """A thread pool spins for a while after a run, and would take a core from the next turn."""
    for _ in range(_LONGEST_WAIT):
        before = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - before < _QUIET_SECONDS / 10:
            return
    raise RuntimeError("a thread pool never went idle, so the timings would be unfair")


def _turn(function: Callable[[], object]) -> float:
    _wait_until_idle()
    return median(time_block(function, BLOCK_SECONDS))


def take_turns(
    label: str, functions: Sequence[Callable[[], object]], rounds: int
) -> list[list[float]]:
    """Each function's time in each round. The order rotates, so that none is always first."""
    times: list[list[float]] = [[] for _ in functions]
    with progress_bar(animated=False) as bar:
        task = bar.add_task(label, total=rounds)
        for first in range(rounds):
            for turn in range(first, first + len(functions)):
                index = turn % len(functions)
                times[index].append(_turn(functions[index]))
            bar.update(task, advance=1, refresh=True)
    return times


def step_in_turn(functions: Sequence[Callable[[], object]], rounds: int) -> list[list[float]]:
    """The same with one call a turn, for work on one thread that is long or cannot be repeated."""
    times: list[list[float]] = [[] for _ in functions]
    for first in range(rounds):
        for turn in range(first, first + len(functions)):
            index = turn % len(functions)
            times[index].append(time_call(functions[index]))
    return times


def compare(ours: Sequence[float], peer: Sequence[float]) -> Comparison:
    ratios = [theirs / mine for mine, theirs in zip(ours, peer, strict=True)]
    return Comparison(median(ours), median(peer), ratios)


def alternate(
    label: str, ours: Callable[[], object], peer: Callable[[], object], rounds: int
) -> Comparison:
    return compare(*take_turns(label, [ours, peer], rounds))
