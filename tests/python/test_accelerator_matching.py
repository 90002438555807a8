"""A primitive is called wherever it computes a part of a graph, and nowhere else."""

import math
import re

import numpy as np
import pytest

import emitted
import oracles
import plait
import tflite_builder as tflite
from accelerator_layer import CALL, PAD, WIDTHS, B, W, X, Y, layer
from accelerator_models import primitives
from accelerator_models.primitives import npu
from offloaded import conv_nhwc, run, samples
from onnx_models import Builder, run_onnxruntime
from oracles import to_nchw, to_nhwc
from plait import ops, te
from plait._internal import interpret


def interpreted(function, arrays):
    return interpret(emitted.graph_of(function, *arrays), arrays)


# One convolution, written in many ways


def window_axes():
    return te.reduce_axis(3, "r"), te.reduce_axis(3, "s"), te.reduce_axis(3, "c")


def inside(row, column):
    return (row >= 0) & (row < 9) & (column >= 0) & (column < 7)


def by_element(term, reducer=te.sum):
    """`term` takes the input, the weights, the result's i, j and f, and the window's r, s and c."""

    def build(x):
        w, bias, axes = ops.constant(W), ops.constant(B), window_axes()

        def element(_n, i, j, f):
            return te.maximum(reducer(term(x, w, i, j, f, *axes), axis=axes) + bias[f], 0)

        return te.compute(Y.shape, element)

    return build


def guarded(x, row, column, c):
    return te.if_then_else(inside(row, column), x[0, row, column, c], 0)


def guard_round_the_read(x, w, i, j, f, r, s, c):
    return guarded(x, 2 * i + r - 1, 2 * j + s - 1, c) * w[f, r, s, c]


def guard_round_the_product(x, w, i, j, f, r, s, c):
    row, column = 2 * i + r - 1, 2 * j + s - 1
    return te.if_then_else(inside(row, column), x[0, row, column, c] * w[f, r, s, c], 0)


def negated_guard(x, w, i, j, f, r, s, c):
    row, column = 2 * i + r - 1, 2 * j + s - 1
    outside = (row < 0) | (row > 8) | (column < 0) | (column > 6)
    return te.if_then_else(outside, 0, x[0, row, column, c]) * w[f, r, s, c]


def in_another_order(x):
    """Every list of axes is shuffled, and every operator commuted."""
    padded, w, bias = ops.pad(x, WIDTHS), ops.constant(W.transpose(3, 1, 0, 2)), ops.constant(B)
    r, s, c = window_axes()

    def element(f, j, n, i):
        product = w[c, r, f, s] * padded[n, r + i * 2, s + j * 2, c]
        return te.maximum(0, bias[f] + te.sum(product, axis=[c, s, r]))

    return ops.transpose(te.compute((4, 4, 1, 5), element), (2, 3, 1, 0))


def with_one_reduction_axis(x):
    padded, w, k = ops.pad(x, WIDTHS), ops.constant(W.reshape(4, 27)), te.reduce_axis(27)

    def element(n, i, j, f):
        return te.sum(padded[n, 2 * i + k // 9, 2 * j + k // 3 % 3, k % 3] * w[f, k], axis=k)

    return ops.relu(te.compute(Y.shape, element) + B)


def as_unfold_and_matmul(x):
    padded = ops.pad(x, WIDTHS)
    patches = te.compute((5, 4, 3, 3, 3), lambda i, j, r, s, c: padded[0, 2 * i + r, 2 * j + s, c])
    return ops.reshape(ops.relu(ops.reshape(patches, (20, 27)) @ W.reshape(4, 27).T + B), Y.shape)


def in_nchw(x):
    y = layer(ops.transpose(x, (0, 3, 1, 2)), to_nchw(W), layout="NCHW")
    return ops.transpose(y, (0, 2, 3, 1))


def padded_in_two_steps(x):
    return layer(ops.pad(x, ((0, 0), (1, 0), (0, 1), (0, 0))), padding=((0, 1), (1, 0)))


WAYS = {
    "ops in NHWC": layer,
    "ops in NCHW": in_nchw,
    "separate bias": lambda x: ops.maximum(
        0, B + ops.conv2d(x, W, stride=2, padding=1, layout="NHWC")
    ),
    "separate pad, then padding 0": lambda x: layer(ops.pad(x, WIDTHS), padding=0),
    "padded in two steps": padded_in_two_steps,
    "input flipped twice": lambda x: layer(ops.flip(ops.flip(x, 1), 1)),
    "guard round the read": by_element(guard_round_the_read),
    "guard round the product": by_element(guard_round_the_product),
    "negated guard": by_element(negated_guard),
    "other axis orders, commuted": in_another_order,
    "one reduction axis": with_one_reduction_axis,
    "unfold and matmul": as_unfold_and_matmul,
}


def assert_is_the_one_call(done, **changes):
    assert done.devices == ["toy"], done.report["near_misses"]
    assert done.events == [("toy", CALL | changes)]
    assert done.report["copied_bytes"] == 0


@pytest.mark.parametrize("way", WAYS)
def test_every_spelling_matches(toy, way):
    assert_is_the_one_call(run(WAYS[way], [X], Y, toy))


@pytest.mark.parametrize(
    ("x_shape", "y_shape"),
    [((189,), (80,)), ((9, 7, 3), (5, 4, 4)), ((9, 1, 21, 1), (1, 20, 1, 4))],
    ids=["flat", "no batch", "size-1 axes"],
)
def test_reshapes_on_either_side_match(toy, x_shape, y_shape):
    def build(x):
        return ops.reshape(layer(ops.reshape(x, X.shape)), y_shape)

    assert_is_the_one_call(run(build, [X.reshape(x_shape)], Y.reshape(y_shape), toy))


def test_weights_that_are_inputs_match(toy):
    assert_is_the_one_call(run(layer, [X, W, B], Y, toy))


def test_an_input_that_is_padded_already_matches(toy):
    done = run(lambda x: layer(x, padding=0), [np.pad(X, WIDTHS)], Y, toy)
    assert_is_the_one_call(done, PH=0, PW=0)


def test_a_batch_is_one_call(toy):
    (x,) = samples((3, 9, 7, 3))
    assert_is_the_one_call(
        run(layer, [x], np.maximum(conv_nhwc(x, W, (2, 2), PAD) + B, 0), toy), N=3
    )


def onnx_layer(separate_pad=False, **attributes):
    builder = Builder()
    x = builder.node("Transpose", builder.input(X), perm=[0, 3, 1, 2])
    if separate_pad:
        x = builder.node("Pad", x, np.array([0, 0, 1, 1] * 2))
    y = builder.node("Relu", builder.node("Conv", x, to_nchw(W), B, strides=[2, 2], **attributes))
    return builder.model(builder.node("Transpose", y, perm=[0, 2, 3, 1]))


@pytest.mark.parametrize(
    "options", [{"pads": [1] * 4}, {"auto_pad": "SAME_UPPER"}, {"separate_pad": True}], ids=str
)
def test_onnx_matches(toy, options):
    model = onnx_layer(**options)
    (expected,) = run_onnxruntime(model, {"input0": X}).values()
    assert_is_the_one_call(run(model, [X], expected, toy))


@pytest.mark.parametrize("separate_pad", [False, True])
def test_tflite_matches(toy, tmp_path, separate_pad):
    x, padded, y = (tflite.Tensor("float32", a.shape) for a in (X, np.pad(X, WIDTHS), Y))
    pad = tflite.Operator("PAD", [x, tflite.constant(WIDTHS, "int32")], padded)
    operands = [padded if separate_pad else x, *(tflite.constant(a, "float32") for a in (W, B))]
    fields = {"padding": separate_pad, "strideH": 2, "strideW": 2, "fusedActivationFunction": 1}
    conv = tflite.Operator("CONV_2D", operands, y, "Conv2D", fields)
    path = tmp_path / "layer.tflite"
    path.write_bytes(tflite.serialize(tflite.model_of(*[pad] * separate_pad, conv)))
    assert_is_the_one_call(run(path, [X], tflite.run_litert(path.read_bytes(), [X]), toy))


def test_each_axis_is_solved_on_its_own(toy):
    x, w = samples((2, 11, 13, 5), (4, 2, 4, 5))
    geometry = {"stride": (1, 2), "padding": ((3, 0), (1, 2)), "dilation": (3, 2)}
    expected = np.maximum(conv_nhwc(x, w, **geometry) + B, 0)
    done = run(lambda x: layer(x, w, **geometry), [x], expected, toy)
    assert_is_the_one_call(done, N=2, C=5, KH=2, KW=4, SH=1, DH=3, DW=2, PH=3)


def test_a_matmul_is_a_convolution_with_one_tap(toy):
    a, b = samples((6, 5), (5, 4))
    done = run(lambda a: a @ b, [a], a @ b, toy)
    assert (done.devices, len(done.events)) == (["toy"], 1)


def test_nothing_is_offloaded_unless_asked(toy):
    assert "near_misses" not in plait.compile(emitted.graph_of(layer, X)).report
    done = run(layer, [X], Y, toy, disable="offload")
    assert (done.events, done.report["offloaded_macs"]) == ([], 0)


# Near misses


def padded_term(combine):
    def term(x, w, i, j, f, r, s, c):
        return combine(guarded(x, 2 * i + r - 1, 2 * j + s - 1, c), w[f, r, s, c])

    return term


def flipped(x, w, i, j, f, r, s, c):
    return guarded(x, 2 * i - r + 1, 2 * j - s + 1, c) * w[f, r, s, c]


def masked(x, w, i, j, f, r, s, c):
    return te.if_then_else(r <= s + i, guard_round_the_read(x, w, i, j, f, r, s, c), 0)


def sheared(x, w, i, j, f, r, s, c):
    return guarded(x, i + j + r + s - 1, 2 * j + s - 1, c) * w[f, r, s, c]


def in_dtype(dtype):
    return lambda x: layer(x.astype(dtype), W.astype(dtype), B.astype(dtype))


def padded_by(**how):
    return lambda x: layer(ops.pad(x, WIDTHS, **how), padding=0)


# Each has a pattern for the words that name its cause.
NEAR_MISSES = {
    "a flipped kernel": (by_element(flipped), "flip|revers|backward"),
    "max for sum": (by_element(guard_round_the_read, te.max), "max"),
    "min for sum": (by_element(guard_round_the_read, te.min), "min"),
    "a sum of sums": (by_element(padded_term(lambda x, w: x + w)), r"add|\+"),
    "a sum of distances": (by_element(padded_term(lambda x, w: abs(x - w))), "abs"),
    "a large kernel": (lambda x: layer(x, oracles.sample((4, 7, 3, 3))), "at most 5x5"),
    "a long stride": (lambda x: layer(x, stride=(1, 3)), "strides are at most 2"),
    "padding of 1": (padded_by(value=1), r"pad.*\b1\b"),
    "edge padding": (padded_by(mode="edge"), "edge|clamp|min|max|subscript"),
    "reflected padding": (padded_by(mode="reflect"), "reflect|subscript"),
    "wrapped padding": (padded_by(mode="wrap"), "wrap|subscript"),
    "float64": (in_dtype("float64"), "float64"),
    "int32": (in_dtype("int32"), "int32"),
    "a mask that is not padding": (by_element(masked), "condition|mask|guard"),
    "a sheared window": (by_element(sheared), "subscript|window|ax[ei]s"),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_a_near_miss_runs_as_generated_code_and_says_why(toy, name):
    build, cause = NEAR_MISSES[name]
    done = run(build, [X], interpreted(build, [X]), toy)
    assert (done.events, set(done.devices), done.report["offloaded_macs"]) == ([], {"cpu"}, 0)
    (miss,) = done.report["near_misses"]
    assert set(miss) == {"name", "op", "primitive", "reason"}
    assert miss["primitive"] == "conv2d"
    assert re.search(cause, miss["reason"])


def test_a_function_without_padding_takes_only_unpadded_layers():
    accelerator = npu(primitives.conv(padding=None))
    done = run(layer, [X], Y, accelerator)
    assert done.events == []
    assert "pad" in done.reasons
    assert len(run(lambda x: layer(x, padding=0), [np.pad(X, WIDTHS)], Y, accelerator).events) == 1


def test_a_scalar_takes_the_paddings_value():
    build = padded_by(value=2)
    done = run(build, [X], interpreted(build, [X]), npu(primitives.conv(padding="scalar")))
    assert [(call["fill"], call["PH"]) for call in done.calls("conv")] == [(2, 1)]


def test_skipped_taps_are_not_a_padding_of_one():
    done = run(by_element(guard_round_the_product), [X], Y, npu(primitives.conv(padding=1)))
    assert done.events == []


@pytest.mark.parametrize("are_constant", [True, False])
@pytest.mark.parametrize("weight", [np.inf, np.nan])
def test_skipped_taps_do_not_meet_a_weight_that_may_not_be_finite(toy, weight, are_constant):
    weights = W.copy()
    weights[0, 0, 0, 0] = weight

    def build(x, w=None):
        w, axes = ops.constant(weights) if w is None else w, window_axes()
        return te.compute(
            Y.shape,
            lambda _n, i, j, f: te.sum(guard_round_the_product(x, w, i, j, f, *axes), axis=axes),
        )

    arrays = [X] if are_constant else [X, weights]
    expected = interpreted(build, arrays)
    assert np.isfinite(expected[0][0, 0]).all()  # The top row never reads that weight.
    assert "may be infinite or NaN" in run(build, arrays, expected, toy).reasons


def test_a_guard_that_the_weights_need_too_is_not_padding(toy):
    def build(x, w):
        r, c = te.reduce_axis(3, "r"), te.reduce_axis(3, "c")

        def element(f):
            return te.sum(te.if_then_else(r >= 1, x[r - 1, c] * w[f, r - 1, c], 0), axis=[r, c])

        return te.compute((4,), element)

    x, w = samples((2, 3), (4, 2, 3))
    done = run(build, [x, w], np.einsum("rc,frc->f", x, w), toy)
    assert not any(call["PH"] or call["PW"] for call in done.calls("toy"))


def test_overlapping_windows_are_unfolded_for_a_matmul():
    done = run(layer, [X], Y, npu(primitives.matmul()))
    assert sizes(done) == [(20, 4, 27)]
    assert done.report["copied_bytes"] + done.report["packed_bytes"] > 0


def test_a_limit_is_inclusive():
    accelerator = npu(primitives.matmul(most=8))
    for depth, calls in [(8, 1), (9, 2)]:
        a, b = samples((8, depth), (depth, 8))
        assert len(run(ops.matmul, [a, b], a @ b, accelerator).events) == calls


# Matmuls


def sizes(done, name="matmul"):
    return [(call["M"], call["N"], call["K"]) for call in done.calls(name)]


def test_a_pointwise_convolution_is_a_matmul():
    x, w = samples((2, 5, 3, 6), (4, 1, 1, 6))
    accelerator = npu(primitives.matmul())
    done = run(lambda x: ops.conv2d(x, w, layout="NHWC"), [x], conv_nhwc(x, w), accelerator)
    assert (sizes(done), done.report["copied_bytes"]) == ([(30, 4, 6)], 0)


def test_a_pointwise_convolution_in_nchw_has_its_weights_on_the_left():
    x, w = samples((1, 6, 5, 3), (4, 6, 1, 1))
    done = run(lambda x: ops.conv2d(x, w), [x], oracles.conv2d(x, w), npu(primitives.matmul()))
    assert (sizes(done), done.report["copied_bytes"]) == ([(4, 15, 6)], 0)


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "calls"),
    [
        ((2, 3, 4, 5), (2, 3, 5, 6), [(4, 6, 5)] * 6),
        ((3, 4, 5), (5, 6), [(12, 6, 5)]),
        ((4, 5), (3, 5, 6), [(4, 6, 5)] * 3),
        ((2, 1, 4, 5), (3, 5, 6), [(4, 6, 5)] * 6),
    ],
)
def test_batches_become_rows_or_a_loop_of_calls(a_shape, b_shape, calls):
    a, b = samples(a_shape, b_shape)
    done = run(ops.matmul, [a, b], a @ b, npu(primitives.matmul()))
    assert (sizes(done), done.devices, done.report["copied_bytes"]) == (calls, ["npu"], 0)
    assert done.report["offloaded_macs"] == done.report["macs"]


@pytest.mark.parametrize("shapes", [((5,), (5, 6)), ((4, 5), (5,)), ((5,), (5,))], ids=str)
def test_a_vector_is_a_matrix_with_an_axis_of_one(shapes):
    a, b = samples(*shapes)
    done = run(ops.matmul, [a, b], np.asarray(a @ b), npu(primitives.matmul()))
    assert (done.devices, len(done.events)) == (["npu"], 1)


@pytest.mark.parametrize("shape", [(0, 3, 4), (3, 0, 4), (3, 4, 0)], ids=str)
def test_an_empty_product_needs_no_call(shape):
    a, b = samples(shape[:2], shape[1:])
    assert run(ops.matmul, [a, b], a @ b, npu(primitives.matmul())).events == []


# Epilogues

A, WT, SCALE, BIAS, RESIDUAL = samples((5, 7), (7, 6), (6,), (6,), (5, 6))
UNCLAMPED = {"low": -math.inf, "high": math.inf, "squash": 0}
EPILOGUES = {
    "none": (lambda m, y: y, {}),
    "bias": (lambda m, y: y + BIAS, {}),
    "one number as the bias": (lambda m, y: y + 2, {}),
    "scale": (lambda m, y: SCALE * y, {}),
    "relu": (lambda m, y: m.maximum(y, 0), {"low": 0}),
    "upper bound": (lambda m, y: m.minimum(3, y), {"high": 3}),
    "all": (lambda m, y: m.clip(BIAS + y * SCALE, -2, 6), {"low": -2, "high": 6}),
}


@pytest.mark.parametrize("name", EPILOGUES)
def test_what_an_epilogue_lacks_is_an_identity(name):
    after, scalars = EPILOGUES[name]
    done = run(lambda a: after(ops, a @ WT), [A], after(np, A @ WT), npu(primitives.dense()))
    assert done.devices == ["npu"]
    assert done.calls("dense") == [{"M": 5, "N": 6, "K": 7} | UNCLAMPED | scalars]


def test_a_flag_picks_an_epilogue(toy):
    # Where tanh saturates, every implementation of it agrees.
    done = run(lambda a: ops.tanh(a @ (WT * 64)), [A], np.sign(A @ WT), npu(primitives.dense()))
    assert (done.devices, done.calls("dense")[0]["squash"]) == (["npu"], 1)
    plain = run(
        lambda x: ops.conv2d(x, W, stride=2, padding=1, layout="NHWC"),
        [X],
        conv_nhwc(X, W, (2, 2), PAD),
        toy,
    )
    assert_is_the_one_call(plain, relu=0)


@pytest.mark.parametrize(
    "after",
    [
        lambda m, y: m.abs(y + BIAS),
        lambda m, y: m.maximum(y, 0) + BIAS,
        lambda m, y: m.maximum(y + RESIDUAL, 0),
        lambda m, y: m.maximum(y, BIAS),
        lambda m, y: m.maximum(m.minimum(y, -1), 2),
        lambda m, y: y * (y + BIAS),
        lambda m, y: (y + BIAS).astype("int32"),
    ],
    ids=["abs", "bias last", "residual", "bounds by column", "crossed", "read twice", "cast"],
)
def test_generated_code_does_the_rest_of_an_epilogue(after):
    done = run(lambda a: after(ops, a @ WT), [A], after(np, A @ WT), npu(primitives.dense()))
    assert (done.devices, len(done.events), done.report["copied_bytes"]) == (["npu", "cpu"], 1, 0)


def test_an_epilogue_stops_at_a_value_that_is_needed():
    def build(a):
        y = a @ WT + BIAS
        return [y, ops.relu(y)]

    y = A @ WT + BIAS
    done = run(build, [A], [y, np.maximum(y, 0)], npu(primitives.dense()))
    assert [call["low"] for call in done.calls("dense")] == [-math.inf]


def test_identities_keep_infinities_and_nan():
    a, b = np.float32([[np.inf, 1], [-np.inf, 1], [np.nan, 1]]), np.ones((2, 2), np.float32)
    assert run(lambda a: a @ b, [a], a[:, [0, 0]], npu(primitives.dense())).devices == ["npu"]


# Other kinds of primitive


def pooled(x):
    return to_nhwc(oracles.max_pool2d(to_nchw(x), (3, 2), (2, 1), PAD, (1, 1)))


def pool(x, padding=1):
    return ops.max_pool2d(x, (3, 2), stride=(2, 1), padding=padding, layout="NHWC")


def test_a_max_pool_matches():
    x = samples((2, 9, 7, 3))[0] - 5
    done = run(pool, [x], pooled(x), npu(primitives.max_pool()))
    assert (
        done.calls("max_pool")
        == [{"C": 3, "KH": 3, "KW": 2, "SH": 2, "SW": 1, "PH": 1, "PW": 1}] * 2
    )
    assert (done.devices, done.report["copied_bytes"]) == (["npu"], 0)


def test_a_max_pool_of_zero_padding_does_not():
    def build(x):
        return pool(ops.pad(x, WIDTHS), padding=0)

    done = run(build, [X - 5], interpreted(build, [X - 5]), npu(primitives.max_pool()))
    assert done.events == []
    assert "pad" in done.reasons


def test_an_element_wise_primitive_takes_any_rank():
    a, b = samples((2, 3, 4), (2, 3, 4))
    done = run(lambda a, b: b - a, [a, b], b - a, npu(primitives.subtract()))
    assert (done.events, done.devices) == ([("subtract", {"N": 24})], ["npu"])


def test_an_element_wise_primitive_does_not_write_over_its_operands():
    a, b = samples((50,), (50,))
    accelerator = npu(primitives.subtract())
    done = run(lambda a, b: ((a - b) - b) - b, [a.copy(), b], a - 3 * b, accelerator, donate="x0")
    assert len(done.events) == 3


def test_another_operator_is_not_taken():
    a, b = samples((24,), (24,))
    assert run(ops.add, [a, b], a + b, npu(primitives.subtract())).events == []


# Several primitives


def test_each_layer_finds_its_primitive():
    (w,) = samples((3 * 5 * 4, 6))
    accelerator = npu(primitives.max_pool(), primitives.dense(), primitives.conv())
    done = run(
        lambda x: ops.reshape(pool(layer(x)), (1, -1)) @ w + BIAS,
        [X],
        pooled(Y).reshape(1, -1) @ w + BIAS,
        accelerator,
    )
    assert [name for name, _ in done.events] == ["conv", "max_pool", "dense"]
    assert (done.report["copied_bytes"], done.report["near_misses"]) == (0, [])


def test_the_longest_epilogue_wins():
    accelerator = npu(primitives.matmul(), primitives.dense())
    done = run(lambda a: a @ WT + BIAS, [A], A @ WT + BIAS, accelerator)
    assert [name for name, _ in done.events] == ["dense"]


def test_the_fewest_calls_win():
    accelerator = npu(primitives.matmul("tile", tile=(2, 2, 7)), primitives.matmul())
    assert sizes(run(lambda a: a @ WT, [A], A @ WT, accelerator)) == [(5, 6, 7)]


def test_of_equals_the_first_wins():
    both = {"matmul": primitives.matmul(), "staged_matmul": primitives.staged_matmul()}
    for names in (list(both), list(both)[::-1]):
        done = run(ops.matmul, [A, WT], A @ WT, npu(*map(both.get, names)))
        assert [name for name, _ in done.events] == names[:1]


def test_a_primitive_over_its_limit_leaves_the_work_to_the_next():
    accelerator = npu(primitives.matmul(most=4), primitives.staged_matmul())
    done = run(ops.matmul, [A, WT], A @ WT, accelerator)
    assert [name for name, _ in done.events] == ["staged_matmul"]


# Random problems


def viewed(random, shape):
    """Another shape, and a view that turns that into `shape`, in either NumPy or `ops`."""
    axis = int(random.integers(len(shape)))
    order = random.permutation(len(shape)).tolist()
    start, step = int(random.integers(3)), int(random.integers(1, 3))
    longer = (*shape[:axis], shape[axis] * step + start, *shape[axis + 1 :])
    views = [
        (shape, lambda m, x: x),
        ((math.prod(shape),), lambda m, x: m.reshape(x, shape)),
        (tuple(shape[i] for i in np.argsort(order)), lambda m, x: m.transpose(x, order)),
        (longer, lambda m, x: x[(slice(None),) * axis + (slice(start, None, step),)]),
    ]
    return views[random.integers(len(views))]


def random_view_of_result(random, rank):
    order = random.permutation(rank).tolist()
    views = [
        lambda m, y: y,
        lambda m, y: m.reshape(y, (-1,)),
        lambda m, y: m.flip(y, order[0]) * 2,
        lambda m, y: m.transpose(y, order),
        lambda m, y: m.transpose(y, order) * 2,
        lambda m, y: m.concatenate([y, y * y], order[0]),
    ]
    return views[random.integers(len(views))]


def random_conv(random):
    kernel, stride, dilation = random.integers(1, [[4], [3], [3]], (3, 2)).tolist()
    padding = random.integers(0, 3, (2, 2)).tolist()
    batch, channels, filters = random.integers(1, [3, 10, 10]).tolist()
    image = [k * d + int(random.integers(1, 7)) for k, d in zip(kernel, dilation, strict=True)]
    geometry = {"stride": stride, "padding": padding, "dilation": dilation}

    def apply(m, x, w):
        if m is np:
            return conv_nhwc(x, w, **geometry)
        return ops.conv2d(x, w, layout="NHWC", **geometry)

    choices = [{}, {"block": 4}, {"padding": "scalar"}, {"memory": primitives.scratchpad()}]
    primitive = primitives.conv(**choices[random.integers(len(choices))])
    return apply, (batch, *image, channels), (filters, *kernel, channels), primitive


def random_matmul(random):
    m, n, k = random.integers(2, 40, 3).tolist()
    batch = random.integers(1, 4, random.integers(2)).tolist()
    tile = tuple(random.choice([4, 8, 16], 3).tolist())
    options = {"accumulates": [False, True, "flag"][random.integers(3)], "align": 16}
    choices = [
        primitives.matmul(),
        primitives.matmul(strided=True),
        primitives.dense(block=8),
        primitives.matmul(tile=tile, **options),
        primitives.matmul(tile=tile, strided=True, **options),
        primitives.matmul(memory=primitives.scratchpad(), **options),
    ]
    return lambda m, a, b: a @ b, (*batch, m, k), (k, n), choices[random.integers(len(choices))]


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("problem", [random_conv, random_matmul])
def test_random_problems_between_random_views_match(problem, seed):
    random = np.random.default_rng(seed)
    apply, x_shape, w_shape, primitive = problem(random)
    stored, before = viewed(random, x_shape)
    after = random_view_of_result(random, len(x_shape))
    x, w = samples(stored, w_shape)
    has_neighbour, has_relu, has_constant = random.integers(2, size=3)

    def build(m, x, w=w):
        y = apply(m, before(m, x + 1 if has_neighbour else x), w)
        return after(m, m.maximum(y, 0) if has_relu else y)

    arrays = [x] if has_constant else [x, w]
    accelerator = npu(primitive, header="spad.h")
    done = run(lambda *inputs: build(ops, *inputs), arrays, build(np, *arrays), accelerator)
    assert done.events, done.report["near_misses"]
