"""TFLite's quantized arithmetic, for the meanings of primitives.

All but the softmax give int32. The result's zero point and clamp follow it, as in
`te.minimum(te.maximum(value + zero_point, low), high).astype("int8")`.
"""

from typing import TypeAlias

from plait import _arguments as check
from plait import _core
from plait._te import ReduceAxis, if_then_else
from plait._tensor import Expr, Value, expr_nodes

# The multiplier and the shift that `requantize` takes.
Scale: TypeAlias = tuple[Value, Value]


def requantize(value: Value, multiplier: Value, shift: Value) -> Expr:
    """`value * multiplier * 2**(shift - 31)`, all int32, with TFLite's two roundings.

    It matches the rescaling of a quantized convolution, dense layer or mean.
    """
    return Expr(_core.accelerator.requantize(*expr_nodes("requantize", value, multiplier, shift)))


def quantized_add(a: Expr, b: Expr, a_scale: Scale, b_scale: Scale, scale: Scale) -> Expr:
    """The sum of two bytes, each given as an int32 without its zero point.

    Each is shifted left by 20 bits and rescaled, and so is their sum. A scale is a multiplier and
    a shift, as for `requantize`.
    """
    return requantize(requantize(a << 20, *a_scale) + requantize(b << 20, *b_scale), *scale)


def quantized_multiply(a: Expr, b: Expr, scale: Scale) -> Expr:
    """The rescaled product of two bytes, each given as an int32 without its zero point."""
    return requantize(a * b, *scale)


def rounded_average(total: Expr, count: Value) -> Expr:
    """The int32 `total / count`, with halves away from zero, as in TFLite's average pool.

    `count` may be arithmetic on sizes.
    """
    (node,) = expr_nodes("rounded_average", count)
    terms = Expr(node).astype("int32")
    half = terms >> 1
    nudged = total + if_then_else(total < 0, -half, half)
    return Expr(_core.accelerator.divide(*expr_nodes("rounded_average", nudged, terms)))


def quantized_softmax(row: Expr, axis: Expr, scale: Scale) -> Expr:
    """The int8 softmax of `row`, an int8 operand that is read along the reduction axis `axis`.

    It is a primitive's whole meaning, for a result of the operand's shape. `scale` is TFLite's
    input multiplier and left shift.
    """
    op = "quantized_softmax"
    if not isinstance(axis, ReduceAxis):
        check.refuse_type(op, "axis", axis, "an axis from reduce_axis")
    (element,), (multiplier, shift) = expr_nodes(op, row), expr_nodes(op, *scale)
    return Expr(_core.accelerator.softmax_stand_in(element, axis._var, multiplier, shift))
