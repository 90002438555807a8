"""Transposes by squares in registers, and stores that bypass the cache."""

import numpy as np
import pytest

import oracles
import plait
from onnx_models import steps
from plait import ops, te

CPU = "x86-64-v3"


def noise(dtype, *shape):
    """Values that seldom repeat, so that a misplaced one shows."""
    values = steps("int16", *shape)
    return values > 0 if dtype == "bool" else values.astype(dtype)


def build(function, *arrays, cpu=CPU, threads=1):
    inputs = [te.placeholder(x.shape, x.dtype, f"x{i}") for i, x in enumerate(arrays)]
    return plait.compile(plait.Graph(inputs, {"y": function(*inputs)}), cpu=cpu, threads=threads)


def has_squares(module):
    return "local square" in module.source("tir")


def is_streamed(module):
    return "!nontemporal" in module.source("llvm")


@pytest.mark.parametrize("dtype", oracles.DTYPES)
def test_every_dtype_at_odd_sizes(dtype):
    x = noise(dtype, 37, 51)
    module = build(ops.transpose, x)
    assert has_squares(module)
    np.testing.assert_array_equal(module(x), x.T, strict=True)


@pytest.mark.parametrize("cpu", ["native", "generic"])
@pytest.mark.parametrize(
    ("dtype", "shape", "axes"),
    [
        ("float32", (5, 7), (1, 0)),
        ("float32", (19, 31, 33), (1, 2, 0)),
        ("uint8", (3, 67, 131), (0, 2, 1)),
    ],
)
def test_other_vector_widths_and_threads(cpu, dtype, shape, axes):
    x = noise(dtype, *shape)
    module = build(lambda x: ops.transpose(x, axes), x, cpu=cpu, threads=3)
    assert has_squares(module)
    np.testing.assert_array_equal(module(x), x.transpose(axes), strict=True)


@pytest.mark.parametrize(("source", "target"), [("uint8", "float32"), ("int32", "int16")])
def test_a_cast_and_a_second_operand_join_the_kernel(source, target):
    x, other = noise(source, 45, 70), noise(target, 70, 45)
    module = build(lambda x, other: ops.transpose(x).astype(target) + other, x, other)
    assert has_squares(module)
    assert len(module.report["kernels"]) == 1
    np.testing.assert_array_equal(module(x, other), x.T.astype(target) + other, strict=True)


def test_rows_that_stay_whole_need_no_squares():
    x = noise("float32", 9, 11, 33)
    module = build(lambda x: ops.transpose(x, (1, 0, 2)), x)
    assert not has_squares(module)
    np.testing.assert_array_equal(module(x), x.transpose(1, 0, 2))


@pytest.mark.parametrize(
    ("dtype", "shape", "function", "oracle"),
    [
        ("float32", (2051, 2063), ops.transpose, np.transpose),
        (
            "uint8",
            (33001, 67),
            lambda x: ops.concatenate([x, x], 1).astype("float32"),
            lambda x: np.concatenate([x, x], 1).astype("float32"),
        ),
    ],
    ids=["transpose", "concat"],
)
def test_a_large_result_is_streamed_to_any_address(dtype, shape, function, oracle):
    x = noise(dtype, *shape)
    expected = oracle(x)
    module = build(function, x, threads=3)
    assert is_streamed(module)
    for offset in 0, 4, 32:
        memory = np.full(expected.nbytes + 256, 0xA5, np.uint8)
        start = -memory.ctypes.data % 64 + 64 + offset
        before, inside, after = np.split(memory, [start, start + expected.nbytes])
        y = inside.view(expected.dtype).reshape(expected.shape)
        module.bind({"x0": x}, {"y": y}).run()
        assert np.array_equal(y, expected)
        assert {*before, *after} == {0xA5}


def test_a_result_that_fits_the_cache_is_not_streamed():
    x = noise("float32", 256, 256)
    module = build(ops.transpose, x)
    assert not is_streamed(module)
    np.testing.assert_array_equal(module(x), x.T)
