"""The LSTM, as a loop over time. The input's share of the gates is computed for all steps first."""

import math
from typing import NamedTuple

import numpy as np
import tflite

from plait import _core
from plait import _ops as ops
from plait._control_flow import Step, scan
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._ops import library
from plait._tensor import Tensor
from plait._tflite.floats import float_weights, in_steps, is_hybrid
from plait._tflite.node import Converter, Node, Value, require_type, unclamped, zero_point_of

quantized = _core.quantized

# Positions among the inputs that follow the first.
_VARIANTS = {"peepholes": (8, 9, 10), "a projection": (15, 16), "layer norms": (19, 20, 21, 22)}
_GATE_SCALE, _UNIT = 2.0**-12, 2.0**-15  # Of an int16 gate, before and after its activation.


class _Operands(NamedTuple):
    """Each list is for the input, forget, cell and output gates."""

    x: Value
    weights: list[Value]
    recurrent: list[Value]
    biases: list[Value]
    hidden: Value
    cell: Value
    clip: float


def _in_floats(
    node: Node, operands: _Operands, sequence: Tensor, states: list[Tensor]
) -> list[Tensor]:
    def joined(parts: list[Value]) -> Tensor:
        admit, forget, update, emit = map(float_weights, parts)
        for part in (admit, forget, update, emit):
            require_type(part.declared, "float32")
        return ops.concatenate([part.tensor for part in (admit, emit, forget, update)]).T

    def quantize(rows: Tensor) -> Tensor:
        return in_steps(rows, [-1], node.option("AsymmetricQuantizeInputs"))

    weights, recurrence, bias = map(joined, (operands.weights, operands.recurrent, operands.biases))
    options = library.RecurrentOptions(
        library.Cell.LSTM,
        cell_limit=operands.clip if operands.clip > 0 else None,
        before_product=quantize if is_hybrid(operands.x, operands.weights[0]) else None,
    )
    forward = library.Direction(weights, recurrence, bias, None, None, states, [], False)
    outputs, *last = library.recurrent(sequence, [forward], None, options)
    return [outputs[:, 0], *last]


def _add(a: Tensor, b: Tensor) -> Tensor:
    return ops.clip(ops.add(a.astype("int32"), b.astype("int32")), -32768, 32767).astype("int16")


def _multiply(a: Tensor, b: Tensor, multiplier: float, result: quantized.Result) -> Tensor:
    left, right = (quantized.Operand(x._node, 0) for x in (a, b))
    return Tensor(quantized.multiply(left, right, multiplier, result))


def _logistic(gate: Tensor) -> Tensor:
    return Tensor(quantized.logistic16(gate._node, 3, 0))


def _tanh(x: Tensor, scale: float) -> Tensor:
    """`scale` is taken to be a power of two."""
    bits = min(round(math.log2(scale / _GATE_SCALE)), 16)
    return Tensor(quantized.tanh16(x._node, 3 << max(bits, 0), max(-bits, 0)))


class _Integers:
    """TFLite Micro's: the gates and the cell are int16, and every step saturates."""

    def __init__(self, operands: _Operands) -> None:
        require_type(operands.cell.declared, "int16")
        for weights in (*operands.weights, *operands.recurrent):
            require_type(weights.declared, "int8")
        self._of = operands
        self._bias = np.concatenate([bias.static() for bias in operands.biases])

    def _dense(self, x: Value, gates: list[Value], has_bias: bool) -> Tensor:
        multipliers = [float(x.scale * gate.scale) / _GATE_SCALE for gate in gates]
        filters = quantized.Filters(
            np.concatenate([gate.static() for gate in gates]),
            self._bias if has_bias else np.zeros_like(self._bias),
            np.repeat(multipliers, self._bias.size // 4).tolist(),
        )
        return Tensor(quantized.fully_connected(x.operand(), filters, unclamped("int16")))

    def run(self, sequence: Tensor, states: list[Tensor]) -> list[Tensor]:
        steps, batch, depth = sequence.shape
        rows = Value(sequence.reshape(steps * batch, depth), self._of.x.declared)
        projected = self._dense(rows, self._of.weights, has_bias=True)

        def step(carried: list[Tensor], row: list[Tensor]) -> Step:
            hidden, cell = self._step(row[0], *carried)
            return Step([hidden, cell], [hidden])

        last, outputs = scan(
            step, steps, states, [projected.reshape(steps, batch, self._bias.size)]
        )
        return outputs + last

    def _step(self, projected: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        last = Value(hidden, self._of.hidden.declared)
        gates = _add(projected, self._dense(last, self._of.recurrent, has_bias=False))
        admit, forget, update, emit = ops.split(gates, 4, axis=1)
        scale, wide = float(self._of.cell.scale), unclamped("int16")
        kept = _multiply(_logistic(forget), cell, _UNIT, wide)
        added = _multiply(_logistic(admit), _tanh(update, _GATE_SCALE), _UNIT**2 / scale, wide)
        cell = _add(kept, added)
        if self._of.clip > 0:
            limit = int(min(self._of.clip / scale, 32767))
            cell = ops.clip(cell, -limit, limit)
        stored = unclamped(last.declared.type, zero_point_of(last.declared))
        multiplier = _UNIT**2 / float(last.scale)
        return _multiply(_tanh(cell, scale), _logistic(emit), multiplier, stored), cell


def _operands(node: Node, x: Value, slots: tuple[Value | None, ...]) -> _Operands:
    for variant, positions in _VARIANTS.items():
        if any(slot is not None for at, slot in enumerate(slots) if at in positions):
            raise UnsupportedError(f"it has {variant}; expected a plain LSTM")
    if node.option("FusedActivationFunction") != tflite.ActivationFunctionType.TANH:
        raise UnsupportedError("its activation is not TANH; expected a plain LSTM")
    given = list(filter(None, slots))
    if len(given) != 14 or len(slots) > 23:
        raise UnsupportedError(
            f"it has {len(given)} weights, biases and variables; expected 14, for four gates"
        )
    return _Operands(
        x, given[:4], given[4:8], given[8:12], given[12], given[13], node.option("CellClip")
    )


def _check_shapes(operands: _Operands, batch: int, depth: int, units: int) -> None:
    for values, shape in (
        (operands.weights, (units, depth)),
        (operands.recurrent, (units, units)),
        (operands.biases, (units,)),
    ):
        for value in values:
            if value.tensor.shape != shape:
                raise InvalidValueError(
                    f"tensor {value.declared.name!r} has shape {value.tensor.shape}; "
                    f"expected {shape}"
                )
    for value in (operands.hidden, operands.cell):
        if not value.declared.is_variable or value.tensor.size != batch * units:
            raise InvalidValueError(
                f"tensor {value.declared.name!r} has shape {value.tensor.shape}; expected a "
                f"variable of shape {(batch, units)}"
            )


def _lstm(node: Node, x: Value, *slots: Value | None) -> list[Tensor]:
    """Gives the hidden state of every step, and the next values of both variables."""
    operands = _operands(node, x, slots)
    require_rank(x.tensor, 3)
    order = (0, 1, 2) if node.option("TimeMajor") else (1, 0, 2)
    sequence = ops.transpose(x.tensor, order)
    (_, batch, depth), units = sequence.shape, operands.biases[0].tensor.size
    _check_shapes(operands, batch, depth, units)
    variables = [operands.hidden.tensor, operands.cell.tensor]
    initial = [variable.reshape(batch, units) for variable in variables]
    if node.is_quantized(x, operands.hidden):
        outputs, *states = _Integers(operands).run(sequence, initial)
    else:
        outputs, *states = _in_floats(node, operands, sequence, initial)
    updated = [ops.reshape(new, old.shape) for new, old in zip(states, variables, strict=True)]
    return [ops.transpose(outputs, order), *updated]


CONVERTERS: dict[str, Converter] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm}
