"""`te.scan`, against a loop in NumPy."""

from collections import namedtuple

import numpy as np
import pytest

import plait
from oracles import check, sample
from plait import ops, te


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 2, 7])
def test_a_recurrence_that_reads_an_outer_tensor(steps, reverse):
    x, w, first = sample((steps, 4)), sample((4, 4), seed=1) / 4, sample(4, seed=2)
    h, ys = first, np.empty_like(x)
    for t in range(steps)[:: -1 if reverse else 1]:
        ys[t] = h = np.tanh(x[t] + h @ w)

    def build(rows, weights, start):
        return te.scan(
            lambda h, row: (ops.tanh(row + h @ weights),) * 2, start, rows, reverse=reverse
        )

    check(build, [x, w, first], [h, ys], rtol=1e-5, atol=1e-6)


def test_states_rows_and_outputs_may_be_nested_and_of_several_types():
    pair = namedtuple("pair", "count total")
    x, keep = sample(6), sample(6, "bool")

    def step(state, row):
        total = state["sums"].total + ops.where(row["keep"], row["x"], 0)
        sums = pair(state["sums"].count + row["keep"].astype("int64"), total)
        return {"seen": 1, "sums": sums}, [total, None, sums.count > 1]

    def build(values, flags):
        last, (totals, nothing, is_many) = te.scan(
            step, {"sums": pair(0, 0.0), "seen": False}, {"x": values, "keep": flags}
        )
        assert nothing is None
        return [last["sums"].count, last["seen"], totals, is_many]

    check(
        build,
        [x, keep],
        [np.array(keep.sum()), np.array(True), (x * keep).cumsum(), keep.cumsum() > 1],
    )


def test_a_length_alone_or_rows_alone():
    def build(x):
        _, fibonacci = te.scan(lambda s, _: ((s[1], s[0] + s[1]), s[0]), (x[0], x[1]), length=6)
        _, doubled = te.scan(lambda _, row: (None, row * 2), None, x)
        _, repeated = te.scan(lambda *_: (None, x + 1), None, length=3)
        return [fibonacci, doubled, repeated]

    x = np.array([1, 1])
    check(build, [x], [np.array([1, 1, 2, 3, 5, 8]), x * 2, np.full((3, 2), 2)])


def test_code_does_not_grow_with_the_steps():
    def lines(steps):
        x = te.placeholder((steps, 8))
        last, _ = te.scan(lambda h, row: (h * row + 1, None), x[0], x)
        return plait.compile(plait.Graph([x], [last]), threads=1).source("tir").count("\n")

    assert lines(5000) == lines(50)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda h, row: (h[:1], None), {}, r"shape \(1,\) as a next state, expected .* \(3,\)"),
        (lambda h, row: (h > 0, None), {}, "received bool .* expected float32"),
        (lambda h, row: ((h, h), None), {}, "as the next state, expected one like"),
        (lambda h, row: h, {}, "expected a pair"),
        (lambda h, row: (h, None), {"length": 5}, "expected 5 rows"),
        (lambda h, row: (h, None), {"xs": None}, "expected some or a length"),
    ],
)
def test_a_mistake_is_named(function, options, message):
    x = te.placeholder((4, 3))
    with pytest.raises(plait.Error, match=f"scan: .*{message}"):
        te.scan(function, x[0], **{"xs": x, **options})
