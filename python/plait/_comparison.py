"""What `plait verify` needs of a reference, and how far a result is from it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from plait._dtypes import BFLOAT16, is_float

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

# The relative errors that count as agreement. Inside some nodes, such as a quantized recurrence,
# values are rounded to 8 bits, and one that goes to the neighbouring step moves the result.
TOLERANCE = 1e-4
STEP_TOLERANCE = 2 / 127


class Link(NamedTuple):
    """A node of a model, and the names of its tensors."""

    description: str
    inputs: Sequence[str]
    outputs: Sequence[str]


class Reference(Protocol):
    """A model on its format's own runtime."""

    runtime: str

    def links(self, outputs: Sequence[str]) -> list[Link]:
        """The nodes that `outputs` need, in order."""

    def values(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        """Those that are tensors."""

    def unsettled(self, outputs: Sequence[str]) -> dict[str, float]:
        """The tensors whose last step or bit may rightly differ, and then change much else.

        Each has its tolerance, if it is of floats.
        """


def relative_error(actual: NDArray[Any], expected: NDArray[Any]) -> float:
    """The norm of the difference over the norm of `expected`.

    It is infinite unless shapes, types, integers, infinities and NaNs all match exactly.
    Neighbours in bfloat16 count as equal.
    """
    if actual.shape != expected.shape or actual.dtype != expected.dtype:
        return math.inf
    inexact = np.isfinite(actual) & np.isfinite(expected) & is_float(expected.dtype)
    if not np.array_equal(actual[~inexact], expected[~inexact], equal_nan=True):
        return math.inf
    if expected.dtype == BFLOAT16:
        # Its steps are 40 times the tolerance or more, and a last bit of float32 can make one.
        steps = actual.view(np.uint16).astype(np.int32) - expected.view(np.uint16)
        actual = np.where(np.abs(steps) == 1, expected, actual)
    actual, expected = actual[inexact].astype(np.float64), expected[inexact].astype(np.float64)
    if np.array_equal(actual, expected):
        return 0.0
    # Scaled, so that the squares neither overflow nor vanish.
    scale = np.abs(expected).max()
    if scale == 0:
        return math.inf
    return float(np.linalg.norm((actual - expected) / scale) / np.linalg.norm(expected / scale))
