"""Reads a TFLite file into plain values, so that any damage shows here and nowhere later."""

import math
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray

from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import unreadable

SCHEMA_VERSION = 3


def names_in(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_OPERATORS = names_in(tflite.BuiltinOperator)
_OPTION_TABLES = names_in(tflite.BuiltinOptions)
_TYPES = {number: name.lower() for number, name in names_in(tflite.TensorType).items()}
_DTYPES = ("bool", "int8", "int16", "int32", "int64", "uint8", "float16", "float32")
_OPTIONS = (
    *("Axis", "Beta", "DilationHFactor", "DilationWFactor", "FilterHeight", "FilterWidth"),
    *("FusedActivationFunction", "KeepDims", "KeepNumDims", "NewShapeAsNumpy", "Padding"),
    *("SqueezeDimsAsNumpy", "StrideH", "StrideW", "WeightsFormat"),
)


@dataclass(frozen=True)
class Declaration:
    """A tensor as the file describes it."""

    name: str
    type: str
    shape: tuple[int, ...]
    signature: tuple[int, ...]  # The shape, with -1 for each free dimension.
    scales: NDArray[np.float32]
    zero_points: tuple[int, ...]
    quantized_axis: int
    data: NDArray[np.uint8]
    is_plain: bool  # Neither sparse nor a variable.

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.type not in _DTYPES:
            raise UnsupportedError(
                f"tensor {self.name!r} has type {self.type}; expected one of {', '.join(_DTYPES)}"
            )
        return np.dtype(self.type)

    def array(self) -> NDArray[Any]:
        size = math.prod(self.shape) * self.dtype.itemsize
        if self.data.size < size:
            raise InvalidValueError(
                f"tensor {self.name!r} has {self.data.size} bytes, expected {size} for "
                f"{self.type} of shape {self.shape}"
            )
        return self.data[:size].view(self.dtype).reshape(self.shape)


@dataclass(frozen=True)
class Operator:
    index: int
    code: str
    inputs: list[str | None]
    outputs: list[str]
    options: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """The first subgraph. Tensors have been given distinct names."""

    tensors: dict[str, Declaration]
    operators: list[Operator]
    inputs: list[str]
    outputs: list[str]

    def needed_by(self, outputs: Iterable[str]) -> tuple[list[Operator], set[str]]:
        """The operators that `outputs` depend on, in order, and all the tensors involved."""
        names = set(outputs)
        operators = []
        for operator in reversed(self.operators):
            if not names.isdisjoint(operator.outputs):
                operators.append(operator)
                names.update(filter(None, operator.inputs))
        return operators[::-1], names


def read_model(path: str) -> Model:
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    if not tflite.Model.ModelBufferHasIdentifier(content, 0):
        found = f"has {content[4:8]!r} at byte 4, expected b'TFL3'" if content else "is empty"
        raise InvalidValueError(f"{path!r} is not a TFLite model: it {found}")
    try:
        root = tflite.Model.GetRootAs(content)
        if root.Version() != SCHEMA_VERSION:
            raise UnsupportedError(
                f"{path!r} has schema version {root.Version()}; expected {SCHEMA_VERSION}"
            )
        return _model(root, content)
    # FlatBuffers' reader checks nothing, so a bad offset fails in whichever way Python notices.
    except (struct.error, LookupError, OverflowError, TypeError, ValueError):
        raise InvalidValueError(
            f"{path!r} is cut short or damaged: its {len(content)} bytes are not a whole "
            "TFLite model"
        ) from None


def _vector(values: NDArray[Any] | int, dtype: type = np.int64) -> NDArray[Any]:
    """The schema package gives 0 for a vector that is left out."""
    return np.asarray(() if isinstance(values, int) else values, dtype)


def _ints(values: NDArray[Any] | int) -> tuple[int, ...]:
    return tuple(_vector(values).tolist())


def _entry(table: Any, vector: str, index: int) -> Any:
    if not 0 <= index < getattr(table, f"{vector}Length")():
        raise IndexError(index)
    return getattr(table, vector)(index)


def _model(root: Any, content: bytes) -> Model:
    graph = _entry(root, "Subgraphs", 0)
    tensors: dict[str, Declaration] = {}
    for index in range(graph.TensorsLength()):
        tensor = graph.Tensors(index)
        name = (tensor.Name() or b"").decode(errors="replace") or f"tensor{index}"
        while name in tensors:
            name = f"{name}_{index}"
        tensors[name] = _declaration(name, tensor, _data(root, tensor.Buffer(), content))
    names = dict(enumerate(tensors))

    def named(indices: NDArray[Any] | int) -> list[str]:
        return [names[index] for index in _ints(indices)]

    operators = [
        Operator(
            index,
            _code(_entry(root, "OperatorCodes", operator.OpcodeIndex())),
            [None if i == -1 else names[i] for i in _ints(operator.InputsAsNumpy())],
            named(operator.OutputsAsNumpy()),
            _options(operator),
        )
        for index, operator in enumerate(map(graph.Operators, range(graph.OperatorsLength())))
    ]
    return Model(tensors, operators, named(graph.InputsAsNumpy()), named(graph.OutputsAsNumpy()))


def _data(root: Any, index: int, content: bytes) -> NDArray[np.uint8]:
    if index == 0:
        return np.empty(0, np.uint8)
    buffer = _entry(root, "Buffers", index)
    # An offset of 0 or 1 says that the data is inside the FlatBuffer, and not after it.
    if buffer.Offset() > 1:
        return np.frombuffer(content, np.uint8, buffer.Size(), buffer.Offset())
    return _vector(buffer.DataAsNumpy(), np.uint8)


def _declaration(name: str, tensor: Any, data: NDArray[np.uint8]) -> Declaration:
    shape = _ints(tensor.ShapeAsNumpy())
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 48:
        raise ValueError(shape)
    quantization = tensor.Quantization()
    return Declaration(
        name,
        _TYPES.get(tensor.Type(), f"number {tensor.Type()}"),
        shape,
        _ints(tensor.ShapeSignatureAsNumpy()) or shape,
        _vector(quantization.ScaleAsNumpy() if quantization else 0, np.float32),
        _ints(quantization.ZeroPointAsNumpy() if quantization else 0),
        quantization.QuantizedDimension() if quantization else 0,
        data,
        not tensor.IsVariable() and tensor.Sparsity() is None,
    )


def _code(code: Any) -> str:
    # Old files fill in a byte-wide field and some writers only the later one, so the greater is
    # meant. The schema package's BuiltinCode() hides the later one for small codes.
    later = code._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
    number = max(code.DeprecatedBuiltinCode(), later)
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"custom {(code.CustomCode() or b'').decode(errors='replace')!r}"
    return _OPERATORS.get(number, f"built-in number {number}")


def _options(operator: Any) -> dict[str, Any]:
    table = operator.BuiltinOptions()
    kind = getattr(tflite, _OPTION_TABLES.get(operator.BuiltinOptionsType(), ""), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    values = {name: getattr(options, name)() for name in _OPTIONS if hasattr(options, name)}
    return {
        name.removesuffix("AsNumpy"): _ints(value) if name.endswith("AsNumpy") else value
        for name, value in values.items()
    }
