"""SVDF: a dense layer, whose last few results are filtered over time."""

import numpy as np

from plait import _core
from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.floats import as_floats, float_weights
from plait._tflite.node import (
    Converter,
    Node,
    Value,
    requantize,
    require_type,
    unclamped,
    zero_point_of,
)


def _integer_features(x: Value, weights: Value, state: Value) -> Tensor:
    for value in (x, weights):
        require_type(value.declared, "int8")
    require_type(state.declared, "int8", "int16")
    no_bias = np.zeros(weights.tensor.shape[0], np.int32)
    multiplier = float(x.scale * weights.scale / state.scale)
    filters = _core.quantized.Filters(weights.static(), no_bias, [multiplier])
    stored = unclamped(state.declared.type, zero_point_of(state.declared))
    return Tensor(_core.quantized.fully_connected(x.operand(), filters, stored))


def _svdf(
    node: Node, x: Value, weights: Value, taps: Value, bias: Value | None, state: Value
) -> list[Tensor]:
    """Gives the result, and the next value of the state."""
    for value in (x, weights, taps):
        require_rank(value.tensor, 2)
    shape = (x.tensor.shape[0], *taps.tensor.shape)
    if not state.declared.is_variable or state.tensor.size != np.prod(shape):
        raise InvalidValueError(
            f"tensor {state.declared.name!r} has shape {state.tensor.shape}; "
            f"expected a variable with the elements of {shape}"
        )
    is_quantized = node.is_quantized(x)
    if is_quantized:
        require_type(taps.declared, state.declared.type)
        features = _integer_features(x, weights, state)
    else:
        x, weights = as_floats(x, weights, [1], node.option("AsymmetricQuantizeInputs"))
        features, taps = x.tensor @ weights.tensor.T, float_weights(taps)
    memory = state.tensor.reshape(shape)
    sums, memory = library.svdf_step(features, memory, taps.tensor, node.option("Rank"))
    if bias is not None:
        sums += bias.tensor.reshape(sums.shape[1])
    if is_quantized:
        totals = taps.static().reshape(sums.shape[1], -1).sum(1, np.int32)
        centred = sums - totals * np.int32(zero_point_of(state.declared))
        # Both runtimes leave out the activation, which the result's range is taken to imply.
        multiplier = float(state.scale * taps.scale / node.scale)
        result = requantize(centred, multiplier, node.result("NONE"))
    else:
        result = node.activate(sums)
    return [result, memory.reshape(state.tensor.shape)]


CONVERTERS: dict[str, Converter] = {"SVDF": _svdf}
