"""Arrays to bind, placed so that a timing does not depend on the allocator."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64


def aligned_array(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Filled, since pages that were never written all share one page of zeros."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % _CACHE_LINE
    array = memory[start : start + size].view(dtype).reshape(shape)
    array[...] = np.random.default_rng(0).integers(1, 100, shape, np.uint8)
    return array
