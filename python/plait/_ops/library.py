"""The operators of `compiler/ops/`, on `Tensor`. Their headers say what each computes.

Nothing here checks the type of an argument. `library.pyi` gives the signatures.
"""

from collections.abc import Callable
from typing import Any

from plait import _arguments as check
from plait import _core
from plait._errors import NotFreeError
from plait._tensor import Tensor


def _from_core(value: Any) -> Any:
    if isinstance(value, _core.Tensor):
        return Tensor(value)
    return type(value)(map(_from_core, value)) if isinstance(value, list | tuple) else value


def _to_core(op: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        return value._node
    if isinstance(value, list | tuple | range):
        return [_to_core(op, item) for item in value]
    if callable(value):
        return lambda *arguments: _to_core(op, value(*map(_from_core, arguments)))
    # Arithmetic on a file's attributes can leave the range of int64.
    return check.integer(op, "an argument", value) if type(value) is int else value


def _on_tensors(op: str, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, **named: Any) -> Any:
        options = {name: _to_core(op, value) for name, value in named.items()}
        try:
            return _from_core(function(*_to_core(op, arguments), **options))
        except NotFreeError as error:
            # The library's helpers do not know which operator they serve.
            if str(error).startswith("received"):
                error.args = (f"{op}: {error}",)
            raise

    return call


globals().update(
    (name, member if hasattr(member, "__members__") else _on_tensors(name, member))
    for name, member in vars(_core.ops).items()
    if not name.startswith("_")
)
