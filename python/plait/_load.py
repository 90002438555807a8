"""The way in for model files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from plait import _arguments as check
from plait._dim import Length
from plait._errors import InvalidValueError
from plait._file_kinds import starts_as_onnx, starts_as_tflite
from plait._graph import Graph
from plait._importing import (
    File,
    Shapes,
    as_file,
    asking_for_shapes,
    blaming_file,
    checked_shapes,
    is_named,
    named_shape,
    opened,
)
from plait._integer_io import Plan
from plait._state import hiding_state, paired
from plait._torch import is_from_pytorch, open_program

if TYPE_CHECKING:
    import onnx
    from torch.export import ExportedProgram

    from plait._onnx.source import OnnxModel
    from plait._tflite.source import TFLiteModel

Source: TypeAlias = "str | os.PathLike[str] | bytes | onnx.ModelProto | ExportedProgram"


def is_tflite(file: File) -> bool:
    """The contents decide. Where they are neither format's, the name picks who refuses them."""
    start = _start_of(file)
    return starts_as_tflite(start) or (_suffix_of(file) == ".tflite" and not starts_as_onnx(start))


def is_pytorch(file: str) -> bool:
    """Opening one can run code, so the contents alone never decide."""
    start = _start_of(file)
    is_other = starts_as_tflite(start) or starts_as_onnx(start)
    return _suffix_of(file) in (".pt2", ".pt", ".pth") and not is_other


def _start_of(file: File) -> bytes:
    # Looking into a pipe would take its bytes from the reader.
    # Path.is_file raises for a name that is too long.
    if isinstance(file, str) and not os.path.isfile(file):  # noqa: PTH113
        return b""
    with opened(file) as stream:
        return stream.read(8)


def _suffix_of(file: File) -> str:
    return Path(file).suffix.lower() if isinstance(file, str) else ""


# Importing onnx or tflite takes longer than compiling a small graph, so each waits for its use.
def open_onnx(source: object) -> OnnxModel:
    from plait._onnx.source import OnnxModel

    return OnnxModel(source)


def open_model(source: object, signature: str | None = None) -> OnnxModel | TFLiteModel:
    """The first half of `load`, for a caller whose shapes depend on what the model declares."""
    name = None if signature is None else check.text("load", "signature", signature)
    file = as_file(source)
    if file is not None and is_tflite(file):
        from plait._tflite.source import TFLiteModel

        return TFLiteModel(file, name)
    is_program = is_pytorch(file) if isinstance(file, str) else is_from_pytorch(source)
    model = open_program(file or source) if is_program else open_onnx(source)
    if name is not None:
        kind = "a PyTorch program" if is_program else "an ONNX model"
        raise InvalidValueError(
            f"load: received the signature {name!r} for {kind}, expected one only for TFLite"
        )
    return model


def with_state_shapes(
    model: OnnxModel | TFLiteModel, shapes: Shapes | None, state: Mapping[str, str]
) -> dict[str, list[Length]]:
    """A dimension that `shapes` fixes or renames in an input is that in the state too.

    No call could give it to the state, whose batch would otherwise start empty.
    """
    declared = model.declared_shapes()
    given = checked_shapes(shapes, list(declared))
    meanings: dict[int | str, Length] = {
        old: new
        for name, shape in given.items()
        for old, new in zip(declared[name] or (), shape, strict=False)
        if isinstance(old, str) and is_named(old)
    }
    implied = {
        name: [meanings.get(x, x) for x in named_shape(name, shape)]
        for name in paired(declared, state)
        if (shape := declared[name]) and meanings.keys() & shape
    }
    return checked_shapes(implied, list(declared)) | given


def use_integer_io(
    model: OnnxModel | TFLiteModel, outputs: Sequence[str] | None, state: Mapping[str, str]
) -> Plan:
    """No caller sees the state, so it stays as it is."""
    pairs = paired(model.declared_shapes(), state)
    return model.use_integer_io(outputs, {*pairs, *pairs.values()})


def graph_with_state(
    model: OnnxModel | TFLiteModel, shapes: Shapes | None, state: Mapping[str, str]
) -> Graph:
    with asking_for_shapes():
        graph = model.graph(with_state_shapes(model, shapes, state), None)
    return hiding_state(graph, state)


def load(
    source: Source,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    signature: str | None = None,
    integer_io: bool = False,
) -> Graph:
    """Reads a model: an ONNX or a TFLite file, whatever its extension, or the bytes of one; an
    `onnx.ModelProto`; or a `torch.export.ExportedProgram` or its `.pt2` file.

    `shapes` gives the whole shape of an input that has free dimensions: a number fixes one, and a
    string names it. `outputs` cuts the graph at the named tensors, and drops the nodes and inputs
    that they do not need. `signature` picks one of a TFLite file's, whose names the inputs and
    outputs then have. With `integer_io`, a quantized model takes and gives its integers, without
    the conversions from and to float at its ends.
    """
    integer_io = check.flag("load", "integer_io", integer_io)
    model = open_model(source, signature)
    with blaming_file(source), asking_for_shapes():
        if integer_io:
            use_integer_io(model, outputs, {})
        return model.graph(shapes, outputs)
