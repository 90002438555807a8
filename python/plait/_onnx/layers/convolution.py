"""Convolution, and its transposes."""

from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._onnx.layers import window
from plait._onnx.layers.operands import require_least_rank
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def kernel_of(node: Node, x: Tensor, weights: Tensor) -> list[int]:
    require_least_rank(x, 3)
    require_rank(weights, x.ndim)
    kernel = list(weights.shape[2:])
    if node.attribute("kernel_shape", kernel) != kernel:
        raise InvalidValueError(
            f"'kernel_shape' is {node.attribute('kernel_shape')}; expected the weights' {kernel}"
        )
    return kernel


def conv_options(node: Node, slides: list[window.Slide]) -> library.ConvOptions:
    return library.ConvOptions(window.bound(slides), node.attribute("group"), library.Layout.NCHW)


def conv(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    slides = window.slides_over(node, x.shape[2:], kernel_of(node, x, weights))
    if window.has_free_padding(slides):
        x, slides = window.padded(x, slides, 0)
    return library.conv(x, weights, bias, conv_options(node, slides))


def _conv_transpose(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    kernel = kernel_of(node, x, weights)
    rank = len(kernel)
    extra = node.ints("output_padding", rank, 0)
    if min(extra) < 0:
        raise InvalidValueError(f"'output_padding' is {extra}; expected no negative value")
    wanted = node.ints("output_shape")
    # Some exporters include the batch and the channels, which ONNX Runtime accepts.
    if wanted:
        wanted = wanted[2:] if len(wanted) == x.ndim else node.ints("output_shape", rank)

    slides = []
    for axis, slide in enumerate(window.given_slides(node, rank)):
        extent = x.shape[2 + axis]
        whole = (extent - 1) * slide.stride + window.span(kernel[axis], slide) + extra[axis]
        cut = slide
        if wanted:
            cut = window.with_padding(node, slide, whole - wanted[axis])
        elif window.auto_pad(node).startswith("SAME"):
            cut = window.with_padding(node, slide, whole - extent * slide.stride)
        slides.append(cut._replace(after=cut.after - extra[axis]))
    return library.conv_transpose(x, weights, bias, conv_options(node, slides))


def _col2im(node: Node, columns: Tensor, *_shapes: Tensor) -> Tensor:
    rank = max(len(node.ints("image_shape")), 1)
    image, block = (
        window.positive_ints(node, f"{name}_shape", rank) for name in ("image", "block")
    )
    return library.col2im(columns, image, block, window.bound(window.given_slides(node, rank)))


CONVERTERS: dict[str, Converter] = {
    "Col2Im": _col2im,
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
}
