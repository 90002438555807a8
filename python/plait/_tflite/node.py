"""What the mapping of one operator sees of its node and its operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import tflite
from numpy.typing import NDArray

from plait import _core
from plait import _ops as ops
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._internal import constant_value
from plait._tensor import Tensor
from plait._tflite.model import Declaration, Model
from plait._tflite.reader import names_in

# Called with the node, then its inputs. One that is left out is None, unless it must be a Value.
Converter: TypeAlias = Callable[..., Tensor | list[Tensor]]

BYTE_TYPES = ("int8", "uint8")
QUANTIZED_TYPES = (*BYTE_TYPES, "int16")
INTEGER_TYPES = ("int32", "int64")
_BOUNDS: dict[str, tuple[float, float]] = {
    "NONE": (-math.inf, math.inf),
    "RELU": (0, math.inf),
    "RELU6": (0, 6),
    "RELU_0_TO_1": (0, 1),
    "RELU_N1_TO_1": (-1, 1),
}
_ACTIVATIONS = names_in(tflite.ActivationFunctionType)


def scales_of(declared: Declaration) -> NDArray[np.float32]:
    scales = declared.scales
    if scales.size == 0 or not np.all(np.isfinite(scales) & (scales >= 0)):
        raise InvalidValueError(
            f"tensor {declared.name!r} is {declared.type} with scales {scales}; "
            "expected positive ones"
        )
    return scales


def scale_of(declared: Declaration) -> np.float32:
    scales = scales_of(declared)
    if scales.size > 1 or scales[0] == 0:
        raise UnsupportedError(
            f"tensor {declared.name!r} has scales {scales}; expected a single positive one"
        )
    return np.float32(scales[0])


def zero_point_of(declared: Declaration) -> int:
    zero_point = declared.zero_points[0] if declared.zero_points else 0
    limits = np.iinfo(declared.dtype)
    if not limits.min <= zero_point <= limits.max:
        raise InvalidValueError(
            f"tensor {declared.name!r} has zero point {zero_point}; "
            f"expected {limits.min} to {limits.max}"
        )
    return zero_point


def require_type(declared: Declaration, *types: str) -> None:
    if declared.type not in types:
        raise UnsupportedError(
            f"tensor {declared.name!r} has type {declared.type}; expected {' or '.join(types)}"
        )


def unclamped(dtype: str, zero_point: int = 0) -> _core.quantized.Result:
    """A result with the whole range of its type."""
    limits = np.iinfo(dtype)
    return _core.quantized.Result(dtype, zero_point, limits.min, limits.max)


def requantize(centred: Tensor, multiplier: float, result: _core.quantized.Result) -> Tensor:
    """Of integers whose zero point is 0."""
    operand = _core.quantized.Operand(centred._node, 0)
    return Tensor(_core.quantized.requantize(operand, multiplier, result))


@dataclass(frozen=True)
class Value:
    """An input of a node."""

    tensor: Tensor
    declared: Declaration

    @property
    def scale(self) -> np.float32:
        return scale_of(self.declared)

    def operand(self) -> _core.quantized.Operand:
        return _core.quantized.Operand(self.tensor._node, zero_point_of(self.declared))

    def centred(self) -> Tensor:
        """As int32, less the zero point."""
        wide, zero_point = self.tensor.astype("int32"), zero_point_of(self.declared)
        return ops.subtract(wide, zero_point) if zero_point else wide

    def static(self) -> NDArray[Any]:
        value = constant_value(self.tensor)
        if value is None:
            raise UnsupportedError(
                f"tensor {self.declared.name!r} depends on the values of the model's inputs; "
                "expected a constant"
            )
        return value

    def ints(self, count: int | None = None) -> list[int]:
        if self.tensor.dtype.kind != "i":
            raise InvalidTypeError(
                f"tensor {self.declared.name!r} has type {self.tensor.dtype}; expected integers"
            )
        if count not in (None, self.tensor.size):
            raise InvalidValueError(
                f"tensor {self.declared.name!r} has shape {self.tensor.shape}; "
                f"expected {count} integers"
            )
        return list(self.static().ravel().tolist())


@dataclass(frozen=True)
class Node:
    options: dict[str, Any]
    outputs: list[Declaration]
    graphs: Sequence[Model] = ()
    # The named tensors of one of those, for some inputs.
    run: Callable[[Model, Sequence[Tensor], Sequence[str]], list[Tensor]] = lambda *_: []

    @property
    def output(self) -> Declaration:
        return self.outputs[0]

    @property
    def scale(self) -> np.float32:
        return scale_of(self.output)

    def option(self, name: str) -> Any:
        """As in TFLite, the options of a node that has no table of them are all 0."""
        return self.options.get(name, 0)

    def is_quantized(self, *operands: Value, also: tuple[str, ...] = ()) -> bool:
        """Or else float32, or one of `also`. The operands must have the result's type."""
        require_type(self.output, "float32", *QUANTIZED_TYPES, *also)
        for operand in operands:
            require_type(operand.declared, self.output.type)
        return self.output.type in QUANTIZED_TYPES

    def zero(self) -> int:
        """What stands for zero in the result."""
        return zero_point_of(self.output) if self.output.type in QUANTIZED_TYPES else 0

    def require_symmetric(self, x: Value) -> None:
        if zero_points := [zero for zero in (zero_point_of(x.declared), self.zero()) if zero]:
            raise InvalidValueError(f"it has the int16 zero point {zero_points[0]}; expected 0")

    def require_steps(self, count: int, zero_point: int) -> None:
        """Some kernels divide 1 into a fixed `count` of steps, whatever the file says."""
        if self.zero() != zero_point or not math.isclose(self.scale, 1 / count, rel_tol=0.01):
            raise InvalidValueError(
                f"its result has scale {self.scale} and zero point {self.zero()}; "
                f"expected 1/{count} and {zero_point}"
            )

    def require_probabilities(self) -> None:
        if self.output.type == "int16":
            self.require_steps(32768, 0)
        else:
            self.require_steps(256, np.iinfo(self.output.dtype).min)

    def result(self, activation: str | None = None) -> _core.quantized.Result:
        """How to store a quantized result, after `activation` or the node's fused one."""
        low, high = self._range(activation)
        return _core.quantized.Result(self.output.type, zero_point_of(self.output), low, high)

    def activate(self, x: Tensor, activation: str | None = None) -> Tensor:
        """Clamps a value that is already stored as the result is."""
        (low, high), (least, most) = self._bounds(activation), _BOUNDS["NONE"]
        if self.output.type in QUANTIZED_TYPES:
            low, high = self._range(activation)
            least, most = np.iinfo(x.dtype).min, np.iinfo(x.dtype).max
        x = ops.maximum(x, low) if low > least else x
        return ops.minimum(x, high) if high < most else x

    def _bounds(self, activation: str | None) -> tuple[float, float]:
        fused = self.option("FusedActivationFunction")
        name = activation or _ACTIVATIONS.get(fused, fused)
        if name not in _BOUNDS:
            raise UnsupportedError(
                f"it has the fused activation {name}; expected NONE or a kind of RELU"
            )
        return _BOUNDS[name]

    def _range(self, activation: str | None) -> tuple[int, int]:
        steps = (np.array(self._bounds(activation), np.float32) / self.scale).astype(np.float64)
        bounds = np.trunc(steps + np.copysign(0.5, steps)) + zero_point_of(self.output)
        limits = np.iinfo(self.output.dtype)
        low, high = np.clip(bounds, limits.min, limits.max)
        return int(low), int(high)
