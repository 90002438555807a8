"""More steps for random graphs. Each takes a `RandomGraph`, and may add values to it."""

import math

import numpy as np

import oracles
from plait import ops, te
from plait._dim import is_fixed, longer


def is_exact(value):
    return value.error == 0


def is_number(value):
    return value.dtype.kind != "b"


def is_float(value):
    return value.is_float


def has_elements(value):
    return 0 not in value.shape


def shorter(first, second):
    return -longer(-first, -second)


def order(g):
    x = g.pick(is_exact, rank=range(1, 5))
    axis = g.integer(-x.ndim, x.ndim - 1)
    kind = g.random.choice(["sort", "argsort", "top_k"])
    if kind != "top_k":
        g.both(kind, x, axis=axis, stable=True)
        return
    k, options = g.integer(0, x.shape[axis]), {"axis": axis, "largest": g.chance(0.7)}
    arrays = oracles.top_k(x.array, g.actual(k), **options)
    for pair in zip(ops.top_k(x.tensor, k, **options), arrays, strict=True):
        g.keep(*pair)


def running(g):
    x = g.pick(is_number, rank=range(1, 5))
    axis = g.integer(0, x.ndim - 1)
    n = x.array.shape[axis]
    if g.chance(0.5) or x.dtype == np.float16:
        tensor, array = ops.cumsum(x.tensor, axis), np.cumsum(x.wide, axis)
        g.keep(tensor, array, n * x.error, roundings=n, peak=n * x.peak)
        return
    reverse, first = g.chance(0.5), g.partner(x, x.shape[1:])
    last, rows = te.scan(
        lambda peak, row: (ops.maximum(peak, row), peak), first.tensor, x.tensor, reverse=reverse
    )
    step = -1 if reverse else 1
    peaks = np.maximum.accumulate(np.concatenate([first.array[None], x.array[::step]]))
    g.keep(last, peaks[-1], max(x.error, first.error))
    g.keep(rows, peaks[:-1][::step], max(x.error, first.error))


def statistic(g):
    x = g.pick(is_exact)
    options = {"axis": tuple(d for d in range(x.ndim) if g.chance(0.5)), "keepdims": g.chance(0.5)}
    count = math.prod(x.array.shape[d] for d in options["axis"])
    if x.is_float and g.as_drawn(count > 1) and g.chance(0.6):
        options["ddof"] = g.integer(0, 1)
        tensor, array = ops.var(x.tensor, **options), x.wide.var(**options)
        g.keep(tensor, array, roundings=4 * count + 8, peak=8 * x.peak**2, whole=False)
    else:
        g.both(g.random.choice(["any", "all"]), x, **options)


def pattern(g):
    x = g.pick(rank=range(1, 4))
    kind = g.random.choice(["triangle", "stack", "along", "count"])
    axis = g.integer(0, x.ndim - 1)
    if kind == "triangle":
        g.both(g.random.choice(["tril", "triu"]), x, g.integer(-3, 3))
    elif kind == "stack":
        y, axis = g.partner(x, x.shape), g.integer(-x.ndim - 1, x.ndim)
        tensor, array = ops.stack([x.tensor, y.tensor], axis), np.stack([x.array, y.array], axis)
        g.keep(tensor, array, max(x.error, y.error))
    elif kind == "along" and has_elements(x):
        shape = [g.random.choice([1, n]) for n in x.shape]
        shape[axis] = g.extent()
        at = g.indices(tuple(shape), x.shape[axis])
        tensor = ops.take_along_axis(x.tensor, at.tensor, axis)
        g.keep(tensor, np.take_along_axis(x.array, at.array, axis), x.error)
    elif is_number(x):
        start, step = g.integer(0, 3), g.integer(1, 2)
        bounds = start, start + step * shorter(x.shape[-1], 60), step
        g.keep(ops.arange(*bounds, x.dtype), np.arange(*g.actual(bounds), dtype=x.dtype))


def activation(g):
    """Their slopes are at most 2."""
    x = g.pick(is_float)
    tensor, twin = g.random.choice(
        [
            (ops.gelu, oracles.gelu),
            (lambda t: ops.gelu(t, approximate="tanh"), oracles.gelu_by_tanh),
            (ops.silu, oracles.silu),
            (lambda t: ops.rsqrt(abs(t) + 1), lambda a: (abs(a) + 1) ** -0.5),
        ]
    )
    g.keep(tensor(x.tensor), twin(x.wide), 2 * x.error, roundings=12, peak=1 + x.peak, whole=False)


def root_mean_square(g):
    x = g.pick(is_float, is_exact, has_elements, rank=range(1, 5))
    axis = g.integer(0, x.ndim - 1)
    scale = g.partner(x, x.shape[axis:], is_exact)
    tensor = ops.rms_norm(x.tensor, scale.tensor, axis=axis)
    array = oracles.rms_norm(x.wide, axis) * scale.wide
    g.keep(tensor, array, roundings=scale.array.size + 16, whole=False)


def attend(g):
    def is_small(value):
        return value.peak <= 8

    def has_fixed_features(value):
        return is_fixed(value.shape[-1])

    q = g.pick(is_float, is_exact, is_small, has_elements, has_fixed_features, rank=range(2, 5))
    leading = [g.random.choice([1, n]) for n in q.shape[:-2]]
    length, size = g.length(), q.shape[-1]
    k = g.partner(q, (*leading, length, size), is_exact, is_small)
    v = g.partner(q, (*leading, length, g.integer(1, 9)), is_exact)
    rows = q.shape[-2] if is_fixed(length) or g.chance(0.5) else 1
    mask = g.source((rows, length), "bool", constant=0.5) if g.chance(0.4) else None
    causal = g.chance(0.5)
    tensor = ops.attention(q.tensor, k.tensor, v.tensor, mask and mask.tensor, causal=causal)
    array = oracles.attention(q.wide, k.wide, v.wide, mask and mask.array, causal)
    # The exponential turns the rounding of a score into a share of its weight.
    roundings = g.actual(length) + 16 + math.ceil(4 * q.peak * k.peak * size**0.5)
    g.keep(tensor, array, roundings=roundings, peak=v.peak, whole=False)


def einstein(g):
    a = g.pick(is_number, rank=range(1, 5))
    left = "abcd"[: a.ndim]
    extents = dict(zip(left, a.shape, strict=True)) | {"z": g.extent()}
    right = g.random.sample(list(extents), g.integer(1, min(3, len(extents))))
    labels = sorted({*left, *right})
    result = g.random.sample(labels, g.integer(0, min(4, len(labels))))
    equation = f"{left},{''.join(right)}->{''.join(result)}"
    if g.as_drawn(g.actual(math.prod(extents[label] for label in labels)) > 100_000):
        return
    b = g.partner(a, [extents[label] for label in right])
    terms = math.prod(extents[label] for label in labels if label not in result)
    tensor = ops.einsum(equation, a.tensor, b.tensor)
    g.bilinear(tensor, lambda p, q: np.einsum(equation, p, q), a, b, terms)


def convolve(g):
    kind, rank = g.random.choice([("conv1d", 1), ("conv3d", 3), ("conv_transpose2d", 2)])
    x = g.pick(is_number, has_elements, rank=[min(rank + 2, 4)])
    image = x.tensor[None] if rank == 3 else x.tensor
    if not is_fixed(image.shape[1]):
        return
    kernel = [g.integer(1, min(n, 3)) for n in g.as_drawn(g.actual(image.shape[2:]))]
    channels = [g.integer(1, 5), image.shape[1]][:: -1 if rank == 2 else 1]
    w = g.source((*channels, *kernel), x.dtype, constant=0.85)
    stride = [g.integer(1, 2) for _ in kernel]
    padding = [(g.integer(0, n - 1), 0) for n in kernel]
    oracle = oracles.conv_transpose if rank == 2 else oracles.conv

    def twin(data, weights):
        return oracle(data.reshape(g.actual(image.shape)), weights, stride, padding)

    tensor = getattr(ops, kind)(image, w.tensor, stride=stride, padding=padding)
    if rank == 3:
        g.bilinear(tensor[0], lambda *operands: twin(*operands)[0], x, w, w.array[0].size)
    else:
        g.bilinear(tensor, twin, x, w, image.shape[1] * math.prod(kernel))


STEPS = [
    order,
    running,
    statistic,
    pattern,
    activation,
    root_mean_square,
    attend,
    einstein,
    convolve,
]
