"""Layers with an argument that their translations ignore, and dynamic quantization."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def _lstm(x: Tensor, state: Sequence[Tensor], *rest: Any) -> Any:
    """ONNX's has no projection, so that is unrolled."""
    has_projection = state[0].shape[-1] != state[1].shape[-1]
    return aten.lstm.input.decompose(x, state, *rest) if has_projection else NotImplemented


def _baddbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """With a beta of 0, `x` is often left uninitialized, and may hold NaNs."""
    return a @ b * alpha if beta == 0 else NotImplemented


def _average_pool(
    rank: int,
    x: Tensor,
    kernel_size: Sequence[int],
    stride: Sequence[int] = (),
    padding: Sequence[int] = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    if divisor_override is None:
        return NotImplemented
    pool = F.avg_pool2d if rank == 2 else F.avg_pool3d
    kernel, stride, padding = (
        [*each] * (rank // len(each)) for each in (kernel_size, stride or kernel_size, padding)
    )
    counts = pool(x, kernel, stride, padding, ceil_mode).shape[-rank:]
    axes = list(zip(x.shape[-rank:], counts, kernel, stride, padding, strict=True))
    # With these, every window is whole.
    widths = [each for n, count, k, s, p in axes[::-1] for each in (p, (count - 1) * s + k - n - p)]
    return pool(F.pad(x, widths), kernel, stride) * (math.prod(kernel) / divisor_override)


def _resize(
    operator: Any, x: Tensor, size: Sequence[int], align_corners: bool, *scales: float | None
) -> Any:
    """The translations take the ratio of the sizes for the scale."""

    def is_ratio(scale: float | None, old: int, new: int) -> bool:
        is_fixed = isinstance(old, int) and isinstance(new, int)
        return scale is None or scale % 1 == 0 or (is_fixed and old * scale == new)

    if not x.is_floating_point():
        raise NotImplementedError(f"the translation of {operator} rounds integers otherwise")
    if align_corners or all(map(is_ratio, scales, x.shape[2:], size)):
        return NotImplemented
    if operator not in decomposition_table:
        raise NotImplementedError(f"the translation of {operator} ignores its scale factor")
    return decomposition_table[operator](x, size, align_corners, *scales)


def _choose_steps(
    is_symmetric: bool, x: Tensor, least: int, most: int, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The scale and the zero point at which `x` and 0 fit between `least` and `most`."""
    low, high = x.min().float().clamp(max=0).reshape(1), x.max().float().clamp(min=0).reshape(1)
    if is_symmetric:
        scale = (torch.maximum(-low, high) / ((most - least) / 2)).clamp(min=eps)
        zero_point = torch.full((1,), 128 if dtype == torch.uint8 else 0)
    else:
        scale = ((high - low) / (most - least)).clamp(min=eps)
        zero_point = (least - (low / scale).round()).clamp(least, most)
    return scale.double(), zero_point.long()


_RESIZES = (
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    *(aten.upsample_bicubic2d, aten._upsample_bilinear2d_aa, aten._upsample_bicubic2d_aa),
)
# In training, the translations would still normalize by the running statistics.
_NORMS = (aten._native_batch_norm_legit_functional.default, aten.native_batch_norm.default)

SPELLINGS: dict[str, Callable[..., Any]] = {
    "aten.avg_pool2d.default": partial(_average_pool, 2),
    "aten.avg_pool3d.default": partial(_average_pool, 3),
    "aten.baddbmm.default": _baddbmm,
    "aten.lstm.input": _lstm,
    "quantized_decomposed.choose_qparams.tensor": partial(_choose_steps, False),
    "quantized_decomposed.choose_qparams_symmetric.tensor": partial(_choose_steps, True),
    **{str(each.default): partial(_resize, each.default) for each in _RESIZES},
    **{str(each): decomposition_table[each] for each in _NORMS},
}
