"""The rows that sizes, decode and quantized print: Plait's figure, another's, and a verdict."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeAlias

import jobs
from markdown import print_markdown
from plait._formats import format_bytes, format_seconds
from timing import Comparison


class Figure(NamedTuple):
    label: str
    ours: str
    theirs: str = ""
    result: str = ""
    is_wrong: bool = False


# Takes the number of rounds.
Benchmark: TypeAlias = Callable[[int], Iterator[Figure]]


class ColdRun(NamedTuple):
    first_seconds: float
    peak_bytes: int


def cold_run(job: str, runtime: str, path: Path) -> ColdRun:
    """In a new process. The time includes starting it, since all share the monotonic clock."""
    start = time.monotonic()
    printed = subprocess.check_output([sys.executable, jobs.__file__, job, runtime, path])
    first, peak = printed.split()
    return ColdRun(float(first) - start, int(peak))


def speed(label: str, times: Comparison) -> Figure:
    ours, theirs = map(format_seconds, (times.seconds, times.peer_seconds))
    return Figure(label, ours, theirs, times.speed())


def memory(label: str, ours: ColdRun, theirs: ColdRun) -> Figure:
    peaks = ours.peak_bytes, theirs.peak_bytes
    ratio = f"{peaks[0] / peaks[1]:.2f} times as much"
    return Figure(label, format_bytes(peaks[0]), format_bytes(peaks[1]), ratio)


def error(label: str, value: float, allowed: float) -> Figure:
    is_wrong = not value <= allowed
    result = f"{'over' if is_wrong else 'within'} {allowed:.0e}"
    return Figure(label, f"{value:.1e}", "", result, is_wrong)


def agreement(label: str, ours: int, theirs: int, are_same: bool) -> Figure:
    return Figure(label, str(ours), str(theirs), "the same" if are_same else "differ", not are_same)


def print_figures(benchmarks: Mapping[str, Benchmark], only: str | None, rounds: int) -> None:
    wrong = []
    for name, benchmark in benchmarks.items():
        if only in (None, name):
            figures = list(benchmark(rounds))
            headers = [name, ">Plait", ">other side", ">result"]
            print_markdown(headers, [(x.label, x.ours, x.theirs, x.result) for x in figures])
            wrong += [f"{name} ({figure.label})" for figure in figures if figure.is_wrong]
    if wrong:
        sys.exit(f"The results differ from ONNX Runtime's: {', '.join(wrong)}")
