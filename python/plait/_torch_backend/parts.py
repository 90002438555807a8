"""Splits a graph into the part that computes, and the views that PyTorch takes at its end.

Those cost nothing, and a caller may rely on their strides, and on what memory they share.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from plait._errors import UnsupportedError
from plait._torch.arrays import check_tensor
from plait._torch.translate import Example, refuse_effects, refuse_strides

Order = tuple[int, ...]


def _hint(size: int | torch.SymInt) -> int:
    """Comparing the sizes themselves would tie the graph to the answer."""
    hint: int | None = size.node.hint if isinstance(size, torch.SymInt) else size
    return 2 if hint is None else hint


def _order_of(value: torch.Tensor) -> Order | None:
    """The axes as they lie in memory, unless that is as usual."""
    axes = [axis for axis, size in enumerate(value.shape) if _hint(size) != 1]
    strides = [_hint(value.stride(axis)) for axis in axes]
    if 0 in strides or strides == sorted(strides, reverse=True):
        return None
    return tuple(sorted(range(value.ndim), key=lambda axis: -_hint(value.stride(axis))))


def _inverse(order: Order) -> Order:
    return tuple(map(order.index, range(len(order))))


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.types.py_sym_types)


class Parts:
    """`compute` works on contiguous tensors. `finish` takes the graph's inputs and its results."""

    def __init__(self, whole: GraphModule) -> None:
        refuse_effects(whole.graph)
        refuse_strides(whole.graph)
        self._whole, self._results = whole, list[Node]()
        self._placeholders = whole.graph.find_nodes(op="placeholder")
        self.finish = self._finisher()
        self._core = self._core_graph()
        nodes = self._core.graph.find_nodes(op="placeholder")
        self._used = [index for index, node in enumerate(nodes) if node.users]
        self._values = [node.meta["val"] for node in self._placeholders]
        self._orders = {x: _order_of(self._values[x]) for x in self._used if self._is_tensor(x)}
        self._sizes = {
            size.node.expr: (index, axis)
            for index in self._orders
            for axis, size in enumerate(self._values[index].shape)
            if isinstance(size, torch.SymInt)
        }
        # A number that is no tensor's length is passed as that of an empty one.
        self.inputs = [x for x in self._used if self._is_tensor(x) or not self._place_of(x)]
        self.result_count = len(self._results)
        # Rows of these are read where they lie, so there is nothing to pack.
        self.tables = {
            index
            for index in self._orders
            if all(user.target is torch.ops.aten.embedding.default for user in nodes[index].users)
        }

    def _is_tensor(self, index: int) -> bool:
        value = self._values[index]
        if isinstance(value, torch.Tensor):
            check_tensor("an input", value)
        elif not isinstance(value, torch.SymInt):
            raise UnsupportedError(f"it takes a {type(value).__name__}")
        return isinstance(value, torch.Tensor)

    def _place_of(self, index: int) -> tuple[int, int] | None:
        return self._sizes.get(self._values[index].node.expr)

    def _finisher(self) -> Callable[..., Any]:
        graph = Graph()
        copies = {node: graph.placeholder(node.name) for node in self._placeholders}
        kept = set(self._whole.graph.output_node().all_input_nodes)
        for node in reversed(self._whole.graph.nodes):
            if node in kept and (_is_view(node) or _is_number(node)):
                kept.update(node.all_input_nodes)
        computed = [node for node in self._whole.graph.nodes if node in kept and node not in copies]
        self._results = [x for x in computed if not (_is_view(x) or _is_number(x))]
        copies |= {node: graph.placeholder(node.name) for node in self._results}
        for node in computed:
            if node not in copies:
                copies[node] = graph.node_copy(node, copies.__getitem__)
            elif not isinstance(value := node.meta.get("val"), torch.Tensor):
                raise UnsupportedError(f"it gives a {type(value).__name__}")
            elif order := _order_of(value):
                copies[node] = graph.call_method("permute", (copies[node], _inverse(order)))
        graph.node_copy(self._whole.graph.output_node(), copies.__getitem__)
        return GraphModule(self._whole, graph).forward  # type: ignore[no-any-return]

    def _core_graph(self) -> GraphModule:
        graph, copies = Graph(), dict[Node, Node]()
        graph.graph_copy(self._whole.graph, copies)
        graph.output([copies[node] for node in self._results])
        core = GraphModule(self._whole, graph)
        graph.eliminate_dead_code()
        core.recompile()
        return core

    def operand(self, index: int, argument: torch.Tensor | int) -> torch.Tensor:
        """What `compute` takes for an argument of the graph."""
        if isinstance(argument, int):
            return torch.empty(argument, 0)
        return argument.permute(order) if (order := self._orders[index]) else argument

    def example(self, index: int, argument: torch.Tensor | int) -> Example:
        free = [0]
        if index in self._orders:
            shape = self._values[index].shape
            order = self._orders[index] or range(len(shape))
            free = [at for at, axis in enumerate(order) if isinstance(shape[axis], torch.SymInt)]
        operand = self.operand(index, argument)
        return Example(f"input{index}", operand.shape, operand.dtype, free)

    def compute(self, *operands: torch.Tensor) -> Sequence[torch.Tensor]:
        arguments: list[Any] = [None] * len(self._values)
        for index, operand in zip(self.inputs, operands, strict=True):
            if index not in self._orders:
                arguments[index] = operand.shape[0]
            else:
                order = self._orders[index]
                arguments[index] = operand.permute(_inverse(order)) if order else operand
        for index in {*self._used} - {*self.inputs}:
            tensor, axis = self._sizes[self._values[index].node.expr]
            arguments[index] = arguments[tensor].shape[axis]
        orders = [_order_of(node.meta["val"]) for node in self._results]
        results = zip(self._core(*arguments), orders, strict=True)
        return [result.permute(order) if order else result for result, order in results]
