"""What a notebook shows for a graph or a module. It takes its style from the notebook."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping

from plait._errors import Error
from plait._formats import format_bytes
from plait._graph import Graph
from plait._html.explanation import Operator, outline
from plait._html.markup import Content, Markup, count, element, name, table
from plait._module import Module, Port
from plait._tensor import Tensor

_MOST_ROWS = 200
_NAME_COLUMNS = 80


def port_table(ports: Mapping[str, Iterable[Port]]) -> Markup:
    """`ports` are by role. With free dimensions, a size or a type may be unknown."""
    return table(
        ["", "name", "shape", "type", ">size"],
        (
            [
                role,
                name(port.name, _NAME_COLUMNS),
                name(" \N{MULTIPLICATION SIGN} ".join(map(str, port.shape)) or "scalar"),
                "" if port.dtype is None else str(port.dtype),
                None if port.nbytes is None else format_bytes(port.nbytes),
            ]
            for role, each in ports.items()
            for port in each
        ),
    )


def graph_summary(graph: Graph) -> str:
    tensors, _ = outline(graph)
    inputs = len(graph.inputs) + len(graph._state)
    ops = Counter(tensor.op for tensor in tensors[inputs:] if tensor.depends_on_input)
    constant_bytes = sum(_size(tensor) for tensor in tensors if tensor.op == "constant")
    named = {
        "input": {tensor.name: tensor for tensor in graph.inputs},
        "output": graph.outputs,
        "state": {variable.current.name: variable.current for variable in graph._state},
    }
    ports = {
        role: [Port(key, tensor.shape, tensor.dtype, _size(tensor)) for key, tensor in each.items()]
        for role, each in named.items()
    }
    return _summary(
        "Graph",
        f"{count(ops.total(), 'operator')}, {format_bytes(constant_bytes)} of constants",
        port_table(ports),
        _folded("Operators", ["operator", ">count"], [list(pair) for pair in ops.most_common()]),
    )


def module_summary(module: Module) -> str:
    ports = port_table({"input": module.inputs, "output": module.outputs, "state": module.state})
    try:
        report = module.report
    except Error:
        return _summary("Module", "it has free dimensions, and compiles when it is called", ports)
    kernels: list[list[Content]] = [
        [number, name(kernel["name"], _NAME_COLUMNS), " + ".join(kernel["ops"]), kernel["device"]]
        for number, kernel in enumerate(report["kernels"], 1)
    ]
    copies: list[list[Content]] = [
        [copy["op"], format_bytes(copy["bytes"]), name(copy["reason"])] for copy in report["copies"]
    ]
    return _summary(
        "Module",
        f"{count(len(kernels), 'kernel')}, {count(report['macs'], 'multiply-add')}, "
        f"{format_bytes(report['copied_bytes'])} copied, "
        f"{format_bytes(report['arena_bytes'])} of arena, "
        f"{format_bytes(report['weight_bytes'])} of weights",
        ports,
        _folded("Kernels", [">#", "kernel", "operators fused", "device"], kernels),
        _folded("Copies", ["copy", ">size", "reason"], copies),
    )


def _size(tensor: Tensor | Operator) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def _summary(kind: str, figures: str, *parts: Content) -> str:
    return str(element("div", element("p", element("b", f"plait.{kind}"), f": {figures}"), parts))


def _folded(heading: str, headers: list[str], rows: list[list[Content]]) -> Markup | None:
    """A notebook stores what it shows, so a long table is cut."""
    if not rows:
        return None
    rest = element("p", f"and {len(rows) - _MOST_ROWS:,} more") if rows[_MOST_ROWS:] else None
    return element("details", element("summary", heading), table(headers, rows[:_MOST_ROWS]), rest)
