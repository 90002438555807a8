"""Operators on tensors, with NumPy's names, broadcasting and negative axes.

Unlike NumPy, nothing is promoted: operands must have one dtype, and a reduction keeps it. A number
adopts the dtype of the tensor beside it, if it fits, and a NumPy array becomes a constant. float16
and bfloat16 are computed in float32, and rounded once by each operator.
"""

from plait._ops import *  # noqa: F403
from plait._ops import __all__ as __all__
