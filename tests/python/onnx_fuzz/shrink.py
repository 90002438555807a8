"""Reduces a case to a few nodes that still show its fault."""

import onnx
from onnx import numpy_helper

from onnx_fuzz.case import assemble
from onnx_fuzz.runtimes import every_node


def _without(graph, position):
    smaller = onnx.GraphProto()
    smaller.CopyFrom(graph)
    del smaller.node[position]
    return smaller


def _smaller(case, values, culprit):
    """Simpler cases, the boldest first."""
    graph, outputs = case.model.graph, [value.name for value in case.model.graph.output]

    def variant(graph=graph, outputs=outputs):
        return assemble(graph, outputs, values, case.opset, case.options)

    if culprit is not None and [culprit] != outputs:
        yield variant(outputs=[culprit])
    for option, value in case.options.items():
        rest = {name: other for name, other in case.options.items() if name != option}
        yield case._replace(options=rest)
        if option in ("disable", "free") and len(value) > 1:
            for name in value:
                yield case._replace(options=rest | {option: [x for x in value if x != name]})
    for node in graph.node:
        # Another result of the same node is no simpler, and the two would take turns for ever.
        if len(outputs) > 1 or outputs[0] not in node.output:
            yield from (variant(outputs=[name]) for name in node.output)
    for name in outputs if len(outputs) > 1 else []:
        yield variant(outputs=[other for other in outputs if other != name])

    for position, node in reversed(list(enumerate(graph.node))):
        # Its results become inputs, or constants, or its first operand.
        yield variant(_without(graph, position))
        folded = _without(graph, position)
        folded.initializer.extend(numpy_helper.from_array(values[n].array, n) for n in node.output)
        yield variant(folded)
        if node.input and node.input[0] and node.output[0] not in outputs:
            bypassed = _without(graph, position)
            for user in every_node(bypassed.node):
                user.input[:] = [node.input[0] if n == node.output[0] else n for n in user.input]
            yield variant(bypassed)


def shrink(case, examine):
    """`examine` takes a case to its verdict and its values. Returns a case and its verdict."""
    verdict, values = examine(case)
    while True:
        for candidate in _smaller(case, values, verdict.output):
            its_verdict, its_values = examine(candidate)
            if its_verdict.kind == verdict.kind:
                case, verdict, values = candidate, its_verdict, its_values
                break
        else:
            return case, verdict
