"""`te.scan`: a loop whose states and rows are tensors, or tuples, lists and dicts of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from plait import _arguments as check
from plait._errors import InvalidTypeError, InvalidValueError
from plait._ops import library
from plait._tensor import Tensor, as_tensor, as_tensors

_OP = "scan"


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        items = [_mapped(function, item) for item in tree]
        return getattr(tree, "_make", type(tree))(items)
    return None if tree is None else function(tree)


def _leaves(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _mapped(lambda leaf: found.append(as_tensor(_OP, leaf)), tree)
    return found


def _rebuilt(tree: Any, leaves: Sequence[Tensor]) -> Any:
    pending = iter(leaves)
    return _mapped(lambda _: next(pending), tree)


def _next_states(given: Any, made: Any) -> Iterator[Tensor]:
    """In the order of the states that the step was given. A number adopts its state's dtype."""
    if isinstance(given, dict) and isinstance(made, dict) and given.keys() == made.keys():
        given, made = list(given.values()), [made[key] for key in given]
    if isinstance(given, list | tuple) and isinstance(made, list | tuple):
        if len(given) == len(made):
            for pair in zip(given, made, strict=True):
                yield from _next_states(*pair)
            return
    elif isinstance(given, Tensor) and not isinstance(made, dict | list | tuple | None):
        yield as_tensors(_OP, given, made)[1]
        return
    elif given is None and made is None:
        return
    raise InvalidTypeError(
        f"{_OP}: received {made!r} as the next state, expected one like {given!r}"
    )


def scan(
    function: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    *,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A loop that stays one: `state, y = function(state, x)` for each row `x` of `xs`.

    Returns the last state, and every `y` stacked along a new first axis. The state starts as
    `init`, and keeps its shape and dtype. Each of these may be a tensor, `None`, or a tuple, list
    or dict of them. Without `xs`, `length` is the number of steps. With `reverse`, the last row
    comes first, and each `y` stays at the position of its row.

    The function is called once, and may read any other tensor. All that it builds is computed at
    every step, so do work that needs no state before the loop.
    """
    if not callable(function):
        check.refuse_type(_OP, "function", function, "a function of the state and a row")
    sequences = _leaves(xs)
    if length is None and not (sequences and sequences[0].ndim):
        raise InvalidValueError(f"{_OP}: received no rows in xs, expected some or a length")
    steps = sequences[0].shape[0] if length is None else check.length(_OP, "length", length)
    is_reversed = check.flag(_OP, "reverse", reverse)
    kept = None

    def in_order(tensors: list[Tensor]) -> list[Tensor]:
        return [x[::-1] if is_reversed and x.ndim else x for x in tensors]

    def step(states: list[Tensor], rows: list[Tensor]) -> library.Step:
        nonlocal kept
        state = _rebuilt(init, states)
        # The function may change a list or a dict that it is given.
        result = function(_rebuilt(init, states), _rebuilt(xs, rows))
        if not isinstance(result, list | tuple) or len(result) != 2:
            check.refuse_type(_OP, "the function's result", result, "a pair (state, y)")
        kept = result[1]
        return library.Step(list(_next_states(state, result[0])), _leaves(kept), None)

    last, outputs = library.scan(steps, step, _leaves(init), in_order(sequences), None)
    return _rebuilt(init, last), _rebuilt(kept, in_order(outputs))
