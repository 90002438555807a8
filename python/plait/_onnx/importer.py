"""Turns an ONNX model into a Graph, one node at a time."""

from collections.abc import Mapping, Sequence

import onnx

from plait import ops, te
from plait._errors import InvalidValueError, UnsupportedError
from plait._graph import Graph
from plait._importing import (
    Shapes,
    blaming,
    check_input_shape,
    checked_shapes,
    choose_outputs,
    refuse_unsupported,
)
from plait._internal import rename
from plait._onnx import elementwise, layers, microsoft, quantized, reductions, views
from plait._onnx.model import (
    STANDARD_DOMAINS,
    array_of,
    dtype_of,
    needed_by,
    opset_of,
    with_subgraphs,
)
from plait._onnx.node import Node
from plait._onnx.schemas import checked_schema
from plait._tensor import Tensor

CONVERTERS = {
    name: converter
    for family in (elementwise, layers, microsoft, quantized, reductions, views)
    for name, converter in family.CONVERTERS.items()
}


def import_model(
    model: onnx.ModelProto, shapes: Shapes | None, outputs: Sequence[str] | None
) -> Graph:
    graph = model.graph
    opset = opset_of(model)
    output_names = _output_names(graph, outputs)
    nodes, needed = needed_by(graph, output_names)
    _refuse_unsupported(nodes)

    weights = {tensor.name: tensor for tensor in graph.initializer}
    declared = {value.name: value for value in graph.input if value.name not in weights}
    given = checked_shapes(shapes, list(declared))
    inputs = {
        name: _placeholder(value, given.get(name))
        for name, value in declared.items()
        if outputs is None or name in needed
    }
    values = inputs | {
        name: ops.constant(array_of(tensor), name=name)
        for name, tensor in weights.items()
        if name in needed
    }
    for node in nodes:
        with blaming(describe(node)):
            values.update(_import_node(node, opset, values, needed))
    return Graph(list(inputs.values()), {name: _look_up(values, name) for name in output_names})


def describe(node: onnx.NodeProto) -> str:
    if node.name:
        return f"{node.op_type} node {node.name!r}"
    return f"the {node.op_type} node that makes {node.output[0]!r}"


def _output_names(graph: onnx.GraphProto, outputs: Sequence[str] | None) -> list[str]:
    known = {name for node in graph.node for name in node.output if name}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    return choose_outputs(outputs, [value.name for value in graph.output], known)


def _operator(node: onnx.NodeProto) -> str:
    return f"{node.op_type}" if node.domain in STANDARD_DOMAINS else f"{node.domain}.{node.op_type}"


def _refuse_unsupported(nodes: Sequence[onnx.NodeProto]) -> None:
    operators = (_operator(node) for outer in nodes for node in with_subgraphs(outer))
    refuse_unsupported("ONNX", operators, CONVERTERS)


def _placeholder(value: onnx.ValueInfoProto, given: list[int] | None) -> Tensor:
    subject = f"input {value.name!r}"
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"{subject} has {value.type.WhichOneof('value')}; expected a tensor")
    dtype = dtype_of(value.type.tensor_type.elem_type, subject)
    remedy = f"give its shape with shapes={{{value.name!r}: (...)}} or --shape NAME=AxBxC"
    if not value.type.tensor_type.HasField("shape"):
        if given is None:
            raise InvalidValueError(f"{subject} has no declared shape: {remedy}")
        return te.placeholder(given, dtype, name=value.name)

    # Some converters write a free dimension as -1.
    declared = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in value.type.tensor_type.shape.dim
    )
    fixed = {axis: extent for axis, extent in enumerate(declared) if isinstance(extent, int)}
    if given is None:
        free = [
            f"{name!r} (axis {axis})" for axis, name in enumerate(declared) if axis not in fixed
        ]
        if free:
            raise InvalidValueError(
                f"{subject} has shape {declared}, which leaves {', '.join(free)} free: {remedy}"
            )
        given = list(fixed.values())
    check_input_shape(value.name, given, declared)
    return te.placeholder(given, dtype, name=value.name)


def _look_up(values: Mapping[str, Tensor], name: str) -> Tensor:
    if name not in values:
        raise InvalidValueError(f"no input, dense initializer or earlier node defines {name!r}")
    return values[name]


def _import_node(
    proto: onnx.NodeProto, opset: int, values: Mapping[str, Tensor], needed: set[str]
) -> dict[str, Tensor]:
    schema = checked_schema(proto, opset)
    inputs = [_look_up(values, name) if name else None for name in proto.input]
    node = Node(proto, schema, opset, inputs)
    converted = CONVERTERS[_operator(proto)](node, *inputs)
    node.refuse_unread_attributes()

    results = converted if isinstance(converted, list) else [converted]
    for name in proto.output[len(results) :]:
        if name in needed:
            raise UnsupportedError(f"its optional output {name!r} is not supported")
    # Renaming an input that passed through would compute it a second time.
    return {
        name: result if any(result is tensor for tensor in inputs) else rename(result, name)
        for name, result in zip(proto.output, results, strict=False)
        if name
    }
