"""Subscripts that are tensors, as in NumPy, for importers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _core, ops
from plait._internal import constant_value
from plait._tensor import Tensor, TensorLike, tensor_node


def every_position(shape: Sequence[int]) -> list[TensorLike]:
    """For each axis, subscripts that count along it. Using one costs no table."""
    return list(np.indices(shape, np.int64, sparse=True))


def _nodes(op: str, indices: Sequence[TensorLike]) -> list[_core.Tensor]:
    # Positions that come from shape arithmetic are checked now, and even steps need no table.
    known = [constant_value(index) if isinstance(index, Tensor) else None for index in indices]
    return [
        tensor_node(op, index if value is None else value)
        for index, value in zip(indices, known, strict=True)
    ]


def gather(x: Tensor, indices: Sequence[TensorLike]) -> Tensor:
    """`x[*indices]`. Negative positions count from the end, and all are checked."""
    return Tensor(_core.gather(x._node, _nodes("gather", indices)))


def scatter_at(
    x: Tensor, indices: Sequence[TensorLike], updates: Tensor, combine: str | None = None
) -> Tensor:
    """`x` after `x[*indices] = updates`, or with each combined by "sum", "prod", "min" or "max"."""
    reducer = None if combine is None else _core.Reducer.__members__[combine]
    return Tensor(_core.scatter_at(x._node, _nodes("scatter", indices), updates._node, reducer))


def as_box(points: NDArray[Any], shape: Sequence[int]) -> list[range] | None:
    """The range on each axis, if the rows of `points` run through a box in `shape`, in order."""
    extents = np.array(shape[: points.shape[1]], np.int64)
    if points.size == 0 or (points < -extents).any() or (points >= extents).any():
        return None
    points = points.astype(np.int64) % extents
    box = []
    for column in points.T:
        first, last = int(column[0]), int(column[-1])
        step = int(column[np.argmax(column != first)]) - first or 1
        box.append(range(first, last + (1 if step > 0 else -1), step))
    if math.prod(map(len, box)) != len(points):
        return None
    grid = np.stack(np.meshgrid(*box, indexing="ij"), -1).reshape(points.shape)
    return box if np.array_equal(grid, points) else None


def replace_box(x: Tensor, box: Sequence[range], values: Tensor) -> Tensor:
    """`x`, with the elements of `values` in the ranges `box` of its first axes."""
    box = [*box, *map(range, x.shape[len(box) :])]
    values = ops.reshape(values, list(map(len, box)))
    partial = [axis for axis, extent in enumerate(x.shape) if box[axis] != range(extent)]
    if not partial:
        return values
    axis, *others = partial
    if others or box[axis].step != 1:
        return ops.strided_set(x, values, [side.start for side in box], [side.step for side in box])
    # Unlike an update, a concatenation folds into its readers and into the next such write.
    before, _, after = ops.split(x, [box[axis].start, box[axis].stop], axis)
    return ops.concatenate([before, values, after], axis)
