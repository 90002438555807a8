"""Pooling, and its inverse."""

from typing import NamedTuple

import numpy as np

from plait import _ops as ops
from plait._dim import is_fixed
from plait._dtypes import is_float
from plait._errors import UnsupportedError
from plait._onnx.layers import window
from plait._onnx.layers.operands import require_least_rank
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


class _Pool(NamedTuple):
    kernel: list[int]
    slides: list[window.Slide]
    ceil_mode: bool

    def options(self) -> library.PoolOptions:
        slides = window.bound(self.slides)
        return library.PoolOptions(self.kernel, slides, self.ceil_mode, library.Layout.NCHW)

    def has_free_padding(self) -> bool:
        """With a dilation, a window might hold nothing else, so that needs a fixed shape."""
        return window.has_free_padding(self.slides) and all(x.dilation == 1 for x in self.slides)

    def padded(self, x: Tensor, fill: float) -> tuple[Tensor, library.PoolOptions]:
        whole, slides = window.padded(x, self.slides, fill)
        return whole, _Pool(self.kernel, slides, ceil_mode=False).options()

    def require_input_in_each_window(self, x: Tensor, y: Tensor, is_maximum: bool) -> None:
        """Padding alone has no maximum or mean."""
        axes = zip(self.slides, self.kernel, x.shape[2:], y.shape[2:], strict=True)
        for (stride, dilation, before, after), taps, extent, count in axes:
            # These windows each have some of an input that is not empty, or that is as long as
            # the dilation. The maximum of a shorter one is the padding's, -inf.
            if (
                not is_fixed(extent)
                and max(before, after) <= (taps - 1) * dilation
                and (is_maximum or dilation == 1 or before == 0)
            ):
                continue
            last = (count - 1) * stride - before
            if last >= extent or any(
                start + (taps - 1) * dilation < 0 or start % dilation >= extent
                for start in range(-int(before), min(last + 1, 0), stride)
            ):
                raise UnsupportedError("a window holds only padding; expected some of the input")


def _pool(node: Node, x: Tensor) -> _Pool:
    require_least_rank(x, 3)
    kernel = node.ints("kernel_shape", x.ndim - 2)
    slides = window.slides_over(node, x.shape[2:], kernel)
    return _Pool(kernel, slides, bool(node.attribute("ceil_mode")))


def _average_pool(node: Node, x: Tensor) -> Tensor:
    pool, counts_padding = _pool(node, x), bool(node.attribute("count_include_pad"))
    if pool.has_free_padding():
        y = library.avg_pool(*pool.padded(x, 0), True)
        if counts_padding:
            return y
        ones = ops.broadcast_to(np.ones((), x.dtype), (1, 1, *x.shape[2:]))
        return y / library.avg_pool(*pool.padded(ones, 0), True)
    y = library.avg_pool(x, pool.options(), counts_padding)
    if not counts_padding:
        pool.require_input_in_each_window(x, y, is_maximum=False)
    # The standard's reference counts the taps beyond the padding, and ONNX Runtime does not.
    # Without dilation, PyTorch, whose exports have such pools, settles it for ONNX Runtime.
    if (
        counts_padding
        and pool.ceil_mode
        and any(
            slide.dilation > 1
            and (count - 1) * slide.stride + window.span(taps, slide)
            > slide.before + extent + slide.after
            for slide, taps, extent, count in zip(
                pool.slides, pool.kernel, x.shape[2:], y.shape[2:], strict=True
            )
        )
    ):
        raise UnsupportedError(
            "with ceil_mode=1, a dilated window overhangs the padding, and runtimes disagree on "
            "its size; expected count_include_pad=0"
        )
    return y


def _max_pool(node: Node, x: Tensor) -> list[Tensor]:
    pool, is_column_major = _pool(node, x), node.choice("storage_order", [0, 1])
    if pool.has_free_padding() and node.output_count == 1:
        least = -np.inf if is_float(x.dtype) else np.iinfo(x.dtype).min
        return [library.max_pool(*pool.padded(x, least))]
    peaks = library.max_pool(x, pool.options())
    pool.require_input_in_each_window(x, peaks, is_maximum=True)
    if node.output_count == 1:
        return [peaks]
    return [peaks, library.max_pool_positions(x, pool.options(), bool(is_column_major))]


def _lp_pool(node: Node, x: Tensor) -> Tensor:
    pool = _pool(node, x)
    x, options = pool.padded(x, 0) if pool.has_free_padding() else (x, pool.options())
    return library.lp_pool(x, options, node.attribute("p"))


def _max_unpool(node: Node, x: Tensor, indices: Tensor, given: Tensor | None = None) -> Tensor:
    require_least_rank(x, 3)
    kernel = window.positive_ints(node, "kernel_shape", x.ndim - 2)
    extents = [
        (extent - 1) * slide.stride + taps - slide.before - slide.after
        for slide, extent, taps in zip(
            window.given_slides(node, len(kernel)), x.shape[2:], kernel, strict=True
        )
    ]
    shape = node.ints("output_shape", x.ndim) if given is not None else [*x.shape[:2], *extents]
    return library.max_unpool(x, indices, shape)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": _average_pool,
    "GlobalLpPool": lambda node, x: library.norm(x, node.attribute("p"), range(2, x.ndim), True),
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
}
