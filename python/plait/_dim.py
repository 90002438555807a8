"""A length that is known only when a graph runs."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias

from plait import _core
from plait._errors import InvalidTypeError, InvalidValueError

_lengths = _core.lengths


def _is_length(value: object) -> bool:
    return isinstance(value, Dim | numbers.Integral)


def _arithmetic(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. With a tensor or an expression, that one's own is used."""

    def method(self: Dim, other: object) -> Any:
        return function(self, other) if _is_length(other) else NotImplemented

    def reflected(self: Dim, other: object) -> Any:
        return function(other, self) if _is_length(other) else NotImplemented

    return method, reflected


def _subtract(left: Length, right: Length) -> Length:
    return _lengths.add(left, _lengths.multiply(right, -1))


def _dividing(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def divide(left: Length, right: Length) -> Any:
        if not isinstance(right, Dim) and right < 1:
            raise InvalidValueError(f"received {left} over {right}, expected a positive divisor")
        return function(left, right)

    return divide


def _is_at_least(left: Length, right: Length) -> bool:
    excess = _subtract(left, right)
    if _lengths.is_never_negative(excess):
        return True
    if not _lengths.is_never_negative(_subtract(-1, excess)):
        _lengths.refuse(excess, f"whether {left} >= {right} depends on free dimensions")
    return False


class Dim:
    """A free dimension, or arithmetic on some. It stands wherever an extent or a number does.

    `+`, `-`, `*`, `//` and `%` give another. Two are equal if they are at every size, and `<` and
    the like raise an error unless the answer is the same at every size.
    """

    __module__ = "plait.te"
    __slots__ = ("_length",)
    __array_ufunc__ = None

    def __init__(self, length: _core.Length, /) -> None:
        if not isinstance(length, _core.Length):
            raise InvalidTypeError("a Dim comes from the shape of a tensor with a free dimension")
        self._length = length

    __add__, __radd__ = _arithmetic(_lengths.add)
    __sub__, __rsub__ = _arithmetic(_subtract)
    __mul__, __rmul__ = _arithmetic(_lengths.multiply)
    __floordiv__, __rfloordiv__ = _arithmetic(_dividing(_lengths.floor_divide))
    __mod__, __rmod__ = _arithmetic(_dividing(_lengths.remainder))
    __ge__, __le__ = _arithmetic(_is_at_least)
    __lt__, __gt__ = _arithmetic(lambda left, right: not _is_at_least(left, right))

    def __neg__(self) -> Length:
        return _lengths.multiply(self, -1)

    def __eq__(self, other: object) -> Any:
        return _lengths.are_same(self, other) if isinstance(other, Dim) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._length)

    def __bool__(self) -> bool:
        return bool(self > 0 or self < 0)

    def _refuse(self, *_others: object) -> NoReturn:
        _lengths.refuse(self, f"received the free length {self}, expected a fixed number")

    __index__ = __int__ = __float__ = __pow__ = __rpow__ = _refuse

    def __truediv__(self, other: object) -> Any:
        return self._refuse() if isinstance(other, Dim | numbers.Real) else NotImplemented

    __rtruediv__ = __truediv__

    def __repr__(self) -> str:
        return self._length.name() or str(self._length)


Length: TypeAlias = int | Dim


def longer(first: Length, second: Length) -> Length:
    # A file may hold any int64, and the library's lengths stop at 2^62.
    if isinstance(first, int) and isinstance(second, int):
        return max(first, second)
    return _lengths.maximum(first, second)


def is_fixed(*lengths: object) -> bool:
    return not any(isinstance(length, Dim) for length in lengths)
