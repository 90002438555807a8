"""Resizing images. Where TFLite's rounding of a coordinate shows in the result, it is kept."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._tensor import Tensor
from plait._tflite.node import Converter, Node, Value

_MAX_EXTENT = 2**20  # So that a coordinate with ten fractional bits fits in TFLite's int32.


def _extents(x: Value, size: Value) -> list[tuple[int, int]]:
    """From and to, for the rows and for the columns."""
    require_rank(x.tensor, 4)
    extents = list(zip(x.tensor.shape[1:3], size.ints(2), strict=True))
    if not all(1 <= extent <= _MAX_EXTENT for pair in extents for extent in pair):
        raise InvalidValueError(
            f"it resizes {x.tensor.shape} to {size.ints()}; expected extents of 1 to {_MAX_EXTENT}"
        )
    return extents


def _ratio(node: Node, old: int, new: int) -> tuple[int, int]:
    return (old - 1, new - 1) if node.option("AlignCorners") and new > 1 else (old, new)


def _coordinates(node: Node, old: int, new: int) -> NDArray[np.float32]:
    """With half-pixel centres, these are measured from the image's edge."""
    numerator, denominator = map(np.float32, _ratio(node, old, new))
    offset = np.float32(0.5 * node.option("HalfPixelCenters"))
    return (np.arange(new, dtype=np.float32) + offset) * (numerator / denominator)


def _nearest(node: Node, x: Value, size: Value) -> Tensor:
    result = x.tensor
    for axis, (old, new) in enumerate(_extents(x, size), 1):
        exact = _coordinates(node, old, new).astype(np.float64) + 0.5 * node.option("AlignCorners")
        positions = np.minimum(exact.astype(np.int64), old - 1)
        if np.array_equal(positions, np.arange(new) * old // new):
            shape = (*result.shape[:axis], new, *result.shape[axis + 1 :])
            result = ops.resize(result, shape, coordinates="asymmetric", rounding="floor")
        else:
            result = ops.take(result, positions, axis)
    return result


def _along(axis: int, values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape((-1,) + (1,) * (3 - axis))


def _bilinear_in_fixed_point(node: Node, x: Tensor, extents: list[tuple[int, int]]) -> Tensor:
    """Coordinates have ten fractional bits, and the sum is exact, so the axes can go one by one."""
    result = x
    sum_types = ("int32", "int64" if x.dtype == np.int16 else "int32")
    for axis, sum_type in zip((2, 1), sum_types, strict=True):
        old, new = extents[axis - 1]
        numerator, denominator = _ratio(node, old, new)
        step = (1024 * numerator + denominator // 2) // denominator
        at = np.arange(new) * step + (step // 2 - 512) * node.option("HalfPixelCenters")
        lower, fraction = np.divmod(at.clip(0, 1024 * (old - 1)), 1024)
        low, high = (
            ops.take(result, positions, axis).astype(sum_type)
            for positions in (lower, np.minimum(lower + 1, old - 1))
        )
        weight = _along(axis, fraction.astype(sum_type))
        result = low * (1024 - weight) + high * weight
    # Halves go away from zero.
    rounded = (result + (result >> (8 * result.dtype.itemsize - 1)) + 2**19) >> 20
    return rounded.astype(x.dtype)


def _bilinear_of_uint8(node: Node, x: Tensor, extents: list[tuple[int, int]]) -> Tensor:
    """LiteRT sums four terms in float32, in this order."""
    taps = []
    for axis, (old, new) in enumerate(extents, 1):
        at = _coordinates(node, old, new) - np.float32(0.5 * node.option("HalfPixelCenters"))
        lower, upper = np.floor(at).clip(0, old - 1), np.ceil(at).clip(0, old - 1)
        weight = _along(axis, at - lower)
        taps.append([(lower.astype(np.int64), 1 - weight), (upper.astype(np.int64), weight)])
    first, second, third, fourth = (
        ops.take(ops.take(x, rows, 1), columns, 2).astype("float32") * down * across
        for columns, across in taps[1]
        for rows, down in taps[0]
    )
    total = first + second + third + fourth + 0.5
    return total.astype("uint8")


def _bilinear(node: Node, x: Value, size: Value) -> Tensor:
    extents = _extents(x, size)
    has_corners, has_centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    if has_corners and has_centres:
        raise InvalidValueError(
            "it has aligned corners and half-pixel centres; expected at most one"
        )
    if node.is_quantized(x):
        resize = _bilinear_of_uint8 if x.declared.type == "uint8" else _bilinear_in_fixed_point
        return resize(node, x.tensor, extents)
    coordinates = "align_corners" if has_corners else "half_pixel" if has_centres else "asymmetric"
    shape = (x.tensor.shape[0], *size.ints(), x.tensor.shape[3])
    return ops.resize(x.tensor, shape, mode="linear", coordinates=coordinates)


CONVERTERS: dict[str, Converter] = {
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
}
