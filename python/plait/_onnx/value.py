"""What a name in a model stands for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from plait._errors import UnsupportedError
from plait._internal import rename
from plait._ops import library
from plait._tensor import Tensor


@dataclass(frozen=True, eq=False)
class Items:
    """One of ONNX's sequences. Its length is known, so it exists only while importing."""

    tensors: tuple[Tensor, ...]
    dtype: np.dtype[Any]

    def astype(self, dtype: type[np.floating[Any]]) -> "Items":
        return Items(tuple(tensor.astype(dtype) for tensor in self.tensors), np.dtype(dtype))


Operand: TypeAlias = Tensor | Items


@dataclass(frozen=True, eq=False)
class Value:
    held: Operand
    # The model says float16, and this holds the float32 that has yet to be rounded to it.
    is_widened: bool = False
    # It is an input of the model, or comes from one by reshapes and slices alone.
    is_view: bool = False
    # The model says int4 or uint4, and this holds the same values in bytes.
    is_4_bit: bool = False

    @property
    def dtype(self) -> np.dtype[Any]:
        """Its type in the model."""
        return np.dtype(np.float16) if self.is_widened else self.held.dtype

    @cached_property
    def widened(self) -> Operand:
        return self.held.astype(np.float32) if self.held.dtype == np.float16 else self.held

    @property
    def rounded(self) -> Operand:
        if not self.is_widened:
            return self.held
        if isinstance(self.held, Items):
            return self.held.astype(np.float16)
        return rename(self.held.astype(np.float16), self.held.name)

    def refuse_4_bits(self) -> None:
        if self.is_4_bit:
            raise UnsupportedError(
                "it uses a weight of a 4-bit type; expected only DequantizeLinear or Cast to"
            )

    def as_output(self, name: str) -> Tensor:
        if isinstance(tensor := self.rounded, Items):
            raise UnsupportedError(f"output {name!r} is a sequence; expected a tensor")
        return tensor if self.is_view else library.fresh(tensor)
