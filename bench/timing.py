"""Times two functions in turn, so that a drift in the machine's speed slows both alike."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median, quantiles

from plait._cli.terminal import progress_bar
from plait._cli.timing import time_block

BLOCK_SECONDS = 0.1
_QUIET_SECONDS = 0.02
_LONGEST_WAIT = 50


@dataclass
class Comparison:
    seconds: float
    peer_seconds: float
    # For each round, the peer's time over ours: above 1, we are faster.
    ratios: list[float]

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


def alternate(
    label: str, ours: Callable[[], object], peer: Callable[[], object], rounds: int
) -> Comparison:
    times: dict[Callable[[], object], list[float]] = {ours: [], peer: []}
    with progress_bar(animated=False) as bar:
        task = bar.add_task(label, total=rounds)
        for number in range(rounds):
            for function in (ours, peer) if number % 2 else (peer, ours):
                times[function].append(_turn(function))
            bar.update(task, advance=1, refresh=True)
    ratios = [theirs / mine for mine, theirs in zip(times[ours], times[peer], strict=True)]
    return Comparison(median(times[ours]), median(times[peer]), ratios)
