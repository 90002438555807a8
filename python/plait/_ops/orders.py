"""Operators whose results depend on the order of the elements along an axis."""

from __future__ import annotations

import numpy.typing as npt

from plait import _arguments as check
from plait._dim import Length
from plait._ops import library
from plait._ops.indexing import flattened_if_none
from plait._tensor import Tensor, TensorLike, as_tensor

_KINDS = dict.fromkeys(["quicksort", "mergesort", "heapsort", "stable"])


def _sorted(
    op: str, x: TensorLike, axis: object, kind: object, stable: object
) -> tuple[Tensor, Tensor]:
    if kind is not None:
        check.choice(op, "kind", kind, _KINDS)
    if stable is not None:
        check.flag(op, "stable", stable)
    return library.sort(*flattened_if_none(op, x, axis), library.Order.ascending)


def sort(
    x: TensorLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """`x` in ascending order along `axis`, or flattened. NaN comes last.

    It is always stable, so `kind` and `stable` change nothing.
    """
    return _sorted("sort", x, axis, kind, stable)[0]


def argsort(
    x: TensorLike, axis: int | None = -1, kind: str | None = None, *, stable: bool | None = None
) -> Tensor:
    """The int64 positions that `sort` takes its elements from. Equal ones keep their order."""
    return _sorted("argsort", x, axis, kind, stable)[1]


def top_k(
    x: TensorLike, k: Length, axis: int = -1, *, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` greatest values along `axis`, greatest first, and their int64 positions.

    Of equal values the earlier comes first, and NaN is the greatest. `largest=False` gives the
    least values, least first.
    """
    op = "top_k"
    is_largest = check.flag(op, "largest", largest)
    order = library.Order.descending if is_largest else library.Order.ascending
    count, along = check.length(op, "k", k), check.integer(op, "axis", axis)
    return library.top_k(as_tensor(op, x), count, along, order)


def cumsum(x: TensorLike, axis: int | None = None, dtype: npt.DTypeLike | None = None) -> Tensor:
    """The running sum along `axis`, or of the flattened tensor, in `dtype` or else its own.

    Integers wrap.
    """
    terms, along = flattened_if_none("cumsum", x, axis)
    if dtype is not None:
        terms = terms.astype(check.dtype("cumsum", dtype))
    return library.cumsum(terms, along, library.RunningOptions(False, False))
