"""The functions that are composed from others, against NumPy in more precision."""

import numpy as np
import pytest

import plait
from onnx_models import Builder, ints

SELU_ALPHA, SELU_GAMMA = float(np.float32(1.67326319)), float(np.float32(1.05070102))
FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Celu": lambda x: np.where(x < 0, np.expm1(x), x + 0),
    "Cosh": np.cosh,
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Expm1": np.expm1,
    "Log1p": np.log1p,
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Selu": lambda x: SELU_GAMMA * np.where(x < 0, SELU_ALPHA * np.expm1(x), x + 0),
    "Sign": np.sign,
    "Sinh": np.sinh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + np.abs(x)),
    "Tan": np.tan,
}


def arguments(dtype):
    """Every magnitude, and many near 1 and near where the exponential overflows."""
    limits, random = np.finfo(dtype), np.random.default_rng(0)
    overflow = np.log(float(limits.max))
    near = 2 ** random.uniform(-limits.nmant - 1, 0, 500)
    positive = np.concatenate(
        [
            [0, 1, limits.smallest_subnormal, limits.max, np.inf, np.nan],
            2 ** random.uniform(limits.minexp - limits.nmant, limits.maxexp - 1, 2000),
            random.uniform(0, 3, 4000),
            random.uniform(0, overflow, 1000),
            overflow + random.uniform(-1, 1, 100),
            1 - near,
            1 + near,
        ]
    ).astype(dtype)
    return np.concatenate([positive, -positive])


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(("dtype", "ulps"), [(np.float16, 1), (np.float32, 4), (np.float64, 4)])
def test_functions_are_accurate_and_keep_special_values(dtype, ulps, target):
    builder, x = Builder(29), arguments(dtype)
    name = builder.input(x)
    model = builder.model(*(builder.node(op, name, outputs=[op])[0] for op in FUNCTIONS))
    for op, actual in plait.compile(model, target).run(builder.feeds).items():
        with np.errstate(all="ignore"):
            exact = FUNCTIONS[op](x.astype(np.longdouble))
            rounded = exact.astype(dtype)
            errors = np.abs(actual - exact) / np.spacing(np.abs(rounded))
        is_special = ~np.isfinite(rounded) | (x == 0)
        np.testing.assert_array_equal(actual[is_special], rounded[is_special], op, strict=True)
        assert np.array_equal(np.signbit(actual[x == 0]), np.signbit(rounded[x == 0])), op
        # Mish multiplies a denormal softplus, which has few digits, by a large number.
        is_ordinary = ~is_special & ((op != "Mish") | (x > np.log(np.finfo(dtype).tiny)))
        assert errors[is_ordinary].max() <= ulps, op


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_both_remainders_keep_signs_and_special_values(dtype):
    a = np.array([0, 1.5, 3, 7.25, np.inf, np.nan], dtype)
    a = np.concatenate([a, -a])
    builder = Builder(28)
    names = builder.input(a[:, None]), builder.input(a)
    model = builder.model(*(builder.node("Mod", *names, fmod=fmod) for fmod in (0, 1)))
    for actual, function in zip(
        plait.compile(model)(a[:, None], a), (np.mod, np.fmod), strict=True
    ):
        with np.errstate(all="ignore"):
            expected = function(a[:, None], a)
        np.testing.assert_array_equal(actual, expected, strict=True)
        assert np.array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def test_log_softmax_keeps_a_probability_near_one():
    x = np.float32([[0, -30, -31], [5, 5, -np.inf], [-20, 1, -np.inf]])
    builder = Builder()
    actual = plait.compile(builder.model(builder.node("LogSoftmax", builder.input(x))))(x)
    shifted = x.astype(float) - x.max(-1, keepdims=True)
    expected = shifted - np.logaddexp.reduce(shifted, -1, keepdims=True)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_spelled_out_log_sum_exp_keeps_small_terms_and_its_sum(dtype):
    rows = [[0, -8, -9], [0, -40, -np.inf], [0, 0, -9], [-3, -4, -5], [0, 2, 1], [0, np.nan, -1]]
    builder, x = Builder(), np.array(rows, dtype)
    total = builder.node("ReduceSum", builder.node("Exp", builder.input(x)), ints(1), keepdims=0)
    logs, totals = plait.compile(builder.model(builder.node("Log", total), total))(x)
    with np.errstate(all="ignore"):
        exact = np.logaddexp.reduce(x.astype(np.longdouble), 1)
        expected = exact.astype(dtype), np.exp(exact).astype(dtype)
    np.testing.assert_allclose((logs, totals), expected, rtol=4 * np.finfo(dtype).eps)
