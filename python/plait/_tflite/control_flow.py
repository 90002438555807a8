"""The operators that run subgraphs: IF and WHILE."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from plait import _ops as ops
from plait._control_flow import Loop, Step, branch
from plait._errors import InvalidValueError, UnsupportedError
from plait._internal import constant_value
from plait._tensor import Tensor
from plait._tflite.model import Model
from plait._tflite.node import Converter, Node, Value, require_type
from plait._tflite.tensor_lists import collected_states, with_row_updates


def _evaluate(condition: Tensor, what: str) -> Any:
    if (value := constant_value(condition)) is None:
        raise UnsupportedError(
            f"its {what} depends on the values of the model's inputs; expected results of one "
            "shape, and a counter that ends any loop"
        )
    return value


def _check_ports(graph: Model, inputs: int, outputs: int) -> None:
    if (len(graph.inputs), len(graph.outputs)) != (inputs, outputs):
        raise InvalidValueError(
            f"subgraph {graph.position} has {len(graph.inputs)} inputs and {len(graph.outputs)} "
            f"outputs; expected {inputs} and {outputs}"
        )


def _if(node: Node, condition: Value, *operands: Value) -> list[Tensor]:
    require_type(condition.declared, "bool")
    for graph in node.graphs:
        _check_ports(graph, len(operands), len(node.outputs))

    def run(holds: bool) -> list[Tensor]:
        graph = node.graphs[not holds]
        return node.run(graph, [operand.tensor for operand in operands], graph.outputs)

    return branch(condition.tensor.reshape(()), run, _evaluate)


def _clauses(condition: Model) -> Iterator[str]:
    """The tensors that must all be true for the loop to go on."""
    both = {n.outputs[0]: n for n in condition.operators if n.code == "LOGICAL_AND" and n.outputs}
    pending = condition.outputs[:]
    while pending:
        if (node := both.pop(name := pending.pop(), None)) is None:
            yield name
        else:
            pending += filter(None, node.inputs)


@dataclass(frozen=True)
class _While:
    node: Node
    condition: Model
    body: Model
    initial: list[Tensor]
    # For each state that only collects the steps' rows, the tensor that is a row.
    rows: dict[int, str] = field(default_factory=dict)

    @property
    def carried(self) -> list[int]:
        pairs = enumerate(zip(self.body.inputs, self.body.outputs, strict=True))
        return [at for at, (before, after) in pairs if before != after and at not in self.rows]

    def _every(self, states: Sequence[Tensor]) -> list[Tensor]:
        changed = dict(zip(self.carried, states, strict=False))
        return [changed.get(at, first) for at, first in enumerate(self.initial)]

    def loop(self, test: str) -> Loop:
        """It goes on while the condition's tensor `test` is true."""

        def holds(states: Sequence[Tensor]) -> Tensor:
            return self.node.run(self.condition, self._every(states), [test])[0].reshape(())

        def step(_iteration: Tensor, states: Sequence[Tensor]) -> Step:
            wanted = [*(self.body.outputs[at] for at in self.carried), *self.rows.values()]
            results = self.node.run(self.body, self._every(states), wanted)
            following = results[: len(states)]
            return Step(following, results[len(states) :], holds(following))

        first = [self.initial[at] for at in self.carried]
        return Loop(step, first, holds(first), _evaluate)

    def collecting(self, count: int) -> "_While":
        """Carrying those states would copy each of them at each of the `count` steps."""
        rows = {
            at: row
            for at, (row, counter) in collected_states(self.condition, self.body).items()
            if self.body.tensors[row].shape == (1, *self.initial[at].shape[1:])
            and self.initial[at].shape[:1] >= (count,)
            and (first := constant_value(self.initial[counter])) is not None
            and not first.any()
        }
        return replace(self, rows=rows)

    def results(self, most: int | None, *, is_exact: bool = False) -> list[Tensor]:
        results = self.loop(self.condition.outputs[0]).results(most, is_exact=is_exact)
        finals = self._every(results)
        for at, stacked in zip(self.rows, results[len(self.carried) :], strict=True):
            finals[at] = ops.concatenate([stacked[:, 0], self.initial[at][most:]])
        return finals


def _while(node: Node, *operands: Value) -> list[Tensor]:
    condition, body = node.graphs[0], with_row_updates(node.graphs[1])
    _check_ports(condition, len(operands), 1)
    _check_ports(body, len(operands), len(operands))
    require_type(condition.tensors[condition.outputs[0]], "bool")
    whole = _While(node, condition, body, [operand.tensor for operand in operands])
    if (count := whole.loop(condition.outputs[0]).counted()) is not None:
        return whole.collecting(count).results(count, is_exact=True)
    bounds = (whole.loop(clause).counted() for clause in _clauses(condition))
    return whole.results(min((most for most in bounds if most is not None), default=None))


CONVERTERS: dict[str, Converter] = {"IF": _if, "WHILE": _while}
