"""Describing an accelerator's C functions, so that compiled models call them.

>>> from plait import te
>>> matmul = Primitive("matmul")
>>> M, N, K = matmul.sizes("M N K")
>>> a, b = matmul.operand("a", (M, K), "float32"), matmul.operand("b", (K, N), "float32")
>>> k = matmul.reduce_axis(K, "k")
>>> matmul.result("c", (M, N), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
>>> matmul.call("my_matmul($a, $b, $c, $M, $N, $K);")
>>> accelerator = Accelerator("mine", [matmul], headers=["mine.h"], libraries=["mine"])

The manual's page on accelerators is the reference.
"""

from plait._accelerator.device import Accelerator
from plait._accelerator.meanings import (
    quantized_add,
    quantized_multiply,
    quantized_softmax,
    requantize,
    rounded_average,
)
from plait._accelerator.memory import Memory
from plait._accelerator.primitive import Primitive

__all__ = [
    "Accelerator",
    "Memory",
    "Primitive",
    "quantized_add",
    "quantized_multiply",
    "quantized_softmax",
    "requantize",
    "rounded_average",
]
