"""Operands for which the specification has no answer, or ONNX Runtime has another one."""

import numpy as np
from onnx import helper

from onnx_fuzz.runtimes import Rejected

_DISPUTES = {}


def dispute(operators, reason):
    """The function takes the node's attributes and its operands, and tells if the reason holds."""

    def register(holds):
        for operator in operators.split():
            _DISPUTES.setdefault(operator, []).append((holds, reason))
        return holds

    return register


def reject_if_disputed(operator, attributes, arrays, mixes):
    if mixes and not all(x is None or np.isfinite(x).all() for x in arrays):
        raise Rejected("the order of evaluation decides what becomes of an infinity")
    for holds, reason in _DISPUTES.get(operator, []):
        if holds(attributes, *arrays):
            raise Rejected(reason)


def _is_integer(x):
    return x.dtype.kind in "iu"


def _sizes(x):
    return np.abs(x.astype(float))


def _is_beyond(size, x):
    """ONNX Runtime takes some integers through doubles."""
    return size > min(np.iinfo(x.dtype).max, 2**53)


@dispute(
    "ArgMax ArgMin GlobalMaxPool Hardmax MaxPool ReduceMax ReduceMin TopK",
    "the rank of NaN is not specified",
)
def _has_nan(_, *arrays):
    return any(x is not None and np.isnan(x).any() for x in arrays)


@dispute("GlobalMaxPool MaxPool", "ONNX Runtime starts each window from the least finite float")
def _has_minus_infinity(_, x):
    return np.isneginf(x).any()


@dispute("Clip", "a bound of NaN is not specified")
def _has_nan_bound(attributes, _x, *bounds):
    return _has_nan(attributes, *bounds)


@dispute("ScatterElements ScatterND", "the rank of NaN is not specified")
def _reduces_nan(attributes, *arrays):
    return attributes.get("reduction") in ("min", "max") and _has_nan(attributes, *arrays)


@dispute("Cast CastLike", "a float beyond the integer's range is undefined")
def _overflows(attributes, x, like=None):
    dtype = helper.tensor_dtype_to_np_dtype(attributes["to"]) if like is None else like.dtype
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return False
    limits, wide = np.iinfo(dtype), x.astype(float)
    return not ((wide >= limits.min) & (wide < limits.max)).all()


@dispute("Div Mod", "integer division by zero, or that overflows, is undefined")
def _traps(_, a, b):
    return _is_integer(a) and (
        (b == 0).any() or ((a == np.iinfo(a.dtype).min).any() and (b == -1).any())
    )


@dispute("Pow", "ONNX Runtime takes an integer's power in floats")
def _inexact_power(_, base, exponent):
    return _is_integer(base) and (
        not _is_integer(exponent)
        or (exponent < 0).any()
        or _is_beyond((_sizes(base) ** exponent).max(initial=0), base)
    )


@dispute("PRelu", "the reference, which alone has doubles, multiplies 0 by the slope")
def _scales_zero(_, x, slope):
    return x.dtype == np.float64 and (x == 0).any() and not np.isfinite(slope).all()


@dispute("QuantizeLinear", "NaN has no step")
def _quantizes_nan(attributes, x, *_):
    return _has_nan(attributes, x)


@dispute("DynamicQuantizeLinear", "a range that is not finite has no steps")
def _has_no_range(_, x):
    return not np.isfinite(x).all()


@dispute("GRU LSTM RNN", "each step magnifies the roundings of the last, which no probe shows")
def _has_large_feedback(_, _x, _w, recurrence, *_others):
    return (_sizes(recurrence).sum(-1) > 8).any()


@dispute("GRU", "ONNX Runtime's gates never quite close, so a large state leaks through")
def _has_large_state(_, _x, _w, _r, _bias=None, _lengths=None, state=None):
    return state is not None and (_sizes(state) > 30).any()


@dispute("Einsum", "the order of the products decides what becomes of an infinity")
def _chains_an_infinity(_, *operands):
    is_regrouped = len(operands) > 2 or any(x.size == 0 for x in operands)
    return is_regrouped and not all(np.isfinite(x).all() for x in operands)


@dispute("GlobalLpPool LpPool ReduceL2", "the rule for sums leaves out terms that underflow")
def _has_vanishing_powers(attributes, x, *_):
    powers = _sizes(x) ** attributes.get("p", 2)
    return x.dtype.kind == "f" and ((x != 0) & (powers < np.finfo(np.float32).tiny)).any()


@dispute("ReduceProd", "the order of the factors decides whether a product leaves its range")
def _has_extreme_partial_products(attributes, x, axes=None):
    axes = tuple(attributes.get("axes", ()) if axes is None else axes.flat) or None
    exponents = np.log2(np.where(np.isfinite(x) & (x != 0), _sizes(x), 1))
    # The small factors alone may underflow, which only the large ones would show.
    large, small = (exponents.clip(*side).sum(axes) for side in ((0, None), (None, 0)))
    return x.dtype.kind == "f" and ((np.maximum(large, -small) > 126) & (large > 0)).any()


@dispute(
    "AveragePool LpPool MaxPool QLinearAveragePool", "a window that does not fit has no result"
)
def _overhangs(attributes, x, *_):
    kernel = np.array(attributes["kernel_shape"])
    sides = x.shape[1:-1] if attributes.get("channels_last") else x.shape[2:]
    if attributes.get("auto_pad", "").startswith("SAME"):
        return 0 in sides
    padded = np.reshape(attributes.get("pads", 0 * np.tile(kernel, 2)), (2, -1)).sum(0) + sides
    return 0 in sides or ((kernel - 1) * attributes.get("dilations", 1) >= padded).any()


@dispute("GroupQueryAttention", "what a cache holds beyond its length is not specified")
def _has_spare_cache(_, q, _k, _v, past, _values, _lengths, total, *_others):
    return (0 if past is None else past.shape[2]) + q.shape[1] != total


@dispute("GRU LSTM RNN", "after no steps, ONNX Runtime gives zeros for the first state")
def _has_no_steps(_, x, *_others):
    return x.size == 0


@dispute("DFT", "one bin alone stands for a signal of no length")
def _has_no_length(attributes, x, *_):
    return attributes.get("inverse") and attributes.get("onesided") and 1 in x.shape[1:-1]


@dispute("Erf", "its rounding to integers was never specified, and opset 13 withdrew them")
@dispute("ReduceLogSum ReduceLogSumExp", "ONNX Runtime truncates each term of integers")
def _takes_integers(_, x, *_others):
    return _is_integer(x)


_OVERFLOW = "integers that overflow are not specified, and ONNX Runtime saturates some"


@dispute("ReduceL1 ReduceMean ReduceSum", _OVERFLOW)
def _sum_may_overflow(_, x, *_others):
    return _is_integer(x) and _is_beyond(_sizes(x).sum(), x)


@dispute("ReduceL2 ReduceSumSquare", _OVERFLOW)
def _squares_may_overflow(_, x, *_others):
    return _is_integer(x) and _is_beyond((_sizes(x) ** 2).sum(), x)


@dispute("ReduceProd", _OVERFLOW)
def _product_may_overflow(_, x, *_others):
    return _is_integer(x) and _is_beyond(_sizes(x).clip(1).prod(), x)


@dispute("Gemm", _OVERFLOW)
def _products_may_overflow(_, a, b, c=None):
    greatest = [0 if x is None else _sizes(x).max(initial=0) for x in (a, b, c)]
    size = 2 * (max(a.shape) * greatest[0] * greatest[1] + greatest[2])  # alpha and beta may be 2.
    return _is_integer(a) and _is_beyond(size, a)


@dispute("ReduceMean", "the mean of nothing is undefined")
def _is_empty(_, x, *_others):
    return _is_integer(x) and x.size == 0
