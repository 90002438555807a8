"""A TFLite model that has been read, and can be imported at any shapes."""

from collections.abc import Collection, Sequence

from plait._errors import blaming
from plait._graph import Graph
from plait._importing import DeclaredShapes, File, Shapes, label_of
from plait._integer_io import Plan
from plait._tflite import integer_io
from plait._tflite.importer import import_model, output_tensors
from plait._tflite.reader import read_model
from plait._tflite.variables import with_explicit_variables


class TFLiteModel:
    def __init__(self, file: File, signature: str | None) -> None:
        written = read_model(file, signature)
        with blaming(label_of(file)):
            self.model = with_explicit_variables(written)

    def declared_shapes(self) -> DeclaredShapes:
        signatures = {name: self.model.tensors[name].signature for name in self.model.inputs}
        return {
            name: tuple("?" if extent < 0 else extent for extent in signature)
            for name, signature in signatures.items()
        }

    def as_plain_onnx(self) -> None:
        return None

    def use_integer_io(self, outputs: Sequence[str] | None, hidden: Collection[str]) -> Plan:
        """From now on, the inputs and these outputs are integers, except the `hidden` ones."""
        model, tensors = self.model, output_tensors(self.model, outputs)
        plan = integer_io.plan_for(model, tensors, outputs is not None, hidden)
        plan.refuse_floats((port, model.tensors[name].dtype) for port, name in tensors.items())
        self.model = integer_io.applying(plan, model)
        return plan

    def graph(
        self, shapes: Shapes | None, outputs: Sequence[str] | None, pinned: Collection[str] = ()
    ) -> Graph:
        return import_model(self.model, shapes, outputs, pinned)
