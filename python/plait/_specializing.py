"""A module whose inputs have free dimensions, and is compiled for each shape that it meets."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from plait import _core
from plait._errors import InvalidValueError
from plait._importing import Shapes, blaming_file, check_input_shape, checked_shapes
from plait._module import Binding, Module, Port, in_order
from plait._onnx.importer import check_operators, import_model
from plait._onnx.model import dtype_of, read_model
from plait._onnx.ports import declared_input, shape_of, true_inputs
from plait._options import Recipe, Settings

if TYPE_CHECKING:
    import onnx

CACHED_SHAPES = 16
_ANY_RANK = ("...",)
_Build = Callable[[_core.Graph], Module]


def _port(name: str, shape: Sequence[int | str] | None, dtype: Any) -> Port:
    shape = _ANY_RANK if shape is None else tuple(shape)
    extents = [extent for extent in shape if isinstance(extent, int)]
    is_fixed = len(extents) == len(shape) and dtype is not None
    return Port(name, shape, dtype, math.prod(extents) * dtype.itemsize if is_fixed else None)


def _output_port(value: onnx.ValueInfoProto) -> Port:
    element = value.type.tensor_type.elem_type
    dtype = dtype_of(element, f"output {value.name!r}") if element else None
    return _port(value.name, shape_of(value), dtype)


def _shape_of(array: Any) -> tuple[int, ...]:
    is_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "shape")
    return tuple(np.shape(np.from_dlpack(array) if is_only_dlpack else array))


class SpecializingModule(Module):
    """Its report, sources and schedule are those of the shapes that it was last given."""

    def __init__(
        self, model: onnx.ModelProto, given: Shapes, settings: Settings, build: _Build
    ) -> None:
        check_operators(model)
        inputs = true_inputs(model.graph)
        ports = []
        for name, shape, dtype in map(declared_input, inputs.values()):
            if name in given and shape is not None:
                check_input_shape(name, given[name], shape)
            ports.append(_port(name, given.get(name, shape), dtype))

        # It does not refer to `self`, so that dropping the module frees its programs at once.
        @lru_cache(CACHED_SHAPES)
        def specialize(*extents: tuple[int, ...]) -> Module:
            for port, actual in zip(ports, extents, strict=True):
                if port.shape != _ANY_RANK:
                    check_input_shape(port.name, actual, port.shape)
            return build(import_model(model, dict(zip(inputs, extents, strict=True)), None)._node)

        self._origin = Recipe(model, given, settings)
        self._specialize = specialize
        self._latest: Module | None = None
        self._describe(ports, map(_output_port, model.graph.output))

    def _module_for(self, arrays: Sequence[object]) -> Module:
        module = self._latest = self._specialize(*map(_shape_of, arrays))
        return module

    @property
    def _compiled(self) -> _core.Module:  # type: ignore[override]
        if self._latest is None:
            raise InvalidValueError(
                "the module has free dimensions, and so no program until its first call; "
                "`shapes` fixes them when compiling"
            )
        return self._latest._compiled

    def _run(self, arrays: tuple[object, ...], /) -> Any:
        return self._module_for(arrays)._run(arrays)

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Binding:
        arrays = in_order("bind", "inputs", inputs, self._input_names)
        return self._module_for(arrays).bind(inputs, outputs)


def compile_onnx(
    source: object, shapes: Shapes | None, settings: Settings, build: _Build
) -> Module:
    model = read_model(source)
    with blaming_file(source):
        inputs = true_inputs(model.graph)
        given = checked_shapes(shapes, list(inputs))
        if any(declared_input(inputs[name]).is_free for name in inputs if name not in given):
            own = copy.deepcopy(model) if model is source else model
            return SpecializingModule(own, given, settings, build)
        graph = import_model(model, given, None)
    del model  # It holds the weights once more.
    return build(graph._node)
