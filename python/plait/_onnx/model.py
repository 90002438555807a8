"""Reads ONNX's own structures: files, tensors, types, and which nodes an output needs."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._importing import unreadable

STANDARD_DOMAINS = ("", "ai.onnx")
# Before this, operators did not broadcast as NumPy does.
OLDEST_OPSET = 7

_TYPE_NAMES = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
_DTYPES: dict[int, np.dtype[Any]] = {
    onnx.helper.np_dtype_to_tensor_dtype(dtype): dtype
    for dtype in map(
        np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]
    )
}


def read_model(source: object) -> onnx.ModelProto:
    """The model at a path or in memory, with its weights loaded and its own functions inlined."""
    if isinstance(source, onnx.ModelProto):
        model, label = source, "the ModelProto"
    elif isinstance(source, str | os.PathLike):
        model, label = _read_file(os.fspath(source)), repr(os.fspath(source))
    else:
        raise InvalidTypeError(
            f"expected a model's path or an onnx.ModelProto, received {type(source).__name__}"
        )
    if not (model.graph.output and model.opset_import):
        raise InvalidValueError(
            f"{label} is empty, cut short or not an ONNX model: expected outputs and an opset"
        )
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model
    except (onnx.checker.ValidationError, RuntimeError) as error:
        raise InvalidValueError(f"{label} has a malformed function: {error}") from None


def _read_file(path: str) -> onnx.ModelProto:
    try:
        return onnx.load(path, format="protobuf")
    except OSError as error:
        raise unreadable(path, error) from None
    except DecodeError:
        raise InvalidValueError(f"{path!r} is cut short, or is not an ONNX model") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InvalidValueError(f"cannot read {path!r} and its weights: {error}") from None


def opset_of(model: onnx.ModelProto) -> int:
    """The version of the standard operators that the model is written in."""
    newest = onnx.defs.onnx_opset_version()
    versions = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    opset: int = versions[0] if versions else newest
    if not OLDEST_OPSET <= opset <= newest:
        raise UnsupportedError(f"the model has opset {opset}; expected {OLDEST_OPSET} to {newest}")
    return opset


def dtype_of(element_type: int, subject: str) -> np.dtype[Any]:
    if element_type not in _DTYPES:
        raise UnsupportedError(
            f"{subject} has type {_TYPE_NAMES.get(element_type, element_type)}; "
            f"expected one of {', '.join(map(str, _DTYPES.values()))}"
        )
    return _DTYPES[element_type]


def array_of(tensor: onnx.TensorProto) -> NDArray[Any]:
    dtype_of(tensor.data_type, f"tensor {tensor.name!r}")
    try:
        return onnx.numpy_helper.to_array(tensor)
    except (onnx.checker.ValidationError, ValueError, OSError) as error:
        raise InvalidValueError(f"cannot read tensor {tensor.name!r}: {error}") from None


def with_subgraphs(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node, then every node in its branches or body."""
    yield node
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from with_subgraphs(inner)


def needed_by(
    graph: onnx.GraphProto, outputs: Iterable[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that `outputs` depend on, in order, and the names of all the values involved."""
    names = set(outputs)
    nodes = []
    for node in reversed(graph.node):
        if not names.isdisjoint(node.output):
            nodes.append(node)
            names.update(name for inner in with_subgraphs(node) for name in inner.input if name)
    return nodes[::-1], names
