"""Operators that PyTorch does not translate, or not rightly, spelled with others that it does.

A spelling takes its operator's arguments, and may return NotImplemented to leave the operator be.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from plait._torch.checks import collecting, require
from plait._torch.spellings import arithmetic, indexing, layers, ordered, scalars, transformers
from plait._torch.spellings.refusals import REFUSALS

# By name, since PT2E's operators exist only once it has been imported.
_TABLES = [
    each.SPELLINGS for each in (arithmetic, indexing, layers, ordered, scalars, transformers)
]
_LOOPS = ("scan", "while_loop")


class Respelling(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        _types: object,
        arguments: Sequence[Any] = (),
        keywords: Mapping[str, Any] | None = None,
    ) -> Any:
        name, keywords = str(function), keywords or {}
        if function is torch.ops.higher_order.cond:
            return _cond(*arguments)
        if name in _LOOPS:
            arguments = [partial(_in_loop, name, x) if callable(x) else x for x in arguments]
        if name in REFUSALS:
            REFUSALS[name](*arguments, **keywords)
        for spelling in (table[name] for table in _TABLES if name in table):
            if (result := spelling(*arguments, **keywords)) is not NotImplemented:
                return result
        return function(*arguments, **keywords)


def _in_loop(name: str, body: Callable[..., Any], *arguments: Any) -> Any:
    with collecting() as flags, Respelling():
        results = body(*arguments)
    if flags:
        raise NotImplementedError(f"a step of {name} cannot check for: {next(iter(flags))}")
    return results


def _cond(
    condition: Any, then: Callable[..., Any], otherwise: Callable[..., Any], operands: Sequence[Any]
) -> Sequence[Any]:
    """PyTorch traces the branches outside the mode. Each gives one more flag, for its checks."""
    faults: dict[str, None] = {}

    def respelled(branch: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        with collecting() as flags, Respelling():
            results = branch(*arguments)
        faults.update(dict.fromkeys(flags))
        return *results, reduce(torch.logical_and, flags.values(), torch.ones((), dtype=torch.bool))

    branches = (partial(respelled, branch) for branch in (then, otherwise))
    *results, holds = torch.ops.higher_order.cond(condition, *branches, operands)
    if faults:
        require(holds, ", or ".join(faults))
    return tuple(results)
