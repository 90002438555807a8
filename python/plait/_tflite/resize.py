"""Resizing images."""

from plait import _core
from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.node import Converter, Node, Value


def _shape(x: Value, size: Value) -> list[int]:
    require_rank(x.tensor, 4)
    if min(*x.tensor.shape[1:3], *size.ints(2)) < 1:
        raise InvalidValueError(
            f"it resizes {x.tensor.shape} to {size.ints()}; expected extents of 1 or more"
        )
    return [x.tensor.shape[0], *size.ints(), x.tensor.shape[3]]


def _nearest(node: Node, x: Value, size: Value) -> Tensor:
    has_corners, has_centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    shape = _shape(x, size)
    axes = list(map(library.Stretch, shape))
    for axis in (1, 2):
        old, new = x.tensor.shape[axis], shape[axis]
        inset = has_corners and min(old, new) > 1
        axes[axis] = library.Stretch(new, (new - inset) / (old - inset))
    options = library.ResizeOptions(
        library.Interpolation.__members__["nearest"],
        library.Coordinates.__members__["tf_half_pixel_for_nn" if has_centres else "asymmetric"],
        library.Rounding.__members__["round_prefer_ceil" if has_corners else "floor"],
        precision=library.Precision.float32_product,
    )
    return library.resample(x.tensor, axes, options)


def _bilinear(node: Node, x: Value, size: Value) -> Tensor:
    shape = _shape(x, size)
    has_corners, has_centres = node.option("AlignCorners"), node.option("HalfPixelCenters")
    if has_corners and has_centres:
        raise InvalidValueError(
            "it has aligned corners and half-pixel centres; expected at most one"
        )
    coordinates = "align_corners" if has_corners else "half_pixel" if has_centres else "asymmetric"
    if not node.is_quantized(x):
        return ops.resize(x.tensor, shape, mode="linear", coordinates=coordinates)
    mode = library.Coordinates.__members__[coordinates]
    return Tensor(_core.quantized.resize(x.tensor._node, shape[1], shape[2], mode))


CONVERTERS: dict[str, Converter] = {
    "RESIZE_BILINEAR": _bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
}
