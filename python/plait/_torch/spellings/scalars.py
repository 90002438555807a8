"""Python's floats, which the translations round to float32, and then to the tensor's type."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def exactly(value: Any, dtype: torch.dtype = torch.float64) -> Tensor:
    # A branch of `cond` cannot hold a constant tensor, so only a double gets one.
    is_double = dtype == torch.float64 and isinstance(value, int | float)
    make = torch.tensor if is_double else torch.scalar_tensor
    return make(value, dtype=dtype)


def _arithmetic(operator: Any, *operands: Any, **options: Any) -> Any:
    """PyTorch computes with 16-bit floats in float32, where the number is still whole."""
    tensors = [x for x in operands if isinstance(x, Tensor)]
    if len(tensors) == len(operands):
        return NotImplemented
    dtype = torch.result_type(tensors[0], tensors[-1])
    if dtype in (torch.float16, torch.bfloat16):
        wide = (x.float() if isinstance(x, Tensor) else x for x in operands)
        return operator(*wide, **options).to(dtype)
    return _in_doubles(operator, *operands, **options)


def _in_doubles(operator: Any, *operands: Any, **options: Any) -> Any:
    has_doubles = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in operands)
    if not (has_doubles and any(isinstance(x, float) for x in operands)):
        return NotImplemented
    exact = (exactly(x) if isinstance(x, int | float) else x for x in operands)
    return operator.overloadpacket(*exact, **options)


def _filled(operator: Any, *arguments: Any, **options: Any) -> Tensor:
    result = operator(*arguments, **options)
    return (
        exactly(arguments[-1]).expand_as(result).clone()
        if result.dtype == torch.float64
        else result
    )


def _arange(start: Any, end: Any, step: Any = 1, **options: Any) -> Tensor:
    result = aten.arange.start_step(start, end, step, **options)
    if result.dtype != torch.float64:
        return result
    return torch.arange(result.shape[0]).double() * exactly(step) + exactly(start)


def _masked_fill(x: Tensor, mask: Tensor, value: Any) -> Any:
    return torch.where(mask, exactly(value), x) if x.dtype == torch.float64 else NotImplemented


def _for_each(spelling: Callable[..., Any], names: str) -> dict[str, Callable[..., Any]]:
    overloads = (
        getattr(getattr(aten, x), y) for x, y in (name.split(".") for name in names.split())
    )
    return {str(overload): partial(spelling, overload) for overload in overloads}


SPELLINGS: dict[str, Callable[..., Any]] = {
    **_for_each(_arithmetic, "add.Tensor sub.Tensor mul.Tensor div.Tensor rsub.Scalar"),
    **_for_each(_arithmetic, "add.Scalar sub.Scalar mul.Scalar div.Scalar fmod.Scalar"),
    **_for_each(_arithmetic, "pow.Scalar pow.Tensor_Scalar"),
    **_for_each(_in_doubles, "clamp.default clamp_min.default clamp_max.default"),
    **_for_each(_in_doubles, "eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar"),
    **_for_each(_filled, "fill.Scalar full.default full_like.default new_full.default"),
    **_for_each(_filled, "scalar_tensor.default"),
    "aten.arange.start": _arange,
    "aten.arange.start_step": _arange,
    "aten.masked_fill.Scalar": _masked_fill,
}
