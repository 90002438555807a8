"""An ONNX model that has been read, and can be imported at any shapes."""

import copy
from collections.abc import Collection, Sequence

from google.protobuf.message import EncodeError

from plait._errors import UnsupportedError
from plait._graph import Graph
from plait._importing import Declared, DeclaredShapes, Shapes
from plait._onnx.importer import check_operators, import_model
from plait._onnx.model import read_model
from plait._onnx.ports import declared_input, declared_output, shape_of, true_inputs


class OnnxModel:
    def __init__(self, source: object) -> None:
        self._source, self._model = source, read_model(source)

    def declared_shapes(self) -> DeclaredShapes:
        return {name: shape_of(value) for name, value in true_inputs(self._model.graph).items()}

    def inputs(self) -> list[Declared]:
        return list(map(declared_input, true_inputs(self._model.graph).values()))

    def outputs(self) -> list[Declared]:
        return list(map(declared_output, self._model.graph.output))

    def graph(
        self, shapes: Shapes | None, outputs: Sequence[str] | None, pinned: Collection[str] = ()
    ) -> Graph:
        return import_model(self._model, shapes, outputs, pinned=pinned)

    def keep(self) -> None:
        """Readies it to be imported later, whatever its owner does to it meanwhile."""
        check_operators(self._model)
        if self._model is self._source:
            self._source = self._model = copy.deepcopy(self._model)

    def serialized(self) -> bytes:
        try:
            content: bytes = self._model.SerializeToString()
        except EncodeError:
            raise UnsupportedError(
                "cannot save a model of over 2 GiB with free dimensions; `shapes` fixes them"
            ) from None
        return content
