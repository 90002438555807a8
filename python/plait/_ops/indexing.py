"""Operators that read or write at positions that may be known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from plait import _arguments as check
from plait._arguments import Ints
from plait._dim import Dim
from plait._errors import InvalidValueError
from plait._ops import library
from plait._ops.constants import as_array
from plait._tensor import Tensor, TensorLike, as_tensor, as_tensors


def flattened_if_none(op: str, x: TensorLike, axis: object) -> tuple[Tensor, int]:
    """An operand and its axis. In NumPy, no axis means the only one of the flattened tensor."""
    tensor = as_tensor(op, x)
    if axis is None:
        return tensor.reshape(tensor.size), 0
    return tensor, check.integer(op, "axis", axis)


def _indices(op: str, indices: object) -> Tensor:
    if isinstance(indices, list | tuple | range):
        array = as_array(op, indices)
        indices = array if array.size else array.astype(np.int64)
    return as_tensor(op, indices)


def take(x: TensorLike, indices: TensorLike | Sequence[Any], axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or the elements of the flattened tensor.

    Negative indices count from the end. One that is out of range is an error: at once if it is a
    constant, and otherwise when the module runs.
    """
    op = "take"
    source, along = flattened_if_none(op, x, axis)
    return library.take(source, _indices(op, indices), along)


def take_along_axis(
    x: TensorLike, indices: TensorLike | Sequence[Any], axis: int | None = -1
) -> Tensor:
    """The elements of `x` at `indices` along `axis`, as `argsort` and `top_k` give them.

    `indices` has the rank of `x`, and the other axes broadcast. They are treated as by `take`.
    """
    op = "take_along_axis"
    source, along = flattened_if_none(op, x, axis)
    return library.take_along_axis(source, _indices(op, indices), along)


def nonzero(x: TensorLike) -> tuple[Tensor, ...]:
    """For each axis, the int64 positions of the elements that are not zero, in row-major order.

    How many there are is a free dimension, which each run works out.
    """
    source = as_tensor("nonzero", x)
    if source.ndim == 0:
        raise InvalidValueError("nonzero: received a tensor with no axes, expected one or more")
    positions = library.nonzero(source, "nonzero")
    return tuple(positions[axis] for axis in range(source.ndim))


def strided_set(
    x: TensorLike,
    update: TensorLike,
    begin: Tensor | SupportsIndex | Iterable[SupportsIndex | Tensor],
    strides: Ints | None = None,
) -> Tensor:
    """`x`, with `update` in place of the elements from `begin` on, `strides` apart.

    `begin` has an entry for each axis, or is a 1-D tensor of them. An entry is an integer, which
    counts from the end if negative, or else a free length or an integer tensor of one element,
    which is read when the module runs and must not be negative. The whole update must fit.
    """
    op = "strided_set"
    base, values = as_tensors(op, x, update)
    rank = len(base.shape)
    if isinstance(begin, Tensor) and begin.shape == (rank,):
        begin = [begin[axis] for axis in range(rank)]
    offsets = [
        as_tensor(op, entry)
        if isinstance(entry, Tensor | Dim)
        else check.integer(op, "begin", entry)
        for entry in check.one_or_many(begin)
    ]
    steps = check.integers(op, "strides", 1 if strides is None else strides, count=rank)
    return library.strided_set(base, values, offsets, steps)


def scatter(
    x: TensorLike, indices: TensorLike | Sequence[Any], updates: TensorLike, axis: int = 0
) -> Tensor:
    """`x`, with `updates` written at `indices` along `axis`, as by `np.put_along_axis`.

    For axis 0, `result[indices[i, j], j] = updates[i, j]`, and `updates` broadcasts to `indices`.
    Indices are treated as by `take`. Of several updates to one element, the last wins.
    """
    op = "scatter"
    base, values = as_tensors(op, x, updates)
    along = check.integer(op, "axis", axis)
    return library.scatter(base, _indices(op, indices), values, along)
