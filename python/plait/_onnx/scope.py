"""Imports the nodes of one graph: the model's, a branch, a loop's body or a function's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np
import onnx

from plait import _ops as ops
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError, blaming
from plait._importing import check_constant_size, check_node_count
from plait._internal import rename
from plait._onnx.free import naming_free_dimensions, settled
from plait._onnx.functions import (
    Functions,
    callee_of,
    check_call,
    defining_schema,
    prefix_of,
    standard_function,
    wanted_outputs,
)
from plait._onnx.halves import Half, half_of, half_results, operands_for
from plait._onnx.model import array_of, needed_by, operator_of, opsets_of
from plait._onnx.nesting import Body, subgraphs
from plait._onnx.nibbles import is_4_bit, unpacking
from plait._onnx.node import Converter, Node
from plait._onnx.schemas import Schema, checked_schema
from plait._onnx.value import Items, Operand, Value
from plait._tensor import Tensor

_RESHAPES_AND_SLICES = {"Flatten", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}

_Inputs: TypeAlias = Sequence[Value | None]


def describe(node: onnx.NodeProto) -> str:
    if node.name or not node.output:
        return f"{node.op_type} node {node.name!r}"
    return f"the {node.op_type} node that makes {next(filter(None, node.output), '')!r}"


class _Attribute(NamedTuple):
    """A graph that is passed to a function still reads the names around where it is written."""

    proto: onnx.AttributeProto
    home: Scope

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        graph = self.proto.g
        if len(graph.input) != len(inputs):
            raise InvalidValueError(
                f"its graph {graph.name!r} has {len(graph.input)} inputs; expected {len(inputs)}"
            )
        given = dict(zip(_names(graph.input), inputs, strict=True))
        return replace(self.home, parent=self.home).run(graph, given, _names(graph.output))


class _Call(NamedTuple):
    """A node, with the attributes and inputs that the call of its function gives it."""

    proto: onnx.NodeProto
    attributes: Mapping[str, _Attribute]
    inputs: _Inputs
    needed: set[str]


@dataclass(eq=False)
class Scope:
    """The values of a graph by name, inside those of the graphs around it."""

    converters: Mapping[str, Converter]
    functions: Functions
    opsets: Mapping[str, int]
    model_outputs: Sequence[str] = ()
    parent: Scope | None = None
    prefix: str = ""
    # Those of the function that the graph is in.
    attributes: Mapping[str, _Attribute] = field(default_factory=dict)
    # Unrolled loops multiply, so the limit counts nodes as they are imported.
    counter: count[int] = field(default_factory=lambda: count(1))
    repetitions: defaultdict[str, count[int]] = field(default_factory=lambda: defaultdict(count))
    # A function's input that its caller leaves out is None.
    _values: dict[str, Value | None] = field(default_factory=dict, init=False)
    _weights: dict[str, onnx.TensorProto] = field(default_factory=dict, init=False)

    def run(
        self,
        body: Body,
        inputs: Mapping[str, Value | None],
        outputs: Sequence[str],
        passed_on: Callable[[str, Value], Value] = lambda _, value: value,
    ) -> list[Value]:
        """`passed_on` gives what later nodes see of each result."""
        self._values.update(inputs)
        if isinstance(body, onnx.GraphProto):
            self._weights = {tensor.name: tensor for tensor in body.initializer}
        nodes, needed = needed_by(body, outputs)
        for node in nodes:
            with blaming(describe(node)):
                check_node_count(next(self.counter))
                call = self._resolve(node, needed)
                with naming_free_dimensions(call.inputs):
                    for name, result in self._import(call):
                        self._values[name] = passed_on(name, result)
        return list(map(self._output, outputs))

    def _output(self, name: str) -> Value:
        if (value := self._look_up(name)) is None:
            raise InvalidValueError(f"the input {name!r} is left out; expected it, as an output")
        value.refuse_4_bits()
        return value

    def _look_up(self, name: str) -> Value | None:
        if name in self._values:
            return self._values[name]
        if name in self._weights:
            weight = self._weights[name]
            self._values[name] = (
                Value(unpacking(weight), is_4_bit=True)
                if is_4_bit(weight)
                else Value(ops.constant(array_of(weight), name=name))
            )
            return self._values[name]
        if self.parent is None:
            raise InvalidValueError(f"no input, dense initializer or earlier node defines {name!r}")
        return self.parent._look_up(name)

    def _resolve(self, node: onnx.NodeProto, needed: set[str]) -> _Call:
        inputs = [self._look_up(name) if name else None for name in node.input]
        attributes = {
            each.name: self.attributes.get(each.ref_attr_name) or _Attribute(each, self)
            for each in node.attribute
            if not each.ref_attr_name or each.ref_attr_name in self.attributes
        }
        names = [name if value else "" for name, value in zip(node.input, inputs, strict=True)]
        if names != node.input or any(each.ref_attr_name for each in node.attribute):
            written, node = node, onnx.NodeProto()
            node.CopyFrom(written)
            node.input[:] = names
            node.ClearField("attribute")
            for name, (value, _) in attributes.items():
                node.attribute.append(value)
                node.attribute[-1].name = name
        return _Call(node, attributes, inputs, needed)

    def _import(self, call: _Call) -> Iterator[tuple[str, Value]]:
        if (function := callee_of(call.proto, self.functions)) is None:
            results = self._apply_operator(call)
        else:
            check_call(call.proto, function)
            results = self._call_function(call, function, self.functions)
        for name in filter(None, call.proto.output):
            if name in results:
                result = results[name]
                if isinstance(tensor := result.held, Tensor):
                    check_constant_size(tensor)
                    # Renaming an input that passed through would compute it a second time.
                    if not any(given and given.held is tensor for given in call.inputs):
                        result = replace(result, held=rename(settled(tensor), self.prefix + name))
                yield name, result
            elif name in call.needed:
                raise UnsupportedError(f"its optional output {name!r} is not supported")

    def _apply_operator(self, call: _Call) -> dict[str, Value]:
        proto, _, inputs, _ = call
        converter = self.converters.get(operator_of(proto))
        defining = None if converter else defining_schema(proto, self.opsets)
        if converter is None and defining is None:
            raise UnsupportedError("this operator is not supported")
        schema = checked_schema(proto, self.opsets)
        _check_kinds(schema, inputs)
        if proto.op_type not in ("Cast", "DequantizeLinear"):
            for value in filter(None, inputs):
                value.refuse_4_bits()
        is_output = proto.output[0] in self.model_outputs
        operands = operands_for(proto, self.opsets[""], inputs, is_output)
        has_body = converter is not None and bool(subgraphs(proto))
        halves = [] if has_body else half_results(proto, schema, inputs)

        def run_graph(name: str, tensors: Sequence[Operand]) -> list[Operand]:
            # The last inputs and outputs of a branch or a body have the types of its node's.
            given = map(_typed, tensors, _last(len(tensors), list(map(half_of, inputs))))
            values = call.attributes[name].run(list(given))
            halves[:] = map(half_of, values)
            return [value.widened for value in values]

        if converter is None:
            function = standard_function(proto, defining, operands)
            as_given = call._replace(inputs=[None if x is None else Value(x) for x in operands])
            made = self._call_function(as_given, function, {})
            tensors = {name: value.held for name, value in made.items()}
        else:
            label = self.prefix + next(filter(None, proto.output), proto.op_type)
            repetition = next(self.repetitions[label])
            node = Node(proto, schema, self.opsets[""], operands, run_graph, label, repetition)
            converted = converter(node, *operands)
            node.refuse_unread_attributes()
            results = [converted] if isinstance(converted, Operand) else converted
            pairs = zip(proto.output, results, strict=False)
            tensors = {name: result for name, result in pairs if result is not None}
            if has_body:
                halves = _last(len(results), halves)
        is_view = proto.op_type in _RESHAPES_AND_SLICES and bool(inputs[0] and inputs[0].is_view)
        return {
            name: replace(_typed(tensors[name], half), is_view=is_view)
            for name, half in zip(proto.output, halves, strict=False)
            if name in tensors
        }

    def _call_function(
        self, call: _Call, function: onnx.FunctionProto, functions: Functions
    ) -> dict[str, Value]:
        inner = replace(
            self,
            functions=functions,
            opsets=opsets_of(function, self.opsets),
            model_outputs=(),
            parent=None,
            prefix=self.prefix + prefix_of(call.proto),
        )
        defaults = {each.name: _Attribute(each, inner) for each in function.attribute_proto}
        inner.attributes = {**defaults, **call.attributes}
        given = dict.fromkeys(function.input) | dict(zip(function.input, call.inputs, strict=False))
        wanted = wanted_outputs(call.proto, function, call.needed)
        return dict(zip(wanted, inner.run(function, given, list(wanted.values())), strict=True))


def _check_kinds(schema: Schema, inputs: _Inputs) -> None:
    for position, value in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        kinds = schema.kinds.get(formal, {"tensor"})
        kind = "sequence" if value and isinstance(value.held, Items) else "tensor"
        if value and kind not in kinds:
            raise InvalidTypeError(f"its input {formal!r} is a {kind}; expected a {min(kinds)}")
        if value is None and formal in schema.repeating:
            raise InvalidValueError(f"one of its {formal!r} is missing")


def _typed(tensor: Operand, half: Half) -> Value:
    return Value(tensor, rounds_to=half if tensor.dtype == np.float32 else None)


def _last(length: int, halves: list[Half]) -> list[Half]:
    return [*[None] * length, *halves][len(halves) :]


def _names(values: Iterable[onnx.ValueInfoProto]) -> list[str]:
    return [value.name for value in values]
