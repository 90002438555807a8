"""Operators that run a graph of their own: If, Loop and Scan."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from plait import _ops as ops
from plait._control_flow import Loop, Step, branch, scan
from plait._dim import longer
from plait._errors import InvalidValueError, UnsupportedError
from plait._onnx.node import Converter, Node
from plait._onnx.value import Items, Operand
from plait._ops import library
from plait._tensor import Tensor


def _if(node: Node, condition: Tensor) -> list[Operand]:
    node.ignore("then_branch", "else_branch")
    layouts: list[list[Operand]] = []

    def run(holds: bool) -> list[Tensor]:
        """A sequence passes as its tensors."""
        results: list[Operand] = [*node.run("then_branch" if holds else "else_branch", [])]
        layouts.append(results)
        return [x for y in results for x in (y.tensors if isinstance(y, Items) else [y])]

    flat = iter(branch(ops.reshape(condition, ()), run, node.value_of, node.name))
    if len({tuple(isinstance(y, Items) and len(y.tensors) for y in ys) for ys in layouts}) > 1:
        raise UnsupportedError("its branches give sequences of different lengths; expected one")
    return [
        Items(tuple(islice(flat, len(y.tensors))), y.dtype) if isinstance(y, Items) else next(flat)
        for y in layouts[-1]
    ]


def _loop(
    node: Node, trips: Tensor | None = None, condition: Tensor | None = None, *initial: Tensor
) -> list[Tensor]:
    running = ops.constant(np.ones(() if condition is None else condition.shape, bool))

    def body(iteration: Tensor, states: Sequence[Tensor]) -> Step:
        results = node.run("body", [iteration, running, *states])
        if len(results) <= len(states):
            raise InvalidValueError(
                f"its body has {len(results)} outputs; expected a condition and {len(states)} more"
            )
        # Without a first condition, the specification ignores the later ones.
        proceeds = None if condition is None else ops.reshape(results[0], ())
        return Step(results[1 : 1 + len(states)], results[1 + len(states) :], proceeds)

    starts = None if condition is None else ops.reshape(condition, ())
    most = None if trips is None else node.known("M", 1)[0]
    if trips is not None:
        most = longer(node.ints("M", 1)[0] if most is None else most, 0)
    return Loop(body, initial, starts, node.value_of).results(most)


def _scan_one(node: Node, inputs: Sequence[Tensor]) -> list[Tensor]:
    count = node.choice("num_scan_inputs", range(1, len(inputs) + 1))
    initial, kept = inputs[:-count], node.output_count - len(inputs) + count
    directions = node.ints("directions" if node.opset < 9 else "scan_input_directions", count, 0)
    sequences = [
        library.move_axis(x, axis, 0)[:: -1 if backwards else 1]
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

    states, outputs = scan(step, lengths.pop(), initial, sequences)
    return states + [
        library.move_axis(y[:: -1 if backwards else 1], 0, axis)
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
    return scan(lambda _, rows: Step([], _scan_one(node, rows)), others[0].shape[0], [], others)[1]


CONVERTERS: dict[str, Converter] = {"If": _if, "Loop": _loop, "Scan": _scan}
