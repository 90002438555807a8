"""A TFLite model that has been read, and can be imported at any shapes."""

from collections.abc import Collection, Sequence

from plait._errors import blaming
from plait._graph import Graph
from plait._importing import DeclaredShapes, Shapes
from plait._tflite.importer import import_model
from plait._tflite.reader import read_model
from plait._tflite.variables import with_explicit_variables


class TFLiteModel:
    def __init__(self, path: str, signature: str | None) -> None:
        written = read_model(path, signature)
        with blaming(repr(path)):
            self.model = with_explicit_variables(written)

    def declared_shapes(self) -> DeclaredShapes:
        signatures = {name: self.model.tensors[name].signature for name in self.model.inputs}
        return {
            name: tuple("?" if extent < 0 else extent for extent in signature)
            for name, signature in signatures.items()
        }

    def graph(
        self, shapes: Shapes | None, outputs: Sequence[str] | None, pinned: Collection[str] = ()
    ) -> Graph:
        return import_model(self.model, shapes, outputs, pinned)
