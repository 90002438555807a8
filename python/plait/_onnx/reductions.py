"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable

from plait import ops
from plait._onnx.node import Converter, Node
from plait._tensor import Tensor


def _reduction(function: Callable[[Tensor, list[int], bool], Tensor]) -> Converter:
    def convert(node: Node, x: Tensor, _axes: Tensor | None = None) -> Tensor:
        every_axis = [] if node.attribute("noop_with_empty_axes") else list(range(x.ndim))
        return function(x, node.axes(x.ndim) or every_axis, bool(node.attribute("keepdims")))

    return convert


def _arg_reduction(function: Callable[[Tensor, int, bool], Tensor]) -> Converter:
    def convert(node: Node, x: Tensor) -> Tensor:
        axis, keepdims = node.axis(x.ndim), bool(node.attribute("keepdims"))
        if node.attribute("select_last_index"):
            return ops.subtract(x.shape[axis] - 1, function(ops.flip(x, axis), axis, keepdims))
        return function(x, axis, keepdims)

    return convert


def _global_pool(function: Callable[[Tensor, list[int], bool], Tensor]) -> Converter:
    return lambda _node, x: function(x, list(range(2, x.ndim)), True)


def _softmax(function: Callable[[Tensor, int], Tensor]) -> Converter:
    def convert(node: Node, x: Tensor) -> Tensor:
        axis = node.axis(x.ndim)
        if node.opset >= 13 or axis == x.ndim - 1:
            return function(x, axis)
        # Earlier opsets normalize over `axis` and every axis after it.
        rows = ops.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:])))
        return ops.reshape(function(rows, axis), x.shape)

    return convert


CONVERTERS: dict[str, Converter] = {
    "ArgMax": _arg_reduction(ops.argmax),
    "ArgMin": _arg_reduction(ops.argmin),
    "GlobalAveragePool": _global_pool(ops.mean),
    "GlobalMaxPool": _global_pool(ops.max),
    "LogSoftmax": _softmax(ops.log_softmax),
    "ReduceL1": _reduction(lambda x, axes, keep: ops.sum(ops.abs(x), axes, keep)),
    "ReduceL2": _reduction(lambda x, axes, keep: ops.sqrt(ops.sum(x * x, axes, keep))),
    "ReduceLogSum": _reduction(lambda x, axes, keep: ops.log(ops.sum(x, axes, keep))),
    "ReduceMax": _reduction(ops.max),
    "ReduceMean": _reduction(ops.mean),
    "ReduceMin": _reduction(ops.min),
    "ReduceProd": _reduction(ops.prod),
    "ReduceSum": _reduction(ops.sum),
    "ReduceSumSquare": _reduction(lambda x, axes, keep: ops.sum(x * x, axes, keep)),
    "Softmax": _softmax(ops.softmax),
}
