"""Writes a subgraph as ONNX, for a vendor's compiler.

Those compilers match spellings rather than meanings, so each operation is spelled as PyTorch's
exporter would: Relu for a clamp at zero, GlobalAveragePool for an image's mean, and so on.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from plait import _core

if TYPE_CHECKING:
    _Operation: TypeAlias = _core.subgraph.Operation

# The oldest in which Clip, Pad and Resize have today's operands.
_OPSET = 11


def write_onnx(subgraph: _core.subgraph.Subgraph) -> bytes:
    """A channels-first float subgraph, with the ports input0, input1... and output0, output1..."""
    writer = _Writer(subgraph)
    for operation in subgraph.operations:
        writer.write(operation)
    graph = helper.make_graph(
        writer.nodes,
        "subgraph",
        [writer.describe(value) for value in subgraph.inputs],
        [writer.describe(value) for value in subgraph.outputs],
        writer.constants,
    )
    model = helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="plait"
    )
    return bytes(model.SerializeToString())


class _Writer:
    def __init__(self, subgraph: _core.subgraph.Subgraph) -> None:
        self.values = subgraph.values
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = {value: f"input{i}" for i, value in enumerate(subgraph.inputs)}
        self._names |= {value: f"output{i}" for i, value in enumerate(subgraph.outputs)}

    def write(self, operation: _Operation) -> None:
        result = _SPELLINGS[operation.kind.name](self, operation)
        low, high = operation.low, operation.high
        if (low, high) == (0, math.inf):
            self.node("Relu", result)
        elif (low, high) != (-math.inf, math.inf) or operation.kind.name == "clamp":
            limit = float(np.finfo(np.float32).max)
            self.node("Clip", result, *map(self.constant, (max(low, -limit), min(high, limit))))
        # Vendors' tools cut a graph by the names of nodes, so a node is named for its result.
        last = self.nodes[-1]
        last.name = last.output[0] = self._names.setdefault(operation.output, last.name)

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, data: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(data, dtype), name))
        return name

    def integers(self, data: ArrayLike) -> str:
        return self.constant(data, np.int64)

    def name(self, value: int) -> str:
        if value not in self._names:
            data = self.values[value].data
            assert data is not None, "producers come first"
            self._names[value] = self.constant(data)
        return self._names[value]

    def operands(self, operation: _Operation) -> list[str]:
        return [self.name(value) for value in operation.inputs]

    def shapes(self, operation: _Operation) -> tuple[list[int], list[int]]:
        """Of the first operand, and of the result."""
        return self.values[operation.inputs[0]].shape, self.values[operation.output].shape

    def describe(self, value: int) -> onnx.ValueInfoProto:
        shape = self.values[value].shape
        return helper.make_tensor_value_info(self.name(value), onnx.TensorProto.FLOAT, shape)


def _window(writer: _Writer, operation: _Operation) -> dict[str, list[int]]:
    """Of the paddings that give this result, the symmetric one if there is one, or the least."""
    source, result = writer.shapes(operation)
    after = []
    for axis, before in enumerate(operation.before):
        stride = operation.stride[axis]
        span = (operation.kernel[axis] - 1) * operation.dilation[axis] + 1
        least = (result[2 + axis] - 1) * stride + span - before - source[2 + axis]
        after.append(before if least <= before < least + stride else max(least, 0))
    window = {"kernel_shape": operation.kernel, "strides": operation.stride}
    if max(operation.dilation) > 1 or operation.kind.name == "conv":
        window["dilations"] = operation.dilation
    return window | {"pads": operation.before + after}


def _conv(writer: _Writer, operation: _Operation) -> str:
    window = _window(writer, operation)
    return writer.node("Conv", *writer.operands(operation), group=operation.groups, **window)


def _max_pool(writer: _Writer, operation: _Operation) -> str:
    return writer.node("MaxPool", *writer.operands(operation), **_window(writer, operation))


def _average_pool(writer: _Writer, operation: _Operation) -> str:
    window = _window(writer, operation)
    assert "dilations" not in window, "this opset has none, so a runtime must refuse them"
    if operation.kernel == writer.shapes(operation)[0][2:] and not any(window["pads"]):
        return writer.node("GlobalAveragePool", *writer.operands(operation))
    return writer.node("AveragePool", *writer.operands(operation), **window)


def _mean(writer: _Writer, operation: _Operation) -> str:
    source, result = writer.shapes(operation)
    if result == [*source[:2], 1, 1]:
        return writer.node("GlobalAveragePool", *writer.operands(operation))
    return writer.node("ReduceMean", *writer.operands(operation), axes=operation.axes, keepdims=1)


def _softmax(writer: _Writer, operation: _Operation) -> str:
    (x,), (axis,) = writer.operands(operation), operation.axes
    shape, _ = writer.shapes(operation)
    if operation.parameter != 1:
        x = writer.node("Mul", x, writer.constant(operation.parameter))
    # In this opset Softmax spans `axis` and every axis after it.
    if math.prod(shape[axis + 1 :]) == 1:
        return writer.node("Softmax", x, axis=axis)
    swap = list(range(len(shape)))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    x = writer.node("Softmax", writer.node("Transpose", x, perm=swap), axis=len(shape) - 1)
    return writer.node("Transpose", x, perm=swap)


def _prelu(writer: _Writer, operation: _Operation) -> str:
    x, slope = writer.name(operation.inputs[0]), writer.values[operation.inputs[1]].data
    assert slope is not None
    if np.all(slope == slope.flat[0]):
        return writer.node("LeakyRelu", x, alpha=float(slope.flat[0]))
    return writer.node("PRelu", x, writer.constant(slope[0] if len(slope) == 1 else slope))


def _reshape(writer: _Writer, operation: _Operation) -> str:
    source, result = writer.shapes(operation)
    if result == [source[0], math.prod(source[1:])]:
        return writer.node("Flatten", *writer.operands(operation), axis=1)
    return writer.node("Reshape", *writer.operands(operation), writer.integers(result))


def _pad(writer: _Writer, operation: _Operation) -> str:
    widths = writer.integers(operation.before + operation.after)
    fill = writer.constant(operation.parameter)
    return writer.node("Pad", *writer.operands(operation), widths, fill, mode="constant")


def _slice(writer: _Writer, operation: _Operation) -> str:
    """A node for each axis that is cut."""
    (x,), (source, result) = writer.operands(operation), writer.shapes(operation)
    for axis in [axis for axis, extent in enumerate(result) if extent != source[axis]] or [0]:
        start = operation.before[axis]
        bounds = [start], [start + result[axis]], [axis], [1]
        x = writer.node("Slice", x, *map(writer.integers, bounds))
    return x


def _upsample(writer: _Writer, operation: _Operation) -> str:
    return writer.node(
        "Resize",
        *writer.operands(operation),
        writer.constant([]),
        writer.constant([1, 1, *operation.stride]),
        mode="nearest",
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    )


_Spelling: TypeAlias = Callable[[_Writer, "_Operation"], str]


def _plain(op_type: str, **attributes: int) -> _Spelling:
    return lambda writer, operation: writer.node(op_type, *writer.operands(operation), **attributes)


# Each adds an operation's nodes, but for its clamp, and names the result.
_SPELLINGS: dict[str, _Spelling] = {
    "conv": _conv,
    "dense": _plain("Gemm", transB=1),
    "matmul": _plain("MatMul"),
    "max_pool": _max_pool,
    "average_pool": _average_pool,
    "mean": _mean,
    "softmax": _softmax,
    "add": _plain("Add"),
    "subtract": _plain("Sub"),
    "multiply": _plain("Mul"),
    "divide": _plain("Div"),
    "maximum": _plain("Max"),
    "minimum": _plain("Min"),
    "prelu": _prelu,
    "clamp": lambda writer, op: writer.name(op.inputs[0]),
    "sigmoid": _plain("Sigmoid"),
    "tanh": _plain("Tanh"),
    "exp": _plain("Exp"),
    "reshape": _reshape,
    "transpose": lambda writer, op: writer.node("Transpose", *writer.operands(op), perm=op.axes),
    "concatenate": lambda writer, op: writer.node("Concat", *writer.operands(op), axis=op.axes[0]),
    "pad": _pad,
    "slice": _slice,
    "upsample": _upsample,
}
