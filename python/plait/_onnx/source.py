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
from plait._onnx.importer import check_operators, import_model
from plait._onnx.model import array_of, read_model
from plait._onnx.ports import declared_input, declared_output, shape_of, true_inputs
from plait._tensor import Tensor

# Smaller weights stay in the model.
_LEAST_SHARED = 1024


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
    def __init__(self, source: object) -> None:
        self._model = read_model(source)

    def declared_shapes(self) -> DeclaredShapes:
        return {name: shape_of(value) for name, value in true_inputs(self._model.graph).items()}

    def inputs(self) -> list[Declared]:
        return list(map(declared_input, true_inputs(self._model.graph).values()))

    def outputs(self) -> list[Declared]:
        return list(map(declared_output, self._model.graph.output))

    def graph(
        self,
        shapes: Shapes | None,
        outputs: Sequence[str] | None,
        pinned: Collection[str] = (),
        weights: Mapping[str, Tensor] | None = None,
    ) -> Graph:
        """`weights` are those that were taken from it."""
        return import_model(self._model, shapes, outputs, weights, pinned)

    def take_weights(self) -> dict[str, Tensor]:
        """Leaves it small, and its own, so that it can be kept and imported again."""
        check_operators(self._model)
        weights = {}
        for weight in self._model.graph.initializer:
            # One that cannot be read is refused if a node needs it.
            with suppress(Error):
                if math.prod(weight.dims) >= _LEAST_SHARED:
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
