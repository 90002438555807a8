"""Random TFLite layers in each quantized form, with the reference kernels' results."""

from typing import NamedTuple

import numpy as np

import tflite_families as families
import tflite_models as plain
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize

# Fewer weights than this are widened when compiling.
LEAST_NARROW = 4096


class Case(NamedTuple):
    operators: list
    input: np.ndarray
    expected: np.ndarray

    def __str__(self):
        def spelled(x):
            return f"{x.dtype}{list(x.shape)}"

        return "\n".join(
            f"{spelled(node.output)} = {node.code}({', '.join(map(spelled, node.inputs))}) "
            f"{node.options}"
            for node in self.operators
        )


def _pick(random, *choices):
    return choices[random.integers(len(choices))]


def _image(random):
    channels = _pick(random, 1, 3, 8, 16, 19, 32, 64)
    return (_pick(random, 1, 1, 1, 2), *random.integers(3, 14, 2).tolist(), channels)


def _window(random, shape):
    kernel = _pick(random, (1, 1), (1, 1), (3, 3), (3, 3), (5, 2), (1, 4))
    fits = kernel[0] <= shape[1] and kernel[1] <= shape[2]
    return {
        "kernel": kernel,
        "stride": _pick(random, (1, 1), (1, 1), (2, 2), (2, 1)),
        "padding": _pick(random, plain.SAME, plain.VALID) if fits else plain.SAME,
        "activation": _pick(random, "none", "relu", "relu6"),
    }


def _layer(random, dtype, shape, least_weights=0, **options):
    kind, window = _pick(random, "conv", "conv", "depthwise", "dense"), _window(random, shape)
    count = _pick(random, 1, 4, 7, 16, 24, 33, 64)
    if kind == "dense":
        units = max(count, least_weights // shape[3] + 1)
        return plain.dense(random, dtype, shape, units, keep=True, **options)
    if kind == "depthwise":
        multiplier = _pick(random, 1, 1, 1, 2)
        return plain.conv(random, dtype, shape, multiplier=multiplier, **window, **options)
    count = max(count, least_weights // (shape[3] * int(np.prod(window["kernel"]))) + 1)
    return plain.conv(random, dtype, shape, count, **window, **options)


def _integer_layer(random, dtype, shape):
    if dtype == "int16":
        node, bias_type = _layer(random, "int8", shape), _pick(random, "int64", "int32")
        # LiteRT has no other for a depthwise layer.
        return families.widened(node, "int64" if node.code == "DEPTHWISE_CONV_2D" else bias_type)
    zeros = {name: _pick(random, -128, 0, 127, -7, 31) for name in ("x_zero", "y_zero")}
    if dtype == "uint8":
        zeros["w_zero"] = _pick(random, 128, 128, 109, 151)
    return _layer(random, dtype, shape, **zeros)


def _integer_stack(random, dtype):
    operators = [_integer_layer(random, dtype, _image(random))]
    for _ in range(random.integers(3)):
        operators.append(_integer_layer(random, dtype, operators[-1].output.shape))
        operators[-2].output = operators[-1].inputs[0]
    if random.random() < 0.3:
        shape, pool = operators[-1].output.shape, _pick(random, plain.average_pool, plain.max_pool)
        last = pool(random, "int8" if dtype == "int16" else dtype, shape, **_window(random, shape))
        operators.append(families.widened(last) if dtype == "int16" else last)
        operators[-2].output = last.inputs[0]
    # One at a time, since some results are TFLite Micro's and not LiteRT's.
    x = y = plain.random_values(random, dtype, operators[0].inputs[0].shape)
    for node in operators:
        y = (
            families.expected_for(node, [y])[0]
            if dtype == "int16"
            else plain.expected_for(node, [y])
        )
    return Case(operators, x, y)


def _whole(operators, x):
    return Case(operators, x, run_litert(serialize(model_of(*operators)), [x])[0])


def _bytes(random, shape, axis, is_per_channel):
    scales = random.uniform(0.002, 0.01, shape[axis] if is_per_channel else 1)
    return constant(random.integers(-127, 127, shape, endpoint=True), "int8", scales, 0, axis)


def _float_layer(random, form):
    shape = (*_image(random)[:3], _pick(random, 16, 19, 32, 64))
    node = _layer(random, "float32", shape, LEAST_NARROW)
    x, w = plain.random_values(random, "float32", shape), node.inputs[1]
    is_depthwise = node.code == "DEPTHWISE_CONV_2D"
    if form == "float16":
        stored = constant(w.data, "float16")
    else:
        stored = _bytes(random, w.shape, 3 * is_depthwise, is_depthwise or random.random() < 0.5)
    if form == "dynamic":
        node.inputs[1] = stored
        if node.code == "FULLY_CONNECTED":
            node.options["asymmetricQuantizeInputs"] = _pick(random, False, True)
        return _whole([node], x)
    w.data = None
    return _whole([Operator("DEQUANTIZE", [stored], w), node], x)


def _table(random, form):
    width = _pick(random, 16, 33, 64)
    count = LEAST_NARROW // width + _pick(random, 1, 9)
    ids = random.integers(count, size=_pick(random, 1, 5, 16), dtype=np.int32)
    given, rows = Tensor("int32", ids.shape), Tensor("float32", (len(ids), width))
    if form == "int8":
        table = _bytes(random, (count, width), 0, random.random() < 0.5)
        return _whole([Operator("EMBEDDING_LOOKUP", [given, table], rows)], ids)
    stored = constant(random.normal(size=(count, width)), "float16")
    table = Tensor("float32", stored.shape)
    look_up = Operator("GATHER", [table, given], rows, "Gather")
    return _whole([Operator("DEQUANTIZE", [stored], table), look_up], ids)


# Seeds take them in turn.
FORMS = [
    *((_integer_stack, dtype) for dtype in ("uint8", "int16", "int8", "uint8", "int16", "uint8")),
    *((_float_layer, form) for form in ("dynamic", "int8", "float16")),
    *((_table, form) for form in ("int8", "float16")),
]


def random_case(seed):
    draw, form = FORMS[seed % len(FORMS)]
    return draw(np.random.default_rng(seed), form)
