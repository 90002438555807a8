"""PyTorch's conditions on sizes, which are SymPy's expressions, in Plait's lengths."""

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy

from plait._dim import Dim, Length, longer
from plait._errors import UnsupportedError


def _shorter(first: Length, second: Length) -> Length:
    return -longer(-first, -second)


def _power(base: Length, exponent: int) -> Length:
    return math.prod([base] * exponent)


# A condition becomes a length that is negative exactly where the condition is false.
_FOLDS: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "PowByNatural": _power,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("Min", "And"), _shorter),
    **dict.fromkeys(("Max", "Or"), longer),
    "GreaterThan": lambda a, b: a - b,
    "LessThan": lambda a, b: b - a,
    "StrictGreaterThan": lambda a, b: a - b - 1,
    "StrictLessThan": lambda a, b: b - a - 1,
    "Equality": lambda a, b: _shorter(a - b, b - a),
    "Unequality": lambda a, b: longer(a - b, b - a) - 1,
}


def margin(guard: sympy.Basic, sizes: Mapping[sympy.Symbol, Length]) -> Length:
    """It is 0 or more at the sizes that meet `guard`."""

    def convert(part: sympy.Basic) -> Length:
        if part.is_Symbol:
            return sizes[part]
        if part.is_Integer:
            # No length comes near this, and guards compare them with the largest int64.
            return max(min(int(part), 2**60), -(2**60))
        if part in (sympy.true, sympy.false):
            return 0 if part else -1
        if part.is_Pow and part.exp.is_Integer and part.exp > 0:
            return _power(convert(part.base), int(part.exp))
        if fold := _FOLDS.get(type(part).__name__):
            return reduce(fold, map(convert, part.args))
        error = UnsupportedError("PyTorch traced it under a condition that no run can check")
        error._names = [str(x) for x in map(sizes.get, guard.free_symbols) if isinstance(x, Dim)]
        raise error

    return convert(guard.subs({x: y for x, y in sizes.items() if isinstance(y, int)}))
