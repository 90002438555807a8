"""Operators that read or write at positions that a tensor holds."""

import math

import numpy as np

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.views import RANKED


def _filled(g, op, ranks=RANKED):
    return g.pick(op, ranks, lambda x: x.size)


def _indices(g, positions, extents, dtype=np.int64):
    """Some count from the end."""
    if g.opset >= 11 and g.chance(0.5):
        positions = positions - g.integers(positions.shape, 0, 1) * extents
    return g.given(np.asarray(positions, dtype))


def _small_shape(g, rank):
    return tuple(min(g.extent(), 4) for _ in range(rank))


def _reduction(g, op):
    names = ["add", "mul"] * (g.opset >= 16) + ["min", "max"] * (g.opset >= 18)
    return g.choice([None, *names, *["mean"] * (g.opset >= 29)]) if op != "Scatter" else None


@rule("Gather", 6)
def _gather(g, op):
    x = _filled(g, op)
    axis, dtype = g.axis(x.ndim), g.choice([np.int32, np.int64])
    n = x.shape[axis]
    if g.opset >= 10 and g.chance(0.3) and (found := g.existing(lambda y: y.dtype == dtype)):
        return g.add(op, x, g.add("Mod", found, dtype(n)), axis=axis)
    positions = g.integers(_small_shape(g, g.randint(0, 2)), 0, n - 1)
    if g.chance(0.2):
        positions = np.arange(g.randrange(n), n, g.randint(1, 2))[:: g.choice([1, -1])]
    return g.add(op, x, _indices(g, positions, n, dtype), axis=axis)


@rule("GatherElements", 2)
def _gather_elements(g, op):
    x = _filled(g, op)
    axis, shape = g.axis(x.ndim), [g.choice([n, g.randint(1, n)]) for n in x.shape]
    shape[axis] = g.randint(1, 5)
    positions = g.integers(shape, 0, x.shape[axis] - 1)
    return g.add(op, x, _indices(g, positions, x.shape[axis], g.choice("iq")), axis=axis)


@rule("GatherND", 2)
def _gather_nd(g, op):
    x = _filled(g, op)
    batch = g.randrange(x.ndim) if g.opset >= 12 and g.chance(0.4) else 0
    extents = np.array(x.shape[batch : g.randint(batch + 1, x.ndim)])
    shape = (*x.shape[:batch], *_small_shape(g, g.randint(0, 2)), len(extents))
    return g.add(op, x, _indices(g, g.integers(shape, 0, extents - 1), extents), batch_dims=batch)


@rule("Scatter ScatterElements", 2)
def _scatter_elements(g, op):
    x, reduction = _filled(g, op), _reduction(g, op)
    axis, shape = g.axis(x.ndim), [g.choice([n, g.randint(1, n)]) for n in x.shape]
    positions = g.integers(shape, 0, x.shape[axis] - 1)
    if not reduction:  # No element may be written twice.
        order = g.numbers.random(x.shape).argsort(axis)
        positions = order[tuple(map(slice, shape))]
    indices = _indices(g, positions, x.shape[axis], g.choice("iq"))
    return g.add(op, x, indices, g.operand(shape, x.dtype), axis=axis, reduction=reduction)


@rule("ScatterND", 3)
def _scatter_nd(g, op):
    x, reduction = _filled(g, op), _reduction(g, op)
    extents = x.shape[: g.randint(1, x.ndim)]
    if g.chance(0.4):  # An assignment to a slice.
        ranges = [np.arange(g.randrange(n), n, g.randint(1, 2)) for n in extents]
        positions = np.stack(np.meshgrid(*ranges, indexing="ij"), -1)
    else:
        size = math.prod(extents)
        flat = g.numbers.choice(size, g.randint(1, min(size, 6)), replace=bool(reduction))
        positions = np.stack(np.unravel_index(flat, extents), -1)
    updates = g.operand(positions.shape[:-1] + x.shape[len(extents) :], x.dtype, 0.3)
    return g.add(op, x, _indices(g, positions, np.array(extents)), updates, reduction=reduction)


@rule("TensorScatter")
def _tensor_scatter(g, op):
    x, mode = _filled(g, op, range(2, 6)), g.choice([None, "circular"])
    axis, shape = g.randrange(1, x.ndim), list(x.shape)
    shape[axis] = g.randint(1, x.shape[axis])
    last = 2 * x.shape[axis] if mode else x.shape[axis] - shape[axis]
    starts = g.maybe(g.given(g.integers(x.shape[:1], 0, last)), 0.8)
    return g.add(op, x, g.operand(shape, x.dtype), starts, axis=g.signed(axis, x.ndim), mode=mode)


@rule("ReverseSequence")
def _reverse_sequence(g, op):
    x, time = _filled(g, op, range(2, 6)), g.randint(0, 1)
    lengths = g.given(g.integers((x.shape[1 - time],), 1, x.shape[time]))
    return g.add(op, x, lengths, time_axis=time, batch_axis=1 - time)


@rule("Compress")
def _compress(g, op):
    x = _filled(g, op)
    axis = g.maybe(g.axis(x.ndim), 0.7)
    length = g.randint(1, x.size if axis is None else x.shape[axis])
    return g.add(op, x, g.given(g.array((length,), bool), 1 if g.parent else 0.4), axis=axis)


@rule("OneHot")
def _one_hot(g, op):
    depth, shape = g.randint(1, 6), _small_shape(g, g.randint(1, 3))
    indices = g.integers(shape, -depth - 1 if g.opset >= 11 else 0, depth + 1)
    values = g.operand((2,), np.dtype(g.choice("fffiq")))
    indices = g.given(indices.astype(g.choice("qqif")), 0.2)
    return g.add(op, indices, np.int64(depth), values, axis=g.maybe(g.axis(len(shape) + 1)))


@rule("Trilu", 2)
def _trilu(g, op):
    offset = g.maybe(g.given(np.int64(g.randint(-4, 4))))
    return g.add(op, g.pick(op, range(2, 6)), offset, upper=g.flag())


@rule("Pack Unpack")
def _pack(g, op):
    shape, bits = _small_shape(g, g.randint(1, 3)), g.randint(1, 8)
    axis, radix = g.axis(len(shape)), g.maybe(g.randint(2, 6), 0.3)
    code = {"radix": radix, "group_size": g.randint(1, 3)} if radix else {"bits": bits}
    x = g.given(g.integers(shape, 0, (radix or 2**bits) - 1, np.uint8), 0.2)
    words = g.add("Pack", x, axis=axis, output_type=g.maybe(12), **code)
    return words if op == "Pack" else g.add(op, words, np.int64(shape[axis]), axis=axis, **code)
