"""Weights of ONNX's 4-bit types, which Plait holds as bytes that a view unpacks."""

import numpy as np
import onnx

from plait import _ops as ops
from plait._onnx.model import values_of
from plait._ops import library
from plait._tensor import Tensor

_OFFSETS: dict[int, int] = {onnx.TensorProto.INT4: 8, onnx.TensorProto.UINT4: 0}


def is_4_bit(weight: onnx.TensorProto) -> bool:
    return weight.data_type in _OFFSETS


def unpacking(weight: onnx.TensorProto) -> Tensor:
    """Its values as int8 or uint8."""
    offset = _OFFSETS[weight.data_type]
    values = values_of(weight).astype(np.int8 if offset else np.uint8)
    if values.ndim == 0 or len(values) % 2:
        return ops.constant(values, name=weight.name)
    # The file pairs neighbours of the last axis, but a product has its vectors along that one.
    fields = np.moveaxis((values + offset).astype(np.uint8), 0, -1)
    packed = ops.constant(fields[..., ::2] | fields[..., 1::2] << 4, name=weight.name)
    unpacked = library.move_axis(library.unpack_bits(packed, 4), -1, 0)
    return unpacked.astype("int8") - offset if offset else unpacked
