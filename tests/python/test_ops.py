"""Each operator against NumPy, or against ONNX's reference where NumPy has none."""

import itertools

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import oracles
import plait
from oracles import DTYPES, FLOATS, INTEGERS, check, sample
from plait import ops, te
from plait._internal import constant_value, rename
from plait._tensor import apply

NUMBERS = INTEGERS + FLOATS


def edge_values(dtype):
    kind = np.dtype(dtype).kind
    if kind == "b":
        return np.array([False, True])
    if kind == "f":
        return np.array(
            [0, -0.0, 1, -1, 0.1, 0.5, 1.5, -2.5, 7, -100, np.inf, -np.inf, np.nan], dtype
        )
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 100, info.max - 1, info.max]
    return np.array(values + ([-1, -2, -7, info.min] if kind == "i" else []), dtype)


def check_functions(names, arrays, **tolerance):
    with np.errstate(all="ignore"):
        expected = [getattr(np, name)(*arrays) for name in names]
    check(lambda *x: [getattr(ops, name)(*x) for name in names], arrays, expected, **tolerance)


def onnx_reference(op, *arrays, **attributes):
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    node = helper.make_node(op, names, ["y"], **attributes)
    return ReferenceEvaluator(node).run(None, dict(zip(names, arrays, strict=True)))[0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_functions_on_every_pair_of_edge_values(dtype):
    names = ["minimum", "maximum", "equal", "not_equal", "less", "less_equal", "greater"]
    names += ["greater_equal", "logical_and", "logical_or", "logical_xor"]
    if dtype in NUMBERS:
        names += ["add", "subtract", "multiply", "floor_divide", "remainder", "fmod"]
    names += ["divide"] if dtype in FLOATS else ["bitwise_and", "bitwise_or", "bitwise_xor"]
    if dtype in INTEGERS:
        names += ["left_shift", "right_shift"]
    values = edge_values(dtype)
    check_functions(names, [values[:, None], values])


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary_functions_on_edge_values(dtype):
    names = ["logical_not", "isnan", "sqrt" if dtype in FLOATS else "invert"]
    if dtype in NUMBERS:
        names += ["negative", "abs", "sign", "round"]
    if dtype in FLOATS:
        names += ["floor", "ceil"]
    check_functions(names, [edge_values(dtype)])


@pytest.mark.parametrize("dtype", FLOATS)
def test_transcendental_functions(dtype):
    x = np.concatenate([edge_values(dtype), np.linspace(-9, 9, 101, dtype=dtype)])
    twins = {name: getattr(np, name) for name in ["exp", "log", "tanh", "sin", "cos"]}
    twins |= {"erf": oracles.erf, "sigmoid": lambda a: 1 / (1 + np.exp(-a))}
    with np.errstate(all="ignore"):
        expected = [twin(x.astype(float)).astype(dtype) for twin in twins.values()]
        expected += [(x.astype(float) ** p).astype(dtype) for p in (2, 1.5, -3)]
    info = np.finfo(dtype)
    check(
        lambda t: [getattr(ops, name)(t) for name in twins] + [t**2, t**1.5, t**-3],
        [x],
        expected,
        rtol=4 * float(info.eps),
        atol=float(info.tiny),
    )


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64"])
def test_integer_power_wraps(dtype):
    base = edge_values(dtype)[:, None]
    exponent = np.array([0, 1, 2, 5, 100, np.iinfo(dtype).max], dtype)
    check(lambda a, b: [a**b, a**3, a**0], [base, exponent], [base**exponent, base**3, base**0])


def test_integer_quotients_that_truncate():
    x = np.array([-7, -2, -1, 1, 7], np.int32)
    expected = np.array([[0, 0, -1, 1, 0], [-3, -1, 0, 0, 3]], np.int32)
    check(lambda t: [t**-3, apply("truncate_divide", t, 2)], [x], list(expected))


def test_python_operators_and_their_reflections():
    def build(x):
        return [
            *[x + 2, 2 + x, x - 2, 9 - x, x * 3, 3 * x, x // 2, 9 // x, x % 3, 9 % x, 2**x],
            *[x & 6, 6 & x, x | 8, 8 | x, x ^ 5, 5 ^ x, x << 1, 1 << x, x >> 1, 64 >> x],
            *[x < 3, x <= 3, x > 3, x >= 3, x == 3, x != 3, -x, +x, ~x, abs(-x)],
            *[array - x, x - array, array @ x, np.int16(7) - x],
        ]

    array = np.arange(1, 6, dtype=np.int16)
    check(build, [array[::-1]], build(array[::-1]))


def test_numbers_adopt_the_dtype_of_the_tensor():
    x = np.array([1, 2, 3], np.float64)
    check(lambda t: [t * 0.1, 1 / t, t + np.float32(2)], [x], [x * 0.1, 1 / x, x + 2])
    big = np.array([1], np.uint64)
    check(lambda t: t + (2**64 - 2), [big], big + (2**64 - 2))
    assert (te.placeholder((), "float32") / np.sqrt(64)).dtype == "float32"


def test_where_clip_and_relu():
    x, condition = edge_values("float32"), sample((3, 1), "bool")
    check(
        lambda c, t: [
            *[ops.where(c, t, -1), ops.where(t, 1.0, 2.0), ops.relu(t)],
            *[ops.clip(t, -1, 2), ops.clip(t, max=0), ops.clip(t, t[2]), ops.clip(t, 3, 1)],
        ],
        [condition, x],
        [
            *[np.where(condition, x, -1), np.where(x, 1, 2).astype("f4"), np.maximum(x, 0)],
            *[np.clip(x, -1, 2), np.minimum(x, 0), np.maximum(x, 1), np.clip(x, 3, 1)],
        ],
    )


@pytest.mark.parametrize("source", DTYPES)
def test_cast_to_every_dtype(source):
    x = np.array([0, 1, 2.75, 100], np.float64).astype(source)
    check(lambda t: [ops.cast(t, to) for to in DTYPES], [x], [x.astype(to) for to in DTYPES])


def test_cast_to_an_integer_saturates():
    x = np.array([-1e9, -1.9, 1e9, np.nan], np.float32)
    check(lambda t: t.astype(np.int8), [x], np.array([-128, -1, 127, 0], np.int8))


def test_a_constant_is_a_copy():
    values = np.arange(6, dtype=">i4").reshape(2, 3).T
    tensor, expected = ops.constant(values), values.astype(np.int32)
    values[...] = 0
    check(lambda: tensor, [], expected)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float16", "float32"])
@pytest.mark.parametrize("name", ["sum", "prod", "min", "max"])
def test_reductions_keep_their_dtype(name, dtype):
    x = sample((3, 1, 2), dtype)
    options = list(itertools.product([None, 0, 1, -1, (0, 2), ()], [False, True]))
    expected = [getattr(np, name)(x, axis, keepdims=keep).astype(dtype) for axis, keep in options]
    check(lambda t: [getattr(ops, name)(t, a, keepdims=k) for a, k in options], [x], expected)


def test_reductions_over_nothing():
    x = np.zeros((2, 0), np.float32)
    expected = [x.sum(1), x.prod(1), x.max(0), np.full(2, np.nan, np.float32)]
    check(lambda t: [ops.sum(t, 1), ops.prod(t, 1), ops.max(t, 0), ops.mean(t, 1)], [x], expected)


def test_float16_accumulates_in_float32():
    x = np.full(5000, 20, np.float16)  # A float16 sum would overflow, and stall long before.
    check(lambda t: [ops.mean(t), ops.sum(t / 20)], [x], [np.float16(20), np.float16(5000)])


@pytest.mark.parametrize("dtype", ["bool", "uint64", "float16", "float32"])
@pytest.mark.parametrize("name", ["argmin", "argmax"])
def test_the_first_extreme_or_nan_wins(name, dtype):
    x = sample((4, 1, 19), dtype)
    if dtype in FLOATS:
        x[1, 0, [5, 9]] = np.nan
    options = list(itertools.product([None, 0, 1, -1], [False, True]))
    expected = [getattr(np, name)(x, axis, keepdims=keep) for axis, keep in options]
    check(lambda t: [getattr(ops, name)(t, a, keepdims=k) for a, k in options], [x], expected)


@pytest.mark.parametrize(
    ("name", "shape", "arguments"),
    [
        ("reshape", (2, 3, 4), [(4, 6), (-1, 2), 24, (1, 3, 1, 8)]),
        ("reshape", (0, 3), [(3, 0), -1, (0, 5, 2)]),
        ("reshape", (1, 1), [(), (1,)]),
        ("transpose", (2, 3, 4), [None, (1, -1, 0), (0, 1, 2)]),
        ("broadcast_to", (3, 1), [(3, 4), (2, 3, 1), (3, 0)]),
        ("flip", (2, 3, 4), [None, 1, (0, -1), ()]),
        ("flip", (0, 2), [None]),
        ("squeeze", (1, 3, 1), [None, 0, -1, ()]),
        ("expand_dims", (2, 3), [0, -1, (0, 3), (-1, 1)]),
    ],
)
def test_views(name, shape, arguments):
    x = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    expected = [getattr(np, name)(x, argument) for argument in arguments]
    check(lambda t: [getattr(ops, name)(t, argument) for argument in arguments], [x], expected)


def test_every_slice_of_a_short_axis():
    x = np.arange(4, dtype=np.int8)
    bounds = [None, -(10**30), -5, -4, -1, 0, 2, 4, 10**30]
    for key in itertools.starmap(slice, itertools.product(bounds, bounds, [*bounds[:5], 1, 3])):
        np.testing.assert_array_equal(constant_value(ops.constant(x)[key]), x[key], strict=True)


def test_integers_new_axes_and_ellipses_as_subscripts():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    s = np.s_
    keys = [
        s[1],
        s[-1, 2, np.int64(-4)],
        s[..., 1],
        s[None, :, ..., None, ::-2],
        s[1:, ..., 0, :],
        (),
    ]
    check(lambda t: [t[key] for key in keys], [x], [x[key] for key in keys])


def test_split():
    x = sample((2, 6))
    check(
        lambda t: ops.split(t, 3, axis=1) + ops.split(t, [1, 1, -2, 9], axis=-1),
        [x],
        np.split(x, 3, axis=1) + np.split(x, [1, 1, -2, 9], axis=-1),
    )


def test_concatenate_skips_empty_parts():
    parts = [sample((2, n), "int8", seed) for seed, n in enumerate([0, 3, 0, 1, 17, 0])]
    check(lambda *t: ops.concatenate(t, -1), parts, np.concatenate(parts, -1))
    check(lambda t: ops.concatenate([t, t], 1), parts[:1], parts[0])


def test_concatenate_takes_more_parts_than_an_expression_can_nest():
    parts = [np.array([i]) for i in range(2000)]
    np.testing.assert_array_equal(constant_value(ops.concatenate(parts)), np.arange(2000))


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(mode):
    x = np.arange(12, dtype=np.float32).reshape(1, 3, 4)
    widths = [1, (0, 2), [(1, 0), (0, 0), (2, 1)], [(0, 0), (7, 9), (0, 0)]]
    expected = [np.pad(x, width, mode) for width in widths]
    check(lambda t: [ops.pad(t, width, mode=mode) for width in widths], [x], expected)


def test_pad_with_a_value_known_at_run_time():
    x, empty, value = sample((2, 2)), sample((0, 2)), np.array(9, np.float32)
    expected = [np.pad(array, 1, constant_values=9) for array in (x, empty)]
    check(lambda a, b, v: [ops.pad(a, 1, v), ops.pad(b, 1, v)], [x, empty, value], expected)


@pytest.mark.parametrize(
    "indices", [2, -1, [0, 2, 4], [4, -5, 1], [[0, 1], [2, 3]], [[3], [3]], []]
)
def test_take(indices):
    x, at = np.arange(30, dtype=np.float32).reshape(2, 5, 3), np.array(indices, np.int8)
    check(
        lambda t, i: [ops.take(t, indices, 1), ops.take(t, i, -2), ops.take(t, i)],
        [x, at],
        [np.take(x, at, 1), np.take(x, at, 1), np.take(x, at)],
    )


def test_strided_set():
    x, update = np.zeros((6, 7), np.int32), np.arange(1, 7, dtype=np.int32).reshape(2, 3)
    forward, backward = x.copy(), x.copy()
    forward[1:3, 2:7:2] = update
    backward[5:1:-2, 2::-1] = update
    check(
        lambda t, u, first, second: [
            ops.strided_set(t, u, (1, -5), (1, 2)),
            ops.strided_set(t, u, first, (1, 2)),
            ops.strided_set(t, u, (-1, 2), (-2, -1)),
            ops.strided_set(t, u, (second, first[1]), (-2, -1)),
            ops.strided_set(t, u[:0], (0, 0)),
        ],
        [x, update, np.array([1, 2], np.uint8), np.array(5)],
        [forward, forward, backward, backward, x],
    )


def test_scatter_keeps_the_last_update():
    x, at = np.zeros((3, 4), np.float32), np.array([[1, -1, 1], [0, 2, -2]])
    updates = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    expected = np.array([[0, 3, 0, 2], [4, 0, 6, 0], [0, 0, 0, 0]], np.float32)
    check(
        lambda t, i, u: [
            ops.scatter(t, i, u, 1),
            ops.scatter(t, at, u, -1),
            ops.scatter(t, i, 1, 1),
        ],
        [x, at, updates],
        [expected, expected, np.sign(expected)],
    )


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32"])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7, 5), (5, 19)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
        ((0, 1), (1, 2)),
    ],
)
def test_matmul(left, right, dtype):
    a, b = sample(left, dtype), sample(right, dtype, seed=1)
    check(ops.matmul, [a, b], a @ b)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("dtype", "weights", "options"),
    [
        ("float32", (20, 6, 3, 3), {"padding": ((1, 1), (1, 1))}),
        ("float32", (5, 6, 1, 1), {"stride": (2, 2)}),
        ("float32", (6, 1, 3, 3), {"groups": 6, "padding": ((0, 1), (2, 0)), "stride": (2, 1)}),
        ("float32", (12, 1, 3, 1), {"groups": 6}),
        ("float16", (4, 3, 2, 3), {"groups": 2, "dilation": (3, 2)}),
        ("int32", (3, 6, 7, 9), {"padding": ((0, 0), (9, 9))}),
    ],
)
def test_conv2d(dtype, weights, options, layout):
    x, w, bias = (
        sample((2, 6, 7, 9), dtype),
        sample(weights, dtype, 1),
        sample(weights[0], dtype, 2),
    )
    arrange = oracles.to_nhwc if layout == "NHWC" else np.asarray
    plain = oracles.conv2d(x, w, **options)
    check(
        lambda t, k, b: [
            ops.conv2d(t, k, layout=layout, **options),
            ops.conv2d(t, arrange(w), b, layout=layout, **options),
        ],
        [arrange(x), arrange(w), bias],
        [arrange(plain), arrange(plain + bias[:, None, None])],
    )


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"stride": (2, 2), "padding": ((0, 0), (0, 0)), "dilation": (1, 1)},
        {"stride": (1, 3), "padding": ((1, 2), (1, 0)), "dilation": (2, 1)},
    ],
)
def test_pooling(geometry, layout):
    x = sample((2, 3, 7, 8)) - 4  # Negative, so that a padding of zeros would show.
    arrange = oracles.to_nhwc if layout == "NHWC" else np.asarray
    options = {"kernel": (3, 2), **geometry}
    expected = [oracles.max_pool2d(a, **options) for a in (x, x.astype("int8"))]
    expected += [oracles.avg_pool2d(x, **options, count_include_pad=pad) for pad in (0, 1)]
    check(
        lambda t: (
            [ops.max_pool2d(a, layout=layout, **options) for a in (t, t.astype("int8"))]
            + [ops.avg_pool2d(t, layout=layout, count_include_pad=pad, **options) for pad in (0, 1)]
        ),
        [arrange(x)],
        [arrange(array) for array in expected],
    )


def test_ceil_mode_keeps_only_windows_that_start_in_the_input():
    def row(*values):
        return np.array(values, np.float32).reshape(1, 1, 1, -1)

    overhanging = {"kernel": (1, 3), "stride": (1, 2), "padding": (0, 1), "ceil_mode": True}
    check(
        lambda t: [
            ops.max_pool2d(t, (1, 3), ceil_mode=True),
            ops.max_pool2d(t, (1, 2), padding=(0, (0, 1)), ceil_mode=True),
            ops.avg_pool2d(t, **overhanging),
            ops.avg_pool2d(t, **overhanging, count_include_pad=True),
        ],
        [row(3, 6, 9, 12)],
        [row(9, 12), row(6, 12), row(4.5, 9, 12), row(3, 9, 6)],
    )


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "linear"]
)
def test_resize(coordinates, rounding):
    x = np.random.default_rng(0).normal(size=(2, 4, 8)).astype(np.float32)
    mode, rounding = ("linear", "floor") if rounding == "linear" else ("nearest", rounding)
    shapes, scales = [(2, 8, 4), (2, 1, 11), (1, 3, 24)], [(1, 2, 0.5), (1, 1.625, 0.71875)]
    theirs = {"mode": mode, "coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    expected = [onnx_reference("Resize", x, None, None, np.array(s), **theirs) for s in shapes]
    expected += [onnx_reference("Resize", x, None, np.array(s), **theirs) for s in scales]
    ours = {"mode": mode, "coordinates": coordinates, "rounding": rounding}
    check(
        lambda t: (
            [ops.resize(t, s, **ours) for s in shapes]
            + [ops.resize(t, scales=s, **ours) for s in scales]
        ),
        [x],
        expected,
        atol=1e-6,
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_does_not_overflow(axis, dtype):
    x = sample((3, 21), dtype) + np.array(1000, dtype)
    x[0, 0] = -np.inf
    logs = oracles.log_softmax(x.astype(float), axis)
    eps = float(np.finfo(dtype).eps)
    check(
        lambda t: [ops.softmax(t, axis), ops.log_softmax(t, axis)],
        [x],
        [np.exp(logs).astype(dtype), logs.astype(dtype)],
        rtol=4 * eps,
        atol=2 * eps,
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_normalization(dtype):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 5, 5)).astype(dtype)
    parameters = rng.uniform(0.5, 2, (4, 5)).astype(dtype)
    wide, (scale, bias, mean, variance) = x.astype(float), parameters.astype(float)[..., None]

    def standardized(axes):
        centred = wide - wide.mean(axes, keepdims=True)
        return centred / np.sqrt(wide.var(axes, keepdims=True) + 0.25)

    expected = [(wide - mean) / np.sqrt(variance + 0.25) * scale + bias]
    expected += [standardized(2) * scale.T + bias.T, standardized((1, 2))]
    check(
        lambda t: [
            ops.batch_norm(t, *parameters, epsilon=0.25),
            ops.layer_norm(t, *parameters[:2], epsilon=0.25),
            ops.layer_norm(t, axis=1, epsilon=0.25),
        ],
        [x],
        [array.astype(dtype) for array in expected],
        atol=16 * float(np.finfo(dtype).eps),
    )


def test_a_value_is_constant_only_if_it_reads_no_input():
    shape = ops.concatenate([ops.constant([2]), ops.constant([3, 4]) * 2])
    assert constant_value(rename(shape, "shape")).tolist() == [2, 6, 8]
    assert constant_value(shape + te.placeholder((3,), "int64")) is None


def test_every_public_name_is_documented():
    for module in (plait, ops, te):
        assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_a_window_of_minus_infinities_has_that_maximum():
    x = te.placeholder((1, 1, 2, 4), name="x")
    module = plait.compile(plait.Graph([x], [ops.max_pool2d(x, 2, padding=((0, 0), (1, 1)))]))
    image = np.float32([[[[-np.inf, -np.inf, 3, -np.inf]] * 2]])
    assert module(image).ravel().tolist() == [-np.inf, 3, -np.inf]
