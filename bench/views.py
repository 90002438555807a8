"""What the view passes and the memory planner achieve on whole models."""

from functools import partial
from pathlib import Path

import plait
from plait._cli.job import random_inputs
from plait._formats import format_bytes, format_seconds
from timing import alternate

MODELS = ["ultraface", "fastestdet", "shufflenet_v2_x1_0", "densenet121", "resnet50"]
VIEW_PASSES = ["compose_views", "fold_concats", "alias_views"]
HEADERS = [
    "model",
    ">copied",
    ">copied, views off",
    ">arena",
    ">arena / live",
    ">time",
    ">time, views off",
    ">speed (quartiles)",
]


def compare_views(path: Path, threads: int, rounds: int) -> list[str]:
    graph = plait.load(path)
    on = plait.compile(graph, threads=threads)
    off = plait.compile(graph, threads=threads, disable=VIEW_PASSES)
    inputs = random_inputs(on)
    result = alternate(path.stem, partial(on.run, inputs), partial(off.run, inputs), rounds)
    arena = on.report["arena_bytes"]
    return [
        path.stem,
        *map(format_bytes, (on.report["copied_bytes"], off.report["copied_bytes"], arena)),
        f"{arena / on._compiled.peak_live_bytes():.3f}",
        *map(format_seconds, (result.seconds, result.peer_seconds)),
        result.speed(),
    ]
