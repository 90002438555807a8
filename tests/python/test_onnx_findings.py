"""What `./dev fuzz onnx` has found, each in its smallest form."""

import numpy as np
import pytest

import plait
from emitted import COMPILERS, graph_of, require_tools
from onnx_models import Builder, agree, floats, ints


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("extents", [(4, 3), (2, 5, 3)])
def test_affine_grid_of_one_image(extents, align_corners):
    b = Builder(20)
    theta = b.input(floats(1, len(extents), len(extents) + 1))
    agree(b, [b.node("AffineGrid", theta, ints(1, 1, *extents), align_corners=align_corners)])


def test_the_first_version_of_group_normalization():
    b = Builder(18)
    x = b.input(floats(1, 6, 3, 3))
    agree(b, [b.node("GroupNormalization", x, floats(2), floats(2, seed=1), num_groups=2)])


@pytest.mark.parametrize("rounding", ["ceil", "floor", "round_prefer_floor", "round_prefer_ceil"])
def test_symmetric_resizes_that_land_on_a_tie(rounding):
    b = Builder(19)
    modes = {"coordinate_transformation_mode": "half_pixel_symmetric", "nearest_mode": rounding}
    results = [
        b.node("Resize", b.input(floats(1, 1, extent)), "", np.float32([1, 1, scale]), **modes)
        for extent, scale in [(3, 1.5), (5, 1.5), (6, 0.75), (7, 1.25), (9, 2.5), (11, 0.75)]
    ]
    agree(b, results)


def test_a_symmetric_resize_keeps_whole_positions_whole():
    x = np.float32([10, 20, 30])  # The positions are 0, 2/3, 4/3 and 2.
    modes = {"mode": "nearest", "coordinates": "half_pixel_symmetric", "rounding": "ceil"}
    module = plait.compile(graph_of(lambda t: plait.ops.resize(t, scales=[1.5], **modes), x))
    np.testing.assert_array_equal(module(x), [10, 20, 30, 30])


def test_quantizing_saturates_far_beyond_int32():
    b, x = Builder(21), np.float32([np.inf, -np.inf, 1e30, -1e30])
    y = b.node("QuantizeLinear", b.input(x), np.float32(1 / 64), np.uint8(133))
    np.testing.assert_array_equal(plait.compile(b.model(y))(x), [255, 0, 255, 0])


def test_a_float16_nan_keeps_through_sign_into_a_product():
    b, x = Builder(13), np.float16([[np.nan, -3], [2, -np.inf]])
    y = b.node("MatMul", np.float16([1, 2]), b.node("Sign", b.input(x)))
    np.testing.assert_array_equal(plait.compile(b.model(y))(x), [np.nan, -3])


@pytest.mark.parametrize("compiler", COMPILERS)
def test_c_whose_lanes_share_a_condition(compiler, monkeypatch):
    """gcc 12 and 13 made masks for these stores that stored nothing."""
    monkeypatch.setenv("CC", compiler)
    require_tools(compiler)
    x = floats(42, 16)
    graph = graph_of(lambda t: plait.ops.max(t, axis=1), x)
    module = plait.compile(graph, "c", disable=["partition_loops", "clip_loops"])
    np.testing.assert_array_equal(module(x), x.max(axis=1))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_clip_without_a_bound_stops_at_the_last_finite_value(dtype):
    b, one = Builder(13), np.ones((), dtype)
    x = b.input(np.array([np.inf, -np.inf, np.nan, 2], dtype))
    agree(b, [b.node("Clip", x), b.node("Clip", x, one), b.node("Clip", x, "", one)])


@pytest.mark.parametrize("factor", [np.inf, 3e38, [np.inf, 2, -3e38, -np.inf]])
def test_a_huge_factor_saturates_a_quantized_sum(factor):
    b, steps = Builder(21), np.int8([[100, -100, 7, -7], [-90, 50, -2, 1]])
    x, y = (
        b.node("DequantizeLinear", b.input(each), np.float32(0.5), np.int8(2)) for each in steps
    )
    scaled = b.node("Mul", b.node("Add", x, y), np.float32(factor))
    agree(b, [b.node("QuantizeLinear", scaled, np.float32(0.25), np.int8(3))])


def test_c_whose_stack_frame_gcc_would_not_align():
    """It crashed with gcc 12, on a CPU with AVX-512."""
    x, positions = floats(3, 4), np.arange(27).reshape(3, 9) % 4
    steps = """nest take_along_axis:
        cache_read(out, x0, row)  split(out, i1, column, task, 3)  reorder(out, task, i0, column)
        split(out, i0, outer, inner, 8)  parallel(out, task)
        unroll(out, column)  unroll(out, inner)  unroll(out, outer)
        compute_at(row, out, outer)  store_at(row, out, task)
        split(row, i0, run, lane, 5)  split(row, run, runs, each, 4)
        vectorize(row, lane)  unroll(row, each)"""
    graph = graph_of(lambda t: plait.ops.take_along_axis(t, positions, 1), x)
    module = plait.compile(graph, "c", threads=1, schedule=steps)
    np.testing.assert_array_equal(module(x), np.take_along_axis(x, positions, 1))
