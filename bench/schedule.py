"""The matmul that docs/schedules.md schedules by hand, against the automatic schedule."""

import re
from pathlib import Path

import numpy as np

import plait
from buffers import aligned_array
from markdown import print_markdown
from plait import te
from plait._formats import format_seconds
from timing import alternate

PAGE = Path(__file__).resolve().parents[1] / "docs" / "schedules.md"
SIDE = 512


def documented_steps() -> str:
    """Read from the page, so that what is timed cannot differ from what is shown."""
    (steps,) = re.findall(r'^by_hand = """(.*?)"""', PAGE.read_text(), re.DOTALL | re.MULTILINE)
    return str(steps)


def _row(cpu: str, threads: int, rounds: int) -> list[str]:
    a, b = (te.placeholder((SIDE, SIDE), "float32", name) for name in "ab")
    graph = plait.Graph([a, b], {"y": a @ b})
    inputs = {name: aligned_array((SIDE, SIDE), np.float32) for name in "ab"}
    outputs = [aligned_array((SIDE, SIDE), np.float32) for _ in range(2)]
    by_hand, automatic = (
        plait.compile(graph, cpu=cpu, threads=threads, schedule=steps).bind(inputs, {"y": y})
        for steps, y in zip([documented_steps(), None], outputs, strict=True)
    )
    result = alternate("schedule", by_hand.run, automatic.run, rounds)
    # The inputs are small whole numbers, so the order of a sum does not matter.
    if not np.array_equal(outputs[0], outputs[1]):
        raise RuntimeError("the two schedules gave different results")
    times = map(format_seconds, (result.seconds, result.peer_seconds))
    return [str(threads), *times, result.speed()]


def schedule(cpu: str, thread_counts: list[int], rounds: int) -> None:
    print(f"A {SIDE}x{SIDE}x{SIDE} float32 matmul scheduled by hand, cpu: {cpu}\n")
    print_markdown(
        [">threads", ">by hand", ">automatic", ">speed (quartiles)"],
        [_row(cpu, threads, rounds) for threads in thread_counts],
    )
