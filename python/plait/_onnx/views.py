"""Operators that rearrange elements."""

import math
from itertools import accumulate

import numpy as np

from plait import _ops as ops
from plait._dim import is_fixed, longer
from plait._errors import InvalidValueError
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor, as_tensors


def _computed_shape(x: Tensor, shape: Tensor, copies_zeros: bool) -> Tensor:
    """What `shape` means, where a run gives it: a 0 is the input's own, and a -1 is the rest."""
    shape = shape.reshape(-1)
    if copies_zeros:
        own = [*x.shape, *[0] * shape.size][: shape.size]
        shape = ops.where(shape == 0, library.from_lengths(own, [shape.size], "int64"), shape)
    # Several are left as they are, which a run refuses.
    is_rest = (shape == -1) & (ops.sum((shape == -1).astype("int64")) == 1)
    others = ops.prod(ops.where(is_rest, 1, shape))
    rest: Tensor = ops.floor_divide(x.size, ops.maximum(others, 1))
    return ops.where(is_rest, rest, shape)


def _reshape(node: Node, x: Tensor, given: Tensor) -> Tensor:
    shape, copies_zeros = node.known("shape"), not node.attribute("allowzero")
    if None in shape:
        shape = node.sizes(shape, _computed_shape(x, given, copies_zeros))
    if copies_zeros:
        if 0 in shape[x.ndim :]:
            raise InvalidValueError(
                f"'shape' is {shape}, whose 0 copies an axis that {x.shape} lacks"
            )
        shape = [x.shape[axis] if extent == 0 else extent for axis, extent in enumerate(shape)]
    return ops.reshape(x, shape)


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.choice("axis", range(-x.ndim, x.ndim + 1))
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _expand(node: Node, x: Tensor, given: Tensor) -> Tensor:
    shape = node.known("shape")
    # Unlike broadcast_to, Expand keeps the tensor's extent where the shape has a 1 or nothing.
    own = [*[1] * (len(shape) - x.ndim), *x.shape]
    if None in shape:
        kept = library.from_lengths(own[len(own) - len(shape) :], [len(shape)], "int64")
        shape = node.sizes(shape, ops.where(given.reshape(-1) == 1, kept, given.reshape(-1)))
    shape = [1] * (x.ndim - len(shape)) + shape
    return ops.broadcast_to(
        x, [old if new == 1 else new for old, new in zip(own, shape, strict=True)]
    )


def _computed_slice(
    name: str, x: Tensor, axis: int, start: Tensor, end: Tensor, step: Tensor
) -> Tensor:
    length = library.from_lengths([x.shape[axis]], [], "int64")
    back = (step < 0).astype("int64")
    first = ops.minimum(ops.maximum(ops.where(start < 0, start + length, start), 0), length - back)
    stop = ops.minimum(ops.maximum(ops.where(end < 0, end + length, end), -back), length - back)
    # A step of 0 gives a negative length, which a run refuses.
    count = ops.where(step == 0, -1, ops.maximum(-((first - stop) // step), 0))
    size = library.computed_size(name, count, x.shape[axis])
    if x.shape[axis] == 0:
        return x
    return ops.take(x, first + ops.arange(size) * step, axis)


def _slice(node: Node, x: Tensor, *arguments: Tensor | None) -> Tensor:
    count = len(node.axes(x.ndim) or node.known("starts"))
    if count > x.ndim:
        raise InvalidValueError(f"'starts' has {count} values; expected at most {x.ndim}")
    given = [*arguments[:2], *arguments[3:], None]
    known = node.known("starts", count), node.known("ends", count), node.known("steps", count, 1)
    slices = [slice(None)] * x.ndim
    for i, axis in enumerate(node.axes(x.ndim) or range(count)):
        start, end, step = (values[i] for values in known)
        if None in (start, end, step) or not is_fixed(step):
            parts = [
                ops.constant(np.int64(1)) if y is None else y.reshape(-1)[i].astype("int64")
                for y in given[:3]
            ]
            x = _computed_slice(node.name if count == 1 else f"{node.name}[{i}]", x, axis, *parts)
        elif step < 0 and is_fixed(start) and start < -1:
            # Backwards from before the first element, ONNX starts at it; Python takes nothing.
            slices[axis] = slice(longer(max(start, -(2**60)), -x.shape[axis]), end, step)
        else:
            slices[axis] = slice(start, end, step)
    return x[tuple(slices)]


def _split(node: Node, x: Tensor, _sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = node.axis(x.ndim), node.choice("num_outputs", [node.output_count])
    extent = x.shape[axis]
    if not (sizes := node.lengths("split", most=extent)):
        # From opset 18, the last part may be smaller.
        part = -(-extent // count)
        sizes = [part] * (count - 1) + [part if node.opset < 18 else extent - part * (count - 1)]
    if len(sizes) != count or (
        is_fixed(extent, *sizes) and (sum(sizes) != extent or min(sizes) < 0)
    ):
        raise InvalidValueError(f"the parts are {sizes}; expected {count} that add up to {extent}")
    if sum(sizes) != extent:
        # Reshaping has a run check that they add up.
        x = x.reshape(*x.shape[:axis], sum(sizes), *x.shape[axis + 1 :])
    return ops.split(x, list(accumulate(sizes[:-1])), axis)


def _pad(
    node: Node, x: Tensor, _pads: Tensor | None = None, value: Tensor | None = None, *_axes: Tensor
) -> Tensor:
    mode = node.choice("mode", ["constant", "edge", "reflect", "wrap"])
    axes = range(x.ndim) if node.static("axes") is None else node.axes(x.ndim)
    pads = node.known("pads", 2 * len(axes))
    fill = node.attribute("value", 0) if value is None else ops.reshape(value, ())
    if mode == "constant" and None not in pads and not is_fixed(*pads):
        sides = [dict(zip(axes, pads[i:], strict=False)) for i in (0, len(axes))]
        fronts, backs = ([side.get(axis, 0) for axis in range(x.ndim)] for side in sides)
        return library.pad_by(x, fronts, backs, as_tensors("pad", x, fill)[1])
    pads = node.ints("pads", 2 * len(axes))
    whole, widths, kept = [(0, 0)] * x.ndim, [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        extent = before + x.shape[axis] + after
        whole[axis] = widths[axis] = (max(before, 0), max(after, 0))
        kept[axis] = slice(max(-before, 0), min(after, 0) or None)
        if (before >= 0 and after >= 0) or not is_fixed(extent):
            continue
        if extent < 0:
            raise InvalidValueError(f"'pads' is {pads}; expected no less than nothing of {x.shape}")
        # A negative width crops, and what it takes beyond the tensor comes off the other border.
        widths[axis] = (min(max(before, 0), extent), min(max(after, 0), extent))
    if all(width >= 0 for width in pads):
        return ops.pad(x, widths, fill, mode=mode)
    if mode == "constant" and not is_fixed(*x.shape):
        # In this order, a crop that is longer than a free axis comes off the other border too.
        return ops.pad(x, whole, fill)[tuple(kept)]
    return ops.pad(x[tuple(kept)], widths, fill, mode=mode)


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
    "Tile": lambda node, x, _: library.tile(x, node.lengths("repeats", x.ndim)),
    "Transpose": lambda node, x: ops.transpose(x, node.attribute("perm")),
    "Unsqueeze": lambda node, x, *_: ops.expand_dims(x, node.ints("axes")),
}
