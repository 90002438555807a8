"""PyTorch's tensors and NumPy's arrays as views of each other."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from plait._dtypes import BFLOAT16
from plait._errors import UnsupportedError

_DTYPES = {
    *(torch.bool, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64),
}


def check_tensor(name: str, tensor: torch.Tensor) -> None:
    if tensor.dtype not in _DTYPES:
        raise UnsupportedError(f"{name!r} has type {tensor.dtype}, which Plait lacks")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise UnsupportedError(f"{name!r} is sparse or nested; expected a dense tensor")
    if tensor.device.type != "cpu":
        raise UnsupportedError(f"{name!r} is on {tensor.device}; expected it on the CPU")


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """`Tensor.numpy` would forbid `resize_` from then on."""
    plain = tensor.detach().resolve_neg()
    if plain.dtype == torch.bfloat16:
        return np.from_dlpack(plain.view(torch.int16)).view(BFLOAT16)
    return np.from_dlpack(plain)


def as_tensor(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
