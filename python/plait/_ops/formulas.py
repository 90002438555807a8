"""Element-wise functions that both importers need, and that `ops` does not export."""

import math

from plait import ops
from plait._tensor import Tensor, TensorLike, apply


def truncate_divide(a: TensorLike, b: TensorLike) -> Tensor:
    """`a / b`, with a quotient of integers rounded toward zero."""
    quotient: Tensor = apply("truncate_divide", a, b)
    return quotient


def gelu(x: Tensor, *, by_tanh: bool) -> Tensor:
    if by_tanh:
        gate = ops.tanh((x + 0.044715 * x * x * x) * math.sqrt(2 / math.pi))
    else:
        gate = ops.erf(x * math.sqrt(0.5))
    return x * 0.5 * (gate + 1)
