"""Operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from plait import ops
from plait._errors import UnsupportedError
from plait._internal import truncate_divide
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node, plain
from plait._tensor import Tensor


def _variadic(function: Callable[[Tensor, Tensor], Tensor]) -> Converter:
    return lambda _node, *inputs: reduce(function, inputs)


def _cast(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    node.ignore("saturate", "round_mode")  # They concern 8-bit floats.
    dtype = dtype_of(node.attribute("to"), "its result") if like is None else like.dtype
    return x.astype(dtype)


def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11:
        bounds: list[float] = [node.attribute("min"), node.attribute("max")]
        return ops.clip(x, *bounds)
    return ops.clip(x, low, high)


def _dropout(node: Node, x: Tensor, *_options: Tensor | None) -> list[Tensor]:
    node.ignore("ratio", "seed")
    training = node.static("training_mode")
    if training is not None and training.any():
        raise UnsupportedError("training_mode is true; expected a model exported for inference")
    # Earlier opsets do not say what the mask holds at inference.
    return [x] if node.opset < 12 else [x, ops.broadcast_to(np.array(True), x.shape)]


def _gelu(node: Node, x: Tensor) -> Tensor:
    if node.choice("approximate", ["none", "tanh"]) == "tanh":
        cubic: Tensor = x + 0.044715 * x * x * x
        gate = ops.tanh(ops.multiply(cubic, math.sqrt(2 / math.pi)))
    else:
        gate = ops.erf(ops.multiply(x, math.sqrt(0.5)))
    return ops.multiply(ops.multiply(x, 0.5), ops.add(gate, 1))


def _hard_sigmoid(x: Tensor, alpha: float, beta: float) -> Tensor:
    return ops.clip(ops.add(ops.multiply(x, alpha), beta), 0, 1)


def _mod(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return ops.fmod(a, b) if node.choice("fmod", [0, 1]) else ops.remainder(a, b)


def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind != "f" and exponent.dtype.kind == "f":
        raise UnsupportedError(
            f"the base is {base.dtype} and the exponent {exponent.dtype}; expected a float base"
        )
    return ops.power(base, ops.cast(exponent, base.dtype))


def _shift(node: Node, a: Tensor, b: Tensor) -> Tensor:
    is_left = node.choice("direction", ["LEFT", "RIGHT"]) == "LEFT"
    return ops.left_shift(a, b) if is_left else ops.right_shift(a, b)


CONVERTERS: dict[str, Converter] = {
    "Abs": plain(ops.abs),
    "Add": plain(ops.add),
    "And": plain(ops.logical_and),
    "BitShift": _shift,
    "BitwiseAnd": plain(ops.bitwise_and),
    "BitwiseNot": plain(ops.invert),
    "BitwiseOr": plain(ops.bitwise_or),
    "BitwiseXor": plain(ops.bitwise_xor),
    "Cast": _cast,
    "CastLike": _cast,
    "Ceil": plain(ops.ceil),
    "Clip": _clip,
    "Cos": plain(ops.cos),
    "Div": plain(truncate_divide),
    "Dropout": _dropout,
    "Elu": lambda node, x: ops.where(x < 0, node.attribute("alpha") * (ops.exp(x) - 1), x),
    "Equal": plain(ops.equal),
    "Erf": plain(ops.erf),
    "Exp": plain(ops.exp),
    "Floor": plain(ops.floor),
    "Gelu": _gelu,
    "Greater": plain(ops.greater),
    "GreaterOrEqual": plain(ops.greater_equal),
    "HardSigmoid": lambda node, x: _hard_sigmoid(
        x, node.attribute("alpha"), node.attribute("beta")
    ),
    "HardSwish": plain(lambda x: x * _hard_sigmoid(x, 1 / 6, 0.5)),
    "Identity": plain(lambda x: x),
    "IsNaN": plain(ops.isnan),
    "LeakyRelu": lambda node, x: ops.where(x < 0, node.attribute("alpha") * x, x),
    "Less": plain(ops.less),
    "LessOrEqual": plain(ops.less_equal),
    "Log": plain(ops.log),
    "Max": _variadic(ops.maximum),
    "Mean": plain(lambda *inputs: ops.divide(reduce(ops.add, inputs), len(inputs))),
    "Min": _variadic(ops.minimum),
    "Mod": _mod,
    "Mul": plain(ops.multiply),
    "Neg": plain(ops.negative),
    "Not": plain(ops.logical_not),
    "Or": plain(ops.logical_or),
    "Pow": plain(_pow),
    "PRelu": plain(lambda x, slope: ops.where(x < 0, slope * x, x)),
    "Reciprocal": plain(lambda x: 1 / x),
    "Relu": plain(ops.relu),
    "Round": plain(ops.round),
    "Sigmoid": plain(ops.sigmoid),
    "Sign": plain(ops.sign),
    "Sin": plain(ops.sin),
    "Sqrt": plain(ops.sqrt),
    "Sub": plain(ops.subtract),
    "Sum": _variadic(ops.add),
    "Tanh": plain(ops.tanh),
    "Where": plain(ops.where),
    "Xor": plain(ops.logical_xor),
}
