"""Single layers at random, realistic shapes. A seed gives the same one on every machine.

Any change to the order of the draws changes what the seeds stand for.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from layer_model import Layer, UnrealisticError


def _spell(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def _image(layer: Layer, rank: int) -> list[int]:
    least, most = {1: (50, 16000), 2: (7, 224), 3: (4, 64)}[rank]
    return layer.pick(
        [layer.extent(least, most)] * rank, [layer.extent(least, most) for _ in range(rank)]
    )


def _batch(layer: Layer) -> int:
    return layer.pick(1, 1, 1, 2, 4, 8)


def _tensor(layer: Layer) -> list[int]:
    """A matrix, a batch of sequences or a batch of images."""
    matrix = [layer.extent(2, 4096), layer.extent(2, 4096)]
    sequences = [_batch(layer), layer.extent(8, 1024), layer.extent(16, 2048)]
    shape = layer.pick(matrix, sequences, [_batch(layer), layer.extent(3, 512), *_image(layer, 2)])
    layer.require(shape)
    return shape


def _product(
    layer: Layer,
    op: str,
    shapes: Sequence[Sequence[int]],
    terms: int,
    is_int8: bool,
    around: Callable[[Callable[[str], str], str], str] = lambda f, x: f(x),
    **attributes: Any,
) -> None:
    """`op` on an input and constant weights. `around` wraps it, inside the model's ends."""
    input_shape, weight_shape = shapes
    if not is_int8:
        w = layer.constant(layer.values(*weight_shape, scale=terms**-0.5))
        x = layer.input(layer.values(*input_shape))
        around(lambda x: layer.node(op, x, w, **attributes), x)
        return
    # Seven bits, since ONNX Runtime's products saturate without VNNI.
    steps = layer.constant(layer.random.integers(-63, 64, weight_shape, np.int8))
    weight_scale = layer.constant(np.float32(terms**-0.5 / 64)), layer.constant(np.int8(0))
    w = layer.node("DequantizeLinear", steps, *weight_scale)
    scale = layer.constant(np.float32(0.02)), layer.constant(np.uint8(120))

    def quantized(x: str) -> str:
        y = layer.node(op, layer.node("DequantizeLinear", x, *scale), w, **attributes)
        return layer.node("QuantizeLinear", y, *scale)

    around(quantized, layer.input(layer.random.integers(0, 256, input_shape, np.uint8)))
    layer.label += ", int8"
    layer.is_quantized = True


def _matmul(layer: Layer) -> None:
    rows, terms, columns = layer.extent(1, 2048), layer.extent(16, 16384), layer.extent(8, 4096)
    batch = layer.pick([], [], [layer.extent(2, 16)])
    is_constant = layer.pick(True, False)
    left, right = [*batch, rows, terms], [*([] if is_constant else batch), terms, columns]
    layer.require(left, right, [*batch, rows, columns], products=math.prod(left) * columns)
    kind = "constant" if is_constant else "two inputs"
    layer.label = f"MatMul {_spell([*left, columns])}, {kind}"
    if is_constant:
        _product(layer, "MatMul", [left, right], terms, layer.pick(False, False, True))
    elif layer.pick(False, False, True):
        layer.label += ", transposed"
        stored = layer.input(layer.values(*batch, columns, terms))
        order = [*range(len(batch)), len(batch) + 1, len(batch)]
        x = layer.input(layer.values(*left))
        layer.node("MatMul", x, layer.node("Transpose", stored, perm=order))
    else:
        layer.node("MatMul", *(layer.input(layer.values(*shape)) for shape in (left, right)))


def _channels_last(layer: Layer, rank: int, function: Callable[[str], str], x: str) -> str:
    first = layer.node("Transpose", x, perm=[0, rank + 1, *range(1, rank + 1)])
    return layer.node("Transpose", function(first), perm=[0, *range(2, rank + 2), 1])


def _convolution(layer: Layer) -> None:
    rank = layer.pick(1, 2, 2, 2, 2, 3)
    kind = layer.pick("plain", "plain", "plain", "plain", "depthwise", "grouped", "dilated")
    needs_window = kind in ("depthwise", "dilated")
    taps = layer.pick(3, 3, 5) if needs_window else layer.pick(1, 1, 3, 3, 3, 5, 7)
    stride, dilation = (1, layer.pick(2, 3, 4)) if kind == "dilated" else (layer.pick(1, 1, 2), 1)
    inputs, outputs, groups = layer.extent(3, 1024), layer.extent(8, 1024), 1
    if kind == "depthwise":
        inputs = groups = outputs
    elif kind == "grouped":
        groups = layer.pick(2, 4, 8, 32)
        inputs, outputs = inputs // groups * groups, outputs // groups * groups
    batch, image = _batch(layer), _image(layer, rank)
    padding = layer.pick(0, *[taps // 2 * dilation] * 3)
    result = [(side + 2 * padding - (taps - 1) * dilation - 1) // stride + 1 for side in image]
    x, y = [batch, inputs, *image], [batch, outputs, *result]
    w = [outputs, inputs // groups, *[taps] * rank]
    layer.require(x, w, y, products=math.prod(y) * math.prod(w[1:]))
    layer.label = f"Conv {_spell(x)} by {_spell(w)}, {kind}, stride {stride}, pad {padding}"
    keywords: dict[str, Any] = {
        "strides": [stride] * rank,
        "dilations": [dilation] * rank,
        "pads": [padding] * 2 * rank,
    }
    if layer.pick(False, False, True):
        x, keywords["around"] = [batch, *image, inputs], partial(_channels_last, layer, rank)
        layer.label += ", channels last"
    is_int8 = layer.pick(False, False, False, True)
    _product(layer, "Conv", [x, w], math.prod(w[1:]), is_int8, group=groups, **keywords)


def _transposed_convolution(layer: Layer) -> None:
    rank = layer.pick(1, 2, 2, 2, 3)
    taps, stride, padding = layer.pick(
        (2, 2, 0), (3, 2, 1), (4, 2, 1), (3, 1, 1), *[(16, 8, 4)] * (rank == 1)
    )
    x = [_batch(layer), layer.extent(8, 2048), *_image(layer, rank)]
    w = [x[1], layer.extent(3, 512), *[taps] * rank]
    y = [x[0], w[1], *(side * stride for side in x[2:])]
    layer.require(x, w, y, products=math.prod(x) * math.prod(w[1:]))
    layer.label = f"ConvTranspose {_spell(x)} by {_spell(w)}, stride {stride}"
    strides, pads = [stride] * rank, [padding] * 2 * rank
    _product(layer, "ConvTranspose", [x, w], x[1], is_int8=False, strides=strides, pads=pads)


def _pool(layer: Layer) -> None:
    rank = layer.pick(1, 2, 2, 2, 3)
    shape = [_batch(layer), layer.extent(3, 1024), *_image(layer, rank)]
    layer.require(shape)
    x = layer.input(layer.values(*shape))
    op = layer.pick("MaxPool", "MaxPool", "AveragePool", "AveragePool", "GlobalAveragePool")
    layer.label = f"{op} {_spell(shape)}"
    if op.startswith("Global"):
        layer.node(op, x)
        return
    taps, stride, padding = layer.pick((2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 2, 0), (5, 1, 2))
    layer.label += f", window {taps}, stride {stride}, pad {padding}"
    layer.node(
        op, x, kernel_shape=[taps] * rank, strides=[stride] * rank, pads=[padding] * 2 * rank
    )


def _resize(layer: Layer) -> None:
    shape = [_batch(layer), layer.extent(3, 256), *_image(layer, 2)]
    factor = layer.pick(2, 2, 2, 4, 1.5, 0.5, 0.7)
    mode = layer.pick("nearest", "linear", "linear", "cubic")
    result = [*shape[:2], *(int(side * factor) for side in shape[2:])]
    layer.require(shape, result)
    layer.label = f"Resize {_spell(shape)} by {factor}, {mode}"
    layer.node(
        "Resize", layer.input(layer.values(*shape)), "", "", layer.constant(result), mode=mode
    )


def _reduction(layer: Layer) -> None:
    shape = _tensor(layer)
    axis = layer.pick(*(i for i, extent in enumerate(shape) if extent > 1))
    reductions = "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"
    op = layer.pick(*reductions, "ArgMax", "CumSum", "Softmax", "LogSoftmax")
    x = layer.input(layer.values(*shape))
    axes = layer.pick([axis], [axis], [*range(axis, len(shape))]) if op in reductions else [axis]
    layer.label = f"{op} {_spell(shape)}, axes {axes}"
    if op in reductions or op == "CumSum":
        layer.node(op, x, layer.constant(axis if op == "CumSum" else axes))
    else:
        layer.node(op, x, axis=axis)


def _normalization(layer: Layer) -> None:
    shape = _tensor(layer)
    kind = layer.pick("Layer", "Layer", "Batch", *["Instance", "Group"] * (len(shape) > 2))
    op, axis = f"{kind}Normalization", layer.pick(-1, -1, 1)
    each, count = shape[axis:] if kind == "Layer" else shape[1:2], 4 if kind == "Batch" else 2
    parameters = [layer.constant(1 + abs(layer.values(*each))) for _ in range(count)]
    by_kind = {"Layer": {"axis": axis}, "Group": {"num_groups": math.gcd(shape[1], 32)}}
    attributes = by_kind.get(kind, {})
    layer.label = f"{op} {_spell(shape)} {attributes or ''}".strip()
    layer.node(op, layer.input(layer.values(*shape)), *parameters, **attributes)


def _attention(layer: Layer) -> None:
    heads, width = layer.extent(2, 16), layer.pick(32, 64, 64, 80, 128)
    keys = layer.extent(16, 2048)
    batch, queries = _batch(layer), layer.pick(1, keys, keys, layer.extent(4, 512))
    shapes = [[batch, heads, length, width] for length in (queries, keys, keys)]
    scores = [batch, heads, queries, keys]
    layer.require(*shapes, scores, products=2 * math.prod(scores) * width)
    layer.label = f"Attention {_spell(scores)}, width {width}"
    q, k, v = (layer.input(layer.values(*shape)) for shape in shapes)
    logits = layer.node("MatMul", q, layer.node("Transpose", k, perm=[0, 1, 3, 2]))
    scaled = layer.node("Mul", logits, layer.constant(np.float32(width**-0.5)))
    layer.node("MatMul", layer.node("Softmax", scaled), v)


def _recurrence(layer: Layer) -> None:
    op, gates = layer.pick(("LSTM", 4), ("GRU", 3))
    steps, batch = layer.extent(4, 300), layer.pick(1, 1, 4, 16)
    inputs, units = layer.extent(8, 512), layer.extent(16, 768)
    sides = layer.pick(1, 1, 2)
    shapes = [[sides, gates * units, terms] for terms in (inputs, units)]
    layer.require(*shapes, products=steps * batch * sum(map(math.prod, shapes)))
    layer.label = f"{op} {_spell([steps, batch, inputs])}, {sides}x{units} units"
    x = layer.input(layer.values(steps, batch, inputs))
    weights = [layer.constant(layer.values(*w, scale=0.5 * w[-1] ** -0.5)) for w in shapes]
    direction = "bidirectional" if sides == 2 else "forward"
    layer.node(op, x, *weights, hidden_size=units, direction=direction)


def _gather(layer: Layer) -> None:
    shape = _tensor(layer)
    axis = layer.pick(*(i for i, extent in enumerate(shape) if extent > 1))
    op, result = layer.pick("Gather", "Gather", "GatherElements"), shape.copy()
    result[axis] = layer.extent(2, 2 * shape[axis])
    layer.require(result)
    layer.label = f"{op} {result[axis]} along axis {axis} of {_spell(shape)}"
    positions = layer.random.integers(shape[axis], size=result[axis] if op == "Gather" else result)
    layer.node(op, layer.input(layer.values(*shape)), layer.input(positions), axis=axis)


def _transpose(layer: Layer) -> None:
    shape = _tensor(layer)
    order = layer.random.permutation(len(shape)).tolist()
    if order == sorted(order):
        order.reverse()
    dtype = layer.pick("float32", "float32", "uint8")
    layer.label = f"Transpose {dtype} {_spell(shape)} to {order}"
    layer.node("Transpose", layer.input(abs(layer.values(*shape)).astype(dtype)), perm=order)


_UNARY = (
    *("Relu", "Sigmoid", "Tanh", "Exp", "Erf", "Gelu", "Sin", "Cos", "Softplus", "HardSwish"),
    *("Elu", "Mish", "LeakyRelu", "Log", "Sqrt", "Atan"),
)


def _elementwise(layer: Layer) -> None:
    shape = _tensor(layer)
    op = layer.pick(*_UNARY, "Add", "Mul", "Div", "Pow", "Max", "PRelu")
    x = layer.values(*shape)
    operands = [layer.input(abs(x) + 0.1 if op in ("Log", "Sqrt", "Pow") else x)]
    layer.label = f"{op} {_spell(shape)}"
    if op not in _UNARY:
        other = [layer.pick(1, extent) for extent in shape]
        operands.append(layer.input(abs(layer.values(*other)) + 0.1))
        layer.label += f" with {_spell(other)}"
    layer.node(op, *operands)


# Each with its share of the layers.
FAMILIES: dict[str, tuple[Callable[[Layer], None], int]] = {
    "convolution": (_convolution, 30),
    "transposed convolution": (_transposed_convolution, 5),
    "matmul": (_matmul, 16),
    "attention": (_attention, 5),
    "recurrence": (_recurrence, 4),
    "pool": (_pool, 7),
    "resize": (_resize, 5),
    "reduction": (_reduction, 9),
    "normalization": (_normalization, 5),
    "gather": (_gather, 3),
    "transpose": (_transpose, 3),
    "element-wise": (_elementwise, 8),
}


def family_of(seed: int) -> str:
    names = [name for name, (_, share) in FAMILIES.items() for _ in range(share)]
    return names[np.random.default_rng([seed, 0]).integers(len(names))]


def random_layer(seed: int) -> Layer:
    draw, _ = FAMILIES[family_of(seed)]
    random = np.random.default_rng([seed, 1])
    while True:
        with suppress(UnrealisticError):
            draw(layer := Layer(random))
            return layer
