"""Translates a function of tensors, which changes none of them, to ONNX.

Weights are inputs like any other here, so that one translation serves all their values.
"""

import logging
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NamedTuple

import onnx
import sympy
import torch
from onnxscript import ir
from torch._dynamo.convert_frame import compile_lock
from torch.export import Dim, ExportedProgram
from torch.fx import Graph
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import _disable_current_modes

from plait._dim import Length
from plait._errors import UnsupportedError
from plait._torch.arrays import check_tensor
from plait._torch.checks import collecting, enforce
from plait._torch.guards import margin
from plait._torch.operators import OPSET, translations, with_functions
from plait._torch.spellings import Respelling

_NO_BOUND = 2**31 - 1


class Example(NamedTuple):
    """An input, which is contiguous."""

    name: str
    shape: Sequence[int]
    dtype: torch.dtype
    free_axes: Sequence[int] = ()


class Translation(NamedTuple):
    model: onnx.ModelProto
    # The input and the axis whose length each symbol is, and the most that it may be, if said.
    places: Mapping[sympy.Symbol, tuple[str, int]]
    bounds: Mapping[sympy.Symbol, int]
    # Tracing takes one way at each branch on a size. The model is right only where these hold.
    guards: Sequence[sympy.Basic]

    def sizes(self, shapes: Mapping[str, Sequence[Length]]) -> dict[sympy.Symbol, Length]:
        places = self.places.items()
        return {symbol: shapes[name][axis] for symbol, (name, axis) in places if name in shapes}

    def margins(self, shapes: Mapping[str, Sequence[Length]]) -> list[Length]:
        """The inputs' shapes suit it if none is negative."""
        sizes = self.sizes(shapes)
        guards = [*self.guards, *(symbol <= most for symbol, most in self.bounds.items())]
        known = (guard for guard in guards if guard.free_symbols <= sizes.keys())
        return list(dict.fromkeys(margin(guard, sizes) for guard in known))


class _Function(torch.nn.Module):  # type: ignore[misc]
    """After its results come the flags of its checks, whose faults it tells `report`."""

    def __init__(
        self, function: Callable[..., Sequence[Any]], report: Callable[[Iterable[str]], None]
    ) -> None:
        super().__init__()
        self._function, self._report = function, report

    def forward(self, tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
        with collecting() as flags, Respelling():
            results = self._function(*tensors)
        self._report(flags)
        return *results, *flags.values()


@contextmanager
def refusing(action: str) -> Iterator[None]:
    """PyTorch's failure becomes one line with its first cause. Its warnings are of its own code."""
    logs = [logging.getLogger(name) for name in ("torch.export", "torch.onnx", "onnxscript")]
    levels = [log.level for log in logs]
    try:
        for log in logs:
            log.setLevel(logging.ERROR)
        with (
            compile_lock,  # Tracing changes what every thread sees.
            warnings.catch_warnings(action="ignore"),
            # The caller's modes are not the model's. A compiled function's first call has one.
            _disable_current_modes(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    except (MemoryError, UnsupportedError):
        raise
    except Exception as error:  # Its exceptions have no other base.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        reason = next(iter(str(cause).strip().splitlines()), type(cause).__name__)
        if missing := re.match(r"No ONNX function found for .*?op='(.*?)'", reason):
            reason = f"it has no translation of the operator {missing[1]}"
        raise UnsupportedError(f"PyTorch cannot {action}: {reason}") from error
    finally:
        for log, level in zip(logs, levels, strict=True):
            log.setLevel(level)


def refuse_strides(graph: Graph) -> None:
    """ONNX has no strides, so these are translated as if their operand were contiguous."""
    for node in graph.nodes:
        if node.op == "call_function" and "as_strided" in str(node.target):
            source = node.args[0].meta["val"]
            if not source.is_contiguous() or source.storage_offset() != 0:
                raise UnsupportedError(f"it has {node.target} of a tensor that is not contiguous")


def refuse_effects(graph: Graph) -> None:
    """Such as printing, or raising the error of a singular matrix."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        raise UnsupportedError(f"it has {node.args[1]}, whose effect ONNX lacks")


def translate(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Example], outputs: Sequence[str]
) -> Translation:
    tensors = [torch.empty(tuple(each.shape), dtype=each.dtype) for each in inputs]
    free = [dict.fromkeys(each.free_axes, Dim.AUTO) for each in inputs]
    faults: list[str] = []
    module = _Function(function, faults.extend)
    with refusing("trace it"), torch.no_grad():
        program = torch.export.export(module, (tensors,), dynamic_shapes=(free,))
    values = (node.meta["val"] for node in program.graph.output_node().args[0][: len(outputs)])
    results = dict(zip(outputs, values, strict=True))
    for name, value in results.items():
        if isinstance(value, torch.Tensor):
            check_tensor(name, value)
    with refusing("translate it to ONNX"):
        translated = torch.onnx.export(
            program,
            opset_version=OPSET,
            custom_translation_table=translations(),
            optimize=False,
            verbose=False,
        )
    refuse_strides(translated.exported_program.graph)
    graph = translated.model.graph
    enforce(graph, {fault: graph.outputs.pop(len(outputs)) for fault in faults})
    _name_ports(translated.model, [each.name for each in inputs], results)
    return _with_sizes(with_functions(translated.model_proto), program, inputs)


def _name_ports(model: ir.Model, inputs: Sequence[str], results: Mapping[str, Any]) -> None:
    """An output may be an input, or another output, so each gets a value of its own."""
    graph = model.graph
    for value, name in zip(graph.inputs, inputs, strict=True):
        value.name = name
    for index, (value, name) in enumerate(zip(graph.outputs, results, strict=True)):
        dtype = value.dtype
        if isinstance(results[name], torch.Tensor):
            dtype = ir.tensor(torch.empty(0, dtype=results[name].dtype)).dtype
        own = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
        # Some of PyTorch's decompositions leave out their last cast.
        operator, attributes = ("Identity", {}) if dtype == value.dtype else ("Cast", {"to": dtype})
        graph.append(ir.node(operator, [value], attributes, outputs=[own]))
        graph.outputs[index] = own
    ir.passes.common.NameFixPass()(model)


def _with_sizes(
    model: onnx.ModelProto, program: ExportedProgram, inputs: Sequence[Example]
) -> Translation:
    """Names each free dimension for the first place that has it, as those of any model are."""
    values = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    given = [values[name] for name in program.graph_signature.user_inputs]
    places: dict[sympy.Symbol, tuple[str, int]] = {}
    guards: list[sympy.Basic] = []
    for example, value, port in zip(inputs, given, model.graph.input, strict=True):
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            length = sympy.sympify(value.shape[axis])
            if length.is_Integer:
                dim.dim_value = int(length)
                continue
            if not length.is_Symbol:
                guards.append(sympy.Eq(own := sympy.Dummy(integer=True), length))
                length = own
            dim.dim_param = _name_of(places.setdefault(length, (example.name, axis)))
    names = {str(symbol): _name_of(place) for symbol, place in places.items()}
    for dim in (x for port in model.graph.output for x in port.type.tensor_type.shape.dim):
        if dim.dim_param:
            dim.dim_param = names.get(dim.dim_param, "?")
    del model.graph.value_info[:]
    if not places:
        return Translation(model, {}, {}, [])
    bounds, traced = _conditions(given[0].fake_mode.shape_env, places.keys())
    return Translation(model, places, bounds, [*guards, *traced])


def _name_of(place: tuple[str, int]) -> str:
    return "{}[{}]".format(*place)


def _conditions(
    environment: ShapeEnv, symbols: Set[sympy.Symbol]
) -> tuple[dict[sympy.Symbol, int], list[sympy.Basic]]:
    """The bounds and the guards that tracing left on these symbols."""
    asserted = (x for each in environment.deferred_runtime_asserts.values() for x in each)
    guards = [environment.replace(guard.expr) for guard in (*environment.guards, *asserted)]
    spans = {x: span for x, span in environment.var_to_range.items() if x in symbols}
    # As in PyTorch, what was traced at 2 or more is taken to hold for 0 and 1.
    guards += [symbol >= span.lower for symbol, span in spans.items() if span.lower > 2]
    bounds = {symbol: int(span.upper) for symbol, span in spans.items() if span.upper < _NO_BOUND}
    return bounds, [x for x in dict.fromkeys(guards) if set() < x.free_symbols <= symbols]
