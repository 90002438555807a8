"""Quantized operators. A node is rejected if any element is near a half step."""

import math

import numpy as np

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.windows import filters, image, window

BYTES = [np.dtype("uint8"), np.dtype("int8")]
MICROSOFT = "com.microsoft"


def scale(g, shape=(), around=0.03):
    return g.uniform_array(shape, around / 2, around * 2, np.float32)


def zero_point(g, dtype, shape=()):
    middle = 0 if dtype.kind == "i" else 128
    return np.asarray(middle + g.integers(shape, -9, 9) * g.randint(0, 1), dtype)


def steps(g, shape, dtype):
    """Without VNNI, ONNX Runtime saturates sums of pairs, unless signed weights have 7 bits."""
    g.uniform_array(shape, 0, 1, bool)  # Rejects a large shape.
    return g.given(g.integers(shape, *((-64, 63) if dtype.kind == "i" else (0, 255)), dtype), 0.85)


def _result(g, dtype, depth=1):
    return scale(g, around=0.05 * math.sqrt(depth)), zero_point(g, dtype)


def _bytes(g, op, ranks=range(1, 5)):
    return g.pick(op, ranks, lambda x: 0 < x.size < 2000, dtypes=BYTES)


@rule("DequantizeLinear QuantizeLinear", 4)
@rule("DequantizeLinear QuantizeLinear", domain=MICROSOFT)
def _convert(g, op):
    stored = BYTES + [np.dtype("int16"), np.dtype("uint16")] * (g.opset >= 21)
    if "Dequantize" in op:
        x = g.pick(op, dtypes=stored)
        dtype = x.dtype
    else:
        x, dtype = g.pick(op, dtypes=[np.dtype("f")]), g.choice(stored)
    shape, settings = (), {}
    if g.opset >= 13 and x.size > 1 and g.chance(0.4):
        axis = g.axis(x.ndim)
        shape, settings = (x.shape[axis],), {"axis": axis}
        if g.opset >= 21 and "." not in op and g.chance(0.4):
            block, shape = g.randint(2, 4), list(x.shape)
            shape[axis], settings["block_size"] = -(-shape[axis] // block), block
    # Powers of two make exact ties.
    factor = np.full(shape, g.choice([1, 2**-6]), "f") if g.chance(0.2) else scale(g, shape)
    offset = g.maybe(g.given(zero_point(g, dtype, shape), 0.85), 0.8)
    return g.add(op, x, g.given(factor, 0.85), offset, **settings)


@rule("DynamicQuantizeLinear")
def _dynamic(g, op):
    return g.add(op, g.pick(op, fits=lambda x: x.size), outputs=3)


@rule("ConvInteger QLinearConv", 2)
def _conv(g, op):
    x, dtype = image(g, op, dtypes=BYTES), g.choice(BYTES)
    settings = window(g, x)
    settings["group"], shape = filters(g, x, settings)
    w, zeros = steps(g, shape, dtype), (zero_point(g, x.dtype), zero_point(g, dtype))
    if op == "ConvInteger":
        return g.add(op, x, w, *map(g.maybe, zeros), **settings)
    # Only the reference has this pair of types, and it takes a scale per channel only for images.
    is_per_tensor = (x.dtype, dtype) == (np.int8, np.uint8) and x.ndim != 4
    each = () if is_per_tensor else g.choice([(), shape[:1]])
    operands = x, scale(g), zeros[0], w, scale(g, each), zeros[1]
    bias = g.maybe(g.integers(shape[:1], -999, 999, np.int32))
    return g.add(op, *operands, *_result(g, x.dtype, math.prod(shape[1:])), bias, **settings)


@rule("MatMulInteger QLinearMatMul", 2)
@rule("DynamicQuantizeMatMul MatMulIntegerToFloat QGemm", domain=MICROSOFT)
def _matmul(g, op):
    name = op.rpartition(".")[2]
    if name == "DynamicQuantizeMatMul":
        x = g.pick(op, [2, 3], lambda x: 0 < x.size < 200)
    else:
        x = _bytes(g, op, [2] if name == "QGemm" else [2, 3])
    dtype = x.dtype if x.dtype == np.int8 else g.choice(BYTES)
    depth, columns = x.shape[-1], g.extent() or 1
    each = g.choice([(), (columns,)])
    w, w_scale, w_zero = (
        steps(g, (depth, columns), dtype),
        scale(g, each),
        zero_point(g, dtype, each),
    )
    bias = g.maybe(g.array((columns,), "f"))
    if name == "DynamicQuantizeMatMul":
        return g.add(op, x, w, w_scale, g.maybe(w_zero), bias)
    x_zero = zero_point(g, x.dtype)
    if name == "MatMulInteger":
        return g.add(op, x, w, g.maybe(g.given(x_zero)), g.maybe(w_zero))
    if name == "MatMulIntegerToFloat":
        return g.add(op, x, w, scale(g), w_scale, g.maybe(x_zero), g.maybe(w_zero), bias)
    operands, result = (x, scale(g), x_zero, w, w_scale, w_zero), _result(g, x.dtype, depth)
    if name == "QLinearMatMul":
        return g.add(op, *operands, *result)
    bias = g.maybe(g.integers((columns,), -999, 999, np.int32))
    return g.add(op, *operands, bias, *result * g.chance(0.7), alpha=g.maybe(0.5))


@rule("MatMulNBits", domain=MICROSOFT)
def _matmul_in_blocks(g, op):
    size, level = g.choice([16, 32, 64]), g.choice([0, 4])
    depth, columns = size * g.choice([1, 2, 3]) - g.choice([0, 0, 5]), g.extent() or 1
    blocks = -(-depth // size)
    with g.allowing_large_tensors():
        values = g.array((g.extent() or 1, depth), "f")
        if level == 4:
            # Whole steps are rounded alike, whichever kernel the runtime has.
            values = g.integers(values.shape, -127, 127).astype("f")
            values[:, ::size] = 127
        w = g.integers((columns, blocks, size // 2), 0, 255, np.uint8)
        zeros = g.maybe(g.integers((columns, -(-blocks // 2)), 0, 255, np.uint8))
        scales = g.uniform_array((columns, blocks), 0.01, 0.1, np.float32)
        shape = {"K": depth, "N": columns, "bits": 4, "block_size": size}
        return g.add(op, g.input(values), w, scales, zeros, accuracy_level=level, **shape)


def _described(g, x):
    return x, scale(g), zero_point(g, x.dtype)


@rule("QLinearAdd QLinearMul", domain=MICROSOFT)
def _binary(g, op):
    x = _bytes(g, op)
    y = g.operand(g.narrower(x.shape), x.dtype)
    return g.add(op, *_described(g, x), *_described(g, y), *_result(g, x.dtype))


@rule("QLinearLeakyRelu QLinearSigmoid", domain=MICROSOFT)
def _unary(g, op):
    x = _bytes(g, op)
    alpha = g.maybe(0.2) if "Leaky" in op else None
    return g.add(op, *_described(g, x), *_result(g, x.dtype, 0.1), alpha=alpha)


@rule("QLinearSoftmax", domain=MICROSOFT)
def _softmax(g, op):
    x = _bytes(g, op)
    result = np.float32(1 / 256), np.array(np.iinfo(x.dtype).min, x.dtype)
    return g.add(op, *_described(g, x), *result, axis=g.axis(x.ndim), opset=g.choice([11, 13]))


@rule("QLinearAveragePool QLinearGlobalAveragePool", domain=MICROSOFT)
def _pool(g, op):
    x, settings = image(g, op, dtypes=BYTES), {"channels_last": g.randint(0, 1)}
    if "Global" not in op:
        settings |= window(g, x, dilates=False) | {"count_include_pad": g.flag()}
    if settings["channels_last"]:
        x = g.add("Transpose", x, perm=[0, *range(2, x.ndim), 1])
    return g.add(op, *_described(g, x), *_result(g, x.dtype), **settings)


@rule("QLinearConcat", domain=MICROSOFT)
def _concat(g, op):
    x = _bytes(g, op)
    parts = *_described(g, x), *_described(g, g.operand(x.shape, x.dtype))
    return g.add(op, *_result(g, x.dtype), *parts, axis=g.axis(x.ndim))
