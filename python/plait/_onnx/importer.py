"""Turns an ONNX model into a Graph."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from numpy.typing import NDArray

from plait import _core
from plait import _te as te
from plait._graph import Graph
from plait._importing import Shapes, checked_shapes, choose_outputs, refuse_unsupported
from plait._integer_io import Steps
from plait._internal import constant_value
from plait._onnx import (
    constants,
    control_flow,
    elementwise,
    indexing,
    layers,
    microsoft,
    ordered,
    quantized,
    random,
    recurrent,
    reductions,
    sequences,
    sized,
    views,
)
from plait._onnx.functions import defining_schema, exposing, functions_of, operators_in
from plait._onnx.model import NO_TEXT, needed_by, operator_of, opsets_of
from plait._onnx.ports import declared_input, placeholder_for, true_inputs
from plait._onnx.scope import Scope
from plait._onnx.value import Value
from plait._ops import library
from plait._tensor import Tensor

CONVERTERS = {
    name: converter
    for family in (
        constants,
        control_flow,
        elementwise,
        indexing,
        layers,
        microsoft,
        ordered,
        quantized,
        random,
        recurrent,
        reductions,
        sequences,
        sized,
        views,
    )
    for name, converter in family.CONVERTERS.items()
}
ON_TEXT = (
    *("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
    "com.microsoft.Tokenizer",
)


def import_model(
    model: onnx.ModelProto,
    shapes: Shapes | None,
    outputs: Sequence[str] | None,
    known: Mapping[str, Tensor] | None = None,
    pinned: Collection[str] = (),
    steps: Mapping[str, Steps] = {},
) -> Graph:
    """The graph uses what is `known` in the place of those weights and inputs, which stay inputs.

    A tensor that is `pinned` is an output, and its readers get an input of its name instead.
    One that has `steps` carries them, for an emitted header to give.
    """
    model = with_inner_outputs(model, outputs)
    graph = model.graph
    output_names = outputs_of(graph, outputs)
    needed = check_operators(model, output_names)
    declared = true_inputs(graph)
    given = checked_shapes(shapes, list(declared))
    inputs = {
        name: _carrying(placeholder_for(declared_input(value), given.get(name)), steps.get(name))
        for name, value in declared.items()
        if outputs is None or name in needed
    }
    values = {name: Value(tensor, is_view=True) for name, tensor in inputs.items()}
    values |= {name: Value(tensor) for name, tensor in (known or {}).items()}
    scope = Scope(CONVERTERS, functions_of(model), opsets_of(model), output_names)
    made = {}

    def pass_on(name: str, value: Value) -> Value:
        if name in steps and isinstance(tensor := value.held, Tensor):
            # A placeholder with other steps would be another input.
            is_other_input = tensor._node.is_input and not _carries(tensor, steps[name])
            own = library.fresh(tensor) if is_other_input else tensor
            value = replace(value, held=_carrying(own, steps[name]))
        if name not in pinned:
            return value
        made[name] = value.as_output(name)
        inputs[name] = te.placeholder(made[name].shape, made[name].dtype, name)
        return Value(inputs[name])

    results = map(Value.as_output, scope.run(graph, values, output_names, pass_on), output_names)
    return Graph(list(inputs.values()), dict(zip(output_names, results, strict=True)) | made)


def with_inner_outputs(model: onnx.ModelProto, outputs: Sequence[str] | None) -> onnx.ModelProto:
    """The model, in which those of the outputs that are inside functions have names."""
    if not (model.functions and isinstance(outputs, list | tuple)):
        return model
    return exposing(model, [name for name in outputs if isinstance(name, str) and "/" in name])


def _carries(tensor: Tensor, steps: Steps) -> bool:
    return tensor._node.quantization == (steps.scale, steps.zero_point)


def _carrying(tensor: Tensor, steps: Steps | None) -> Tensor:
    if steps is None or _carries(tensor, steps):
        return tensor
    return Tensor(_core.quantized.annotate(tensor._node, steps.scale, steps.zero_point))


def constant_in(model: onnx.ModelProto, name: str) -> NDArray[Any] | None:
    """A tensor's value, unless it depends on an input."""
    if not check_operators(model, [name]).isdisjoint(true_inputs(model.graph)):
        return None
    scope = Scope(CONVERTERS, functions_of(model), opsets_of(model))
    return constant_value(scope.run(model.graph, {}, [name])[0].as_output(name))


def check_operators(model: onnx.ModelProto, outputs: Sequence[str] | None = None) -> set[str]:
    """Refuses all unknown operators at once. Returns the names of the values that are needed."""
    outputs = outputs or outputs_of(model.graph, None)
    used = operators_in(model.graph, outputs, functions_of(model), opsets_of(model))
    operators = [
        operator_of(node)
        for node, opsets, _ in used
        if operator_of(node) not in CONVERTERS and defining_schema(node, opsets) is None
    ]
    refuse_unsupported("ONNX", operators, (), _out_of_scope(operators))
    return needed_by(model.graph, outputs)[1]


def _out_of_scope(operators: list[str]) -> str:
    if any(name.startswith("ai.onnx.ml.") for name in operators):
        return "Plait compiles tensor programs, and not classical machine learning (ai.onnx.ml)"
    return NO_TEXT if any(name in ON_TEXT for name in operators) else ""


def outputs_of(graph: onnx.GraphProto, outputs: Sequence[str] | None) -> list[str]:
    known = {name for node in graph.node for name in node.output if name}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    return choose_outputs(outputs, [value.name for value in graph.output], known)
