"""A graph: which tensors are a program's inputs, and which its outputs."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from plait import _arguments as check
from plait import _core
from plait._dim import Dim
from plait._errors import InvalidValueError
from plait._notebook import graph_summary
from plait._tensor import Tensor


class Variable(NamedTuple):
    """Hidden state: a placeholder, what it holds in the next run, and what in the first."""

    current: Tensor
    next: Tensor
    initial: NDArray[Any]


def _tensors(what: str, values: object) -> list[Tensor]:
    tensors = [values] if isinstance(values, Tensor) else check.sequence("Graph", what, values)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            check.refuse_type("Graph", f"one of the {what}", tensor, "a Tensor")
    return tensors


def _with_distinct_names(tensors: list[Tensor]) -> dict[str, Tensor]:
    own_names = {tensor.name for tensor in tensors}
    suffixes = itertools.count(1)
    named: dict[str, Tensor] = {}
    for tensor in tensors:
        name = tensor.name
        while name in named or (name != tensor.name and name in own_names):
            name = f"{tensor.name}_{next(suffixes)}"
        named[name] = tensor
    return named


class Graph:
    """What to compile: `outputs`, as functions of the placeholders `inputs`.

    `outputs` is a list of tensors, which lend their names (with a suffix where two would be the
    same), or a dict from name to tensor. `str(graph)` lists the graph, in no promised format.
    """

    __module__ = "plait"

    def __init__(
        self, inputs: Iterable[Tensor], outputs: Iterable[Tensor] | Mapping[str, Tensor]
    ) -> None:
        self._inputs = tuple(_tensors("inputs", inputs))
        uses = Counter(tensor.name for tensor in self._inputs)
        for tensor in self._inputs:
            if not tensor._node.is_input:
                raise InvalidValueError(
                    f"Graph: received {tensor} as an input, expected one from te.placeholder"
                )
            if uses[tensor.name] > 1:
                raise InvalidValueError(
                    f"Graph: received {uses[tensor.name]} inputs named {tensor.name!r}, "
                    "expected distinct names"
                )

        if isinstance(outputs, Mapping):
            names = [check.text("Graph", "an output's name", name) for name in outputs]
            self._outputs = dict(zip(names, _tensors("outputs", outputs.values()), strict=True))
        else:
            self._outputs = _with_distinct_names(_tensors("outputs", outputs))
        if not self._outputs:
            raise InvalidValueError("Graph: received no outputs, expected at least one")

        self._state: tuple[Variable, ...] = ()
        # Those that its model declares for its free dimensions.
        self._bounds: dict[str, int] = {}
        self._node = _core.Graph(
            [tensor._node for tensor in self._inputs],
            [(name, tensor._node) for name, tensor in self._outputs.items()],
        )

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """The placeholders, in the order of a call."""
        return self._inputs

    @property
    def outputs(self) -> dict[str, Tensor]:
        """The results, by name."""
        return dict(self._outputs)

    @property
    def delays(self) -> dict[str, int]:
        """For each output of `plait.incremental` that keeps the time axis, by name.

        The runs give so many frames before the first one of the first whole window.
        """
        delays = {name: _core.delay_of(tensor._node) for name, tensor in self._outputs.items()}
        return {name: delay for name, delay in delays.items() if delay is not None}

    def __repr__(self) -> str:
        return f"Graph(inputs={list(self._inputs)}, outputs={self._outputs})"

    def _repr_html_(self) -> str:
        ports = {
            "input": {tensor.name: tensor for tensor in self._inputs},
            "output": self._outputs,
            "state": {variable.current.name: variable.current for variable in self._state},
        }
        return graph_summary(ports, self._node)

    def __str__(self) -> str:
        return str(self._node)


def may_follow(before: Sequence[Any], after: Sequence[Any]) -> bool:
    """Whether a state may have the second shape after the first. A run checks what is free."""
    return len(before) == len(after) and all(
        isinstance(old, Dim) or old == new for old, new in zip(before, after, strict=True)
    )


def with_state(graph: Graph, state: Iterable[Variable], bounds: Mapping[str, int] = {}) -> Graph:
    """A graph with the inputs and outputs of `graph`, which may read the variables.

    It keeps those of `bounds` that it has dimensions for.
    """
    result = Graph(graph.inputs, graph.outputs)
    result._state = tuple(state)
    for current, following, initial in result._state:
        if following.dtype != current.dtype or not may_follow(current.shape, following.shape):
            raise InvalidValueError(
                f"variable {current.name!r}: received {following.dtype} of shape "
                f"{following.shape}, expected {current.dtype} of shape {current.shape}"
            )
        result._node.add_variable(current._node, following._node, initial)
    if bounds:
        names = {name for name, _, _ in _core.sizes_in(result._node)}
        result._bounds = {name: most for name, most in bounds.items() if name in names}
    return result
