"""Operators whose results have shapes that depend on data. NonZero and Compress are elsewhere."""

import numpy as np

from onnx_fuzz.rules.registry import rule


@rule("Unique")
def _unique(g, op):
    values = g.integers(g.shape(g.randint(1, 2)), -2, g.choice([0, 9]), np.int8)
    x = g.given(values.astype(g.choice("fqb")), 1 if g.parent else 0.1)
    axis = g.maybe(g.axis(x.ndim), 0.3 * (x.size > 0))
    return g.add(op, x, outputs=g.randint(1, 4), axis=axis, sorted=g.flag())


@rule("NonMaxSuppression")
def _non_max_suppression(g, op):
    """The corners are whole numbers, so no overlap is near its threshold."""
    batch, classes, count = g.randint(1, 2), g.randint(1, 3), g.randint(5, 12)
    constant = 1 if g.parent else 0.1
    corners = g.integers((batch, count, 2), 0, 4)
    boxes = np.concatenate([corners, corners + g.integers(corners.shape, 1, 4)], -1)
    scores = g.numbers.permutation(batch * classes * count).reshape(batch, classes, count)
    operands = [g.given(x.astype("f"), constant) for x in (boxes, scores)]
    limits = np.int64([g.choice([1, 3, 100])]), np.float32([g.choice([0.013, 0.317, 0.613])])
    return g.add(op, *operands, *limits, g.maybe(np.float32([count + 0.5])))
