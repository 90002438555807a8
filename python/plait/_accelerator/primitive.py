"""One C function, and what it computes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._accelerator import fields
from plait._accelerator.memory import Memory
from plait._errors import InvalidValueError, blaming
from plait._te import ReduceAxis, axis_names
from plait._tensor import Expr, Value, expr_nodes

native = _core.accelerator
Size: TypeAlias = Expr | int
Layout: TypeAlias = Callable[..., Sequence[Expr]]

_ALIGNMENTS = (1, 2, 4, 8, 16, 32, 64)


class Operand:
    """A tensor that a primitive reads. Subscripting every axis gives an element."""

    def __init__(self, symbol: _core.Tensor, /) -> None:
        self._symbol = symbol

    def __getitem__(self, key: Size | tuple[Size, ...]) -> Expr:
        op, rank = f"subscript of {self._symbol.name!r}", len(self._symbol.shape)
        subscripts = key if isinstance(key, tuple) else (key,)
        if len(subscripts) != rank:
            raise InvalidValueError(f"{op}: received {len(subscripts)} indices, expected {rank}")
        return Expr(_core.element(self._symbol, [expr_nodes(op, item)[0] for item in subscripts]))

    __iter__ = None


class Table:
    """Constants that a byte picks among."""

    def __init__(self, symbol: _core.Tensor, /) -> None:
        self._symbol = symbol

    def __getitem__(self, byte: Expr) -> Expr:
        return Expr(native.look_up(self._symbol, *expr_nodes(f"table {self._symbol.name!r}", byte)))

    __iter__ = None


class Primitive:
    """A C function whose meaning is a tensor expression over symbolic sizes.

    Declare its `sizes`, `scalar`s and `operand`s, give its `result` and its `call`, and pass it to
    an `Accelerator`. Every name that is declared can be used in the call as `$name`.
    """

    __module__ = "plait.accelerator"

    def __init__(self, name: str) -> None:
        self._name = fields.identifier("Primitive", "name", name)
        self._node = native.Primitive(self._name)
        self._names: list[str] = []
        self._sizes: dict[Expr, _core.Var] = {}
        self._has_result = False

    def sizes(self, names: str) -> tuple[Expr, ...]:
        """An integer, 0 or more, for each word of `names`. A match solves for them."""
        op = self._op("sizes")
        symbols = []
        for name in check.text(op, "names", names).split():
            var = self._node.add_size(self._declare(op, name))
            symbols.append(Expr(var.value))
            self._sizes[symbols[-1]] = var
        return tuple(symbols)

    def scalar(self, name: str, dtype: npt.DTypeLike) -> Expr:
        """A number that is passed by value. It matches a constant; a bool can pick an epilogue."""
        op = self._op("scalar", name)
        operand = native.Operand(
            native.Role.scalar, self._declare(op, name), check.dtype(op, dtype), []
        )
        self._add(op, operand)
        return Expr(_core.element(operand.symbol, []))

    def operand(
        self,
        name: str,
        shape: Sequence[Size],
        dtype: npt.DTypeLike,
        *,
        padding: Value | None = None,
        layout: Layout | None = None,
        align: int | None = None,
        row_stride: Expr | None = None,
        memory: Memory | None = None,
    ) -> Operand:
        """A tensor that the function reads, dense and row-major unless the options say otherwise.

        Args:
            padding: What a read outside the shape gives: a number, or one of the scalars.
            layout: From the axes to the stored subscripts, as in `lambda i, j: (j // 8, i, j % 8)`.
            align: What the address must be a multiple of, in bytes.
            row_stride: A size that is set to the elements from one row to the next.
            memory: Where the function expects it. It is then passed as a byte offset there.
        """
        op = self._op("operand", name)
        dtype = check.dtype(op, dtype)
        operand = native.Operand(
            native.Role.tensor, self._declare(op, name), dtype, _shape(op, shape)
        )
        if padding is not None:
            like = Expr(_core.literal(np.zeros((), dtype)))
            operand.padding = expr_nodes(f"{op}: padding", like, padding)[1]
        self._place(op, operand, layout, align, row_stride, memory)
        self._add(op, operand)
        return Operand(operand.symbol)

    def table(
        self,
        name: str,
        dtype: npt.DTypeLike,
        *,
        align: int | None = None,
        memory: Memory | None = None,
    ) -> Table:
        """256 constants, of which `table[x]` is the one for the bits of the int8 or uint8 `x`.

        It matches any quantized function of one byte, such as a tanh.
        """
        op = self._op("table", name)
        operand = native.Operand(
            native.Role.table, self._declare(op, name), check.dtype(op, dtype), _shape(op, [256])
        )
        self._place(op, operand, align=align, memory=memory)
        self._add(op, operand)
        return Table(operand.symbol)

    def reduce_axis(self, extent: Size, name: str = "k") -> Expr:
        """An axis over `range(extent)`, for `te.sum`, `te.max` and so on."""
        op = self._op("reduce_axis", name)
        (size,) = _shape(op, [extent])
        with blaming(op):
            return ReduceAxis(self._node.add_reduce_axis(check.text(op, "name", name), size))

    def result(
        self,
        name: str,
        shape: Sequence[Size],
        function: Callable[..., Value],
        *,
        accumulates: bool | Expr = False,
        layout: Layout | None = None,
        align: int | None = None,
        row_stride: Expr | None = None,
        memory: Memory | None = None,
    ) -> None:
        """The tensor that the function writes, whose element `[i, ...]` is `function(i, ...)`.

        With `accumulates`, which is True or a bool scalar, the reduction continues from what the
        result already holds. The other options are as for an operand.
        """
        op = self._op("result", name)
        if self._has_result:
            raise InvalidValueError(f"{op}: received a second result, expected one")
        operand = self._define(op, native.Role.result, name, shape, function)
        self._place(op, operand, layout, align, row_stride, memory)
        if not isinstance(accumulates, Expr):
            accumulates = check.flag(op, "accumulates", accumulates)
        with blaming(op):
            self._node.set_result(operand, *expr_nodes("accumulates", accumulates))
        self._has_result = True

    def precompute(
        self,
        name: str,
        shape: Sequence[Size],
        function: Callable[..., Value],
        *,
        align: int | None = None,
        memory: Memory | None = None,
    ) -> None:
        """A tensor for the call that is worked out from constant operands while compiling."""
        op = self._op("precompute", name)
        operand = self._define(op, native.Role.precomputed, name, shape, function)
        self._place(op, operand, align=align, memory=memory)
        self._add(op, operand)

    def workspace(
        self, name: str, nbytes: Size, *, align: int | None = None, memory: Memory | None = None
    ) -> None:
        """Bytes of the arena, or of a memory, that the function may use during a call."""
        op = self._op("workspace", name)
        operand = native.Operand(
            native.Role.workspace, self._declare(op, name), "uint8", _shape(op, [nbytes])
        )
        self._place(op, operand, align=align, memory=memory)
        self._add(op, operand)

    def limit(self, condition: Expr, reason: str = "") -> None:
        """Something that must hold of the sizes and scalars. A near miss quotes `reason`."""
        op = self._op("limit")
        if not isinstance(condition, Expr):
            check.refuse_type(op, "condition", condition, "a comparison of sizes or scalars")
        reason = check.text(op, "reason", reason)
        with blaming(op):
            self._node.add_limit(condition._node, reason)

    def call(self, statements: str, *, wait: str | None = None) -> None:
        """The C statements that make the call. `return 1;` among them fails the run.

        With `wait`, they only start the work, and those statements wait for it.
        """
        op = self._op("call")
        text, used = fields.statements(op, statements, self._names)
        finish = "" if wait is None else fields.statements(f"{op}: wait", wait, ())[0]
        self._node.set_call(text, [name for name in self._names if name in used], finish)

    def _op(self, method: str, name: object = None) -> str:
        return f"primitive {self._name!r}: {method}" + ("" if name is None else f" {name!r}")

    def _declare(self, op: str, name: object) -> str:
        word = fields.identifier(op, "name", name)
        if word in self._names:
            raise InvalidValueError(f"{op}: received the name {word!r} twice, expected it once")
        self._names.append(word)
        return word

    def _add(self, op: str, operand: native.Operand) -> None:
        with blaming(op):
            self._node.add_operand(operand)

    def _define(
        self,
        op: str,
        role: native.Role,
        name: str,
        shape: Sequence[Size],
        function: Callable[..., Value],
    ) -> native.Operand:
        extents = _shape(op, shape)
        axes, body = _trace(op, "function", function, len(extents))
        (node,) = expr_nodes(op, body)
        operand = native.Operand(role, self._declare(op, name), node.dtype.name, extents)
        operand.axes, operand.body = axes, node
        return operand

    def _place(
        self,
        op: str,
        operand: native.Operand,
        layout: Layout | None = None,
        align: int | None = None,
        row_stride: Expr | None = None,
        memory: Memory | None = None,
    ) -> None:
        if layout is not None:
            axes, stored = _trace(op, "layout", layout, len(operand.symbol.shape))
            subscripts = [expr_nodes(op, item)[0] for item in check.sequence(op, "layout", stored)]
            with blaming(f"{op}: layout"):
                operand.set_layout(axes, subscripts)
        if align is not None:
            operand.alignment = check.integer(op, "align", align)
            if operand.alignment not in _ALIGNMENTS:
                raise InvalidValueError(
                    f"{op}: received {align} for align, expected a power of two up to "
                    f"{_ALIGNMENTS[-1]}"
                )
        if row_stride is not None:
            if not isinstance(row_stride, Expr) or row_stride not in self._sizes:
                check.refuse_type(op, "row_stride", row_stride, "one of this primitive's sizes")
            operand.row_stride = self._sizes[row_stride]
        if memory is not None:
            if not isinstance(memory, Memory):
                check.refuse_type(op, "memory", memory, "a Memory")
            operand.memory = memory._node


def _shape(op: str, shape: object) -> list[_core.Expr]:
    return [
        item._node
        if isinstance(item, Expr)
        else expr_nodes(op, check.integer(op, "shape", item))[0]
        for item in check.sequence(op, "shape", shape)
    ]


def _trace(op: str, what: str, function: object, rank: int) -> tuple[list[_core.Var], object]:
    """Calls `function` on symbolic axes."""
    if not callable(function):
        check.refuse_type(op, what, function, "a function of the axes")
    with blaming(f"{op}: {what}"):
        axes = [native.symbol(name) for name in axis_names(function, rank)]
        return axes, function(*(Expr(axis.value) for axis in axes))
