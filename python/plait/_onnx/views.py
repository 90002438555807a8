"""Operators that rearrange elements."""

import math
from itertools import accumulate

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _reshape(node: Node, x: Tensor, _shape: Tensor) -> Tensor:
    shape = node.ints("shape")
    if not node.attribute("allowzero"):
        if 0 in shape[x.ndim :]:
            raise InvalidValueError(
                f"'shape' is {shape}, whose 0 copies an axis that {x.shape} lacks"
            )
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    return ops.reshape(x, shape)


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.choice("axis", range(-x.ndim, x.ndim + 1))
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _expand(node: Node, x: Tensor, _shape: Tensor) -> Tensor:
    shape = node.ints("shape")
    # Unlike broadcast_to, Expand keeps the tensor's extent where the shape has a 1 or nothing.
    shape = [1] * (x.ndim - len(shape)) + shape
    for axis in range(-x.ndim, 0):
        if shape[axis] == 1:
            shape[axis] = x.shape[axis]
    return ops.broadcast_to(x, shape)


def _slice(node: Node, x: Tensor, *_arguments: Tensor | None) -> Tensor:
    count = len(node.axes(x.ndim) or node.ints("starts"))
    if count > x.ndim:
        raise InvalidValueError(f"'starts' has {count} values; expected at most {x.ndim}")
    slices = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        node.axes(x.ndim) or range(count),
        node.ints("starts", count),
        node.ints("ends", count),
        node.ints("steps", count, 1),
        strict=True,
    ):
        # Going backwards from before the first element, ONNX starts at it; Python takes nothing.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(slices)]


def _split(node: Node, x: Tensor, _sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = node.axis(x.ndim), node.choice("num_outputs", [node.output_count])
    extent = x.shape[axis]
    if not (sizes := node.ints("split")):
        # From opset 18, the last part may be smaller.
        part = -(-extent // count)
        sizes = [part] * (count - 1) + [part if node.opset < 18 else extent - part * (count - 1)]
    if len(sizes) != count or sum(sizes) != extent or min(sizes) < 0:
        raise InvalidValueError(f"the parts are {sizes}; expected {count} that add up to {extent}")
    return ops.split(x, list(accumulate(sizes[:-1])), axis)


def _pad(
    node: Node, x: Tensor, _pads: Tensor | None = None, value: Tensor | None = None, *_axes: Tensor
) -> Tensor:
    mode = node.choice("mode", ["constant", "edge", "reflect", "wrap"])
    axes = range(x.ndim) if node.static("axes") is None else node.axes(x.ndim)
    pads = node.ints("pads", 2 * len(axes))
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        extent = before + x.shape[axis] + after
        if extent < 0:
            raise InvalidValueError(f"'pads' is {pads}; expected no less than nothing of {x.shape}")
        # A negative width crops, and what it takes beyond the tensor comes off the other border.
        widths[axis] = (min(max(before, 0), extent), min(max(after, 0), extent))
        kept[axis] = slice(max(-before, 0), min(after, 0) or None)
    if any(width < 0 for width in pads):
        x = x[tuple(kept)]
    fill = node.attribute("value", 0) if value is None else ops.reshape(value, ())
    return ops.pad(x, widths, fill, mode=mode)


def _blocks(node: Node) -> library.BlockOptions:
    is_place_major = node.choice("mode", ["DCR", "CRD"]) == "DCR"
    return library.BlockOptions(node.attribute("blocksize"), library.Layout.NCHW, is_place_major)


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda node, *inputs: ops.concatenate(inputs, node.attribute("axis")),
    "DepthToSpace": lambda node, x: library.depth_to_space(x, _blocks(node)),
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": lambda node, x: library.space_to_depth(x, _blocks(node)),
    "Split": _split,
    "Squeeze": lambda node, x, *_: ops.squeeze(x, node.axes(x.ndim) or None),
    "Tile": lambda node, x, _: library.tile(x, node.ints("repeats", x.ndim)),
    "Transpose": lambda node, x: ops.transpose(x, node.attribute("perm")),
    "Unsqueeze": lambda node, x, *_: ops.expand_dims(x, node.ints("axes")),
}
