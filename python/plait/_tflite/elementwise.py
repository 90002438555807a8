"""Arithmetic, activations, and conversions between floats and quantized values.

Whether a multiplier is worked out in float32 or in double changes its low bits, and so some
results. Scales are np.float32 here, and `float` widens them just where TFLite Micro does.
"""

from functools import partial

import numpy as np

from plait import _core, ops
from plait._errors import InvalidValueError
from plait._tensor import Tensor
from plait._tflite.node import (
    QUANTIZED_TYPES,
    Converter,
    Node,
    Value,
    require_type,
    scales_of,
    zero_point_of,
)

quantized = _core.quantized


def _sum_multipliers(*scales: float | np.float32) -> quantized.SumMultipliers:
    """From the scales of both operands and the result, in the precision that they come in."""
    left, right, result = scales
    common = 2 * max(left, right, key=float)
    final = common / (2**quantized.SUM_FRACTION_BITS * result)
    return quantized.SumMultipliers(float(left / common), float(right / common), float(final))


def _add(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b):
        return node.activate(ops.add(a.tensor, b.tensor))
    multipliers = _sum_multipliers(float(a.scale), float(b.scale), float(node.scale))
    return Tensor(quantized.add(a.operand(), b.operand(), multipliers, node.result()))


def _subtract(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b):
        return node.activate(ops.subtract(a.tensor, b.tensor))
    # TFLite Micro stays in float32 here. LiteRT, which alone has uint8, does not.
    precision = float if node.output.type == "uint8" else np.float32
    multipliers = _sum_multipliers(precision(a.scale), precision(b.scale), precision(node.scale))
    return Tensor(quantized.subtract(a.operand(), b.operand(), multipliers, node.result()))


def _multiply(node: Node, a: Value, b: Value) -> Tensor:
    if not node.is_quantized(a, b):
        return node.activate(ops.multiply(a.tensor, b.tensor))
    multiplier = float(a.scale) * float(b.scale) / float(node.scale)
    return Tensor(quantized.multiply(a.operand(), b.operand(), multiplier, node.result()))


def _activation(name: str, node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return node.activate(x.tensor, name)
    return Tensor(quantized.requantize(x.operand(), float(x.scale / node.scale), node.result(name)))


def _logistic(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return ops.sigmoid(x.tensor)
    node.require_probabilities()
    return Tensor(quantized.logistic(x.operand(), float(x.scale)))


def round_to_result(node: Node, steps: Tensor) -> Tensor:
    """Rounds halves away from zero, and adds the result's zero point."""
    # With the greatest float below a half, no sum rounds up to the next integer unless it should.
    half = np.nextafter(np.float32(0.5), np.float32(0))
    whole = ops.cast(ops.clip(steps + ops.where(steps < 0, -half, half), -256, 256), "int32")
    limits = np.iinfo(node.output.dtype)
    stored: Tensor = ops.clip(whole + zero_point_of(node.output), limits.min, limits.max)
    return stored.astype(node.output.type)


def _quantize(node: Node, x: Value) -> Tensor:
    require_type(x.declared, "float32", *QUANTIZED_TYPES)
    require_type(node.output, *QUANTIZED_TYPES)
    if x.declared.type == "float32":
        return round_to_result(node, x.tensor / node.scale)
    multiplier = float(x.scale) / float(node.scale)
    return Tensor(quantized.requantize(x.operand(), multiplier, node.result()))


def _dequantize(_node: Node, x: Value) -> Tensor:
    require_type(x.declared, "float16", *QUANTIZED_TYPES)
    values = ops.cast(x.tensor, "float32")
    if x.declared.type == "float16":
        return values
    scales, axis = scales_of(x.declared), x.declared.quantized_axis
    along: tuple[int, ...] = ()
    if scales.size > 1:
        if axis < 0 or x.tensor.shape[axis : axis + 1] != scales.shape:
            raise InvalidValueError(
                f"tensor {x.declared.name!r} has {scales.size} scales along axis {axis} of shape "
                f"{x.tensor.shape}; expected one for each position"
            )
        along = (-1,) + (1,) * (x.tensor.ndim - axis - 1)
    zero_points = np.resize(np.array(x.declared.zero_points, np.float32), scales.shape)
    result: Tensor = (values - zero_points.reshape(along)) * scales.reshape(along)
    return result


CONVERTERS: dict[str, Converter] = {
    "ADD": _add,
    "DEQUANTIZE": _dequantize,
    "LOGISTIC": _logistic,
    "MUL": _multiply,
    "QUANTIZE": _quantize,
    "RELU": partial(_activation, "RELU"),
    "RELU6": partial(_activation, "RELU6"),
    "SUB": _subtract,
}
