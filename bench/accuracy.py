"""How far a model's results are from its reference's, and how far they may be."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from peers import lite_rt, onnx_runtime
from plait._comparison import TOLERANCE, Arrays, relative_error
from plait._onnx.reference import reference_values

QUANTIZED_TOLERANCE = 0.02


class Accuracy(NamedTuple):
    error: float
    allowed: float


def _worst(actual: Iterable[NDArray[Any]], expected: Iterable[NDArray[Any]]) -> float:
    return max(
        relative_error(ours.astype(np.float64), theirs.astype(np.float64))
        for ours, theirs in zip(actual, expected, strict=True)
    )


def accuracy(path: Path, inputs: Arrays, outputs: Arrays) -> Accuracy:
    """The reference is unoptimized ONNX Runtime, or LiteRT's reference kernels."""
    if path.suffix == ".tflite":
        return Accuracy(_worst(outputs.values(), lite_rt(path, inputs, 1, reference=True)()), 0)
    model = onnx.load(path)
    expected = reference_values(model, inputs, list(outputs)).values()
    error = _worst(outputs.values(), expected)
    if all(node.op_type != "QuantizeLinear" for node in model.graph.node):
        return Accuracy(error, TOLERANCE)
    # A value that rounds to the other step moves the later layers, in any runtime.
    optimized = _worst(onnx_runtime(path, inputs, 1)(), expected)
    return Accuracy(error, max(QUANTIZED_TOLERANCE, 2 * optimized))
