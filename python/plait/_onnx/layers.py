"""A network's layers: matrix products, convolution, pooling, normalization and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

import onnx

from plait import ops
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._onnx.node import Converter, Node, plain
from plait._tensor import Tensor

_COORDINATES = [
    "half_pixel",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
    "align_corners",
    "asymmetric",
]
_ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    def operand(matrix: Tensor, transposed: str) -> Tensor:
        require_rank(matrix, 2)
        return ops.transpose(matrix) if node.attribute(transposed) else matrix

    def scaled(x: Tensor, factor: float) -> Tensor:
        return x if factor == 1 else x * factor

    product = scaled(operand(a, "transA") @ operand(b, "transB"), node.attribute("alpha"))
    beta = node.attribute("beta")
    return product if c is None or beta == 0 else product + scaled(c, beta)


def _window(node: Node, x: Tensor, kernel: Sequence[int]) -> dict[str, Any]:
    """The stride, dilation and padding in two dimensions; a lone dimension is the second."""
    rank = len(kernel)
    strides, dilations = node.ints("strides", rank, 1), node.ints("dilations", rank, 1)
    if min(strides) < 1:
        raise InvalidValueError(f"'strides' is {strides}; expected positive values")
    auto_pad = node.choice("auto_pad", ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    pads = node.ints("pads", 2 * rank, 0)
    if auto_pad != "NOTSET" and any(pads):
        raise InvalidValueError(
            f"received auto_pad={auto_pad!r} and pads={pads}; expected only one"
        )
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if auto_pad.startswith("SAME"):
        for axis, extent in enumerate(x.shape[2:]):
            last_start = (extent - 1) // strides[axis] * strides[axis]
            total = max(last_start + (kernel[axis] - 1) * dilations[axis] + 1 - extent, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            padding[axis] = (before, total - before)
    return {
        "stride": (1, *strides)[-2:],
        "dilation": (1, *dilations)[-2:],
        "padding": ((0, 0), *padding)[-2:],
    }


def _in_two_dimensions(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x) if x.ndim == 4 else ops.squeeze(function(ops.expand_dims(x, 2)), 2)


def conv(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    require_rank(x, 3, 4)
    require_rank(weights, x.ndim)
    kernel = list(weights.shape[2:])
    if node.attribute("kernel_shape", kernel) != kernel:
        raise InvalidValueError(
            f"'kernel_shape' is {node.attribute('kernel_shape')}; expected the weights' {kernel}"
        )
    options = _window(node, x, kernel) | {"groups": node.attribute("group")}
    filters = weights if x.ndim == 4 else ops.expand_dims(weights, 2)
    return _in_two_dimensions(lambda image: ops.conv2d(image, filters, bias, **options), x)


def _pool(function: Callable[..., Tensor], node: Node, x: Tensor, **options: Any) -> Tensor:
    require_rank(x, 3, 4)
    kernel = node.ints("kernel_shape", x.ndim - 2)
    options |= _window(node, x, kernel) | {"ceil_mode": bool(node.attribute("ceil_mode"))}
    return _in_two_dimensions(lambda image: function(image, (1, *kernel)[-2:], **options), x)


def _average_pool(node: Node, x: Tensor) -> Tensor:
    return _pool(
        ops.avg_pool2d, node, x, count_include_pad=bool(node.attribute("count_include_pad"))
    )


def _max_pool(node: Node, x: Tensor) -> Tensor:
    node.ignore("storage_order")  # It orders the optional output, which is refused.
    return _pool(ops.max_pool2d, node, x)


def _batch_norm(node: Node, x: Tensor, *parameters: Tensor) -> Tensor:
    node.choice("training_mode", [0])
    node.ignore("momentum")
    if node.output_count > 1:
        raise UnsupportedError("it has the outputs of training; expected only the result")
    scale, bias, mean, variance = (ops.cast(parameter, x.dtype) for parameter in parameters)
    return ops.batch_norm(x, scale, bias, mean, variance, epsilon=node.attribute("epsilon"))


def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    node.choice("stash_type", [onnx.TensorProto.FLOAT])
    return ops.layer_norm(x, scale, bias, axis=node.axis(x.ndim), epsilon=node.attribute("epsilon"))


def _instance_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    normalized = ops.layer_norm(x, axis=2, epsilon=node.attribute("epsilon"))
    channels = (x.shape[1], *[1] * (x.ndim - 2))
    return ops.add(
        ops.multiply(normalized, ops.reshape(scale, channels)), ops.reshape(bias, channels)
    )


def _scales(node: Node, count: int) -> list[float]:
    value = node.static("scales")
    scales: list[float] = [] if value is None else value.ravel().tolist()
    if len(scales) != count:
        raise InvalidValueError(f"'scales' is {scales}; expected {count} values")
    return scales


def _upsample(node: Node, x: Tensor, _scales_input: Tensor | None = None) -> Tensor:
    """Upsample, and Resize in opset 10, which leave the rounding open: this is ONNX Runtime's."""
    mode, scales = node.choice("mode", ["nearest", "linear"]), _scales(node, x.ndim)
    for rounding, limit in (("ceil", min), ("floor", max)):
        part = [limit(scale, 1.0) for scale in scales]
        if any(scale != 1 for scale in part):
            x = ops.resize(x, scales=part, mode=mode, coordinates="asymmetric", rounding=rounding)
    return x


def _resize(node: Node, x: Tensor, *_arguments: Tensor | None) -> Tensor:
    if node.opset < 11:
        return _upsample(node, x)
    # These belong to cubic interpolation and to tf_crop_and_resize, which are refused.
    node.ignore("cubic_coeff_a", "extrapolation_value")
    options = {
        "mode": node.choice("mode", ["nearest", "linear"]),
        "coordinates": node.choice("coordinate_transformation_mode", _COORDINATES),
        "rounding": node.choice("nearest_mode", _ROUNDINGS),
    }
    axes = node.axes(x.ndim) or range(x.ndim)
    if node.ints("sizes"):
        sizes = dict(zip(axes, node.ints("sizes", len(axes)), strict=True))
        shape = [sizes.get(axis, extent) for axis, extent in enumerate(x.shape)]
        return ops.resize(x, shape, **options)
    scales = dict(zip(axes, _scales(node, len(axes)), strict=True))
    return ops.resize(x, scales=[scales.get(axis, 1.0) for axis in range(x.ndim)], **options)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": conv,
    "Gemm": gemm,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "MatMul": plain(ops.matmul),
    "MaxPool": _max_pool,
    "Resize": _resize,
    "Upsample": _upsample,
}
