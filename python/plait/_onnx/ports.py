"""What a model declares of its inputs and outputs."""

import copy
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import onnx

from plait import _te as te
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import Declared, check_input_shape
from plait._onnx.model import dtype_of, with_subgraphs
from plait._tensor import Tensor


def shape_of(value: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
    if not value.type.tensor_type.HasField("shape"):
        return None
    # Some converters write a free dimension as -1.
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in value.type.tensor_type.shape.dim
    )


def true_inputs(graph: onnx.GraphProto) -> dict[str, onnx.ValueInfoProto]:
    """Old models list their weights among their inputs."""
    weights = {tensor.name for tensor in graph.initializer}
    inputs = {value.name: value for value in graph.input if value.name not in weights}
    for node in graph.node:
        for branch in node.attribute if node.op_type == "If" else ():
            inputs |= _with_own_lengths(inputs, _only_read_by(branch.g, graph), branch.name)
    return inputs


def _only_read_by(branch: onnx.GraphProto, graph: onnx.GraphProto) -> set[str]:
    def reads(body: onnx.GraphProto) -> Counter[str]:
        nodes = (inner for node in body.node for inner in with_subgraphs(node))
        return Counter(name for node in nodes for name in node.input)

    everywhere = reads(graph)
    return {name for name, count in reads(branch).items() if count == everywhere[name]}


def _with_own_lengths(
    inputs: Mapping[str, onnx.ValueInfoProto], group: Collection[str], prefix: str
) -> dict[str, onnx.ValueInfoProto]:
    """Callers pass stand-ins to the branch that is not taken, such as an empty cache.

    So only its batch has to agree with the other inputs, whatever the file calls its lengths.
    """
    others = {x for name in inputs.keys() - group for x in shape_of(inputs[name]) or ()}
    renamed = {name: copy.deepcopy(inputs[name]) for name in inputs.keys() & group}
    for value in renamed.values():
        for dim in value.type.tensor_type.shape.dim[1:]:
            if dim.dim_param in others - {"?"}:
                dim.dim_param = f"{prefix}.{dim.dim_param}"
    return renamed


def declared_input(value: onnx.ValueInfoProto) -> Declared:
    subject = f"input {value.name!r}"
    if not value.type.HasField("tensor_type"):
        raise UnsupportedError(f"{subject} has {value.type.WhichOneof('value')}; expected a tensor")
    return Declared(
        value.name, shape_of(value), dtype_of(value.type.tensor_type.elem_type, subject)
    )


def declared_output(value: onnx.ValueInfoProto) -> Declared:
    if value.type.HasField("sequence_type"):
        raise UnsupportedError(f"output {value.name!r} is a sequence; expected a tensor")
    element = value.type.tensor_type.elem_type
    dtype = dtype_of(element, f"output {value.name!r}") if element else None
    return Declared(value.name, shape_of(value), dtype)


def placeholder_for(port: Declared, given: list[Any] | None) -> Tensor:
    name, shape, dtype = port
    if given is None and shape is None:
        raise InvalidValueError(
            f"input {name!r} has no declared shape: give its shape with "
            f"shapes={{{name!r}: (...)}} or --shape NAME=AxBxC"
        )
    if given is not None and shape is not None:
        check_input_shape(name, given, shape)
    return te.placeholder(port.named_shape if given is None else given, dtype, name=name)
