"""`integer_io` for ONNX. The result is a model again, so that a saved module needs no option."""

import copy
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from plait._dtypes import is_float
from plait._errors import UnsupportedError
from plait._integer_io import Operation, Plan, Role, Steps, make_plan, single_steps, unused_name
from plait._onnx.importer import constant_in
from plait._onnx.model import dtype_of, needed_by, operator_of, with_subgraphs
from plait._onnx.nesting import subgraphs
from plait._onnx.ports import declared_input, true_inputs
from plait._onnx.scope import describe

_ROLES = {
    **dict.fromkeys(("QuantizeLinear", "com.microsoft.QuantizeLinear"), Role.QUANTIZES),
    **dict.fromkeys(("DequantizeLinear", "com.microsoft.DequantizeLinear"), Role.DEQUANTIZES),
    **dict.fromkeys(
        ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"), Role.MOVES
    ),
    **dict.fromkeys(("Shape", "Size"), Role.MEASURES),
}


def plan_for(
    model: onnx.ModelProto, outputs: Sequence[str], is_cut: bool, hidden: Collection[str]
) -> Plan:
    nodes, needed = needed_by(model.graph, outputs)
    operations = [
        Operation(describe(x), _role(x), _reads(x), x.output, partial(_steps, model, x))
        for x in nodes
    ]
    floats = [
        name
        for name, value in true_inputs(model.graph).items()
        if (name in needed or not is_cut) and is_float(declared_input(value).dtype)
    ]
    return make_plan(operations, floats, {name: name for name in outputs}, hidden)


def _role(node: onnx.NodeProto) -> Role | None:
    """The importer refuses a node that lacks a part."""
    role = _ROLES.get(operator_of(node))
    count = 2 if role in (Role.QUANTIZES, Role.DEQUANTIZES) else 1
    return role if len(node.output) == 1 and sum(map(bool, node.input[:count])) == count else None


def _inner_outputs(node: onnx.NodeProto) -> Iterator[onnx.ValueInfoProto]:
    """A branch may give a value of the graph around it as its own."""
    return (x for inner in with_subgraphs(node) for body in subgraphs(inner) for x in body.output)


def _reads(node: onnx.NodeProto) -> list[str]:
    names = [name for inner in with_subgraphs(node) for name in inner.input]
    return names + [value.name for value in _inner_outputs(node)]


def _parameter(model: onnx.ModelProto, name: str, what: str) -> NDArray[Any]:
    if (value := constant_in(model, name)) is None:
        raise UnsupportedError(f"its {what} depends on the model's inputs; expected a constant")
    return value


def _steps(model: onnx.ModelProto, node: onnx.NodeProto) -> Steps:
    scale = _parameter(model, node.input[1], "scale")
    if any(node.input[2:3]):
        zero_point = _parameter(model, node.input[2], "zero point")
        return single_steps(zero_point.dtype, scale, zero_point)
    if _role(node) is Role.DEQUANTIZES:
        return single_steps(None, scale, 0)
    requested = next((each.i for each in node.attribute if each.name == "output_dtype"), 0)
    return single_steps(dtype_of(requested or onnx.TensorProto.UINT8, "its result"), scale, 0)


def applying(plan: Plan, original: onnx.ModelProto) -> tuple[onnx.ModelProto, dict[str, Steps]]:
    """A copy with integer ports, and the tensors of it that are to carry their steps."""
    model = copy.deepcopy(original)
    graph, steps = model.graph, plan.steps()
    for port in (*graph.input, *graph.output):
        if port.name in steps:
            dtype = steps[port.name].dtype
            element = 0 if dtype is None else onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            port.type.tensor_type.elem_type = element
    makers = {name: node for node in graph.node for name in node.output}
    for name in plan.passed_on:
        makers[name].CopyFrom(_identity(makers[name].input[0], name))

    taken = {x for top in graph.node for y in with_subgraphs(top) for x in (*y.input, *y.output)}
    taken.update(value.name for value in (*graph.input, *graph.initializer))

    def fresh(name: str) -> str:
        taken.add(name := unused_name(name, taken))
        return name

    copies, results = [], []
    for output, route in plan.routes.items():
        latest = route.source
        for name in route.moves:
            copies.append(move := copy.deepcopy(makers[name]))
            steps.setdefault(latest, route.steps)
            move.input[0], move.output[0] = latest, fresh(f"{name}_integers")
            latest = move.output[0]
        steps.setdefault(latest, route.steps)
        results.append(_identity(latest, output))
    graph.node.extend(copies)
    _rename(graph, {name: fresh(f"{name}_floats") for name in plan.routes})
    graph.node.extend(results)
    return model, steps


def _identity(source: str, result: str) -> onnx.NodeProto:
    return onnx.helper.make_node("Identity", [source], [result])


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for top in graph.node:
        for node in with_subgraphs(top):
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for value in _inner_outputs(top):
            value.name = names.get(value.name, value.name)
