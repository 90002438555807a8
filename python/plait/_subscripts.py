"""Subscripts that are tensors, as in NumPy, for the importers."""

from collections.abc import Sequence

import numpy as np

from plait._internal import folded
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor


def every_position(shape: Sequence[int]) -> list[TensorLike]:
    """For each axis, subscripts that count along it. Using one costs no table."""
    return list(np.indices(shape, np.int64, sparse=True))


def subscripts(indices: Sequence[TensorLike]) -> list[Tensor]:
    """Positions that come from shape arithmetic are checked now, and even steps need no table."""
    return [folded(as_tensor("subscript", index)) for index in indices]


def gather(x: Tensor, indices: Sequence[TensorLike]) -> Tensor:
    """`x[*indices]`. Negative positions count from the end, and all are checked."""
    return library.gather(x, subscripts(indices))
