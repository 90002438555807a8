"""Operators whose results follow from the positions of their elements."""

from __future__ import annotations

import numbers

import numpy.typing as npt

from plait import _arguments as check
from plait._dim import Dim
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor


def arange(
    start: float | Dim = 0,
    stop: float | Dim | None = None,
    step: float = 1,
    dtype: npt.DTypeLike | None = None,
) -> Tensor:
    """`start`, `start + step` and so on, short of `stop`. One number alone is the stop.

    The default dtype is int64 for integers, and otherwise float32.
    """
    op = "arange"
    if stop is None:
        start, stop = 0, start
    given = {"start": start, "stop": stop, "step": step}
    is_whole = all(isinstance(value, numbers.Integral | Dim) for value in given.values())
    parse, usual = (check.length, "int64") if is_whole else (check.real, "float32")
    first, end, stride = (parse(op, what, value) for what, value in given.items())
    stride = int(stride) if is_whole else stride
    return library.arange(first, end, stride, usual if dtype is None else check.dtype(op, dtype))


def tril(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix of `x`, with zeros above the diagonal that is `k` above the main one."""
    return library.tril(as_tensor("tril", x), check.integer("tril", "k", k))


def triu(x: TensorLike, k: int = 0) -> Tensor:
    """Each matrix of `x`, with zeros below the diagonal that is `k` above the main one."""
    return library.triu(as_tensor("triu", x), check.integer("triu", "k", k))
