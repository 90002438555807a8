"""Turns a TFLite model into a Graph, one operator at a time."""

import inspect
from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from plait import _core, ops, te
from plait._errors import InvalidValueError, UnsupportedError
from plait._graph import Graph
from plait._importing import (
    Shapes,
    blaming,
    check_input_shape,
    checked_shapes,
    choose_outputs,
    refuse_unsupported,
)
from plait._internal import rename
from plait._tensor import Tensor
from plait._tflite import elementwise, layers, views
from plait._tflite.model import Declaration, Model, Operator, read_model
from plait._tflite.node import QUANTIZED_TYPES, Node, Value, require_type, zero_point_of

CONVERTERS = elementwise.CONVERTERS | layers.CONVERTERS | views.CONVERTERS


def import_file(path: str, shapes: Shapes | None, outputs: Sequence[str] | None) -> Graph:
    model = read_model(path)
    # Scales that overflow give multipliers that the operators refuse.
    with blaming(repr(path)), np.errstate(all="ignore"):
        return _import_model(model, shapes, outputs)


def _import_model(model: Model, shapes: Shapes | None, outputs: Sequence[str] | None) -> Graph:
    output_names = choose_outputs(outputs, model.outputs, model.tensors)
    operators, needed = model.needed_by(output_names)
    refuse_unsupported("TFLite", (operator.code for operator in operators), CONVERTERS)

    given = checked_shapes(shapes, model.inputs)
    inputs = {
        name: _placeholder(model.tensors[name], given.get(name))
        for name in model.inputs
        if outputs is None or name in needed
    }
    tensors = dict(inputs)

    def look_up(name: str) -> Value:
        if name not in tensors:
            tensors[name] = _constant(model.tensors[name])
        return Value(tensors[name], model.tensors[name])

    for operator in operators:
        name = operator.outputs[0]
        with blaming(f"{operator.code} node {operator.index}, which makes {name!r}"):
            operands = [None if used is None else look_up(used) for used in operator.inputs]
            tensors[name] = _import_operator(operator, operands, model.tensors[name])
    return Graph(list(inputs.values()), {name: look_up(name).tensor for name in output_names})


def _quantization(declared: Declaration) -> tuple[float, int] | None:
    if declared.type not in QUANTIZED_TYPES or declared.scales.size != 1:
        return None
    return float(declared.scales[0]), zero_point_of(declared)


def _annotated(tensor: Tensor, declared: Declaration) -> Tensor:
    quantization = _quantization(declared)
    return Tensor(_core.quantized.annotate(tensor._node, *quantization)) if quantization else tensor


def _placeholder(declared: Declaration, given: list[int] | None) -> Tensor:
    """A free dimension that is not given has the extent that the file was saved with."""
    if given is not None:
        signature = tuple("?" if extent < 0 else extent for extent in declared.signature)
        check_input_shape(declared.name, given, signature)
    shape = declared.shape if given is None else given
    return _annotated(te.placeholder(shape, declared.dtype, name=declared.name), declared)


def _constant(declared: Declaration) -> Tensor:
    if not declared.is_plain:
        raise UnsupportedError(
            f"tensor {declared.name!r} is sparse or a variable; expected a dense constant"
        )
    if declared.data.size == 0 and all(declared.shape):
        raise InvalidValueError(f"no input, buffer or earlier node defines {declared.name!r}")
    return _annotated(ops.constant(declared.array(), name=declared.name), declared)


def _import_operator(
    operator: Operator, operands: list[Value | None], output: Declaration
) -> Tensor:
    converter, node = CONVERTERS[operator.code], Node(operator.options, output)
    present = list(takewhile(lambda operand: operand is not None, operands))
    try:
        inspect.signature(converter).bind(node, *present)
        fits = len(operator.outputs) == 1 and not any(operands[len(present) :])
    except TypeError:
        fits = False
    if not fits:
        raise InvalidValueError(
            f"it has inputs {operator.inputs} and outputs {operator.outputs}, "
            "which are too few or too many"
        )
    result = converter(node, *present)
    require_type(output, result.dtype.name)

    source = next((value for value in present if value and value.tensor is result), None)
    if source is not None:
        # Renaming an input that passed through would compute it a second time.
        if _quantization(source.declared) == _quantization(output):
            return result
        result = te.compute(result.shape, lambda *at: source.tensor[at])
    return _annotated(rename(result, output.name), output)
