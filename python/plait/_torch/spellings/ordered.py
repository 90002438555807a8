"""Operators on the order of elements, and on distances, that PyTorch does not translate."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from plait._torch.checks import require
from plait._torch.spellings.scalars import exactly

_MOST_BITS = 31


def _median_along(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of two, or the first NaN. Of equal elements, PyTorch's is in a stable order."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    middle = exactly((x.shape[dim] - 1) // 2, torch.int64)
    at = x.sort(dim).indices.index_select(dim, middle.reshape(1))
    if x.is_floating_point():
        has_nan, first = x.isnan().int().max(dim, keepdim=True)
        at = torch.where(has_nan > 0, first, at)
    values = x.gather(dim, at)
    return (values, at) if keepdim else (values.squeeze(dim), at.squeeze(dim))


def _search(
    edges: Tensor,
    x: Any,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """PyTorch's own steps of halving, so that NaNs and unsorted edges give its results."""
    dtype, length = torch.result_type(edges, x), edges.shape[-1]
    x = x.to(dtype) if isinstance(x, Tensor) else exactly(x, dtype)
    edges = edges.to(dtype)
    if sorter is not None:
        require((sorter >= 0) & (sorter < length), "searchsorted's sorter is out of range")
        edges = edges.gather(-1, sorter)
    points = x.flatten() if edges.ndim == 1 else x
    low = torch.zeros_like(points, dtype=torch.int64)
    high = low + length
    # A free length gets as many steps as any tensor can need.
    for _ in range(length.bit_length() if isinstance(length, int) else _MOST_BITS):
        middle = (low + high) // 2
        edge = edges.gather(-1, middle.clamp(max=length - 1))
        is_before = edge > points if right or side == "right" else edge >= points
        low = torch.where(is_before | (low == high), low, middle + 1)
        high = torch.where(is_before, middle, high)
    return low.reshape(x.shape).to(torch.int32 if out_int32 else torch.int64)


def _distances(a: Tensor, b: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    gaps = (a.unsqueeze(-2) - b.unsqueeze(-3)).abs()
    if p == 0:
        return gaps.ceil().clamp(max=1).sum(-1)
    if p == torch.inf:
        return torch.where(gaps.isnan(), 0, gaps).amax(-1)  # PyTorch's skips a NaN.
    if p == 2:
        return (gaps * gaps).sum(-1).sqrt()
    return gaps.sum(-1) if p == 1 else gaps.pow(p).sum(-1).pow(1 / p)


SPELLINGS: dict[str, Callable[..., Any]] = {
    "aten._cdist_forward.default": _distances,
    "aten.bucketize.Scalar": lambda x, edges, **options: _search(edges, x, **options),
    "aten.bucketize.Tensor": lambda x, edges, **options: _search(edges, x, **options),
    "aten.median.default": lambda x: _median_along(x.flatten(), 0)[0],
    "aten.median.dim": _median_along,
    "aten.searchsorted.Scalar": _search,
    "aten.searchsorted.Tensor": _search,
}
