"""Element-wise functions whose translations overflow, lose small values, or mistake a sign."""

import math
import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import torch
from torch import Tensor

from plait._torch.spellings.scalars import exactly


def _on_floats(function: Callable[..., Tensor]) -> Callable[..., Any]:
    """It gets tensors of one type, with at least float32's precision."""

    @wraps(function)
    def spelling(*operands: Any) -> Any:
        dtype = torch.result_type(operands[0], operands[-1])
        if not dtype.is_floating_point:
            return NotImplemented
        wide = torch.promote_types(dtype, torch.float32)
        tensors = (x.to(wide) if isinstance(x, Tensor) else exactly(x, wide) for x in operands)
        return function(*tensors).to(dtype)

    return spelling


def _log1p(x: Tensor) -> Tensor:
    """The ratio undoes the rounding of the sum."""
    total = 1 + x
    return torch.where((total == 1) | total.isinf() & (x > 0), x, total.log() * (x / (total - 1)))


def _expm1(x: Tensor) -> Tensor:
    half = (x / 2).tanh()
    return torch.where(x.abs() < 1, 2 * half / (1 - half), x.exp() - 1)


def _log_sigmoid(x: Tensor) -> Tensor:
    return x.clamp(max=0) - _log1p((-x.abs()).exp())


def _log_add_exp(a: Tensor, b: Tensor, unit: float = 1.0) -> Tensor:
    gap = torch.where(a == b, 0, (a - b).abs())  # Equal infinities have no difference.
    return torch.maximum(a, b) + _log1p((-gap * unit).exp()) / unit


def _is_negative(x: Tensor) -> Tensor:
    """So is -0."""
    return (x < 0) | (1 / x < 0)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    sign = torch.where(_is_negative(y), -1, 1).to(y.dtype)
    slope = torch.where(y.abs() == x.abs(), (y != 0).to(y.dtype), (y / x).abs())
    return sign * torch.where(
        _is_negative(x), exactly(math.pi, y.dtype) - slope.atan(), slope.atan()
    )


def _wraps_around(rest: Tensor, divisor: Tensor) -> Tensor:
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    rest = a.fmod(b)
    return torch.where(_wraps_around(rest, b), rest + b, rest)


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    """Flooring a quotient that has been rounded would make 1 // 0.1 ten."""
    rest = a.fmod(b)
    quotient = ((a - rest) / b).round() - _wraps_around(rest, b).to(a.dtype)
    return torch.where(b == 0, a / b, quotient)


def _divide(a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Any:
    """With a rounding mode, the translation divides integers as float32."""
    dtype = torch.result_type(a, b)
    if rounding_mode is None or dtype.is_floating_point:
        return _on_floats(_floor_divide)(a, b) if rounding_mode == "floor" else NotImplemented
    a, b = ((x if isinstance(x, Tensor) else exactly(x, torch.int64)).to(dtype) for x in (a, b))
    return (a if rounding_mode == "floor" else a - a.fmod(b)) // b


def _erfc(x: Tensor) -> Tensor:
    """Far out, 1 - erf(x) has no digits left, and Laplace's continued fraction takes over."""
    fraction = x
    for term in range(12, 0, -1):
        fraction = x + term / 2 / fraction
    start = 2 if x.dtype == torch.float32 else 4
    return torch.where(x > start, (-x * x).exp() / (fraction * math.sqrt(math.pi)), 1 - x.erf())


def _shift(function: Callable[..., Tensor], x: Any, count: Any) -> Any:
    """The translations take a byte to be signed."""
    if torch.result_type(x, count) != torch.uint8:
        return NotImplemented
    return function(*(n.int() if isinstance(n, Tensor) else n for n in (x, count))).byte()


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    most, least = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    ratio = torch.where(most == least, 1, least / most)
    return torch.where(a.isinf() | b.isinf(), math.inf, most * (1 + ratio * ratio).sqrt())


def _add(a: Any, b: Any, alpha: Any = 1) -> Any:
    are_flags = all(isinstance(x, Tensor) and x.dtype == torch.bool for x in (a, b))
    return a | b if are_flags and alpha else NotImplemented


_OF_FLOATS: dict[str, Callable[..., Tensor]] = {
    "atan2.default": _atan2,
    "copysign.Tensor": lambda a, b: torch.where(_is_negative(b), -a.abs(), a.abs()),
    "erfc.default": _erfc,
    "expm1.default": _expm1,
    "fmax.default": lambda a, b: torch.where(b.isnan() | (a > b), a, b),
    "fmin.default": lambda a, b: torch.where(b.isnan() | (a < b), a, b),
    "hypot.default": _hypot,
    "heaviside.default": lambda x, at_zero: torch.where(x == 0, at_zero, (x > 0).to(x.dtype)),
    "log1p.default": _log1p,
    "logaddexp.default": _log_add_exp,
    "logaddexp2.default": partial(_log_add_exp, unit=math.log(2)),
    "sign.default": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "xlogy.Tensor": lambda x, y: torch.where((x == 0) & ~y.isnan(), 0, x * y.log()),
    **{f"remainder.{kind}": _remainder for kind in ("Tensor", "Scalar", "Scalar_Tensor")},
}
SPELLINGS: dict[str, Callable[..., Any]] = {
    **{f"aten.{name}": _on_floats(function) for name, function in _OF_FLOATS.items()},
    **{
        f"aten.{name}.{kind}": partial(_shift, function)
        for function, side in ((operator.lshift, "left"), (operator.rshift, "right"))
        for name in (f"__{function.__name__}__", f"bitwise_{side}_shift")
        for kind in ("Tensor", "Scalar", "Tensor_Scalar", "Scalar_Tensor")
    },
    "aten.add.Tensor": _add,
    "aten.signbit.default": _is_negative,
    "aten.div.Scalar_mode": _divide,
    "aten.div.Tensor_mode": _divide,
    "aten.floor_divide.default": _divide,
    # The second result is for gradients.
    "aten.log_sigmoid_forward.default": lambda x: (_on_floats(_log_sigmoid)(x), x),
}
