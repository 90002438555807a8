"""Recurrent layers and attention."""

import numpy as np

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.windows import weights

_ACTIVATIONS = ["Sigmoid", "Tanh", "Relu", "Softsign", "HardSigmoid", "LeakyRelu", "Elu"]


def _sequence(g, op, rank, fits=lambda x: True, last=None):
    shape = (*(g.randint(1, 5) for _ in range(rank - 1)), last or g.randint(1, 17))
    return g.pick(op, [rank], lambda x: 0 < x.size < 2000 and fits(x), shape)


@rule("GRU LSTM RNN", 2)
def _recurrent(g, op):
    x = _sequence(g, op, 3)
    (steps, batch, features), hidden = x.shape, g.choice([1, 2, 3, 8, 17])
    direction = g.choice([None, "reverse", "bidirectional"])
    gates, functions, states = {"RNN": (1, 1, 1), "GRU": (3, 2, 1), "LSTM": (4, 3, 2)}[op]
    ways, width = 1 + (direction == "bidirectional"), gates * hidden
    return g.add(
        op,
        x,
        weights(g, (ways, width, features), x.dtype),
        weights(g, (ways, width, hidden), x.dtype),
        g.maybe(g.operand((ways, 2 * width), x.dtype)),
        g.maybe(g.given(g.integers((batch,), 1, steps, np.int32)), 0.3),
        *(g.maybe(g.operand((ways, batch, hidden), x.dtype, 0.3)) for _ in range(states)),
        g.maybe(weights(g, (ways, 3 * hidden), x.dtype), 0.3 * (op == "LSTM")),
        outputs=g.randint(1, 1 + states),
        hidden_size=hidden,
        direction=direction,
        activations=g.maybe(g.choices(_ACTIVATIONS, k=ways * functions), 0.3),
        clip=g.maybe(0.8, 0.2),
        linear_before_reset=g.flag(),
        input_forget=g.maybe(1, 0.2),
    )


@rule("Attention", 2)
@rule("FlexAttention", domain="ai.onnx.preview")
def _attention(g, op):
    q = _sequence(g, op, 4)
    batch, heads, count, size = q.shape
    shared, length, width = g.choice([1, heads]), g.randint(1, 9), g.choice([size, 3])
    k, v = (g.operand((batch, shared, length, n), q.dtype, 0.2) for n in (size, width))
    if op != "Attention":
        return g.add(op, q, k, v, scale=g.maybe(0.3))
    past = g.choice([0, 0, 1, 3])
    cache = [g.operand((batch, shared, past, n), q.dtype) for n in (size, width) if past]
    shape = (*g.narrower((batch, heads)), count, past + length)
    mask = g.maybe(g.operand(shape, g.choice([q.dtype, np.dtype(bool)])))
    settings = {"scale": g.maybe(0.3), "softcap": g.maybe(2.0, 0.2), "is_causal": g.flag()}
    if g.chance(0.3):
        settings |= {"q_num_heads": heads, "kv_num_heads": shared}
        q, k, v = (
            g.add("Reshape", g.add("Transpose", x, perm=[0, 2, 1, 3]), shape=[0, 0, -1])
            for x in (q, k, v)
        )
    return g.add(op, q, k, v, mask, *cache, outputs=3 if past else 1, **settings)


@rule("RotaryEmbedding")
def _rotary_embedding(g, op):
    x = _sequence(g, op, 4, lambda x: x.shape[-1] % 2 == 0, 2 * g.randint(1, 8))
    batch, _, length, size = x.shape
    half = g.choice([size // 2, g.randint(1, size // 2)])
    positions = g.maybe(g.given(g.integers((batch, length), 0, length + 2)))
    shape = (length + 3, half) if positions else (batch, length, half)
    tables = [g.operand(shape, x.dtype) for _ in "cs"]
    return g.add(op, x, *tables, positions, interleaved=g.flag(), rotary_embedding_dim=2 * half)


@rule("LinearAttention")
def _linear_attention(g, op):
    shared, size, width = (g.randint(1, 3) for _ in range(3))
    heads, update = shared * g.randint(1, 2), g.choice(["linear", "gated", "delta", "gated_delta"])
    q = _sequence(g, op, 3, lambda x: x.shape[-1] == heads * size, heads * size)
    steps = q.shape[:2]

    def gate(low, high, extent):
        return g.given(g.uniform_array((*steps, extent), low, high, q.dtype), 0.2)

    return g.add(
        op,
        q,
        gate(-0.7, 0.7, shared * size),
        g.operand((*steps, shared * width), q.dtype),
        g.maybe(g.operand((steps[0], shared, size, width), q.dtype)),
        gate(-1, 0, shared * g.choice([1, size])) if "gated" in update else None,
        gate(0, 1, g.choice([1, shared])) if "delta" in update else None,
        outputs=2,
        q_num_heads=heads,
        kv_num_heads=shared,
        update_rule=update,
        scale=g.maybe(0.5),
    )
