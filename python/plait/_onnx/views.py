"""Operators that rearrange elements."""

import math
from itertools import accumulate

from plait import ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._onnx.node import Converter, Node, normalize_axis
from plait._tensor import Tensor


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return ops.transpose(x, order)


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


def _tile(node: Node, x: Tensor, _repeats: Tensor) -> Tensor:
    pairs = list(zip(node.ints("repeats", x.ndim), x.shape, strict=True))
    spread = ops.expand_dims(x, list(range(0, 2 * x.ndim, 2)))
    repeated = ops.broadcast_to(spread, [extent for pair in pairs for extent in pair])
    return ops.reshape(repeated, [count * extent for count, extent in pairs])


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


def _block(node: Node, x: Tensor) -> tuple[int, bool]:
    """The side of a block, and whether a position within it varies slower than the channel."""
    require_rank(x, 4)
    side = node.attribute("blocksize")
    if side < 1:
        raise InvalidValueError(f"'blocksize' is {side}; expected a positive number")
    return side, node.choice("mode", ["DCR", "CRD"]) == "DCR"


def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    (side, is_outer), (batch, depth, height, width) = _block(node, x), x.shape
    channels = depth // side**2
    if is_outer:
        parts, order = (side, side, channels), (0, 3, 4, 1, 5, 2)
    else:
        parts, order = (channels, side, side), (0, 1, 4, 2, 5, 3)
    blocks = ops.transpose(ops.reshape(x, (batch, *parts, height, width)), order)
    return ops.reshape(blocks, (batch, channels, height * side, width * side))


def _space_to_depth(node: Node, x: Tensor) -> Tensor:
    (side, is_outer), (batch, channels, height, width) = _block(node, x), x.shape
    rows, columns = height // side, width // side
    blocks = ops.reshape(x, (batch, channels, rows, side, columns, side))
    order = (0, 3, 5, 1, 2, 4) if is_outer else (0, 1, 3, 5, 2, 4)
    return ops.reshape(ops.transpose(blocks, order), (batch, channels * side**2, rows, columns))


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda node, *inputs: ops.concatenate(inputs, node.attribute("axis")),
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": _space_to_depth,
    "Split": _split,
    "Squeeze": lambda node, x, *_: ops.squeeze(x, node.axes(x.ndim) or None),
    "Tile": _tile,
    "Transpose": lambda node, x: ops.transpose(x, node.attribute("perm")),
    "Unsqueeze": lambda node, x, *_: ops.expand_dims(x, node.ints("axes")),
}
