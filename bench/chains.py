"""Kernels of several tensors, against Halide's autoschedulers and against no chains."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

import plait
from markdown import print_markdown
from plait import Graph, Tensor, ops, te
from plait._cli.job import random_inputs
from plait._comparison import relative_error
from plait._formats import format_bytes, format_seconds
from stencils import STENCILS, HalideImage, Window, with_compute, with_halide, with_slices
from timing import alternate, compare, take_turns

FRAME = (1080, 1920)
SPEED = ">speed (quartiles)"
AUTOSCHEDULERS = ["Adams2019", "Mullapudi2016", "Li2018"]

Stencil = Callable[[Any, Window], Any]
Image = NDArray[np.float32]


def _check(label: str, result: Any, expected: Any) -> None:
    if not (error := relative_error(result, expected)) < 1e-4:
        raise RuntimeError(f"{label} is wrong by {error:.1e}")


def _bind(module: plait.Module, inputs: Mapping[str, Any]) -> tuple[Callable[[], object], Any]:
    (port,) = module.outputs
    result = np.empty(port.shape, port.dtype)
    return module.bind(inputs, {port.name: result}).run, result


def _in_halide(
    stencil: Stencil, image: Image, autoscheduler: str, threads: int
) -> tuple[Callable[[], object], Image]:
    import halide

    folder = Path(halide.install_dir())
    halide.load_plugin(str(next(folder.glob(f"lib*/libautoschedule_{autoscheduler.lower()}.so"))))
    source = halide.ImageParam(halide.Float(32), 2)
    source.set_estimates([(0, extent) for extent in reversed(FRAME)])
    last = stencil(HalideImage(source, FRAME), with_halide)
    last.function.set_estimates([(0, extent) for extent in reversed(last.shape)])
    pipeline, target = halide.Pipeline(last.function), halide.get_host_target()
    settings = halide.AutoschedulerParams(autoscheduler, {"parallelism": str(threads)})
    pipeline.apply_autoscheduler(target, settings)
    result = np.empty(last.shape, np.float32)
    run = pipeline.compile_to_callable([source], target)
    return partial(run, halide.Buffer(image), halide.Buffer(result)), result


def _stencil_rows(stencil: Stencil, threads: int, rounds: int) -> Iterator[list[str]]:
    name = stencil.__name__.replace("_", " ")
    image = np.random.default_rng(0).random(FRAME, np.float32)
    x = te.placeholder(FRAME, name="x")
    modules = {
        spelling: plait.compile(Graph([x], [stencil(x, window)]), threads=threads)
        for spelling, window in (("te.compute", with_compute), ("slices", with_slices))
    }
    sides = {spelling: _bind(module, {"x": image}) for spelling, module in modules.items()}
    sides |= {each: _in_halide(stencil, image, each, threads) for each in AUTOSCHEDULERS}
    turns = take_turns(name, [run for run, _ in sides.values()], rounds)
    expected = stencil(image.astype(np.float64), with_slices).astype(np.float32)
    for side, (_, result) in sides.items():
        _check(f"{name} by {side}", result, expected)
    times = dict(zip(sides, turns, strict=True))
    best = min(AUTOSCHEDULERS, key=lambda each: median(times[each]))
    for spelling, module in modules.items():
        both = compare(times[spelling], times[best])
        seconds = map(format_seconds, (both.seconds, both.peer_seconds))
        yield [name, spelling, *_plan(module), *seconds, best, both.speed()]


def _plan(module: plait.Module) -> list[str]:
    return [str(len(module.report["kernels"])), format_bytes(module.report["arena_bytes"])]


def _print_stencils(threads: int, rounds: int) -> None:
    # Halide reads this once, as its threads start.
    os.environ["HL_NUM_THREADS"] = str(threads)
    print_markdown(
        ["pipeline", "written with", ">kernels", ">arena", ">Plait", ">Halide", "by", SPEED],
        [row for stencil in STENCILS for row in _stencil_rows(stencil, threads, rounds)],
    )


def _conv(x: Tensor, filters: int, side: int, groups: int = 1) -> Tensor:
    shape = (filters, side, side, x.shape[-1] // groups)
    weights = np.random.default_rng(shape).normal(0, np.prod(shape[1:]) ** -0.5, shape)
    return ops.conv2d(
        x, weights.astype(np.float32), padding=side // 2, groups=groups, layout="NHWC"
    )


def _networks() -> Iterator[tuple[str, Graph]]:
    x = te.placeholder((1, 56, 56, 24), name="x")
    wide = ops.relu(_conv(ops.relu(_conv(x, 144, 1)), 144, 3, groups=144))
    yield "inverted residual, 56x56x24 by 6", Graph([x], [x + _conv(wide, 24, 1)])

    x = te.placeholder((1, 112, 112, 16), name="x")
    pooled = ops.max_pool2d(ops.relu(_conv(x, 64, 1)), 3, stride=2, padding=1, layout="NHWC")
    yield "convolution and pool, 112x112x64", Graph([x], [pooled])

    q, k, v = (te.placeholder((12, 512, 64), name=name) for name in "qkv")
    weights = ops.softmax(q @ ops.transpose(k, (0, 2, 1)) * 0.125)
    yield "attention, 12 heads of 512x64", Graph([q, k, v], [weights @ v])

    x = y = te.placeholder((1, 2160, 3840, 32), name="x")
    for _ in range(3):
        y = ops.relu(_conv(y, 32, 3))
    yield "four 3x3 convolutions, 2160x3840x32", Graph([x], [x + _conv(y, 32, 3)])


def _network_row(name: str, graph: Graph, threads: int, rounds: int) -> list[str]:
    chained = plait.compile(graph, threads=threads)
    apart = plait.compile(graph, threads=threads, disable="form_chains")
    inputs = random_inputs(chained)
    (ours, result), (theirs, expected) = _bind(chained, inputs), _bind(apart, inputs)
    is_long = apart.report["arena_bytes"] > 1 << 30
    both = alternate(name, ours, theirs, min(rounds, 3) if is_long else rounds)
    _check(name, result, expected)
    seconds = map(format_seconds, (both.seconds, both.peer_seconds))
    return [name, *_plan(chained), *_plan(apart), *seconds, both.speed()]


def chains(threads: int, rounds: int) -> None:
    print(f"Chains, threads: {threads}\n", flush=True)
    process = multiprocessing.get_context("spawn").Process(
        target=_print_stencils, args=(threads, rounds)
    )
    process.start()
    process.join()
    if process.exitcode:
        raise RuntimeError("the stencils failed")
    columns = [">kernels", ">arena", ">kernels, apart", ">arena, apart", ">time", ">time, apart"]
    print_markdown(
        ["graph", *columns, SPEED],
        [_network_row(name, graph, threads, rounds) for name, graph in _networks()],
    )
