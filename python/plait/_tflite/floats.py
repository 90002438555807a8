"""Between floats and quantized values, with LiteRT's roundings.

A float layer with int8 weights is from "dynamic range" quantization. LiteRT quantizes its input
as it runs, so the layer is the float one, on what the two quantized operands stand for.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._tensor import Tensor
from plait._tflite.node import Value, scales_of


def rounded(steps: Tensor, reach: int) -> Tensor:
    """As int32, from `-reach` to `reach`. Halves go away from zero."""
    # With the greatest float below a half, no sum rounds up to the next integer unless it should.
    half = np.nextafter(np.float32(0.5), np.float32(0))
    nudged: Tensor = steps + ops.where(steps < 0, -half, half)
    return ops.clip(nudged, -reach, reach).astype("int32")


def dequantized(x: Value) -> Tensor:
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
    result: Tensor = (x.tensor.astype("float32") - zero_points.reshape(along)) * scales.reshape(
        along
    )
    return result


def is_hybrid(x: Value, weights: Value) -> bool:
    return (x.declared.type, weights.declared.type) == ("float32", "int8")


def float_weights(weights: Value) -> Value:
    """LiteRT takes the zero point of a float layer's int8 weights to be 0."""
    if weights.declared.type != "int8":
        return weights
    symmetric = Value(weights.tensor, replace(weights.declared, zero_points=()))
    return Value(dequantized(symmetric), replace(weights.declared, type="float32"))


def in_steps(x: Tensor, axes: Iterable[int], has_zero_point: bool) -> Tensor:
    """What `x` stands for as int8, with a scale from its range along `axes`."""
    over = list(axes)
    if not has_zero_point:
        peak = abs(x).max(over, keepdims=True)
        peak = ops.where(peak == 0, 127, peak)
        return rounded(x * (127 / peak), 127).astype("int8").astype("float32") * (peak / 127)
    low = ops.minimum(x.min(over, keepdims=True), 0).astype("float64")
    high = ops.maximum(x.max(over, keepdims=True), 0).astype("float64")
    exact = ops.where(low == high, 1, (high - low) / 255)
    scale, zero_point = exact.astype("float32"), -128 - low / exact
    zero_point = (ops.floor(abs(zero_point) + 0.5) * ops.sign(zero_point)).astype("float32")
    steps = ops.minimum(rounded(zero_point + x * (1 / scale), 128), 127).astype("int8")
    return (steps.astype("int32") - zero_point.astype("int32")).astype("float32") * scale


def as_floats(
    x: Value, weights: Value, axes: Iterable[int], has_zero_point: bool = True
) -> tuple[Value, Value]:
    """A layer's operands, which change only if it has float inputs and int8 weights."""
    if not is_hybrid(x, weights):
        return x, weights
    return Value(in_steps(x.tensor, axes, has_zero_point), x.declared), float_weights(weights)
