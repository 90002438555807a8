"""The values at which an operator raises an error, where its translation would give a result.

Each function takes its operator's arguments and states what they must meet.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols, statically_known_true

from plait._torch.checks import require


def _count(number: Any) -> Tensor:
    """As a tensor, since tracing takes a free length to be 2 or more."""
    return torch.scalar_tensor(number, dtype=torch.int64)


def _assertion(holds: Tensor, message: str = "") -> None:
    require(holds != 0, f"assertion failed: {message}" if message else "assertion failed")


def _scalar_assertion(holds: Any, message: str) -> None:
    """One on the inputs' sizes becomes a guard."""
    if free_unbacked_symbols(holds) and not statically_known_true(holds):
        require(torch.scalar_tensor(holds, dtype=torch.bool), message)


def _division(a: Any, b: Any, *, rounding_mode: str | None = "trunc") -> None:
    dtype = torch.result_type(a, b)
    if rounding_mode is None or dtype.is_floating_point or dtype.is_complex:
        return
    # The divisor takes the result's type first, in which it may wrap around to 0.
    if isinstance(b, int) and b % 2 ** (8 * dtype.itemsize):
        return
    holds = (b if isinstance(b, Tensor) else _count(b)).to(dtype) != 0
    if isinstance(a, Tensor) and not (isinstance(a.numel(), int) and a.numel()):
        holds = holds.all() | (_count(a.numel()) == 0)
    require(holds, "integer division by zero")


def _extreme(x: Tensor, dim: int | Sequence[int] | None = None, *_: object, **__: object) -> None:
    """Of an axis whose length the data decides, as it does that of x[mask]."""
    axes = [dim] if isinstance(dim, int) else dim or range(x.ndim)
    for length in (x.shape[axis] for axis in axes if x.ndim):
        if free_unbacked_symbols(length):
            require(_count(length) > 0, "the max or min of no elements")


def _one_hot(x: Tensor, num_classes: int = -1) -> None:
    require(are_classes(x, num_classes), "one_hot's class is unknown")


def are_classes(x: Tensor, num_classes: int = -1) -> Tensor:
    is_inferred = isinstance(num_classes, int) and num_classes == -1
    return (x >= 0 if is_inferred else (x >= 0) & (x < num_classes)).all()


def _cross_entropy(x: Tensor, target: Tensor, *_: object, **__: object) -> None:
    for name, values in (("input", x), ("target", target)):
        require((values >= 0) & (values <= 1), f"binary_cross_entropy's {name} is outside [0, 1]")


def _losses(x: Tensor, target: Tensor, weight: Any, reduction: int, ignored: int) -> None:
    """Unless they are reduced, a run may compute only some, and not come to a bad subscript."""
    if not reduction:
        holds = (target == ignored) | (target >= 0) & (target < x.shape[min(x.ndim - 1, 1)])
        require(holds, "nll_loss's target is no class")


def _unpool(x: Tensor, indices: Tensor, size: Sequence[int], *_: object) -> None:
    require((indices >= 0) & (indices < prod(size)), "max_unpool's index is outside its plane")


def _bags(table: Tensor, indices: Tensor, offsets: Tensor, *_: object, **__: object) -> None:
    holds = (offsets[:1] == 0).all() & (offsets >= 0) & (offsets <= indices.shape[0])
    require(holds, "embedding_bag's offsets do not start at 0, or leave its input")


def _repeats(repeats: Tensor, *, output_size: Any = None) -> None:
    require(repeats >= 0, "repeat_interleave's count is negative")
    if output_size is not None:
        require(repeats.sum() == output_size, "repeat_interleave's output_size is not the total")


def _bernoulli(x: Tensor, p: Any = None, **_: object) -> None:
    if isinstance(p := x if p is None else p, Tensor):
        require((p >= 0) & (p <= 1), "bernoulli's probability is outside [0, 1]")


def _multinomial(x: Tensor, *_: object, **__: object) -> None:
    holds = ((x >= 0) & (x < torch.inf)).all(-1) & (x.sum(-1) > 0)
    require(holds, "multinomial's weights are negative, not finite, or all 0")


def _normal(mean: Any, std: Tensor, **_: object) -> None:
    require(std >= 0, "normal's std is negative")


REFUSALS: dict[str, Callable[..., None]] = {
    **{f"aten.{name}.default": _extreme for name in ("amax", "amin", "aminmax", "max", "min")},
    "aten._assert_async.default": _assertion,
    "aten._assert_async.msg": _assertion,
    "aten._assert_scalar.default": _scalar_assertion,
    "aten._embedding_bag.default": _bags,
    "aten._embedding_bag_forward_only.default": _bags,
    "aten.bernoulli.default": _bernoulli,
    "aten.bernoulli.Tensor": _bernoulli,
    "aten.binary_cross_entropy.default": _cross_entropy,
    "aten.bincount.default": lambda x, *_: require(x >= 0, "bincount's input is negative"),
    "aten.div.Scalar_mode": _division,
    "aten.div.Tensor_mode": _division,
    "aten.floor_divide.default": _division,
    "aten.floor_divide.Scalar": _division,
    "aten.fmod.Scalar": _division,
    "aten.fmod.Tensor": _division,
    "aten.max_unpool2d.default": _unpool,
    "aten.max_unpool3d.default": _unpool,
    "aten.multinomial.default": _multinomial,
    "aten.nll_loss_forward.default": _losses,
    "aten.nll_loss2d_forward.default": _losses,
    "aten.normal.float_Tensor": _normal,
    "aten.normal.Tensor_Tensor": _normal,
    "aten.one_hot.default": _one_hot,
    "aten.remainder.Scalar": _division,
    "aten.remainder.Scalar_Tensor": _division,
    "aten.remainder.Tensor": _division,
    "aten.repeat_interleave.Tensor": _repeats,
}
