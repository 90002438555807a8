"""Operators that combine the elements along some axes."""

import math
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from plait import _ops as ops
from plait._dim import Length
from plait._dtypes import is_float
from plait._onnx.node import Converter, Node, plain
from plait._ops import library
from plait._tensor import Tensor

# Of a tensor, the axes, and whether to keep them.
_Reduce: TypeAlias = Callable[[Tensor, list[int], bool], Tensor]


def _reduction(function: _Reduce) -> Converter:
    def convert(node: Node, x: Tensor, _axes: Tensor | None = None) -> Tensor:
        every_axis = [] if node.attribute("noop_with_empty_axes") else list(range(x.ndim))
        return function(x, node.axes(x.ndim) or every_axis, bool(node.attribute("keepdims")))

    return convert


def _in_floats(function: _Reduce) -> _Reduce:
    """Only the result is truncated to an integer."""

    def reduce(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
        real = x if is_float(x.dtype) else x.astype(np.float64)
        return function(real, axes, keepdims).astype(x.dtype)

    return reduce


def _mean(x: Tensor, axes: list[int], keepdims: bool) -> Tensor:
    """ONNX leaves the mean of nothing open, and ONNX Runtime gives 0."""
    function = library.mean_or_zero if is_float(x.dtype) else library.truncated_mean
    return function(x, axes, keepdims)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    if x.size == 0:
        return x
    return library.one_hot(ops.argmax(x, axis), x.shape[axis], axis).astype(x.dtype)


def _arg_reduction(function: Callable[..., Tensor]) -> Converter:
    def convert(node: Node, x: Tensor) -> Tensor:
        axis, keepdims = node.axis(x.ndim), bool(node.attribute("keepdims"))
        if node.attribute("select_last_index"):
            last: Length = x.shape[axis] - 1
            return ops.subtract(last, function(ops.flip(x, axis), axis, keepdims=keepdims))
        return function(x, axis, keepdims=keepdims)

    return convert


def _global_pool(function: _Reduce) -> Converter:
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
    "Det": plain(library.determinant),
    "GlobalAveragePool": _global_pool(library.mean),
    "GlobalMaxPool": _global_pool(library.max),
    "Hardmax": _softmax(_hardmax),
    "LogSoftmax": _softmax(ops.log_softmax),
    "ReduceL1": _reduction(lambda x, *over: library.norm(x, 1, *over)),
    "ReduceL2": _reduction(_in_floats(lambda x, *over: library.norm(x, 2, *over))),
    "ReduceLogSum": _reduction(_in_floats(lambda x, *over: ops.log(library.sum(x, *over)))),
    "ReduceLogSumExp": _reduction(_in_floats(library.log_sum_exp)),
    "ReduceMax": _reduction(library.greatest),
    "ReduceMean": _reduction(_mean),
    "ReduceMin": _reduction(library.least),
    "ReduceProd": _reduction(library.prod),
    "ReduceSum": _reduction(library.sum),
    "ReduceSumSquare": _reduction(lambda x, *over: library.sum(x * x, *over)),
    "Softmax": _softmax(ops.softmax),
}
