"""Recurrences, which stay loops however many steps they have."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from plait import _core, ops, te
from plait._internal import constant_value
from plait._tensor import Tensor


class Step(NamedTuple):
    """What one step gives: the next states, other values to keep, and whether to go on."""

    states: Sequence[Tensor]
    outputs: Sequence[Tensor] = ()
    proceeds: Tensor | None = None


class Scanned(NamedTuple):
    """The last states, and each output of every step, stacked along a new first axis."""

    states: list[Tensor]
    outputs: list[Tensor]


def is_certain(condition: Tensor | None) -> bool:
    value = np.True_ if condition is None else constant_value(condition)
    return value is not None and bool(value.all())


def scan(
    step: Callable[[list[Tensor], list[Tensor]], Step],
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    *,
    count: int | None = None,
    starts: Tensor | None = None,
) -> Scanned:
    """Runs `step(states, rows)` on each row of `sequences`, or else `count` times.

    `step` is called once, on placeholders, and may read any other tensor. What it builds is
    computed at every step, so work that needs no state is best done beforehand. An output that is
    one of the next states costs nothing more.

    `starts` and `Step.proceeds` are scalar bools. From when one is false, no step is computed: the
    states stay as they are, and the outputs are zeros.
    """
    count = sequences[0].shape[0] if count is None else count
    if count == 1 and is_certain(starts):
        states, outputs, _ = step(list(initial), [sequence[0] for sequence in sequences])
        return Scanned(list(states), [output[None] for output in outputs])

    flag = te.placeholder((), "bool", name="proceeds")
    carried = [te.placeholder(x.shape, x.dtype, f"state{i}") for i, x in enumerate(initial)]
    rows = [te.placeholder(x.shape[1:], x.dtype, f"row{i}") for i, x in enumerate(sequences)]
    states, outputs, proceeds = step(list(carried), rows)
    is_conditional = not (is_certain(starts) and is_certain(proceeds))
    if is_conditional:
        always = ops.constant(np.True_)
        carried = [flag, *carried]
        initial = [always if starts is None else starts, *initial]
        states = [always if proceeds is None else proceeds, *states]

    graph = _core.Graph(
        [tensor._node for tensor in (*carried, *rows)],
        [(f"result{i}", tensor._node) for i, tensor in enumerate((*states, *outputs))],
    )
    first, sliced = ([tensor._node for tensor in tensors] for tensors in (initial, sequences))
    results = list(map(Tensor, _core.scan(count, first, sliced, graph, is_conditional)))
    return Scanned(results[is_conditional : len(states)], results[len(states) :])
