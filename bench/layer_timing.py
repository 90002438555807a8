"""Checks and times one layer: against ONNX Runtime, and against the scheduler's runners-up."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

import plait
from jobs import onnx_session
from layer_model import Layer
from plait import _core
from plait._options import Recipe, Settings, make_options

# Under this speed, or over this multiple of a runner-up's time, a layer is timed again.
SLOW = 0.9
NEAR_BEST = 1.05
# The number of rounds, and the seconds of each turn.
_BRIEFLY = 2, 0.012
_AT_LENGTH = 6, 0.05
_LONG_CALL_SECONDS = 0.05
_TOLERANCE = 1e-3


class WrongResultError(Exception):
    """Plait's result is not ONNX Runtime's."""


@dataclass
class Timing:
    label: str
    seconds: float
    peer_seconds: float
    compile_seconds: float
    # The chosen schedule's time over the best one's, and that one's rank, if there was a choice.
    choice: tuple[float, int] | None

    def speed(self) -> float:
        return self.peer_seconds / self.seconds


def _least_times(
    functions: Sequence[Callable[[], object]], rounds: int, seconds: float
) -> list[float]:
    """The least time, so that short turns survive a busy machine."""
    least = [math.inf] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            deadline, calls, duration = time.perf_counter() + seconds, 0, 0.0
            # A turn's first call finds cold caches, which matters only to a short one.
            while time.perf_counter() < deadline or (calls < 2 and duration < _LONG_CALL_SECONDS):
                start = time.perf_counter()
                function()
                duration, calls = time.perf_counter() - start, calls + 1
                least[index] = min(least[index], duration)
    return least


def _check(module: plait.Module, layer: Layer, expected: NDArray[Any]) -> None:
    (actual,) = module.run(layer.feeds).values()
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        raise WrongResultError(f"the result is {actual.dtype} {actual.shape}")
    # A quantized sum near half a step may round either way.
    allowed = _TOLERANCE * abs(expected).max() if expected.dtype.kind == "f" else layer.is_quantized
    difference = abs(actual.astype(np.float64) - expected).max()
    if not difference <= allowed:
        raise WrongResultError(f"an element is off by {difference:.3g}")


def _runner_up(graph: plait.Graph, cpu: str, rank: int) -> plait.Module:
    """Goes under `plait.compile`, which has no option for it."""
    settings = Settings("llvm", cpu, 1, [], [], False, None, None)
    options = make_options("compile", *settings[:8])
    options.runner_up = rank
    return plait.Module(_core.Module(graph._node, options), Recipe(graph._node, settings))


def _runners_up(
    model: onnx.ModelProto, chosen: plait.Module, cpu: str, count: int
) -> dict[int, plait.Module]:
    """By rank, those whose schedule is new."""
    graph, schedules, modules = plait.load(model), {chosen.schedule}, {}
    for rank in range(1, count + 1):
        module = _runner_up(graph, cpu, rank)
        if module.schedule not in schedules:
            schedules.add(module.schedule)
            modules[rank] = module
    return modules


def _choice(modules: dict[int, plait.Module], layer: Layer) -> tuple[float, int]:
    runs = [partial(module.run, layer.feeds) for module in modules.values()]
    times = _least_times(runs, *_BRIEFLY)
    if times[0] > NEAR_BEST * min(times):
        times = _least_times(runs, *_AT_LENGTH)
    best, rank = min(zip(times, modules, strict=True))
    return times[0] / best, rank


def time_layer(layer: Layer, cpu: str, runners_up: int) -> Timing:
    model = layer.model()
    peer = partial(onnx_session(model.SerializeToString(), 1).run, None, layer.feeds)
    start = time.perf_counter()
    module = plait.compile(model, cpu=cpu, threads=1)
    compile_seconds = time.perf_counter() - start
    (expected,) = peer()
    _check(module, layer, expected)

    runs = [partial(module.run, layer.feeds), peer]
    ours, theirs = _least_times(runs, *_BRIEFLY)
    if theirs < SLOW * ours:
        ours, theirs = _least_times(runs, *_AT_LENGTH)

    others = _runners_up(model, module, cpu, runners_up) if runners_up else {}
    for rank, other in others.items():
        try:
            _check(other, layer, expected)
        except WrongResultError as error:
            raise WrongResultError(f"with runner-up {rank}, {error}") from None
    choice = _choice({0: module} | others, layer) if others else None
    return Timing(layer.label, ours, theirs, compile_seconds, choice)
