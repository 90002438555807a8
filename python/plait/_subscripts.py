"""Subscripts that are tensors, as in NumPy, for the importers."""

from collections.abc import Sequence

import numpy as np

from plait._dim import is_fixed
from plait._internal import folded
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor


def every_position(shape: Sequence[int]) -> list[TensorLike]:
    """For each axis, subscripts that count along it. Using one costs no table."""
    if is_fixed(*shape):
        return list(np.indices(shape, np.int64, sparse=True))
    return [
        library.arange(0, length, 1, "int64").reshape(length, *[1] * (len(shape) - 1 - axis))
        for axis, length in enumerate(shape)
    ]


def subscripts(indices: Sequence[TensorLike]) -> list[Tensor]:
    """Positions that come from shape arithmetic are checked now, and even steps need no table."""
    return [folded(as_tensor("subscript", index)) for index in indices]


def gather(x: Tensor, indices: Sequence[TensorLike]) -> Tensor:
    """`x[*indices]`. Negative positions count from the end, and all are checked."""
    return library.gather(x, subscripts(indices))
