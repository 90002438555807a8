"""The layers of neural networks, other than those with a window."""

from __future__ import annotations

from collections.abc import Iterable

from plait import _arguments as check
from plait._arguments import Ints
from plait._errors import InvalidTypeError
from plait._ops import library
from plait._tensor import Tensor, TensorLike, as_tensor, as_tensors

# The others need a region, or serve only old files.
_COORDINATES = {
    name: mode for name, mode in library.Coordinates.__members__.items() if name[:3] != "tf_"
}


def _optional(op: str, x: Tensor, parameter: TensorLike | None) -> Tensor | None:
    return None if parameter is None else as_tensors(op, x, parameter)[1]


def matmul(a: TensorLike, b: TensorLike) -> Tensor:
    """`a @ b`. Leading axes broadcast, and a 1-D operand is a row or a column, as in NumPy."""
    return library.matmul(*as_tensors("matmul", a, b))


def resize(
    x: TensorLike,
    shape: Ints | None = None,
    *,
    scales: Iterable[float] | None = None,
    mode: str = "nearest",
    coordinates: str = "half_pixel",
    rounding: str = "round_prefer_floor",
    antialias: bool = False,
) -> Tensor:
    """Resamples `x` as ONNX's Resize does, to a `shape` or by `scales` with an entry for each axis.

    `mode` is "nearest" or, for floats, "linear" or "cubic". With `antialias`, those two average
    over all that an element covers. `coordinates` is "half_pixel", "pytorch_half_pixel",
    "half_pixel_symmetric", "align_corners" or "asymmetric". `rounding` picks the nearest neighbour:
    "round_prefer_floor", "round_prefer_ceil", "floor" or "ceil".
    """
    op = "resize"
    options = library.ResizeOptions(
        check.choice(op, "mode", mode, library.Interpolation.__members__),
        check.choice(op, "coordinates", coordinates, _COORDINATES),
        check.choice(op, "rounding", rounding, library.Rounding.__members__),
        check.flag(op, "antialias", antialias),
    )
    if (shape is None) == (scales is None):
        received = "neither" if shape is None else "both"
        raise InvalidTypeError(f"{op}: received {received} of shape and scales, expected one")
    if scales is None:
        return library.resize(as_tensor(op, x), check.integers(op, "shape", shape), options)
    factors = [check.real(op, "scales", scale) for scale in check.one_or_many(scales)]
    return library.resize_by(as_tensor(op, x), factors, options)


def softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, without overflow."""
    op = "softmax"
    return library.softmax(as_tensor(op, x), check.integer(op, "axis", axis))


def log_softmax(x: TensorLike, axis: int = -1) -> Tensor:
    """The logarithm of `softmax`, accurate where that would round to zero."""
    op = "log_softmax"
    return library.log_softmax(as_tensor(op, x), check.integer(op, "axis", axis))


def batch_norm(
    x: TensorLike,
    scale: TensorLike,
    bias: TensorLike,
    mean: TensorLike,
    variance: TensorLike,
    *,
    epsilon: float = 1e-5,
    axis: int = 1,
) -> Tensor:
    """`(x - mean) / sqrt(variance + epsilon) * scale + bias`, with 1-D parameters along `axis`."""
    op = "batch_norm"
    data, gamma, beta, centre, spread = as_tensors(op, x, scale, bias, mean, variance)
    floor, along = check.real(op, "epsilon", epsilon), check.integer(op, "axis", axis)
    return library.batch_norm(data, gamma, beta, centre, spread, floor, along)


def layer_norm(
    x: TensorLike,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """`x` with mean 0 and variance 1 over the axes from `axis` on, times `scale`, plus `bias`."""
    op = "layer_norm"
    data = as_tensor(op, x)
    gamma, beta = _optional(op, data, scale), _optional(op, data, bias)
    floor, along = check.real(op, "epsilon", epsilon), check.integer(op, "axis", axis)
    return library.layer_norm(data, gamma, beta, floor, along)


def rms_norm(
    x: TensorLike, scale: TensorLike | None = None, *, axis: int = -1, epsilon: float = 1e-5
) -> Tensor:
    """`x / sqrt(mean(x * x) + epsilon) * scale`, with the mean over the axes from `axis` on."""
    op = "rms_norm"
    data = as_tensor(op, x)
    floor, along = check.real(op, "epsilon", epsilon), check.integer(op, "axis", axis)
    return library.rms_norm(data, _optional(op, data, scale), floor, along)


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ k.T * scale + mask) @ v`, on axes of (..., heads, positions, features).

    Leading axes broadcast, and `k` and `v` may have fewer heads, each for a run of the queries'.
    `scale` defaults to `1 / sqrt(features)`. A bool `mask` is true where a query sees a key. With
    `causal`, query `i` sees only the keys 0 to `i`. A query that sees no key gives zeros.
    """
    op = "attention"
    options = library.AttentionOptions(
        None if scale is None else check.real(op, "scale", scale),
        ahead=0 if check.flag(op, "causal", causal) else None,
    )
    queries, keys, values = as_tensors(op, q, k, v)
    hidden = None if mask is None else as_tensor(op, mask)
    return library.attention(queries, keys, values, hidden, None, options)[0]
