"""An ONNX model of one layer, with the arrays to feed it."""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Option = TypeVar("Option")

# A layer is drawn again unless it is within these. Smaller ones time only the call.
_MOST_ELEMENTS = 1 << 23
_LEAST_ELEMENTS = 1 << 12
_MOST_PRODUCTS = 3e9


class UnrealisticError(Exception):
    """The layer is too large or too small to be worth timing."""


class Layer:
    """Draws sizes and values, and collects the nodes. Each tensor is known by its name."""

    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.label = ""
        self.is_quantized = False
        self.feeds: dict[str, NDArray[Any]] = {}
        self._constants: list[onnx.TensorProto] = []
        self._nodes: list[onnx.NodeProto] = []

    def pick(self, *options: Option) -> Option:
        return options[self.random.integers(len(options))]

    def extent(self, least: int, most: int) -> int:
        """Uniform in its logarithm. Half are round numbers, as a designer would choose."""
        value = round(math.exp(self.random.uniform(math.log(least), math.log(most))))
        unit = 1 << max(value.bit_length() - 2, 0)
        return self.pick(value, max(value // unit * unit, least))

    def require(self, *shapes: Sequence[int], products: int = 0) -> None:
        """Refuses a layer with these tensors and multiply-adds, unless it is realistic."""
        largest = max(map(math.prod, shapes))
        is_sized = min(map(min, shapes)) > 0 and _LEAST_ELEMENTS <= largest <= _MOST_ELEMENTS
        if not is_sized or products > _MOST_PRODUCTS:
            raise UnrealisticError

    def values(self, *shape: int, scale: float = 1) -> NDArray[np.float32]:
        return self.random.standard_normal(shape, np.float32) * np.float32(scale)

    def input(self, array: NDArray[Any]) -> str:
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        return name

    def constant(self, array: Any) -> str:
        name = f"c{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def model(self) -> onnx.ModelProto:
        """Its output is that of the last node."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        output = helper.make_empty_tensor_value_info(self._nodes[-1].output[0])
        graph = helper.make_graph(self._nodes, "layer", inputs, [output], self._constants)
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
        return onnx.shape_inference.infer_shapes(model)
