"""Each quantized form, as its quantizer writes it, with enough weights that they stay narrow."""

import numpy as np
from onnx import TensorProto, helper

from onnx_fuzz.motifs import ACTIVATIONS, chain
from onnx_fuzz.rules.quantized import BYTES, MICROSOFT, scale, zero_point

# Fewer weights than this are widened when compiling.
LEAST_NARROW = 4096
NIBBLES = {
    helper.tensor_dtype_to_np_dtype(TensorProto.INT4): (-8, 7),
    helper.tensor_dtype_to_np_dtype(TensorProto.UINT4): (0, 15),
}


def _floats(g, *shape):
    return g.numbers.standard_normal(shape).astype("f")


def _whole(g, shape, dtype):
    low, high = NIBBLES.get(dtype) or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return g.integers(shape, low, high).astype(dtype)


def _matrix(g):
    depth = g.choice([32, 64, 67, 96, 128, 200, 384])
    return depth, LEAST_NARROW // depth + g.choice([1, 2, 8, 16, 37])


def _rows(g):
    return (*g.choice([(), (), (1,), (2,)]), g.choice([1, 1, 2, 7, 16, 33]))


def _product(g):
    """The operator, its settings, its operands' shapes, and the axis of the weights' channels."""
    if g.chance(0.5):
        depth, columns = _matrix(g)
        if g.chance(0.3):
            return "Gemm", {"transB": 1}, (_rows(g)[-1], depth), (columns, depth), 0
        return "MatMul", {}, (*_rows(g), depth), (depth, columns), 1
    side, is_depthwise = g.choice([1, 3, 3]), g.chance(0.25)
    channels = g.choice([8, 64, 171] if is_depthwise else [3, 16, 33, 64])
    count = channels if is_depthwise else min(LEAST_NARROW // (channels * side**2) + 3, 160)
    settings = {"pads": [g.choice([0, side // 2])] * 4, "strides": [g.choice([1, 1, 2])] * 2}
    settings["group"] = channels if is_depthwise else 1
    filters = count, channels // settings["group"], side, side
    return "Conv", settings, (1, channels, g.randint(3, 12), g.randint(3, 12)), filters, 0


def _dequantized(g, shape, axis, dtype, size=0.03):
    """Weights with one scale, or with one for each channel. Also returns the scales."""
    each = (shape[axis],) if g.opset >= 13 and g.chance(0.6) else ()
    scales = scale(g, each, size)
    zero = np.zeros(each, dtype) if g.chance(0.5) and dtype == "b" else zero_point(g, dtype, each)
    w = g.add("DequantizeLinear", _whole(g, shape, dtype), scales, zero, axis=axis)
    return w, scales


def _in_blocks(g, shape, axis):
    dtype, size = g.choice([*NIBBLES, *NIBBLES, *BYTES]), g.choice([16, 32, 32, 128])
    blocks = [-(-extent // size) if d == axis else extent for d, extent in enumerate(shape)]
    operands = _whole(g, shape, dtype), scale(g, blocks), g.maybe(_whole(g, blocks, dtype))
    return g.add("DequantizeLinear", *operands, axis=axis, block_size=size)


def _narrow(g, shape, channels, along):
    """Floats from a constant in any narrow form. Blocks lie `along` an axis."""
    form = g.choice(["bytes", "halves", *["blocks"] * 2 * (g.opset >= 21)])
    if form == "halves":
        return g.add("Cast", _floats(g, *shape).astype("e"), to=TensorProto.FLOAT)
    if form == "blocks":
        return _in_blocks(g, shape, along)
    return _dequantized(g, shape, channels, g.choice(BYTES))[0]


def narrow_weights(g):
    op, settings, x_shape, w_shape, axis = _product(g)
    w = _narrow(g, w_shape, axis, 1 - axis)
    y = g.add(op, g.input(_floats(g, *x_shape)), w, **settings)
    return chain(g, y, g.choice(["", ACTIVATIONS]))


def narrow_table(g):
    """It is widened before the look-up or after it, and may also be the last layer's weights."""
    width, count = _matrix(g)
    ids = g.input(g.integers(_rows(g), -count * (g.opset >= 11), count - 1))
    if g.chance(0.6):
        table = _narrow(g, (count, width), 0, 1)
        rows = g.add("Gather", table, ids)
        return g.add("MatMul", rows, g.add("Transpose", table)) if g.chance(0.3) else rows
    if g.chance(0.3):
        rows = g.add("Gather", _floats(g, count, width).astype("e"), ids)
        return g.add("Cast", rows, to=TensorProto.FLOAT)
    dtype = g.choice(BYTES)
    rows = g.add("Gather", _whole(g, (count, width), dtype), ids)
    return g.add("DequantizeLinear", rows, scale(g), zero_point(g, dtype))


def packed_blocks(g):
    """Whole steps are rounded alike, whichever kernel the runtime has."""
    (depth, columns), size = _matrix(g), g.choice([16, 32, 32, 64])
    blocks, x = -(-depth // size), g.integers((*_rows(g), depth), -127, 127).astype("f")
    x[..., ::size] = 127
    w = _whole(g, (columns, blocks, size // 2), np.dtype("B"))
    zeros = g.maybe(_whole(g, (columns, -(-blocks // 2)), np.dtype("B")))
    sizes = {"K": depth, "N": columns, "bits": 4, "block_size": size}
    operands = g.input(x), w, scale(g, (columns, blocks)), zeros
    return g.add(f"{MICROSOFT}.MatMulNBits", *operands, accuracy_level=g.choice([0, 4, 4]), **sizes)


def dynamic_int8(g):
    op, settings, x_shape, w_shape, axis = _product(g)
    x = g.input(_floats(g, *x_shape) + g.choice([0, 0, 2, -9, 9]))
    g.add("DynamicQuantizeLinear", x, outputs=3)
    q, step, zero = (next(t for t in g.tensors if t.name == n) for n in g.proto.node[-1].output)
    dtype, each = g.choice(BYTES), ()
    if op == "Conv":
        w, w_zero = _whole(g, w_shape, dtype), g.maybe(zero_point(g, dtype))
        sums = g.add("ConvInteger", q, w, zero, w_zero, **settings)
    else:
        w_shape = w_shape if axis else w_shape[::-1]
        each = g.choice([(), w_shape[1:]])
        w, w_zero = _whole(g, w_shape, dtype), g.maybe(zero_point(g, dtype, each))
        sums = g.add("MatMulInteger", q, w, zero, w_zero)
    y = g.add("Mul", g.add("Cast", sums, to=TensorProto.FLOAT), g.add("Mul", step, scale(g, each)))
    return chain(g, y, g.choice(["", "Add", f"Add {ACTIVATIONS}"]))


def _activation_type(g):
    return g.choice(BYTES + [np.dtype("h"), np.dtype("h"), np.dtype("H")] * (g.opset >= 21))


def _centre(g, dtype):
    limits = np.iinfo(dtype)
    middle = (limits.min + limits.max + 1) // 2
    return np.array(g.choice([middle, middle + g.randint(-9, 9), limits.min]), dtype)


def _activations(g, shape, dtype):
    """Dequantized, from an input of floats or of integers. Also returns their scale."""
    step, zero = scale(g, around=8 / 256**dtype.itemsize), _centre(g, dtype)
    if g.chance(0.5):
        q = g.add("QuantizeLinear", g.input(_floats(g, *shape)), step, zero)
    else:
        q = g.input(_whole(g, shape, dtype))
    return g.add("DequantizeLinear", q, step, zero), step


def _requantized(g, y, dtype):
    """At a scale that suits it, or that saturates some of it."""
    largest = max(np.abs(g.values[y.name].array).max(), 1e-3)
    step = scale(g, around=g.choice([0.5, 2, 2]) * largest / 256**dtype.itemsize)
    zero = _centre(g, dtype)
    q = g.add("QuantizeLinear", y, step, zero)
    return g.add("DequantizeLinear", q, step, zero) if g.chance(0.3) else q


def static_layer(g):
    op, settings, x_shape, w_shape, axis = _product(g)
    dtype = _activation_type(g)
    x, step = _activations(g, x_shape, dtype)
    w, scales = _dequantized(g, w_shape, axis, g.choice([*BYTES, np.dtype("b")]), 0.003)
    bias = None
    if op != "MatMul" and g.chance(0.7):
        steps = g.integers(w_shape[:1], -9999, 9999, np.int32)
        bias = g.add("DequantizeLinear", steps, np.asarray(step * scales), axis=0)
    y = g.add(op, x, w, bias, **settings)
    y = g.add("Relu", y) if g.chance(0.3) else y
    return _requantized(g, y, dtype if g.chance(0.8) else _activation_type(g))


def product_of_activations(g):
    heads, rows = g.choice([(), (1,), (3,)]), g.choice([1, 5, 16, 33])
    depth, columns = g.choice([8, 32, 33, 64]), g.choice([1, 8, 31, 64])
    dtype, is_transposed = _activation_type(g), g.chance(0.5)
    a, _ = _activations(g, (*heads, rows, depth), dtype)
    shape = (columns, depth) if is_transposed else (depth, columns)
    b, _ = _activations(g, (*heads, *shape), dtype if g.chance(0.7) else _activation_type(g))
    if is_transposed:
        b = g.add("Transpose", b, perm=[*range(len(heads)), b.ndim - 1, b.ndim - 2])
    y = g.add("MatMul", a, b)
    return _requantized(g, y, dtype) if g.chance(0.7) else y


FORMS = {
    narrow_weights: 3,
    narrow_table: 2,
    packed_blocks: 1,
    dynamic_int8: 2,
    static_layer: 4,
    product_of_activations: 2,
}
