"""An LSTM node, and TFLite Micro's integer arithmetic for it. LiteRT's rounds differently."""

from functools import cache

import numpy as np

from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize
from tflite_models import random_values, rescale_all, rescale_wide

BATCH, DEPTH, UNITS = 2, 7, 9


def lstm(random, dtype, steps, time_major=False, clip=0.0, cell_scale=2.0**-11):
    """The node, and the inputs of four runs."""
    is_float, gain = dtype == "float32", 256 if dtype == "int16" else 1

    def tensor(shape, scale, zero_point, **fields):
        if is_float:
            return Tensor(dtype, shape, fields=fields)
        return Tensor(dtype, shape, scale / gain, zero_point * (gain == 1), fields=fields)

    def weights(depth):
        if is_float:
            return constant(random.normal(0, 0.4, (UNITS, depth)), dtype)
        return constant(
            random.integers(-127, 127, (UNITS, depth)), "int8", random.uniform(0.004, 0.009)
        )

    def bias(gate):
        if is_float:
            return constant(random.normal(0, 1, UNITS), dtype)
        values = random.integers(-9000, 9000, UNITS) * gain
        return constant(values, "int32" if gain == 1 else "int64", gate.scale * x.scale)

    leading = (steps, BATCH) if time_major else (BATCH, steps)
    x, y = tensor((*leading, DEPTH), 0.02, 5), tensor((*leading, UNITS), 0.0071, -4)
    hidden = tensor((BATCH, UNITS), 0.0071, -4, isVariable=True)
    cell = tensor((BATCH, UNITS), 1, 0, isVariable=True)
    if not is_float:
        cell.dtype, cell.scale = "int16", cell_scale
    gates = [weights(depth) for depth in 4 * [DEPTH] + 4 * [UNITS]]
    inputs = [x, *gates, *[None] * 3, *map(bias, gates[:4]), None, None, hidden, cell, *[None] * 4]
    options = {"fusedActivationFunction": 4, "cellClip": clip, "timeMajor": time_major}
    operator = Operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, y, "UnidirectionalSequenceLSTM", options
    )
    return operator, [[random_values(random, dtype, x.shape)] for _ in range(4)]


@cache
def _every_result(code, scale):
    """Of an int16 activation, which LiteRT computes as TFLite Micro does."""
    values = np.arange(2**16).astype(np.int16)
    operator = Operator(
        code, [Tensor("int16", values.shape, scale)], Tensor("int16", values.shape, 2.0**-15)
    )
    return run_litert(serialize(model_of(operator)), [values])[0].astype(np.int64)


def _saturated(values, dtype="int16"):
    return values.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _dense(values, x, weights, bias=0):
    sums = (values - x.zero_point) @ weights.data.T.astype(np.int64) + bias
    real = float(np.float32(x.scale) * np.float32(weights.scale)) * 4096
    return _saturated((rescale_all if x.dtype == "int8" else rescale_wide)(sums, real))


def stream_by_numpy(operator, frames):
    x, *weights = operator.inputs[:9]
    biases, (h, c) = operator.inputs[12:16], operator.inputs[18:20]
    logistic, tanh = (_every_result(code, 2.0**-12) for code in ("LOGISTIC", "TANH"))
    limit = int(operator.options["cellClip"] / c.scale) or 2**15
    axis = 0 if operator.options["timeMajor"] else 1
    hidden, cell = np.full(h.shape, h.zero_point), np.zeros(c.shape, np.int64)
    for (sequence,) in frames:
        outputs = []
        for row in np.moveaxis(sequence.astype(np.int64), axis, 0):
            admit, forget, update, emit = (
                _saturated(
                    _dense(row, x, weights[i], biases[i].data) + _dense(hidden, h, weights[4 + i])
                )
                for i in range(4)
            )
            kept = _saturated(rescale_all(logistic[forget] * cell, 2.0**-15))
            added = _saturated(rescale_all(logistic[admit] * tanh[update], 2.0**-30 / c.scale))
            cell = _saturated(kept + added).clip(-limit, limit)
            product = _every_result("TANH", c.scale)[cell] * logistic[emit]
            steps = rescale_all(product, 2.0**-30 / float(np.float32(h.scale)))
            hidden = _saturated(steps + h.zero_point, h.dtype)
            outputs.append(hidden.astype(h.dtype))
        yield [np.stack(outputs, axis)]
