"""Functions of one tensor. Scales keep TFLite Micro's precision, as in elementwise.py."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from plait import _core
from plait import _ops as ops
from plait._tensor import Tensor, apply
from plait._tflite.node import (
    BYTE_TYPES,
    INTEGER_TYPES,
    Converter,
    Node,
    Value,
    requantize,
    require_type,
    unclamped,
    zero_point_of,
)
from plait._tflite.tables import hard_swish_table, in_double, tabulated

quantized = _core.quantized


def _function(name: str, *operands: object) -> Tensor:
    result: Tensor = apply(name, *operands)
    return result


def _clamp(name: str, node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return node.activate(x.tensor, name)
    return Tensor(quantized.requantize(x.operand(), float(x.scale / node.scale), node.result(name)))


def _by_sign(node: Node, x: Value, multiplier: float, below_zero: Tensor) -> Tensor:
    above = Tensor(quantized.requantize(x.operand(), multiplier, node.result()))
    return ops.where(ops.greater_equal(x.tensor, zero_point_of(x.declared)), above, below_zero)


def _leaky_relu(node: Node, x: Value) -> Tensor:
    alpha = np.float32(node.option("Alpha"))
    if not node.is_quantized(x):
        return _function("leaky_relu", x.tensor, alpha)
    steps = requantize(x.centred(), float(x.scale * abs(alpha) / node.scale), unclamped("int32"))
    below = requantize(-steps if alpha < 0 else steps, 1, node.result())
    return _by_sign(node, x, float(x.scale / node.scale), below)


def _prelu(node: Node, x: Value, alpha: Value) -> Tensor:
    if not node.is_quantized(x):
        return _function("leaky_relu", x.tensor, alpha.tensor)
    require_type(alpha.declared, x.declared.type, "int8")
    # LiteRT, which alone has uint8, stays in float32.
    precision = "float32" if x.declared.type == "uint8" else "float64"
    scale, slope, result = np.array([x.scale, alpha.scale, node.scale], precision)
    below = requantize(x.centred() * alpha.centred(), float(scale * slope / result), node.result())
    return _by_sign(node, x, float(scale / result), below)


def _hard_swish(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return _function("hard_swish", x.tensor)
    require_type(x.declared, *BYTE_TYPES)
    return Tensor(quantized.tabulated("hard_swish", x.tensor._node, hard_swish_table(node, x)))


def _table_step(node: Node, x: Value, exact_exponents: tuple[int, ...]) -> tuple[int, int]:
    """The multiplier and shift for an int16 operand of the logistic function's table."""
    node.require_symmetric(x)
    exponent = math.log2(x.scale)
    if round(exponent) in exact_exponents and abs(exponent - round(exponent)) < 1e-3:
        return 3 << (12 + round(exponent)), 0
    multiplier, shift = min(float(x.scale) * 3 * 4096, 2**30), 0
    while multiplier <= 32767 / 2 and shift <= 30:
        multiplier, shift = multiplier * 2, shift + 1
    return int(multiplier), shift


def _logistic(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return ops.sigmoid(x.tensor)
    node.require_probabilities()
    if x.declared.type == "int16":
        return Tensor(quantized.logistic16(x.tensor._node, *_table_step(node, x, (-12,))))
    if x.declared.type == "uint8":
        return tabulated("sigmoid", lambda real: 1 / (1 + in_double(np.exp)(-real)), node, x)
    return Tensor(quantized.logistic(x.operand(), float(x.scale)))


def _tanh(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return ops.tanh(x.tensor)
    if x.declared.type == "uint8":
        return tabulated("tanh", in_double(np.tanh), node, x)
    node.require_steps(-np.iinfo(x.tensor.dtype).min, 0)
    if x.declared.type == "int16":
        return Tensor(quantized.tanh16(x.tensor._node, *_table_step(node, x, (-12, -11))))
    return Tensor(quantized.tanh(x.operand(), float(x.scale)))


def _abs(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x, also=INTEGER_TYPES) or x.declared.scales.size == 0:
        return ops.abs(x.tensor)
    return requantize(ops.abs(x.centred()), float(x.scale / node.scale), node.result())


def _rsqrt(node: Node, x: Value) -> Tensor:
    if not node.is_quantized(x):
        return ops.rsqrt(x.tensor)
    multiplier = float(1 / np.float64(np.sqrt(x.scale) * node.scale))
    return Tensor(quantized.rsqrt(x.operand(), multiplier, node.result()))


def _exp(node: Node, x: Value) -> Tensor:
    return (
        tabulated("exp", in_double(np.exp), node, x) if node.is_quantized(x) else ops.exp(x.tensor)
    )


def _gelu(node: Node, x: Value) -> Tensor:
    require_type(x.declared, "float32")
    return ops.gelu(x.tensor, approximate="tanh" if node.option("Approximate") else "none")


def _only(types: tuple[str, ...], function: Callable[[Tensor], Tensor]) -> Converter:
    def convert(_node: Node, x: Value) -> Tensor:
        require_type(x.declared, *types)
        return function(x.tensor)

    return convert


_on_floats = partial(_only, ("float32",))

CONVERTERS: dict[str, Converter] = {
    "ABS": _abs,
    "CEIL": _on_floats(ops.ceil),
    "COS": _on_floats(ops.cos),
    "ELU": _on_floats(lambda x: _function("elu", x, 1)),
    "EXP": _exp,
    "FLOOR": _on_floats(ops.floor),
    "GELU": _gelu,
    "HARD_SWISH": _hard_swish,
    "LEAKY_RELU": _leaky_relu,
    "LOG": _on_floats(ops.log),
    "LOGICAL_NOT": _only(("bool",), ops.logical_not),
    "LOGISTIC": _logistic,
    "LOG_SOFTMAX": _on_floats(ops.log_softmax),
    "NEG": _only(("float32", *INTEGER_TYPES), ops.negative),
    "PRELU": _prelu,
    "ROUND": _on_floats(ops.round),
    "RSQRT": _rsqrt,
    "SIN": _on_floats(ops.sin),
    "SQRT": _on_floats(ops.sqrt),
    "SQUARE": _on_floats(lambda x: x * x),
    "TANH": _tanh,
    **{name: partial(_clamp, name) for name in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")},
}
