"""Checks of plain Python arguments, so that the extension sees only what it can convert.

Each takes the name of the function that was called and of its parameter, for the message.
"""

import numbers
import operator
import os
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, SupportsIndex, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from plait import _core
from plait._dim import Dim
from plait._dtypes import BFLOAT16
from plait._errors import InvalidTypeError, InvalidValueError

T = TypeVar("T")
Ints: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_DTYPES = (
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
    BFLOAT16.name,
)


def refuse_type(op: str, what: str, value: object, expected: str) -> NoReturn:
    received = "None" if value is None else type(value).__name__
    raise InvalidTypeError(f"{op}: received {received} for {what}, expected {expected}") from None


def show_number(value: object) -> str:
    """Python refuses to print a very long integer, and nobody wants to read one."""
    if isinstance(value, int) and value.bit_length() > 128:
        return f"an integer of {value.bit_length()} bits"
    return str(value)


def any_integer(op: str, what: str, value: Any) -> int:
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    refuse_type(op, what, value, "an integer")


def integer(op: str, what: str, value: object) -> int:
    """An integer that fits int64."""
    result = any_integer(op, what, value)
    if not INT64_MIN <= result <= INT64_MAX:
        raise InvalidValueError(
            f"{op}: received {show_number(result)} for {what}, expected an integer that fits int64"
        )
    return result


def is_sequence(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def sequence(op: str, what: str, value: Any) -> list[Any]:
    if not is_sequence(value):
        refuse_type(op, what, value, "a sequence")
    return list(value)


def one_or_many(value: Any, count: int = 1) -> list[Any]:
    """The items of a sequence, or `count` times anything else."""
    return list(value) if is_sequence(value) else [value] * count


def integers(op: str, what: str, value: object, count: int = 1) -> list[int]:
    """A sequence of integers, or a single one repeated `count` times."""
    return [integer(op, what, item) for item in one_or_many(value, count)]


def length(op: str, what: str, value: object) -> Any:
    """An integer that fits int64, or a free dimension."""
    return value if isinstance(value, Dim) else integer(op, what, value)


def lengths(op: str, what: str, value: object) -> list[Any]:
    return [length(op, what, item) for item in one_or_many(value)]


def named_lengths(op: str, what: str, value: object) -> list[Any]:
    """The same, where a string is the free dimension of that name."""

    def convert(item: object) -> Any:
        if not isinstance(item, str):
            return length(op, what, item)
        if not text(op, what, item) or item.startswith("#") or item.strip().isdecimal():
            raise InvalidValueError(
                f"{op}: received {item!r} for {what}, expected a number or a dimension's name"
            )
        return _core.lengths.given(item)

    return list(map(convert, one_or_many(value)))


def axes(op: str, axis: object) -> list[int] | None:
    return None if axis is None else integers(op, "axis", axis)


def real(op: str, what: str, value: object) -> float:
    if not isinstance(value, numbers.Real):
        refuse_type(op, what, value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise InvalidValueError(
            f"{op}: received {show_number(value)} for {what}, expected a number that fits float64"
        ) from None


def flag(op: str, what: str, value: object) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_):
        refuse_type(op, what, value, "True or False")
    return bool(value)


def text(op: str, what: str, value: object) -> str:
    if not isinstance(value, str):
        refuse_type(op, what, value, "a string")
    if any(char == "\0" or "\ud800" <= char <= "\udfff" for char in value):
        raise InvalidValueError(
            f"{op}: received {value!r} for {what}, expected text without NUL or surrogates"
        )
    return value


def path(op: str, value: object) -> str:
    if not isinstance(value, str | os.PathLike):
        refuse_type(op, "path", value, "a path")
    return os.fsdecode(value)


def choice(op: str, what: str, value: object, choices: Mapping[str, T]) -> T:
    name = text(op, what, value)
    if name not in choices:
        expected = " or ".join(map(repr, choices))
        raise InvalidValueError(f"{op}: received {name!r} for {what}, expected {expected}")
    return choices[name]


def dtype(op: str, value: npt.DTypeLike) -> str:
    """The name of one of Plait's dtypes."""
    try:
        # NumPy takes None for float64, which nobody who passes it here means.
        name = "None" if value is None else np.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        name = repr(value)
    if name not in _DTYPES:
        raise InvalidTypeError(f"{op}: received dtype {name}, expected one of {', '.join(_DTYPES)}")
    return name
