"""Models whose sizes change from call to call, or come from the data, each compiled once."""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import plait
import speech
from figures import Benchmark, Figure, agreement, cold_run, error, memory, print_figures, speed
from jobs import Arrays, Run, batches, load_peer, sentences
from models import MINILM_SHAPE, model_path
from plait._cli.timing import time_call
from plait._comparison import relative_error
from plait._formats import format_seconds, format_shape
from timing import alternate, compare, step_in_turn

# The first is the largest, and the module is compiled for it.
IMAGES = [(224, 224), (192, 160), (128, 128), (97, 131), (64, 64)]
_RUNS_OF_A_BATCH = 3


def _compile(path: Path, calls: Sequence[Arrays]) -> tuple[Run, Figure]:
    """Counts the whole of each call that finds no program to run."""
    start = time.perf_counter()
    module = plait.compile(path, threads=1)
    seconds, count, latest = time.perf_counter() - start, 0, None
    for inputs in calls:
        taken = time_call(partial(module.run, inputs))
        if module._compiled is not latest:
            seconds, count, latest = seconds + taken, count + 1, module._compiled
    label = f"compiling, for {len(calls)} shape{'s' * (len(calls) > 1)}"
    return module.run, Figure(label, format_seconds(seconds), "", f"programs: {count}")


def _speed(label: str, ours: Run, other: Run, inputs: Arrays, rounds: int) -> Figure:
    return speed(label, alternate(label, partial(ours, inputs), partial(other, inputs), rounds))


def _against_fixed(label: str, path: Path, ours: Run, inputs: Arrays, rounds: int) -> Figure:
    fixed = plait.compile(path, threads=1, shapes={name: x.shape for name, x in inputs.items()})
    return _speed(f"{label}, against Plait at that shape", ours, fixed.run, inputs, rounds)


def _worst_error(ours: Run, peer: Run, calls: Sequence[Arrays]) -> Figure:
    errors = [
        relative_error(*pair)
        for inputs in calls
        for pair in zip(ours(inputs).values(), peer(inputs).values(), strict=True)
    ]
    return error("largest relative error", max(errors), 1e-4)


def _minilm(rounds: int) -> Iterator[Figure]:
    path, calls = model_path("minilm_free"), batches()
    (ours, compiling), peer = _compile(path, calls), load_peer(path)
    yield compiling
    yield _worst_error(ours, peer, calls)
    turns = [step_in_turn([partial(ours, x), partial(peer, x)], _RUNS_OF_A_BATCH) for x in calls]
    mine, theirs = ([*map(median, side)] for side in zip(*turns, strict=True))
    totals = format_seconds(sum(mine)), format_seconds(sum(theirs))
    yield Figure("all batches", *totals, f"{sum(theirs) / sum(mine):.2f}x")
    yield speed("the median batch", compare(mine, theirs))
    yield _against_fixed(format_shape(MINILM_SHAPE), path, ours, sentences(*MINILM_SHAPE), rounds)
    yield memory("peak memory", cold_run("embed", "plait", path), cold_run("embed", "ort", path))


def _piper(rounds: int) -> Iterator[Figure]:
    path, calls = model_path("piper"), [*map(speech.piper_inputs, (speech.SHORT, speech.LONG))]
    (ours, compiling), peer = _compile(path, calls), load_peer(path)
    yield compiling
    for inputs in calls:
        label = f"{inputs['input'].size} symbols"
        sound, expected = ours(inputs)["output"], peer(inputs)["output"]
        worst = np.abs(sound - expected).max() if sound.shape == expected.shape else math.inf
        yield error(f"{label}, largest error of a sample", worst, 1e-3)
        yield _speed(label, ours, peer, inputs, rounds)


def _same_boxes(ours: Arrays, theirs: Arrays) -> bool:
    """In any order, since rounding may swap two scores that all but tie."""
    a, b = (np.column_stack([x["boxes"], x["scores"], x["labels"]]) for x in (ours, theirs))
    # A twentieth of a pixel for each corner.
    close = (np.abs(a[:, None] - b) <= [0.05, 0.05, 0.05, 0.05, 1e-4, 0]).all(-1)
    return len(a) == len(b) > 0 and bool(close.any(0).all() and close.any(1).all())


def _image(height: int, width: int) -> Arrays:
    return {"input": np.random.default_rng(0).random((1, 3, height, width), np.float32)}


def _ssdlite(rounds: int) -> Iterator[Figure]:
    path, image = model_path("ssdlite"), _image(320, 320)
    (ours, compiling), peer = _compile(path, [image]), load_peer(path)
    yield compiling
    found, expected = ours(image), peer(image)
    yield agreement(
        "boxes", len(found["boxes"]), len(expected["boxes"]), _same_boxes(found, expected)
    )
    yield _speed("320x320", ours, peer, image, rounds)


def _resnet18(rounds: int) -> Iterator[Figure]:
    path, calls = model_path("resnet18_free"), [_image(*sides) for sides in IMAGES]
    ours, compiling = _compile(path, calls)
    yield compiling
    yield _worst_error(ours, load_peer(path), calls)
    for sides, image in zip(IMAGES, calls, strict=True):
        yield _against_fixed(format_shape(sides), path, ours, image, rounds)


SIZES: dict[str, Benchmark] = {
    "minilm": _minilm,
    "piper": _piper,
    "ssdlite": _ssdlite,
    "resnet18": _resnet18,
}


def sizes(only: str | None, rounds: int) -> None:
    print("Sizes at run time, against ONNX Runtime unless a row says otherwise, threads: 1\n")
    print_figures(SIZES, only, rounds)
