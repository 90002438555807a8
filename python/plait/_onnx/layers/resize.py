"""Resize and Upsample."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from plait import _ops as ops
from plait._dim import Dim, Length
from plait._dtypes import is_float
from plait._errors import InvalidTypeError, InvalidValueError
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


class _Axis(NamedTuple):
    extent: Length
    scale: float | None = None
    start: float = 0
    end: float = 1


def _resized(
    x: Tensor, axes: list[_Axis], mode: str, coordinates: str, rounding: str, **others: Any
) -> Tensor:
    options = library.ResizeOptions(
        library.Interpolation.__members__[mode],
        library.Coordinates.__members__[coordinates],
        library.Rounding.__members__[rounding],
        precision=library.Precision.float32_quotient,
        **others,
    )
    stretches = [library.Stretch(*axis) for axis in axes]
    if mode == "nearest" or is_float(x.dtype):
        return library.resample(x, stretches, options)
    if x.dtype.kind == "b":
        raise InvalidTypeError(f"{x.name!r} has type bool; expected numbers for {mode!r}")
    y = library.resample(x.astype("float64"), stretches, options)
    if others.get("antialias") or mode == "cubic":
        return ops.round(y).astype(x.dtype)
    # ONNX Runtime truncates. Rounding far below the point first keeps a whole number whole.
    return ops.divide(ops.round(ops.multiply(y, 2**16)), 2**16).astype(x.dtype)


def _floats(node: Node, name: str, count: int) -> list[float]:
    value = node.static(name)
    values: list[float] = [] if value is None else value.ravel().tolist()
    if len(values) != count:
        raise InvalidValueError(f"{name!r} is {values}; expected {count} values")
    if not all(map(math.isfinite, values)):
        raise InvalidValueError(f"{name!r} is {values}; expected finite values")
    return values


def _scaled(extent: Length, scale: float) -> Length:
    if scale == 1:
        return extent
    if isinstance(extent, Dim):
        return library.scaled_length(extent, scale)
    # In float32, as in ONNX Runtime, 10 * 0.7 is 7.
    return int(np.float32(min(extent * scale, 2**62)))


def _by_scales(node: Node, extents: list[int]) -> list[_Axis]:
    scales = _floats(node, "scales", len(extents))
    if min(scales, default=1) <= 0:
        raise InvalidValueError(f"'scales' is {scales}; expected positive values")
    return [_Axis(_scaled(*pair), pair[1]) for pair in zip(extents, scales, strict=True)]


def _by_sizes(node: Node, extents: list[int]) -> list[_Axis]:
    sizes = node.known("sizes", len(extents))
    if None in sizes:
        sizes = node.ints("sizes", len(extents))
    policy = node.choice("keep_aspect_ratio_policy", ["stretch", "not_larger", "not_smaller"])
    if policy == "stretch":
        return list(map(_Axis, sizes))
    if 0 in extents:
        raise InvalidValueError(f"received extents {extents}; expected none to be 0 for {policy!r}")
    scale = (min if policy == "not_larger" else max)(map(operator.truediv, sizes, extents))
    return [_Axis(math.floor(extent * scale + 0.5), scale or None) for extent in extents]


def _upsample(node: Node, x: Tensor, _scales: Tensor | None = None) -> Tensor:
    """Upsample, and Resize in opset 10, which leave the rounding open: this is ONNX Runtime's."""
    mode, axes = node.choice("mode", ["nearest", "linear"]), _by_scales(node, list(x.shape))
    if mode == "linear":
        return _resized(x, axes, mode, "asymmetric", "floor")
    for rounding, compare in (("ceil", operator.lt), ("floor", operator.gt)):
        part = [
            axis if compare(axis.scale or 1, 1) else _Axis(extent)
            for axis, extent in zip(axes, x.shape, strict=True)
        ]
        if any(axis.scale for axis in part):
            x = _resized(x, part, mode, "asymmetric", rounding)
    return x


def _resize(node: Node, x: Tensor, *_arguments: Tensor | None) -> Tensor:
    if node.opset < 11:
        return _upsample(node, x)
    node.ignore("keep_aspect_ratio_policy")  # It concerns only `sizes`.
    coordinates = node.choice("coordinate_transformation_mode", [*library.Coordinates.__members__])
    listed = node.axes(x.ndim) or range(x.ndim)
    given = (_by_sizes if node.known("sizes") else _by_scales)(node, [x.shape[d] for d in listed])
    if coordinates == "tf_crop_and_resize":
        edges = _floats(node, "roi", 2 * len(given))
        given = [a._replace(start=edges[i], end=edges[len(given) + i]) for i, a in enumerate(given)]
    axes = dict(zip(listed, given, strict=True))
    return _resized(
        x,
        [axes.get(d, _Axis(extent)) for d, extent in enumerate(x.shape)],
        node.choice("mode", list(library.Interpolation.__members__)),
        coordinates,
        node.choice("nearest_mode", list(library.Rounding.__members__)),
        antialias=bool(node.attribute("antialias")),
        excludes_outside=bool(node.attribute("exclude_outside")),
        cubic_slope=node.attribute("cubic_coeff_a"),
        outside_value=node.attribute("extrapolation_value"),
    )


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _upsample}
