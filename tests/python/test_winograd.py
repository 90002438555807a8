"""Winograd's convolution against the direct one in NumPy, and the layers that it must leave."""

import numpy as np
import pytest

import oracles
import plait
from emitted import graph_of
from onnx_models import Builder, floats, steps
from plait import ops

CPU = "x86-64-v3"  # Whether the rewrite pays depends on the width of a vector.
SAME = ((1, 1), (1, 1))


def filters(*shape):
    return floats(*shape) / np.float32(np.sqrt(np.prod(shape[1:])))


def build(function, x, **options):
    return plait.compile(graph_of(function, x), **{"cpu": CPU, **options})


def count_rewritten(module):
    return module.source("graph").count("@winograd_product")


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected).max() <= 1e-5 * np.abs(expected).max()


@pytest.mark.parametrize(
    ("shape", "count", "padding", "layout"),
    [
        ((1, 32, 28, 28), 32, SAME, "NCHW"),
        ((2, 33, 19, 23), 37, ((0, 0), (0, 0)), "NCHW"),
        ((1, 40, 17, 30), 35, ((0, 1), (2, 0)), "NHWC"),
        ((3, 32, 23, 15), 32, SAME, "NHWC"),
    ],
)
def test_any_geometry_agrees_with_numpy(shape, count, padding, layout):
    x, w, bias = floats(*shape), filters(count, shape[1], 3, 3), floats(count)
    expected = oracles.conv2d(x.astype(float), w, padding=padding) + bias[:, None, None]
    if layout == "NHWC":
        x, w, expected = map(oracles.to_nhwc, (x, w, expected))
    module = build(lambda x: [ops.conv2d(x, w, bias, padding=padding, layout=layout)], x)
    assert count_rewritten(module) == 1
    assert_close(module(x), expected)


def test_a_result_may_be_an_output_a_residual_and_part_of_a_concat():
    x, w = floats(1, 32, 21, 18), filters(32, 32, 3, 3)

    def block(x):
        first = ops.relu(ops.conv2d(x, w, padding=1))
        return [first, ops.concatenate([x, ops.conv2d(first, w, padding=1) + x], 1)]

    first = np.maximum(oracles.conv2d(x.astype(float), w, padding=SAME), 0)
    joined = np.concatenate([x, oracles.conv2d(first, w, padding=SAME) + x], 1)
    # Shared weights are transformed for each layer, so the budget may cover only one.
    alone, threaded = (build(block, x, threads=threads) for threads in (1, 3))
    assert count_rewritten(alone) >= 1
    for actual, other, expected in zip(alone(x), threaded(x), (first, joined), strict=True):
        assert_close(actual, expected)
        np.testing.assert_array_equal(actual, other)


@pytest.mark.parametrize("cpu", ["native", "generic"])
def test_other_vector_widths_agree_with_numpy(cpu):
    x, w = floats(1, 64, 27, 29), filters(64, 64, 3, 3)
    module = build(lambda x: [ops.conv2d(x, w)], x, cpu=cpu)
    assert count_rewritten(module) == 1
    assert_close(module(x), oracles.conv2d(x.astype(float), w))


@pytest.mark.parametrize(
    ("options", "disable"),
    [({"stride": (2, 2)}, []), ({"dilation": (2, 2)}, []), ({"groups": 32}, []), ({}, "winograd")],
    ids=["strided", "dilated", "depthwise", "disabled"],
)
def test_what_is_left_direct_is_exact_on_whole_numbers(options, disable):
    x = oracles.sample((1, 32, 28, 28))
    w = oracles.sample((32, 32 // options.get("groups", 1), 3, 3), seed=1)
    module = build(lambda x: [ops.conv2d(x, w, **options)], x, disable=disable)
    assert count_rewritten(module) == 0
    np.testing.assert_array_equal(module(x), oracles.conv2d(x, w, **options))


def integer_convolution(x, w, zero_point):
    """In QDQ form. With scales of 1, the result is the integer sum rounded once to float32."""
    builder, one = Builder(), np.float32(1)
    image = builder.node("DequantizeLinear", builder.input(x), one, x.dtype.type(zero_point))
    y = builder.node("Conv", image, builder.node("DequantizeLinear", w, one), pads=[1] * 4)
    return plait.compile(builder.model(y), cpu=CPU)


@pytest.mark.parametrize(("dtype", "zero_point"), [("uint8", 0), ("uint8", 255), ("int8", -128)])
def test_bytes_are_exact(dtype, zero_point):
    x, w = steps(dtype, 1, 34, 37, 39), steps("int8", 39, 34, 3, 3)
    x[..., :6, :], x[..., -6:, :] = np.iinfo(dtype).max, np.iinfo(dtype).min
    w[0], w[1] = -128, 127
    module = integer_convolution(x, w, zero_point)
    assert count_rewritten(module) == 1
    expected = oracles.conv2d(x.astype(np.int64) - zero_point, w, padding=SAME)
    np.testing.assert_array_equal(module(x), expected)


@pytest.mark.parametrize(("channels", "rewritten"), [(896, 1), (2048, 0)])
def test_bytes_are_left_direct_where_four_times_the_sum_would_overflow(channels, rewritten):
    # The image is large enough that the memory budget would allow either.
    x, w = np.full((1, channels, 72, 72), 255, np.uint8), np.full((32, channels, 3, 3), -128, "i1")
    module = integer_convolution(x, w, 0)
    assert count_rewritten(module) == rewritten
    one_channel = oracles.conv2d(x[:, :1].astype(np.int64), w[:, :1], padding=SAME)
    np.testing.assert_array_equal(module(x), (channels * one_channel).astype(np.float32))


@pytest.mark.parametrize(("channels", "points"), [(114, 36), (116, 16)])
def test_bytes_take_the_larger_tile_while_the_sum_fits_26_bits(channels, points):
    x, w = np.full((1, channels, 96, 96), 255, np.uint8), np.full((32, channels, 3, 3), -128, "i1")
    x[..., 48:, :] = np.indices((48, 96)).sum(0) % 2 * 255  # The transform's largest values.
    module = integer_convolution(x, w, 0)
    assert f"int16[{points}, 32, {channels}]" in module.source("graph")
    one_channel = oracles.conv2d(x[:, :1].astype(np.int64), w[:, :1], padding=SAME)
    np.testing.assert_array_equal(module(x), (channels * one_channel).astype(np.float32))
