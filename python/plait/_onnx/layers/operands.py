"""The checks of operands that the layers share."""

from collections.abc import Sequence

from plait._dtypes import is_float
from plait._errors import InvalidTypeError, InvalidValueError
from plait._tensor import Tensor


def require_floats(x: Tensor) -> None:
    if not is_float(x.dtype):
        raise InvalidTypeError(f"{x.name!r} has type {x.dtype}; expected floats")


def require_least_rank(x: Tensor, rank: int) -> None:
    if x.ndim < rank:
        raise InvalidValueError(f"{x.name!r} has shape {x.shape}; expected rank {rank} or more")


def require_shape(x: Tensor, shape: Sequence[int]) -> None:
    if x.shape != tuple(shape):
        raise InvalidValueError(f"{x.name!r} has shape {x.shape}; expected {tuple(shape)}")
