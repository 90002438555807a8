"""Transposed convolution. A quantized one is a plain one with channels for each pixel of a stride,
so that it has the same arithmetic and the same fast kernels:

    y[s*q + r] = sum(j: x[q - j] * w[s*j + r])
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _core
from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.floats import as_floats
from plait._tflite.layers import (
    Window,
    is_quantized_layer,
    layer_constants,
    strides_of,
    window_over,
)
from plait._tflite.node import Converter, Node, Value, require_type

_MAX_PHASES = 2**12


def _by_phase(weights: NDArray[Any], stride: list[int]) -> NDArray[Any]:
    """The plain convolution's weights."""
    channels, rows, columns, depth = weights.shape
    padded = np.pad(weights, [(0, 0), (0, -rows % stride[0]), (0, -columns % stride[1]), (0, 0)])
    taps = padded.shape[1] // stride[0], padded.shape[2] // stride[1]
    split = padded.reshape(channels, taps[0], stride[0], taps[1], stride[1], depth)
    phases = np.flip(split, (1, 3)).transpose(2, 4, 0, 1, 3, 5)
    return phases.reshape(stride[0] * stride[1] * channels, *taps, depth)


def _quantized(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    before: Sequence[int],
    size: Sequence[int],
) -> Tensor:
    stride, (channels, *kernel, _) = strides_of(node), weights.tensor.shape
    phases = stride[0] * stride[1]
    if phases > _MAX_PHASES:
        raise InvalidValueError(
            f"it has strides {stride}; expected a product of at most {_MAX_PHASES}"
        )
    padding, kept = [], [slice(None)]
    for d, step in enumerate(stride):
        first, start = divmod(before[d], step)
        needed = -(-(before[d] + size[d]) // step)
        padding.append((-(-kernel[d] // step) - 1 - first, max(needed - x.tensor.shape[1 + d], 0)))
        kept.append(slice(start, start + size[d]))
    values, offsets, multipliers = layer_constants(node, x, weights, bias, 0)
    filters = _core.quantized.Filters(
        _by_phase(values, stride),
        np.tile(offsets, phases),
        multipliers * phases if len(multipliers) > 1 else multipliers,
    )
    slides = Window(kernel, [1, 1], [1, 1], padding).slides()
    plain = Tensor(_core.quantized.conv(x.operand(), filters, slides, node.result()))
    batch, rows, columns, _ = plain.shape
    split = ops.reshape(plain, (batch, rows, columns, *stride, channels))
    woven = ops.transpose(split, (0, 1, 3, 2, 4, 5))
    return ops.reshape(woven, (batch, rows * stride[0], columns * stride[1], channels))[tuple(kept)]


def _transposed(
    node: Node,
    x: Value,
    weights: Value,
    bias: Value | None,
    before: Sequence[int],
    size: Sequence[int],
) -> Tensor:
    """`size` rows and columns of the whole result, from `before` on."""
    if weights.tensor.shape[3] != x.tensor.shape[3] or min(size) < 1:
        raise InvalidValueError(
            f"it has an input of {x.tensor.shape}, weights of {weights.tensor.shape} and a result "
            f"of {size} pixels; expected the same last extent, and a result that is not empty"
        )
    x, weights = as_floats(x, weights, (1, 2, 3))
    if is_quantized_layer(node, x, weights):
        return _quantized(node, x, weights, bias, before, size)
    slides = []
    for d, step in enumerate(strides_of(node)):
        whole = (x.tensor.shape[1 + d] - 1) * step + weights.tensor.shape[1 + d]
        cut = library.Padding(before[d], whole - before[d] - size[d])
        slides.append(library.Slide(step, 1, cut))
    filters, offsets = weights.tensor.transpose(3, 1, 2, 0), None if bias is None else bias.tensor
    options = library.ConvOptions(slides, 1, library.Layout.NHWC)
    return node.activate(library.conv_transpose(x.tensor, filters, offsets, options))


def _transpose_conv(
    node: Node, shape: Value, weights: Value, x: Value, bias: Value | None = None
) -> Tensor:
    for operand in (x, weights):
        require_rank(operand.tensor, 4)
    size = shape.ints(4)[1:3]
    padding = window_over(node, size, weights.tensor.shape[1:3]).padding
    return _transposed(node, x, weights, bias, [int(before) for before, _ in padding], size)


def _mediapipe_transpose_conv(node: Node, x: Value, weights: Value, bias: Value) -> Tensor:
    """Its options are a C struct, and it pads as a plain convolution of its input would."""
    for operand in (x, weights):
        require_rank(operand.tensor, 4)
        require_type(operand.declared, "float32")
    options = node.options.get("Custom", b"")
    if len(options) < 12:
        raise InvalidValueError(f"it has {len(options)} bytes of options; expected 12")
    mode, across, down = struct.unpack_from("<3i", options)
    node = Node({"Padding": int(mode != 1), "StrideH": down, "StrideW": across}, node.outputs)
    extents = x.tensor.shape[1:3]
    window = window_over(node, extents, weights.tensor.shape[1:3])
    size = [
        window.stride[d] * (extents[d] - 1) + window.kernel[d] - sum(window.padding[d])
        for d in (0, 1)
    ]
    return _transposed(node, x, weights, bias, [int(before) for before, _ in window.padding], size)


CONVERTERS: dict[str, Converter] = {
    "TRANSPOSE_CONV": _transpose_conv,
    "custom 'Convolution2DTransposeBias'": _mediapipe_transpose_conv,
}
