"""What ONNX Runtime's optimizers fuse."""

import numpy as np

from onnx_fuzz.rules.quantized import MICROSOFT, scale, steps, zero_point
from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.windows import weights

FLOAT, SIGNED, UNSIGNED = map(np.dtype, "fbB")


def _tokens(g, op, fits=lambda x: True, last=None):
    shape = (g.randint(1, 3), g.randint(1, 6), last or g.randint(1, 12))
    return g.pick(op, [3], lambda x: 0 < x.size < 2000 and fits(x), shape)


def _mask(g, batch, count, keys):
    """Each query sees the first key. Among masked keys alone, rounding would decide the weights."""
    if g.chance(0.3):
        return g.maybe(g.given(g.integers((batch,), 1, keys, np.int32)))
    flags = g.integers(g.choice([(batch, keys), (batch, count, keys)]), 0, 1, np.int32)
    flags[..., 0] = 1
    return g.maybe(g.given(flags))


@rule("Attention QAttention", domain=MICROSOFT)
def _attention(g, op):
    x = _tokens(g, op)
    (batch, count, depth), heads, size = x.shape, g.randint(1, 3), g.randint(1, 8)
    shape, past = (depth, 3 * heads * size), g.choice([0, 0, 2])
    bias, mask = g.operand(shape[1:], FLOAT), _mask(g, batch, count, past + count)
    history = g.operand((2, batch, heads, past, size), FLOAT) if past else None
    settings = {"num_heads": heads, "unidirectional": g.flag(), "outputs": 1 + (past > 0)}
    if op.endswith(".Attention"):
        return g.add(op, x, weights(g, shape, FLOAT), bias, mask, history, **settings)
    operands = g.operand(x.shape, UNSIGNED), steps(g, shape, SIGNED), bias
    scales = scale(g, around=0.01), scale(g, g.choice([(), shape[1:]]), 0.003)
    return g.add(op, *operands, *scales, mask, zero_point(g, UNSIGNED), None, history, **settings)


@rule("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(g, op):
    q = _tokens(g, op)
    (batch, count, width), keys = q.shape, g.randint(1, 7)
    heads = g.choice([n for n in range(1, 5) if width % n == 0])
    k, v = (g.operand((batch, keys, n), FLOAT, 0.2) for n in (width, heads * g.randint(1, 4)))
    bias = g.maybe(g.operand((2 * width + v.shape[2],), FLOAT))
    shift = g.maybe(g.operand((g.choice([1, batch]), g.choice([1, heads]), count, keys), FLOAT))
    mask = _mask(g, batch, count, keys)
    return g.add(op, q, k, v, bias, mask, shift, num_heads=heads, scale=g.maybe(0.3))


@rule("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(g, op):
    shared, past, count = g.randint(1, 2), g.randint(0, 5), g.randint(1, 4)
    heads = shared * g.randint(1, 3)
    q, k, v = (g.operand((1, count, n * 8), FLOAT, 0.2) for n in (heads, shared, shared))
    caches = [g.operand((1, shared, past, 8), FLOAT) if past else None for _ in "kv"]
    lengths = g.given(np.int32([past + count - 1])), g.constant(np.int32(past + count))
    settings = {"num_heads": heads, "kv_num_heads": shared, "local_window_size": g.maybe(2)}
    return g.add(op, q, k, v, *caches, *lengths, outputs=3, **settings)


@rule("RotaryEmbedding", domain=MICROSOFT)
def _rotary_embedding(g, op):
    x = _tokens(g, op, lambda x: x.shape[-1] % 2 == 0, 2 * g.randint(1, 8))
    batch, count, width = x.shape
    pairs = g.choice([n for n in range(1, width) if width % (2 * n) == 0])
    positions = g.given(g.integers(g.choice([(1,), (batch, count)]), 0, 3))
    tables = [g.operand((count + 3, pairs), FLOAT) for _ in "cs"]
    return g.add(op, x, positions, *tables, interleaved=g.flag())


@rule("EmbedLayerNormalization QEmbedLayerNormalization", domain=MICROSOFT)
def _embedding(g, op):
    shape, width = (g.randint(1, 3), g.randint(1, 6)), g.randint(4, 17)
    ids, segments, mask = (g.given(g.integers(shape, 0, most, np.int32), 0.1) for most in (8, 1, 1))
    shapes = (9, width), (6, width), (2, width), (width,), (width,)
    if ".Q" not in op:
        tables = [g.operand(each, FLOAT) for each in shapes]
        return g.add(op, ids, segments, *tables, g.maybe(mask), outputs=2)
    tables = [steps(g, each, UNSIGNED) for each in shapes]
    parameters = [scale(g) for _ in shapes] + [zero_point(g, UNSIGNED) for _ in shapes]
    return g.add(op, ids, segments, *tables, g.maybe(mask), *parameters, outputs=2)


@rule("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_rms_norm(g, op):
    x = _tokens(g, op)
    parameters = [g.operand(x.shape[-1:], FLOAT) for _ in range(g.randint(1, 2))]
    return g.add(op, x, g.operand(x.shape, FLOAT), *parameters, epsilon=0.01)


@rule("FusedMatMul", domain=MICROSOFT)
def _matmul(g, op):
    a, flips = _tokens(g, op), {"transA": g.flag(), "transB": g.flag()}
    sides = a.shape[1 if flips["transA"] else 2], g.randint(1, 9)
    b = g.operand((*g.choice([(), a.shape[:1]]), *sides[:: -1 if flips["transB"] else 1]), FLOAT)
    return g.add(op, a, b, alpha=g.maybe(0.25), **flips)


@rule("FusedConv FusedGemm", domain=MICROSOFT)
def _layer(g, op):
    is_dense, filters = op.endswith("Gemm"), g.randint(1, 9)
    x = g.pick(op, [2 if is_dense else 4], lambda x: 0 < x.size < 2000 and x.shape[1] < 40)
    shape = (filters, x.shape[1]) if is_dense else (filters, x.shape[1], 3, 3)
    settings = {"transB": 1} if is_dense else {"pads": [1] * 4}
    operands = weights(g, shape, FLOAT), g.operand((filters,), FLOAT)
    return g.add(op, x, *operands, activation=g.choice(["Relu", "Sigmoid", "Tanh"]), **settings)
