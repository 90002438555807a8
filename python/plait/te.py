"""Tensor expressions: define a tensor by a formula for one of its elements.

>>> a = placeholder((8, 16), "float32", name="a")
>>> k = reduce_axis(16, name="k")
>>> compute((8,), lambda i: sqrt(sum(a[i, k] * a[i, k], axis=k)), name="norms")
Tensor('norms', shape=(8,), dtype=float32)

A subscript made of axes and constants must be in range wherever it is evaluated, which is proved
when the graph is compiled. One that comes from data, as in `x[ids[i]]`, is checked at run time.
Only a subscript that is a plain negative integer counts from the end.

Every element-wise function in `ops` takes expressions too; the common ones are repeated here.
"""

from plait._dim import Dim
from plait._ops.elementwise import (
    abs,
    cast,
    ceil,
    cos,
    erf,
    exp,
    floor,
    log,
    maximum,
    minimum,
    round,
    sigmoid,
    sin,
    sqrt,
    tanh,
)
from plait._scan import scan
from plait._te import compute, if_then_else, max, min, placeholder, prod, reduce_axis, sum
from plait._tensor import Expr

__all__ = [
    "Dim", "Expr", "abs", "cast", "ceil", "compute", "cos", "erf", "exp", "floor", "if_then_else",
    "log", "max", "maximum", "min", "minimum", "placeholder", "prod", "reduce_axis", "round",
    "scan", "sigmoid", "sin", "sqrt", "sum", "tanh",
]  # fmt: skip
