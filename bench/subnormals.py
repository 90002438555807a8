"""Lets a peer flush subnormal floats to zero, without changing the others' arithmetic.

The mode belongs to a thread. ONNX Runtime and OpenVINO set it on the one that loads a model and
leave it so, and a new thread inherits it.
"""

import ctypes
import platform
from collections.abc import Callable
from typing import TypeVar

Result = TypeVar("Result")

_LIBM = ctypes.CDLL("libm.so.6")
# The word of glibc's femode_t, and the bits there: MXCSR's FTZ and DAZ, or FPCR's FZ.
_WORD, _BITS = {"x86_64": (1, 0x8040), "aarch64": (0, 1 << 24)}.get(platform.machine(), (0, 0))
_Mode = ctypes.c_uint32 * 2


def flushing(function: Callable[[], Result]) -> Result:
    """Calls it with this thread flushing, and then puts the mode back."""
    saved = _Mode()
    _LIBM.fegetmode(saved)
    mode = _Mode.from_buffer_copy(saved)
    mode[_WORD] |= _BITS
    _LIBM.fesetmode(mode)
    try:
        return function()
    finally:
        _LIBM.fesetmode(saved)
