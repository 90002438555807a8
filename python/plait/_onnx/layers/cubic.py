"""The weights of cubic interpolation, by distance in elements. They take arrays or tensors."""

from typing import Any


def near(distance: Any, a: float) -> Any:
    """Keys' cubic, for distances from 0 to 1. Its slope at 1 is `a`."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def far(distance: Any, a: float) -> Any:
    """The same, for distances from 1 to 2."""
    return a * (distance - 1) * (distance - 2) * (distance - 2)
