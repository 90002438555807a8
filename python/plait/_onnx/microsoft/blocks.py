"""Weights of a few bits each, in blocks that share a scale."""

import math

import numpy as np

from plait import _ops as ops
from plait._dtypes import is_float
from plait._errors import InvalidValueError, UnsupportedError
from plait._internal import folded
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor

# The `accuracy_level` that lets the activations be rounded to int8.
_INT8 = 4


def _shaped(x: Tensor, *shape: int) -> Tensor:
    """Older files have these flat."""
    if x.size != math.prod(shape):
        raise InvalidValueError(f"{x.name!r} has shape {x.shape}; expected {shape}")
    return x.reshape(shape)


def _zero_points(given: Tensor | None, bits: int, rows: int, blocks: int) -> Tensor:
    if given is None:
        return ops.constant(np.float32(1 << (bits - 1)))
    if is_float(given.dtype):
        return _shaped(given, rows, blocks)
    fields = library.unpack_bits(_shaped(given, rows, -(-blocks * bits // 8)), bits)
    return folded(fields[:, :blocks]).astype("float32")


def _matmul(
    node: Node,
    x: Tensor,
    packed: Tensor,
    scales: Tensor,
    zero_points: Tensor | None = None,
    groups: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if groups is not None:
        raise UnsupportedError("it has 'g_idx'; expected weights in the order of their blocks")
    depth, rows, size = (node.attribute(name) for name in ("K", "N", "block_size"))
    bits = node.choice("bits", [2, 4, 8])
    if size < 16 or size & (size - 1):
        raise InvalidValueError(f"'block_size' is {size}; expected a power of two from 16 up")
    if x.ndim == 0 or x.shape[-1] != depth:
        raise InvalidValueError(f"{x.name!r} has shape {x.shape}; expected {depth} columns")
    blocks = -(-depth // size)
    weights = library.BlockWeights(
        _shaped(packed, rows, blocks, size * bits // 8),
        bits,
        _shaped(scales, rows, blocks),
        _zero_points(zero_points, bits, rows, blocks),
    )
    if depth < blocks * size:
        x = ops.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, blocks * size - depth)])
    if node.choice("accuracy_level", range(_INT8 + 1)) == _INT8:
        y = library.matmul_in_blocks(x, weights)
    else:
        y = x @ ops.transpose(library.dequantize_blocks(weights))
    return y if bias is None else y + _shaped(bias, rows)


CONVERTERS: dict[str, Converter] = {"MatMulNBits": _matmul}
