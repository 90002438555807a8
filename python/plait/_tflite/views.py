"""The operators that only move values."""

import math

import numpy as np

from plait import ops
from plait._errors import InvalidValueError
from plait._tensor import Tensor
from plait._tflite.elementwise import round_to_result
from plait._tflite.node import QUANTIZED_TYPES, Converter, Node, Value, zero_point_of


def _reshape(node: Node, x: Value, shape: Value | None = None) -> Tensor:
    # TFLite Micro looks only at the result's declared shape, which `shapes=` can make stale.
    if x.tensor.shape == x.declared.shape and math.prod(node.output.shape) == x.tensor.size:
        return ops.reshape(x.tensor, node.output.shape)
    if shape is not None and shape.tensor.ndim == 1:
        return ops.reshape(x.tensor, shape.ints())
    return ops.reshape(x.tensor, node.option("NewShape") or node.output.shape)


def _squeeze(node: Node, x: Value) -> Tensor:
    return ops.squeeze(x.tensor, node.option("SqueezeDims") or None)


def _transpose(_node: Node, x: Value, axes: Value) -> Tensor:
    return ops.transpose(x.tensor, axes.ints())


def _pad(node: Node, x: Value, widths: Value) -> Tensor:
    flat = widths.ints()
    if len(flat) != 2 * x.tensor.ndim:
        raise InvalidValueError(f"it has widths {flat}; expected two for each of {x.tensor.shape}")
    value = zero_point_of(node.output) if node.output.type in QUANTIZED_TYPES else 0
    return ops.pad(x.tensor, list(zip(flat[::2], flat[1::2], strict=True)), value)


def _as_result(node: Node, part: Value) -> Tensor:
    """A part at the result's scale and zero point, by the float arithmetic of LiteRT."""
    if node.output.type not in QUANTIZED_TYPES or part.declared.type != node.output.type:
        return part.tensor
    zero_point = zero_point_of(part.declared)
    if (part.scale, zero_point) == (node.scale, zero_point_of(node.output)):
        return part.tensor
    ratio = part.scale * (np.float32(1) / node.scale)
    return round_to_result(node, ops.cast(part.tensor, "float32") * ratio + -zero_point * ratio)


def _concatenation(node: Node, first: Value, *rest: Value) -> Tensor:
    parts = [_as_result(node, part) for part in (first, *rest)]
    return node.activate(ops.concatenate(parts, node.option("Axis")))


CONVERTERS: dict[str, Converter] = {
    "CONCATENATION": _concatenation,
    "PAD": _pad,
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "TRANSPOSE": _transpose,
}
