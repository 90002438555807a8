"""Fourier transforms."""

import numpy as np

from plait._errors import InvalidValueError
from plait._importing import require_rank
from plait._onnx.model import dtype_of
from plait._onnx.node import Converter, Node, normalize_axis
from plait._ops import library
from plait._tensor import Tensor


def _count(node: Node, name: str, fallback: int | None = None) -> int:
    return node.ints(name, 1, fallback)[0]


def _dft(node: Node, x: Tensor, *_arguments: Tensor | None) -> Tensor:
    is_inverse, is_onesided = bool(node.attribute("inverse")), bool(node.attribute("onesided"))
    axis = normalize_axis(_count(node, "axis", -2), x.ndim)
    whole = 2 * x.shape[axis] - 2 if is_inverse and is_onesided else x.shape[axis]
    options = library.FourierOptions(is_inverse, is_onesided)
    return library.dft(x, axis, _count(node, "dft_length", whole), options)


def _stft(
    node: Node, x: Tensor, _step: Tensor, window: Tensor | None = None, _size: Tensor | None = None
) -> Tensor:
    if x.ndim == 2:  # PyTorch exports a real signal so, and ONNX Runtime takes it.
        x = x[..., None]
    require_rank(x, 3)
    length = _count(node, "frame_length", x.shape[1] if window is None else window.size)
    is_onesided = bool(node.attribute("onesided"))
    return library.stft(x, _count(node, "frame_step"), length, window, is_onesided)


def _hertz(node: Node, name: str) -> float:
    values = np.asarray(node.static(name), np.float64)
    if values.size != 1:
        raise InvalidValueError(f"{name!r} is {values}; expected one value")
    return values.item()


def _mel_weight_matrix(node: Node, *_arguments: Tensor) -> Tensor:
    bands, length, rate = (_count(node, n) for n in ("num_mel_bins", "dft_length", "sample_rate"))
    low, high = _hertz(node, "lower_edge_hertz"), _hertz(node, "upper_edge_hertz")
    dtype = dtype_of(node.attribute("output_datatype"), "its result")
    return library.mel_weights(bands, length, rate, low, high, dtype.name)


CONVERTERS: dict[str, Converter] = {
    "DFT": _dft,
    "MelWeightMatrix": _mel_weight_matrix,
    "STFT": _stft,
}
