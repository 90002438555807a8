"""What the mapping of one operator sees of its node."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from plait._dim import is_fixed
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._importing import HOW_TO_CUT
from plait._internal import constant_value, inputs_of
from plait._onnx.schemas import Schema, value_of
from plait._onnx.value import Operand
from plait._ops import library
from plait._tensor import Tensor

# Called with the node, then its inputs; one that is left out is None, as is an unsupported output.
Converter: TypeAlias = Callable[..., Operand | Sequence[Operand | None]]
# A graph's results are tensors, unless its operator passes sequences on.
_Runner: TypeAlias = Callable[[str, Sequence[Operand]], list[Any]]


class NotConstantError(UnsupportedError):
    """A value that must be known when compiling depends on the values of `inputs`."""

    inputs: frozenset[str] = frozenset()


def _is_too_large(argument: Tensor) -> bool:
    return is_fixed(argument.size) and argument.size > 2**24


class Node:
    """A node that fits its schema. It notes which attributes were read, so that none is ignored."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        schema: Schema,
        opset: int,
        inputs: Sequence[Operand | None],
        run_graph: _Runner,
        name: str = "",
        repetition: int = 0,
    ) -> None:
        # What a size that the node computes is called.
        self.name = name
        # How often it was imported before, as in a loop that is unrolled.
        self.repetition = repetition
        self._run_graph = run_graph
        self._defaults = schema.defaults
        self._given = {attribute.name: value_of(attribute) for attribute in proto.attribute}
        self._unread = set(self._given)
        self._inputs = dict(zip(schema.inputs, inputs, strict=False))
        self.opset = opset
        self.output_count = len(proto.output)

    def attribute(self, name: str, fallback: Any = None) -> Any:
        """The node's value, or the default of its opset, or else `fallback`."""
        self._unread.discard(name)
        value = self._given.get(name, self._defaults.get(name))
        return fallback if value is None else value

    def choice(self, name: str, supported: Sequence[Any]) -> Any:
        """An attribute with few values. An opset that lacks it means the first."""
        value = self.attribute(name, supported[0])
        if value not in supported:
            expected = " or ".join(map(repr, supported))
            raise UnsupportedError(f"{name}={value!r} is not supported; expected {expected}")
        return value

    def ignore(self, *names: str) -> None:
        """Accepts any value of attributes that cannot change the result."""
        self._unread.difference_update(names)

    def static(self, name: str) -> NDArray[Any] | None:
        """A constant input or an attribute: later opsets turn many attributes into inputs."""
        tensor = self._inputs.get(name)
        if not isinstance(tensor, Tensor):
            attribute = self.attribute(name)
            return None if attribute is None else np.asarray(attribute)
        return self.value_of(tensor, repr(name))

    def value_of(self, tensor: Tensor, what: str) -> NDArray[Any]:
        if _is_too_large(tensor):
            raise InvalidValueError(
                f"its {what} has shape {tensor.shape}; expected at most 2^24 elements"
            )
        value = constant_value(tensor)
        if value is None:
            error = NotConstantError(
                f"its {what} depends on the values of the model's inputs; expected a constant, "
                f"or {HOW_TO_CUT} to cut the graph before it"
            )
            error.inputs = frozenset(source.name for source in inputs_of(tensor))
            raise error
        return value

    def run(self, name: str, inputs: Sequence[Operand]) -> list[Tensor]:
        """The outputs of the graph in an attribute."""
        self.ignore(name)
        return self._run_graph(name, inputs)

    def ints(self, name: str, count: int | None = None, fill: int | None = None) -> list[int]:
        """A static list, of `count` integers if that is given. Left out, it is `fill`s or empty."""
        value = self.static(name)
        if value is None or value.size == 0:
            result = [] if fill is None or count is None else [fill] * count
        elif value.dtype.kind in "iu":
            result = value.ravel().tolist()
        else:
            raise InvalidTypeError(f"{name!r} has type {value.dtype}; expected integers")
        if count is not None and len(result) != count:
            raise InvalidValueError(f"{name!r} is {result}; expected {count} values")
        return result

    def known(self, name: str, count: int | None = None, fill: int | None = None) -> list[Any]:
        """Like `ints`, but one may be arithmetic on free dimensions, or None if data decides it."""
        tensor = self._inputs.get(name)
        if (
            not isinstance(tensor, Tensor)
            or tensor.size == 0
            or _is_too_large(tensor)
            or constant_value(tensor) is not None
        ):
            return self.ints(name, count, fill)
        if tensor.dtype.kind not in "iu":
            raise InvalidTypeError(f"{name!r} has type {tensor.dtype}; expected integers")
        if count is not None and int(tensor.size) != count:
            raise InvalidValueError(f"{name!r} has shape {tensor.shape}; expected {count} values")
        return library.known_values(tensor)

    def lengths(self, name: str, count: int | None = None, most: Any = None) -> list[Any]:
        """The same, with a size that the graph computes for each None. None may be negative."""
        values, tensor = self.known(name, count), self._inputs.get(name)
        return self.sizes(values, tensor, most) if isinstance(tensor, Tensor) else values

    def sizes(self, values: Sequence[Any], source: Tensor, most: Any = None) -> list[Any]:
        """`values`, with each None replaced by the size that is that element of `source`."""

        def size(position: int) -> Any:
            name = self.name if len(values) == 1 else f"{self.name}[{position}]"
            return library.computed_size(name, source.reshape(-1)[position], most)

        return [size(i) if value is None else value for i, value in enumerate(values)]

    def axis(self, rank: int) -> int:
        return normalize_axis(self.attribute("axis"), rank)

    def axes(self, rank: int) -> list[int]:
        given = self.ints("axes")
        axes = [normalize_axis(axis, rank) for axis in given]
        if len(set(axes)) != len(axes):
            raise InvalidValueError(f"'axes' is {given}; expected no axis twice")
        return axes

    def refuse_unread_attributes(self) -> None:
        for name in sorted(self._unread):
            self.choice(name, [self._defaults.get(name)])


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def plain(function: Callable[..., Tensor]) -> Converter:
    """The mapping of an operator that has no attributes, and means just what `function` does."""
    return lambda _node, *inputs: function(*inputs)
