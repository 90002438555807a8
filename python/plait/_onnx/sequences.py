"""Sequences of tensors, whose lengths must be known when compiling."""

from itertools import accumulate

import numpy as np

from plait import _ops as ops
from plait._errors import InvalidTypeError, InvalidValueError
from plait._internal import constant_value
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node
from plait._onnx.value import Items
from plait._tensor import Tensor

_MAX_LENGTH = 1 << 16


def _items(first: Tensor | Items, *tensors: Tensor) -> Items:
    """`first` gives only the dtype."""
    for tensor in tensors:
        if tensor.dtype != first.dtype:
            raise InvalidTypeError(f"received {tensor.dtype} and {first.dtype}, expected one dtype")
    return Items(tensors, first.dtype)


def _position(node: Node, items: Items, *, may_be_end: bool = False) -> int:
    """The default is the last that can be."""
    count = len(items.tensors)
    (position,) = node.ints("position", 1, count if may_be_end else -1)
    if not -count <= position < count + may_be_end:
        raise InvalidValueError(f"'position' is {position}; expected one among {count} tensors")
    return position + count * (position < 0)


def _at(node: Node, items: Items, position: Tensor) -> Tensor:
    if constant_value(position) is None and len({x.shape for x in items.tensors}) == 1:
        return ops.take(ops.stack(items.tensors), ops.reshape(position, ()), 0)
    return items.tensors[_position(node, items)]


def _insert(node: Node, items: Items, tensor: Tensor, _at: Tensor | None = None) -> Items:
    at = _position(node, items, may_be_end=True)
    return _items(items, *items.tensors[:at], tensor, *items.tensors[at:])


def _erase(node: Node, items: Items, _at: Tensor | None = None) -> Items:
    at = _position(node, items)
    return _items(items, *items.tensors[:at], *items.tensors[at + 1 :])


def _split(node: Node, x: Tensor, split: Tensor | None = None) -> Items:
    axis, is_one_size = node.axis(x.ndim), split is None or split.ndim == 0
    extent, sizes = x.shape[axis], [1] if split is None else node.ints("split")
    # The specification ignores `keepdims` beside a `split`, but PyTorch's unbind relies on it.
    keeps_axis = node.attribute("keepdims") or not is_one_size or sizes != [1]
    if is_one_size and sizes[0] > 0:
        whole, rest = divmod(extent, sizes[0])
        if whole > _MAX_LENGTH:
            raise InvalidValueError(f"it makes {whole} tensors; expected at most {_MAX_LENGTH}")
        sizes = sizes * whole + [rest] * (rest > 0)
    if sum(sizes) != extent or min(sizes, default=0) < 0:
        raise InvalidValueError(f"the parts are {sizes}; expected ones that add up to {extent}")
    parts = ops.split(x, list(accumulate(sizes[:-1])), axis)[: len(sizes)]
    return _items(x, *(part if keeps_axis else ops.squeeze(part, axis) for part in parts))


def _concat(node: Node, items: Items) -> Tensor:
    join = ops.stack if node.choice("new_axis", [0, 1]) else ops.concatenate
    return join(items.tensors, node.attribute("axis"))


def _map(node: Node, *inputs: Tensor | Items) -> list[Items]:
    lengths = {len(x.tensors) for x in inputs if isinstance(x, Items)}
    if len(lengths) > 1 or 0 in lengths:
        raise InvalidValueError(
            f"its sequences have lengths {sorted(lengths)}; expected one above 0"
        )
    rows = [
        node.run("body", [x.tensors[i] if isinstance(x, Items) else x for x in inputs])
        for i in range(lengths.pop())
    ]
    return [_items(column[0], *column) for column in zip(*rows, strict=True)]


def _empty(node: Node) -> Items:
    dtype = dtype_of(node.attribute("dtype", 1), "its result")
    return Items((), dtype)


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": _concat,
    "SequenceAt": _at,
    "SequenceConstruct": lambda _node, *tensors: _items(tensors[0], *tensors),
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda _node, items: ops.constant(np.int64(len(items.tensors))),
    "SequenceMap": _map,
    "SplitToSequence": _split,
}
