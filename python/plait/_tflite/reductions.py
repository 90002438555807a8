"""Reductions, and the normalizations that are built on them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from plait import _core
from plait import _ops as ops
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.node import (
    INTEGER_TYPES,
    Converter,
    Node,
    Value,
    requantize,
    require_type,
    unclamped,
)
from plait._tflite.tables import in_double, line_table

quantized = _core.quantized


def _over(node: Node, x: Tensor, axes: Value) -> tuple[list[int], bool]:
    """The axes, which a file may repeat, and whether to keep them."""
    rank = x.ndim
    distinct = {axis + rank if -rank <= axis < 0 else axis for axis in axes.ints()}
    return sorted(distinct), bool(node.option("KeepDims"))


def _reduce(function: Callable[..., Tensor], node: Node, x: Tensor, axes: Value) -> Tensor:
    over, keepdims = _over(node, x, axes)
    return function(x, over, keepdims=keepdims)


def _mean(node: Node, x: Value, axes: Value) -> Tensor:
    if not node.is_quantized(x):
        return _reduce(ops.mean, node, x.tensor, axes)
    multiplier = float(x.scale) / float(node.scale)
    over, keepdims = _over(node, x.tensor, axes)
    return Tensor(quantized.mean(x.operand(), over, keepdims, multiplier, node.result()))


def _sum(node: Node, x: Value, axes: Value) -> Tensor:
    if not node.is_quantized(x, also=INTEGER_TYPES):
        return _reduce(ops.sum, node, x.tensor, axes)
    sums = _reduce(ops.sum, node, x.centred(), axes)
    return requantize(sums, float(x.scale) / float(node.scale), node.result())


def _product(node: Node, x: Value, axes: Value) -> Tensor:
    require_type(x.declared, "float32", *INTEGER_TYPES)
    return _reduce(ops.prod, node, x.tensor, axes)


def _extreme(function: Callable[..., Tensor], node: Node, x: Value, axes: Value) -> Tensor:
    return _reduce(function, node, x.tensor, axes)


def _position(function: Callable[..., Tensor], node: Node, x: Value, axis: Value) -> Tensor:
    require_type(node.output, *INTEGER_TYPES)
    return function(x.tensor, axis.ints(1)[0]).astype(node.output.type)


def _top_k(node: Node, x: Value, k: Value) -> list[Tensor]:
    values, positions = ops.top_k(x.tensor, k.ints(1)[0])
    return [values, positions.astype(node.outputs[-1].dtype)]


def _cumsum(node: Node, x: Value, axis: Value) -> Tensor:
    require_type(x.declared, "float32", *INTEGER_TYPES)
    options = library.RunningOptions(bool(node.option("Exclusive")), bool(node.option("Reverse")))
    return library.cumsum(x.tensor, axis.ints(1)[0], options)


def _l2_normalization(node: Node, x: Value) -> Tensor:
    require_type(x.declared, "float32")
    norm = library.norm(x.tensor, 2, [-1], True)
    return node.activate(x.tensor / ops.maximum(norm, 1e-6))


def _softmax(node: Node, x: Value) -> Tensor:
    beta: float = node.option("Beta")
    if (x.declared.type, node.output.type) == ("int8", "int16"):
        node.require_steps(2**16, -(2**15))
        return Tensor(quantized.softmax(x.tensor._node, beta * float(x.scale), True))
    if not node.is_quantized(x):
        return ops.softmax(x.tensor if beta == 1 else x.tensor * beta)
    node.require_probabilities()
    if x.declared.type == "int16":
        return _softmax_of_int16(x.tensor, beta * float(x.scale))
    return Tensor(quantized.softmax(x.tensor._node, beta * float(x.scale), False))


def _softmax_of_int16(x: Tensor, scale: float) -> Tensor:
    """By a table of exp from -10 to 0, and one of the reciprocal from 1 to 2."""
    unit = np.float32(65535)
    exp_table = line_table(in_double(np.exp), 10 / unit, 32767, 2 / unit)
    reciprocal_table = line_table(lambda real: 1 / (1 + real), 1 / unit, -32768, 2 / unit)

    distances = x.astype("int32") - ops.max(x, -1, keepdims=True).astype("int32")
    exponents = requantize(distances, scale / (10 / 65535), unclamped("int16", 32767))
    exps = Tensor(quantized.tabulated("softmax", exponents._node, exp_table)).astype("int32")
    sums = ops.sum(exps, -1, keepdims=True)
    whole_bits = ops.sum(
        ops.minimum(sums >> np.arange(1, 31, dtype=np.int32), 1), -1, keepdims=True
    )
    leading = (((sums << (30 - whole_bits)) >> 13) + 1) >> 1
    fractions = ops.minimum(leading - (3 << 15), 32767).astype("int16")
    reciprocals = Tensor(quantized.tabulated("softmax", fractions._node, reciprocal_table))
    shares = (((exps * reciprocals.astype("int32")) >> (whole_bits - 1)) + 1) >> 1
    return ops.clip(shares, 0, 32767).astype("int16")


CONVERTERS: dict[str, Converter] = {
    "ARG_MAX": partial(_position, ops.argmax),
    "ARG_MIN": partial(_position, ops.argmin),
    "CUMSUM": _cumsum,
    "L2_NORMALIZATION": _l2_normalization,
    "MEAN": _mean,
    "REDUCE_ALL": partial(_extreme, ops.all),
    "REDUCE_ANY": partial(_extreme, ops.any),
    "REDUCE_MAX": partial(_extreme, ops.max),
    "REDUCE_MIN": partial(_extreme, ops.min),
    "REDUCE_PROD": _product,
    "SOFTMAX": _softmax,
    "SUM": _sum,
    "TOPK_V2": _top_k,
}
