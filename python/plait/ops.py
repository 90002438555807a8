"""Operators on tensors, with NumPy's names, broadcasting and negative axes.

Unlike NumPy, nothing is promoted: operands must have one dtype, and a reduction keeps it. A number
adopts the dtype of the tensor beside it, if it fits, and a NumPy array becomes a constant. float16
is computed in float32, and rounded once by each operator.
"""

from plait._ops.constants import constant
from plait._ops.elementwise import (
    abs,
    add,
    bitwise_and,
    bitwise_or,
    bitwise_xor,
    cast,
    ceil,
    clip,
    cos,
    divide,
    equal,
    erf,
    exp,
    floor,
    floor_divide,
    fmod,
    greater,
    greater_equal,
    invert,
    isnan,
    left_shift,
    less,
    less_equal,
    log,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    power,
    relu,
    remainder,
    right_shift,
    round,
    sigmoid,
    sign,
    sin,
    sqrt,
    subtract,
    tanh,
    where,
)
from plait._ops.indexing import scatter, strided_set, take
from plait._ops.layers import (
    avg_pool2d,
    batch_norm,
    conv2d,
    layer_norm,
    log_softmax,
    matmul,
    max_pool2d,
    resize,
    softmax,
)
from plait._ops.reductions import argmax, argmin, max, mean, min, prod, sum
from plait._ops.views import (
    broadcast_to,
    concatenate,
    expand_dims,
    flip,
    pad,
    reshape,
    split,
    squeeze,
    transpose,
)

__all__ = [
    "abs", "add", "argmax", "argmin", "avg_pool2d", "batch_norm", "bitwise_and", "bitwise_or",
    "bitwise_xor", "broadcast_to", "cast", "ceil", "clip", "concatenate", "constant", "conv2d",
    "cos", "divide", "equal", "erf", "exp", "expand_dims", "flip", "floor", "floor_divide", "fmod",
    "greater", "greater_equal", "invert", "isnan", "layer_norm", "left_shift", "less", "less_equal",
    "log", "log_softmax", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "max", "max_pool2d", "maximum", "mean", "min", "minimum", "multiply", "negative", "not_equal",
    "pad", "power", "prod", "relu", "remainder", "reshape", "resize", "right_shift", "round",
    "scatter", "sigmoid", "sign", "sin", "softmax", "split", "sqrt", "squeeze", "strided_set",
    "subtract", "sum", "take", "tanh", "transpose", "where",
]  # fmt: skip
