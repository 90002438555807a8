"""Operators that rearrange elements."""

import math

import numpy as np

from onnx_fuzz.rules.registry import rule

RANKED = range(1, 6)


def regrouped(g, size):
    shape = []
    for _ in range(g.randint(0, 3)):
        shape.append(g.choice([n for n in range(1, min(size, 64) + 1) if size % n == 0] or [2]))
        size //= shape[-1]
    return g.sample([*shape, size], len(shape) + 1)


@rule("Reshape", 10)
def _reshape(g, op):
    x = g.pick(op)
    if g.chance(0.2) and (like := g.existing(lambda y: y.size == x.size > 0 and y != x)):
        return g.add(op, x, g.add("Shape", like))
    shape = [] if x.size == 1 and g.chance(0.5) else regrouped(g, x.size)
    if x.size:
        copies = [axis for axis, n in enumerate(shape[: x.ndim]) if n == x.shape[axis]]
        shape = [0 if axis in copies and g.chance(0.3) else n for axis, n in enumerate(shape)]
        if shape and g.chance(0.4):
            shape[g.randrange(len(shape))] = -1
    return g.add(op, x, shape=shape, allowzero=None if x.size else 1)


@rule("Transpose", 10)
def _transpose(g, op):
    x = g.pick(op)
    return g.add(op, x, perm=g.maybe(g.sample(range(x.ndim), x.ndim), 0.9))


@rule("Flatten", 2)
def _flatten(g, op):
    x = g.pick(op, RANKED)
    return g.add(op, x, axis=g.choice([None, x.ndim, g.axis(x.ndim), g.axis(x.ndim)]))


@rule("Squeeze", 2)
def _squeeze(g, op):
    x = g.pick(op, RANKED, lambda x: 1 in x.shape, (1, *g.shape(2), 1))
    ones = [g.signed(axis, x.ndim) for axis, extent in enumerate(x.shape) if extent == 1]
    return g.add(op, x, axes=g.maybe(g.sample(ones, g.randint(1, len(ones))), 0.8))


@rule("Unsqueeze", 3)
def _unsqueeze(g, op):
    x, count = g.pick(op, range(5)), g.randint(1, 2)
    rank = x.ndim + count
    return g.add(op, x, axes=[g.signed(axis, rank) for axis in g.sample(range(rank), count)])


@rule("Expand", 3)
def _expand(g, op):
    x = g.pick(op, range(5))
    shape = tuple(min(g.extent(), 5) if n == 1 else n for n in (1, *x.shape))
    return g.add(op, x, shape=list(g.narrower(shape)))


@rule("Tile", 2)
def _tile(g, op):
    x = g.pick(op, RANKED)
    return g.add(op, x, repeats=[g.choice([1, 1, 2, 3, min(g.extent(), 1)]) for _ in x.shape])


@rule("Slice", 10)
def _slice(g, op):
    x = g.pick(op, RANKED)
    axes, parts = g.axes(x.ndim), []
    for axis in axes:
        n, step = x.shape[axis], g.choice([1, 1, 1, 2, 3, -1, -1, -2, 7]) if g.opset >= 10 else 1
        low, high = sorted(g.randint(0, max(n - 1, 0)) for _ in "lh")
        start, end = (low, high + 1) if step > 0 else (high, low - 1 if low else -n - 1)
        start -= n * g.chance(0.3)
        # Backwards, ONNX Runtime takes an end of INT64_MAX for the lowest.
        end = g.choice([end, end, end - n * (end < n), 2**63 - 1 if step > 0 else -(2**63)])
        if g.has_empties and g.chance(0.3):
            start, end = (g.randint(-n - 2, n + 2) for _ in "se")
        parts.append((start, end, step))
    starts, ends, steps = map(list, zip(*parts, strict=True))
    axes = g.maybe(axes) if axes == list(range(len(axes))) else axes
    steps = g.maybe(steps) if set(steps) == {1} else steps
    return g.add(op, x, starts=starts, ends=ends, axes=axes, steps=steps)


@rule("Concat", 10)
def _concat(g, op):
    x = g.pick(op, RANKED)
    axis, parts = g.randrange(x.ndim), [x]

    def around(shape):
        return shape[:axis], shape[axis + 1 :]

    def fits(y):
        return (y.dtype, y.ndim, around(y.shape)) == (x.dtype, x.ndim, around(x.shape))

    for _ in range(g.choice([0, 1, 1, 1, 2, 3])):
        shape = (*x.shape[:axis], min(g.extent(), 9), *x.shape[axis + 1 :])
        parts.append(g.existing(fits) if g.chance(0.7) else g.operand(shape, x.dtype, 0.3))
    return g.add(op, *g.sample(parts, len(parts)), axis=g.signed(axis, x.ndim))


@rule("Split", 4)
def _split(g, op):
    x = g.pick(op, RANKED)
    axis = g.axis(x.ndim)
    n = x.shape[axis]
    count = g.randint(1, 3 if g.has_empties else min(max(n, 1), 3))
    if g.chance(0.3):
        return g.add(op, x, outputs=count, axis=axis, num_outputs=count)
    cuts = (
        g.choices(range(n + 1), k=count - 1) if g.has_empties else g.sample(range(1, n), count - 1)
    )
    return g.add(op, x, outputs=count, axis=axis, split=np.diff([0, *sorted(cuts), n]).tolist())


@rule("Pad", 6)
def _pad(g, op):
    x = g.pick(op, RANKED)
    mode = g.choice([None, None, "constant", "edge", "reflect", *["wrap"] * (g.opset >= 19)])
    is_filled = mode in (None, "constant")
    axes = g.maybe(g.axes(x.ndim), 0.3 * (g.opset >= 18))
    is_spatial = g.chance(0.5)

    def width(axis):
        if is_spatial and axis % x.ndim < min(2, x.ndim - 1):
            return 0
        # The specification does not say whether the other modes see what is cropped.
        chosen = g.choice([0, 0, 1, 1, 2, 3, -1 if is_filled and x.shape[axis] > 1 else 0])
        return chosen if is_filled or x.size else 0

    pads = [width(axis) for _ in "ba" for axis in axes or range(x.ndim)]
    fill = g.maybe(g.array((), x.dtype), 0.4 * is_filled)
    settings = {}
    if fill is not None:
        settings = {"value": float(fill), "constant_value": g.given(fill)}
    return g.add(op, x, pads=pads, mode=mode, axes=axes, **settings)


@rule("CenterCropPad")
def _center_crop_pad(g, op):
    x = g.pick(op, RANKED, lambda x: x.size)
    axes = g.maybe(g.axes(x.ndim))
    shape = [max(x.shape[axis] + g.randint(-3, 3), 1) for axis in axes or range(x.ndim)]
    return g.add(op, x, shape=shape, axes=axes)


@rule("DepthToSpace SpaceToDepth", 2)
def _blocks(g, op):
    side, (n, c, h, w) = g.choice([1, 2, 2, 3]), (g.randint(1, 4) for _ in range(4))
    factors = (1, side**2, 1, 1) if op == "DepthToSpace" else (1, 1, side, side)
    shape = tuple(map(math.prod, zip((n, c, h, w), factors, strict=True)))
    x = g.pick(op, [4], lambda x: not np.remainder(x.shape, factors).any(), shape)
    return g.add(op, x, blocksize=side, mode=g.choice([None, "DCR", "CRD"]))
