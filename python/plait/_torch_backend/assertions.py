"""States the checks that AOTAutograd would lose, in the one form that it keeps."""

from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from plait._torch.spellings.refusals import are_classes

aten = torch.ops.aten


def _one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    aten._assert_async.msg(
        are_classes(input, num_classes),
        "Class values must be non-negative and smaller than num_classes.",
    )
    return torch.nn.functional.one_hot(input, num_classes)


def _assert_async(input: Tensor, assert_msg: str = "Expected a nonzero value") -> None:
    aten._assert_async.msg(input, assert_msg)


_CHECKED: dict[Any, Any] = {
    **dict.fromkeys((torch.nn.functional.one_hot, aten.one_hot, aten.one_hot.default), _one_hot),
    **dict.fromkeys(
        (torch._assert_async, aten._assert_async, aten._assert_async.default), _assert_async
    ),
}


def keep_checks(graph: GraphModule) -> None:
    for part in (x for x in graph.modules() if isinstance(x, GraphModule)):
        if nodes := [node for node in part.graph.nodes if node.target in _CHECKED]:
            for node in nodes:
                node.target = _CHECKED[node.target]
            part.recompile()
