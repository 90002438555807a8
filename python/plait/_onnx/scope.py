"""Imports the nodes of one graph: the model's, a branch, a loop's body or a function's."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import count

import onnx

from plait import ops
from plait._errors import InvalidValueError, UnsupportedError, blaming
from plait._importing import check_constant_size, check_node_count
from plait._internal import rename
from plait._onnx.functions import defining_schema, expand
from plait._onnx.model import array_of, domain_of, needed_by, operator_of
from plait._onnx.node import Converter, Node
from plait._onnx.schemas import checked_schema
from plait._tensor import Tensor


def describe(node: onnx.NodeProto) -> str:
    if node.name or not node.output:
        return f"{node.op_type} node {node.name!r}"
    return f"the {node.op_type} node that makes {next(filter(None, node.output), '')!r}"


class Scope:
    """The values of a graph by name, inside those of the graphs around it."""

    def __init__(
        self,
        converters: Mapping[str, Converter],
        opsets: Mapping[str, int],
        parent: Scope | None = None,
        prefix: str = "",
    ) -> None:
        self._converters = converters
        self._opsets = opsets
        self._parent = parent
        self._prefix = prefix
        self._values: dict[str, Tensor] = {}
        self._weights: dict[str, onnx.TensorProto] = {}
        # Unrolled loops multiply, so the limit counts nodes as they are imported.
        self._counter: count[int] = parent._counter if parent else count(1)

    def run(
        self,
        body: onnx.GraphProto | onnx.FunctionProto,
        inputs: Mapping[str, Tensor],
        outputs: Sequence[str],
    ) -> list[Tensor]:
        self._values.update(inputs)
        if isinstance(body, onnx.GraphProto):
            self._weights = {tensor.name: tensor for tensor in body.initializer}
        nodes, needed = needed_by(body, outputs)
        absent = set(body.input) - inputs.keys() if isinstance(body, onnx.FunctionProto) else set()
        for node in nodes:
            with blaming(describe(node)):
                check_node_count(next(self._counter))
                names = ["" if name in absent else name for name in node.input]
                self._import(
                    node, [self._look_up(name) if name else None for name in names], needed
                )
        return [self._look_up(name) for name in outputs]

    def _look_up(self, name: str) -> Tensor:
        if name in self._values:
            return self._values[name]
        if name in self._weights:
            self._values[name] = ops.constant(array_of(self._weights[name]), name=name)
            return self._values[name]
        if self._parent is None:
            raise InvalidValueError(f"no input, dense initializer or earlier node defines {name!r}")
        return self._parent._look_up(name)

    def _import(self, proto: onnx.NodeProto, inputs: list[Tensor | None], needed: set[str]) -> None:
        converter = self._converters.get(operator_of(proto))
        if converter is None:
            results = self._call_function(proto, inputs, needed)
        else:
            schema = checked_schema(proto, self._opsets)
            node = Node(proto, schema, self._opsets[""], inputs, self._run_subgraph)
            converted = converter(node, *inputs)
            node.refuse_unread_attributes()
            tensors = converted if isinstance(converted, list) else [converted]
            results = dict(zip(proto.output, tensors, strict=False))
        for name in filter(None, proto.output):
            if name in results:
                check_constant_size(results[name])
                # Renaming an input that passed through would compute it a second time.
                result = results[name]
                is_new = all(result is not tensor for tensor in inputs)
                self._values[name] = rename(result, self._prefix + name) if is_new else result
            elif name in needed:
                raise UnsupportedError(f"its optional output {name!r} is not supported")

    def _run_subgraph(self, graph: onnx.GraphProto, inputs: Sequence[Tensor]) -> list[Tensor]:
        if len(graph.input) != len(inputs):
            raise InvalidValueError(
                f"its graph {graph.name!r} has {len(graph.input)} inputs; expected {len(inputs)}"
            )
        inner = Scope(self._converters, self._opsets, self, self._prefix)
        return inner.run(
            graph, dict(zip(_names(graph.input), inputs, strict=True)), _names(graph.output)
        )

    def _call_function(
        self, proto: onnx.NodeProto, inputs: list[Tensor | None], needed: set[str]
    ) -> dict[str, Tensor]:
        schema = defining_schema(proto, self._opsets)
        if schema is None:
            raise UnsupportedError("this operator is not supported")
        checked_schema(proto, self._opsets)
        function = expand(proto, schema, inputs)
        opsets = {**self._opsets, **{domain_of(use): use.version for use in function.opset_import}}
        inner = Scope(self._converters, opsets, prefix=f"{self._prefix}{proto.output[0]}/")
        inner._counter = self._counter
        given = {
            name: tensor
            for name, tensor in zip(function.input, inputs, strict=False)
            if tensor is not None
        }
        wanted = {
            name: formal
            for name, formal in zip(proto.output, function.output, strict=False)
            if name in needed
        }
        return dict(zip(wanted, inner.run(function, given, list(wanted.values())), strict=True))


def _names(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [value.name for value in values]
