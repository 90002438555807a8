"""The element-wise functions that `ops` and `te` share. Each takes tensors or expressions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._ops import library
from plait._tensor import (
    Expr,
    Tensor,
    TensorLike,
    Value,
    apply,
    as_tensor,
    as_tensors,
    expr_nodes,
    has_expr,
)

F = TypeVar("F", bound=Callable[..., Any])


class Unary(Protocol):
    @overload
    def __call__(self, x: Expr, /) -> Expr: ...
    @overload
    def __call__(self, x: TensorLike, /) -> Tensor: ...


class Binary(Protocol):
    @overload
    def __call__(self, a: TensorLike, b: TensorLike, /) -> Tensor: ...
    @overload
    def __call__(self, a: Value, b: Value, /) -> Any: ...


def _named(function: F, name: str, doc: str) -> F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, doc: str) -> Unary:
    def function(x: Value, /) -> Any:
        return apply(name, x)

    return _named(function, name, doc)


def _binary(name: str, doc: str) -> Binary:
    def function(a: Value, b: Value, /) -> Any:
        return apply(name, a, b)

    return _named(function, name, doc)


add = _binary("add", "`a + b`. Integers wrap.")
subtract = _binary("subtract", "`a - b`. Integers wrap.")
multiply = _binary("multiply", "`a * b`. Integers wrap.")
divide = _binary("divide", "`a / b`, for floats.")
floor_divide = _binary("floor_divide", "`a // b`, rounded down. An integer over 0 gives 0.")
remainder = _binary("remainder", "`a % b`, with the sign of `b`. An integer modulo 0 gives 0.")
fmod = _binary("fmod", "The remainder with the sign of `a`, as in C.")
power = _binary("power", "`a ** b`. An integer's negative power is rounded toward zero.")
minimum = _binary("minimum", "The lesser of `a` and `b`, or NaN if either is.")
maximum = _binary("maximum", "The greater of `a` and `b`, or NaN if either is.")

equal = _binary("equal", "`a == b`.")
not_equal = _binary("not_equal", "`a != b`.")
less = _binary("less", "`a < b`.")
less_equal = _binary("less_equal", "`a <= b`.")
greater = _binary("greater", "`a > b`.")
greater_equal = _binary("greater_equal", "`a >= b`.")

logical_and = _binary("logical_and", "Whether both are not zero.")
logical_or = _binary("logical_or", "Whether either is not zero.")
logical_xor = _binary("logical_xor", "Whether exactly one is not zero.")
logical_not = _unary("logical_not", "Whether `x` is zero.")

bitwise_and = _binary("bitwise_and", "`a & b`, for integers and bool.")
bitwise_or = _binary("bitwise_or", "`a | b`, for integers and bool.")
bitwise_xor = _binary("bitwise_xor", "`a ^ b`, for integers and bool.")
invert = _unary("invert", "`~x`, for integers and bool.")
left_shift = _binary("left_shift", "`a << b`. A count outside the width shifts everything out.")
right_shift = _binary("right_shift", "`a >> b`. A count outside the width shifts everything out.")

negative = _unary("negative", "`-x`.")
abs = _unary("abs", "The absolute value.")
sign = _unary("sign", "-1, 0 or 1; NaN for NaN.")
floor = _unary("floor", "The greatest whole number that is not above `x`.")
ceil = _unary("ceil", "The least whole number that is not below `x`.")
round = _unary("round", "The nearest whole number. Halves go to the even one.")
isnan = _unary("isnan", "Whether `x` is NaN.")
relu = _unary("relu", "`maximum(x, 0)`.")

sqrt = _unary("sqrt", "The square root, for floats.")
rsqrt = _unary("rsqrt", "`1 / sqrt(x)`, for floats.")
exp = _unary("exp", "The exponential, for floats.")
log = _unary("log", "The natural logarithm, for floats.")
tanh = _unary("tanh", "The hyperbolic tangent, for floats.")
erf = _unary("erf", "The error function, for floats.")
sin = _unary("sin", "The sine of radians, for floats.")
cos = _unary("cos", "The cosine of radians, for floats.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`, for floats.")
silu = _unary("silu", "`x * sigmoid(x)`, for floats. It is also called swish.")


@overload
def gelu(x: Expr, /, *, approximate: str = "none") -> Expr: ...
@overload
def gelu(x: TensorLike, /, *, approximate: str = "none") -> Tensor: ...
def gelu(x: Value, /, *, approximate: str = "none") -> Any:
    """`x * (1 + erf(x / sqrt(2))) / 2`, for floats. `approximate="tanh"` is the usual cubic."""
    names = {"none": "gelu", "tanh": "gelu_tanh"}
    return apply(check.choice("gelu", "approximate", approximate, names), x)


@overload
def clip(x: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None) -> Tensor: ...
@overload
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Any: ...
def clip(x: Value, min: Value | None = None, max: Value | None = None) -> Any:
    """`x`, kept between the bounds that are given. Where they cross, the result is `max`."""
    if min is not None and max is not None:
        return apply("clip", x, min, max)
    if min is not None:
        return maximum(x, min)
    if max is not None:
        return minimum(x, max)
    return x if isinstance(x, Expr) else +as_tensor("clip", x)


@overload
def where(condition: TensorLike, a: TensorLike, b: TensorLike) -> Tensor: ...
@overload
def where(condition: Value, a: Value, b: Value) -> Any: ...
def where(condition: Value, a: Value, b: Value) -> Tensor | Expr:
    """`a` where `condition` is not zero, and `b` elsewhere."""
    if has_expr((condition, a, b)):
        return Expr(_core.ops.where(*expr_nodes("where", condition), *expr_nodes("where", a, b)))
    return library.where(as_tensor("where", condition), *as_tensors("where", a, b))


@overload
def cast(x: Expr, dtype: npt.DTypeLike) -> Expr: ...
@overload
def cast(x: TensorLike, dtype: npt.DTypeLike) -> Tensor: ...
def cast(x: Value, dtype: npt.DTypeLike) -> Tensor | Expr:
    """`x` as another dtype.

    A float becomes an integer by rounding toward zero and saturating, with NaN going to 0. Integers
    wrap. Anything becomes bool by `x != 0`.
    """
    # A Python float is a double, and would lose digits as the usual float32.
    source = np.float64(x) if isinstance(x, float) else x
    operand = source if isinstance(source, Expr) else as_tensor("cast", source)
    return operand.astype(dtype)
