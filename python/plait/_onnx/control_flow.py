"""Operators that run a graph of their own: If, Loop and Scan."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from plait import ops, te
from plait._errors import Error, InvalidValueError, UnsupportedError
from plait._internal import constant_value, inputs_of
from plait._onnx.node import Converter, Node
from plait._onnx.views import move_axis
from plait._ops.scan import Step, is_certain, scan
from plait._tensor import Tensor

# A loop that stops early still passes its states through the steps that are left.
_MAX_CONDITIONAL_STEPS = 1 << 20
_MAX_UNROLLED_STEPS = 1024
# Counting takes as long as its bound, so a short one is tried first.
_COUNTING_BOUNDS = (1 << 8, 1 << 12, 1 << 16)


def _scalar(x: Tensor) -> Tensor:
    return ops.reshape(x, ())


def _if(node: Node, condition: Tensor) -> list[Tensor]:
    node.ignore("then_branch", "else_branch")
    flag = _scalar(condition)

    def taken() -> list[Tensor]:
        holds = node.value_of(flag, "condition, which decides its results' shapes,")
        return node.run("then_branch" if holds else "else_branch", [])

    def guarded(branch: str, runs: Tensor) -> list[Tensor]:
        once = scan(lambda *_: Step([], node.run(branch, [])), [], count=1, starts=runs)
        return [output[0] for output in once.outputs]

    if constant_value(flag) is not None:
        return taken()
    then, otherwise = guarded("then_branch", flag), guarded("else_branch", ops.logical_not(flag))
    if [x.shape for x in then] != [x.shape for x in otherwise]:
        return taken()
    return [ops.where(flag, a, b) for a, b in zip(then, otherwise, strict=True)]


class _Loop:
    """A true loop where that can be, and otherwise one copy of the body for each iteration."""

    def __init__(self, node: Node, condition: Tensor | None, initial: Sequence[Tensor]) -> None:
        self._node = node
        self._starts = None if condition is None else _scalar(condition)
        self._initial = initial
        self._running = ops.constant(np.ones(() if condition is None else condition.shape, bool))

    def _step(self, iteration: Tensor, states: Sequence[Tensor]) -> Step:
        results = self._node.run("body", [iteration, self._running, *states])
        if len(results) <= len(states):
            raise InvalidValueError(
                f"its body has {len(results)} outputs; expected a condition and {len(states)} more"
            )
        # Without a first condition, the specification ignores the later ones.
        proceeds = None if self._starts is None else _scalar(results[0])
        return Step(results[1 : 1 + len(states)], results[1 + len(states) :], proceeds)

    def _deciding_states(self) -> list[int]:
        """Those that the condition reads, in this iteration or through earlier ones."""
        positions = {f"carried{i}": i for i in range(len(self._initial))}
        carried = [
            te.placeholder(x.shape, x.dtype, name)
            for x, name in zip(self._initial, positions, strict=True)
        ]
        states, _, proceeds = self._step(te.placeholder((), "int64", "iteration"), carried)
        deciding, pending = [], [] if proceeds is None else [proceeds]
        while pending:
            for source in inputs_of(pending.pop()):
                if source.name in positions:
                    deciding.append(positions.pop(source.name))
                    pending.append(states[deciding[-1]])
        return deciding

    def counted(self, most: int | None) -> int | None:
        """How often it runs, if no data decides that. TensorFlow's loops end by a counter."""
        deciding = self._deciding_states()

        def step(carried: list[Tensor], _rows: list[Tensor]) -> Step:
            known = dict(zip(deciding, carried[1:], strict=True))
            states = [known.get(i, x) for i, x in enumerate(self._initial)]
            following, _, proceeds = self._step(carried[0], states)
            return Step([ops.add(carried[0], 1), *(following[i] for i in deciding)], (), proceeds)

        initial = [ops.constant(np.int64(0)), *(self._initial[i] for i in deciding)]
        for bound in _COUNTING_BOUNDS:
            count = bound if most is None else min(bound, most)
            trips = constant_value(scan(step, initial, count=count, starts=self._starts).states[0])
            if trips is None:
                return None
            if trips < bound:
                return int(trips)
        return None

    def rolled(self, count: int, *, is_exact: bool = False) -> list[Tensor]:
        """An exact count has the conditions in it already."""
        starts = None if is_exact else self._starts

        def step(carried: list[Tensor], _rows: list[Tensor]) -> Step:
            states, outputs, proceeds = self._step(carried[0], carried[1:])
            proceeds = None if is_exact else proceeds
            may_stop = not (is_certain(starts) and is_certain(proceeds))
            if may_stop and outputs:
                raise UnsupportedError("the length of its scan outputs depends on its condition")
            if may_stop and count > _MAX_CONDITIONAL_STEPS:
                raise UnsupportedError(
                    f"it may run {count} times; expected at most {_MAX_CONDITIONAL_STEPS}"
                )
            return Step([ops.add(carried[0], 1), *states], outputs, proceeds)

        initial = [ops.constant(np.int64(0)), *self._initial]
        states, outputs = scan(step, initial, count=count, starts=starts)
        return states[1:] + outputs

    def unrolled(self, count: int | None) -> list[Tensor]:
        last = Step(self._initial, (), self._starts)
        outputs: list[Sequence[Tensor]] = []
        while len(outputs) != count and (
            last.proceeds is None
            or self._node.value_of(last.proceeds, "condition, which bounds it or decides a shape,")
        ):
            if len(outputs) == _MAX_UNROLLED_STEPS:
                raise UnsupportedError(
                    f"it runs more than {_MAX_UNROLLED_STEPS} times; expected fixed shapes, and a "
                    f"trip count or a condition that ends it within {_COUNTING_BOUNDS[-1]} times"
                )
            last = self._step(ops.constant(np.int64(len(outputs))), last.states)
            outputs.append(last.outputs)
        if not outputs:
            example = self._step(ops.constant(np.int64(0)), last.states)
            return [*last.states, *(x[None][:0] for x in example.outputs)]
        columns = zip(*outputs, strict=True)
        return [*last.states, *(ops.concatenate([x[None] for x in xs], 0) for xs in columns)]


def _loop(
    node: Node, trips: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor
) -> list[Tensor]:
    loop = _Loop(node, condition, initial)
    most = None if trips is None else max(node.ints("M", 1)[0], 0)
    # Rolling fails if the body needs the iteration's number as a constant, or changes a shape.
    if most is not None:
        try:
            return loop.rolled(most)
        except Error:
            if most > _MAX_UNROLLED_STEPS and condition is None:
                raise
    if condition is not None:
        with suppress(Error):
            if (count := loop.counted(most)) is not None:
                return loop.rolled(count, is_exact=True)
    return loop.unrolled(most)


def _scan_one(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    count = node.choice("num_scan_inputs", range(1, len(inputs) + 1))
    initial, kept = inputs[:-count], node.output_count - len(inputs) + count
    directions = node.ints("directions" if node.opset < 9 else "scan_input_directions", count, 0)
    sequences = [
        move_axis(x, axis, 0)[:: -1 if backwards else 1]
        for x, axis, backwards in zip(
            inputs[-count:], node.ints("scan_input_axes", count, 0), directions, strict=True
        )
    ]
    if len(lengths := {x.shape[0] for x in sequences}) > 1:
        raise InvalidValueError(f"its sequences have the lengths {sorted(lengths)}; expected one")

    def step(states: list[Tensor], rows: list[Tensor]) -> Step:
        results = node.run("body", states + rows)
        if len(results) != node.output_count or kept < 0:
            raise InvalidValueError(
                f"its body has {len(results)} outputs; expected its own {node.output_count}, "
                "and one for each state"
            )
        return Step(results[: len(states)], results[len(states) :])

    states, outputs = scan(step, initial, sequences)
    return states + [
        move_axis(y[:: -1 if backwards else 1], 0, axis)
        for y, axis, backwards in zip(
            outputs,
            node.ints("scan_output_axes", kept, 0),
            node.ints("scan_output_directions", kept, 0),
            strict=True,
        )
    ]


def _scan(node: Node, first: Tensor | None, *others: Tensor) -> list[Tensor]:
    if node.opset >= 9 and first is not None:
        return _scan_one(node, [first, *others])
    if first is not None:
        raise UnsupportedError("'sequence_lens' is not supported; expected sequences of one length")
    if not others or not all(x.ndim for x in others):
        raise InvalidValueError("it has an input without a batch axis; expected one on each")
    return scan(lambda _, rows: Step([], _scan_one(node, rows)), [], others).outputs


CONVERTERS: dict[str, Converter] = {"If": _if, "Loop": _loop, "Scan": _scan}
