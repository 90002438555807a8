"""A translation together with what ONNX does not say: its state, its bounds and its guards."""

import copy
from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import onnx
from numpy.typing import NDArray

from plait import _ops as ops
from plait._dim import Dim, is_fixed
from plait._errors import InvalidValueError, UnsupportedError
from plait._graph import Graph, with_state
from plait._importing import DeclaredShapes, Shapes
from plait._integer_io import Plan
from plait._onnx.source import LEAST_SHARED, OnnxModel
from plait._ops import library
from plait._state import hiding
from plait._tensor import Tensor
from plait._torch.translate import Translation

_SUBJECT = "the exported program"


class Buffer(NamedTuple):
    """One that the program changes: the output with its next value, and its first."""

    output: str
    initial: NDArray[Any]


class TorchModel(OnnxModel):
    def __init__(
        self,
        translation: Translation,
        weights: Mapping[str, NDArray[Any]],
        buffers: Mapping[str, Buffer] = {},
    ) -> None:
        """`weights` and `buffers` take the places of the inputs of their names."""
        model, large = copy.deepcopy(translation.model), {}
        for name, values in weights.items():
            if values.size < LEAST_SHARED:
                model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
            else:
                model.graph.initializer.add(name=name)
                large[name] = ops.constant(values, name=name)
        super().__init__(model, large)
        self._translation, self._buffers = translation, buffers

    def as_plain_onnx(self) -> OnnxModel | None:
        return (
            None if self._buffers or self._translation.guards or self._translation.bounds else self
        )

    def declared_shapes(self) -> DeclaredShapes:
        return {x: y for x, y in super().declared_shapes().items() if x not in self._buffers}

    def use_integer_io(self, outputs: Sequence[str] | None, hidden: Collection[str]) -> Plan:
        following = (buffer.output for buffer in self._buffers.values())
        return super().use_integer_io(outputs, {*hidden, *self._buffers, *following})

    def graph(
        self,
        shapes: Shapes | None,
        outputs: Sequence[str] | None,
        pinned: Collection[str] = (),
        weights: Mapping[str, Tensor] | None = None,
    ) -> Graph:
        if isinstance(outputs, list | tuple) and outputs:
            following = (buffer.output for buffer in self._buffers.values())
            outputs = [*outputs, *(name for name in following if name not in outputs)]
        graph = self._guarded(super().graph(shapes, outputs, pinned, weights))
        self._check_results(graph)
        names = {tensor.name for tensor in graph.inputs}
        read = {name: buffer for name, buffer in self._buffers.items() if name in names}
        pairs = {name: buffer.output for name, buffer in read.items()}
        return hiding(graph, pairs, {name: buffer.initial for name, buffer in read.items()})

    def _check_results(self, graph: Graph) -> None:
        """A translation that has the wrong type or shape has been caught out."""
        for name, shape, dtype in self.outputs():
            if (result := graph.outputs.get(name)) is None or shape is None or dtype is None:
                continue
            lengths = zip(shape, result.shape, strict=False)
            differs = any(isinstance(x, int) and is_fixed(y) and x != y for x, y in lengths)
            if differs or (dtype, len(shape)) != (result.dtype, result.ndim):
                raise UnsupportedError(
                    f"its translation to ONNX gives {result.dtype} of shape {result.shape} for "
                    f"{name!r}, where PyTorch gives {dtype} of shape {shape}"
                )

    def _guarded(self, graph: Graph) -> Graph:
        shapes = {tensor.name: tensor.shape for tensor in graph.inputs}
        sizes, margins = self._translation.sizes(shapes), self._translation.margins(shapes)
        if any(isinstance(margin, int) and margin < 0 for margin in margins):
            raise InvalidValueError(f"received the shapes {shapes}, which {_SUBJECT} does not take")
        outputs = {
            name: reduce(lambda x, margin: library.requiring(_SUBJECT, x, margin), margins, tensor)
            for name, tensor in graph.outputs.items()
        }
        bounds = {
            str(sizes[symbol]): most
            for symbol, most in self._translation.bounds.items()
            if isinstance(sizes.get(symbol), Dim)
        }
        return with_state(Graph(graph.inputs, outputs), (), bounds)
