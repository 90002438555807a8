"""What each pass is worth to one model: `plait bench --ablate`."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

from plait._cli.job import Job
from plait._cli.terminal import print_table, progress_bar, say
from plait._cli.timing import time_block, time_call
from plait._comparison import Arrays
from plait._compile import passes
from plait._formats import format_bytes, format_seconds
from plait._module import Module

_BUDGET_SECONDS = 1.0  # For each variant.
_TURN_SECONDS = 0.02


def ablate(job: Job, baseline: Module, inputs: Arrays, seconds: float) -> None:
    """Prints a row for `baseline`, which takes `seconds`, and for each pass that changes it."""
    rows = [_row("(none)", baseline, seconds, 1)]
    idle = []
    program = baseline.source("tir")
    names = [name for name in passes() if name not in job.disabled]
    with progress_bar(animated=False) as bar:
        task = bar.add_task("", total=len(names))
        for done, name in enumerate(names):
            bar.update(task, description=f"Without {name}", completed=done, refresh=True)
            variant = job.compile_without(name)
            if variant.source("tir") == program:
                idle.append(name)
                continue
            timing = _time_against(partial(variant.run, inputs), partial(baseline.run, inputs))
            rows.append(_row(name, variant, *timing))
    print()
    print_table(["pass left out", ">time", ">ratio", ">copied", ">kernels", ">arena"], rows)
    if idle:
        print()
        say(f"The program is the same without any one of: {', '.join(idle)}")


def _row(label: str, module: Module, seconds: float, ratio: float) -> list[object]:
    report = module.report
    return [
        label,
        format_seconds(seconds),
        f"{ratio:.2f}x",
        format_bytes(report["copied_bytes"]),
        len(report["kernels"]),
        format_bytes(report["arena_bytes"]),
    ]


def _time_against(
    variant: Callable[[], object], baseline: Callable[[], object]
) -> tuple[float, float]:
    """The variant's time, and its ratio to the baseline's. They take turns, so drift cancels."""

    def turn(function: Callable[[], object]) -> float:
        return median(time_block(function, _TURN_SECONDS))

    deadline = time.perf_counter() + _BUDGET_SECONDS
    # A turn is at least two runs. A variant too slow for that is timed by its first alone.
    first = time_call(variant)
    pairs = []
    while time.perf_counter() + 2 * first < deadline:
        pairs.append((turn(variant), turn(baseline)))
    pairs = pairs or [(first, turn(baseline))]
    return median(own for own, _ in pairs), median(own / base for own, base in pairs)
