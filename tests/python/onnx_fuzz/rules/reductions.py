"""Operators that combine the elements along some axes, and products."""

from onnx_fuzz.rules.registry import rule
from onnx_fuzz.rules.views import RANKED


@rule("ReduceMax ReduceMean ReduceSum", 4)
@rule("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMin ReduceProd ReduceSumSquare")
def _reduce(g, op):
    x = g.pick(op)
    x = g.add("Abs", x) if op == "ReduceLogSum" else x
    axes = g.maybe(g.axes(x.ndim, 1 - g.chance(0.2)), 0.85)
    return g.add(op, x, axes=axes, keepdims=g.flag(), noop_with_empty_axes=g.maybe(1, 0.2))


@rule("ArgMax ArgMin", 2)
def _arg(g, op):
    x = g.pick(op, RANKED, lambda x: x.size)
    return g.add(
        op, x, axis=g.maybe(g.axis(x.ndim), 0.9), keepdims=g.flag(), select_last_index=g.flag()
    )


@rule("Softmax", 5)
@rule("Hardmax LogSoftmax LogCumSumExp")
def _along_an_axis(g, op):
    x = g.pick(op, RANKED)
    axis = g.choice([None, x.ndim - 1, g.axis(x.ndim)])
    # The default is beyond a vector, and only the reference, which never flattens, has doubles.
    if g.opset < 13 and (x.ndim == 1 or (op == "Hardmax" and x.dtype == "d")):
        axis = x.ndim - 1
    return g.add(op, x, axis=axis, reverse=g.flag(), exclusive=g.flag())


@rule("CumProd CumSum", 2)
def _cumulative(g, op):
    x = g.pick(op, RANKED)
    return g.add(op, x, axis=g.axis(x.ndim), exclusive=g.flag(), reverse=g.flag())


@rule("TopK", 2)
def _top_k(g, op):
    x = g.pick(op, RANKED, lambda x: x.size)
    axis = g.axis(x.ndim)
    k = g.randint(1 - g.has_empties, x.shape[axis])
    return g.add(op, x, outputs=2, axis=axis, k=k, K=[k], largest=g.flag())


@rule("Det")
def _determinant(g, op):
    n = g.randint(1, 4)
    shape = (*g.shape(g.randint(0, 1)), n, n)
    return g.add(op, g.pick(op, range(2, 5), lambda x: x.size and x.shape[-2:] == (n, n), shape))


@rule("MatMul", 10)
def _matmul(g, op):
    x = g.pick(op, RANKED)
    batch = g.narrower(x.shape[:-2]) if g.chance(0.5) else ()
    if x.ndim > 1 and g.chance(0.25):
        shape = g.choice([(*batch, g.extent(), x.shape[-2]), x.shape[-2:-1]])
        return g.add(op, g.operand(shape, x.dtype), x)
    shape = x.shape[-1:] if g.chance(0.1) else (*batch, x.shape[-1], g.extent())
    return g.add(op, x, g.operand(shape, x.dtype))


@rule("Gemm", 4)
def _gemm(g, op):
    x, flip_a, flip_b = g.pick(op, [2]), g.flag(), g.flag()
    (rows, depth), columns = x.shape[:: -1 if flip_a else 1], g.extent()
    w = g.operand((columns, depth) if flip_b else (depth, columns), x.dtype)
    c = g.maybe(g.operand(g.narrower((rows, columns)), x.dtype), 0.7 if g.opset >= 11 else 1)
    factors = [None, None, 1.0, 2.0, *[0.0, -1.0, 0.3] * (x.dtype.kind == "f")]
    return g.add(
        op, x, w, c, transA=flip_a, transB=flip_b, alpha=g.choice(factors), beta=g.choice(factors)
    )


@rule("GroupedMatMul")
def _grouped_matmul(g, op):
    x, flip = g.pick(op, [2], lambda x: x.size), g.flag()
    groups, columns, depth = g.randint(1, 4), g.randint(1, 9), x.shape[1]
    w = g.operand((groups, columns, depth) if flip else (groups, depth, columns), x.dtype)
    chosen = g.given(g.integers((x.shape[0], g.randint(1, 3)), 0, groups - 1))
    return g.add(op, x, w, chosen, g.maybe(g.operand((groups, columns), x.dtype)), transB=flip)


@rule("Einsum", 3)
def _einsum(g, op):
    x = g.pick(op, range(1, 5), lambda x: x.size)
    hidden = g.randint(0, x.ndim - 1) if g.chance(0.3) else None
    letters, extents, first = g.sample("abcijkAZ", 8), {}, ""
    for extent in x.shape[hidden:]:
        same = [letter for letter in first if extents[letter] == extent]
        first += same[0] if same and g.chance(0.3) else letters.pop()
        extents[first[-1]] = extent
    dots = "" if hidden is None else "..."
    terms, operands = [dots + first], [x]
    for _ in range(g.choice([0, 1, 1, 2])):
        extents[letters.pop()] = g.randint(1, 5)
        term = g.sample(list(extents), g.randint(1, min(len(extents), 3)))
        terms.append("".join(term))
        operands.append(g.operand([extents[letter] for letter in term], x.dtype))
    used = sorted(set("".join(terms)) - {"."})
    result = "->" + dots + "".join(g.sample(used, g.randint(0, len(used))))
    return g.add(op, *operands, equation=",".join(terms) + result * g.chance(0.8))


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(g, op):
    x = g.pick(op, range(2, 5), lambda x: x.size)
    classes = x.shape[1]
    labels = g.given(g.integers((x.shape[0], *x.shape[2:]), 0, classes - 1, g.choice("iq")))
    return g.add(
        op,
        x,
        labels,
        g.maybe(g.uniform_array((classes,), 0.5, 2, x.dtype)),
        outputs=g.randint(1, 2) if op.startswith("Softmax") else 1,
        reduction=g.choice([None, "none", "sum"]),
        ignore_index=g.maybe(g.randrange(classes), 0.3),
    )
