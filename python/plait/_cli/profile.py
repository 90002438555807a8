"""`plait bench --profile`: each kernel's time, against what this machine can do at best."""

import time
from functools import cache

import numpy as np

from plait._cli.terminal import print_table, say
from plait._cli.timing import time_block
from plait._comparison import Arrays
from plait._formats import format_seconds
from plait._module import Module

_SECONDS = 2.0
_MIN_RUNS = 5
_COPY_SECONDS = 0.03
# A smaller copy would measure the call. A larger one is in no cache anyway.
_COPY_BYTES = (1 << 16, 1 << 28)


def profile(module: Module, inputs: Arrays) -> None:
    compiled = module._compiled
    arrays = tuple(inputs[port.name] for port in module.inputs)
    probes = compiled.peak(False), compiled.peak(True)
    runs: list[list[float]] = []
    peaks = []
    deadline = time.perf_counter() + _SECONDS
    while len(runs) < _MIN_RUNS or time.perf_counter() < deadline:
        peaks.append([probe.measure() for probe in probes])  # In turn, since the clock drifts.
        compiled.run(arrays)  # Wakes the threads.
        runs.append(compiled.time_kernels(arrays))
    seconds = np.median(runs, axis=0)
    float_peak, integer_peak = np.median(peaks, axis=0) * module.threads

    rows: list[tuple[object, ...]] = []
    for kernel, duration, (float_macs, integer_macs, size) in zip(
        module.report["kernels"], seconds, compiled.work(), strict=True
    ):
        computing = float_macs / float_peak + integer_macs / integer_peak
        moving = size / _copy_rate(1 << (size // module.threads).bit_length()) / module.threads
        if computing > moving:
            unit = "GOP/s" if integer_macs > float_macs else "GFLOP/s"
            rate = f"{2 * (float_macs + integer_macs) / duration / 1e9:.1f} {unit}"
        else:
            rate = f"{size / duration / 1e9:.1f} GB/s"
        rows.append(
            (
                len(rows),
                format_seconds(duration),
                f"{duration / seconds.sum():.1%}",
                rate,
                f"{max(computing, moving) / duration:.0%}",
                kernel["name"],
                ", ".join(kernel["ops"]),
            )
        )
    say("")
    print_table([">#", ">time", ">of run", ">rate", ">of limit", "kernel", "operators"], rows)
    say("")
    say(
        f"limits   {2 * float_peak / 1e9:.0f} GFLOP/s, {2 * integer_peak / 1e9:.0f} GOP/s on "
        "integers, or the rate of memcpy on as many bytes, whichever binds"
    )


@cache
def _copy_rate(size: int) -> float:
    """The bytes read and written in a second by one thread that works in `size` of them."""
    source = np.ones(np.clip(size, *_COPY_BYTES) // 2, np.uint8)
    target = np.empty_like(source)
    durations = time_block(lambda: np.copyto(target, source), _COPY_SECONDS)
    return 2 * source.nbytes / float(np.median(durations))
