"""The way in for model files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeGuard

from plait._graph import Graph
from plait._importing import blaming_file

if TYPE_CHECKING:
    import onnx


def is_tflite(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike) and os.fsdecode(source).lower().endswith(".tflite")


def load(
    source: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Mapping[str, Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Graph:
    """Reads a TFLite model from a file named *.tflite, or else ONNX, from a file or from memory.

    `shapes` gives the whole shape of each input that has free dimensions. `outputs` cuts the graph
    at the named tensors, and drops the nodes and inputs that they do not need.
    """
    if is_tflite(source):
        from plait._tflite.importer import import_file

        return import_file(os.fspath(source), shapes, outputs)

    # Importing onnx takes longer than compiling a small graph, so only loading pays for it.
    from plait._onnx.importer import import_model
    from plait._onnx.model import read_model

    model = read_model(source)
    with blaming_file(source):
        return import_model(model, shapes, outputs)
