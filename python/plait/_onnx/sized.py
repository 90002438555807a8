"""Operators whose results have a length that their data decides."""

import numpy as np

from plait import _ops as ops
from plait._errors import InvalidValueError
from plait._internal import constant_value, folded
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._tensor import Tensor


def _non_zero(node: Node, x: Tensor) -> Tensor:
    values = constant_value(x)
    if values is None:
        return library.nonzero(x, node.name)
    return ops.constant(np.argwhere(values).T.astype(np.int64))


def _compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    kept = _non_zero(node, condition.reshape(condition.size))[0]
    if node.attribute("axis") is None:
        return ops.take(x, folded(kept))
    return ops.take(x, folded(kept), node.axis(x.ndim))


def _unique(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    axis = None if node.attribute("axis") is None else node.axis(x.ndim)
    return library.unique(x, axis, bool(node.attribute("sorted")), node.name)


def _scalar(x: Tensor | None) -> Tensor | None:
    if x is None or x.size == 0:
        return None
    if x.size != 1:
        raise InvalidValueError(f"{x.name!r} has shape {x.shape}; expected one value")
    return x.reshape(())


def _non_max_suppression(
    node: Node, boxes: Tensor, scores: Tensor, *others: Tensor | None
) -> Tensor:
    limit, overlap, least_score = map(_scalar, [*others, None, None, None][:3])
    limit = ops.constant(np.int64(0)) if limit is None else limit
    overlap = ops.constant(np.zeros((), boxes.dtype)) if overlap is None else overlap
    most = constant_value(limit)
    options = library.Suppression(
        overlap,
        least_score,
        limit,
        2**63 - 1 if most is None else int(most),
        bool(node.choice("center_point_box", [0, 1])),
    )
    return library.non_max_suppression(boxes, scores, options, node.name)


CONVERTERS: dict[str, Converter] = {
    "Compress": _compress,
    "NonMaxSuppression": _non_max_suppression,
    "NonZero": _non_zero,
    "Unique": _unique,
}
