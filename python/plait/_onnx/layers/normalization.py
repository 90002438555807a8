"""Normalization."""

import math

import onnx

from plait import _ops as ops
from plait._errors import UnsupportedError
from plait._onnx.layers.operands import require_floats, require_least_rank, require_shape
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor

_STASH_TYPES = {onnx.TensorProto.FLOAT: "float32", onnx.TensorProto.DOUBLE: "float64"}


def layer_statistics(x: Tensor, axis: int, epsilon: float) -> list[Tensor]:
    """The optional outputs of a layer normalization: the mean, and 1 over the deviation."""
    axes = range(axis % x.ndim, x.ndim)
    return [x.mean(axes, keepdims=True), ops.rsqrt(ops.var(x, axes, keepdims=True) + epsilon)]


def _stash_type(node: Node) -> str:
    return _STASH_TYPES[node.choice("stash_type", list(_STASH_TYPES))]


def _stashed(node: Node, x: Tensor) -> Tensor:
    """As in ONNX Runtime, `stash_type` never lowers the precision."""
    require_floats(x)
    return x.astype("float64") if _stash_type(node) == "float64" else x


def _batch_norm(node: Node, x: Tensor, *parameters: Tensor) -> list[Tensor]:
    is_training, momentum = node.choice("training_mode", [0, 1]), node.attribute("momentum")
    if node.output_count > 1 and not is_training:
        raise UnsupportedError(
            "it has the outputs of training; expected only the result, or training_mode=1"
        )
    require_least_rank(x, 1)
    data, operands = x, [parameter.astype(x.dtype) for parameter in parameters]
    if x.ndim == 1 or not node.attribute("spatial", 1):
        # Each element of a sample is a channel.
        data = ops.reshape(data, (x.shape[0], math.prod(x.shape[1:])))
        operands = [ops.reshape(operand, -1) for operand in operands]

    running = []
    if is_training:
        others = [0, *range(2, data.ndim)]
        batch = [data.mean(others), ops.var(data, others)]
        operands = [*operands[:2], *batch]
        for old, new in zip(parameters[2:], batch, strict=True):
            require_shape(old, new.shape)
            blend = old.astype(new.dtype) * momentum + new * (1 - momentum)
            running.append(blend.astype(old.dtype))
    y = ops.batch_norm(data, *operands, epsilon=node.attribute("epsilon"))
    return [ops.reshape(y, x.shape), *running]


def _layer_norm(node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None) -> list[Tensor]:
    axis, epsilon, data = node.axis(x.ndim), node.attribute("epsilon"), _stashed(node, x)
    factor, shift = (None if p is None else p.astype(data.dtype) for p in (scale, bias))
    y = ops.layer_norm(data, factor, shift, axis=axis, epsilon=epsilon).astype(x.dtype)
    if node.output_count == 1:
        return [y]
    return [y, *(m.astype(_stash_type(node)) for m in layer_statistics(data, axis, epsilon))]


def _rms_norm(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    data, epsilon = _stashed(node, x), node.attribute("epsilon")
    y = ops.rms_norm(data, scale.astype(data.dtype), axis=node.axis(x.ndim), epsilon=epsilon)
    return y.astype(scale.dtype)


def _group_norm(node: Node, x: Tensor, *parameters: Tensor) -> Tensor:
    require_least_rank(x, 2)
    data, groups = _stashed(node, x), node.attribute("num_groups")
    scale, bias = (parameter.astype(data.dtype) for parameter in parameters)
    require_shape(scale, [groups if node.opset < 21 else x.shape[1]])
    return library.group_norm(data, groups, scale, bias, node.attribute("epsilon")).astype(x.dtype)


def _mean_variance_norm(node: Node, x: Tensor) -> Tensor:
    return library.standardize(x, node.axes(x.ndim) or None, node.attribute("epsilon", 1e-9))


def _local_response_norm(node: Node, x: Tensor) -> Tensor:
    return library.local_response_norm(x, *map(node.attribute, ("size", "alpha", "beta", "bias")))


CONVERTERS: dict[str, Converter] = {
    "BatchNormalization": _batch_norm,
    "GroupNormalization": _group_norm,
    "InstanceNormalization": lambda node, x, scale, bias: library.instance_norm(
        x, scale, bias, node.attribute("epsilon")
    ),
    "LRN": _local_response_norm,
    "LayerNormalization": _layer_norm,
    "LpNormalization": lambda node, x: library.lp_normalize(
        x, node.choice("p", [2, 1]), node.axis(x.ndim)
    ),
    "MeanVarianceNormalization": _mean_variance_norm,
    "RMSNormalization": _rms_norm,
    "SimplifiedLayerNormalization": _rms_norm,
}
