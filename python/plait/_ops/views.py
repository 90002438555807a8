"""Operators that only rearrange elements, and so can fold into their neighbours."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from plait import _arguments as check
from plait._arguments import Ints
from plait._errors import InvalidValueError
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor, as_tensors


def reshape(x: TensorLike, shape: Ints) -> Tensor:
    """The same elements, in row-major order, with another shape. One extent may be -1."""
    return as_tensor("reshape", x).reshape(shape)


def transpose(x: TensorLike, axes: Ints | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed."""
    return as_tensor("transpose", x).transpose(axes)


def broadcast_to(x: TensorLike, shape: Ints) -> Tensor:
    """`x`, repeated along new leading axes and those of extent 1."""
    op = "broadcast_to"
    return library.broadcast_to(as_tensor(op, x), check.lengths(op, "shape", shape))


def flip(x: TensorLike, axis: Ints | None = None) -> Tensor:
    """`x`, reversed along `axis`, or along every axis."""
    return library.flip(as_tensor("flip", x), check.axes("flip", axis))


def squeeze(x: TensorLike, axis: Ints | None = None) -> Tensor:
    """`x` without the given axes of extent 1, or without all of them."""
    return library.squeeze(as_tensor("squeeze", x), check.axes("squeeze", axis))


def expand_dims(x: TensorLike, axis: Ints) -> Tensor:
    """`x` with new axes of extent 1, at the given positions of the result."""
    op = "expand_dims"
    return library.expand_dims(as_tensor(op, x), check.integers(op, "axis", axis))


def split(x: TensorLike, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    """`x` in a number of equal sections along `axis`, or cut before each of some positions."""
    op = "split"
    whole, along = as_tensor(op, x), check.integer(op, "axis", axis)
    numbers = check.lengths(op, "indices_or_sections", indices_or_sections)
    if check.is_sequence(indices_or_sections):
        return library.split_at(whole, numbers, along)
    return library.split(whole, int(numbers[0]), along)


def concatenate(xs: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """The tensors `xs`, joined along an existing axis."""
    op = "concatenate"
    parts = as_tensors(op, *check.sequence(op, "xs", xs))
    return library.concatenate(parts, check.integer(op, "axis", axis))


def stack(xs: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """The tensors `xs`, which have one shape, joined along a new axis."""
    op = "stack"
    parts = as_tensors(op, *check.sequence(op, "xs", xs))
    return library.stack(parts, check.integer(op, "axis", axis))


def _paddings(widths: object, rank: int) -> list[library.Padding]:
    entries = check.one_or_many(widths)
    if not any(map(check.is_sequence, entries)):
        entries = [entries] if entries else []
    pairs = [check.integers("pad", "widths", entry) for entry in entries]
    for pair in pairs:
        if len(pair) not in (1, 2):
            raise InvalidValueError(f"pad: received widths {tuple(pair)}, expected (before, after)")
    paddings = [library.Padding(pair[0], pair[-1]) for pair in pairs]
    return paddings * rank if len(paddings) == 1 else paddings


def pad(
    x: TensorLike,
    widths: int | Sequence[int] | Sequence[Sequence[int]],
    value: TensorLike = 0,
    *,
    mode: str = "constant",
) -> Tensor:
    """`x` with a border. `widths` is one number, `(before, after)`, or such a pair for each axis.

    The mode "constant" fills the border with `value`. The others are NumPy's: "edge", "reflect",
    "symmetric" and "wrap".
    """
    op = "pad"
    inner = as_tensor(op, x)
    paddings = _paddings(widths, len(inner.shape))
    border = check.choice(op, "mode", mode, {"constant": None, **library.Border.__members__})
    fill = as_tensors(op, inner, value)[1] if border is None else border
    return library.pad(inner, paddings, fill)
