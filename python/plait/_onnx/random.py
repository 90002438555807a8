"""Operators that draw random values."""

import zlib
from collections.abc import Callable

from plait._dtypes import is_half
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _stream(node: Node) -> library.RandomStream:
    """A node that has a seed of its own draws the same sequence whatever `seed=` is."""
    seed = node.attribute("seed")
    label = node.name if seed is None else repr(seed)
    return library.RandomStream(zlib.crc32(label.encode()) + (node.repetition << 32), seed is None)


def _drawing(function: Callable[..., Tensor], *parameters: str) -> Converter:
    def convert(node: Node, like: Tensor | None = None) -> Tensor:
        element = node.attribute("dtype")
        dtype = (
            like.dtype if like is not None and element is None else dtype_of(element, "its result")
        )
        shape = node.ints("shape") if like is None else like.shape
        return function(shape, dtype.name, *map(node.attribute, parameters), _stream(node))

    return convert


def _bernoulli(node: Node, chances: Tensor) -> Tensor:
    """The body that ONNX gives this function has its comparison the wrong way round."""
    element = node.attribute("dtype")
    dtype = chances.dtype if element is None else dtype_of(element, "its result")
    wide = chances.astype("float32") if is_half(chances.dtype) else chances
    drawn = library.random_uniform(wide.shape, wide.dtype.name, 0, 1, _stream(node))
    return (drawn < wide).astype(dtype)


def _multinomial(node: Node, logits: Tensor) -> Tensor:
    choices = library.random_choices(logits, node.attribute("sample_size"), _stream(node))
    return choices.astype(dtype_of(node.attribute("dtype"), "its result"))


_normal = _drawing(library.random_normal, "mean", "scale")
_uniform = _drawing(library.random_uniform, "low", "high")

CONVERTERS: dict[str, Converter] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "RandomNormal": _normal,
    "RandomNormalLike": _normal,
    "RandomUniform": _uniform,
    "RandomUniformLike": _uniform,
}
