"""The standard's own definitions of operators in terms of others."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from plait._errors import InvalidValueError
from plait._onnx.model import domain_of, with_subgraphs
from plait._tensor import Tensor

Schema = Any  # The type stubs of onnx.defs.OpSchema lack its functions.


def defining_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    """The node's schema, if that has a function for a body."""
    domain = domain_of(node)
    if domain not in opsets or not onnx.defs.has(node.op_type, opsets[domain], domain):
        return None
    schema: Schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _type_of(tensor: Tensor | None) -> onnx.TypeProto:
    if tensor is None:
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    return onnx.helper.make_tensor_type_proto(element, tensor.shape)


def expand(
    node: onnx.NodeProto, schema: Schema, inputs: Sequence[Tensor | None]
) -> onnx.FunctionProto:
    """The function's newest body, with the node's attributes in it."""
    if schema.has_function:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        try:
            body = schema.get_context_dependent_function_with_opset_version(
                max(schema.context_dependent_function_opset_versions),
                node.SerializeToString(),
                [_type_of(tensor).SerializeToString() for tensor in inputs],
            )
        except (RuntimeError, ValueError, onnx.shape_inference.InferenceError) as error:
            raise InvalidValueError(str(error)) from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    if not function.node:
        raise InvalidValueError("the standard gives it no meaning for these inputs and attributes")

    values = {name: formal.default_value for name, formal in schema.attributes.items()}
    values |= {attribute.name: attribute for attribute in node.attribute}
    for inner in [inner for outer in function.node for inner in with_subgraphs(outer)]:
        for attribute in [each for each in inner.attribute if each.ref_attr_name]:
            name, value = attribute.name, values[attribute.ref_attr_name]
            if value.type:
                attribute.CopyFrom(value)
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return function
