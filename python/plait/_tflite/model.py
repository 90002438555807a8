"""A TFLite model as plain values."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._dtypes import BFLOAT16
from plait._errors import InvalidValueError, UnsupportedError, blaming
from plait._tflite.sparse import Sparsity

_DTYPES = ("bool", "int8", "int16", "int32", "int64", "uint8", "float16", BFLOAT16.name, "float32")


@dataclass(frozen=True)
class Declaration:
    """A tensor as the file describes it."""

    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # The shape, with -1 for each free dimension.
    scales: NDArray[np.float32]
    zero_points: tuple[int, ...]
    quantized_axis: int
    data: NDArray[np.uint8]
    sparsity: Sparsity | None
    is_variable: bool

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in _DTYPES:
            raise UnsupportedError(
                f"tensor {self.name!r} has type {self.type}; expected one of {', '.join(_DTYPES)}"
            )
        return np.dtype(self.type)

    def array(self) -> NDArray[Any]:
        if self.sparsity is not None:
            stored = np.frombuffer(self.data, self.dtype, self.data.size // self.dtype.itemsize)
            with blaming(f"sparse tensor {self.name!r}"):
                return self.sparsity.densify(stored, self.shape)
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.data.size < size:
            raise InvalidValueError(
                f"tensor {self.name!r} has {self.data.size} bytes, expected {size} for "
                f"{self.type} of shape {self.shape}"
            )
        return self.data[:size].view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Operator:
    index: int
    code: str
    inputs: list[str | None]
    outputs: list[str]  # The variables that it writes come last.
    options: dict[str, Any]
    graphs: list["Model"] = field(default_factory=list)  # Of WHILE and IF, in their options' order.

    def describe(self) -> str:
        return f"{self.code} node {self.index}, which makes {next(iter(self.outputs), None)!r}"


@dataclass(frozen=True)
class Model:
    """A subgraph. Tensors have been given distinct names."""

    tensors: dict[str, Declaration]
    operators: list[Operator]
    inputs: list[str]
    outputs: list[str]
    initializers: list["Model"] = field(default_factory=list)  # Run once, before the first run.
    resources: dict[object, str] = field(default_factory=dict)  # Variables that subgraphs share.
    position: int = 0  # Among the file's subgraphs.
    ports: dict[str, str] = field(default_factory=dict)  # The tensor of each signature's output.

    def all_operators(self) -> Iterator[Operator]:
        """With those of the subgraphs that they call."""
        for operator in self.operators:
            yield operator
            for graph in operator.graphs:
                yield from graph.all_operators()

    def needed_by(self, outputs: Iterable[str]) -> tuple[list[Operator], set[str]]:
        """The operators that `outputs` depend on, in order, and all the tensors involved.

        Whatever writes a variable that is read is among them, since the next run depends on it.
        """
        writers = defaultdict(list)
        for operator in self.operators:
            for name in operator.outputs:
                writers[name].append(operator)
        names, indices = set(outputs), set()
        pending = list(names)
        while pending:
            for operator in writers[pending.pop()]:
                indices.add(operator.index)
                new = set(filter(None, operator.inputs)) - names
                names |= new
                pending += new
        return [operator for operator in self.operators if operator.index in indices], names

    def refuse_cycles(self, operators: list[Operator]) -> None:
        sources = {
            name: filter(None, operator.inputs)
            for operator in operators
            for name in operator.outputs
            if not self.tensors[name].is_variable
        }
        try:
            TopologicalSorter(sources).prepare()
        except CycleError as error:
            cycle = error.args[1]
            shown = [*map(repr, cycle[:8]), *["..."] * (len(cycle) > 8)]
            raise InvalidValueError(f"its nodes form a cycle: {' -> '.join(shown)}") from None
