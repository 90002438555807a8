"""Checks a model's wiring and size before any node is imported, and puts its nodes in order."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import onnx

from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import MAX_NODES, check_node_count

# Protobuf's parser gives up at 100 messages, and each subgraph is three.
MAX_NESTING = 30
TOO_DEEP = f"subgraphs and functions nest more than {MAX_NESTING} deep; expected at most that"

_Body: TypeAlias = onnx.GraphProto | onnx.FunctionProto


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


class _Size(NamedTuple):
    nodes: int
    depth: int


def check_size(model: onnx.ModelProto) -> None:
    """Counts the nodes and levels that expanding the functions would give, without doing so."""
    check_node_count(len(model.graph.node))
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    sizes: dict[tuple[str, str, str], _Size | None] = {}

    def of_function(key: tuple[str, str, str], level: int) -> _Size:
        if key not in sizes:
            sizes[key] = None
            sizes[key] = of_body(functions[key], level)
        size = sizes[key]
        if size is None:
            raise InvalidValueError(f"the function {key[1]!r} calls itself; expected no recursion")
        return size

    def of_body(body: _Body, level: int) -> _Size:
        if level > MAX_NESTING:
            raise UnsupportedError(TOO_DEEP)
        nodes = depth = 0
        for node in body.node:
            inner = [of_body(graph, level + 1) for graph in subgraphs(node)]
            count = 1 + sum(size.nodes for size in inner)
            below = max((size.depth for size in inner), default=0)
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                # Each of its nodes may take the graphs that this call passes, or passes on.
                callee = of_function(key, level + 1)
                count += sum(each.type == each.GRAPH for each in node.attribute)
                count, below = 1 + count * callee.nodes, below + callee.depth
            nodes, depth = nodes + count, max(depth, below)
            if nodes > MAX_NODES:
                raise UnsupportedError(
                    f"it has more than {MAX_NODES:,} nodes with its subgraphs and expanded "
                    "functions; expected at most that"
                )
        if level + depth > MAX_NESTING:
            raise UnsupportedError(TOO_DEEP)
        return _Size(nodes, depth + 1)

    of_body(model.graph, 0)


def in_order(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model if each value is defined once and before its uses, or else a sorted copy."""
    if not _Sorter(model, edits=False).found_disorder:
        return model
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    _Sorter(copy, edits=True)
    return copy


class _Sorter:
    def __init__(self, model: onnx.ModelProto, edits: bool) -> None:
        self._edits = edits
        self.found_disorder = False
        self._graph(model.graph)
        for function in model.functions:
            # Once it is expanded, such a name would mean whatever the caller has under it.
            if unknown := self._body(function, function.input, function.output):
                raise InvalidValueError(
                    f"nothing in the function {function.name!r} defines {min(unknown)!r}"
                )

    def _graph(self, graph: onnx.GraphProto) -> set[str]:
        if graph.sparse_initializer:
            name = graph.sparse_initializer[0].values.name
            raise UnsupportedError(f"the initializer {name!r} is sparse; expected a dense one")
        weights: dict[str, onnx.TensorProto] = {}
        for tensor in graph.initializer:
            # Some exporters write a shared weight once for each use.
            first = weights.setdefault(tensor.name, tensor)
            if first is not tensor and first != tensor:
                raise _defined_twice(tensor.name)
        inputs = Counter(value.name for value in graph.input)
        for name, count in inputs.items():
            if count > 1:
                raise _defined_twice(name)
        _check_text(
            dim.dim_param for value in graph.input for dim in value.type.tensor_type.shape.dim
        )
        return self._body(graph, [*inputs, *weights], [value.name for value in graph.output])

    def _body(self, body: _Body, given: Sequence[str], outputs: Sequence[str]) -> set[str]:
        """Returns the names that it reads from the graphs around it."""
        _check_text([*given, *outputs])
        makers = dict.fromkeys(given, -1)
        reads: list[list[str]] = []
        for position, node in enumerate(body.node):
            names, results = node.input[:], node.output[:]
            attributes = [attribute.name for attribute in node.attribute]
            _check_text([node.name, node.op_type, node.domain, *names, *results, *attributes])
            for graph in subgraphs(node):
                names += self._graph(graph)
            reads.append(names)
            for name in filter(None, results):
                if name in makers:
                    raise _defined_twice(name)
                makers[name] = position
        if any(makers.get(name, -1) >= at for at, names in enumerate(reads) for name in names):
            self.found_disorder = True
            order = _topological_order(reads, makers)
            if self._edits:
                nodes = body.node[:]
                del body.node[:]
                body.node.extend(nodes[position] for position in order)
        return {name for names in (*reads, outputs) for name in names if name} - makers.keys()


def _check_text(names: Iterable[object]) -> None:
    for name in names:
        # Protobuf gives bytes for a string that it cannot decode.
        if not isinstance(name, str):
            raise InvalidValueError(f"received the name {name!r}, expected UTF-8")


def _defined_twice(name: str) -> InvalidValueError:
    return InvalidValueError(
        f"{name!r} is defined twice; expected a name of its own for each value"
    )


def _topological_order(reads: list[list[str]], makers: dict[str, int]) -> list[int]:
    """Nodes' positions, as near to their own order as can be. A maker of -1 is not a node."""
    awaited = [{name for name in names if makers.get(name, -1) >= 0} for names in reads]
    waiting: list[list[tuple[int, str]]] = [[] for _ in reads]
    for position, names in enumerate(awaited):
        for name in names:
            waiting[makers[name]].append((position, name))
    ready = [position for position, names in enumerate(awaited) if not names]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for position, name in waiting[order[-1]]:
            awaited[position].remove(name)
            if not awaited[position]:
                heapq.heappush(ready, position)
    if len(order) < len(reads):
        cycle = list(_cycle(awaited, makers))
        shown = [*map(repr, cycle[:8]), *["..."] * (len(cycle) > 8), repr(cycle[0])]
        raise InvalidValueError(f"its nodes form a cycle: {' needs '.join(shown)}")
    return order


def _cycle(awaited: list[set[str]], makers: dict[str, int]) -> Iterator[str]:
    """Each node that still waits does so for another, so a walk along them comes round."""
    following: dict[str, str] = {}
    name = min(next(filter(None, awaited)))
    while name not in following:
        following[name] = min(awaited[makers[name]])
        name = following[name]
    while name in following:
        yield name
        name = following.pop(name)
