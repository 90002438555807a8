"""Views into a graph that importers and tests need, and that users are not promised."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._graph import Graph
from plait._tensor import Tensor


def rename(tensor: Tensor, name: str) -> Tensor:
    """A tensor with the same definition under another name. A placeholder keeps its own."""
    return Tensor(_core.rename(tensor._node, check.text("rename", "name", name)))


def constant_value(tensor: Tensor) -> npt.NDArray[Any] | None:
    """The read-only value of a tensor that depends on no input."""
    return _core.constant_value(tensor._node)


def folded(tensor: Tensor) -> Tensor:
    """A constant with its values, if those are known. As positions, such are checked at once."""
    value = constant_value(tensor)
    return tensor if value is None else Tensor(_core.constant("constant", value))


def inputs_of(tensor: Tensor) -> list[Tensor]:
    """The placeholders that it depends on."""
    return list(map(Tensor, _core.inputs_of(tensor._node)))


def interpret(graph: Graph, arrays: Iterable[npt.ArrayLike]) -> list[npt.NDArray[Any]]:
    """The graph's outputs, computed one element at a time with no pass and no generated code."""
    given = [*map(np.asarray, arrays), *(variable.initial for variable in graph._state)]
    return _core.interpret(graph._node, given)[: len(graph.outputs)]
