"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from plait import _arguments as check
from plait._arguments import Ints
from plait._errors import InvalidValueError
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor, as_tensors

Padding: TypeAlias = int | Sequence[int | Sequence[int]]


class _Window(NamedTuple):
    """Checks the arguments of the operator `op`, which has `rank` spatial axes."""

    op: str
    rank: int

    def integers(self, what: str, value: object, count: int | None = None) -> list[int]:
        count = count or self.rank
        values = check.integers(self.op, what, value, count)
        if len(values) != count:
            expected = ("one integer", "two integers", "three integers")[count - 1]
            raise InvalidValueError(
                f"{self.op}: received {tuple(values)} for {what}, expected {expected}"
            )
        return values

    def slides(
        self, stride: object, padding: object, dilation: object, extra: object = 0
    ) -> list[library.Slide]:
        """`extra` comes off the padding after each axis."""
        per_axis = check.one_or_many(padding, self.rank)
        if self.rank == 1 and len(per_axis) == 2:
            per_axis = [per_axis]
        if len(per_axis) != self.rank:
            raise InvalidValueError(
                f"{self.op}: received padding of length {len(per_axis)}, expected an integer, or "
                f"one or a pair (before, after) for each of {self.rank} axes"
            )
        pairs = [self.integers("padding", widths, 2) for widths in per_axis]
        return [
            library.Slide(step, gap, library.Padding(before, after - more))
            for step, gap, (before, after), more in zip(
                self.integers("stride", stride),
                self.integers("dilation", dilation),
                pairs,
                self.integers("output_padding", extra),
                strict=True,
            )
        ]

    def layout(self, layout: object) -> library.Layout:
        axes = "DHW"[-self.rank :]
        layouts = {f"NC{axes}": library.Layout.NCHW, f"N{axes}C": library.Layout.NHWC}
        return check.choice(self.op, "layout", layout, layouts)

    def conv_arguments(
        self, operands: Sequence[object], slides: list[library.Slide], groups: int, layout: str
    ) -> tuple[Tensor, Tensor, Tensor | None, library.ConvOptions]:
        count = check.integer(self.op, "groups", groups)
        options = library.ConvOptions(slides, count, self.layout(layout))
        x, w, *bias = as_tensors(self.op, *operands[: 2 if operands[2] is None else 3])
        return x, w, bias[0] if bias else None, options


def conv1d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCW",
) -> Tensor:
    """`conv2d` along one axis. The weights are OIW for the layout "NCW", and OWI for "NWC".

    `padding` is an integer or `(before, after)`.
    """
    window = _Window("conv1d", 1)
    slides = window.slides(stride, padding, dilation)
    return library.conv(*window.conv_arguments((x, w, bias), slides, groups, layout))


def conv2d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> Tensor:
    """A convolution as neural networks define it: the kernel is not flipped.

    The weights are OIHW for the layout "NCHW", and OHWI for "NHWC"; I is the input channels of one
    group. `stride` and `dilation` are an integer or `(rows, columns)`. So is `padding`, which adds
    zeros, and which may also be `((top, bottom), (left, right))`.
    """
    window = _Window("conv2d", 2)
    slides = window.slides(stride, padding, dilation)
    return library.conv(*window.conv_arguments((x, w, bias), slides, groups, layout))


def conv3d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCDHW",
) -> Tensor:
    """`conv2d` along three axes. The weights are OIDHW for "NCDHW", and ODHWI for "NDHWC"."""
    window = _Window("conv3d", 3)
    slides = window.slides(stride, padding, dilation)
    return library.conv(*window.conv_arguments((x, w, bias), slides, groups, layout))


def conv_transpose2d(
    x: TensorLike,
    w: TensorLike,
    bias: TensorLike | None = None,
    *,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    layout: str = "NCHW",
) -> Tensor:
    """The transpose of `conv2d`, as PyTorch defines it: each pixel is spread over a window.

    The weights are IOHW for the layout "NCHW", and IHWO for "NHWC"; O is the output channels of one
    group. `padding` is cut off the result, and `output_padding` is added at its bottom and right.
    """
    window = _Window("conv_transpose2d", 2)
    slides = window.slides(stride, padding, dilation, output_padding)
    return library.conv_transpose(*window.conv_arguments((x, w, bias), slides, groups, layout))


def _pool_options(
    op: str,
    kernel: object,
    stride: object,
    padding: object,
    dilation: object,
    ceil_mode: object,
    layout: object,
) -> library.PoolOptions:
    window = _Window(op, 2)
    extents = window.integers("kernel", kernel)
    slides = window.slides(extents if stride is None else stride, padding, dilation)
    is_ceil = check.flag(op, "ceil_mode", ceil_mode)
    return library.PoolOptions(extents, slides, is_ceil, window.layout(layout))


def max_pool2d(
    x: TensorLike,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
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
    return library.max_pool(as_tensor(op, x), options)


def avg_pool2d(
    x: TensorLike,
    kernel: Ints,
    *,
    stride: Ints | None = None,
    padding: Padding = 0,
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
    return library.avg_pool(as_tensor(op, x), options, counts_padding)
