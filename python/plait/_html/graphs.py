"""The graph before and after fusion, as nodes to draw."""

import textwrap
from collections import defaultdict

from plait._formats import format_bytes, format_shape
from plait._html.drawing import LINE_COLUMNS, Node
from plait._html.explanation import Explanation, Kernel, Operator
from plait._markup import count

_MOST_LINES = 3
_MOST_LISTED = 8


def type_of(tensor: Operator) -> str:
    return f"{format_shape(tensor.shape)} {tensor.dtype}"


def operator_nodes(explanation: Explanation) -> list[Node]:
    """Constants are left out, and so is work on them, unless a kernel does only that."""
    operators = explanation.operators
    homes = defaultdict(list)
    for kernel in explanation.kernels:
        for position in filter(explanation.is_computed, kernel.operators):
            homes[position].append(kernel.number)
        if not any(map(explanation.is_computed, kernel.operators)):
            for position in kernel.operators:
                homes[position].append(kernel.number)
    shown = [i for i, tensor in enumerate(operators) if tensor.depends_on_input or i in homes]
    nodes_at = {position: node for node, position in enumerate(shown)}

    def operator_node(position: int) -> Node:
        tensor, kernels = operators[position], homes.get(position, [])
        constants = [operators[i] for i in tensor.operands if i not in nodes_at]
        numbers = ", ".join(map(str, kernels[:_MOST_LISTED]))
        return Node(
            "vanished"
            if not kernels
            else "shared"
            if kernels[1:]
            else explanation.hues[kernels[0]],
            tensor.op,
            [format_shape(tensor.shape)],
            [
                tensor.name,
                f"{tensor.op}: {type_of(tensor)}",
                *(f"constant: {type_of(constant)}" for constant in constants[:_MOST_LISTED]),
                f"in {count(len(kernels), 'kernel')}: {numbers}" if kernels else "in no kernel",
            ],
            [nodes_at[i] for i in tensor.operands if i in nodes_at],
            f"#{kernels[0]}{'+' if kernels[1:] else ''}" if kernels else "",
            kernels,
        )

    results = [[nodes_at[i]] if i in nodes_at else [] for _, i in explanation.outputs]
    return _between_ports(
        explanation, [operator_node(i) for i in shown[explanation.input_count :]], results
    )


def kernel_nodes(explanation: Explanation) -> list[Node]:
    copied: defaultdict[int | None, int] = defaultdict(int)
    for copy in explanation.copies:
        copied[copy.kernel] += copy.bytes

    def kernel_node(kernel: Kernel) -> Node:
        copied_bytes = copied[kernel.number]
        notes = [f"on {kernel.device}"] if kernel.device != "cpu" else []
        notes += [f"copies {format_bytes(copied_bytes)}"] if copied_bytes else []
        ops = " + ".join(kernel.ops)
        kind = explanation.hues[kernel.number] + (" copying" if copied_bytes else "")
        return Node(
            kind + (" offloaded" if kernel.device != "cpu" else ""),
            kernel.name,
            textwrap.wrap(ops, LINE_COLUMNS, max_lines=_MOST_LINES, placeholder=" …") + notes,
            [kernel.name, ops, *notes],
            kernel.sources,
            f"#{kernel.number}",
            [kernel.number],
        )

    nodes = [kernel_node(kernel) for kernel in explanation.kernels]
    return _between_ports(explanation, nodes, explanation.output_sources)


def _between_ports(
    explanation: Explanation, nodes: list[Node], results: list[list[int]]
) -> list[Node]:
    """`results` has the nodes that each output comes from."""

    def port(role: str, left: int, name: str, position: int, sources: list[int]) -> Node:
        role = "state" if left <= explanation.state_count else role
        spelled = type_of(explanation.operators[position])
        return Node("port", name, [spelled], [name, f"{role}: {spelled}"], sources, role)

    inputs, outputs = explanation.input_count, explanation.outputs
    return [
        *(port("in", inputs - i, explanation.operators[i].name, i, []) for i in range(inputs)),
        *nodes,
        *(port("out", len(outputs) - i, *outputs[i], each) for i, each in enumerate(results)),
    ]
