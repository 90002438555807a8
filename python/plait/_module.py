"""A compiled graph: running it, and keeping it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, KeysView, Mapping
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, NoReturn

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._dtypes import BFLOAT16, viewing_bfloat16
from plait._errors import Error, InvalidTypeError, InvalidValueError
from plait._files import replacing
from plait._notebook import module_summary
from plait._options import Recipe
from plait._saved.write import Origin, write_module


# Users' pickles may hold this class's module and name.
@dataclass(frozen=True, slots=True)
class Port:
    """An input or an output of a module. A free dimension is its name, and makes `nbytes` None."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    nbytes: Any


class Binding:
    """A module on its caller's buffers, from `Module.bind`. It keeps them alive."""

    def __init__(self, bound: _core.Binding, buffers: Iterable[tuple[str, Any]]) -> None:
        # DLPack cannot pin memory, and PyTorch frees a tensor's when it moves it.
        self._movable = [
            (name, buffer.data_ptr, buffer.data_ptr())
            for name, buffer in buffers
            if hasattr(buffer, "data_ptr")
        ]
        self._run = bound.run
        self._reset = bound.reset

    def run(self) -> None:
        """Computes the bound outputs from what the bound inputs hold now.

        The model's state carries on from the last run that succeeded. It releases the GIL, and
        allocates nothing after a thread's first run.
        """
        for name, address, bound_address in self._movable:
            if address() != bound_address:
                raise InvalidValueError(
                    f"run: the tensor for {name!r} has moved, as after resize_ or share_memory_; "
                    "expected it where it was bound, so bind it again"
                )
        self._run()

    def reset(self) -> None:
        """Returns the model's hidden state to the initial one."""
        self._reset()


def in_order(op: str, what: str, arrays: object, names: KeysView[str]) -> tuple[object, ...]:
    """The values of a dict that must have exactly the keys `names`."""
    if not isinstance(arrays, dict | Mapping):
        check.refuse_type(op, what, arrays, "a dict from name to array")
    if arrays.keys() != names:
        missing = [f"{name!r} is missing" for name in names if name not in arrays]
        unknown = [f"{name!r} is unknown" for name in arrays if name not in names]
        raise InvalidValueError(
            f"{op}: received {what} {list(arrays)}, expected {list(names)}: "
            f"{', '.join(missing + unknown)}"
        )
    return tuple([arrays[name] for name in names])


def _viewed(arrays: tuple[object, ...]) -> tuple[object, ...]:
    return tuple(map(viewing_bfloat16, arrays))


class _Runnable:
    """The two ways to pass inputs."""

    _run: Callable[[tuple[object, ...]], Any]

    def _describe(self, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)
        self._input_names = dict.fromkeys(port.name for port in self._inputs).keys()
        self._output_names = dict.fromkeys(port.name for port in self._outputs).keys()
        # Other modules' calls are spared a look at each array.
        self._takes_bfloat16 = any(port.dtype == BFLOAT16 for port in self._inputs)

    def __call__(self, /, *arrays: Any, **named: Any) -> Any:
        """Runs on one array for each input. Returns the output, or a tuple if there are several."""
        if named:
            raise InvalidTypeError(
                f"received keyword arguments {list(named)}, expected the inputs in order; "
                "Module.run takes them by name"
            )
        if len(arrays) != len(self._inputs):
            raise InvalidTypeError(
                f"received {len(arrays)} inputs, expected {len(self._inputs)}: "
                f"{list(self._input_names)}"
            )
        results = self._run(arrays)
        return results[0] if len(results) == 1 else results

    def run(self, inputs: Mapping[str, Any]) -> dict[str, npt.NDArray[Any]]:
        """Runs on a dict of inputs by name. Returns the outputs by name, in the graph's order."""
        results = self._run(in_order("run", "inputs", inputs, self._input_names))
        return dict(zip(self._output_names, results, strict=True))


class Carried:
    """The state of one stream, and the program that it is laid out for."""

    def __init__(self) -> None:
        self._program: _core.Module | None = None
        self._variables: _core.Variables | None = None

    def for_program(self, program: _core.Module) -> _core.Variables:
        if self._variables is None:
            self._variables = _core.Variables(program)
        elif program is not self._program:
            self._variables.move_to(program)
        self._program = program
        return self._variables

    def reset(self) -> None:
        if self._variables is not None:
            self._variables.reset()


class Stream(_Runnable):
    """A module with a state of its own, from `Module.stream`. Calls from threads take turns."""

    def __init__(self, module: Module) -> None:
        self._describe(module.inputs, module.outputs)
        self._carried = carried = Carried()
        self._turn = turn = Lock()

        def run(arrays: tuple[object, ...]) -> Any:
            with turn:
                return module._run_on(carried, arrays)

        self._run = run

    def __reduce__(self) -> NoReturn:
        raise InvalidTypeError("a stream cannot be copied or pickled; Module.stream makes another")

    def reset(self) -> None:
        """Returns the state to the initial one."""
        with self._turn:
            self._carried.reset()


class Module(_Runnable):
    """A compiled graph, from `plait.compile`. Several threads may call one at the same time.

    An input is anything with the buffer protocol or DLPack, of exactly the expected dtype and
    fixed extents. It is not copied if it is contiguous, aligned and in native byte order, and is
    never written unless it was donated.

    Each call returns fresh NumPy arrays, with two exceptions. An output that is only a reshape or
    a contiguous slice of an input is a view of it, and one that takes a donated input's place
    shares its memory.
    """

    __module__ = "plait"
    _state: tuple[Port, ...] = ()

    def __init__(self, compiled: _core.Module, origin: Any = None, /) -> None:
        if not isinstance(compiled, _core.Module):
            raise InvalidTypeError("a Module comes from plait.compile or plait.load_module")
        self._origin: Origin = origin
        self._program = compiled
        self._run = compiled.run
        self._describe(starmap(Port, compiled.inputs()), starmap(Port, compiled.outputs()))
        if self._takes_bfloat16:
            self._run = lambda arrays: compiled.run(_viewed(arrays))
        # The rest only carry the lengths of these.
        self._state = tuple(Port(*port) for port in compiled.state() if not port[0].startswith("#"))

    @property
    def _compiled(self) -> _core.Module:
        return self._program

    def _run_on(self, carried: Carried, arrays: tuple[object, ...]) -> Any:
        arrays = _viewed(arrays) if self._takes_bfloat16 else arrays
        return self._compiled.run_on(carried.for_program(self._compiled), arrays)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The `name`, `shape`, `dtype` and `nbytes` of each input, in the order of a call."""
        return self._inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The `name`, `shape`, `dtype` and `nbytes` of each output."""
        return self._outputs

    @property
    def state(self) -> tuple[Port, ...]:
        """The model's hidden variables. A call starts them afresh; a stream carries them on."""
        return self._state

    @property
    def threads(self) -> int:
        """How many threads share the work of one call."""
        return self._compiled.threads()

    @property
    def report(self) -> dict[str, Any]:
        """What the program does: its kernels, remaining copies, memory and multiply-accumulates.

        `packed_bytes` counts operands that are stored in another layout to make a product faster.
        They are not among the copies. The names of kernels may change between versions.
        """
        bounds = self._compiled.bounds()
        return self._compiled.report() | ({"bounds": bounds} if bounds else {})

    @property
    def schedule(self) -> str:
        """The steps of each kernel and loop nest, to edit and pass to `compile` as `schedule`."""
        return self._compiled.schedule()

    def source(self, stage: str) -> str:
        """The program as "graph", "tir", "llvm", "asm" or "c". The text may change."""
        return self._compiled.source(check.text("source", "stage", stage))

    def stream(self) -> Stream:
        """An object that is called like the module, and carries its state from call to call."""
        return Stream(self)

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Binding:
        """Checks a buffer for each input and output, and returns an object whose `run()` uses them.

        Nothing is converted: each must be C-contiguous, aligned for its dtype and in native byte
        order. An output or a donated input must be writable and overlap no other buffer, except
        that an output may be exactly where a plain call would leave it in an input. If it is bound
        elsewhere, each run copies it there.
        """
        sources = in_order("bind", "inputs", inputs, self._input_names)
        destinations = in_order("bind", "outputs", outputs, self._output_names)
        bound = _core.Binding(self._compiled, _viewed(sources), _viewed(destinations))
        return Binding(bound, [*inputs.items(), *outputs.items()])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph, the options, the code and the weights, for `plait.load_module`.

        If this fails or is killed, a file that was at `path` stays whole.
        """
        with replacing(Path(check.path("save", path))) as file:
            self._write(file)

    def _write(self, file: BinaryIO) -> None:
        if isinstance(self._origin, Recipe):
            write_module(*self._origin, self._compiled, file)
        else:
            # With its checksums, which may not all have been checked.
            file.writelines(self._origin)

    def __repr__(self) -> str:
        return f"Module(inputs={list(self._input_names)}, outputs={list(self._output_names)})"

    def _repr_html_(self) -> str:
        roles = {"input": self.inputs, "output": self.outputs, "state": self.state}
        ports = {role: {port.name: port for port in each} for role, each in roles.items()}
        try:
            return module_summary(ports, self.report)
        except Error:
            return module_summary(ports, None)
