"""How TensorFlow's converter spells the loop that collects a recurrence's results.

Its body replaces row `i` of a carried tensor, in a way whose shapes depend on `i`:

    list = CONCATENATION(SLICE(list, 0, [i, -1]), row, SLICE(list, [i + 1, 0], -1))
    =>     DYNAMIC_UPDATE_SLICE(list, row, [i, -1]), which moves the -1 to 0
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from plait._tflite.model import Model, Operator


class _Spelling:
    def __init__(self, graph: Model) -> None:
        self._tensors = graph.tensors
        self._makers = {name: node for node in graph.operators for name in node.outputs}

    def operands(self, name: str | None, count: int, *codes: str) -> list[str | None]:
        """Those of its maker, if that is such an operator. Otherwise each is None."""
        maker = self._makers.get(name or "")
        is_such = maker is not None and maker.code in codes and len(maker.inputs) == count
        return maker.inputs if maker and is_such else [None] * count

    def holds_only(self, name: str | None, *values: int) -> bool:
        declared = self._tensors.get(name or "")
        if declared is None or declared.type not in ("int32", "int64") or not declared.data.size:
            return False
        return set(declared.array().flat) <= set(values)

    def leading(self, name: str | None, *rest: int) -> str | None:
        """The scalar that starts a vector, if its other entries are among `rest`."""
        first, others = self.operands(name, 2, "CONCATENATION")
        if first is None:
            first = name
        elif not self.holds_only(others, *rest):
            return None
        return self.operands(first, 2, "RESHAPE", "EXPAND_DIMS")[0]

    def is_after(self, name: str | None, counter: str | None) -> bool:
        base, step = self.operands(name, 2, "ADD")
        return counter is not None and base == counter and self.holds_only(step, 1)

    def as_update(self, node: Operator) -> Operator:
        if node.code != "CONCATENATION" or len(node.inputs) != 3 or node.options.get("Axis"):
            return node
        head, row, tail = node.inputs
        whole, start, size = self.operands(head, 3, "SLICE")
        same, restart, rest = self.operands(tail, 3, "SLICE")
        if (
            row is not None
            and self._tensors[row].signature[:1] == (1,)
            and whole == same
            and self.holds_only(start, 0)
            and self.holds_only(rest, -1)
            and self.is_after(self.leading(restart, 0), self.leading(size, -1))
        ):
            return replace(node, code="DYNAMIC_UPDATE_SLICE", inputs=[whole, row, size], options={})
        return node


def with_row_updates(body: Model) -> Model:
    return replace(body, operators=list(map(_Spelling(body).as_update, body.operators)))


class Collected(NamedTuple):
    """A state whose only use is that each step replaces a row. It need not be carried."""

    row: str
    counter: int  # The position of the state that counts the rows.


def collected_states(condition: Model, body: Model) -> dict[int, Collected]:
    spelling, (operators, _) = _Spelling(body), body.needed_by(body.outputs)
    uses = Counter([*body.outputs, *(name for node in operators for name in node.inputs)])
    _, tested = condition.needed_by(condition.outputs)
    found = {}
    for position, (before, after) in enumerate(zip(body.inputs, body.outputs, strict=True)):
        whole, row, start = spelling.operands(after, 3, "DYNAMIC_UPDATE_SLICE")
        counter = spelling.leading(start, 0, -1)
        if (
            row is not None
            and whole == before
            and uses[before] == uses[after] == 1
            and condition.inputs[position] not in tested
            and counter in body.inputs
            and spelling.is_after(body.outputs[body.inputs.index(counter)], counter)
        ):
            found[position] = Collected(row, body.inputs.index(counter))
    return found
