"""The standard's quantized operators. A QLinear one dequantizes, computes and quantizes."""

from collections.abc import Callable

import numpy as np

from plait import _ops as ops
from plait._dtypes import is_float
from plait._errors import InvalidValueError
from plait._onnx.layers.convolution import conv
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node, plain
from plait._onnx.quantization import (
    Spread,
    centered,
    dequantize,
    per_axis,
    per_block,
    per_line,
    per_tensor,
    quantize,
)
from plait._tensor import Tensor


def _granularity(node: Node) -> Spread:
    axis, block = node.attribute("axis"), node.attribute("block_size", 0)
    if block < 0:
        raise InvalidValueError(f"'block_size' is {block}; expected 0 or more")
    if axis is None:
        return per_tensor
    return per_block(axis, block) if block else per_axis(axis)


def _quantize(node: Node, x: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    node.ignore("saturate")  # It concerns 8-bit floats.
    dtype = np.dtype("uint8") if zero_point is None else zero_point.dtype
    if requested := node.attribute("output_dtype"):
        dtype = dtype_of(requested, "its result")
    precision = scale.dtype if is_float(scale.dtype) else np.dtype("float32")
    if requested := node.attribute("precision"):
        precision = dtype_of(requested, "its division")
    return quantize(x, scale, zero_point, dtype, _granularity(node), precision)


def _dequantize(node: Node, q: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    requested = node.attribute("output_dtype")
    dtype = dtype_of(requested, "its result") if requested else scale.dtype
    values = dequantize(q, scale, zero_point, _granularity(node))
    return values if values.dtype == dtype else ops.cast(values, dtype)


def dynamic_quantize(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    # One pass finds both ends.
    signs = ops.constant(np.array([-1, 1], x.dtype).reshape(2, *[1] * x.ndim))
    ends = ops.maximum(ops.max(ops.multiply(signs, x), axis=tuple(range(1, x.ndim + 1))), 0)
    low, high = ops.negative(ends[0]), ends[1]
    # A tensor of zeros has no range; the standard's reference gives it a scale of 1.
    scale = ops.where(ops.equal(high, low), 1, ops.divide(ops.subtract(high, low), 255))
    zero_point = quantize(ops.negative(low), scale, None, np.dtype("uint8"))
    return quantize(x, scale, zero_point, zero_point.dtype), scale, zero_point


def _linear_conv(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero_point: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero_point: Tensor,
    y_scale: Tensor,
    y_zero_point: Tensor,
    bias: Tensor | None = None,
) -> Tensor:
    image = dequantize(x, x_scale, x_zero_point)
    filters = dequantize(w, w_scale, w_zero_point, per_axis(0))
    if bias is not None:
        bias = dequantize(bias, ops.multiply(x_scale, w_scale), None, per_axis(0))
    return quantize(conv(node, image, filters, bias), y_scale, y_zero_point, y_zero_point.dtype)


def linear_binary(
    function: Callable[[Tensor, Tensor], Tensor],
    left: Spread = per_tensor,
    right: Spread = per_tensor,
) -> Converter:
    def convert(
        _node: Node,
        a: Tensor,
        a_scale: Tensor,
        a_zero_point: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = function(
            dequantize(a, a_scale, a_zero_point, left), dequantize(b, b_scale, b_zero_point, right)
        )
        dtype = a.dtype if y_zero_point is None else y_zero_point.dtype
        return quantize(y, y_scale, y_zero_point, dtype)

    return convert


def _integer_conv(
    node: Node,
    x: Tensor,
    w: Tensor,
    x_zero_point: Tensor | None = None,
    w_zero_point: Tensor | None = None,
) -> Tensor:
    return conv(node, centered(x, x_zero_point), centered(w, w_zero_point, per_axis(0)))


def _integer_matmul(
    a: Tensor, b: Tensor, a_zero_point: Tensor | None = None, b_zero_point: Tensor | None = None
) -> Tensor:
    return ops.matmul(
        centered(a, a_zero_point, per_line(-2)), centered(b, b_zero_point, per_line(-1))
    )


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda _node, x: dynamic_quantize(x),
    "MatMulInteger": plain(_integer_matmul),
    "QLinearConv": _linear_conv,
    "QLinearMatMul": linear_binary(ops.matmul, per_line(-2), per_line(-1)),
    "QuantizeLinear": _quantize,
}
