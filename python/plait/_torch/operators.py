"""The operators whose translation by PyTorch is missing, wrong in a corner, or hard to fuse."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnx.parser
import torch
from onnxscript import ir
from onnxscript import opset23 as op

from plait._onnx.model import with_subgraphs

OPSET = 23
# A function may be in a later opset than its model.
_CUMPROD = onnx.parser.parse_function(
    '<domain: "plait", opset_import: ["": 26]> Product (x, axis) => (y) { y = CumProd(x, axis) }'
)

# The type of a value in the graph being built, which has none at run time.
_Value = Any


def _constant(value: Any, dtype: int) -> _Value:
    return op.Constant(value=ir.tensor(np.array(value, ir.DataType(dtype).numpy())))


def _attention(
    query: _Value,
    key: _Value,
    value: _Value,
    attn_mask: _Value = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> _Value:
    """Of any rank: ONNX's has exactly a batch and heads in front."""
    if dropout_p:
        raise NotImplementedError("attention has dropout, as in training")
    scale = 1 / math.sqrt(query.shape[-1]) if scale is None else scale
    fronts = [tuple(x.shape[:-2]) for x in (query, key, value)]
    shares_heads = enable_gqa and fronts[0][:-1] == fronts[1][:-1] and fronts[1] == fronts[2]
    if len(fronts[0]) == 2 and (len(set(fronts)) == 1 or shares_heads):
        return op.Attention(query, key, value, attn_mask, scale=scale, is_causal=is_causal)[0]
    return _broadcast_attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)


def _broadcast_attention(
    query: _Value,
    key: _Value,
    value: _Value,
    mask: _Value,
    is_causal: bool,
    scale: float,
    enable_gqa: bool,
) -> _Value:
    if enable_gqa:
        heads = query.shape[-3]
        key, value = (
            op.Gather(x, [h * x.shape[-3] // heads for h in range(heads)], axis=-3)
            for x in (key, value)
        )
    corner = op.Concat(op.Shape(query, start=-2, end=-1), op.Shape(key, start=-2, end=-1), axis=0)
    fronts = [op.Expand(0.0, op.Shape(x, end=-2)) for x in (query, key, value)]
    front = op.Shape(op.Sum(*fronts))

    def in_one_batch(x: _Value, last: _Value) -> _Value:
        whole = op.Expand(x, op.Concat(front, last, axis=0))
        return op.Reshape(whole, op.Concat(_constant([-1, 1], ir.DataType.INT64), last, axis=0))

    operands = [in_one_batch(x, op.Shape(x, start=-2)) for x in (query, key, value)]
    mask = None if mask is None else in_one_batch(mask, corner)
    result = op.Attention(*operands, mask, scale=scale, is_causal=is_causal)[0]
    return op.Reshape(result, op.Concat(front, op.Shape(result, start=-2), axis=0))


def _flash_attention(
    query: _Value,
    key: _Value,
    value: _Value,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    attn_mask: _Value = None,
    scale: float | None = None,
) -> tuple[_Value, _Value]:
    """The second result is for gradients, so it has only the right shape."""
    result = _attention(query, key, value, attn_mask, dropout_p, is_causal, scale, True)
    return result, op.Expand(math.nan, op.Shape(query, end=-1))


def _lstm_layer(
    input: _Value,
    weight0: _Value,
    weight1: _Value,
    weight2: _Value,
    weight3: _Value,
    hx_: _Value,
    cx_: _Value,
    reverse: bool,
    batch_sizes: list[int],
    mode: int,
    hidden_size: int,
    num_layers: int,
    has_biases: bool,
    bidirectional: bool,
    batch_first: bool,
    train: bool,
) -> tuple[_Value, ...]:
    """One direction of one layer, with time first. The last result is for gradients."""

    def reordered(x: _Value) -> _Value:
        entry, forget, cell, out = (
            op.Slice(x, [gate * hidden_size], [(gate + 1) * hidden_size]) for gate in range(4)
        )
        return op.Unsqueeze(op.Concat(entry, out, forget, cell, axis=0), [0])

    biases = op.Concat(reordered(weight2), reordered(weight3), axis=1) if has_biases else None
    y, h, c = op.LSTM(
        *(input, reordered(weight0), reordered(weight1), biases, None),
        *(op.Reshape(x, [1, -1, hidden_size]) for x in (hx_, cx_)),
        direction="reverse" if reverse else "forward",
        hidden_size=hidden_size,
    )
    h, c = (op.Reshape(x, op.Shape(hx_)) for x in (h, c))
    return op.Squeeze(y, [1]), h, c, _constant([], ir.DataType.UINT8)


def _log_sigmoid(self: _Value) -> _Value:
    return op.Neg(op.Softplus(op.Neg(self)))


def _cumprod(self: _Value, dim: int, dtype: int = -1) -> _Value:
    if dtype in (-1, None):
        dtype = self.dtype if self.dtype.is_floating_point() else ir.DataType.INT64
    x = op.Cast(self, to=dtype)
    if not len(self.shape):
        return x
    # The exporter refuses a node of a later opset, so the sum's becomes a call of the function.
    result = op.CumSum(x, _constant(dim, ir.DataType.INT64))
    node = result.producer()
    node.domain, node.op_type, node.version = _CUMPROD.domain, _CUMPROD.name, 1
    node.attributes.clear()
    return result


def with_functions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Defines the operator that `OPSET` lacks, if the model has it."""
    nodes = (inner for node in model.graph.node for inner in with_subgraphs(node))
    if any(node.domain == _CUMPROD.domain for node in nodes):
        model.functions.append(_CUMPROD)
        if all(each.domain != _CUMPROD.domain for each in model.opset_import):
            model.opset_import.add(domain=_CUMPROD.domain, version=1)
    return model


def _parameter(value: _Value, dtype: int) -> _Value:
    """A scale or a zero point, which is a number, or a tensor in dynamic quantization."""
    if isinstance(value, int | float):
        return _constant(value, dtype)
    return op.Reshape(op.Cast(value, to=dtype), _constant([], ir.DataType.INT64))


def _quantize(
    input: _Value,
    scale: _Value,
    zero_point: _Value,
    quant_min: _Value,
    quant_max: _Value,
    dtype: int,
) -> _Value:
    """PyTorch's own ignores a range that is narrower than the type's."""
    step, zero = _parameter(scale, ir.DataType.FLOAT), _parameter(zero_point, dtype)
    wide = input if input.dtype == ir.DataType.FLOAT else op.Cast(input, to=ir.DataType.FLOAT)
    steps = op.QuantizeLinear(wide, step, zero)
    limits = np.iinfo(ir.DataType(dtype).numpy())
    if (quant_min, quant_max) == (limits.min, limits.max):
        return steps
    return op.Clip(steps, _parameter(quant_min, dtype), _parameter(quant_max, dtype))


def _dequantize(
    input: _Value,
    scale: _Value,
    zero_point: _Value,
    quant_min: _Value,
    quant_max: _Value,
    dtype: int,
    out_dtype: int = -1,
) -> _Value:
    step, zero = _parameter(scale, ir.DataType.FLOAT), _parameter(zero_point, dtype)
    values = op.DequantizeLinear(input, step, zero)
    return values if out_dtype in (-1, None) else op.Cast(values, to=out_dtype)


def translations() -> dict[Any, Callable[..., Any]]:
    aten = torch.ops.aten
    table: dict[Any, Callable[..., Any]] = {
        aten.scaled_dot_product_attention.default: _attention,
        aten._scaled_dot_product_flash_attention_for_cpu.default: _flash_attention,
        # Other operators decompose to this, after the spellings have had their turn.
        aten.log_sigmoid.default: _log_sigmoid,
        aten.cumprod.default: _cumprod,
        aten.mkldnn_rnn_layer.default: _lstm_layer,
    }
    for name, function in (("quantize", _quantize), ("dequantize", _dequantize)):
        # These exist once a quantizer has been imported.
        if packet := getattr(torch.ops.quantized_decomposed, f"{name}_per_tensor", None):
            table |= {getattr(packet, each): function for each in packet.overloads()}
    return table
