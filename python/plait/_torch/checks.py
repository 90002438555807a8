"""Makes a run fail where PyTorch would raise an error because of a tensor's values.

ONNX has no assertion, and what no output needs is dropped. So each condition becomes a subscript,
which Plait checks, and an output is made to depend on what is written there.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from onnxscript import ir
from torch import Tensor

from plait._errors import UnsupportedError

_GATHERS = ("Gather", "GatherElements", "GatherND")
# These may leave elements of their first operand uncomputed.
_NARROWING = (*_GATHERS, "Slice", "Split", "SplitToSequence", "Pad", "Trilu")
_VIEWS = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")
_OF_SHAPES = ("Shape", "Size")
# These store what they make of their operands, however little of their result is needed.
_STORING = (
    *("Attention", "GRU", "LayerNormalization", "LSTM", "RNN", "Softmax"),
    *("ScatterElements", "ScatterND"),
)

# One for each function that is being traced, which only one thread does at a time.
_collectors: list[dict[str, Tensor]] = []


def require(holds: Tensor, fault: str) -> None:
    """A run fails unless every element is true. Its message has `fault`."""
    found, everywhere = _collectors[-1], holds.all()
    found[fault] = found[fault] & everywhere if fault in found else everywhere


@contextmanager
def collecting() -> Iterator[dict[str, Tensor]]:
    """Gains a flag for each fault, which is true if a run is free of it."""
    _collectors.append({})
    try:
        yield _collectors[-1]
    finally:
        _collectors.pop()


def enforce(graph: ir.Graph, flags: Mapping[str, ir.Value]) -> None:
    """The first output that has elements passes through a check of each flag."""
    checks = dict(flags)
    for node in _partly_read(graph, [*graph.outputs, *flags.values()]):
        checks[f"the indices of {node.outputs[0].name}"] = _is_in_range(graph, node)
    if not checks:
        return
    shapes = [tuple(value.shape or ()) for value in graph.outputs]
    index = next((index for index, shape in enumerate(shapes) if 0 not in shape), None)
    if index is None:
        raise UnsupportedError("it checks values, but gives only empty tensors")
    add, original = partial(_add, graph), graph.outputs[index]
    one = passed = add("Constant", value=ir.tensor(np.array([1])))
    for fault, holds in checks.items():
        # A failed run names its kernel, and a scatter is never fused into another.
        position = add("Where", holds, np.array([0]), one)
        passed = add("ScatterElements", passed, position, one, reduction="mul")
        passed.name = fault
    passed = add("Cast", add("Squeeze", passed), to=ir.DataType.BOOL)
    # Under `integer_io`, an output must come straight from its integers.
    last = _dequantizing(original)
    result = last[0].inputs[0] if last else original
    result = add("Where", passed, result, add("CastLike", np.array(0), result))
    for node in last:
        result = add(node.op_type, result, *node.inputs[1:], **node.attributes)
    result.dtype, result.shape = original.dtype, original.shape
    graph.outputs[index] = result


def _dequantizing(value: ir.Value) -> list[ir.Node]:
    """The node that dequantizes it and the views after that, or none if it is made otherwise."""
    nodes: list[ir.Node] = []
    while (node := value.producer()) is not None:
        nodes.insert(0, node)
        if node.op_type == "DequantizeLinear":
            return nodes
        if node.op_type not in _VIEWS:
            break
        value = node.inputs[0]
    return []


def _add(graph: ir.Graph, operator: str, *operands: Any, **attributes: Any) -> ir.Value:
    inputs = [
        _add(graph, "Constant", value=ir.tensor(x)) if isinstance(x, np.ndarray) else x
        for x in operands
    ]
    graph.append(node := ir.node(operator, inputs, attributes))
    return node.outputs[0]


def _partly_read(graph: ir.Graph, results: Sequence[ir.Value]) -> list[ir.Node]:
    """Gathers at positions from data, of which a run might not read all, and so not check all."""
    from_data, whole, needed = {*graph.inputs}, {*results}, {*results}
    for node in graph:
        if node.op_type not in _OF_SHAPES and not from_data.isdisjoint(node.inputs):
            from_data.update(node.outputs)
    found = []
    for node in reversed(graph):
        if needed.isdisjoint(node.outputs):
            continue
        needed.update(node.inputs)
        is_whole = node.op_type in _STORING or not whole.isdisjoint(node.outputs)
        if not is_whole and node.op_type in _GATHERS and node.inputs[1] in from_data:
            found.append(node)
        elif is_whole and node.op_type not in _OF_SHAPES:
            whole.update(node.inputs[1:] if node.op_type in _NARROWING else node.inputs)
    return found


def _is_in_range(graph: ir.Graph, gather: ir.Node) -> ir.Value:
    add = partial(_add, graph)
    shape, at = add("Shape", gather.inputs[0]), add("Cast", gather.inputs[1], to=ir.DataType.INT64)
    if gather.op_type == "GatherND":
        first = np.array([gather.attributes.get_int("batch_dims", 0)])
        lengths = add("Slice", shape, first, add("Add", first, add("Shape", at, start=-1)))
    else:
        lengths = add("Gather", shape, np.array(gather.attributes.get_int("axis", 0)))
    holds = add("And", add("Less", at, lengths), add("GreaterOrEqual", at, add("Neg", lengths)))
    return add("ReduceMin", holds, keepdims=0)
