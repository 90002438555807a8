"""Convolution, dense layers, matrix products and pooling."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tflite
from numpy.typing import NDArray

from plait import _core
from plait import _ops as ops
from plait._dim import Length, is_fixed, longer
from plait._dtypes import is_float
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._ops import library
from plait._tensor import Tensor, as_tensors
from plait._tflite.floats import as_floats
from plait._tflite.node import (
    Converter,
    Node,
    Value,
    requantize,
    require_type,
    scales_of,
    zero_point_of,
)

quantized = _core.quantized


class Window(NamedTuple):
    kernel: Sequence[int]
    stride: list[int]
    dilation: list[int]
    padding: list[tuple[Length, Length]]

    def slides(self) -> list[library.Slide]:
        paddings = (library.Padding(int(before), int(after)) for before, after in self.padding)
        return list(map(library.Slide, self.stride, self.dilation, paddings))

    def keywords(self) -> dict[str, Any]:
        """As the layers of `ops` take them."""
        return {
            "stride": self.stride,
            "dilation": self.dilation,
            "padding": self.padding,
            "layout": "NHWC",
        }


def strides_of(node: Node) -> list[int]:
    stride = [node.option("StrideH"), node.option("StrideW")]
    if min(stride) < 1:
        raise InvalidValueError(f"it has strides {stride}; expected 1 or more")
    return stride


def window_over(node: Node, extents: Sequence[int], kernel: Sequence[int]) -> Window:
    stride = strides_of(node)
    dilation = [node.options.get("DilationHFactor", 1), node.options.get("DilationWFactor", 1)]
    padding = []
    for extent, taps, step, gap in zip(extents, kernel, stride, dilation, strict=True):
        overhang = (taps - 1) * gap - (extent - 1) % step
        total = longer(overhang, 0) if node.option("Padding") == tflite.Padding.SAME else 0
        padding.append((total // 2, total - total // 2))
    return Window(kernel, stride, dilation, padding)


def _with_fixed_padding(x: Value, window: Window, fill: float) -> tuple[Value, Window]:
    """SAME with a stride pads a free side by a free width, which a window cannot take itself."""
    if all(is_fixed(*widths) for widths in window.padding):
        return x, window
    before, after = ([0, *side, 0] for side in zip(*window.padding, strict=True))
    padded = library.pad_by(x.tensor, before, after, as_tensors("pad", x.tensor, fill)[1])
    return replace(x, tensor=padded), window._replace(padding=[(0, 0)] * 2)


def _zero_of(x: Value) -> int:
    return 0 if is_float(x.tensor.dtype) else zero_point_of(x.declared)


def _window(node: Node, x: Value, kernel: Sequence[int]) -> Window:
    require_rank(x.tensor, 4)
    return window_over(node, x.tensor.shape[1:3], kernel)


def _conv_window(node: Node, x: Value, weights: Value) -> Window:
    require_rank(weights.tensor, 4)
    return _window(node, x, weights.tensor.shape[1:3])


def _pool_window(node: Node, x: Value) -> Window:
    return _window(node, x, [node.option("FilterHeight"), node.option("FilterWidth")])


def _centred(weights: Value, zero_point: int) -> NDArray[Any]:
    wide = weights.static().astype(np.int16) - zero_point
    narrow = wide.astype(np.int8)
    return narrow if np.array_equal(narrow, wide) else wide


def is_quantized_layer(node: Node, x: Value, weights: Value) -> bool:
    is_quantized = node.is_quantized(x)
    require_type(weights.declared, "int8" if x.declared.type == "int16" else x.declared.type)
    return is_quantized


def _bias(node: Node, x: Value, bias: Value | None, channels: int) -> NDArray[Any]:
    """Its type is that of TFLite's sums, which decides how they are rounded."""
    if bias is not None:
        values = bias.static().ravel()
        return values.astype(np.int64) if values.dtype == np.int16 else values
    is_wide = (
        x.declared.type == "int16" and node.option("QuantizedBiasType") != tflite.TensorType.INT32
    )
    return np.zeros(channels, np.int64 if is_wide else np.int32)


def layer_constants(
    node: Node, x: Value, weights: Value, bias: Value | None, axis: int, *, is_dense: bool = False
) -> tuple[NDArray[Any], NDArray[Any], list[float]]:
    """The parts of a `quantized.Filters`. `axis` is the weights' axis of output channels."""
    scales, channels = scales_of(weights.declared), weights.tensor.shape[axis]
    is_unsigned = weights.declared.type == "uint8"
    # TFLite takes the zero point of int8 filters, and of weights with several scales, to be 0.
    has_zero_point = scales.size == 1 and (is_dense or is_unsigned)
    zero_point = zero_point_of(weights.declared) if has_zero_point else 0
    # TFLite Micro's dense layer multiplies in float32. LiteRT, which alone has uint8, does not.
    precision = "float32" if scales.size == 1 and is_dense and not is_unsigned else "float64"
    products = np.multiply(x.scale, scales, dtype=precision)
    multipliers = [float(product) / float(node.scale) for product in products]
    return _centred(weights, zero_point), _bias(node, x, bias, channels), multipliers


def _float_conv(
    node: Node, x: Value, weights: Tensor, bias: Value | None, window: Window
) -> Tensor:
    groups = x.tensor.shape[3] // max(weights.shape[3], 1)
    offsets = None if bias is None else bias.tensor
    return node.activate(ops.conv2d(x.tensor, weights, offsets, groups=groups, **window.keywords()))


def _conv(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Tensor:
    window = _conv_window(node, x, weights)
    # LiteRT gives a float input a zero point only in its kernel for several scales or groups.
    is_grouped = x.tensor.shape[3] != weights.tensor.shape[3]
    x, weights = as_floats(x, weights, (1, 2, 3), is_grouped or len({*weights.declared.scales}) > 1)
    x, window = _with_fixed_padding(x, window, _zero_of(x))
    if not is_quantized_layer(node, x, weights):
        return _float_conv(node, x, weights.tensor, bias, window)
    filters = quantized.Filters(*layer_constants(node, x, weights, bias, 0))
    return Tensor(quantized.conv(x.operand(), filters, window.slides(), node.result()))


def _depthwise_conv(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Tensor:
    """The shapes give the depth multiplier: the option is wrong in some old files."""
    window = _conv_window(node, x, weights)
    x, weights = as_floats(x, weights, (1, 2, 3))
    x, window = _with_fixed_padding(x, window, _zero_of(x))
    if not is_quantized_layer(node, x, weights):
        return _float_conv(node, x, ops.transpose(weights.tensor, (3, 1, 2, 0)), bias, window)
    filters = quantized.Filters(*layer_constants(node, x, weights, bias, 3))
    return Tensor(quantized.depthwise_conv(x.operand(), filters, window.slides(), node.result()))


def _fully_connected(node: Node, x: Value, weights: Value, bias: Value | None = None) -> Tensor:
    require_rank(weights.tensor, 2)
    if node.option("WeightsFormat") != tflite.FullyConnectedOptionsWeightsFormat.DEFAULT:
        raise UnsupportedError("its weights are shuffled; expected the default format")
    units, depth = weights.tensor.shape
    rows = Value(ops.reshape(x.tensor, (-1, depth)), x.declared)
    rows, weights = as_floats(rows, weights, [1], node.option("AsymmetricQuantizeInputs"))
    if is_quantized_layer(node, x, weights):
        filters = quantized.Filters(*layer_constants(node, x, weights, bias, 0, is_dense=True))
        result = Tensor(quantized.fully_connected(rows.operand(), filters, node.result()))
    else:
        result = rows.tensor @ ops.transpose(weights.tensor)
        result = node.activate(result if bias is None else result + bias.tensor)
    if node.option("KeepNumDims"):
        return ops.reshape(result, (*x.tensor.shape[:-1], units))
    return result


def _batch_matmul(node: Node, a: Value, b: Value) -> Tensor:
    def oriented(x: Tensor, option: str) -> Tensor:
        require_rank(x, 2, 3, 4, 5)
        return library.swap_axes(x, -1, -2) if node.option(option) else x

    a, b = as_floats(a, b, [-1 - node.option("AdjX")], node.option("AsymmetricQuantizeInputs"))
    if not node.is_quantized(a, b):
        return oriented(a.tensor, "AdjX") @ oriented(b.tensor, "AdjY")
    sum_type = "int64" if a.declared.type == "int16" else "int32"
    left, right = (x.centred().astype(sum_type) for x in (a, b))
    multiplier = float(a.scale * b.scale) / float(node.scale)
    return requantize(oriented(left, "AdjX") @ oriented(right, "AdjY"), multiplier, node.result())


def _average_pool(node: Node, x: Value) -> Tensor:
    window = _pool_window(node, x)
    if not node.is_quantized(x):
        return node.activate(ops.avg_pool2d(x.tensor, window.kernel, **window.keywords()))
    return Tensor(quantized.avg_pool(x.tensor._node, window.kernel, window.slides(), node.result()))


def _max_pool(node: Node, x: Value) -> Tensor:
    window = _pool_window(node, x)
    node.is_quantized(x)  # Only for its check of the types: a maximum is the same either way.
    dtype = x.tensor.dtype
    x, window = _with_fixed_padding(x, window, -np.inf if is_float(dtype) else np.iinfo(dtype).min)
    return node.activate(ops.max_pool2d(x.tensor, window.kernel, **window.keywords()))


CONVERTERS: dict[str, Converter] = {
    "AVERAGE_POOL_2D": _average_pool,
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": _depthwise_conv,
    "FULLY_CONNECTED": _fully_connected,
    "MAX_POOL_2D": _max_pool,
}
