"""Reads a TFLite file into plain values, so that any damage shows here and nowhere later."""

import math
import struct
from dataclasses import replace
from typing import Any

import flatbuffers
import numpy as np
import tflite
from numpy.typing import NDArray

from plait._errors import Error, InvalidValueError, UnsupportedError, blaming
from plait._file_kinds import START_BYTES, other_kind, starts_as_tflite
from plait._importing import File, check_node_count, label_of, opened
from plait._tflite.model import Declaration, Model, Operator
from plait._tflite.sparse import Level, Sparsity

SCHEMA_VERSION = 3


def names_in(enumeration: type) -> dict[int, str]:
    return {value: name for name, value in vars(enumeration).items() if isinstance(value, int)}


_OPERATORS = names_in(tflite.BuiltinOperator)
_OPTION_TABLES = names_in(tflite.BuiltinOptions)
_TYPES = {number: name.lower() for number, name in names_in(tflite.TensorType).items()}
_INDEX_VECTORS = names_in(tflite.SparseIndexVector)
_OPTIONS = (
    *("AdjX", "AdjY", "AlignCorners", "Alpha", "Approximate", "Axis", "BatchDims", "BeginMask"),
    *("Beta", "BlockSize", "CellClip", "Container", "DilationHFactor", "DilationWFactor"),
    *("EllipsisMask", "EndMask", "FilterHeight", "FilterWidth", "FusedActivationFunction"),
    *("HalfPixelCenters", "InitSubgraphIndex", "KeepDims", "KeepNumDims", "Mode", "NewAxisMask"),
    *("NewShapeAsNumpy", "Offset", "Padding", "QuantizedBiasType", "SharedName", "ShrinkAxisMask"),
    *("SqueezeDimsAsNumpy", "StrideH", "StrideW", "TimeMajor", "WeightsFormat"),
    *("AsymmetricQuantizeInputs", "BodySubgraphIndex", "CondSubgraphIndex", "ElseSubgraphIndex"),
    *("Exclusive", "Rank", "Reverse", "ThenSubgraphIndex"),
)
_CALLED = {"IF": ("Then", "Else"), "WHILE": ("Cond", "Body")}
_MAX_NESTING = 30


def read_model(source: File, signature: str | None = None) -> Model:
    label = label_of(source)
    with opened(source) as file:
        start = file.read(START_BYTES)
        if not starts_as_tflite(start):
            cause = other_kind(start) or f"it starts with {start[:8]!r}"
            raise InvalidValueError(
                f"{label} is not a TFLite model: {cause}; expected b'TFL3' at byte 4"
            )
        file.seek(0)
        content = file.read()
    try:
        root = tflite.Model.GetRootAs(content)
        if root.Version() != SCHEMA_VERSION:
            raise UnsupportedError(
                f"{label} has schema version {root.Version()}; expected {SCHEMA_VERSION}"
            )
        with blaming(label):
            return _model(root, content, signature)
    except Error:
        raise
    # FlatBuffers' reader checks nothing, so a bad offset fails in whichever way Python notices.
    except (struct.error, AttributeError, LookupError, OverflowError, TypeError, ValueError):
        raise InvalidValueError(
            f"{label} is cut short or damaged: its {len(content)} bytes are not a whole "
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


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _signature(root: Any, key: str) -> tuple[int, dict[str, int], dict[str, int]]:
    """Its subgraph, and the tensor of each input and output."""
    tables = map(root.SignatureDefs, range(root.SignatureDefsLength()))
    signatures = {_text(table.SignatureKey()): table for table in tables}
    if (table := signatures.get(key)) is None:
        raise InvalidValueError(f"it has no signature {key!r}; its signatures are {[*signatures]}")
    inputs, outputs = (
        {_text(port.Name()): port.TensorIndex() for port in map(entry, range(count))}
        for entry, count in (
            (table.Inputs, table.InputsLength()),
            (table.Outputs, table.OutputsLength()),
        )
    )
    return table.SubgraphIndex(), inputs, outputs


def _model(root: Any, content: bytes, signature: str | None) -> Model:
    count = 0

    def read(position: int, depth: int = 0, renamed: dict[int, str] | None = None) -> Model:
        nonlocal count
        if depth > _MAX_NESTING:
            raise UnsupportedError(
                f"subgraphs nest over {_MAX_NESTING} deep; expected at most that"
            )
        graph = _subgraph(root, position, content, renamed or {})
        count += 1 + len(graph.operators)
        check_node_count(count)
        for node in graph.operators:
            called = (node.options[f"{role}SubgraphIndex"] for role in _CALLED.get(node.code, ()))
            node.graphs.extend(read(index, depth + 1) for index in called)
        return graph

    if signature is None:
        main = read(0)
    else:
        position, inputs, outputs = _signature(root, signature)
        main = read(position, renamed={index: name for name, index in inputs.items()})
        names = list(main.tensors)
        ports = {name: names[index] for name, index in outputs.items()}
        main = replace(main, ports=ports, outputs=list(ports.values()))
    once = (
        node.options["InitSubgraphIndex"] for node in main.operators if node.code == "CALL_ONCE"
    )
    return replace(main, initializers=list(map(read, dict.fromkeys(once))))


def _subgraph(root: Any, position: int, content: bytes, renamed: dict[int, str]) -> Model:
    graph = _entry(root, "Subgraphs", position)
    # A damaged count is not a large model.
    if graph.OperatorsLength() > len(content):
        raise IndexError(graph.OperatorsLength())
    check_node_count(graph.OperatorsLength())
    tensors: dict[str, Declaration] = {}
    for index in range(graph.TensorsLength()):
        tensor = graph.Tensors(index)
        name = renamed.get(index) or _text(tensor.Name()) or f"tensor{index}"
        while name in tensors or (index not in renamed and name in renamed.values()):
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
    inputs, outputs = named(graph.InputsAsNumpy()), named(graph.OutputsAsNumpy())
    return Model(tensors, operators, inputs, outputs, position=position)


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
        raise InvalidValueError(
            f"tensor {name!r} has shape {shape}, whose size is negative or overflows; "
            "expected 0 to 2^48 elements"
        )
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
        _sparsity(tensor.Sparsity()) if tensor.Sparsity() else None,
        bool(tensor.IsVariable()),
    )


def _sparsity(table: Any) -> Sparsity:
    def vector(kind: int, union: Any) -> NDArray[np.int64]:
        return _vector(_union(_INDEX_VECTORS[kind], union).ValuesAsNumpy())

    levels = [
        Level(level.DenseSize())
        if level.Format() == tflite.DimensionType.DENSE
        else Level(
            level.DenseSize(),
            vector(level.ArraySegmentsType(), level.ArraySegments()),
            vector(level.ArrayIndicesType(), level.ArrayIndices()),
        )
        for level in map(table.DimMetadata, range(table.DimMetadataLength()))
    ]
    return Sparsity(_ints(table.TraversalOrderAsNumpy()), _ints(table.BlockMapAsNumpy()), levels)


def _union(kind: str, table: Any) -> Any:
    member = getattr(tflite, kind)()
    member.Init(table.Bytes, table.Pos)
    return member


def _code(code: Any) -> str:
    # Old files fill in a byte-wide field and some writers only the later one, so the greater is
    # meant. The schema package's BuiltinCode() hides the later one for small codes.
    later = code._tab.GetSlot(10, 0, flatbuffers.number_types.Int32Flags)
    number = max(code.DeprecatedBuiltinCode(), later)
    if number == tflite.BuiltinOperator.CUSTOM:
        return f"custom {_text(code.CustomCode())!r}"
    return _OPERATORS.get(number, f"built-in number {number}")


def _options(operator: Any) -> dict[str, Any]:
    table, kind = operator.BuiltinOptions(), _OPTION_TABLES.get(operator.BuiltinOptionsType(), "")
    if table is None or not hasattr(tflite, kind):
        return {"Custom": _vector(operator.CustomOptionsAsNumpy(), np.uint8).tobytes()}
    options = _union(kind, table)
    values = {name: getattr(options, name)() for name in _OPTIONS if hasattr(options, name)}
    return {
        name.removesuffix("AsNumpy"): _ints(value) if name.endswith("AsNumpy") else value
        for name, value in values.items()
    }
