"""Turns an ONNX model into a Graph."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from plait import _ops as ops
from plait import _te as te
from plait._errors import UnsupportedError
from plait._graph import Graph
from plait._importing import HOW_TO_CUT, Shapes, checked_shapes, choose_outputs, refuse_unsupported
from plait._onnx import (
    constants,
    control_flow,
    elementwise,
    indexing,
    layers,
    microsoft,
    ordered,
    quantized,
    recurrent,
    reductions,
    sequences,
    views,
)
from plait._onnx.functions import defining_schema, exposing, functions_of, operators_in
from plait._onnx.model import NO_TEXT, needed_by, operator_of, opsets_of
from plait._onnx.ports import declared_input, placeholder_for, true_inputs
from plait._onnx.scope import Scope, describe
from plait._onnx.value import Value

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
        recurrent,
        reductions,
        sequences,
        views,
    )
    for name, converter in family.CONVERTERS.items()
}
SHAPED_BY_DATA = ("ImageDecoder", "NonMaxSuppression", "Unique")
ON_TEXT = (
    *("RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit", "TfIdfVectorizer"),
    "com.microsoft.Tokenizer",
)


def import_model(
    model: onnx.ModelProto,
    shapes: Shapes | None,
    outputs: Sequence[str] | None,
    known: Mapping[str, NDArray[Any]] | None = None,
    pinned: Collection[str] = (),
) -> Graph:
    """The inputs in `known` stay inputs, but the graph uses those values in their place.

    A tensor that is `pinned` is an output, and its readers get an input of its name instead.
    """
    if model.functions and isinstance(outputs, list | tuple):
        model = exposing(model, [name for name in outputs if isinstance(name, str) and "/" in name])
    graph = model.graph
    output_names = _output_names(graph, outputs)
    needed = check_operators(model, output_names)
    declared = true_inputs(graph)
    given = checked_shapes(shapes, list(declared))
    inputs = {
        name: placeholder_for(declared_input(value), given.get(name))
        for name, value in declared.items()
        if outputs is None or name in needed
    }
    values = {name: Value(tensor, is_view=True) for name, tensor in inputs.items()}
    values |= {name: Value(ops.constant(array, name=name)) for name, array in (known or {}).items()}
    scope = Scope(CONVERTERS, functions_of(model), opsets_of(model), output_names)
    made = {}

    def pin(name: str, value: Value) -> Value:
        if name not in pinned:
            return value
        made[name] = value.as_output(name)
        inputs[name] = te.placeholder(made[name].shape, made[name].dtype, name)
        return Value(inputs[name])

    results = map(Value.as_output, scope.run(graph, values, output_names, pin), output_names)
    return Graph(list(inputs.values()), dict(zip(output_names, results, strict=True)) | made)


def check_operators(model: onnx.ModelProto, outputs: Sequence[str] | None = None) -> set[str]:
    """Refuses all unknown operators at once. Returns the names of the values that are needed."""
    outputs = outputs or _output_names(model.graph, None)
    used = operators_in(model.graph, outputs, functions_of(model), opsets_of(model))
    unknown = [
        (node, prefix)
        for node, opsets, prefix in used
        if operator_of(node) not in CONVERTERS and defining_schema(node, opsets) is None
    ]
    operators = [operator_of(node) for node, _ in unknown]
    if unknown and set(operators) <= set(SHAPED_BY_DATA):
        node, prefix = unknown[0]
        raise UnsupportedError(
            f"{describe(node)}: the shape of its result depends on the data; {HOW_TO_CUT} can "
            f"cut the graph before it, at {[prefix + name for name in node.input if name]}"
        )
    refuse_unsupported("ONNX", operators, (), _out_of_scope(operators))
    return needed_by(model.graph, outputs)[1]


def _out_of_scope(operators: list[str]) -> str:
    if any(name.startswith("ai.onnx.ml.") for name in operators):
        return "Plait compiles tensor programs, and not classical machine learning (ai.onnx.ml)"
    return NO_TEXT if any(name in ON_TEXT for name in operators) else ""


def _output_names(graph: onnx.GraphProto, outputs: Sequence[str] | None) -> list[str]:
    known = {name for node in graph.node for name in node.output if name}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    return choose_outputs(outputs, [value.name for value in graph.output], known)
