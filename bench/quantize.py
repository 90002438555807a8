"""Quantizes an image network with ONNX Runtime: static, QDQ, and int8 weights per channel."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

CALIBRATION_IMAGES = 16


class _Calibration:
    """Images like those that the benchmark runs on, from another seed."""

    def __init__(self, name: str, shape: list[int]) -> None:
        images = np.random.default_rng(1).standard_normal((CALIBRATION_IMAGES, *shape), np.float32)
        self._feeds = ({name: image} for image in images)

    def get_next(self) -> dict[str, NDArray[np.float32]] | None:
        return next(self._feeds, None)


def quantize(source: Path, destination: Path, signed_activations: bool) -> None:
    types = quantization.QuantType
    with tempfile.TemporaryDirectory() as folder:
        # The quantizer expects batch norms to be folded, which the basic level does.
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = folded = f"{folder}/folded.onnx"
        (image,) = onnxruntime.InferenceSession(source, options).get_inputs()
        quantization.quantize_static(
            folded,
            destination,
            _Calibration(image.name, image.shape),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=types.QInt8 if signed_activations else types.QUInt8,
            weight_type=types.QInt8,
        )
