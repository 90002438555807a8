"""The option `state`, which turns pairs of an input and an output into hidden variables."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait import _arguments as check
from plait._dim import is_fixed
from plait._errors import InvalidValueError, UnsupportedError
from plait._graph import Graph, Variable, may_follow, with_state
from plait._internal import inputs_of
from plait._ops import library
from plait._tensor import Tensor


def checked_state(op: str, state: object) -> dict[str, str]:
    if state is None:
        return {}
    if not isinstance(state, Mapping):
        check.refuse_type(op, "state", state, "a dict from an input's name to an output's")
    patterns = {check.text(op, "state", x): check.text(op, "state", y) for x, y in state.items()}
    for before, after in patterns.items():
        if before.count("*") != after.count("*"):
            raise InvalidValueError(
                f"{op}: received the state {before!r}: {after!r}, expected as many * in each name"
            )
    return patterns


def paired(inputs: Collection[str], patterns: Mapping[str, str]) -> dict[str, str]:
    """The output that each hidden input takes its next value from."""
    pairs: dict[str, str] = {}
    for before, after in patterns.items():
        expression = re.compile("(.*)".join(map(re.escape, before.split("*"))), re.DOTALL)
        if not (matches := list(filter(None, map(expression.fullmatch, inputs)))):
            raise InvalidValueError(f"state: no input matches {before!r}; they are {list(inputs)}")
        for match in matches:
            pieces = zip(after.split("*"), [*match.groups(), ""], strict=True)
            output = "".join(fixed + matched for fixed, matched in pieces)
            if pairs.setdefault(match[0], output) != output:
                raise InvalidValueError(
                    f"state: input {match[0]!r} is paired with {pairs[match[0]]!r} and with "
                    f"{output!r}; expected one output"
                )
    return pairs


def _variable(
    current: Tensor, output: str, following: Tensor, initial: NDArray[Any] | None
) -> Variable:
    """By default it starts as zeros, which a quantized tensor holds as its zero point."""
    before: Any
    after: Any
    for what, before, after in [
        ("shape", current.shape, following.shape),
        ("dtype", current.dtype, following.dtype),
        ("scale and zero point", current._node.quantization, following._node.quantization),
    ]:
        if not (may_follow(before, after) if what == "shape" else before == after):
            raise UnsupportedError(
                f"state: input {current.name!r} has {what} {before}, and output {output!r} has "
                f"{after}; expected a state that keeps its {what}"
            )
    if initial is None:
        _, zero = current._node.quantization or (1, 0)
        initial = np.full(current.shape if is_fixed(*current.shape) else (), zero, current.dtype)
    return Variable(current, library.fresh(following), initial)


def hiding_state(graph: Graph, patterns: Mapping[str, str]) -> Graph:
    return hiding(graph, paired([tensor.name for tensor in graph.inputs], patterns))


def hiding(
    graph: Graph, pairs: Mapping[str, str], initial: Mapping[str, NDArray[Any]] = {}
) -> Graph:
    if not pairs:
        return graph
    inputs, outputs = {tensor.name: tensor for tensor in graph.inputs}, graph.outputs
    variables = list(graph._state)
    for before, after in pairs.items():
        if after not in outputs:
            raise InvalidValueError(
                f"state: input {before!r} needs the output {after!r}; they are {list(outputs)}"
            )
        variables.append(_variable(inputs[before], after, outputs[after], initial.get(before)))
    shown = {name: tensor for name, tensor in outputs.items() if name not in pairs.values()}
    if not shown:
        raise InvalidValueError("state: it takes every output; expected at least one to be left")
    given = [tensor for name, tensor in inputs.items() if name not in pairs]
    for name, tensor in shown.items():
        # The next run overwrites the state, so no output may be a view of it.
        if pairs.keys() >= {source.name for source in inputs_of(tensor)}:
            shown[name] = library.fresh(tensor)
    return with_state(Graph(given, shown), variables, graph._bounds)
