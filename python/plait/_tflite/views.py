"""The operators that rearrange, join and pad values, and those that make constants."""

import math
from functools import partial

import numpy as np
import tflite

from plait import ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._tensor import Tensor
from plait._tflite.elementwise import round_to_result
from plait._tflite.node import QUANTIZED_TYPES, Converter, Node, Value, zero_point_of


def _unchanged(_node: Node, x: Value) -> Tensor:
    return x.tensor


def _shape(node: Node, x: Value) -> Tensor:
    return ops.constant(np.array(x.tensor.shape, np.int64)).astype(node.output.dtype)


def _fill(_node: Node, shape: Value, value: Value) -> Tensor:
    return ops.broadcast_to(ops.reshape(value.tensor, ()), shape.ints())


def _zeros_like(_node: Node, x: Value) -> Tensor:
    return ops.broadcast_to(np.zeros((), x.tensor.dtype), x.tensor.shape)


def _broadcast_to(_node: Node, x: Value, shape: Value) -> Tensor:
    return ops.broadcast_to(x.tensor, shape.ints())


def _expand_dims(_node: Node, x: Value, axis: Value) -> Tensor:
    return ops.expand_dims(x.tensor, axis.ints(1))


def _reverse(_node: Node, x: Value, axes: Value) -> Tensor:
    return ops.flip(x.tensor, axes.ints())


def _tile(_node: Node, x: Value, multiples: Value) -> Tensor:
    pairs = list(zip(multiples.ints(x.tensor.ndim), x.tensor.shape, strict=True))
    spaced = ops.expand_dims(x.tensor, range(0, 2 * x.tensor.ndim, 2))
    repeated = ops.broadcast_to(spaced, [extent for pair in pairs for extent in pair])
    return ops.reshape(repeated, [count * extent for count, extent in pairs])


def _reshape(node: Node, x: Value, shape: Value | None = None) -> Tensor:
    # TFLite Micro looks only at the result's declared shape, which `shapes=` can make stale.
    if x.tensor.shape == x.declared.shape and math.prod(node.output.shape) == x.tensor.size:
        return ops.reshape(x.tensor, node.output.shape)
    if shape is not None and shape.tensor.ndim == 1:
        return ops.reshape(x.tensor, shape.ints())
    return ops.reshape(x.tensor, node.option("NewShape") or node.output.shape)


def _squeeze(node: Node, x: Value) -> Tensor:
    return ops.squeeze(x.tensor, node.option("SqueezeDims") or None)


def _transpose(_node: Node, x: Value, axes: Value) -> Tensor:
    return ops.transpose(x.tensor, axes.ints())


def _pairs(widths: Value, count: int) -> list[tuple[int, int]]:
    flat = widths.ints(2 * count)
    if min(flat, default=0) < 0:
        raise InvalidValueError(f"it has widths {flat}; expected none below 0")
    return list(zip(flat[::2], flat[1::2], strict=True))


def _pad(node: Node, x: Value, widths: Value, value: Value | None = None) -> Tensor:
    fill = node.zero() if value is None else ops.reshape(value.tensor, ())
    return ops.pad(x.tensor, _pairs(widths, x.tensor.ndim), fill)


def _mirror_pad(node: Node, x: Value, widths: Value) -> Tensor:
    pairs, result = _pairs(widths, x.tensor.ndim), x.tensor
    skips_edge = node.option("Mode") == tflite.MirrorPadMode.REFLECT
    for pair, extent in zip(pairs, result.shape, strict=True):
        if max(pair) > max(extent - skips_edge, 0):
            raise InvalidValueError(f"it has widths {pairs}; expected ones within {result.shape}")
    if skips_edge:
        return ops.pad(result, pairs, mode="reflect")
    for axis, pair in enumerate(pairs):
        if any(pair):
            result = ops.take(
                result, np.pad(np.arange(result.shape[axis]), pair, "symmetric"), axis
            )
    return result


def _move_blocks(to_space: bool, node: Node, x: Value) -> Tensor:
    """Between square blocks of pixels and channels."""
    require_rank(x.tensor, 4)
    (batch, rows, columns, channels), size = x.tensor.shape, node.option("BlockSize")
    if size < 1:
        raise InvalidValueError(f"it has a block size of {size}; expected 1 or more")
    if to_space:
        split = (batch, rows, columns, size, size, channels // size**2)
        joined = (batch, rows * size, columns * size, channels // size**2)
    else:
        split = (batch, rows // size, size, columns // size, size, channels)
        joined = (batch, rows // size, columns // size, channels * size**2)
    return ops.reshape(ops.transpose(ops.reshape(x.tensor, split), (0, 1, 3, 2, 4, 5)), joined)


def _block_shape(x: Value, blocks: Value) -> list[int]:
    require_rank(x.tensor, 3, 4)
    sizes = blocks.ints(x.tensor.ndim - 2)
    if min(sizes) < 1:
        raise InvalidValueError(f"it has blocks of shape {sizes}; expected extents of 1 or more")
    return sizes


def _space_to_batch(node: Node, x: Value, blocks: Value, widths: Value) -> Tensor:
    sizes = _block_shape(x, blocks)
    padded = ops.pad(x.tensor, [(0, 0), *_pairs(widths, len(sizes)), (0, 0)], node.zero())
    batch, *extents, channels = padded.shape
    pairs = [(extent // size, size) for extent, size in zip(extents, sizes, strict=True)]
    split = ops.reshape(padded, (batch, *(part for pair in pairs for part in pair), channels))
    moved = ops.transpose(split, (*range(2, split.ndim, 2), 0, *range(1, split.ndim, 2)))
    return ops.reshape(moved, (batch * math.prod(sizes), *(count for count, _ in pairs), channels))


def _batch_to_space(_node: Node, x: Value, blocks: Value, crops: Value) -> Tensor:
    sizes = _block_shape(x, blocks)
    (whole, *counts, channels), rank = x.tensor.shape, len(sizes)
    batch = whole // math.prod(sizes)
    split = ops.reshape(x.tensor, (*sizes, batch, *counts, channels))
    spatial = (axis for d in range(rank) for axis in (rank + 1 + d, d))
    extents = [count * size for count, size in zip(counts, sizes, strict=True)]
    joined = ops.reshape(ops.transpose(split, (rank, *spatial, -1)), (batch, *extents, channels))
    kept = [slice(None)]
    for extent, (before, after) in zip(extents, _pairs(crops, rank), strict=True):
        if before + after > extent:
            raise InvalidValueError(
                f"it crops {before} and {after}; expected at most {extent} in all"
            )
        kept.append(slice(before, extent - after))
    return joined[tuple(kept)]


def _as_result(node: Node, part: Value) -> Tensor:
    """A part at the result's scale and zero point, by the float arithmetic of LiteRT."""
    is_quantized = node.output.type in QUANTIZED_TYPES and node.output.scales.size > 0
    if not is_quantized or part.declared.type != node.output.type:
        return part.tensor
    zero_point = zero_point_of(part.declared)
    if (part.scale, zero_point) == (node.scale, zero_point_of(node.output)):
        return part.tensor
    ratio = part.scale * (np.float32(1) / node.scale)
    return round_to_result(node, ops.cast(part.tensor, "float32") * ratio + -zero_point * ratio)


def _concatenation(node: Node, first: Value, *rest: Value) -> Tensor:
    parts = [_as_result(node, part) for part in (first, *rest)]
    return node.activate(ops.concatenate(parts, node.option("Axis")))


def _pack(node: Node, first: Value, *rest: Value) -> Tensor:
    axis = node.option("Axis")
    return ops.concatenate([ops.expand_dims(part.tensor, axis) for part in (first, *rest)], axis)


CONVERTERS: dict[str, Converter] = {
    "ASSIGN_VARIABLE": _unchanged,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": _broadcast_to,
    "CONCATENATION": _concatenation,
    "DENSIFY": _unchanged,
    "DEPTH_TO_SPACE": partial(_move_blocks, True),
    "EXPAND_DIMS": _expand_dims,
    "FILL": _fill,
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "READ_VARIABLE": _unchanged,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SHAPE": _shape,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": partial(_move_blocks, False),
    "SQUEEZE": _squeeze,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "ZEROS_LIKE": _zeros_like,
}
