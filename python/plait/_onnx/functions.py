"""Operators that are defined in terms of others, by the model or by the standard."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from plait._errors import InvalidValueError
from plait._onnx.model import domain_of, needed_by, opsets_of
from plait._onnx.nesting import Body, subgraphs
from plait._tensor import Tensor

Schema = Any  # The type stubs of onnx.defs.OpSchema lack its functions.
Functions: TypeAlias = Mapping[tuple[str, str, str], onnx.FunctionProto]


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def callee_of(node: onnx.NodeProto, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload))


def prefix_of(call: onnx.NodeProto) -> str:
    """What the names of the tensors inside a call start with."""
    return f"{next(filter(None, call.output), '')}/"


def operators_in(
    body: Body,
    outputs: Iterable[str],
    functions: Functions,
    opsets: Mapping[str, int],
    prefix: str = "",
) -> Iterator[tuple[onnx.NodeProto, Mapping[str, int], str]]:
    """The nodes that `outputs` need, and those inside them, each with its opsets and prefix."""
    nodes, needed = needed_by(body, outputs)
    for node in nodes:
        if (function := callee_of(node, functions)) is None:
            yield node, opsets, prefix
        else:
            wanted = wanted_outputs(node, function, needed).values()
            own = opsets_of(function, opsets)
            yield from operators_in(function, wanted, functions, own, prefix + prefix_of(node))
        for graph in subgraphs(node):
            results = [name for inner in graph.node for name in inner.output]
            yield from operators_in(graph, results, functions, opsets, prefix)


def exposing(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """A copy in which the calls also return those of the named tensors that are inside them."""
    if not names:
        return model
    model = copy.deepcopy(model)
    functions = dict(functions_of(model))

    def expose(body: Body, name: str) -> bool:
        if any(name in node.output for node in body.node):
            return True
        for node in body.node:
            shared, inner = callee_of(node, functions), name.removeprefix(prefix_of(node))
            if shared is None or inner == name:
                continue
            # Other calls of the function need no more than they did.
            own = copy.deepcopy(shared)
            if inner in own.input or expose(own, inner):
                node.overload = own.overload = f"{own.overload}/{len(functions)}"
                node.output.extend([*[""] * (len(own.output) - len(node.output)), name])
                own.output.append(inner)
                model.functions.append(own)
                functions[own.domain, own.name, own.overload] = own
                return True
        return False

    for name in names:
        expose(model.graph, name)
    return model


def wanted_outputs(
    call: onnx.NodeProto, function: onnx.FunctionProto, needed: set[str]
) -> dict[str, str]:
    """The function's own name for each result that its caller needs."""
    pairs = zip(call.output, function.output, strict=False)
    return {name: formal for name, formal in pairs if name and name in needed}


def check_call(call: onnx.NodeProto, function: onnx.FunctionProto) -> None:
    for what in ("input", "output"):
        count, most = len(getattr(call, what)), len(getattr(function, what))
        if count > most:
            raise InvalidValueError(f"it has {count} {what}s; expected at most {most}")


def defining_schema(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Schema | None:
    """The node's schema, if that has a function for a body."""
    domain = domain_of(node)
    if domain not in opsets or not onnx.defs.has(node.op_type, opsets[domain], domain):
        return None
    schema: Schema = onnx.defs.get_schema(node.op_type, opsets[domain], domain)
    return schema if schema.has_function or schema.has_context_dependent_function else None


def _type_of(tensor: object) -> onnx.TypeProto:
    if not isinstance(tensor, Tensor):
        return onnx.TypeProto()
    element = onnx.helper.np_dtype_to_tensor_dtype(tensor.dtype)
    shape = [length if isinstance(length, int) else str(length) for length in tensor.shape]
    return onnx.helper.make_tensor_type_proto(element, shape)


def standard_function(
    node: onnx.NodeProto, schema: Schema, inputs: Sequence[object]
) -> onnx.FunctionProto:
    """The newest body of the node's operator, with the defaults of its attributes."""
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
    defaults = (formal.default_value for formal in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function
