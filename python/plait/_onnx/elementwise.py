"""Operators that work on each element alone."""

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from plait import _ops as ops
from plait._dtypes import greatest_float, is_float
from plait._errors import UnsupportedError
from plait._internal import constant_value
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node, plain
from plait._ops import library
from plait._tensor import Tensor, apply


def _variadic(combine: Callable[[Tensor, Tensor], Tensor]) -> Converter:
    return lambda _node, *inputs: reduce(combine, inputs)


def _function(name: str, *parameters: str) -> Converter:
    """An element-wise function of the library, on the inputs and then these attributes."""

    def convert(node: Node, *inputs: Tensor) -> Tensor:
        result: Tensor = apply(name, *inputs, *map(node.attribute, parameters))
        return result

    return convert


def _bit_cast(node: Node, x: Tensor) -> Tensor:
    dtype = dtype_of(node.attribute("to"), "its result")
    # Arithmetic cannot see the bits of a NaN, nor keep a bool that is neither 0 nor 1.
    is_exact = not is_float(x.dtype) and dtype.kind in "iu" and dtype.itemsize == x.dtype.itemsize
    if dtype != x.dtype and not is_exact:
        raise UnsupportedError(f"received {x.dtype} and {dtype}, expected integers of one width")
    return x.astype(dtype)


def _cast(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    node.ignore("saturate", "round_mode")  # They concern 8-bit floats.
    dtype = dtype_of(node.attribute("to"), "its result") if like is None else like.dtype
    return x if x.dtype == dtype else x.astype(dtype)


def _clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11:
        bounds: list[float] = [node.attribute("min"), node.attribute("max")]
        return ops.clip(x, *bounds)
    if is_float(x.dtype):  # An absent bound is the type's last finite value.
        most = greatest_float(x.dtype)
        low = ops.constant(-most, x.dtype) if low is None else low
        high = ops.constant(most, x.dtype) if high is None else high
    # Exporters also write a bound as a list of one, which must not give a scalar an axis.
    return ops.clip(x, *(b if b is None or b.size > 1 else ops.reshape(b, ()) for b in (low, high)))


def _dropout(node: Node, x: Tensor, *_options: Tensor | None) -> list[Tensor]:
    node.ignore("ratio", "seed")
    training = node.static("training_mode")
    if training is not None and training.any():
        raise UnsupportedError("training_mode is true; expected a model exported for inference")
    # Earlier opsets do not say what the mask holds at inference.
    return [x] if node.opset < 12 else [x, ops.broadcast_to(np.array(True), x.shape)]


def _gelu(node: Node, x: Tensor) -> Tensor:
    return ops.gelu(x, approximate=node.choice("approximate", ["none", "tanh"]))


def _is_inf(node: Node, x: Tensor) -> Tensor:
    positive, negative = (bool(node.attribute(f"detect_{s}")) for s in ("positive", "negative"))
    return ((x == math.inf) & positive) | ((x == -math.inf) & negative)


def _mod(node: Node, a: Tensor, b: Tensor) -> Tensor:
    if node.choice("fmod", [0, 1]):
        return ops.fmod(a, b)
    # The remainder of a free length is one too, as where a model pads to a multiple.
    if a._node.is_of_sizes and a.dtype.kind == "i" and b.ndim <= a.ndim and a.size == b.size == 1:
        (length,), (period,) = library.known_values(a), library.known_values(b)
        if length is not None and isinstance(period, int) and period > 0:
            return library.from_lengths([length % period], a.shape, a.dtype.name)
    return ops.remainder(a, b)


def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    # A literal exponent, such as 2, turns into multiplications.
    known = constant_value(exponent) if exponent.size == 1 else None
    if known is not None:
        with np.errstate(all="ignore"):
            narrowed = known.astype(base.dtype)
        if narrowed.item() == known.item() and (is_float(base.dtype) or not is_float(known.dtype)):
            return ops.power(base, ops.constant(narrowed))
    # Narrowing the exponent could drop its fraction or change its parity.
    shared = np.promote_types(base.dtype, exponent.dtype)
    if is_float(shared) and not (is_float(base.dtype) or is_float(exponent.dtype)):
        shared = np.dtype(np.uint64)
    return ops.power(base.astype(shared), exponent.astype(shared)).astype(base.dtype)


def _shrink(node: Node, x: Tensor) -> Tensor:
    real = x if is_float(x.dtype) else x.astype(np.float64)
    shrunk: Tensor = apply("shrink", real, node.attribute("bias"), node.attribute("lambd"))
    return shrunk.astype(x.dtype)


def _shift(node: Node, a: Tensor, b: Tensor) -> Tensor:
    is_left = node.choice("direction", ["LEFT", "RIGHT"]) == "LEFT"
    return ops.left_shift(a, b) if is_left else ops.right_shift(a, b)


CONVERTERS: dict[str, Converter] = {
    "Abs": plain(ops.abs),
    "Acos": _function("arccos"),
    "Acosh": _function("arccosh"),
    "Add": plain(ops.add),
    "And": plain(ops.logical_and),
    "Asin": _function("arcsin"),
    "Asinh": _function("arcsinh"),
    "Atan": _function("arctan"),
    "Atanh": _function("arctanh"),
    "BitCast": _bit_cast,
    "BitShift": _shift,
    "BitwiseAnd": plain(ops.bitwise_and),
    "BitwiseNot": plain(ops.invert),
    "BitwiseOr": plain(ops.bitwise_or),
    "BitwiseXor": plain(ops.bitwise_xor),
    "Cast": _cast,
    "CastLike": _cast,
    "Ceil": plain(ops.ceil),
    "Celu": _function("celu", "alpha"),
    "Clip": _clip,
    "Cos": plain(ops.cos),
    "Cosh": _function("cosh"),
    "Div": _function("truncate_divide"),
    "Dropout": _dropout,
    "Elu": _function("elu", "alpha"),
    "Equal": plain(ops.equal),
    "Erf": plain(ops.erf),
    "Exp": plain(ops.exp),
    "Expm1": _function("expm1"),
    "Floor": plain(ops.floor),
    "Gelu": _gelu,
    "Greater": plain(ops.greater),
    "GreaterOrEqual": plain(ops.greater_equal),
    "HardSigmoid": _function("hard_sigmoid", "alpha", "beta"),
    "HardSwish": _function("hard_swish"),
    "Identity": lambda _node, x: x,
    "IsInf": _is_inf,
    "IsNaN": plain(ops.isnan),
    "LeakyRelu": _function("leaky_relu", "alpha"),
    "Less": plain(ops.less),
    "LessOrEqual": plain(ops.less_equal),
    "Log": plain(library.refined_log),
    "Log1p": _function("log1p"),
    "Max": _variadic(ops.maximum),
    "Mean": plain(lambda *inputs: ops.divide(reduce(ops.add, inputs), len(inputs))),
    "Min": _variadic(ops.minimum),
    "Mish": _function("mish"),
    "Mod": _mod,
    "Mul": plain(ops.multiply),
    "Neg": plain(ops.negative),
    "Not": plain(ops.logical_not),
    "Or": plain(ops.logical_or),
    "Pow": plain(_pow),
    "PRelu": _function("leaky_relu"),
    "Reciprocal": plain(lambda x: 1 / x),
    "Relu": plain(ops.relu),
    "Round": plain(ops.round),
    "Selu": _function("selu", "alpha", "gamma"),
    "Shrink": _shrink,
    "Sigmoid": plain(ops.sigmoid),
    "Sign": plain(ops.sign),
    "Sin": plain(ops.sin),
    "Sinh": _function("sinh"),
    "Softplus": _function("softplus"),
    "Softsign": _function("softsign"),
    "Sqrt": plain(ops.sqrt),
    "Sub": plain(ops.subtract),
    "Sum": _variadic(ops.add),
    "Swish": _function("swish", "alpha"),
    "Tan": _function("tan"),
    "Tanh": plain(ops.tanh),
    "ThresholdedRelu": _function("thresholded_relu", "alpha"),
    "Where": plain(ops.where),
    "Xor": plain(ops.logical_xor),
}
