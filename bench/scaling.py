"""How the time and memory from an ONNX file to machine code grow with its nodes and its weights."""

import multiprocessing
import re
import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

import plait
from markdown import print_markdown
from plait._formats import format_bytes, format_seconds

Array = NDArray[Any]
_LARGE_MEGABYTES = 1074


class Case(NamedTuple):
    model: onnx.ModelProto
    x: Array
    y: Array


class _Chain:
    """A model that grows at its end, beside NumPy's value of that end.

    Values are small whole numbers and matrices permute them, so the result is exact in any order
    of summation, and a mistake anywhere lasts to the end.
    """

    def __init__(self, rows: int, width: int) -> None:
        self.random = np.random.default_rng(0)
        self.graph = onnx.GraphProto(name="chain")
        self.x = self.y = self.random.integers(-99, 100, (rows, width)).astype(np.float32)
        self._width = width

    def add(self, op: str, function: Callable[..., Array], *constants: Array, **given: Any) -> None:
        count = len(self.graph.node)
        names = [f"w{count}" for _ in constants]
        self.graph.initializer.extend(map(numpy_helper.from_array, constants, names))
        self.graph.node.append(
            helper.make_node(op, [f"v{count}", *names], [f"v{count + 1}"], **given)
        )
        self.y = function(self.y, *constants)

    def signs(self) -> Array:
        return self.random.choice(np.array([-1, 1], np.float32), self._width)

    def matmul(self) -> None:
        matrix = self.random.permutation(np.diag(self.signs()))
        self.add("MatMul", np.matmul, matrix)

    def case(self) -> Case:
        for ports, name in ((self.graph.input, 0), (self.graph.output, len(self.graph.node))):
            ports.append(
                helper.make_tensor_value_info(f"v{name}", onnx.TensorProto.FLOAT, self.x.shape)
            )
        opsets = [helper.make_opsetid("", 17)]
        return Case(helper.make_model(self.graph, opset_imports=opsets), self.x, self.y)


def mixed_chain(nodes: int) -> Case:
    """Blocks of ten nodes: two matmuls, four views, and four element-wise operators."""
    chain = _Chain(8, 8)
    for _ in range(nodes // 10):
        chain.matmul()
        chain.add("Add", np.add, chain.signs())
        chain.add(*[("Abs", np.abs), ("Neg", np.negative)][chain.random.integers(2)])
        chain.add("Transpose", np.transpose)
        chain.matmul()
        chain.add("Mul", np.multiply, chain.signs())
        groups = chain.random.choice([2, 4])
        chain.add("Reshape", np.reshape, np.array([groups, -1, 8]))
        chain.add("Transpose", lambda y: y.transpose(1, 0, 2), perm=[1, 0, 2])
        chain.add("Reshape", np.reshape, np.array([8, 8]))
        chain.add("Sub", np.subtract, chain.signs())
    return chain.case()


def heavy_layers(megabytes: int) -> Case:
    """Sixteen square matmuls, whatever their size."""
    chain = _Chain(4, round((megabytes * 1e6 / 16 / 4) ** 0.5))
    for _ in range(16):
        chain.matmul()
        chain.add("Abs", np.abs)
    return chain.case()


class _Cost(NamedTuple):
    seconds: float
    bytes: int


def _cost_so_far() -> _Cost:
    """With the C compiler's. This process's own ru_maxrss would count its parent's memory."""
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    (peak,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    seconds = sum(each.ru_utime + each.ru_stime for each in (own, children))
    return _Cost(seconds, 1024 * max(int(peak), children.ru_maxrss))


def _measure(path: Path, x: Array, y: Array, form: str) -> _Cost:
    """In a new process. Starting it and importing Plait would flatter the growth."""
    action, target = form.split()
    before = _cost_so_far()
    if action == "emit":
        plait.emit(path, path.with_name(target), target=target)
    elif not np.array_equal(plait.compile(path, target, threads=1)(x), y):
        sys.exit(f"{form}: the result differs from NumPy's")
    after = _cost_so_far()
    return _Cost(after.seconds - before.seconds, after.bytes - before.bytes)


def _costs(case: Case, forms: list[str]) -> list[_Cost]:
    context = multiprocessing.get_context("spawn")
    with (
        TemporaryDirectory() as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool,
    ):
        onnx.save(case.model, path := Path(folder, "model.onnx"))
        return [pool.submit(_measure, path, case.x, case.y, form).result() for form in forms]


def growth(label: str, build: Callable[[int], Case], size: int, forms: list[str]) -> None:
    costs = [_costs(build(each), forms) for each in (size, 10 * size)]
    sizes = [f">{size:,}", f">{10 * size:,}", ">growth"]
    print_markdown(
        [label, *sizes * 2],
        (
            [
                form,
                *(format_seconds(each.seconds) for each in (small, large)),
                f"{large.seconds / small.seconds:.1f}x",
                *(format_bytes(each.bytes) for each in (small, large)),
                f"{large.bytes / small.bytes:.1f}x",
            ]
            for form, small, large in zip(forms, *costs, strict=True)
        ),
    )


def scaling() -> None:
    growth("nodes", mixed_chain, 10_000, ["compile llvm", "compile c", "emit llvm"])
    growth("MB of weights", heavy_layers, 16, ["compile llvm", "emit llvm", "emit c"])
    (cost,) = _costs(heavy_layers(_LARGE_MEGABYTES), ["compile llvm"])
    ratio = cost.bytes / (_LARGE_MEGABYTES * 1e6)
    print(f"1 GiB of weights: {format_seconds(cost.seconds)}, and a peak of {ratio:.2f} times that")
