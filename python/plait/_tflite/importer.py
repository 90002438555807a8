"""Turns a TFLite model into a Graph, one operator at a time."""

import inspect
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _core
from plait import _ops as ops
from plait import _te as te
from plait._errors import InvalidValueError, UnsupportedError, blaming
from plait._graph import Graph, Variable, with_state
from plait._importing import (
    Shapes,
    check_constant_size,
    check_input_shape,
    check_node_count,
    checked_shapes,
    choose_outputs,
    refuse_unsupported,
)
from plait._internal import constant_value, rename
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite import (
    activations,
    control_flow,
    elementwise,
    indexing,
    layers,
    lstm,
    reductions,
    resize,
    svdf,
    transposed,
    views,
)
from plait._tflite.model import Declaration, Model, Operator
from plait._tflite.node import QUANTIZED_TYPES, Node, Value, require_type, zero_point_of

_FAMILIES = (
    activations,
    control_flow,
    elementwise,
    indexing,
    layers,
    lstm,
    reductions,
    resize,
    svdf,
    transposed,
    views,
)
CONVERTERS = {code: convert for family in _FAMILIES for code, convert in family.CONVERTERS.items()}
_DECLARING = {"CALL_ONCE", "VAR_HANDLE"}
_RESHAPES_AND_SLICES = {
    *("EXPAND_DIMS", "RESHAPE", "SQUEEZE"),
    *("SLICE", "SPLIT", "SPLIT_V", "STRIDED_SLICE", "UNPACK"),
}


def import_model(
    model: Model, shapes: Shapes | None, outputs: Sequence[str] | None, pinned: Collection[str] = ()
) -> Graph:
    """A tensor that is `pinned` is an output, and its readers get an input of its name instead."""
    tensors = output_tensors(model, outputs)
    operators, needed = model.needed_by(tensors.values())
    graphs = [replace(model, operators=operators), *model.initializers]
    codes = (node.code for graph in graphs for node in graph.all_operators())
    refuse_unsupported("TFLite", (code for code in codes if code not in _DECLARING), CONVERTERS)
    model.refuse_cycles(operators)

    given = checked_shapes(shapes, model.inputs)
    inputs = {
        name: _placeholder(model.tensors[name], given.get(name))
        for name in model.inputs
        if outputs is None or name in needed
    }
    # Scales that overflow give multipliers that the operators refuse.
    with np.errstate(all="ignore"):
        scope = _Scope(model, inputs, _initial_values(model), count(1))
        results = {}
        for operator in operators:
            scope.run([operator])
            for name in filter(pinned.__contains__, operator.outputs):
                results[name] = scope.output(name)
                inputs[name] = scope.pin(name)
        results = {name: scope.output(tensor) for name, tensor in tensors.items()} | results
    return with_state(Graph(inputs.values(), results), scope.state())


def output_tensors(model: Model, outputs: Sequence[str] | None) -> dict[str, str]:
    """The tensor of each of the graph's outputs."""
    ports = model.ports or {name: name for name in model.outputs}
    names = choose_outputs(outputs, list(ports), ports | model.tensors)
    return {name: ports.get(name, name) for name in names}


class _Scope:
    """The tensors of a subgraph so far. A variable's is the one that was last written to it."""

    def __init__(
        self,
        model: Model,
        inputs: dict[str, Tensor],
        initial: dict[str, NDArray[Any]],
        counter: "count[int]",
    ) -> None:
        # Unrolled loops multiply, so the limit counts nodes as they are imported.
        self._counter = counter
        self.tensors = dict(inputs)
        self._model = model
        self._initial = initial
        self._written = {name for operator in model.operators for name in operator.outputs}
        # The variables that are read before they are written.
        self._carried: dict[str, Tensor] = {}
        # The inputs, and what comes from them by reshapes and slices alone.
        self._views = set(inputs)

    def run(self, operators: list[Operator]) -> None:
        for operator in operators:
            with blaming(operator.describe()):
                check_node_count(next(self._counter))
                operands = [
                    None if used is None else self.look_up(used) for used in operator.inputs
                ]
                outputs = [self._model.tensors[name] for name in operator.outputs]
                node = Node(operator.options, outputs, operator.graphs, self._run_subgraph)
                results = _import_operator(operator, node, operands)
                for result in results:
                    check_constant_size(result)
                self.tensors.update(zip(operator.outputs, results, strict=True))
                if operator.code in _RESHAPES_AND_SLICES and self._views & set(operator.inputs):
                    self._views.update(operator.outputs)

    def _run_subgraph(
        self, graph: Model, inputs: Sequence[Tensor], outputs: Sequence[str]
    ) -> list[Tensor]:
        if any(each.is_variable or each.type == "resource" for each in graph.tensors.values()):
            raise UnsupportedError(
                f"subgraph {graph.position} has a variable; expected none in a loop or branch"
            )
        for name, tensor in zip(graph.inputs, inputs, strict=True):
            require_type(graph.tensors[name], tensor.dtype.name)
        scope = _Scope(graph, dict(zip(graph.inputs, inputs, strict=True)), {}, self._counter)
        scope.run(graph.needed_by(outputs)[0])
        return [scope.look_up(name).tensor for name in outputs]

    def pin(self, name: str) -> Tensor:
        made, declared = self.tensors[name], self._model.tensors[name]
        self.tensors[name] = _annotated(te.placeholder(made.shape, made.dtype, name), declared)
        return self.tensors[name]

    def output(self, name: str) -> Tensor:
        tensor = self.look_up(name).tensor
        return tensor if name in self._views else library.fresh(tensor)

    def look_up(self, name: str) -> Value:
        declared = self._model.tensors[name]
        if name not in self.tensors:
            self.tensors[name] = self._first_value(declared)
        return Value(self.tensors[name], declared)

    def state(self) -> list[Variable]:
        return [
            Variable(current, self.tensors[name], self._initial[name])
            for name, current in self._carried.items()
        ]

    def _first_value(self, declared: Declaration) -> Tensor:
        name = declared.name
        if declared.is_variable:
            zero = zero_point_of(declared) if declared.type in QUANTIZED_TYPES else 0
            blank = np.broadcast_to(np.array(zero, declared.dtype), declared.shape)
            initial = self._initial.setdefault(name, blank)
            if name not in self._written:
                return _annotated(ops.constant(initial, name=name), declared)
            self._carried[name] = _annotated(
                te.placeholder(initial.shape, initial.dtype, name), declared
            )
            return self._carried[name]
        if declared.data.size == 0 and all(declared.shape) and declared.sparsity is None:
            raise InvalidValueError(f"no input, buffer or earlier node defines {name!r}")
        return _annotated(ops.constant(declared.array(), name=name), declared)


def _initial_values(model: Model) -> dict[str, NDArray[Any]]:
    """What the subgraphs that run once leave in the model's variables."""
    values = {}
    for once in model.initializers:
        scope = _Scope(once, {}, {}, count(1))
        scope.run(once.operators)
        for key, name in once.resources.items():
            if key in model.resources and name in scope.tensors:
                if (value := constant_value(scope.tensors[name])) is None:
                    raise InvalidValueError(f"the variable {name!r} is initialized from a variable")
                values[model.resources[key]] = value
    return values


def _quantization(declared: Declaration) -> tuple[float, int] | None:
    if declared.type not in QUANTIZED_TYPES or declared.scales.size != 1:
        return None
    return float(declared.scales[0]), zero_point_of(declared)


def _annotated(tensor: Tensor, declared: Declaration) -> Tensor:
    quantization = _quantization(declared)
    return Tensor(_core.quantized.annotate(tensor._node, *quantization)) if quantization else tensor


def _placeholder(declared: Declaration, given: list[int] | None) -> Tensor:
    """A free dimension that is not given has the extent that the file was saved with."""
    if given is not None:
        signature = tuple("?" if extent < 0 else extent for extent in declared.signature)
        check_input_shape(declared.name, given, signature)
    shape = declared.shape if given is None else given
    return _annotated(te.placeholder(shape, declared.dtype, name=declared.name), declared)


def _import_operator(operator: Operator, node: Node, operands: list[Value | None]) -> list[Tensor]:
    if (converter := CONVERTERS.get(operator.code)) is None:
        raise UnsupportedError("this operator is not supported in a loop or a branch")
    misfit = InvalidValueError(
        f"it has inputs {operator.inputs} and outputs {operator.outputs}, "
        "which are too few or too many"
    )
    signature = inspect.signature(converter)
    try:
        bound = signature.bind(node, *operands)
    except TypeError:
        raise misfit from None
    for name, given in bound.arguments.items():
        is_left_out = None in given if isinstance(given, tuple) else given is None
        if not node.outputs or (is_left_out and signature.parameters[name].annotation is Value):
            raise misfit
    made = converter(node, *operands)
    results = made if isinstance(made, list) else [made]
    if len(results) != len(node.outputs):
        raise misfit
    return [_as_declared(*pair, operands) for pair in zip(results, node.outputs, strict=True)]


def _as_declared(result: Tensor, output: Declaration, operands: list[Value | None]) -> Tensor:
    require_type(output, result.dtype.name)
    source = next((value for value in operands if value and value.tensor is result), None)
    if source is not None:
        # Renaming an input that passed through would compute it a second time.
        if _quantization(source.declared) == _quantization(output):
            return result
        result = te.compute(result.shape, lambda *at: source.tensor[at])
    return _annotated(rename(result, output.name), output)
