"""Operators that work on each element alone."""

import numpy as np
from onnx import helper

from onnx_fuzz.graph import DTYPES
from onnx_fuzz.rules.registry import rule


def beside(g, x, dtype=None):
    """A tensor that broadcasts with `x`, which may be one that rewrites look for."""
    dtype = dtype or x.dtype
    if g.chance(0.15):
        literal = g.choice([0, 1, 1, 2, 3, 4, *[-1, -2] * (dtype.kind in "if"), 0.5, -0.0])
        return g.constant(np.full(g.narrower(x.shape), literal, dtype))
    if g.chance(0.15) and x.size < 500:
        wider = [g.randint(1, 4) if extent == 1 else extent for extent in (1, *x.shape)]
        return g.operand(g.narrower(tuple(wider)), dtype)

    def broadcasts(y):
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        return y.dtype == dtype and all(a == b or 1 in (a, b) for a, b in pairs)

    return (g.chance(0.45) and g.existing(broadcasts)) or g.operand(g.narrower(x.shape), dtype)


@rule("Abs Identity Neg Not Relu Sigmoid Tanh", 4)
@rule("""Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Mish Reciprocal
    Round Sign Sin Sinh Softplus Softsign Tan""")
@rule("Gelu", domain="com.microsoft")
def _unary(g, op):
    return g.add(op, g.pick(op))


@rule("Acos Acosh Asin Atanh Log Log1p Sqrt")
def _with_a_domain(g, op):
    x = g.pick(op)
    if not g.has_specials:
        x = g.add("Sigmoid", x)
        x = g.add("Reciprocal", x) if op == "Acosh" else x
    return g.add(op, x)


@rule("Celu Elu HardSigmoid LeakyRelu Selu Shrink Swish ThresholdedRelu Gelu IsInf")
def _with_attributes(g, op):
    numbers = {
        name: g.maybe(g.choice([0.25, 0.3, 1.0, 2.0])) for name in ("beta", "gamma", "lambd")
    }
    return g.add(
        op,
        g.pick(op),
        alpha=g.maybe(g.choice([0.1, 0.5, 1.0, 1.5, -0.5 if op == "LeakyRelu" else 2.0])),
        bias=g.maybe(1.0),
        approximate=g.maybe("tanh"),
        detect_negative=g.flag(),
        detect_positive=g.flag(),
        **numbers,
    )


@rule("Add Mul", 12)
@rule("Div Sub", 5)
@rule(
    """And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mod Or
    Xor""",
    2,
)
def _binary(g, op):
    x = g.pick(op)
    fmod = 1 if x.dtype.kind == "f" and g.opset < 28 else g.flag()
    return g.add(op, *g.sample([x, beside(g, x)], 2), fmod=fmod)


@rule("Max Mean Min Sum", 2)
def _variadic(g, op):
    x = g.pick(op)
    return g.add(op, x, *(beside(g, x) if g.opset > 7 else x for _ in range(g.randint(0, 3))))


@rule("BitShift")
def _shift(g, op):
    x = g.pick(op)
    counts = g.integers(g.narrower(x.shape), 0, 8 * x.dtype.itemsize - 1, x.dtype)
    return g.add(op, x, g.given(counts), direction=g.choice(["LEFT", "RIGHT"]))


@rule("Pow", 2)
def _pow(g, op):
    x = g.pick(op)
    dtype = g.choice([x.dtype, g.choice(g.dtypes(op, 1))])
    if g.chance(0.3):
        return g.add(op, x, beside(g, x, dtype))
    return g.add(op, x, np.array(g.choice([0, 0.5, 1, 2, 2, 3, 4, -1, -2, -0.5])).astype(dtype))


@rule("PRelu")
def _prelu(g, op):
    x = g.pick(op)
    return g.add(op, x, g.operand(g.narrower(x.shape), x.dtype))


@rule("GeGLU SwiGLU")
def _gated(g, op):
    x = g.pick(op)
    return g.add(
        op, x, g.operand(x.shape, x.dtype), alpha=g.maybe(1.7), approximate=g.maybe("tanh")
    )


@rule("BiasGelu FastGelu", domain="com.microsoft")
def _biased_gelu(g, op):
    x = g.pick(op, range(1, 5), lambda x: x.size)
    return g.add(op, x, g.maybe(g.operand(x.shape[-1:], x.dtype), 1 - 0.5 * ("Fast" in op)))


@rule("QuickGelu", domain="com.microsoft")
def _quick_gelu(g, op):
    return g.add(op, g.pick(op), alpha=g.maybe(1.0))


@rule("Where", 4)
def _where(g, op):
    x = g.pick(op, dtypes=DTYPES)
    return g.add(op, beside(g, x, np.dtype(bool)), *g.sample([x, beside(g, x)], 2))


@rule("Clip", 4)
def _clip(g, op):
    x = g.pick(op)
    bounds = [g.array((), x.dtype) for _ in "lh"]
    bounds = bounds if g.chance(0.15) else sorted(bounds)
    low, high = (g.maybe(float(b) if g.opset < 11 else g.given(b, 0.8), 0.8) for b in bounds)
    return g.add(op, x, min=low, max=high)


@rule("Cast", 8)
def _cast(g, op):
    dtype = g.choice([*DTYPES, np.dtype("f"), np.dtype(g.usual_dtype)])
    return g.add(op, g.pick(op), to=helper.np_dtype_to_tensor_dtype(dtype))


@rule("CastLike")
def _cast_like(g, op):
    return g.add(op, g.pick(op), g.choice(g.tensors))


@rule("BitCast")
def _bit_cast(g, op):
    x = g.pick(op, dtypes=[dtype for dtype in DTYPES if dtype.kind in "iu"])
    dtype = np.dtype(f"{g.choice('iu')}{x.dtype.itemsize}")
    return g.add(op, x, to=helper.np_dtype_to_tensor_dtype(dtype))


@rule("Dropout")
def _dropout(g, op):
    if g.opset < 12:
        return g.add(op, g.pick(op), ratio=g.maybe(0.3))
    options = g.maybe(np.float32(0.3)), g.maybe(np.array(False))
    return g.add(op, g.pick(op), *options, outputs=g.randint(1, 2))
