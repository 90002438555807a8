"""`integer_io` for TFLite."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial

import numpy as np

from plait._dtypes import is_float
from plait._integer_io import Operation, Plan, Role, Steps, make_plan, single_steps, unused_name
from plait._tflite.model import Declaration, Model, Operator
from plait._tflite.node import QUANTIZED_TYPES, require_type, scales_of

_ROLES = {
    "QUANTIZE": Role.QUANTIZES,
    "DEQUANTIZE": Role.DEQUANTIZES,
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE", "TRANSPOSE"), Role.MOVES),
    "SHAPE": Role.MEASURES,
}


def plan_for(model: Model, outputs: dict[str, str], is_cut: bool, hidden: Collection[str]) -> Plan:
    """`outputs` has each port's tensor."""
    operators, needed = model.needed_by(outputs.values())
    operations = [
        Operation(
            f"{x.code} node {x.index}", _role(x), x.inputs, x.outputs, partial(_steps, model, x)
        )
        for x in operators
    ]
    floats = [
        name
        for name in model.inputs
        if (name in needed or not is_cut) and is_float(model.tensors[name].dtype)
    ]
    return make_plan(operations, floats, outputs, hidden)


def _role(node: Operator) -> Role | None:
    """The importer refuses a node that lacks a part."""
    return _ROLES.get(node.code) if len(node.outputs) == 1 and any(node.inputs[:1]) else None


def _steps(model: Model, node: Operator) -> Steps:
    declared = model.tensors[str(node.outputs[0] if node.code == "QUANTIZE" else node.inputs[0])]
    require_type(declared, *QUANTIZED_TYPES)
    return single_steps(declared.dtype, scales_of(declared), declared.zero_points or 0)


def _in_steps(declared: Declaration, name: str, steps: Steps) -> Declaration:
    return replace(
        declared,
        name=name,
        type=steps.dtype.name,
        scales=np.array([steps.scale], np.float32),
        zero_points=(steps.zero_point,),
    )


def applying(plan: Plan, model: Model) -> Model:
    """A QUANTIZE whose input is already as its result passes it on, so those nodes stay."""
    tensors, operators = dict(model.tensors), list(model.operators)
    for name, steps in plan.retyped.items():
        tensors[name] = _in_steps(tensors[name], name, steps)
    ports = dict(model.ports) or {name: name for name in model.outputs}
    makers = {name: node for node in operators for name in node.outputs}
    for port, route in plan.routes.items():
        latest = route.source
        for name in route.moves:
            move, result = makers[name], unused_name(f"{name}_integers", tensors.keys() | ports)
            tensors[result] = _in_steps(tensors[name], result, route.steps)
            inputs, index = [latest, *move.inputs[1:]], operators[-1].index + 1
            operators.append(replace(move, index=index, inputs=inputs, outputs=[result]))
            latest = result
        ports[port] = latest
    return replace(model, tensors=tensors, operators=operators, ports=ports)
