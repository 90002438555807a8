"""Compiled modules: how arrays come in and go out, and how calls share a process."""

import array
import json
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import plait
from modules import OnlyDLPack, compile_function, lets_another_thread_run, read_only, unaligned
from oracles import sample
from plait import ops, te


@pytest.fixture(scope="module")
def double():
    return compile_function(lambda a: [a * 2], (4, 6))


@pytest.mark.parametrize(
    "present",
    [
        np.asfortranarray,
        lambda x: x.repeat(2, axis=1)[:, ::2],
        lambda x: x[::-1].copy()[::-1],
        lambda x: x.astype(x.dtype.newbyteorder()),
        read_only,
        unaligned,
        memoryview,
        lambda x: memoryview(array.array("f", x.ravel())).cast("B").cast("f", x.shape),
        OnlyDLPack,
        lambda x: OnlyDLPack(np.asfortranarray(x)),
    ],
)
def test_an_input_may_be_any_kind_of_array(double, present):
    x = np.arange(24, dtype=np.float32).reshape(4, 6)
    np.testing.assert_array_equal(double(present(x)), x * 2, strict=True)


@pytest.mark.parametrize("present", [np.asarray, memoryview, OnlyDLPack])
def test_a_contiguous_input_is_not_copied(present):
    x = np.ones(1 << 20, np.float32)
    module = compile_function(lambda a: [ops.sum(a)], x.shape)
    tracemalloc.start()
    total = module(present(x))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert total == x.size
    assert peak < x.nbytes / 10


def test_a_numpy_scalar_is_an_input_of_rank_zero():
    assert compile_function(lambda a: [a + 1], ())(np.float32(2)) == 3


def test_outputs_are_fresh_and_large_ones_are_aligned():
    x = sample(5000)
    module = compile_function(lambda a: [a + 1, ops.constant(x)], x.shape)
    results = [result for _ in range(4) for result in module(x)]
    for result in results:
        assert result.ctypes.data % 64 == 0
        result += 1
    for first, second in zip(results[::2], results[1::2], strict=True):
        np.testing.assert_array_equal([first, second], [x + 2, x + 1])


def test_run_takes_and_gives_names():
    module = compile_function(lambda a, b: {"z": a - b, "copy": a, "again": a}, (3,), (3,))
    a, b = sample(3), sample(3, seed=1)
    outputs = module.run({"b": b, "a": a})
    assert list(outputs) == ["z", "copy", "again"]
    np.testing.assert_array_equal(list(outputs.values()), [a - b, a, a])
    assert isinstance(module(a, b), tuple)


def test_default_output_names_are_made_distinct():
    x = te.placeholder((2,), name="x")
    taken = te.compute(2, lambda i: x[i], name="add_1")
    graph = plait.Graph([x], [x + 1, x + 2, taken, x, x])
    assert list(graph.outputs) == ["add", "add_2", "add_1", "x", "x_3"]


def test_an_unused_input_keeps_its_place():
    module = compile_function(lambda a, b: [-b], (2,), (3,))
    np.testing.assert_array_equal(module(sample(2), sample(3)), -sample(3))


def test_a_module_describes_itself():
    module = compile_function(lambda a, b: {"y": a @ b}, (4, 5), (5, 6), threads=2)
    ports = [(p.name, p.shape, p.dtype, p.nbytes) for p in module.inputs + module.outputs]
    assert ports == [
        ("a", (4, 5), "float32", 80),
        ("b", (5, 6), "float32", 120),
        ("y", (4, 6), "float32", 96),
    ]
    assert module.threads == 2
    report = json.loads(json.dumps(module.report))
    assert report["macs"] == 4 * 5 * 6
    assert any("matmul" in kernel["ops"] for kernel in report["kernels"])
    assert len({module.source(stage) for stage in ["graph", "tir", "llvm", "asm"]}) == 4


def test_concurrent_calls_do_not_share_intermediates():
    w = sample((64, 64), seed=99)
    module = compile_function(lambda a: [ops.relu(a @ w) @ w], (96, 64), threads=2)

    def work(seed):
        x = sample((96, 64), seed=seed)
        expected = np.maximum(x @ w, 0) @ w
        return all(np.array_equal(module(x), expected) for _ in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_running_and_compiling_release_the_gil():
    x, a = sample((256, 256)), te.placeholder((256, 256))
    graph = plait.Graph([a], [a @ a])
    module = plait.compile(graph, threads=1)
    assert not lets_another_thread_run(lambda: sum(range(1000)))
    assert lets_another_thread_run(lambda: module(x))
    assert lets_another_thread_run(lambda: plait.compile(graph))


def test_importing_plait_loads_no_heavy_package():
    script = "import plait, sys; sys.exit(bool({'onnx', 'rich'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", script], check=True)
