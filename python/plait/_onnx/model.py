"""Reads ONNX's own structures: files, tensors, types, and which nodes an output needs."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from plait._dtypes import BFLOAT16
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError, blaming
from plait._file_kinds import SAVED_MODULE_MAGIC, START_BYTES, other_kind, starts_as_onnx
from plait._importing import File, as_file, label_of, opened
from plait._onnx.external_data import load_external_data
from plait._onnx.nesting import TOO_DEEP, Body, check_size, subgraphs
from plait._onnx.wiring import in_order

# Before this, operators did not broadcast as NumPy does.
OLDEST_OPSET = 7
NO_TEXT = "Plait computes with numbers, and not with text"

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(
        np.dtype,
        ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", BFLOAT16.name, "f4", "f8"],
    )
}


def read_model(source: object) -> onnx.ModelProto:
    """The model at a path or in memory, with its nodes in order and its weights loaded."""
    if isinstance(source, onnx.ModelProto):
        return _prepared(source, "the ModelProto")
    if (file := as_file(source)) is None:
        raise InvalidTypeError(
            "expected a model's path or bytes, an onnx.ModelProto or a "
            f"torch.export.ExportedProgram, received {type(source).__name__}"
        )
    model = _prepared(_parse(file), label_of(file))
    if isinstance(file, str):
        with blaming(label_of(file)):
            load_external_data(model, file)
    return model


def _parse(file: File) -> onnx.ModelProto:
    label = label_of(file)
    with opened(file) as stream:
        size = len(file) if isinstance(file, bytes) else os.fstat(stream.fileno()).st_size
        if size >= 1 << 31:
            cause = other_kind(stream.read(START_BYTES))
            cause = cause or f"it has {size:,} bytes, expected under 2 GiB"
            raise InvalidValueError(f"{label} is not an ONNX model: {cause}")
        content = stream.read()
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        if "depth" in str(error).lower() and starts_as_onnx(content):
            raise UnsupportedError(f"{label}: {TOO_DEEP}") from None
        raise _no_model(label, content) from None
    # Protobuf skips the fields that it does not know, so much else parses as a blank model.
    if not model.HasField("graph"):
        raise _no_model(label, content)
    return model


def _no_model(label: str, content: bytes) -> InvalidValueError:
    if content.startswith(SAVED_MODULE_MAGIC):
        return InvalidValueError(f"{label} is a saved module, not a model; `load_module` opens it")
    if cause := other_kind(content):
        return InvalidValueError(f"{label} is not an ONNX model: {cause}")
    if starts_as_onnx(content):
        return InvalidValueError(f"{label} is cut short, or is not an ONNX model")
    return InvalidValueError(f"{label} is not an ONNX model: it starts with {content[:8]!r}")


def _prepared(model: onnx.ModelProto, label: str) -> onnx.ModelProto:
    if not (model.graph.output and model.opset_import):
        raise InvalidValueError(
            f"{label} is empty, cut short or not an ONNX model: expected outputs and an opset"
        )
    with blaming(label):
        check_size(model)
        return in_order(model)


def domain_of(part: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    """The standard's has two names, of which this gives the empty one."""
    return "" if part.domain == "ai.onnx" else str(part.domain)


def operator_of(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else str(node.op_type)


def _means_the_same_later(body: Body, opset: int) -> bool:
    return all(
        onnx.defs.has(name, OLDEST_OPSET)
        and onnx.defs.get_schema(name, OLDEST_OPSET).since_version <= opset
        for name in {
            node.op_type for top in body.node for node in with_subgraphs(top) if not domain_of(node)
        }
    )


def opsets_of(
    part: onnx.ModelProto | onnx.FunctionProto, callers: Mapping[str, int] | None = None
) -> dict[str, int]:
    """The version of each domain of operators that a model or a function is written in."""
    newest = onnx.defs.onnx_opset_version()
    own = {domain_of(entry): entry.version for entry in part.opset_import}
    opsets = {"": newest, **(callers or {}), **own}
    body: Body
    if isinstance(part, onnx.ModelProto):
        body, subject = part.graph, "the model"
    else:
        body, subject = part, f"the function {part.name!r}"
    if opsets[""] < OLDEST_OPSET and _means_the_same_later(body, opsets[""]):
        opsets[""] = OLDEST_OPSET
    if not OLDEST_OPSET <= opsets[""] <= newest:
        raise UnsupportedError(
            f"{subject} has opset {opsets['']}; expected {OLDEST_OPSET} to {newest}"
        )
    return opsets


def dtype_of(element_type: int, subject: str) -> np.dtype[Any]:
    if element_type not in _DTYPES:
        raise UnsupportedError(
            f"{subject} has type {_TYPE_NAMES.get(element_type, element_type)}; "
            f"expected one of {', '.join(map(str, _DTYPES.values()))}"
            + f"; {NO_TEXT}"
            * (element_type == onnx.TensorProto.STRING)
        )
    return _DTYPES[element_type]


def array_of(tensor: onnx.TensorProto) -> NDArray[Any]:
    dtype_of(tensor.data_type, f"tensor {tensor.name!r}")
    return values_of(tensor)


def values_of(tensor: onnx.TensorProto) -> NDArray[Any]:
    """In its own type, which Plait may lack."""
    subject = f"tensor {tensor.name!r}"
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise InvalidValueError(
            f"{subject} has external data that was not loaded; pass the model's path instead"
        )
    if min(tensor.dims, default=0) < 0:
        raise InvalidValueError(
            f"{subject} has shape {tuple(tensor.dims)}; expected no negative extent"
        )
    try:
        return onnx.numpy_helper.to_array(tensor)
    except ValueError as error:
        raise InvalidValueError(f"cannot read {subject}: {error}") from None


def with_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, then every node in its branches or body."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from with_subgraphs(inner)


def needed_by(
    graph: onnx.GraphProto | onnx.FunctionProto, outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `outputs` depend on, in order, and the names of all the values involved."""
    names = set(outputs)
    nodes = []
    for node in reversed(graph.node):
        if not names.isdisjoint(node.output):
            nodes.append(node)
            for inner in with_subgraphs(node):
                names.update(filter(None, inner.input))
                names.update(value.name for body in subgraphs(inner) for value in body.output)
    return nodes[::-1], names
