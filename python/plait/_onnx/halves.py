"""A float16 or bfloat16 model computes in float32. Only its outputs and its own casts round.

Values that are stored as halves stay so while operators only move them, so that neither a table
of embeddings nor a cache is converted whole.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, repeat
from typing import Any, TypeAlias

import numpy as np
import onnx

from plait._dtypes import is_half
from plait._errors import InvalidTypeError
from plait._onnx import views
from plait._onnx.schemas import Schema
from plait._onnx.value import Operand, Value

# float16 or bfloat16, or None for any other type.
Half: TypeAlias = np.dtype[Any] | None

_SCATTERS = {"Scatter", "ScatterElements", "ScatterND", "TensorScatter"}
_MOVES = {
    *views.CONVERTERS,
    *("Compress", "Dropout", "Gather", "GatherElements", "GatherND", "Identity", "Where"),
    *("Cast", "CastLike", "Shape", "Size"),
}
# The position of an input that gives the result its type.
_GIVES_TYPE = {"BitCast": 0, "CastLike": 1, "EyeLike": 0}
# Exporters leave the parameters of these in float32.
_MIXED = {"BatchNormalization", "LayerNormalization", "SimplifiedLayerNormalization"}


def operands_for(
    node: onnx.NodeProto, opset: int, inputs: Sequence[Value | None], is_output: bool
) -> list[Operand | None]:
    """The tensors that the node's operator is applied to."""
    if node.op_type in ("MatMul", "FusedMatMul"):
        # It converts as it reads. The size of the weights sets a language model's speed.
        return [value.held if value else None for value in inputs]
    # Before opset 11, the bounds of Clip are attributes, and float32.
    is_moved = node.op_type in _MOVES or (node.op_type == "Clip" and opset >= 11)
    is_stored = not any(value and value.is_widened for value in inputs)
    if node.op_type in _SCATTERS:
        is_moved = all(each.s == b"none" for each in node.attribute if each.name == "reduction")
        # An update of an output is rounded first, so that it can be in place.
        is_stored |= is_output and not (inputs[0] and inputs[0].is_widened)

    def operand(position: int, value: Value) -> Operand:
        is_rounded = (is_moved and is_stored) or _GIVES_TYPE.get(node.op_type) == position
        return value.rounded if is_rounded else value.widened

    return [operand(at, value) if value else None for at, value in enumerate(inputs)]


def half_of(value: Value | None) -> Half:
    return value.dtype if value and is_half(value.dtype) else None


def half_results(
    node: onnx.NodeProto, schema: Schema, inputs: Sequence[Value | None]
) -> list[Half]:
    """For each output, the half that it is in the model, if it has the type of such an input."""
    if "Sequence" in node.op_type and node.op_type != "ReverseSequence":
        # A sequence's type has another label than that of its tensors.
        return [next((half for half in map(half_of, inputs) if half is not None), None)]
    first: dict[str, Value] = {}
    for label, value in zip(_endless(schema.input_types), inputs, strict=False):
        if value and (is_half(value.dtype) or value.dtype == np.float32):
            other = first.setdefault(label, value)
            if other.dtype != value.dtype and node.op_type not in _MIXED:
                raise InvalidTypeError(
                    f"received {other.dtype} and {value.dtype}, expected operands of one dtype"
                )
    labels = islice(_endless(schema.output_types), len(node.output))
    return [half_of(first.get(label)) for label in labels]


def _endless(labels: list[str]) -> Iterator[str]:
    """The last input or output may repeat."""
    return chain(labels, *map(repeat, labels[-1:]))
