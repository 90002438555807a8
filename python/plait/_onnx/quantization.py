"""What a quantized tensor stands for: `scale * (q - zero_point)`.

Each direction has one spelling, from which the compiler can tell that a contraction of dequantized
operands is a sum of integers.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from plait import _ops as ops
from plait._dim import is_fixed
from plait._errors import InvalidTypeError, InvalidValueError
from plait._internal import constant_value
from plait._onnx.node import normalize_axis
from plait._tensor import Tensor

# Makes a scale or a zero point of several values broadcast against the tensor it describes.
Spread: TypeAlias = Callable[[Tensor, Tensor], Tensor]

_STORED = ["int8", "uint8", "int16", "uint16"]


def _misfit(parameter: Tensor, expected: str) -> InvalidValueError:
    return InvalidValueError(f"{parameter.name!r} has shape {parameter.shape}; expected {expected}")


def per_tensor(parameter: Tensor, _x: Tensor) -> Tensor:
    raise _misfit(parameter, "one value")


def per_axis(axis: int) -> Spread:
    def spread(parameter: Tensor, x: Tensor) -> Tensor:
        extent = x.shape[normalize_axis(axis, x.ndim)]
        if parameter.shape != (extent,):
            raise _misfit(parameter, f"one value, or {extent} for axis {axis} of {x.shape}")
        return ops.reshape(parameter, (extent, *[1] * (x.ndim - 1 - axis % x.ndim)))

    return spread


def per_line(axis: int) -> Spread:
    """For each row (axis -2) or column (-1) of a matrix, or of each matrix in a stack."""

    def spread(parameter: Tensor, x: Tensor) -> Tensor:
        if x.ndim < 2:
            return per_tensor(parameter, x)
        if parameter.ndim == 1:
            return per_axis(axis)(parameter, x)
        lines = (x.shape[-2], 1) if axis == -2 else (1, x.shape[-1])
        if parameter.shape not in (lines, x.shape[:-2] + lines):
            raise _misfit(parameter, f"one value, or {x.shape[:-2] + lines}")
        return parameter

    return spread


def per_block(axis: int, size: int) -> Spread:
    def spread(parameter: Tensor, x: Tensor) -> Tensor:
        along = normalize_axis(axis, x.ndim)
        before, extent, after = x.shape[:along], x.shape[along], x.shape[along + 1 :]
        count = -(-extent // size)
        wanted = (*before, count, *after)
        if parameter.ndim != x.ndim or any(
            is_fixed(*pair) and pair[0] != pair[1]
            for pair in zip(parameter.shape, wanted, strict=True)
        ):
            raise _misfit(parameter, f"{wanted} for blocks of {size}")
        # Broadcasting has a run check the lengths that are free.
        blocks = ops.broadcast_to(
            ops.expand_dims(parameter, along + 1), (*before, count, size, *after)
        )
        whole = ops.reshape(blocks, (*before, count * size, *after))
        return whole[(*[slice(None)] * along, slice(extent))]

    return spread


def _aligned(parameter: Tensor, x: Tensor, spread: Spread) -> Tensor:
    if parameter.size != 1:
        return spread(parameter, x)
    return ops.reshape(parameter, ()) if parameter.ndim else parameter


def _zero_point(given: Tensor | None, x: Tensor, spread: Spread) -> Tensor | None:
    """None stands for zero. One value that is repeated for each channel becomes a scalar."""
    if given is None:
        return None
    aligned, values = _aligned(given, x, spread), constant_value(given)
    if values is None or len(np.unique(values)) != 1:
        return aligned
    return ops.constant(values.flat[0], given.dtype) if values.any() else None


def _as(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else ops.cast(x, dtype)


def _require_type(subject: str, dtype: np.dtype[Any], allowed: list[str]) -> None:
    if dtype.name not in allowed:
        raise InvalidTypeError(f"{subject} has type {dtype}; expected {' or '.join(allowed)}")


def centered(q: Tensor, zero_point: Tensor | None, spread: Spread = per_tensor) -> Tensor:
    """`q - zero_point`, as int32."""
    _require_type(repr(q.name), q.dtype, [*_STORED, "int32"])
    if zero_point is not None:
        _require_type(repr(zero_point.name), zero_point.dtype, [q.dtype.name])
    offset = _zero_point(zero_point, q, spread)
    wide = _as(q, "int32")
    return wide if offset is None else ops.subtract(wide, _as(offset, "int32"))


def dequantize(
    q: Tensor, scale: Tensor, zero_point: Tensor | None = None, spread: Spread = per_tensor
) -> Tensor:
    """The float32 values that `q` stands for."""
    steps = ops.cast(centered(q, zero_point, spread), "float32")
    return ops.multiply(steps, _as(_aligned(scale, q, spread), "float32"))


def quantize(
    x: Tensor,
    scale: Tensor,
    zero_point: Tensor | None,
    dtype: np.dtype[Any],
    spread: Spread = per_tensor,
    precision: Any = "float32",
) -> Tensor:
    """The nearest step of `dtype`, or the even one of two. The division is in `precision`."""
    _require_type("its result", dtype, _STORED)
    if zero_point is not None:
        _require_type(repr(zero_point.name), zero_point.dtype, [dtype.name])
    offset = _zero_point(zero_point, x, spread)
    steps = ops.round(ops.divide(_as(x, precision), _as(_aligned(scale, x, spread), precision)))
    # float16 cannot hold every 16-bit integer.
    shifted = ops.add(_as(steps, "float32"), 0.0 if offset is None else ops.cast(offset, "float32"))
    limits = np.iinfo(dtype)
    return ops.cast(ops.clip(shifted, limits.min, limits.max), dtype)
