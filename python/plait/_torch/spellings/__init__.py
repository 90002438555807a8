"""Operators that PyTorch does not translate, or not rightly, spelled with others that it does.

A spelling takes its operator's arguments, and may return NotImplemented to leave the operator be.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from plait._torch.spellings import arithmetic, indexing, layers, transformers

# By name, since PT2E's operators exist only once it has been imported.
_SPELLINGS = arithmetic.SPELLINGS | indexing.SPELLINGS | layers.SPELLINGS | transformers.SPELLINGS


class Respelling(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        keywords, spelling = keywords or {}, _SPELLINGS.get(str(function))
        result = spelling(*arguments, **keywords) if spelling else NotImplemented
        return function(*arguments, **keywords) if result is NotImplemented else result
