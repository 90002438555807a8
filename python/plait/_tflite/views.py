"""The operators that rearrange, join and pad values, and those that make constants."""

import math

import numpy as np
import tflite

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._ops import library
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
    return library.tile(x.tensor, multiples.ints(x.tensor.ndim))


def _range(node: Node, start: Value, stop: Value, step: Value) -> Tensor:
    first, end, stride = (
        Value(x.tensor.reshape(()), x.declared).static().item() for x in (start, stop, step)
    )
    return ops.arange(first, end, stride, node.output.dtype)


def _one_hot(node: Node, indices: Value, depth: Value, on: Value, off: Value) -> Tensor:
    is_hot = library.one_hot(indices.tensor, depth.ints(1)[0], node.option("Axis"))
    return ops.where(is_hot, on.tensor.reshape(()), off.tensor.reshape(()))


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
    pairs, shape = _pairs(widths, x.tensor.ndim), x.tensor.shape
    skips_edge = node.option("Mode") == tflite.MirrorPadMode.REFLECT
    for pair, extent in zip(pairs, shape, strict=True):
        if max(pair) > max(extent - skips_edge, 0):
            raise InvalidValueError(f"it has widths {pairs}; expected ones within {shape}")
    return ops.pad(x.tensor, pairs, mode="reflect" if skips_edge else "symmetric")


def _blocks(node: Node) -> library.BlockOptions:
    return library.BlockOptions(node.option("BlockSize"), library.Layout.NHWC, True)


def _depth_to_space(node: Node, x: Value) -> Tensor:
    return library.depth_to_space(x.tensor, _blocks(node))


def _space_to_depth(node: Node, x: Value) -> Tensor:
    return library.space_to_depth(x.tensor, _blocks(node))


def _block_shape(x: Value, blocks: Value) -> list[int]:
    require_rank(x.tensor, 3, 4)
    sizes = blocks.ints(x.tensor.ndim - 2)
    if min(sizes) < 1:
        raise InvalidValueError(f"it has blocks of shape {sizes}; expected extents of 1 or more")
    return sizes


def _space_to_batch(node: Node, x: Value, blocks: Value, widths: Value) -> Tensor:
    sizes = _block_shape(x, blocks)
    padded = ops.pad(x.tensor, [(0, 0), *_pairs(widths, len(sizes)), (0, 0)], node.zero())
    return library.space_to_batch(padded, sizes)


def _batch_to_space(_node: Node, x: Value, blocks: Value, crops: Value) -> Tensor:
    sizes = _block_shape(x, blocks)
    joined, kept = library.batch_to_space(x.tensor, sizes), [slice(None)]
    for extent, (before, after) in zip(joined.shape[1:-1], _pairs(crops, len(sizes)), strict=True):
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
    return ops.stack([part.tensor for part in (first, *rest)], node.option("Axis"))


CONVERTERS: dict[str, Converter] = {
    "ASSIGN_VARIABLE": _unchanged,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": _broadcast_to,
    "CONCATENATION": _concatenation,
    "DENSIFY": _unchanged,
    "DEPTH_TO_SPACE": _depth_to_space,
    "EXPAND_DIMS": _expand_dims,
    "FILL": _fill,
    "MIRROR_PAD": _mirror_pad,
    "ONE_HOT": _one_hot,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RANGE": _range,
    "READ_VARIABLE": _unchanged,
    "RESHAPE": _reshape,
    "REVERSE_V2": _reverse,
    "SHAPE": _shape,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": _space_to_depth,
    "SQUEEZE": _squeeze,
    "TILE": _tile,
    "TRANSPOSE": _transpose,
    "ZEROS_LIKE": _zeros_like,
}
