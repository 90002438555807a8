"""Sums of 8-bit products: exact, on the CPU's dot products, and kept in integers through QDQ."""

import re

import numpy as np
import pytest

import emitted
import oracles
import plait
from conftest import require_tools
from onnx_models import Builder, run_onnxruntime, steps
from plait import ops, te

CPU = "x86-64-v3"
CPUS = ["native", CPU, "generic"]
OBJDUMP = "llvm-objdump-19"
f32 = np.float32


def extremes(dtype, *shape):
    """Random, but for a first slice of the least value and a last one of the greatest."""
    values = steps(dtype, *shape)
    values[0], values[-1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return values


def integer_model(op, x, w, zero_point, weight_zero_point=0, **attributes):
    """In QDQ form. With scales of 1, the result is the integer sum rounded once to float32."""
    builder = Builder()
    factors = [
        builder.node("DequantizeLinear", builder.input(x), f32(1), x.dtype.type(zero_point)),
        builder.node("DequantizeLinear", w, f32(1), w.dtype.type(weight_zero_point)),
    ]
    return builder.model(builder.node(op, *factors, **attributes))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(
    ("dtype", "zero_point", "weight_dtype", "weight_zero_point", "terms"),
    [
        ("uint8", 0, "int8", 0, 256),
        ("int8", 127, "int8", 0, 70),
        ("uint8", 255, "uint8", 255, 64),
        # An odd count has no pairs. The longer sum is also too large for float32 to hold.
        ("uint8", 0, "int8", 0, 513),
        ("uint8", 0, "int8", 0, 1031),
    ],
)
def test_a_matmul_never_saturates(cpu, dtype, zero_point, weight_dtype, weight_zero_point, terms):
    x, w = extremes(dtype, 13, terms), extremes(weight_dtype, 37, terms).T
    module = plait.compile(integer_model("MatMul", x, w, zero_point, weight_zero_point), cpu=cpu)
    expected = (x.astype(np.int64) - zero_point) @ (w.astype(np.int64) - weight_zero_point)
    np.testing.assert_array_equal(module(x), expected.astype(f32))


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (24, 2), (18, 18)])
def test_a_padded_convolution_is_exact(cpu, channels, groups):
    x, w = extremes("uint8", 3, channels, 9, 11), extremes("int8", 18, channels // groups, 3, 3)
    model = integer_model("Conv", x, w, 7, pads=[1, 0, 1, 2], group=groups)
    expected = oracles.conv2d(x.astype(np.int64) - 7, w, padding=((1, 1), (0, 2)), groups=groups)
    np.testing.assert_array_equal(plait.compile(model, cpu=cpu)(x), expected)


@pytest.mark.parametrize(("zero_point", "is_narrowed"), [(255, True), (40000, False)])
def test_a_zero_point_must_fit_a_byte_to_be_narrowed(zero_point, is_narrowed):
    x, w = extremes("uint8", 13, 64), steps("int8", 64, 32).astype(np.int32)
    data = te.placeholder(x.shape, x.dtype)
    weights, k = ops.constant(w), te.reduce_axis(64)
    y = te.compute(
        (13, 32),
        lambda i, j: te.sum((ops.cast(data[i, k], "int32") - zero_point) * weights[k, j], k),
    )
    module = plait.compile(plait.Graph([data], [y]), cpu=CPU)
    assert ("int16" in module.source("graph")) == is_narrowed
    np.testing.assert_array_equal(module(x), (x.astype(np.int64) - zero_point) @ w)


def quantized_matmul(dtype, axis=1):
    """In QDQ form, with a scale for each slice of the weights along `axis`."""
    builder = Builder()
    x, w = steps(dtype, 49, 64), steps("int8", 64, 48)
    zero_point = x.dtype.type(np.iinfo(dtype).min + 125)
    scales = np.linspace(0.005, 0.01, w.shape[axis], dtype=f32)
    product = builder.node(
        "MatMul",
        builder.node("DequantizeLinear", builder.input(x), f32(0.02), zero_point),
        builder.node("DequantizeLinear", w, scales, axis=axis),
    )
    y = builder.node("QuantizeLinear", builder.node("Relu", product), f32(0.2), zero_point)
    return builder.model(y), builder.feeds


def assert_within_a_step(module, model, feeds):
    (expected,) = run_onnxruntime(model, feeds).values()
    assert np.abs(module(*feeds.values()).astype(int) - expected).max() <= 1


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("cascadelake", "vpdpbusd"),
        ("znver4", "vpdpbusd"),
        ("alderlake", "vpdpbusd"),
        (CPU, "vpmaddwd"),
        ("cortex-a76", "sdot"),
    ],
)
def test_each_cpu_takes_its_dot_product(cpu, instruction, dtype, tmp_path):
    require_tools(OBJDUMP)
    plait.emit(quantized_matmul(dtype)[0], tmp_path, target="llvm", cpu=cpu)
    assembly = emitted.execute(OBJDUMP, "--disassemble", tmp_path / "net.o")
    assert instruction in assembly
    assert "pmaddubsw" not in assembly  # It saturates.


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_qdq_weights_stay_narrow_and_nothing_is_divided(dtype):
    model, feeds = quantized_matmul(dtype)
    module = plait.compile(model, cpu=CPU)
    graph = module.source("graph")
    assert re.findall(r"constant \S+: (\w+)\[64, 48\]", graph) in (["int8"], ["int16"])
    assert module.report["weight_bytes"] < 3 * 64 * 48
    assert " / " not in graph
    assert_within_a_step(module, model, feeds)


def test_a_scale_for_each_term_keeps_the_sum_in_floats():
    model, feeds = quantized_matmul("uint8", axis=0)
    module = plait.compile(model, cpu=CPU)
    assert "vpmaddwd" not in module.source("asm")
    assert_within_a_step(module, model, feeds)


@pytest.mark.parametrize("scale", [0.5, 1e-3, 1e-8])
def test_requantization_is_within_a_step_at_any_ratio_of_scales(scale):
    x = np.arange(256, dtype=np.uint8)
    data = te.placeholder(x.shape, x.dtype)
    real = (data.astype("int32") - 131).astype("float32") * 0.37
    y = ops.clip(ops.round(real / scale) + 100, 0, 255).astype("uint8")
    expected = np.clip(np.round((x - 131.0) * 0.37 / scale) + 100, 0, 255)
    assert np.abs(plait.compile(plait.Graph([data], [y]), cpu=CPU)(x) - expected).max() <= 1
