"""What importing any node does about free dimensions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from plait import _core
from plait._dim import is_fixed
from plait._errors import Error, InternalError, NotFreeError
from plait._importing import HOW_TO_CUT
from plait._internal import inputs_of
from plait._onnx.node import NotConstantError
from plait._onnx.value import Items, Value
from plait._ops import library
from plait._tensor import Tensor

_MAX_LENGTHS = 64


def settled(x: Tensor) -> Tensor:
    """Arithmetic on shapes in its simplest form, which is a constant if no free length is left."""
    if not x._node.is_of_sizes or not is_fixed(*x.shape) or x.size > _MAX_LENGTHS:
        return x
    values = [value for value in library.known_values(x) if value is not None]
    if len(values) < x.size:
        return x
    return library.from_lengths(values, x.shape, x.dtype.name)


def _tensors(values: Sequence[Value | None]) -> Iterator[Tensor]:
    for value in filter(None, values):
        yield from value.held.tensors if isinstance(value.held, Items) else [value.held]


@contextmanager
def naming_free_dimensions(operands: Sequence[Value | None]) -> Iterator[None]:
    """Tells a node's error which dimensions, once fixed, make it go away or show its cause."""
    try:
        yield
    except InternalError:
        raise
    except (Error, TypeError) as error:
        if isinstance(error, Error) and error._names:
            raise
        names = {name for x in _tensors(operands) for name in _core.sizes_behind(x._node)}
        is_free = not all(is_fixed(*x.shape) for x in _tensors(operands))
        if isinstance(error, Error) and (names or not isinstance(error, NotFreeError)):
            error._names = sorted(names)
            raise
        if not (names or is_free or isinstance(error, NotFreeError)):
            raise
        # The library refuses a free length as an argument with Python's own TypeError.
        refusal = NotConstantError(
            "it needs fixed shapes, and its operands' are free"
            + ("" if names else f"; {HOW_TO_CUT} can cut the graph before it")
        )
        refusal._names = sorted(names)
        refusal.inputs = frozenset(y.name for x in _tensors(operands) for y in inputs_of(x))
        raise refusal from None
