"""Constant positions that run through a box, which is how exporters write a slice."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _ops as ops
from plait._tensor import Tensor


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
