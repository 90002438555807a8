"""A module whose inputs have free dimensions, and is compiled for each shape that it meets."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import starmap
from threading import Lock
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from plait import _core
from plait._errors import InvalidValueError
from plait._importing import Shapes, blaming_file, check_input_shape, checked_shapes
from plait._load import open_onnx
from plait._module import Binding, Module, Port, in_order
from plait._options import Recipe, Settings

if TYPE_CHECKING:
    from plait._onnx.source import OnnxModel

CACHED_SHAPES = 16
_ANY_RANK = ("...",)
_Build = Callable[[_core.Graph], Module]


def _port(name: str, shape: Sequence[int | str] | None, dtype: Any) -> Port:
    shape = _ANY_RANK if shape is None else tuple(shape)
    extents = [extent for extent in shape if isinstance(extent, int)]
    is_fixed = len(extents) == len(shape) and dtype is not None
    return Port(name, shape, dtype, math.prod(extents) * dtype.itemsize if is_fixed else None)


def _shape_of(array: Any) -> tuple[int, ...]:
    is_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "shape")
    return tuple(np.shape(np.from_dlpack(array) if is_only_dlpack else array))


class SpecializingModule(Module):
    """Its report, sources and schedule are those of the shapes that it was last given."""

    def __init__(self, model: OnnxModel, given: Shapes, settings: Settings, build: _Build) -> None:
        model.keep()
        ports = []
        for name, shape, dtype in model.inputs():
            if name in given and shape is not None:
                check_input_shape(name, given[name], shape)
            ports.append(_port(name, given.get(name, shape), dtype))

        programs: WeakValueDictionary[object, Module] = WeakValueDictionary()
        # A forked child would inherit a lock that is held, so each process has its own.
        turns: dict[int, Lock] = {}

        # It does not refer to `self`, so that dropping the module frees its programs at once.
        @lru_cache(CACHED_SHAPES)
        def specialize(*extents: tuple[int, ...]) -> Module:
            for port, actual in zip(ports, extents, strict=True):
                if port.shape != _ANY_RANK:
                    check_input_shape(port.name, actual, port.shape)
            shapes = {port.name: actual for port, actual in zip(ports, extents, strict=True)}
            # Calls that miss the cache take turns, and the later finds what the earlier compiled.
            with turns.setdefault(os.getpid(), Lock()):
                if (module := programs.get(extents)) is None:
                    module = programs[extents] = build(model.graph(shapes, None)._node)
                    _core.release_freed_memory()
            return module

        self._origin = Recipe(model, given, settings)
        self._specialize = specialize
        self._latest: Module | None = None
        self._describe(ports, starmap(_port, model.outputs()))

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
    model = open_onnx(source)
    with blaming_file(source):
        given = checked_shapes(shapes, list(model.declared_shapes()))
        if any(port.is_free for port in model.inputs() if port.name not in given):
            return SpecializingModule(model, given, settings, build)
        graph = model.graph(given, None)
    del model  # It holds the weights once more.
    _core.release_freed_memory()
    return build(graph._node)
