"""An ONNX model that has been read, and can be imported at any shapes."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import onnx
from google.protobuf.message import EncodeError

from plait import _ops as ops
from plait._errors import Error, UnsupportedError
from plait._graph import Graph
from plait._importing import Declared, DeclaredShapes, Shapes
from plait._integer_io import Plan, Steps
from plait._onnx import integer_io
from plait._onnx.importer import check_operators, import_model, outputs_of, with_inner_outputs
from plait._onnx.model import array_of, read_model
from plait._onnx.ports import declared_input, declared_output, shape_of, true_inputs
from plait._tensor import Tensor

# Smaller weights stay in the model.
LEAST_SHARED = 1024


def _without_values(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """A copy in which those weights keep only their names. Nothing large is copied meanwhile."""
    kept = [
        onnx.TensorProto(name=weight.name) if weight.name in names else weight
        for weight in model.graph.initializer
    ]
    fields: dict[str, Any] = {field.name: value for field, value in model.graph.ListFields()}
    fields["initializer"] = kept
    graph = onnx.GraphProto(**fields)
    return onnx.ModelProto(
        **{field.name: value for field, value in model.ListFields()} | {"graph": graph}
    )


class OnnxModel:
    def __init__(self, source: object, weights: Mapping[str, Tensor] = {}) -> None:
        """`weights` are for the initializers that have only a name."""
        self._model = read_model(source)
        self._weights = dict(weights)
        self._plan = Plan()
        self._steps: dict[str, Steps] = {}

    def declared_shapes(self) -> DeclaredShapes:
        return {name: shape_of(value) for name, value in true_inputs(self._model.graph).items()}

    def inputs(self) -> list[Declared]:
        return list(map(declared_input, true_inputs(self._model.graph).values()))

    def outputs(self) -> list[Declared]:
        return list(map(declared_output, self._model.graph.output))

    def as_plain_onnx(self) -> "OnnxModel | None":
        """Itself, if its ONNX and its weights say all that there is to it."""
        return self

    def use_integer_io(self, outputs: Sequence[str] | None, hidden: Collection[str]) -> Plan:
        """From now on, the inputs and these outputs are integers, except the `hidden` ones."""
        model = with_inner_outputs(self._model, outputs)
        names = outputs_of(model.graph, outputs)
        check_operators(model, names)
        self._plan = integer_io.plan_for(model, names, outputs is not None, hidden)
        declared = (declared_output(x) for x in model.graph.output if x.name in names)
        self._plan.refuse_floats((port.name, port.dtype) for port in declared)
        self._model, self._steps = integer_io.applying(self._plan, model)
        return self._plan

    def graph(
        self,
        shapes: Shapes | None,
        outputs: Sequence[str] | None,
        pinned: Collection[str] = (),
        weights: Mapping[str, Tensor] | None = None,
    ) -> Graph:
        """`weights` are those that were taken from it."""
        known = {**self._weights, **(weights or {})}
        graph = import_model(self._model, shapes, outputs, known, pinned, self._steps)
        self._plan.refuse_floats((name, tensor.dtype) for name, tensor in graph.outputs.items())
        return graph

    def take_weights(self) -> dict[str, Tensor]:
        """Leaves it small, and its own, so that it can be kept and imported again."""
        check_operators(self._model)
        weights, self._weights = self._weights, {}
        for weight in self._model.graph.initializer:
            # One that cannot be read is refused if a node needs it.
            with suppress(Error):
                if math.prod(weight.dims) >= LEAST_SHARED:
                    weights[weight.name] = ops.constant(array_of(weight), name=weight.name)
        self._model = _without_values(self._model, weights)
        return weights

    def serialized(self) -> bytes:
        try:
            content: bytes = self._model.SerializeToString()
        except EncodeError:
            raise UnsupportedError(
                "cannot save a model whose nodes hold over 2 GiB; `shapes` fixes its dimensions"
            ) from None
        return content
