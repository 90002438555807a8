"""Forms of indexing, reducing and sorting that the translations leave out."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true


def _squeeze(x: Tensor, dims: int | Sequence[int]) -> Tensor:
    """An axis that is longer than 1 stays."""
    axes = {axis % max(x.ndim, 1) for axis in ([dims] if isinstance(dims, int) else dims)}
    kept = [
        n for axis, n in enumerate(x.shape) if not (axis in axes and statically_known_true(n == 1))
    ]
    return x.reshape(kept)


def _slice(x: Tensor, dim: int = 0, *bounds: Any) -> Tensor:
    """PyTorch knows that x[:1] has one row, and ONNX only that it has at most one."""
    result = torch.ops.aten.slice(x, dim, *bounds)
    is_settled = isinstance(result.shape[dim], int) and not isinstance(x.shape[dim], int)
    return result.view(result.shape) if is_settled else result


def _from_the_start(index: Tensor, length: int) -> Tensor:
    """ONNX counts a negative index from the end. These operators refuse it, as one past the end."""
    return torch.where(index < 0, length, index)


def _embedding(table: Tensor, index: Tensor, *_: object) -> Tensor:
    return torch.embedding(table, _from_the_start(index, table.shape[0]))


def _picking(
    function: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, **_: object
) -> Any:
    return function(x, dim, _from_the_start(index, x.shape[dim])) if x.ndim else NotImplemented


def _placing(
    function: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, *rest: Any, **options: Any
) -> Tensor:
    return function(x, dim, _from_the_start(index, x.shape[dim] if x.ndim else 1), *rest, **options)


def _scatter(
    function: Callable[..., Tensor], x: Tensor, dim: int, index: Tensor, source: Any, **options: Any
) -> Tensor:
    source = _used(source, index) if isinstance(source, Tensor) else source
    return _placing(function, x, dim, index, source, **options)


def _nll_loss(
    function: Any, x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int
) -> Any:
    classes = x.shape[min(x.ndim - 1, 1)]
    checked = torch.where(target == ignored, target, _from_the_start(target, classes))
    return function(x, checked, weight, reduction, ignored)


def _position(
    function: Callable[..., Tensor], x: Tensor, dim: int | None = None, keepdim: bool = False
) -> Any:
    return function(x).reshape([1] * x.ndim) if dim is None and keepdim else NotImplemented


def _mean(x: Tensor, *arguments: Any, **options: Any) -> Any:
    is_empty = statically_known_true(x.numel() == 0)
    return x.sum(*arguments, **options) * torch.nan if is_empty else NotImplemented


def _any(x: Tensor, *arguments: Any, **options: Any) -> Any:
    """The translation is true of no elements."""
    if isinstance(x.numel(), int) and x.numel():
        return NotImplemented
    found = ~(x == 0).all(*arguments, **options)
    return found.byte() if x.dtype == torch.uint8 else found


def _extreme(
    function: Callable[..., Tensor], x: Tensor, dim: Sequence[int] = (), keepdim: bool = False
) -> Tensor:
    return function(x, dim or tuple(range(x.ndim)), keepdim)


def _aminmax(x: Tensor, *, dim: int | None = None, keepdim: bool = False) -> tuple[Tensor, ...]:
    axes = () if dim is None else (dim,)
    return tuple(_extreme(function, x, axes, keepdim) for function in (torch.amin, torch.amax))


def _sort(x: Tensor, *, stable: bool | None, dim: int = -1, descending: bool = False) -> Any:
    """Plait's is always stable."""
    return torch.sort(x, dim, descending)


def _used(source: Tensor, index: Tensor) -> Tensor:
    return source[tuple(map(slice, index.shape))]


def _scatter_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    source = _used(source, index)
    if reduce != "mean":
        return x.scatter_reduce(dim, index, source, reduce, include_self=include_self)
    total, count = (
        into.scatter_reduce(dim, index, terms, "sum", include_self=include_self)
        for into, terms in ((x, source), (torch.ones_like(x), torch.ones_like(source)))
    )
    return total / count if x.is_floating_point() else total // count


def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> tuple[Tensor, ...]:
    """The translation is a loop over each index. The results after the first are for gradients."""
    count, offsets = offsets.shape[0] - include_last_offset, offsets.long()
    starts = offsets.new_zeros(indices.shape[0] + 1).scatter_add(
        0, offsets, torch.ones_like(offsets)
    )
    # What is left out goes to one more bag.
    bags = torch.where(indices == padding_idx, count, starts[:-1].cumsum(0) - 1)
    rows = _embedding(table, indices)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights[:, None]
    into, reduce = table.new_zeros(count + 1, table.shape[1]), ("sum", "mean", "amax")[mode]
    result = _scatter_reduce(
        into, 0, bags[:, None].expand_as(rows), rows, reduce, include_self=False
    )
    return result[:count], bags, offsets, offsets


def _multinomial(x: Tensor, count: int, replacement: bool = False, **_: object) -> Any:
    """Without replacement, the first to arrive in a race are drawn."""
    if replacement:
        return NotImplemented
    return (x / -torch.rand_like(x).log()).topk(count).indices


def _log_cumsum_exp(x: Tensor, dim: int) -> Tensor:
    raise NotImplementedError("the translation of logcumsumexp underflows")


SPELLINGS: dict[str, Callable[..., Any]] = {
    "aten._embedding_bag.default": _embedding_bag,
    "aten._embedding_bag_forward_only.default": _embedding_bag,
    "aten.amax.default": partial(_extreme, torch.amax),
    "aten.amin.default": partial(_extreme, torch.amin),
    "aten.aminmax.default": _aminmax,
    **{f"aten.any.{kind}": _any for kind in ("default", "dim", "dims")},
    "aten.argmax.default": partial(_position, torch.argmax),
    "aten.argmin.default": partial(_position, torch.argmin),
    "aten.embedding.default": _embedding,
    "aten.gather.default": partial(_picking, torch.gather),
    "aten.index_add.default": partial(_placing, torch.index_add),
    "aten.index_copy.default": partial(_placing, torch.index_copy),
    "aten.index_reduce.default": partial(_placing, torch.index_reduce),
    "aten.index_select.default": partial(_picking, torch.index_select),
    "aten.masked_select.default": lambda *both: operator.getitem(*torch.broadcast_tensors(*both)),
    "aten.mean.default": _mean,
    "aten.mean.dim": _mean,
    "aten.nll_loss_forward.default": partial(_nll_loss, torch.ops.aten.nll_loss_forward),
    "aten.nll_loss2d_forward.default": partial(_nll_loss, torch.ops.aten.nll_loss2d_forward),
    "aten.slice.Tensor": _slice,
    "aten.logcumsumexp.default": _log_cumsum_exp,
    "aten.multinomial.default": _multinomial,
    "aten.scatter.src": partial(_scatter, torch.scatter),
    "aten.scatter.value": partial(_scatter, torch.scatter),
    "aten.scatter_add.default": partial(_scatter, torch.scatter_add),
    "aten.scatter_reduce.two": partial(_placing, _scatter_reduce),
    "aten.sort.stable": _sort,
    "aten.squeeze.dim": _squeeze,
    "aten.squeeze.dims": _squeeze,
}
