"""Operators on tensors, with NumPy's names, broadcasting and negative axes.

Unlike NumPy, nothing is promoted: operands must have one dtype, and a reduction keeps it. A number
adopts the dtype of the tensor beside it, if it fits, and a NumPy array becomes a constant. float16
is computed in float32, and rounded once by each operator.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    clip,
    cos,
    divide,
    equal,
    erf,
    exp,
    floor,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    invert,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    relu,
    remainder,
    right_shift,
    round,
    sigmoid,
    sign,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from plait._errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from plait._layers import (
    avg_pool2d,
    batch_norm,
    conv2d,
    layer_norm,
    log_softmax,
    matmul,
    max_pool2d,
    resize,
    softmax,
)
from plait._tensor import Tensor, TensorLike, tensor_node, tensor_nodes

__all__ = [
    "abs", "add", "argmax", "argmin", "avg_pool2d", "batch_norm", "bitwise_and", "bitwise_or",
    "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "constant", "conv2d",
    "cos", "divide", "equal", "erf", "exp", "expand_dims", "flip", "floor", "floor_divide", "fmod",
    "greater", "greater_equal", "invert", "isnan", "layer_norm", "left_shift", "less", "less_equal",
    "log", "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "max", "max_pool2d", "maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal",
    "pad", "power", "prod", "relu", "remainder", "reshape", "resize", "right_shift", "round",
    "scatter", "sigmoid", "sign", "sin", "softmax", "split", "sqrt", "squeeze", "strided_set",
    "subtract", "sum", "take", "tanh", "transpose", "where",
]  # fmt: skip


def _as_array(op: str, values: Any, dtype: npt.DTypeLike | None = None) -> npt.NDArray[Any]:
    name = None if dtype is None else check.dtype(op, dtype)
    try:
        array = np.asarray(values, name)
    except MemoryError as error:
        raise OutOfMemoryError(f"{op}: {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
        raise kind(f"{op}: received values that do not form an array: {error}") from None
    check.dtype(op, array.dtype)
    return array


def constant(
    array: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor that holds a copy of `np.asarray(array, dtype)`."""
    if array is None:
        check.refuse_type("constant", "array", array, "numbers")
    name = "constant" if name is None else check.text("constant", "name", name)
    return Tensor(_core.constant(name, _as_array("constant", array, dtype)))


def _axes(op: str, axis: object) -> list[int] | None:
    return None if axis is None else check.integers(op, "axis", axis)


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


def sum(x: TensorLike, axis: check.Ints | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `axis`, or over every axis, added in any order. Integers wrap."""
    return _reduce(_core.sum, x, axis, keepdims)


def prod(x: TensorLike, axis: check.Ints | None = None, keepdims: bool = False) -> Tensor:
    """The product over `axis`, or over every axis, multiplied in any order. Integers wrap."""
    return _reduce(_core.prod, x, axis, keepdims)


def mean(x: TensorLike, axis: check.Ints | None = None, keepdims: bool = False) -> Tensor:
    """The mean over `axis`, or over every axis, for floats."""
    return _reduce(_core.mean, x, axis, keepdims)


def min(x: TensorLike, axis: check.Ints | None = None, keepdims: bool = False) -> Tensor:
    """The least value over `axis`, or over every axis. It is NaN if any value is."""
    return _reduce(_core.min, x, axis, keepdims)


def max(x: TensorLike, axis: check.Ints | None = None, keepdims: bool = False) -> Tensor:
    """The greatest value over `axis`, or over every axis. It is NaN if any value is."""
    return _reduce(_core.max, x, axis, keepdims)


def argmin(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 position of the first least value along `axis`, or in the flattened tensor."""
    return _reduce(_core.argmin, x, axis, keepdims, check.integer)


def argmax(x: TensorLike, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The int64 position of the first greatest value along `axis`, or in the flattened tensor."""
    return _reduce(_core.argmax, x, axis, keepdims, check.integer)


def reshape(x: TensorLike, shape: check.Ints) -> Tensor:
    """The same elements, in row-major order, with another shape. One extent may be -1."""
    op = "reshape"
    return Tensor(_core.reshape(tensor_node(op, x), check.integers(op, "shape", shape)))


def transpose(x: TensorLike, axes: check.Ints | None = None) -> Tensor:
    """`x` with its axes in the order `axes`, or reversed."""
    return Tensor(_core.transpose(tensor_node("transpose", x), _axes("transpose", axes)))


def broadcast_to(x: TensorLike, shape: check.Ints) -> Tensor:
    """`x`, repeated along new leading axes and those of extent 1."""
    op = "broadcast_to"
    return Tensor(_core.broadcast_to(tensor_node(op, x), check.integers(op, "shape", shape)))


def flip(x: TensorLike, axis: check.Ints | None = None) -> Tensor:
    """`x`, reversed along `axis`, or along every axis."""
    return Tensor(_core.flip(tensor_node("flip", x), _axes("flip", axis)))


def squeeze(x: TensorLike, axis: check.Ints | None = None) -> Tensor:
    """`x` without the given axes of extent 1, or without all of them."""
    return Tensor(_core.squeeze(tensor_node("squeeze", x), _axes("squeeze", axis)))


def expand_dims(x: TensorLike, axis: check.Ints) -> Tensor:
    """`x` with new axes of extent 1, at the given positions of the result."""
    op = "expand_dims"
    return Tensor(_core.expand_dims(tensor_node(op, x), check.integers(op, "axis", axis)))


def split(x: TensorLike, indices_or_sections: check.Ints, axis: int = 0) -> list[Tensor]:
    """`x` in a number of equal sections along `axis`, or cut before each of some positions."""
    op = "split"
    whole, along = tensor_node(op, x), check.integer(op, "axis", axis)
    numbers = check.integers(op, "indices_or_sections", indices_or_sections)
    if check.is_sequence(indices_or_sections):
        parts = _core.split_at(whole, numbers, along)
    else:
        parts = _core.split(whole, numbers[0], along)
    return [Tensor(part) for part in parts]


def concatenate(xs: Iterable[TensorLike], axis: int = 0) -> Tensor:
    """The tensors `xs`, joined along an existing axis."""
    op = "concatenate"
    parts = tensor_nodes(op, *check.sequence(op, "xs", xs))
    return Tensor(_core.concatenate(parts, check.integer(op, "axis", axis)))


def _paddings(widths: object, rank: int) -> list[_core.Padding]:
    entries = check.one_or_many(widths)
    if not any(map(check.is_sequence, entries)):
        entries = [entries] if entries else []
    pairs = [check.integers("pad", "widths", entry) for entry in entries]
    for pair in pairs:
        if len(pair) not in (1, 2):
            raise InvalidValueError(f"pad: received widths {tuple(pair)}, expected (before, after)")
    paddings = [_core.Padding(pair[0], pair[-1]) for pair in pairs]
    return paddings * rank if len(paddings) == 1 else paddings


def pad(
    x: TensorLike,
    widths: int | Sequence[int] | Sequence[Sequence[int]],
    value: TensorLike = 0,
    mode: str = "constant",
) -> Tensor:
    """`x` with a border. `widths` is one number, `(before, after)`, or such a pair for each axis.

    The mode "constant" fills the border with `value`. "edge", "reflect" and "wrap" are NumPy's.
    """
    op = "pad"
    inner = tensor_node(op, x)
    paddings = _paddings(widths, len(inner.shape))
    border = check.choice(op, "mode", mode, {"constant": None, **_core.Border.__members__})
    fill = tensor_nodes(op, Tensor(inner), value)[1] if border is None else border
    return Tensor(_core.pad(inner, paddings, fill))


def _indices(op: str, indices: object) -> _core.Tensor:
    if isinstance(indices, list | tuple | range):
        array = _as_array(op, indices)
        indices = array if array.size else array.astype(np.int64)
    return tensor_node(op, indices)


def take(x: TensorLike, indices: TensorLike | Sequence[Any], axis: int | None = None) -> Tensor:
    """The slices of `x` at `indices` along `axis`, or the elements of the flattened tensor.

    Negative indices count from the end. One that is out of range is an error: at once if it is a
    constant, and otherwise when the module runs.
    """
    op = "take"
    source = tensor_node(op, x)
    if axis is None:
        source, axis = _core.reshape(source, [-1]), 0
    return Tensor(_core.take(source, _indices(op, indices), check.integer(op, "axis", axis)))


def strided_set(
    x: TensorLike,
    update: TensorLike,
    begin: Tensor | SupportsIndex | Iterable[SupportsIndex | Tensor],
    strides: check.Ints | None = None,
) -> Tensor:
    """`x`, with `update` in place of the elements from `begin` on, `strides` apart.

    `begin` has an entry for each axis, or is a 1-D tensor of them. An entry is an integer, which
    counts from the end if negative, or an integer tensor of one element, which is read when the
    module runs and must not be negative. The whole update must fit.
    """
    op = "strided_set"
    base, values = tensor_nodes(op, x, update)
    rank = len(base.shape)
    if isinstance(begin, Tensor) and begin.shape == (rank,):
        begin = [begin[axis] for axis in range(rank)]
    offsets = [
        tensor_node(op, entry) if isinstance(entry, Tensor) else check.integer(op, "begin", entry)
        for entry in check.one_or_many(begin)
    ]
    steps = check.integers(op, "strides", 1 if strides is None else strides, count=rank)
    return Tensor(_core.strided_set(base, values, offsets, steps))


def scatter(
    x: TensorLike, indices: TensorLike | Sequence[Any], updates: TensorLike, axis: int = 0
) -> Tensor:
    """`x`, with `updates` written at `indices` along `axis`, as by `np.put_along_axis`.

    For axis 0, `result[indices[i, j], j] = updates[i, j]`, and `updates` broadcasts to `indices`.
    Indices are treated as by `take`. Of several updates to one element, the last wins.
    """
    op = "scatter"
    base, values = tensor_nodes(op, x, updates)
    along = check.integer(op, "axis", axis)
    return Tensor(_core.scatter(base, _indices(op, indices), values, along))
