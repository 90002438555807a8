"""Loops and branches of any model format, as scans."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plait import _ops as ops
from plait import _te as te
from plait._errors import Error, UnsupportedError
from plait._internal import constant_value, inputs_of
from plait._ops import library
from plait._tensor import Tensor

# A loop that stops early still passes its states through the steps that are left.
_MAX_CONDITIONAL_STEPS = 1 << 20
_MAX_UNROLLED_STEPS = 1024
# Counting takes as long as its bound, so a short one is tried first.
_COUNTING_BOUNDS = (1 << 8, 1 << 12, 1 << 16)

# Gives the value of a condition, or refuses it in the format's terms. The text says why it matters.
Evaluate: TypeAlias = Callable[[Tensor, str], Any]


class Step(NamedTuple):
    """What one step gives: the next states, other values to keep, and whether to go on."""

    states: Sequence[Tensor]
    outputs: Sequence[Tensor] = ()
    proceeds: Tensor | None = None


def _in_doubt(condition: Tensor | None) -> Tensor | None:
    """None for a condition that is known to hold."""
    value = None if condition is None else constant_value(condition)
    return None if value is not None and value.all() else condition


def _tensors(values: Sequence[object]) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    if len(tensors) < len(values):
        raise UnsupportedError("it passes on a sequence; expected a constant condition or count")
    return tensors


def scan(
    step: Callable[[list[Tensor], list[Tensor]], Step],
    count: int,
    initial: Sequence[Tensor],
    sequences: Sequence[Tensor] = (),
    starts: Tensor | None = None,
) -> tuple[list[Tensor], list[Tensor]]:
    """The library's scan, without the conditions that always hold."""

    def bound(carried: list[Tensor], rows: list[Tensor]) -> library.Step:
        states, outputs, proceeds = step(carried, rows)
        return library.Step(_tensors(states), _tensors(outputs), _in_doubt(proceeds))

    return library.scan(count, bound, _tensors(initial), sequences, _in_doubt(starts))


def branch(
    flag: Tensor, run: Callable[[bool], list[Tensor]], evaluate: Evaluate, name: str = "branch"
) -> list[Tensor]:
    """Only the side that `flag` picks is computed. Lengths that differ are sizes called `name`."""

    def guarded(side: bool, runs: Tensor) -> list[Tensor]:
        _, outputs = scan(lambda *_: Step([], run(side)), 1, [], starts=runs)
        return [output[0] for output in outputs]

    if constant_value(flag) is None:
        # A scan needs no size, so it suits a loop's body too. It refuses a side that makes one.
        with suppress(UnsupportedError):
            then, otherwise = guarded(True, flag), guarded(False, ops.logical_not(flag))
            if [x.shape for x in then] == [x.shape for x in otherwise]:
                return [ops.where(flag, a, b) for a, b in zip(then, otherwise, strict=True)]
        taken = library.computed_size(f"{name}.taken", flag.astype("int64"), 1)
        then, otherwise = run(True), run(False)
        if [x.ndim for x in then] == [x.ndim for x in otherwise]:
            return library.choose(taken, then, otherwise, name)
    return run(bool(evaluate(flag, "condition, which decides its results' ranks,")))


@dataclass(frozen=True)
class Loop:
    """A true loop where that can be, and otherwise one copy of the body for each iteration."""

    body: Callable[[Tensor, Sequence[Tensor]], Step]  # Of the iteration's number, and the states.
    initial: Sequence[Tensor]
    starts: Tensor | None
    evaluate: Evaluate

    def results(self, most: int | None, *, is_exact: bool = False) -> list[Tensor]:
        """The last states, and then each output of every iteration, up to `most` of them."""
        # Rolling fails if the body needs the iteration's number as a constant, or changes a shape.
        if most is not None:
            try:
                return self._rolled(most, is_exact=is_exact)
            except Error:
                if most > _MAX_UNROLLED_STEPS and (is_exact or self.starts is None):
                    raise
        if self.starts is not None and not is_exact and (count := self.counted(most)) is not None:
            return self.results(count, is_exact=True)
        return self._unrolled(most)

    def counted(self, most: int | None = None) -> int | None:
        """How often it runs, if no data decides that. TensorFlow's loops end by a counter."""
        with suppress(Error):
            return self._count_steps(most)
        return None

    def _deciding_states(self) -> list[int]:
        """Those that the condition reads, in this iteration or through earlier ones."""
        positions = {f"carried{i}": i for i in range(len(self.initial))}
        carried = [
            te.placeholder(x.shape, x.dtype, name)
            for x, name in zip(_tensors(self.initial), positions, strict=True)
        ]
        states, _, proceeds = self.body(te.placeholder((), "int64", "iteration"), carried)
        deciding, pending = [], [] if proceeds is None else [proceeds]
        while pending:
            for source in inputs_of(pending.pop()):
                if source.name in positions:
                    deciding.append(positions.pop(source.name))
                    pending.append(_tensors(states)[deciding[-1]])
        return deciding

    def _count_steps(self, most: int | None) -> int | None:
        deciding = self._deciding_states()

        def step(carried: list[Tensor], _rows: list[Tensor]) -> Step:
            known = dict(zip(deciding, carried[1:], strict=True))
            states = [known.get(i, x) for i, x in enumerate(self.initial)]
            following, _, proceeds = self.body(carried[0], states)
            return Step([ops.add(carried[0], 1), *(following[i] for i in deciding)], (), proceeds)

        initial = [ops.constant(np.int64(0)), *(self.initial[i] for i in deciding)]
        for bound in _COUNTING_BOUNDS:
            count = bound if most is None else min(bound, most)
            trips = constant_value(scan(step, count, initial, starts=self.starts)[0][0])
            if trips is None:
                return None
            if trips < bound:
                return int(trips)
        return None

    def _rolled(self, count: int, *, is_exact: bool = False) -> list[Tensor]:
        """An exact count has the conditions in it already."""
        starts = None if is_exact else self.starts

        def step(carried: list[Tensor], _rows: list[Tensor]) -> Step:
            states, outputs, proceeds = self.body(carried[0], carried[1:])
            proceeds = None if is_exact else proceeds
            may_stop = _in_doubt(starts) is not None or _in_doubt(proceeds) is not None
            if may_stop and outputs:
                raise UnsupportedError("the length of its scan outputs depends on its condition")
            if may_stop and count > _MAX_CONDITIONAL_STEPS:
                raise UnsupportedError(
                    f"it may run {count} times; expected at most {_MAX_CONDITIONAL_STEPS}"
                )
            return Step([ops.add(carried[0], 1), *states], outputs, proceeds)

        initial = [ops.constant(np.int64(0)), *self.initial]
        states, outputs = scan(step, count, initial, starts=starts)
        return states[1:] + outputs

    def _unrolled(self, count: int | None) -> list[Tensor]:
        last = Step(self.initial, (), self.starts)
        outputs: list[Sequence[Tensor]] = []
        while len(outputs) != count and (
            last.proceeds is None
            or self.evaluate(last.proceeds, "condition, which bounds it or decides a shape,")
        ):
            if len(outputs) == _MAX_UNROLLED_STEPS:
                raise UnsupportedError(
                    f"it runs more than {_MAX_UNROLLED_STEPS} times; expected fixed shapes, and a "
                    f"trip count or a condition that ends it within {_COUNTING_BOUNDS[-1]} times"
                )
            last = self.body(ops.constant(np.int64(len(outputs))), last.states)
            outputs.append(last.outputs)
        if not outputs:
            example = self.body(ops.constant(np.int64(0)), last.states)
            return [*last.states, *(x[None][:0] for x in _tensors(example.outputs))]
        columns = zip(*outputs, strict=True)
        return [*last.states, *(ops.stack(xs) for xs in columns)]
