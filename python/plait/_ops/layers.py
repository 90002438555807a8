"""The layers of neural networks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from plait import _arguments as check
from plait import _core
from plait._arguments import Ints
from plait._errors import InvalidTypeError, InvalidValueError
from plait._tensor import Tensor, TensorLike, tensor_node, tensor_nodes

Padding2d: TypeAlias = int | Sequence[int | Sequence[int]]


def _pair(op: str, what: str, value: object) -> list[int]:
    values = check.integers(op, what, value, count=2)
    if len(values) != 2:
        raise InvalidValueError(f"{op}: received {tuple(values)} for {what}, expected two integers")
    return values


def _slides(op: str, stride: object, padding: object, dilation: object) -> list[_core.Slide]:
    per_axis = check.one_or_many(padding, count=2)
    if len(per_axis) != 2:
        raise InvalidValueError(
            f"{op}: received padding of length {len(per_axis)}, expected an integer, "
            "(rows, columns) or ((top, bottom), (left, right))"
        )
    paddings = [_core.Padding(*_pair(op, "padding", widths)) for widths in per_axis]
    return list(
        map(_core.Slide, _pair(op, "stride", stride), _pair(op, "dilation", dilation), paddings)
    )


def _layout(op: str, layout: object) -> _core.Layout:
    return check.choice(op, "layout", layout, _core.Layout.__members__)


def _optional(op: str, x: _core.Tensor, parameter: TensorLike | None) -> _core.Tensor | None:
    return None if parameter is None else tensor_nodes(op, Tensor(x), parameter)[1]


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """`a @ b`. Leading axes broadcast, and a 1-D operand is a row or a column, as in NumPy."""
    return Tensor(_core.matmul(*tensor_nodes("matmul", a, b)))


def conv2d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding2d = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> Tensor:
    """A convolution as neural networks define it: the kernel is not flipped.

    The weights are OIHW for the layout "NCHW", and OHWI for "NHWC"; I is the input channels of one
    group. `stride` and `dilation` are an integer or `(rows, columns)`. So is `padding`, which adds
    zeros, and which may also be `((top, bottom), (left, right))`.
    """
    op = "conv2d"
    options = _core.ConvOptions(
        _slides(op, stride, padding, dilation),
        check.integer(op, "groups", groups),
        _layout(op, layout),
    )
    image, weights = tensor_nodes(op, x, w)
    return Tensor(_core.conv(image, weights, _optional(op, image, bias), options))


def _pool_options(
    op: str,
    kernel: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    layout: object,
) -> _core.PoolOptions:
    window = _pair(op, "kernel", kernel)
    slides = _slides(op, window if stride is None else stride, padding, dilation)
    return _core.PoolOptions(
        window, slides, check.flag(op, "ceil_mode", ceil_mode), _layout(op, layout)
    )


def max_pool2d(
    x: TensorLike,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding2d = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """The greatest value in each window. Padding never wins.

    `stride` defaults to `kernel`; the other options are as for `conv2d`. `ceil_mode` keeps a last
    window that overhangs the padding, unless it starts beyond the input.
    """
    op = "max_pool2d"
    options = _pool_options(op, kernel, stride, padding, dilation, ceil_mode, layout)
    return Tensor(_core.max_pool(tensor_node(op, x), options))


def avg_pool2d(
    x: TensorLike,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding2d = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """The mean of each window, for floats. The options are as for `max_pool2d`.

    Padding counts as zeros with `count_include_pad`, and is otherwise left out of the mean.
    """
    op = "avg_pool2d"
    options = _pool_options(op, kernel, stride, padding, dilation, ceil_mode, layout)
    counts_padding = check.flag(op, "count_include_pad", count_include_pad)
    return Tensor(_core.avg_pool(tensor_node(op, x), options, counts_padding))


def resize(
    x: TensorLike,
    shape: Ints | None = None,
    *,
    scales: Iterable[float] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
) -> Tensor:
    """Resamples `x` as ONNX's Resize does, to a `shape` or by `scales` with an entry for each axis.

    `mode` is "nearest" or, for floats, "linear". `coordinates` is "half_pixel",
    "pytorch_half_pixel", "half_pixel_symmetric", "align_corners" or "asymmetric". `rounding` picks
    the nearest neighbour: "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    """
    op = "resize"
    options = _core.ResizeOptions(
        check.choice(op, "mode", mode, _core.Interpolation.__members__),
        check.choice(op, "coordinates", coordinates, _core.Coordinates.__members__),
        check.choice(op, "rounding", rounding, _core.Rounding.__members__),
    )
    if (shape is None) == (scales is None):
        received = "neither" if shape is None else "both"
        raise InvalidTypeError(f"{op}: received {received} of shape and scales, expected one")
    if scales is None:
        return Tensor(_core.resize(tensor_node(op, x), check.integers(op, "shape", shape), options))
    factors = [check.real(op, "scales", scale) for scale in check.one_or_many(scales)]
    return Tensor(_core.resize_by(tensor_node(op, x), factors, options))


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    op = "softmax"
    return Tensor(_core.softmax(tensor_node(op, x), check.integer(op, "axis", axis)))


def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    op = "log_softmax"
    return Tensor(_core.log_softmax(tensor_node(op, x), check.integer(op, "axis", axis)))


def batch_norm(
    x: TensorLike,
    scale: TensorLike,
    bias: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    *,
    epsilon: float = 1e-5,
    axis: int = 1,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with 1-D parameters along `axis`."""
    op = "batch_norm"
    data, gamma, beta, centre, spread = tensor_nodes(op, x, scale, bias, mean, variance)
    floor, along = check.real(op, "epsilon", epsilon), check.integer(op, "axis", axis)
    return Tensor(_core.batch_norm(data, gamma, beta, centre, spread, floor, along))


def layer_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes from `axis` on, times `scale`, plus `bias`."""
    op = "layer_norm"
    data = tensor_node(op, x)
    gamma, beta = _optional(op, data, scale), _optional(op, data, bias)
    floor, along = check.real(op, "epsilon", epsilon), check.integer(op, "axis", axis)
    return Tensor(_core.layer_norm(data, gamma, beta, floor, along))
