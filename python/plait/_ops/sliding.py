"""Convolution and pooling along any number of spatial axes, for the importers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from plait import _arguments as check
from plait import _core, ops
from plait._tensor import Tensor


class Slide(NamedTuple):
    """How a window slides along one spatial axis, and the padding at each end."""

    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0


def _bound(slides: Sequence[Slide]) -> list[_core.Slide]:
    """A lone axis becomes the second of two, since accelerators and runtimes take only images."""
    checked = [check.integers("window", "a step or a padding", slide) for slide in slides]
    bound = [_core.Slide(step, gap, _core.Padding(*padding)) for step, gap, *padding in checked]
    return [_core.Slide(1, 1, _core.Padding(0, 0)), *bound] if len(slides) == 1 else bound


def _on_images(function: Callable[..., _core.Tensor], layout: str, *operands: Tensor) -> Tensor:
    if any(operand.ndim != 3 for operand in operands):
        return Tensor(function(*(operand._node for operand in operands)))
    rows = layout.index("H")
    images = (ops.expand_dims(operand, rows)._node for operand in operands)
    return ops.squeeze(Tensor(function(*images)), rows)


def conv(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    slides: Sequence[Slide],
    *,
    groups: int = 1,
    layout: str = "NCHW",
    transposed: bool = False,
) -> Tensor:
    """`ops::conv` or `ops::conv_transpose`, whose headers describe the operands."""
    options = _core.ConvOptions(_bound(slides), groups, _core.Layout.__members__[layout])
    function = _core.conv_transpose if transposed else _core.conv
    offsets = None if bias is None else bias._node
    return _on_images(lambda a, b: function(a, b, offsets, options), layout, x, weights)


def _pool_options(
    kernel: Sequence[int], slides: Sequence[Slide], ceil_mode: bool
) -> _core.PoolOptions:
    extents = [1, *kernel] if len(kernel) == 1 else kernel
    return _core.PoolOptions(extents, _bound(slides), ceil_mode, _core.Layout.__members__["NCHW"])


def max_pool(x: Tensor, kernel: Sequence[int], slides: Sequence[Slide], ceil_mode: bool) -> Tensor:
    options = _pool_options(kernel, slides, ceil_mode)
    return _on_images(lambda image: _core.max_pool(image, options), "NCHW", x)


def avg_pool(
    x: Tensor, kernel: Sequence[int], slides: Sequence[Slide], ceil_mode: bool, counts_padding: bool
) -> Tensor:
    options = _pool_options(kernel, slides, ceil_mode)
    return _on_images(lambda image: _core.avg_pool(image, options, counts_padding), "NCHW", x)
