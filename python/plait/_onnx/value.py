"""What a name in a model stands for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from plait._dtypes import is_half
from plait._errors import UnsupportedError
from plait._internal import rename
from plait._ops import library
from plait._tensor import Tensor


@dataclass(frozen=True, eq=False)
class Items:
    """One of ONNX's sequences. Its length is known, so it exists only while importing."""

    tensors: tuple[Tensor, ...]
    dtype: np.dtype[Any]

    def astype(self, dtype: DTypeLike) -> "Items":
        return Items(tuple(tensor.astype(dtype) for tensor in self.tensors), np.dtype(dtype))


Operand: TypeAlias = Tensor | Items


@dataclass(frozen=True, eq=False)
class Value:
    held: Operand
    # The model says float16 or bfloat16, and this holds the float32 that has yet to be rounded.
    rounds_to: np.dtype[Any] | None = None
    # It is an input of the model, or comes from one by reshapes and slices alone.
    is_view: bool = False
    # The model says int4 or uint4, and this holds the same values in bytes.
    is_4_bit: bool = False

    @property
    def is_widened(self) -> bool:
        return self.rounds_to is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        """Its type in the model."""
        return self.held.dtype if self.rounds_to is None else self.rounds_to

    @cached_property
    def widened(self) -> Operand:
        return self.held.astype(np.float32) if is_half(self.held.dtype) else self.held

    @property
    def rounded(self) -> Operand:
        if not self.is_widened:
            return self.held
        if isinstance(self.held, Items):
            return self.held.astype(self.dtype)
        return rename(self.held.astype(self.dtype), self.held.name)

    def refuse_4_bits(self) -> None:
        if self.is_4_bit:
            raise UnsupportedError(
                "it uses a weight of a 4-bit type; expected only DequantizeLinear or Cast to"
            )

    def as_output(self, name: str) -> Tensor:
        if isinstance(tensor := self.rounded, Items):
            raise UnsupportedError(f"output {name!r} is a sequence; expected a tensor")
        return tensor if self.is_view else library.fresh(tensor)
