"""Tensors and scalar expressions, and how Python's operators and values turn into them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from types import EllipsisType
from typing import Any, ClassVar, NoReturn, Protocol, Self, SupportsIndex, TypeAlias, cast, overload

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._arguments import Ints
from plait._dim import Dim
from plait._dtypes import BFLOAT16, is_float
from plait._errors import InvalidTypeError, InvalidValueError

Number: TypeAlias = bool | int | float | np.bool_ | np.integer[Any] | np.floating[Any]
_BasicSubscript: TypeAlias = SupportsIndex | slice | EllipsisType | None

_NUMPY_NUMBERS = (np.bool_, np.integer, np.floating, BFLOAT16.type)
_NUMBERS = (int, float, *_NUMPY_NUMBERS)


class _TensorMethod(Protocol):
    @overload
    def __call__(self, other: Expr, /) -> Expr: ...
    @overload
    def __call__(self, other: TensorLike, /) -> Tensor: ...


class _Operator(Protocol):
    """Tells a type checker that the result is an Expr if either operand is, or else a Tensor."""

    @overload
    def __get__(self, operand: Expr, owner: type, /) -> Callable[[Value], Expr]: ...
    @overload
    def __get__(self, operand: Tensor, owner: type, /) -> _TensorMethod: ...


def _operator(function: str, *, reflected: bool = False) -> _Operator:
    def method(self: Value, other: Value, /) -> Any:
        return apply(function, other, self) if reflected else apply(function, self, other)

    return cast(_Operator, method)


def _both_ways(function: str) -> tuple[_Operator, _Operator]:
    return _operator(function), _operator(function, reflected=True)


class _Arithmetic:
    """Python's operators, as the element-wise functions of NumPy's names."""

    __slots__ = ()
    # Makes `array + tensor` reach `__radd__`, where NumPy would loop over the array.
    __array_ufunc__ = None
    __hash__ = object.__hash__

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __eq__ = _operator("equal")
    __ne__ = _operator("not_equal")
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("greater")
    __ge__ = _operator("greater_equal")

    def __neg__(self) -> Self:
        return cast(Self, apply("negative", self))

    def __abs__(self) -> Self:
        return cast(Self, apply("abs", self))

    def __invert__(self) -> Self:
        return cast(Self, apply("invert", self))

    def __pos__(self) -> Self:
        return self

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"a {type(self).__name__} has no value until the graph runs, so Python cannot branch "
            "on it: write te.if_then_else(condition, a, b) for `if`; `&`, `|` and `~` for `and`, "
            "`or` and `not`; (a <= b) & (b < c) for a <= b < c; and te.minimum and te.maximum "
            "for `min` and `max`"
        )

    def __float__(self) -> NoReturn:
        raise InvalidTypeError(
            f"a {type(self).__name__} has no value until the graph runs, so it is not a Python "
            "number: use astype to convert it, and functions such as te.exp in place of math's"
        )

    __int__ = __float__


class Expr(_Arithmetic):
    """A scalar in the body of `te.compute`: an axis, an element of a tensor, or arithmetic on them.

    Python's operators work as they do on tensors. Axes are int64.
    """

    __module__ = "plait.te"
    __slots__ = ("_node",)

    def __init__(self, node: _core.Expr, /) -> None:
        if not isinstance(node, _core.Expr):
            raise InvalidTypeError("an Expr comes from an axis, or from subscripting a tensor")
        self._node = node

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the value."""
        return self._node.dtype

    def astype(self, dtype: npt.DTypeLike) -> Expr:
        """The value as another dtype; see `ops.cast`."""
        return Expr(self._node.cast(check.dtype("cast", dtype)))

    def __repr__(self) -> str:
        return f"Expr({self._node}, dtype={self.dtype})"


class Tensor(_Arithmetic):
    """A value in a graph: a shape, a dtype, and how to compute it. It holds no data.

    Tensors come from `te.placeholder`, `te.compute` and the functions in `ops`, and never change.
    Python's operators work element-wise with NumPy's broadcasting; `@` is `ops.matmul`. Operands
    must have one dtype, which a number beside a tensor adopts.

    Subscripting with integers, slices, `None` and `...` gives a view, as in NumPy. Subscripting
    every axis, at least one of them with an `Expr`, gives an element for `te.compute`. A tensor of
    rank 0, such as `x[0]`, can stand wherever an `Expr` can.
    """

    __module__ = "plait"
    __slots__ = ("__weakref__", "_node")
    _node: _core.Tensor
    # One object for each node, so that `is` tells whether two tensors are the same.
    _live: ClassVar[weakref.WeakValueDictionary[int, Tensor]] = weakref.WeakValueDictionary()

    def __new__(cls, node: _core.Tensor | None = None, /) -> Tensor:
        if not isinstance(node, _core.Tensor):
            raise InvalidTypeError("a Tensor comes from te.placeholder, te.compute or ops.constant")
        tensor = super().__new__(cls)
        tensor._node = node
        return cls._live.setdefault(node.id, tensor)

    @property
    def name(self) -> str:
        """What it was given, or else its operator's. A graph's inputs and outputs go by it."""
        return self._node.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extent of each axis: an integer, or a `te.Dim` where it is free."""
        return tuple(self._node.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._node.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._node.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self._node.shape)

    def astype(self, dtype: npt.DTypeLike) -> Tensor:
        """The values as another dtype; see `ops.cast`."""
        return Tensor(_core.ops.cast(self._node, check.dtype("cast", dtype)))

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed."""
        return self.transpose()

    def reshape(self, *shape: Ints) -> Tensor:
        """`ops.reshape`. The extents may also be separate arguments."""
        extents = check.lengths("reshape", "shape", shape[0] if len(shape) == 1 else shape)
        return Tensor(_core.ops.reshape(self._node, extents))

    def transpose(self, *axes: Ints | None) -> Tensor:
        """`ops.transpose`. The axes may also be separate arguments."""
        order = check.axes("transpose", axes[0] if len(axes) == 1 else axes or None)
        return Tensor(_core.ops.transpose(self._node, order))

    def sum(self, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
        """`ops.sum`."""
        return reduction("sum", self, axis, keepdims)

    def mean(self, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
        """`ops.mean`."""
        return reduction("mean", self, axis, keepdims)

    def min(self, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
        """`ops.min`."""
        return reduction("min", self, axis, keepdims)

    def max(self, axis: Ints | None = None, *, keepdims: bool = False) -> Tensor:
        """`ops.max`."""
        return reduction("max", self, axis, keepdims)

    def __pos__(self) -> Tensor:
        return Tensor(_core.ops.fresh(self._node))

    def __matmul__(self, other: TensorLike) -> Tensor:
        return Tensor(_core.ops.matmul(*_nodes("matmul", self, other)))

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return Tensor(_core.ops.matmul(*_nodes("matmul", other, self)))

    @overload
    def __getitem__(self, key: _BasicSubscript | tuple[_BasicSubscript, ...]) -> Tensor: ...
    @overload
    def __getitem__(self, key: Expr | Tensor | tuple[Expr | Tensor | int, ...]) -> Any: ...
    def __getitem__(self, key: object) -> Tensor | Expr:
        subscripts = key if isinstance(key, tuple) else (key,)
        if not any(isinstance(subscript, Expr | Tensor) for subscript in subscripts):
            return Tensor(
                _core.ops.slice(self._node, [_basic(subscript) for subscript in subscripts])
            )
        indices = [self._element_index(axis, item) for axis, item in enumerate(subscripts)]
        element = _core.element(self._node, indices)
        if has_expr(subscripts):
            return Expr(element)
        return Tensor(_core.compute("element", [], element))

    def _element_index(self, axis: int, subscript: object) -> _core.Expr:
        op = f"subscript of {self.name!r}"
        if isinstance(subscript, Tensor) and subscript.ndim > 0:
            raise InvalidTypeError(
                f"{op}: received a tensor of shape {subscript.shape}, expected a scalar; "
                "ops.take selects by a tensor of indices"
            )
        if not isinstance(subscript, Expr | Tensor | Dim):
            position = check.integer(op, f"axis {axis} of an element", subscript)
            extent = self.shape[axis] if axis < self.ndim else 0
            if position < 0 and (isinstance(extent, Dim) or -extent <= position):
                position += extent
            subscript = position
        return expr_nodes(op, subscript)[0]

    def __setitem__(self, key: object, value: object) -> NoReturn:
        raise InvalidTypeError("a Tensor never changes: ops.strided_set gives an updated one")

    # Python would otherwise iterate by subscripting, and take a tensor for a sequence.
    __iter__ = None

    def __repr__(self) -> str:
        return f"Tensor({self.name!r}, shape={self.shape}, dtype={self.dtype})"


TensorLike: TypeAlias = Tensor | npt.NDArray[Any] | Number | Dim
Value: TypeAlias = Expr | TensorLike


def _basic(subscript: object) -> object:
    if subscript is None:
        return _core.ops.NewAxis()
    if subscript is ...:
        return _core.ops.Ellipsis()
    if not isinstance(subscript, slice):
        if check.is_sequence(subscript):
            check.refuse_type("slice", "a subscript", subscript, "an integer; see ops.take")
        return check.length("slice", "a subscript", subscript)

    def clamped(bound: object) -> Any:
        if bound is None or isinstance(bound, Dim):
            return bound
        value = check.any_integer("slice", "a bound", bound)
        return max(-check.INT64_MAX, min(value, check.INT64_MAX))

    step = clamped(subscript.step)
    return _core.ops.Slice(
        clamped(subscript.start), clamped(subscript.stop), 1 if step is None else int(step)
    )


def _fit(op: str, number: Number, dtype: np.dtype[Any]) -> npt.NDArray[Any]:
    """The number as `dtype`, unless that would do more than round it."""
    value = number.item() if isinstance(number, np.generic) else number
    shown = check.show_number(value)
    if (not is_float(dtype) and not isinstance(value, int)) or (
        dtype.kind == "b" and value not in (0, 1)
    ):
        raise InvalidTypeError(
            f"{op}: received the number {shown} beside {dtype}, expected one of that dtype; "
            "cast the other operand"
        )
    with suppress(OverflowError), np.errstate(over="ignore", under="ignore"):
        fitted = np.array(float(value) if dtype == BFLOAT16 else value, dtype)
        if math.isinf(fitted) == math.isinf(value):
            return fitted
    raise InvalidValueError(f"{op}: received {shown}, expected a number that fits {dtype}")


def _shared_dtype(op: str, operands: Sequence[object]) -> np.dtype[Any]:
    """The dtype that the numbers among some operands adopt."""
    for kinds in ((Tensor, Expr, np.ndarray), _NUMPY_NUMBERS):
        for operand in operands:
            if isinstance(operand, kinds):
                return np.dtype(check.dtype(op, operand.dtype))
    if any(isinstance(operand, float) for operand in operands):
        return np.dtype("float32")
    return np.dtype("bool" if all(isinstance(operand, bool) for operand in operands) else "int64")


def as_tensors(op: str, *operands: object) -> list[Tensor]:
    """Operands that share a dtype. Arrays and numbers become constants."""

    def convert(operand: object) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        if isinstance(operand, Dim):
            return Tensor(_core.ops.from_lengths([operand], [], _shared_dtype(op, operands).name))
        if isinstance(operand, _NUMBERS):
            operand = _fit(op, operand, _shared_dtype(op, operands))
        if not isinstance(operand, np.ndarray):
            check.refuse_type(op, "an operand", operand, "a Tensor, a NumPy array or a number")
        check.dtype(op, operand.dtype)
        return Tensor(_core.constant("constant", operand))

    return [convert(operand) for operand in operands]


def as_tensor(op: str, operand: object) -> Tensor:
    return as_tensors(op, operand)[0]


def _nodes(op: str, *operands: object) -> list[_core.Tensor]:
    return [tensor._node for tensor in as_tensors(op, *operands)]


def expr_nodes(op: str, *operands: object) -> list[_core.Expr]:
    """Operands that share a dtype, as scalar expressions."""

    def convert(operand: object) -> _core.Expr:
        if isinstance(operand, Expr):
            return operand._node
        if isinstance(operand, Dim):
            return _core.lengths.as_expr(operand).cast(_shared_dtype(op, operands).name)
        if isinstance(operand, _NUMBERS):
            return _core.literal(_fit(op, operand, _shared_dtype(op, operands)))
        if not isinstance(operand, Tensor | np.ndarray):
            check.refuse_type(op, "a value", operand, "an Expr or a number")
        if operand.ndim > 0:
            raise InvalidTypeError(
                f"{op}: received a whole tensor of shape {operand.shape}, expected one element; "
                "subscript each of its axes, as in x[i, j]"
            )
        return _core.element(as_tensor(op, operand)._node, [])

    return [convert(operand) for operand in operands]


def has_expr(operands: Sequence[object]) -> bool:
    return any(isinstance(operand, Expr) for operand in operands)


def apply(function: str, *operands: object) -> Any:
    """An element-wise function: an Expr if any operand is one, and otherwise a Tensor."""
    if has_expr(operands):
        return Expr(_core.ops.elementwise(function, expr_nodes(function, *operands)))
    return Tensor(_core.ops.elementwise(function, _nodes(function, *operands)))


def reduction(op: str, x: object, axis: object, keepdims: object, *options: object) -> Tensor:
    """One of the library's reductions over any axes."""
    over, keeps = check.axes(op, axis), check.flag(op, "keepdims", keepdims)
    return Tensor(getattr(_core.ops, op)(as_tensor(op, x)._node, over, keeps, *options))
