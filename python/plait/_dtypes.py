"""Which dtypes are floats. NumPy does not know that bfloat16 is one: its kind is "V"."""

import sys
from contextlib import suppress
from typing import Any

import ml_dtypes
import numpy as np

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype.type is BFLOAT16.type


def is_half(dtype: np.dtype[Any]) -> bool:
    """float16 and bfloat16, which are for storage, and are computed in float32."""
    return is_float(dtype) and dtype.itemsize == 2


def greatest_float(dtype: np.dtype[Any]) -> float:
    return float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]


def viewing_bfloat16(source: Any) -> Any:
    """A bfloat16 tensor of PyTorch's as an array on its memory, and anything else as it is.

    NumPy takes no bfloat16 through DLPack, so the bits cross as integers.
    """
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return source
    if source.dtype == torch.bfloat16 and not source.requires_grad:
        # One that cannot be read is refused later, by the name of its port.
        with suppress(BufferError, RuntimeError, ValueError):
            bits = source.view(torch.int16)
            array = np.from_dlpack(bits)
            # Older NumPys give read-only views. `numpy()` is second, as it forbids `resize_`.
            return (array if array.flags.writeable else bits.numpy()).view(BFLOAT16)
    return source
