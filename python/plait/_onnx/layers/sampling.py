"""Operators that read an image between its pixels, at positions that are known only at run time."""

from plait._importing import require_rank
from plait._onnx.layers import convolution, window
from plait._onnx.layers.operands import require_shape
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    prefix = "bi" if node.opset < 20 else ""
    mode = node.choice("mode", [f"{prefix}linear", "nearest", f"{prefix}cubic"]).removeprefix("bi")
    borders = library.Outside.__members__
    options = library.SampleOptions(
        library.Interpolation.__members__[mode],
        borders[node.choice("padding_mode", list(borders))],
        bool(node.attribute("align_corners")),
    )
    return library.grid_sample(x, grid, options)


def _deform_conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    slides = window.given_slides(node, len(convolution.kernel_of(node, x, weights)))
    options, sets = convolution.conv_options(node, slides), node.attribute("offset_group")
    return library.deform_conv(x, weights, offsets, bias, mask, options, sets)


def _roi_align(node: Node, x: Tensor, regions: Tensor, batch_indices: Tensor) -> Tensor:
    mode = node.choice("coordinate_transformation_mode", ["output_half_pixel", "half_pixel"])
    options = library.RegionOptions(
        node.attribute("output_height"),
        node.attribute("output_width"),
        node.attribute("sampling_ratio"),
        node.attribute("spatial_scale"),
        mode == "half_pixel",
        node.choice("mode", ["avg", "max"]) == "max",
    )
    return library.roi_align(x, regions, batch_indices, options)


def _affine_grid(node: Node, theta: Tensor, _size: Tensor) -> Tensor:
    """The standard's own function squeezes a batch of one away, and then fails."""
    require_rank(theta, 3)
    batch, _, *extents = node.ints("size", theta.shape[1] + 2)
    require_shape(theta, (batch, *theta.shape[1:]))
    return library.affine_grid(theta, extents, bool(node.attribute("align_corners")))


CONVERTERS: dict[str, Converter] = {
    "AffineGrid": _affine_grid,
    "DeformConv": _deform_conv,
    "GridSample": _grid_sample,
    "RoiAlign": _roi_align,
}
