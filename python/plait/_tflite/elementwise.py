"""Arithmetic, comparisons, and conversions between floats and quantized values.

Whether a multiplier is worked out in float32 or in double changes its low bits, and so some
results. Scales are np.float32 here, and `float` widens them just where TFLite Micro does.
"""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from plait import _core
from plait import _ops as ops
from plait._dtypes import is_half
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.floats import dequantized, rounded
from plait._tflite.node import (
    BYTE_TYPES,
    INTEGER_TYPES,
    QUANTIZED_TYPES,
    Converter,
    Node,
    Value,
    requantize,
    require_type,
    unclamped,
    zero_point_of,
)

quantized = _core.quantized


def _sum_multipliers(node: Node, *scales: float | np.float32) -> quantized.SumMultipliers:
    """From the scales of both operands and the result, in the precision that they come in."""
    left, right, result = scales
    common = 2 * max(left, right, key=float)
    bits = 15 if node.output.type == "int16" else quantized.SUM_FRACTION_BITS
    final = common / (2**bits * result)
    return quantized.SumMultipliers(float(left / common), float(right / common), float(final), bits)


def _add(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b, also=INTEGER_TYPES):
        return node.activate(ops.add(a.tensor, b.tensor))
    multipliers = _sum_multipliers(node, float(a.scale), float(b.scale), float(node.scale))
    return Tensor(quantized.add(a.operand(), b.operand(), multipliers, node.result()))


def _subtract(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b, also=INTEGER_TYPES):
        return node.activate(ops.subtract(a.tensor, b.tensor))
    # TFLite Micro stays in float32 here. LiteRT, which alone has uint8, does not.
    precision = float if node.output.type == "uint8" else np.float32
    multipliers = _sum_multipliers(
        node, precision(a.scale), precision(b.scale), precision(node.scale)
    )
    return Tensor(quantized.subtract(a.operand(), b.operand(), multipliers, node.result()))


def _multiply(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b, also=INTEGER_TYPES):
        return node.activate(ops.multiply(a.tensor, b.tensor))
    multiplier = float(a.scale) * float(b.scale) / float(node.scale)
    return Tensor(quantized.multiply(a.operand(), b.operand(), multiplier, node.result()))


def _divide(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b, also=INTEGER_TYPES):
        return node.activate(library.elementwise("truncate_divide", [a.tensor, b.tensor]))
    precision = float if node.output.type == "uint8" else np.float32  # As for SUB.
    multiplier = float(precision(a.scale) / (precision(b.scale) * precision(node.scale)))
    return Tensor(quantized.divide(a.operand(), b.operand(), multiplier, node.result()))


def _rescaled(x: Value, fraction_bits: int, multiplier: float) -> Tensor:
    return requantize(x.centred() << fraction_bits, multiplier, unclamped("int32"))


def _squared_difference(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b, also=INTEGER_TYPES):
        difference = ops.subtract(a.tensor, b.tensor)
        return ops.multiply(difference, difference)
    bits, common = 7 * (node.output.type in BYTE_TYPES), 2 * float(max(a.scale, b.scale))
    difference = ops.subtract(*(_rescaled(x, bits, float(x.scale) / common) for x in (a, b)))
    multiplier = common * common / (4**bits * float(node.scale))
    return requantize(difference * difference, multiplier, node.result())


def _compare(
    function: Callable[[Tensor, Tensor], Tensor], _node: Node, a: Value, b: Value
) -> Tensor:
    if a.declared.type in BYTE_TYPES and a.declared.scales.size:
        require_type(b.declared, a.declared.type)
        return function(*(_rescaled(x, 8, float(x.scale)) for x in (a, b)))
    if a.declared.scales.size and (a.scale, a.declared.zero_points) != (
        b.scale,
        b.declared.zero_points,
    ):
        require_type(a.declared, *BYTE_TYPES)
    return function(a.tensor, b.tensor)


def _plain(function: Callable[[Tensor, Tensor], Tensor], node: Node, a: Value, b: Value) -> Tensor:
    """An operator that has no quantized form."""
    require_type(node.output, "float32", "bool", *INTEGER_TYPES)
    return function(a.tensor, b.tensor)


def _stored(
    function: Callable[[Tensor, Tensor], Tensor], _node: Node, a: Value, b: Value
) -> Tensor:
    """An operator that takes quantized values as they are stored."""
    return function(a.tensor, b.tensor)


def _add_all(node: Node, first: Value, *rest: Value) -> Tensor:
    require_type(node.output, "float32", *INTEGER_TYPES)
    return reduce(lambda total, part: ops.add(total, part.tensor), rest, first.tensor)


def _select(_node: Node, condition: Value, a: Value, b: Value) -> Tensor:
    require_type(condition.declared, "bool")
    return ops.where(condition.tensor, a.tensor, b.tensor)


def _select_rows(node: Node, condition: Value, a: Value, b: Value) -> Tensor:
    """A condition of one axis chooses along the first."""
    if condition.tensor.ndim == 1 and a.tensor.ndim > 1:
        rows = ops.expand_dims(condition.tensor, range(1, a.tensor.ndim))
        condition = Value(rows, condition.declared)
    return _select(node, condition, a, b)


def _cast(node: Node, x: Value) -> Tensor:
    return x.tensor.astype(node.output.dtype)


def round_to_result(node: Node, steps: Tensor) -> Tensor:
    """Rounds, and adds the result's zero point."""
    limits = np.iinfo(node.output.dtype)
    whole = rounded(steps, 2**limits.bits)
    stored: Tensor = ops.clip(whole + zero_point_of(node.output), limits.min, limits.max)
    return stored.astype(node.output.type)


def _quantize(node: Node, x: Value) -> Tensor:
    if x.declared.type == "float32":
        require_type(node.output, *QUANTIZED_TYPES)
        return round_to_result(node, x.tensor / node.scale)
    for declared in (x.declared, node.output):
        require_type(declared, *QUANTIZED_TYPES, "int32")
    before, after = ((each.type, zero_point_of(each)) for each in (x.declared, node.output))
    if before == after and x.scale == node.scale:
        return x.tensor
    multiplier = float(x.scale) / float(node.scale)
    return Tensor(quantized.requantize(x.operand(), multiplier, node.result()))


def _dequantize(_node: Node, x: Value) -> Tensor:
    require_type(x.declared, "float16", "bfloat16", *QUANTIZED_TYPES)
    return x.tensor.astype("float32") if is_half(x.tensor.dtype) else dequantized(x)


CONVERTERS: dict[str, Converter] = {
    "ADD": _add,
    "ADD_N": _add_all,
    "CAST": _cast,
    "DEQUANTIZE": _dequantize,
    "DIV": _divide,
    "EQUAL": partial(_compare, ops.equal),
    "FLOOR_DIV": partial(_plain, ops.floor_divide),
    "FLOOR_MOD": partial(_plain, ops.remainder),
    "GREATER": partial(_compare, ops.greater),
    "GREATER_EQUAL": partial(_compare, ops.greater_equal),
    "LESS": partial(_compare, ops.less),
    "LESS_EQUAL": partial(_compare, ops.less_equal),
    "LOGICAL_AND": partial(_plain, ops.logical_and),
    "LOGICAL_OR": partial(_plain, ops.logical_or),
    "MAXIMUM": partial(_stored, ops.maximum),
    "MINIMUM": partial(_stored, ops.minimum),
    "MUL": _multiply,
    "NOT_EQUAL": partial(_compare, ops.not_equal),
    "POW": partial(_plain, ops.power),
    "QUANTIZE": _quantize,
    "SELECT": _select_rows,
    "SELECT_V2": _select,
    "SQUARED_DIFFERENCE": _squared_difference,
    "SUB": _subtract,
}
