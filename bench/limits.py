"""Single kernels on one thread, against what the machine can do at best."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import onnx
from onnx import helper

import plait
from buffers import aligned_array
from markdown import print_markdown
from peers import onnx_runtime
from plait import ops, te
from plait._cli.timing import time_call
from plait._comparison import TOLERANCE, relative_error
from plait._formats import format_seconds
from plait._module import Binding
from timing import BLOCK_SECONDS, alternate

MATMULS = [(1024, 1024, 1024), (128, 384, 1536), (197, 768, 768)]
SQUARES = [512, 2048]
# For each size of the result: a float32 square's side, odd sizes, and channels, height and width.
SIZES = {
    "256 KiB": (256, (251, 261), (64, 32, 32)),
    "64 MiB": (4096, (4001, 4193), (64, 512, 512)),
}
_CONCAT_COLUMNS = 128
# Reading the clock costs a good part of one trivial call.
_CALLS_IN_BATCH = 100


def _bound(y: plait.Tensor, *inputs: plait.Tensor, cpu: str) -> tuple[plait.Module, Binding]:
    module = plait.compile(plait.Graph(inputs, {"y": y}), cpu=cpu, threads=1)
    arrays = {port.name: aligned_array(port.shape, port.dtype) for port in module.inputs}
    return module, module.bind(arrays, {"y": aligned_array(y.shape, y.dtype)})


def _matmul(rows: int, terms: int, columns: int, cpu: str, rounds: int) -> list[str]:
    x = te.placeholder((rows, terms))
    weights = np.random.default_rng(0).standard_normal((terms, columns), np.float32)
    module, binding = _bound(x @ ops.constant(weights), x, cpu=cpu)
    probe = module._compiled.peak(False)
    binding.run()
    peaks: list[float] = []
    rates: list[float] = []
    # The clock drifts within a round, so each run is paired with a peak of its own.
    deadline = time.perf_counter() + 2 * rounds * BLOCK_SECONDS
    while not rates or time.perf_counter() < deadline:
        peaks.append(median(probe.measure() for _ in range(3)))
        rates.append(rows * terms * columns / time_call(binding.run))
    paired = median(rate / peak for rate, peak in zip(rates, peaks, strict=True))
    return [
        f"{rows}x{terms}x{columns}",
        *(f"{2 * median(each) / 1e9:.1f}" for each in (rates, peaks)),
        f"{paired:.0%}",
        f"{max(rates) / max(peaks):.0%}",
    ]


def _numpy_release() -> str:
    """With its BLAS's choice of kernels, which on a new CPU may be an old one's."""
    from threadpoolctl import threadpool_info

    kernels = [
        f"{each['internal_api']} for {each['architecture']}"
        for each in threadpool_info()
        if "architecture" in each and "numpy" in each["filepath"]
    ]
    return ", ".join([f"NumPy {np.__version__}", *kernels])


def _two_inputs(side: int, cpu: str, rounds: int) -> list[str]:
    """Both sides write into an array that exists, and pack their operands within the call."""
    from threadpoolctl import threadpool_limits  # The tests import this file without it.

    left, right = (te.placeholder((side, side), name=name) for name in "ab")
    module = plait.compile(plait.Graph([left, right], {"y": left @ right}), cpu=cpu, threads=1)
    a, b, ours, theirs = (aligned_array((side, side), np.float32) for _ in range(4))
    b[...] = b.T.copy()  # Equal operands would hide a swap.
    binding, label = module.bind({"a": a, "b": b}, {"y": ours}), f"{side}x{side}x{side}"
    with threadpool_limits(1, "blas"):
        result = alternate(label, binding.run, partial(np.matmul, a, b, out=theirs), rounds)
    if relative_error(ours, theirs) > TOLERANCE:
        sys.exit(f"The product of {label} differs from NumPy's")
    rates = (f"{2 * side**3 / s / 1e9:.1f}" for s in (result.seconds, result.peer_seconds))
    return [label, *rates, result.speed()]


def _movements(size: str) -> Iterator[tuple[str, plait.Tensor, list[plait.Tensor]]]:
    side, odd, image = SIZES[size]
    for label, shape, dtype, axes in [
        ("transpose float32", (side, side), "float32", (1, 0)),
        ("transpose float32", odd, "float32", (1, 0)),
        ("CHW to HWC float32", image, "float32", (1, 2, 0)),
        ("transpose uint8", (2 * side, 2 * side), "uint8", (1, 0)),
    ]:
        x = te.placeholder(shape, dtype)
        yield f"{label} {'x'.join(map(str, shape))}", ops.transpose(x, axes), [x]
    for source, target in ("uint8", "float32"), ("float32", "float16"):
        rows = 4 * side * side // (2 * _CONCAT_COLUMNS * np.dtype(target).itemsize)
        parts = [te.placeholder((rows, _CONCAT_COLUMNS), source) for _ in range(2)]
        yield f"concat {source} to {target}", ops.concatenate(parts, 1).astype(target), parts


def _movement(
    label: str, y: plait.Tensor, inputs: list[plait.Tensor], cpu: str, rounds: int
) -> list[str]:
    module, binding = _bound(y, *inputs, cpu=cpu)
    moved = sum(port.nbytes for port in (*module.inputs, *module.outputs))
    source, target = (aligned_array((moved // 2,), np.uint8) for _ in range(2))
    result = alternate(label, binding.run, partial(np.copyto, target, source), rounds)
    rates = (f"{moved / seconds / 1e9:.1f}" for seconds in (result.seconds, result.peer_seconds))
    return [label, *rates, f"{result.ratio():.0%}"]


def _batch(function: Callable[[], object]) -> None:
    for _ in range(_CALLS_IN_BATCH):
        function()


def _trivial_call(cpu: str, rounds: int) -> list[str]:
    x = np.ones(4, np.float32)
    ports = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [4])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", ports[0], ports[1])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "relu.onnx")
        onnx.save(model, path)
        peer = onnx_runtime(path, {"x": x}, threads=1)
    module = plait.compile(model, cpu=cpu, threads=1)
    # A lambda, like the peer's, so that both pay for one more Python call.
    result = alternate("call", partial(_batch, lambda: module(x)), partial(_batch, peer), rounds)
    times = (format_seconds(s / _CALLS_IN_BATCH) for s in (result.seconds, result.peer_seconds))
    return ["relu of 4 floats", *times, result.speed()]


def limits(cpu: str, rounds: int) -> None:
    print(f"float32 matmul with constant weights against the peak, cpu: {cpu}, threads: 1\n")
    print_markdown(
        ["shape", ">GFLOP/s", ">peak", ">median of pairs", ">best over best"],
        [_matmul(*shape, cpu, rounds) for shape in MATMULS],
    )
    print(f"float32 matmul of two inputs against {_numpy_release()}, cpu: {cpu}, threads: 1\n")
    print_markdown(
        ["shape", ">GFLOP/s", ">NumPy", ">speed (quartiles)"],
        [_two_inputs(side, cpu, rounds) for side in SQUARES],
    )
    print(f"Bytes read and written against memcpy, cpu: {cpu}, threads: 1\n")
    print_markdown(
        [">result", "kernel", ">GB/s", ">memcpy", ">share"],
        [[size, *_movement(*case, cpu, rounds)] for size in SIZES for case in _movements(size)],
    )
    print(f"A call from Python, cpu: {cpu}, threads: 1\n")
    print_markdown(
        ["module", ">Plait", ">ONNX Runtime", ">speed (quartiles)"], [_trivial_call(cpu, rounds)]
    )
