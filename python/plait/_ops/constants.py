"""Tensors whose values are known when compiling."""

from __future__ import annotations

from typing import Any

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._dtypes import viewing_bfloat16
from plait._errors import InvalidTypeError, InvalidValueError, OutOfMemoryError
from plait._tensor import Tensor


def as_array(op: str, values: Any, dtype: npt.DTypeLike | None = None) -> npt.NDArray[Any]:
    name = None if dtype is None else check.dtype(op, dtype)
    try:
        array = np.asarray(viewing_bfloat16(values), name)
    except MemoryError as error:
        raise OutOfMemoryError(f"{op}: {error}") from None
    except (TypeError, ValueError, OverflowError) as error:
        kind = InvalidTypeError if isinstance(error, TypeError) else InvalidValueError
        raise kind(f"{op}: received values that do not form an array: {error}") from None
    check.dtype(op, array.dtype)
    return array


def constant(
    array: npt.ArrayLike, dtype: npt.DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """A tensor that holds a copy of `np.asarray(array, dtype)`."""
    if array is None:
        check.refuse_type("constant", "array", array, "numbers")
    name = "constant" if name is None else check.text("constant", "name", name)
    return Tensor(_core.constant(name, as_array("constant", array, dtype)))
