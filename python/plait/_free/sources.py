"""What a module with free dimensions keeps, so that it can be compiled again."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

from plait import _core
from plait._importing import Shapes, check_input_shape
from plait._module import Port
from plait._state import hiding_state, paired
from plait._tensor import Tensor

if TYPE_CHECKING:
    from plait._onnx.source import OnnxModel

ANY_RANK = ("...",)


class Ports(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]
    state: list[Port]


@dataclass
class GraphSource:
    """Its weights are views of a program's once there is one, as are those of an OnnxSource."""

    held: _core.Graph
    can_specialize = False

    def ports(self) -> Ports:
        return Ports(*(list(starmap(Port, each)) for each in _core.ports_of(self.held)))

    def graph(self, _shapes: Shapes) -> _core.Graph:
        self.held = _core.unpack_weights(self.held)
        return self.held


def _port(name: str, shape: Sequence[int | str] | None, dtype: Any) -> Port:
    shape = ANY_RANK if shape is None else tuple(shape)
    extents = [extent for extent in shape if isinstance(extent, int)]
    is_fixed = len(extents) == len(shape) and dtype is not None
    return Port(name, shape, dtype, math.prod(extents) * dtype.itemsize if is_fixed else None)


@dataclass
class OnnxSource:
    """A model, and apart from it its weights, which are the outputs of a graph."""

    model: OnnxModel
    held: _core.Graph
    shapes: dict[str, list[int | str]]
    state: dict[str, str]
    can_specialize = True

    @staticmethod
    def taking(model: OnnxModel, given: Shapes, state: Mapping[str, str]) -> OnnxSource:
        weights = [(name, tensor._node) for name, tensor in model.take_weights().items()]
        shapes = {
            name: [extent if isinstance(extent, int) else str(extent) for extent in shape]
            for name, shape in given.items()
        }
        return OnnxSource(model, _core.Graph([], weights), shapes, dict(state))

    def ports(self) -> Ports:
        inputs = {}
        for declared in self.model.inputs():
            name, shape, dtype = declared
            if name in self.shapes and shape is not None:
                check_input_shape(name, self.shapes[name], shape)
            named = None if shape is None else declared.named_shape
            inputs[name] = _port(name, self.shapes.get(name, named), dtype)
        pairs = paired(inputs, self.state)
        outputs = starmap(_port, self.model.outputs())
        return Ports(
            [port for name, port in inputs.items() if name not in pairs],
            [port for port in outputs if port.name not in pairs.values()],
            [inputs[name] for name in pairs],
        )

    def graph(self, shapes: Shapes) -> _core.Graph:
        self.held = _core.unpack_weights(self.held)
        weights = {name: Tensor(node) for name, node in self.held.outputs().items()}
        return hiding_state(self.model.graph(shapes, None, weights=weights), self.state)._node
