"""Operators that combine the elements along some axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from plait import _arguments as check
from plait import _core
from plait._arguments import Ints
from plait._tensor import Tensor, TensorLike, tensor_node


def _reduce(
    function: Callable[[_core.Tensor, Any, bool], _core.Tensor],
    x: TensorLike,
    axis: object,
    keepdims: object,
    parse_axis: Callable[[str, str, object], object] = check.integers,
) -> Tensor:
    op = function.__name__
    axes = None if axis is None else parse_axis(op, "axis", axis)
    return Tensor(function(tensor_node(op, x), axes, check.flag(op, "keepdims", keepdims)))


def sum(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over every axis, added in any order. Integers wrap."""
    return _reduce(_core.sum, x, axis, keepdims)


def prod(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or over every axis, multiplied in any order. Integers wrap."""
    return _reduce(_core.prod, x, axis, keepdims)


def mean(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over every axis, for floats."""
    return _reduce(_core.mean, x, axis, keepdims)


def min(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The least value over `axis`, or over every axis. It is NaN if any value is."""
    return _reduce(_core.min, x, axis, keepdims)


def max(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The greatest value over `axis`, or over every axis. It is NaN if any value is."""
    return _reduce(_core.max, x, axis, keepdims)


def argmin(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first least value along `axis`, or in the flattened tensor."""
    return _reduce(_core.argmin, x, axis, keepdims, check.integer)


def argmax(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first greatest value along `axis`, or in the flattened tensor."""
    return _reduce(_core.argmax, x, axis, keepdims, check.integer)
