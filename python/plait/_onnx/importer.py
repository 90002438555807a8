"""Turns an ONNX model into a Graph."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from numpy.typing import NDArray

from plait import ops
from plait._errors import UnsupportedError
from plait._graph import Graph
from plait._importing import HOW_TO_CUT, Shapes, checked_shapes, choose_outputs, refuse_unsupported
from plait._onnx import (
    constants,
    control_flow,
    einsum,
    elementwise,
    indexing,
    layers,
    microsoft,
    ordered,
    quantized,
    recurrent,
    reductions,
    views,
)
from plait._onnx.functions import defining_schema
from plait._onnx.model import needed_by, operator_of, opsets_of, with_subgraphs
from plait._onnx.ports import declared_input, placeholder_for, true_inputs
from plait._onnx.scope import Scope, describe

CONVERTERS = {
    name: converter
    for family in (
        constants,
        control_flow,
        einsum,
        elementwise,
        indexing,
        layers,
        microsoft,
        ordered,
        quantized,
        recurrent,
        reductions,
        views,
    )
    for name, converter in family.CONVERTERS.items()
}
SHAPED_BY_DATA = ("ImageDecoder", "NonMaxSuppression", "Unique")


def import_model(
    model: onnx.ModelProto,
    shapes: Shapes | None,
    outputs: Sequence[str] | None,
    known: Mapping[str, NDArray[Any]] | None = None,
) -> Graph:
    """The inputs in `known` stay inputs, but the graph uses those values in their place."""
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
    constants = {name: ops.constant(array, name=name) for name, array in (known or {}).items()}
    results = Scope(CONVERTERS, opsets_of(model)).run(graph, inputs | constants, output_names)
    return Graph(list(inputs.values()), dict(zip(output_names, results, strict=True)))


def check_operators(model: onnx.ModelProto, outputs: Sequence[str] | None = None) -> set[str]:
    """Refuses all unknown operators at once. Returns the names of the values that are needed."""
    opsets = opsets_of(model)
    outer, needed = needed_by(model.graph, outputs or _output_names(model.graph, None))
    others = [
        node for top in outer for node in with_subgraphs(top) if operator_of(node) not in CONVERTERS
    ]
    unknown = [node for node in others if defining_schema(node, opsets) is None]
    if unknown and all(operator_of(node) in SHAPED_BY_DATA for node in unknown):
        raise UnsupportedError(
            f"{describe(unknown[0])}: the shape of its result depends on the data; "
            f"{HOW_TO_CUT} can cut the graph before it, at {list(filter(None, unknown[0].input))}"
        )
    refuse_unsupported("ONNX", map(operator_of, unknown), ())
    return needed


def _output_names(graph: onnx.GraphProto, outputs: Sequence[str] | None) -> list[str]:
    known = {name for node in graph.node for name in node.output if name}
    known.update(value.name for value in (*graph.input, *graph.initializer))
    return choose_outputs(outputs, [value.name for value in graph.output], known)
