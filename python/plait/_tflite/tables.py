"""The tables that TFLite's quantized kernels read a function from, worked out as they do it."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait import _core
from plait._errors import InvalidValueError
from plait._tensor import Tensor
from plait._tflite.node import Node, Value, zero_point_of

Function: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


def in_double(function: Function) -> Function:
    """Rounded once, as C's float functions nearly always are, and NumPy's are not."""
    return lambda x: function(x.astype(np.float64)).astype(np.float32)


def _rounded(x: NDArray[Any]) -> NDArray[Any]:
    """Halves go away from zero."""
    wide = x.astype(np.float64)
    result: NDArray[Any] = np.trunc(wide + np.copysign(0.5, wide)).astype(x.dtype)
    return result


def _stored(steps: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    limits = np.iinfo(dtype)
    return np.asarray(np.nan_to_num(steps).clip(limits.min, limits.max), dtype)


def _every_byte(x: Value) -> NDArray[Any]:
    """Less the zero point."""
    return np.arange(256) + (np.iinfo(x.tensor.dtype).min - zero_point_of(x.declared))


def line_table(
    function: Function, scale: np.float32, zero_point: int, result_scale: np.float32
) -> NDArray[Any]:
    """For int16. Each point is moved by half of what the line to the next one misses by."""
    first, last = (scale * np.float32(end - zero_point) for end in (-32768, 32767))
    step = (last - first) / np.float32(512)
    gain = np.float32(65536) / (
        result_scale * np.float32(32767) - result_scale * np.float32(-32768)
    )
    at = first + np.arange(513, dtype=np.float32) * step
    points = _rounded(function(at[:-1]) * gain)
    line = _rounded((function(at[1:]) * gain + points) / 2)
    miss = line - _rounded(function(at[:-1] + step / 2) * gain)
    end = _rounded(function(np.array([last])) * gain)
    return _stored(np.append(points - _rounded(miss / 2), end), np.dtype(np.int16))


def tabulated(op: str, function: Function, node: Node, x: Value) -> Tensor:
    """A function that TFLite evaluates in float32 while it loads the model."""
    if x.declared.type == "int16":
        node.require_symmetric(x)
        table = line_table(function, x.scale, 0, node.scale)
    else:
        values = function(x.scale * _every_byte(x).astype(np.float32))
        table = _stored(_rounded(values * (1 / node.scale)) + node.zero(), x.tensor.dtype)
    return Tensor(_core.quantized.tabulated(op, x.tensor._node, table))


def _short_multiplier(real: np.float32) -> tuple[int, int]:
    """The 15 leading bits of a 31-bit fraction, and the exponent."""
    if not 2.0**-31 <= real < 2.0**31:
        raise InvalidValueError(f"its scales give a multiplier of {real}; expected 2^-31 to 2^31")
    fraction, exponent = math.frexp(real)
    return min((round(fraction * 2**31) + 2**15) >> 16, 2**15 - 1), exponent


def hard_swish_table(node: Node, x: Value) -> NDArray[Any]:
    """TFLite works in 16 bits: the operand at the result's scale, times a ramp from -3 to 3."""

    def times(values: NDArray[Any], fraction: int) -> NDArray[Any]:
        return np.asarray((values * fraction + 2**14) >> 15)

    def shifted(values: NDArray[Any], exponent: int) -> NDArray[Any]:
        if exponent >= 0:
            return np.asarray((values << exponent).clip(-(2**15), 2**15 - 1))
        return _rounded(values * 2.0**exponent).astype(np.int64)

    fine, fine_scale = _every_byte(x) << 7, x.scale / np.float32(128)
    fraction, exponent = _short_multiplier(fine_scale / np.float32(3 / 32768))
    ramp = shifted(times(shifted(fine, max(exponent - 1, 0)), fraction), min(exponent, 1))
    fraction, exponent = _short_multiplier(fine_scale / node.scale)
    if exponent > 0:
        raise InvalidValueError(
            f"its result has scale {node.scale}; expected more than {fine_scale}"
        )
    product = np.trunc(((ramp + 2**15) >> 1) * times(fine, fraction) / 2**15).astype(np.int64)
    return _stored(shifted(product, exponent) + node.zero(), x.tensor.dtype)
