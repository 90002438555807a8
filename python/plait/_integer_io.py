"""The option `integer_io`: which conversions at a model's ends to leave to its caller.

x: float -> reshape -> quantize -> ... -> dequantize -> transpose -> y: float
=>  x: int8 -> reshape -> ... -> transpose -> y: int8

This decides, for every format. Each importer describes its nodes, and applies the plan.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from plait._dtypes import is_float
from plait._errors import Error, UnsupportedError, blaming


class Steps(NamedTuple):
    """An integer `q` stands for `scale * (q - zero_point)`. An output's dtype may be None."""

    dtype: Any
    scale: float
    zero_point: int

    def __str__(self) -> str:
        return f"{self.dtype} with scale {self.scale:.9g} and zero point {self.zero_point}"


class Role(Enum):
    """What a node does with its first input."""

    QUANTIZES = auto()
    DEQUANTIZES = auto()
    MOVES = auto()
    MEASURES = auto()  # It reads only the shape.


class Operation(NamedTuple):
    """A node. One that has a role has one output, and a first input."""

    description: str
    role: Role | None
    inputs: Sequence[str | None]
    outputs: Sequence[str]
    steps: Callable[[], Steps]  # Of one that quantizes or dequantizes.


class Route(NamedTuple):
    """An output is the integers `source`, moved by the nodes that make `moves`, in that order."""

    steps: Steps
    source: str
    moves: list[str]


@dataclass
class Plan:
    # The inputs that become integers, and the tensors between them and their quantizers.
    retyped: dict[str, Steps] = field(default_factory=dict)
    # The results of the quantizers, which now only pass their inputs on.
    passed_on: set[str] = field(default_factory=set)
    # Other nodes may still read the floats, so an output gets its own copy of each move.
    routes: dict[str, Route] = field(default_factory=dict)
    # Why each other output has no route. That is a fault only if it turns out to be of floats.
    obstacles: dict[str, str] = field(default_factory=dict)

    def steps(self) -> dict[str, Steps]:
        """Of the tensors that the model has as floats, and the graph as integers."""
        return self.retyped | {name: route.steps for name, route in self.routes.items()}

    def refuse_floats(self, outputs: Iterable[tuple[str, Any]]) -> None:
        """Of outputs' names and dtypes."""
        for name, dtype in outputs:
            if name in self.obstacles and dtype is not None and is_float(dtype):
                raise UnsupportedError(f"{_subject('output', name)}: {self.obstacles[name]}")


def single_steps(dtype: Any, scales: ArrayLike, zero_points: ArrayLike) -> Steps:
    """A header has room for one scale and one zero point."""
    scale, zero_point = np.unique(scales), np.unique(zero_points)
    for what, values in (("scales", scale), ("zero points", zero_point)):
        if values.size != 1:
            raise UnsupportedError(f"it has {values.size} different {what}; expected one")
    if not 0 < scale[0] < math.inf:
        raise UnsupportedError(f"it has the scale {scale[0]}; expected a positive one")
    return Steps(dtype, float(scale[0]), int(zero_point[0]))


def unused_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


def make_plan(
    operations: Sequence[Operation],
    float_inputs: Iterable[str],
    outputs: dict[str, str],
    hidden: Collection[str],
) -> Plan:
    """`outputs` has each port's tensor. The `hidden` ports become state, and stay as they are."""
    plan, readers = Plan(), defaultdict(list)
    for operation in operations:
        for name in dict.fromkeys(operation.inputs):
            readers[name].append(operation)
    for name in float_inputs:
        if name not in hidden:
            with blaming(_subject("input", name)):
                _retype(plan, name, readers, set(outputs.values()))
    makers = {name: operation for operation in operations for name in operation.outputs}
    for port, name in outputs.items():
        if port not in hidden:
            try:
                plan.routes[port] = _route(name, makers)
            except Error as error:
                plan.obstacles[port] = str(error)
    return plan


def _subject(kind: str, name: str) -> str:
    return f"integer_io: {kind} {name!r} cannot be an integer"


def _steps_of(operation: Operation) -> Steps:
    with blaming(operation.description):
        return operation.steps()


def _retype(
    plan: Plan, port: str, readers: dict[str | None, list[Operation]], outputs: Collection[str]
) -> None:
    tensors, found = [port], {}
    for name in tensors:
        if name in outputs:
            raise UnsupportedError(f"it reaches the output {name!r} as floats")
        for reader in readers[name]:
            if reader.role in (None, Role.DEQUANTIZES) or name in reader.inputs[1:]:
                raise UnsupportedError(
                    f"{reader.description} reads it as floats; expected only nodes that quantize "
                    "it at a constant scale, or that reshape or transpose it before that"
                )
            if reader.role is Role.QUANTIZES:
                found[_steps_of(reader)] = reader
                plan.passed_on.update(reader.outputs)
            elif reader.role is Role.MOVES and reader.outputs[0] not in tensors:
                tensors.append(reader.outputs[0])
    if not found:
        raise UnsupportedError("no node quantizes it")
    if len(found) > 1:
        ways = " and ".join(f"to {steps} by {node.description}" for steps, node in found.items())
        raise UnsupportedError(f"it is quantized {ways}; expected one way")
    plan.retyped |= dict.fromkeys(tensors, next(iter(found)))


def _route(name: str, makers: dict[str, Operation]) -> Route:
    moves: list[str] = []
    while (maker := makers.get(name)) and name not in moves:
        if maker.role is Role.DEQUANTIZES:
            return Route(_steps_of(maker), str(maker.inputs[0]), moves[::-1])
        if maker.role is not Role.MOVES:
            raise UnsupportedError(
                f"{maker.description} computes it as floats; expected a node that dequantizes it, "
                "and after that only reshapes and transposes"
            )
        moves.append(name)
        name = str(maker.inputs[0])
    raise UnsupportedError(f"it comes from {name!r}, which no node dequantizes")
