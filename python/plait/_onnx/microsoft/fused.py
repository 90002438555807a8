"""The operators of ONNX Runtime's own domain that its optimizer fuses out of standard ones."""

from collections.abc import Iterable

from plait import _ops as ops
from plait._importing import require_rank
from plait._onnx.activations import activation
from plait._onnx.layers.convolution import conv
from plait._onnx.layers.normalization import layer_statistics
from plait._onnx.layers.products import gemm
from plait._onnx.node import Converter, Node, plain
from plait._onnx.quantization import dequantize, per_line
from plait._onnx.quantized import dynamic_quantize
from plait._onnx.recurrent import recurrent_layer
from plait._ops import library
from plait._tensor import Tensor, apply


def plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else ops.add(x, bias)


def _activated(node: Node, x: Tensor, parameters: Iterable[float]) -> Tensor:
    given, name = iter(parameters), node.attribute("activation")
    if not name:
        return x
    function, operands = activation(name, given, given)
    result: Tensor = apply(function, x, *operands)
    return result


def _conv(
    node: Node, x: Tensor, w: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    y = plus(conv(node, x, w, bias), addend)
    return _activated(node, y, node.attribute("activation_params", []))


def _gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    alpha, beta, gamma = (node.attribute(f"activation_{p}") for p in ("alpha", "beta", "gamma"))
    parameters = (value for value in (alpha, beta, gamma) if value is not None)
    return _activated(node, gemm(node, a, b, c), parameters)


def _matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def operand(x: Tensor, side: str) -> Tensor:
        if node.attribute(f"transBatch{side}"):
            x = library.move_axis(x, 0, -2)
        return library.swap_axes(x, -1, -2) if node.attribute(f"trans{side}") and x.ndim > 1 else x

    product = library.widening_matmul(operand(a, "A"), operand(b, "B"))
    alpha: float = node.attribute("alpha")
    return product if alpha == 1 else product * alpha


def _skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor]:
    total, epsilon = plus(x + ops.broadcast_to(skip, x.shape), bias), node.attribute("epsilon")
    y = plus(ops.layer_norm(total, scale, epsilon=epsilon), shift)
    return [y, *layer_statistics(total, -1, epsilon), total]


def _skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor | None]:
    """The statistics are for training."""
    total = plus(x + ops.broadcast_to(skip, x.shape), bias)
    return [ops.rms_norm(total, scale, epsilon=node.attribute("epsilon")), None, None, total]


def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    rows = dequantize(a, a_scale, a_zero_point)
    columns = dequantize(b, b_scale, b_zero_point, per_line(-1))
    return plus(rows @ columns, bias).astype(a_scale.dtype)


def _dynamic_matmul(a: Tensor, b: Tensor, b_scale: Tensor, *others: Tensor | None) -> Tensor:
    steps, scale, zero_point = dynamic_quantize(a)
    return matmul_to_float(steps, b, scale, b_scale, zero_point, *others)


def _dynamic_lstm(node: Node, x: Tensor, w: Tensor, r: Tensor, *others: Tensor) -> list[Tensor]:
    def weights(q: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        """The parameters are for each direction, or for each of its columns."""
        require_rank(q, 3)
        scale, zero_point = (p.reshape(q.shape[0], 1, -1) for p in (scale, zero_point))
        return library.swap_axes(dequantize(q, scale, zero_point, lambda p, _: p), 1, 2)

    biases, lengths, hidden, cell, peepholes, *parameters = others
    return recurrent_layer(
        *("LSTM", node, x, weights(w, *parameters[:2]), weights(r, *parameters[2:])),
        *(biases, lengths, hidden, cell, peepholes),
        before_product=lambda rows: dequantize(*dynamic_quantize(rows)),
    )


CONVERTERS: dict[str, Converter] = {
    "BiasGelu": plain(lambda x, bias: ops.gelu(x + bias)),
    "DynamicQuantizeLSTM": _dynamic_lstm,
    "DynamicQuantizeMatMul": plain(_dynamic_matmul),
    "FastGelu": plain(lambda x, bias=None: ops.gelu(plus(x, bias), approximate="tanh")),
    "FusedConv": _conv,
    "FusedGemm": _gemm,
    "FusedMatMul": _matmul,
    "Gelu": plain(ops.gelu),
    "MatMulIntegerToFloat": plain(matmul_to_float),
    "QuickGelu": lambda node, x: apply("swish", x, node.attribute("alpha")),
    "SkipLayerNormalization": _skip_layer_norm,
    "SkipSimplifiedLayerNormalization": _skip_rms_norm,
}
