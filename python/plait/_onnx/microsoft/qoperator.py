"""The quantized operators of ONNX Runtime's own domain, which its QOperator format writes."""

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._onnx import elementwise, layers, quantized, reductions
from plait._onnx.node import Converter, Node
from plait._onnx.quantization import dequantize, per_axis, quantize
from plait._tensor import Tensor


def _single(converter: Converter, node: Node, *inputs: Tensor) -> Tensor:
    result = converter(node, *inputs)
    assert isinstance(result, Tensor)
    return result


def _unary(converter: Converter) -> Converter:
    def convert(
        node: Node,
        x: Tensor,
        x_scale: Tensor,
        x_zero_point: Tensor | None,
        y_scale: Tensor,
        y_zero_point: Tensor | None = None,
    ) -> Tensor:
        y = _single(converter, node, dequantize(x, x_scale, x_zero_point))
        return quantize(y, y_scale, y_zero_point, x.dtype)

    return convert


def _in_either_layout(pool: Converter) -> Converter:
    def convert(node: Node, x: Tensor) -> Tensor:
        if not node.attribute("channels_last"):
            return _single(pool, node, x)
        y = _single(pool, node, ops.transpose(x, (0, -1, *range(1, x.ndim - 1))))
        return ops.transpose(y, (0, *range(2, x.ndim), 1))

    return convert


def _softmax(node: Node, x: Tensor) -> Tensor:
    node.opset = node.attribute("opset")  # That of the Softmax that it replaced.
    return _single(reductions.CONVERTERS["Softmax"], node, x)


def _concat(node: Node, y_scale: Tensor, y_zero_point: Tensor, *inputs: Tensor) -> Tensor:
    if len(inputs) % 3:
        raise InvalidValueError(
            f"it has {len(inputs) + 2} inputs; expected 2, and then 3 for each part"
        )
    # Quantizing each part, and not the whole, lets its producer write into the result.
    parts = [
        quantize(dequantize(x, scale, zero_point), y_scale, y_zero_point, y_zero_point.dtype)
        for x, scale, zero_point in zip(inputs[::3], inputs[1::3], inputs[2::3], strict=True)
    ]
    return ops.concatenate(parts, node.attribute("axis"))


def _gemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    bias: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
) -> Tensor:
    columns = per_axis(0 if node.attribute("transB") else 1)
    factors = dequantize(a, a_scale, a_zero_point), dequantize(b, b_scale, b_zero_point, columns)
    y = _single(layers.CONVERTERS["Gemm"], node, *factors)
    if bias is not None:
        scale = ops.multiply(ops.multiply(a_scale, b_scale), node.attribute("alpha"))
        if bias.shape[-1:] != y.shape[-1:]:
            bias = ops.broadcast_to(bias, y.shape)
        y = ops.add(y, dequantize(bias, scale, None, per_axis(-1)))
    if y_scale is None:
        return y
    dtype = a.dtype if y_zero_point is None else y_zero_point.dtype
    return quantize(y, y_scale, y_zero_point, dtype)


CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": quantized.CONVERTERS["DequantizeLinear"],
    "QGemm": _gemm,
    "QLinearAdd": quantized.linear_binary(ops.add),
    "QLinearAveragePool": _unary(_in_either_layout(layers.CONVERTERS["AveragePool"])),
    "QLinearConcat": _concat,
    "QLinearGlobalAveragePool": _unary(
        _in_either_layout(reductions.CONVERTERS["GlobalAveragePool"])
    ),
    "QLinearLeakyRelu": _unary(elementwise.CONVERTERS["LeakyRelu"]),
    "QLinearMul": quantized.linear_binary(ops.multiply),
    "QLinearSigmoid": _unary(elementwise.CONVERTERS["Sigmoid"]),
    "QLinearSoftmax": _unary(_softmax),
    "QuantizeLinear": quantized.CONVERTERS["QuantizeLinear"],
}
