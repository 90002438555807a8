"""Operators whose results depend on the order of the elements along an axis."""

from collections.abc import Callable

from plait import _ops as ops
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _running(function: Callable[[Tensor, int, library.RunningOptions], Tensor]) -> Converter:
    def convert(node: Node, x: Tensor, _axis: Tensor) -> Tensor:
        flags = (bool(node.attribute(name)) for name in ("exclusive", "reverse"))
        return function(x, node.ints("axis", 1)[0], library.RunningOptions(*flags))

    return convert


def _top_k(node: Node, x: Tensor, _k: Tensor | None = None) -> tuple[Tensor, Tensor]:
    node.ignore("sorted")  # Sorted is one of the orders that 0 allows.
    axis = node.axis(x.ndim)
    (count,) = node.lengths("k" if node.opset < 10 else "K", 1, most=x.shape[axis])
    return ops.top_k(x, count, axis, largest=node.attribute("largest", 1))


CONVERTERS: dict[str, Converter] = {
    "CumProd": _running(library.cumprod),
    "CumSum": _running(library.cumsum),
    "TopK": _top_k,
}
