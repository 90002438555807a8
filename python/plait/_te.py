"""Placeholders, and tensors that are defined by a formula for one element."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._errors import InvalidTypeError, InvalidValueError
from plait._tensor import Expr, Tensor, Value, expr_nodes

_Shape: TypeAlias = SupportsIndex | str | Iterable[SupportsIndex | str]

_unnamed_inputs = itertools.count()


class ReduceAxis(Expr):
    """Keeps its variable, which the expression forgets when the extent is 0 or 1."""

    __slots__ = ("_var",)

    def __init__(self, var: _core.Var) -> None:
        super().__init__(var.value)
        self._var = var


def _extents(op: str, shape: object) -> list[Any]:
    extents = check.named_lengths(op, "an extent", shape)
    if any(isinstance(extent, int) and extent < 0 for extent in extents):
        raise InvalidValueError(f"{op}: received {shape}, expected no negative extent")
    return extents


def placeholder(shape: _Shape, dtype: npt.DTypeLike = "float32", name: str | None = None) -> Tensor:
    """An input of a graph. `Module.run` knows it by `name`.

    A string in `shape` is a free dimension: it may differ from call to call, and is the same
    wherever that name is used.
    """
    op = "placeholder"
    name = f"input{next(_unnamed_inputs)}" if name is None else check.text(op, "name", name)
    return Tensor(_core.placeholder(name, check.dtype(op, dtype), _extents(op, shape)))


def axis_names(function: Callable[..., object], rank: int) -> list[str]:
    """The function's own names for its arguments, where it has them."""
    numbered = [f"i{axis}" for axis in range(rank)]
    try:
        signature = inspect.signature(function)
    except ValueError:
        return numbered
    try:
        bound = signature.bind(*numbered)
    except TypeError:
        raise InvalidTypeError(
            f"compute: received a function of {signature}, expected one that takes an argument "
            f"for each of {rank} axes"
        ) from None
    named = [name for name, value in bound.arguments.items() if isinstance(value, str)]
    return named + numbered[len(named) :]


def compute(shape: _Shape, function: Callable[..., Value], name: str | None = None) -> Tensor:
    """The tensor whose element `[i, j, ...]` is `function(i, j, ...)`.

    The function is called once, with an int64 `Expr` for each axis. The tensor takes the dtype of
    what it returns; a bare Python float is float32, and an integer int64.
    """
    extents = _extents("compute", shape)
    name = "compute" if name is None else check.text("compute", "name", name)
    if not callable(function):
        check.refuse_type("compute", "function", function, "a function of the axes")
    axes = list(map(_core.Var, axis_names(function, len(extents)), extents))
    body = function(*(Expr(axis.value) for axis in axes))
    return Tensor(_core.compute(name, axes, *expr_nodes("compute", body)))


def reduce_axis(extent: SupportsIndex, name: str = "k") -> Expr:
    """An int64 axis over `range(extent)`, for `sum`, `prod`, `min` and `max` to reduce."""
    (size,) = _extents("reduce_axis", check.length("reduce_axis", "extent", extent))
    return ReduceAxis(_core.Var(check.text("reduce_axis", "name", name), size))


def _reduce(reducer: _core.Reducer, value: Value, axis: Expr | Sequence[Expr]) -> Expr:
    op = f"te.{reducer.name}"
    axes = check.one_or_many(axis)
    for item in axes:
        if not isinstance(item, ReduceAxis):
            check.refuse_type(op, "axis", item, "an axis from te.reduce_axis")
    return Expr(_core.reduce(reducer, [item._var for item in axes], *expr_nodes(op, value)))


def sum(value: Value, axis: Expr | Sequence[Expr]) -> Expr:
    """The sum of `value` over one or more reduction axes, added in any order."""
    return _reduce(_core.Reducer.sum, value, axis)


def prod(value: Value, axis: Expr | Sequence[Expr]) -> Expr:
    """The product of `value` over one or more reduction axes, multiplied in any order."""
    return _reduce(_core.Reducer.prod, value, axis)


def min(value: Value, axis: Expr | Sequence[Expr]) -> Expr:
    """The least `value` over one or more reduction axes; if one is empty, the dtype's greatest."""
    return _reduce(_core.Reducer.min, value, axis)


def max(value: Value, axis: Expr | Sequence[Expr]) -> Expr:
    """The greatest `value` over one or more reduction axes; if one is empty, the dtype's least."""
    return _reduce(_core.Reducer.max, value, axis)


def if_then_else(condition: Value, then: Value, otherwise: Value) -> Expr:
    """`then` where `condition` holds, and `otherwise` elsewhere.

    Comparisons of axes guard the side that they choose: `if_then_else(i > 0, x[i - 1], 0)` is in
    range. A condition on data guards nothing, since both sides may be evaluated.
    """
    op = "if_then_else"
    return Expr(_core.ops.where(*expr_nodes(op, condition), *expr_nodes(op, then, otherwise)))
