"""An operator of several steps takes them in float32, so that float16 is rounded only once."""

import numpy as np

from plait._onnx.node import Converter, Node
from plait._tensor import Tensor


def widen(x: Tensor) -> Tensor:
    return x.astype(np.float32) if x.dtype == np.float16 else x


def rounding_once(converter: Converter) -> Converter:
    """For an operator whose one result has the type of its first input."""

    def convert(node: Node, *inputs: Tensor | None) -> Tensor:
        result = converter(node, *(None if x is None else widen(x) for x in inputs))
        assert isinstance(result, Tensor)
        first = inputs[0]
        return result if first is None else result.astype(first.dtype)

    return convert
