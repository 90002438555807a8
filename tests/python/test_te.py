"""Tensors that are written by hand with te.compute."""

import numpy as np
import pytest

import oracles
import plait
from oracles import check, sample
from plait import ops, te


def test_a_tensor_describes_itself():
    x = te.placeholder([2, 3], np.int16, name="x")
    y = te.compute((3, 2), lambda i, j: x[j, i], name="y")
    assert (y.name, y.shape, y.ndim, y.size, y.dtype) == ("y", (3, 2), 2, 6, "int16")
    assert repr(x) == "Tensor('x', shape=(2, 3), dtype=int16)"
    assert {x: 1, y: 2}[y] == 2


@pytest.mark.parametrize("depth", [0, 1, 7])
def test_matmul_by_hand(depth):
    a, b = sample((5, depth)), sample((depth, 18), seed=1)
    k = te.reduce_axis(depth)
    check(
        lambda p, q: te.compute((5, 18), lambda i, j: te.sum(p[i, k] * q[k, j], axis=k)),
        [a, b],
        a @ b,
    )


def test_padded_convolution_by_hand():
    x, w = sample((1, 3, 6, 7)), sample((17, 3, 3, 3), seed=1)
    c, r, s = te.reduce_axis(3, "c"), te.reduce_axis(3, "r"), te.reduce_axis(3, "s")

    def build(image):
        weights = ops.constant(w)

        def element(n, o, row, column):
            i, j = row + r - 1, column + s - 1
            pixel = te.if_then_else((i >= 0) & (i < 6) & ~((j < 0) | (j > 6)), image[n, c, i, j], 0)
            return te.sum(pixel * weights[o, c, r, s], axis=[c, r, s])

        return te.compute((1, 17, 6, 7), element)

    check(build, [x], oracles.conv2d(x, w, padding=((1, 1), (1, 1))))


def test_reductions_nest_inside_larger_expressions():
    x = sample((4, 3, 5), "int32")
    j, k = te.reduce_axis(3), te.reduce_axis(5)

    def build(t):
        def element(i):
            spread = te.max(t[i, j, k], axis=(j, k)) - te.min(te.sum(t[i, j, k], axis=k), axis=j)
            return spread * te.prod(t[i, j, 0] + te.sum(t[i, j, 1], axis=j), axis=j)

        return te.compute(4, element)

    products = (x[..., 0] + x[..., 1].sum(1, keepdims=True)).prod(1)
    check(build, [x], ((x.max((1, 2)) - x.sum(2).min(1)) * products).astype(np.int32))


def test_a_reduction_may_be_bounded_by_an_outer_axis():
    x, k = sample(9), te.reduce_axis(9)
    check(
        lambda t: te.compute(9, lambda i: te.sum(te.if_then_else(k <= i, t[k], 0), axis=k)),
        [x],
        x.cumsum(),
    )


def test_axes_divide_as_python_does():
    def formulas(i):
        return [(i - 5) // 3, (i - 5) % 3, (i - 5) // -3, (i - 5) % -3, 20 // (i + 1), i * i - i]

    check(
        lambda: [te.compute(11, lambda i, n=n: formulas(i)[n]) for n in range(6)],
        [],
        formulas(np.arange(11)),
    )


def test_plain_integers_mix_with_axes():
    x, w, k = sample(4), sample((2, 4), seed=1), te.reduce_axis(4)
    check(
        lambda t, m: [
            te.compute(4, lambda i: t[0] * m[0, i] + m[-1, i] * t[-1]),
            te.compute((), lambda: te.sum(m[1][k] * (t[1] + 2), axis=k)),
            te.compute(2, lambda i: te.if_then_else(t[2] > 0, t[3], m[i, 0])),
            te.compute(2, lambda _: t[1]),
            t[0] + m[1, 2],
        ],
        [x, w],
        [
            x[0] * w[0] + w[-1] * x[-1],
            (w[1] * (x[1] + 2)).sum(),
            np.where(x[2] > 0, x[3], w[:, 0]),
            np.full(2, x[1]),
            x[0] + w[1, 2],
        ],
    )


def test_subscripts_may_come_from_data():
    table, ids = sample((5, 3)), np.array([4, 0, 2, 2], np.uint8)
    check(
        lambda t, at: [te.compute((4, 3), lambda i, j: t[at[i], j]), t[at[0], at[2]]],
        [table, ids],
        [table[ids], table[4, 2]],
    )


def test_a_guarded_subscript_from_data_is_checked_only_where_it_is_used():
    x, ids = sample(3), np.array([2, 1, 99])
    check(
        lambda t, at: te.compute(3, lambda i: te.if_then_else(i < 2, t[at[i]], 7)),
        [x, ids],
        np.array([x[2], x[1], 7], np.float32),
    )


def test_bare_numbers_take_default_dtypes():
    check(
        lambda: [te.compute(2, lambda _, v=value: v) for value in (1.5, 3, True, np.int8(4))],
        [],
        [np.full(2, 1.5, np.float32), np.full(2, 3), np.full(2, True), np.full(2, 4, np.int8)],
    )


def test_math_and_casts_on_expressions():
    x = np.linspace(-2, 2, 19, dtype=np.float32)
    check(
        lambda t: te.compute(19, lambda i: te.exp(ops.relu(t[i])) + te.cast(i, "float32") / 2),
        [x],
        np.exp(np.maximum(x, 0)) + np.arange(19, dtype=np.float32) / 2,
        rtol=1e-6,
    )


def test_an_expression_that_shares_its_operands_stays_small():
    def element(t, i):
        value = t[i]
        for _ in range(100):
            value = value + value * 2
        return value

    x = sample(5, "uint32")
    check(lambda t: te.compute(5, lambda i: element(t, i)), [x], x * np.uint32(3**100 % 2**32))


def test_the_listing_of_a_graph_uses_the_authors_names():
    x = te.placeholder((3,), name="signal")
    listing = str(plait.Graph([x], [te.compute(3, lambda step: x[2 - step], name="reversed")]))
    assert all(name in listing for name in ["signal", "step", "reversed"])
