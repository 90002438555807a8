"""Layers whose operands or results are packed into another layout, and the tiles for odd shapes."""

import numpy as np
import pytest

import plait
from onnx_models import Builder, floats, run_onnxruntime, steps
from plait import ops, te

CPUS = ["native", "x86-64-v3", "generic"]


def conv(x, w, op="Conv", **attributes):
    builder = Builder()
    y = builder.node(op, builder.input(floats(*x)), floats(*w, seed=1) / 8, **attributes)
    return builder.model(y), builder.feeds


def integer_conv(x, w, **attributes):
    builder = Builder()
    image = builder.input(steps("uint8", *x))
    # Small weights, since ONNX Runtime's products of pairs saturate on CPUs without VNNI.
    y = builder.node("ConvInteger", image, steps("int8", *w) // 2, np.uint8(120), **attributes)
    return builder.model(y), builder.feeds


def matmul(a, b, order=None):
    builder = Builder()
    left, right = builder.input(floats(*a)), builder.input(floats(*b, seed=1))
    if order:
        right = builder.node("Transpose", right, perm=order)
    return builder.model(builder.node("MatMul", left, right)), builder.feeds


LAYERS = {
    "a row that is no whole vectors": lambda: conv((1, 16, 20, 29), (15, 16, 5, 5), pads=[2] * 4),
    "dilated": lambda: conv((1, 241, 9, 52), (40, 241, 3, 3), pads=[4] * 4, dilations=[4, 4]),
    "winograd": lambda: conv((1, 48, 27, 30), (70, 48, 3, 3), pads=[1] * 4),
    "three axes": lambda: conv((1, 64, 6, 8, 32), (32, 64, 3, 3, 3), pads=[1] * 6),
    "depthwise": lambda: conv((4, 256, 8, 11), (256, 1, 5, 5), pads=[2] * 4, group=256),
    "phases": lambda: conv(
        (2, 192, 31, 33), (192, 12, 4, 4), "ConvTranspose", strides=[2, 2], pads=[1] * 4
    ),
    "one tap a phase": lambda: conv(
        (1, 123, 8, 16), (123, 72, 2, 2), "ConvTranspose", strides=[2, 2]
    ),
    "bytes": lambda: integer_conv((2, 96, 19, 21), (40, 96, 3, 3), pads=[1, 0, 2, 1]),
    "99 channels of bytes": lambda: integer_conv((1, 99, 12, 12), (50, 99, 3, 3), pads=[1] * 4),
    "groups of bytes": lambda: integer_conv((1, 54, 17, 17), (36, 27, 5, 5), group=2, pads=[2] * 4),
    "panels": lambda: matmul((130, 1100), (1100, 1024)),
    "a last panel that is short": lambda: matmul((2, 150, 96), (2, 201, 96), [0, 2, 1]),
    "both along the sum": lambda: matmul((13, 1700), (23, 1700), [1, 0]),
}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("name", LAYERS)
def test_layers_agree_with_onnxruntime(name, cpu):
    model, feeds = LAYERS[name]()
    (expected,) = run_onnxruntime(model, feeds).values()
    one, two = (plait.compile(model, cpu=cpu, threads=n)(*feeds.values()) for n in (1, 2))
    slack = 1e-5 * abs(expected).max() if expected.dtype.kind == "f" else 0
    np.testing.assert_allclose(one, expected, rtol=0, atol=slack)
    np.testing.assert_array_equal(one, two)


def test_packing_is_reported_apart_from_copies():
    model, _ = LAYERS["bytes"]()
    packed, plain = (
        plait.compile(model, cpu="x86-64-v3", disable=off).report for off in ([], ["pack_operands"])
    )
    assert any("pack" in kernel["ops"] for kernel in packed["kernels"])
    assert packed["packed_bytes"] > 0 == plain["packed_bytes"]
    assert packed["copies"] == plain["copies"] == []


def test_a_small_layer_is_not_packed():
    model, _ = conv((1, 4, 6, 6), (8, 4, 3, 3), pads=[1] * 4)
    assert len(plait.compile(model).report["kernels"]) == 1


@pytest.mark.parametrize("off", [[], ["pack_operands"]])
def test_a_printed_schedule_gives_the_same_program(off):
    model, _ = LAYERS["a last panel that is short"]()
    module = plait.compile(model, disable=off)
    assert plait.compile(model, schedule=str(module.schedule)).source("tir") == module.source("tir")


def test_scaled_keys_are_read_where_they_are():
    q, k = te.placeholder((1, 64), name="q"), te.placeholder(("n", 64), name="k")
    module = plait.compile(plait.Graph([q, k], [(q * 0.35) @ ops.transpose(k * 0.35)]))
    a, b = floats(1, 64), floats(300, 64, seed=1)
    np.testing.assert_allclose(module(a, b), a.astype(float) @ b.T * 0.35**2, atol=1e-5)
    assert module.report["arena_bytes"] < b.nbytes // 4


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_huge_angles_among_ordinary_ones(name):
    x = np.resize(np.float32([0.5, -0.0, 1e6, -3e30, 131072, 131073, np.inf, np.nan, 355]), 1000)
    t = te.placeholder(x.shape)
    with np.errstate(invalid="ignore"):
        expected = getattr(np, name)(x.astype(float))
    actual = plait.compile(plait.Graph([t], [getattr(ops, name)(t)]))(x)
    np.testing.assert_allclose(actual, expected, rtol=2.4e-7)
