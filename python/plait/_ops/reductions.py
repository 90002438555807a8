"""Operators that combine the elements along some axes."""

from __future__ import annotations

from plait import _arguments as check
from plait._arguments import Ints
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor, as_tensors, reduction


def _position(op: str, x: TensorLike, axis: object, keepdims: object) -> Tensor:
    function = library.argmin if op == "argmin" else library.argmax
    along = None if axis is None else check.integer(op, "axis", axis)
    return function(as_tensor(op, x), along, check.flag(op, "keepdims", keepdims))


def sum(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over every axis, added in any order. Integers wrap."""
    return reduction("sum", x, axis, keepdims)


def prod(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or over every axis, multiplied in any order. Integers wrap."""
    return reduction("prod", x, axis, keepdims)


def mean(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over every axis, for floats."""
    return reduction("mean", x, axis, keepdims)


def var(
    x: TensorLike, axis: Ints | None = None, *, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance over `axis`, or over every axis, for floats. It divides by `count - ddof`."""
    return reduction("var", x, axis, keepdims, check.real("var", "ddof", ddof))


def any(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero, over `axis` or over every axis."""
    return reduction("any", x, axis, keepdims)


def all(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, over `axis` or over every axis."""
    return reduction("all", x, axis, keepdims)


def min(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The least value over `axis`, or over every axis. It is NaN if any value is."""
    return reduction("min", x, axis, keepdims)


def max(x: TensorLike, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
    """The greatest value over `axis`, or over every axis. It is NaN if any value is."""
    return reduction("max", x, axis, keepdims)


def argmin(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first least value along `axis`, or in the flattened tensor."""
    return _position("argmin", x, axis, keepdims)


def argmax(x: TensorLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The int64 position of the first greatest value along `axis`, or in the flattened tensor."""
    return _position("argmax", x, axis, keepdims)


def einsum(subscripts: str, *operands: TensorLike, optimize: object = True) -> Tensor:
    """Sums of products in NumPy's notation, such as "bij,bjk->bik" or "...ii->...i".

    The operands are multiplied two at a time, starting with the pair that has the smallest result.
    So `optimize` changes nothing.
    """
    op = "einsum"
    return library.einsum(check.text(op, "subscripts", subscripts), as_tensors(op, *operands))
