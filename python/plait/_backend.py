"""Runs a model for ONNX's test runner, which gives no shapes until it gives the inputs."""

import copy
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import onnx
import onnx.backend.base
from numpy.typing import NDArray

from plait import _ops as ops
from plait._compile import compile
from plait._errors import InvalidTypeError, UnsupportedError
from plait._free.module import CACHED_PROGRAMS
from plait._module import Module, in_order
from plait._onnx.importer import check_operators, import_model
from plait._onnx.model import read_model
from plait._onnx.node import NotConstantError
from plait._onnx.ports import declared_input, true_inputs

_Shapes = tuple[tuple[int, ...], ...]


class _Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        check_operators(model)
        ports = {name: declared_input(value) for name, value in true_inputs(model.graph).items()}

        @lru_cache(CACHED_PROGRAMS)
        def specialize(extents: _Shapes, values: tuple[tuple[str, bytes], ...]) -> Module:
            shapes = dict(zip(ports, extents, strict=True))
            known = {
                name: ops.constant(
                    np.frombuffer(data, ports[name].dtype).reshape(shapes[name]), name=name
                )
                for name, data in values
            }
            return compile(import_model(model, shapes, None, known), **options)

        self._ports = ports
        self._specialize = specialize
        self._deciding: frozenset[str] = frozenset()
        self._output_names = [value.name for value in model.graph.output]
        self._results = onnx.backend.base.namedtupledict("Outputs", self._output_names)

    def run(self, inputs: Any, **_options: Any) -> tuple[Any, ...]:
        """Takes one array, a list in order, or a dict. The outputs can be indexed by name too."""
        arrays = self._arrays(inputs)
        shapes = tuple(array.shape for array in arrays.values())
        while True:
            deciding = self._deciding
            values = tuple((name, arrays[name].tobytes()) for name in sorted(deciding))
            try:
                module = self._specialize(shapes, values)
            except NotConstantError as error:
                if error.inputs <= deciding or not error.inputs <= arrays.keys():
                    raise
                self._deciding = deciding | error.inputs
            else:
                results = module.run(arrays)
                return self._results(*(results[name] for name in self._output_names))

    def _arrays(self, inputs: Any) -> dict[str, NDArray[Any]]:
        if isinstance(inputs, Mapping):
            given: Sequence[Any] = in_order("run", "inputs", inputs, self._ports.keys())
        else:
            given = inputs if isinstance(inputs, list | tuple) else [inputs]
        if len(given) != len(self._ports):
            raise InvalidTypeError(
                f"received {len(given)} inputs, expected {len(self._ports)}: {list(self._ports)}"
            )
        arrays = {}
        for (name, _, dtype), value in zip(self._ports.values(), given, strict=True):
            is_proto = isinstance(value, onnx.TensorProto)
            arrays[name] = onnx.numpy_helper.to_array(value) if is_proto else np.asarray(value)
            if arrays[name].dtype != dtype:
                raise InvalidTypeError(
                    f"input {name!r}: received {arrays[name].dtype}, expected {dtype}"
                )
        return arrays


def supports_device(device: str) -> bool:
    """Whether `device`, as ONNX names it, is the CPU: Plait runs on no other."""
    return device.partition(":")[0] == "CPU"


def prepare(
    model: onnx.ModelProto, device: str = "CPU", **options: Any
) -> onnx.backend.base.BackendRep:
    """An object whose `run(inputs)` gives the outputs. `options` are those of `plait.compile`."""
    if not supports_device(device):
        raise UnsupportedError(f"received the device {device!r}, expected 'CPU'")
    # ONNX's runner passes its tolerances on.
    kept = {name: value for name, value in options.items() if name not in ("rtol", "atol")}
    return _Prepared(read_model(copy.deepcopy(model)), kept)


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any
) -> tuple[Any, ...]:
    """Prepares the model, and runs it once."""
    return prepare(model, device, **options).run(inputs)
