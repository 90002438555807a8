"""NumPy versions of the operators that NumPy lacks, and a way to check a graph against them."""

import math

import numpy as np

import plait
from plait import te
from plait._internal import interpret

FLOATS = ["float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]

erf = np.vectorize(math.erf, otypes=[float])


def sample(shape, dtype="float32", seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    low, high = {"b": (0, 2), "u": (0, 5)}.get(np.dtype(dtype).kind, (-3, 4))
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def check(build, arrays, expected, *, rtol=0.0, atol=0.0):
    """`build` of placeholders for `arrays` gives `expected`, both interpreted and compiled."""
    inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
    outputs = build(*inputs)
    if isinstance(outputs, plait.Tensor):
        outputs, expected = [outputs], [expected]
    graph = plait.Graph(inputs, outputs)
    results = {
        "interpreted": interpret(graph, arrays),
        "compiled": plait.compile(graph)
        .run({tensor.name: array for tensor, array in zip(inputs, arrays, strict=True)})
        .values(),
    }
    for how, values in results.items():
        for name, got, wanted in zip(graph.outputs, values, expected, strict=True):
            where = f"{how} {name}"
            if rtol or atol:
                np.testing.assert_allclose(got, wanted, rtol, atol, err_msg=where, strict=True)
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=where, strict=True)


def windows(x, kernel, stride, padding, dilation, fill=0):
    """The windows of an NCHW array, as (N, C, rows, columns, kernel rows, kernel columns)."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    reach = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, reach, axis=(2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    patches = windows(x, w.shape[2:], stride, padding, dilation)
    parts = zip(np.split(patches, groups, axis=1), np.split(w, groups), strict=True)
    return np.concatenate(
        [np.einsum("nchwij,ocij->nohw", *part, optimize=True) for part in parts], axis=1
    )


def conv(x, w, stride, padding):
    """Channels first, along any number of axes."""
    rank = x.ndim - 2
    padded = np.pad(x, [(0, 0), (0, 0), *padding])
    every = np.lib.stride_tricks.sliding_window_view(padded, w.shape[2:], range(2, x.ndim))
    patches = every[:, :, *(slice(None, None, step) for step in stride)]
    at, taps = "xyz"[:rank], "ijk"[:rank]
    return np.einsum(f"nc{at}{taps},oc{taps}->no{at}", patches, w)


def conv_transpose(x, w, stride, padding):
    """A plain convolution of the input, spread out with zeros."""
    spaced = [(n - 1) * step + 1 for n, step in zip(x.shape[2:], stride, strict=True)]
    spread = np.zeros((*x.shape[:2], *spaced), x.dtype)
    spread[:, :, *(slice(None, None, step) for step in stride)] = x
    widths = [(n - 1 - a, n - 1 - b) for n, (a, b) in zip(w.shape[2:], padding, strict=True)]
    return conv(spread, np.flip(w, range(2, w.ndim)).swapaxes(0, 1), [1] * len(stride), widths)


def top_k(x, k, axis=-1, largest=True):
    """Read backwards, a stable sort of the reversed tensor has the earlier of two equals first."""
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    else:
        order = np.argsort(x, axis, stable=True)
    indices = order.take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def gelu(x):
    return x * (1 + erf(x / 2**0.5)) / 2


def gelu_by_tanh(x):
    return x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2


def silu(x):
    return x * (1 + np.tanh(x / 2)) / 2


def rms_norm(x, axis, epsilon=1e-5):
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon)


def attention(q, k, v, is_seen=None, causal=False):
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    is_seen = np.broadcast_to(True if is_seen is None else is_seen, scores.shape)
    scores = np.where(np.tril(is_seen) if causal else is_seen, scores, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(np.exp(log_softmax(scores, -1))) @ v


def max_pool2d(x, kernel, stride, padding, dilation):
    kind = x.dtype.kind
    lowest = -np.inf if kind == "f" else False if kind == "b" else np.iinfo(x.dtype).min
    return windows(x, kernel, stride, padding, dilation, lowest).max(axis=(4, 5))


def avg_pool2d(x, kernel, stride, padding, dilation, count_include_pad):
    geometry = (kernel, stride, padding, dilation)
    counts = windows(np.ones_like(x), *geometry, fill=count_include_pad).sum(axis=(4, 5))
    return windows(x, *geometry).sum(axis=(4, 5)) / counts


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def to_nhwc(x):
    return x.transpose(0, 2, 3, 1)


def to_nchw(x):
    return x.transpose(0, 3, 1, 2)
