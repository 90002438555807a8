"""Operators that read or write at positions that a tensor holds."""

from collections.abc import Sequence

import numpy as np

from plait import _core
from plait import _ops as ops
from plait._dim import is_fixed
from plait._errors import InvalidTypeError, InvalidValueError
from plait._internal import constant_value, folded
from plait._onnx.boxes import as_box, replace_box
from plait._onnx.node import Converter, Node
from plait._ops import library
from plait._subscripts import every_position, gather, subscripts
from plait._tensor import Tensor, TensorLike

_COMBINERS = {"none": None, "add": "sum", "mul": "prod", "min": "min", "max": "max"}
_COMBINERS_OF_BOOL = _COMBINERS | {"add": "max", "mul": "min"}


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    # Indices that come from shape arithmetic are checked now, and a single one is a view.
    return ops.take(x, folded(indices), node.axis(x.ndim))


def _elements(node: Node, x: Tensor, indices: Tensor) -> list[TensorLike]:
    """Each index replaces one coordinate of its own position."""
    axis = node.axis(x.ndim)
    # A run checks the free lengths, with the subscripts.
    if indices.ndim != x.ndim or any(
        other != axis and is_fixed(taken, length) and taken > length
        for other, (taken, length) in enumerate(zip(indices.shape, x.shape, strict=True))
    ):
        raise InvalidValueError(
            f"received indices of shape {indices.shape}, "
            f"expected them to fit {x.shape} on every axis but {axis}"
        )
    at = every_position(indices.shape)
    at[axis] = indices
    return at


def _coordinates(indices: Tensor) -> list[TensorLike]:
    return [indices[..., axis] for axis in range(indices.shape[-1])]


def _gather_nd(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    batch = node.attribute("batch_dims", 0)
    if not (
        0 <= batch < indices.ndim
        and 1 <= indices.shape[-1] <= x.ndim - batch
        and (indices.shape[:batch] == x.shape[:batch] or not is_fixed(*x.shape, *indices.shape))
    ):
        raise InvalidValueError(
            f"received indices of shape {indices.shape}, "
            f"expected coordinates in {x.shape} after {batch} batch axes"
        )
    return gather(x, every_position(indices.shape[:-1])[:batch] + _coordinates(indices))


def _reduction(node: Node) -> str:
    """Opset 16 brought add and mul, 18 min and max, and 29 the mean."""
    count = 3 if node.opset < 18 else 5 if node.opset < 29 else 6
    name: str = node.choice("reduction", [*_COMBINERS, "mean"][:count])
    return name


def _scatter(
    x: Tensor, at: Sequence[TensorLike], updates: Tensor, reduction: str = "none"
) -> Tensor:
    if reduction == "mean":
        return library.scatter_mean(x, subscripts(at), updates)
    name = (_COMBINERS_OF_BOOL if x.dtype == np.bool_ else _COMBINERS)[reduction]
    combine = None if name is None else _core.Reducer.__members__[name]
    return library.scatter_at(x, subscripts(at), updates, combine)


def _scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(x, _elements(node, x, indices), updates, _reduction(node))


def _check_updates(x: Tensor, updates: Tensor, fit: bool, expected: str) -> None:
    if updates.dtype != x.dtype:
        raise InvalidTypeError(f"received updates of {updates.dtype}, expected {x.dtype}")
    if not fit:
        raise InvalidValueError(f"received updates {updates.shape}, expected {expected}")


def _scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if indices.ndim == 0 or indices.shape[-1] > x.ndim or indices.dtype.kind != "i":
        raise InvalidValueError(
            f"received indices of {indices.dtype} and shape {indices.shape}, "
            f"expected coordinates in {x.shape}"
        )
    points, depth, reduction = indices.shape[:-1], indices.shape[-1], _reduction(node)
    shape = points + x.shape[depth:]
    _check_updates(
        x, updates, updates.shape == shape or not is_fixed(*shape, *updates.shape), str(shape)
    )
    if depth == 0:
        return _scatter(x[None], [np.zeros(points, np.int64)], updates, reduction)[0]
    known = constant_value(indices)
    if known is None:
        return _scatter(x, _coordinates(indices), updates, reduction)
    # This is how PyTorch exports an assignment to a slice.
    if (
        reduction == "none"
        and is_fixed(*x.shape)
        and (box := as_box(known.reshape(-1, depth), x.shape))
    ):
        return replace_box(x, box, updates)
    return _scatter(x, [known[..., axis] for axis in range(depth)], updates, reduction)


def _tensor_scatter(node: Node, x: Tensor, updates: Tensor, starts: Tensor | None = None) -> Tensor:
    axis = node.axis(x.ndim)
    if axis == 0:
        raise InvalidValueError("received axis 0, expected one after the batch's")
    capacity, is_circular = x.shape[axis], node.choice("mode", ["linear", "circular"]) != "linear"
    length = min(updates.shape[axis], capacity) if updates.ndim == x.ndim else capacity
    fit = updates.shape == (*x.shape[:axis], length, *x.shape[axis + 1 :])
    _check_updates(x, updates, fit, f"{x.shape}, or less along axis {axis}")
    if starts is None:
        return ops.strided_set(x, updates, [0] * x.ndim)
    if starts.shape != x.shape[:1]:
        raise InvalidValueError(f"received write_indices {starts.shape}, expected {x.shape[:1]}")
    *prefix, steps = every_position(updates.shape[: axis + 1])
    first = ops.reshape(starts, (x.shape[0], *[1] * axis))
    if is_circular:
        return _scatter(x, [*prefix, (first % capacity + steps) % capacity], updates)
    # A negative start must fail the check, and not count from the end.
    first = ops.where(first < 0, capacity, ops.minimum(first, capacity))
    return _scatter(x, [*prefix, first + steps], updates)


def _reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time = node.choice("time_axis", [0, 1])
    node.choice("batch_axis", [1 - time])
    return library.reverse_sequences(x, lengths, time)


CONVERTERS: dict[str, Converter] = {
    "Gather": _gather,
    "GatherElements": lambda node, x, indices: gather(x, _elements(node, x, indices)),
    "GatherND": _gather_nd,
    "ReverseSequence": _reverse_sequence,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TensorScatter": _tensor_scatter,
}
