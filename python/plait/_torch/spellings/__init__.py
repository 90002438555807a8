"""Operators that PyTorch does not translate, or not rightly, spelled with others that it does.

A spelling takes its operator's arguments, and may return NotImplemented to leave the operator be.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from plait._torch.spellings import arithmetic, indexing, layers, scalars, transformers

# By name, since PT2E's operators exist only once it has been imported.
_TABLES = [each.SPELLINGS for each in (arithmetic, indexing, layers, scalars, transformers)]


class Respelling(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        name, keywords = str(function), keywords or {}
        for spelling in (table[name] for table in _TABLES if name in table):
            if (result := spelling(*arguments, **keywords)) is not NotImplemented:
                return result
        return function(*arguments, **keywords)
