"""A bfloat16 model as float32, for ONNX Runtime, which has few bfloat16 kernels on a CPU."""

import copy
from collections.abc import Iterator

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper

from plait._onnx.nesting import subgraphs

_NARROW, _WIDE = TensorProto.BFLOAT16, TensorProto.FLOAT
# The attributes that give a result its type, and the operators whose result then is rounded.
_TYPE_ATTRIBUTES = {"dtype", "output_datatype", "output_dtype", "to"}
_ROUNDING = {"Cast", "CastLike", "DequantizeLinear"}


def without_bfloat16(model: onnx.ModelProto) -> tuple[onnx.ModelProto, set[str]]:
    """A model that rounds only at its own casts, and the names that were bfloat16 in it."""
    bodies = [model.graph, *model.functions]
    if not any(_mentions_bfloat16(inner) for body in bodies for inner in _nested(body)):
        return model, set()
    # A function may be called with several types.
    inlined = onnx.inliner.inline_local_functions(model) if model.functions else model
    wide = onnx.shape_inference.infer_shapes(inlined)
    return wide, _widen(wide.graph, {})


def _nested(body: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto]:
    yield body if isinstance(body, onnx.GraphProto) else onnx.GraphProto(node=body.node)
    for node in body.node:
        for graph in subgraphs(node):
            yield from _nested(graph)


def _declared(graph: onnx.GraphProto) -> dict[str, onnx.TypeProto.Tensor]:
    values = [*graph.value_info, *graph.input, *graph.output]
    return {value.name: _tensor_type(value) for value in values}


def _tensor_type(value: onnx.ValueInfoProto) -> onnx.TypeProto.Tensor:
    is_sequence = value.type.HasField("sequence_type")
    return (value.type.sequence_type.elem_type if is_sequence else value.type).tensor_type


def _weights(graph: onnx.GraphProto) -> list[TensorProto]:
    attributes = (each for node in graph.node for each in node.attribute)
    held = (tensor for each in attributes for tensor in (each.t, each.sparse_tensor.values))
    return [tensor for tensor in (*graph.initializer, *held) if tensor.data_type == _NARROW]


def _requests(node: onnx.NodeProto) -> list[onnx.AttributeProto]:
    return [each for each in node.attribute if each.name in _TYPE_ATTRIBUTES and each.i == _NARROW]


def _mentions_bfloat16(graph: onnx.GraphProto) -> bool:
    is_declared = any(each.elem_type == _NARROW for each in _declared(graph).values())
    return is_declared or bool(_weights(graph)) or any(map(_requests, graph.node))


def _widen(graph: onnx.GraphProto, outer: dict[str, int]) -> set[str]:
    types = outer | {tensor.name: tensor.data_type for tensor in graph.initializer}
    types |= {name: each.elem_type for name, each in _declared(graph).items() if each.elem_type}
    for value in (*graph.value_info, *graph.input, *graph.output):
        if _tensor_type(value).elem_type == _NARROW:
            _tensor_type(value).elem_type = _WIDE
    for tensor in _weights(graph):
        values = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    nodes: list[onnx.NodeProto] = []
    for node in graph.node:
        requests = _requests(node)
        for attribute in requests:
            attribute.i = _WIDE
        # Inference stops at operators outside the standard, which mostly keep their operand's type.
        source = node.input[node.op_type == "CastLike"] if node.input else ""
        if requests or (node.op_type != "Cast" and types.get(source) == _NARROW):
            types = dict.fromkeys(node.output, _NARROW) | types
        for body in subgraphs(node):
            _widen(body, types)
        is_asked = bool(requests) or (node.op_type == "CastLike" and types.get(source) == _NARROW)
        nodes += _rounded(node) if is_asked and node.op_type in _ROUNDING else [copy.copy(node)]
    graph.ClearField("node")
    graph.node.extend(nodes)
    return {name for name, element in types.items() if element == _NARROW}


def _rounded(node: onnx.NodeProto) -> list[onnx.NodeProto]:
    first, (name,) = copy.copy(node), node.output
    first.output[0] = f"{name}#exact"
    return [
        first,
        helper.make_node("Cast", first.output, [f"{name}#rounded"], to=_NARROW),
        helper.make_node("Cast", [f"{name}#rounded"], [name], to=_WIDE),
    ]
