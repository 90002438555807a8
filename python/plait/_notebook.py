"""What a notebook shows for a graph or a module. It takes its style from the notebook."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, Protocol

from plait import _core
from plait._formats import format_bytes
from plait._markup import Content, Markup, count, element, name, table

_MOST_ROWS = 200
_NAME_COLUMNS = 80


class _Typed(Protocol):
    @property
    def shape(self) -> tuple[Any, ...]: ...
    @property
    def dtype(self) -> Any: ...


def port_table(ports: Mapping[str, Mapping[str, _Typed]]) -> Markup:
    """`ports` are by role and name. With free dimensions, a size or a type may be unknown."""
    return table(
        ["", "name", "shape", "type", ">size"],
        (
            [
                role,
                name(key, _NAME_COLUMNS),
                name(" \N{MULTIPLICATION SIGN} ".join(map(str, port.shape)) or "scalar"),
                "" if port.dtype is None else str(port.dtype),
                _size_of(port),
            ]
            for role, each in ports.items()
            for key, port in each.items()
        ),
    )


def graph_summary(ports: Mapping[str, Mapping[str, _Typed]], graph: _core.Graph) -> str:
    ops: Counter[str] = Counter()
    constant_bytes, inputs = 0, len(ports["input"]) + len(ports["state"])
    for _, op, shape, dtype, _, depends_on_input in _core.outline(graph)[0][inputs:]:
        if depends_on_input:
            ops[op] += 1
        elif op == "constant":
            constant_bytes += math.prod(map(int, shape)) * dtype.itemsize
    return _summary(
        "Graph",
        f"{count(ops.total(), 'operator')}, {format_bytes(constant_bytes)} of constants",
        port_table(ports),
        _folded("Operators", ["operator", ">count"], [list(pair) for pair in ops.most_common()]),
    )


def module_summary(named: Mapping[str, Mapping[str, _Typed]], report: dict[str, Any] | None) -> str:
    ports = port_table(named)
    if report is None:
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


def _size_of(port: _Typed) -> str | None:
    if port.dtype is None or any(isinstance(extent, str) for extent in port.shape):
        return None
    return format_bytes(math.prod(port.shape) * port.dtype.itemsize)


def _summary(kind: str, figures: str, *parts: Content) -> str:
    return str(element("div", element("p", element("b", f"plait.{kind}"), f": {figures}"), parts))


def _folded(heading: str, headers: list[str], rows: list[list[Content]]) -> Markup | None:
    """A notebook stores what it shows, so a long table is cut."""
    if not rows:
        return None
    rest = element("p", f"and {len(rows) - _MOST_ROWS:,} more") if rows[_MOST_ROWS:] else None
    return element("details", element("summary", heading), table(headers, rows[:_MOST_ROWS]), rest)
