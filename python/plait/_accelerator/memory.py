"""An accelerator's scratchpad."""

from plait import _arguments as check
from plait import _core
from plait._accelerator import fields
from plait._errors import InvalidValueError

_TRANSFER = ("offset", "host", "rows", "row_bytes", "stride", "host_stride")
_MAX_BYTES = 2**31 - 1


class Memory:
    """An accelerator's own memory, and the C statements that move tiles to and from it.

    `load` and `store` start moving `$rows` runs of `$row_bytes` bytes. The runs are `$stride` bytes
    apart from `$offset` in this memory, and `$host_stride` apart from the pointer `$host`. They may
    finish at any time until `wait` returns.
    """

    __module__ = "plait.accelerator"

    def __init__(self, name: str, nbytes: int, *, load: str, store: str, wait: str) -> None:
        name = fields.identifier("Memory", "name", name)
        op = f"memory {name!r}"
        size = check.integer(op, "nbytes", nbytes)
        if not 1 <= size <= _MAX_BYTES:
            raise InvalidValueError(f"{op}: received {size} for nbytes, expected 1 to {_MAX_BYTES}")
        self._node = _core.accelerator.Memory(
            name,
            size,
            _transfer(f"{op}: load", load),
            _transfer(f"{op}: store", store),
            fields.statements(f"{op}: wait", wait, ())[0],
        )


def _transfer(op: str, statements: object) -> str:
    text, used = fields.statements(op, statements, _TRANSFER)
    for name in _TRANSFER:
        if name not in used:
            raise InvalidValueError(f"{op}: received statements without ${name}, expected it")
    return text
