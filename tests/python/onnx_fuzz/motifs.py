"""Runs of operators that compilers rewrite, which chance alone would seldom put together."""

import math

import numpy as np
from ml_dtypes import bfloat16
from onnx import helper

from onnx_fuzz.rules import quantized, windows
from onnx_fuzz.rules.registry import attempt

_VIEWS = "Reshape|Transpose|Slice|Concat|Pad|Expand|Split|Gather|Tile|Unsqueeze|Flatten"
ACTIVATIONS = "Relu|Clip|Sigmoid|LeakyRelu|HardSwish|Add"
SCALINGS = "BatchNormalization|Mul|Add|Div|Sub"
# Each operator takes the result of the one before, if it can.
_FROM_AN_IMAGE = [
    f"Pad MaxPool|AveragePool|Conv|LpPool {ACTIVATIONS}",
    f"Conv {SCALINGS} {SCALINGS} {ACTIVATIONS} Conv|MaxPool Add",
    f"{SCALINGS} Conv|ConvTranspose {SCALINGS} GlobalAveragePool|Resize",
    f"Conv Concat {SCALINGS}|Transpose|Slice Conv Concat",
    f"Conv {_VIEWS} {_VIEWS} Conv|AveragePool",
    "QuantizeLinear DequantizeLinear MaxPool|Add|Mul|Relu|Concat|Pad QuantizeLinear",
]
_FROM_ANYTHING = [
    " ".join([_VIEWS] * 5),
    f"{ACTIVATIONS} Concat {_VIEWS} Concat {_VIEWS} ReduceSum|ReduceMax|MatMul",
    f"MatMul {SCALINGS} Where|Add Softmax MatMul {_VIEWS}",
    f"MatMul|Gemm {SCALINGS} {ACTIVATIONS} MatMul LayerNormalization|Softmax",
    "Cast Cast Add|Mul|Div|Mod|Less|Neg Cast",
    "Neg|Abs|Relu|Clip Add|Sub|Mul|Div|Min|Max Neg|Abs|Clip|Sub|Mul|Div Reciprocal|Less|Sign",
]


def chain(g, x, text):
    for choices in text.split():
        x = attempt(g, g.choice(choices.split("|")), x) or x
    return x


def _image_chain(g):
    chain(g, windows.image(g, "Conv"), g.choice(_FROM_AN_IMAGE))


def _any_chain(g):
    chain(g, None, g.choice(_FROM_ANYTHING))


def _cast_and_back(g):
    x = g.pick("Cast")
    y = attempt(g, "Cast", x) or x
    g.add("Cast", y, to=helper.np_dtype_to_tensor_dtype(x.dtype))


def _quantized_layer(g):
    """The QDQ form, which is summed in integers."""

    def dequantized(q, shape=(), axis=None):
        parameters = quantized.scale(g, shape), quantized.zero_point(g, q.dtype, shape)
        return g.add("DequantizeLinear", q, *parameters, axis=axis)

    x = dequantized(windows.image(g, "Conv", dtypes=quantized.BYTES))
    if g.chance(0.6):
        op, axis, settings = "Conv", 0, windows.window(g, x)
        settings["group"], shape = windows.filters(g, x, settings)
    else:
        op, axis, settings, shape = "MatMul", 1, {}, (x.shape[-1], g.extent() or 1)
    w = g.constant(g.array(shape, g.choice(quantized.BYTES)))
    w = dequantized(w, (shape[axis],), axis) if g.opset >= 13 and g.chance(0.5) else dequantized(w)
    y = g.add(op, x, w, **settings)
    y = attempt(g, g.choice(["Relu", "Add", "Clip", "Mul"]), y, g.randint(0, 1)) or y
    around = max(np.nan_to_num(np.abs(g.values[y.name].array), posinf=1).max(initial=0), 1) / 100
    zero = quantized.zero_point(g, g.choice(quantized.BYTES))
    if math.isfinite(around):
        g.add("QuantizeLinear", y, quantized.scale(g, around=around), zero)


def bfloat16_weights(g):
    """A product's matrix or a table, which stays narrow although a cast comes first."""
    if g.opset < 13:
        return
    x = g.pick("MatMul", range(1, 5), lambda x: x.size and x.dtype.kind == "f")
    stored = g.constant(g.array((x.shape[-1], g.extent() or 1), "f").astype(bfloat16))
    w = g.add("Cast", stored, to=helper.np_dtype_to_tensor_dtype(x.dtype))
    if g.chance(0.7):
        y = g.add("MatMul", x, w)
    else:
        y = g.add("Gather", w, g.input(g.integers(g.shape(2), 0, w.shape[0] - 1)))
    chain(g, y, ACTIVATIONS)


def _computed_shape(g):
    """As exporters write a view of a tensor whose dimensions are free."""
    x = g.pick("Reshape", range(2, 5), lambda x: x.size)
    if g.opset < 11:
        return
    shape, axis = g.add("Shape", x), g.randrange(x.ndim - 1)
    extents = [g.add("Gather", shape, np.int64([d])) for d in range(x.ndim)]
    kind = g.choice(["merge", "slice", "positions"])
    if kind == "merge":
        merged = g.add("Mul", *extents[axis : axis + 2]) if g.chance(0.6) else np.int64([-1])
        target = g.add("Concat", *extents[:axis], merged, *extents[axis + 2 :], axis=0)
        y = chain(g, g.add("Reshape", x, target), f"{ACTIVATIONS}|Softmax|CumSum")
        if y.size == x.size:
            g.add("Reshape", y, shape)
    elif kind == "slice":
        cut = g.add(g.choice(["Div", "Sub", "Min"]), extents[axis], np.int64([2]))
        start, end = g.choice([(np.int64([0]), cut), (cut, extents[axis])])
        chain(g, g.add("Slice", x, start, end, np.int64([axis])), _VIEWS)
    else:
        count = g.add("Gather", shape, np.int64(x.ndim - 1))
        positions = g.add("Range", np.int64(0), count, np.int64(1))
        is_early = g.add("Less", g.add("Expand", positions, shape), extents[axis])
        g.add("Where", is_early, x, g.array((), x.dtype))


MOTIFS = {
    _image_chain: 6,
    _any_chain: 8,
    _cast_and_back: 2,
    _quantized_layer: 3,
    bfloat16_weights: 2,
    _computed_shape: 3,
}
