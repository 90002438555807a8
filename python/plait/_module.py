"""Compiling a graph, and running the result."""

from __future__ import annotations

import os
from collections.abc import Iterable, KeysView, Mapping, Sequence
from itertools import starmap
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import numpy.typing as npt

from plait import _arguments as check
from plait import _core, _vulkan
from plait._accelerator.load import AcceleratorLike
from plait._errors import InvalidTypeError, InvalidValueError, UnsupportedError
from plait._graph import Graph
from plait._load import is_tflite
from plait._options import as_graph, make_options

if TYPE_CHECKING:
    import onnx


class Port(NamedTuple):
    """An input or an output of a module. A free dimension is its name, and makes `nbytes` None."""

    name: str
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]
    nbytes: Any


class Binding:
    """A module on its caller's buffers, from `Module.bind`. It keeps them alive and in place."""

    def __init__(self, bound: _core.Binding) -> None:
        self._run = bound.run
        self._reset = bound.reset

    def run(self) -> None:
        """Computes the bound outputs from what the bound inputs hold now.

        The model's state carries on from the last run that succeeded. It releases the GIL, and
        allocates nothing after a thread's first run.
        """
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


class Module:
    """A compiled graph, from `plait.compile`. Several threads may call one at the same time.

    An input is anything with the buffer protocol or DLPack, of exactly the expected shape and
    dtype. It is not copied if it is contiguous, aligned and in native byte order, and is never
    written unless it was donated.

    Each call returns fresh NumPy arrays, with two exceptions. An output that is only a reshape or
    a contiguous slice of an input is a view of it, and one that takes a donated input's place
    shares its memory.
    """

    __module__ = "plait"
    _state: tuple[Port, ...] = ()

    def __init__(self, compiled: _core.Module) -> None:
        if not isinstance(compiled, _core.Module):
            raise InvalidTypeError("a Module comes from plait.compile")
        self._compiled = compiled
        self._run = compiled.run
        self._describe(starmap(Port, compiled.inputs()), starmap(Port, compiled.outputs()))
        self._state = tuple(starmap(Port, compiled.state()))

    def _describe(self, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
        self._inputs, self._outputs = tuple(inputs), tuple(outputs)
        self._input_names = dict.fromkeys(port.name for port in self._inputs).keys()
        self._output_names = dict.fromkeys(port.name for port in self._outputs).keys()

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
        """The model's hidden variables. A call starts them afresh, and a binding carries them."""
        return self._state

    @property
    def threads(self) -> int:
        """How many threads share the work of one call."""
        return self._compiled.threads()

    @property
    def report(self) -> dict[str, Any]:
        """What the program does: its kernels, remaining copies, memory and multiply-accumulates.

        The names of kernels may change between versions.
        """
        return self._compiled.report()

    @property
    def schedule(self) -> str:
        """The steps of each loop nest, as text to edit and pass to `compile` as `schedule`."""
        return self._compiled.schedule()

    def source(self, stage: str) -> str:
        """The program as "graph", "tir", "llvm", "asm" or "c". The text may change."""
        return self._compiled.source(check.text("source", "stage", stage))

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

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Binding:
        """Checks a buffer for each input and output, and returns an object whose `run()` uses them.

        Nothing is converted: each must be C-contiguous, aligned for its dtype and in native byte
        order. An output or a donated input must be writable and overlap no other buffer, except
        that an output may be exactly where a plain call would leave it in an input. If it is bound
        elsewhere, each run copies it there.
        """
        sources = in_order("bind", "inputs", inputs, self._input_names)
        destinations = in_order("bind", "outputs", outputs, self._output_names)
        return Binding(_core.Binding(self._compiled, sources, destinations))

    def __repr__(self) -> str:
        return f"Module(inputs={list(self._input_names)}, outputs={list(self._output_names)})"


def passes() -> tuple[str, ...]:
    """The optimizing passes that `compile` can `disable`, in order. They vary between versions."""
    return tuple(_core.pass_names())


def compile(
    model: Graph | str | os.PathLike[str] | onnx.ModelProto,
    target: str = "llvm",
    *,
    cpu: str = "native",
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    disable: str | Iterable[str] = (),
    donate: str | Iterable[str] = (),
    no_copies: bool = False,
    accelerator: AcceleratorLike | None = None,
    schedule: str | None = None,
) -> Module:
    """Compiles a `Graph`, or anything that `plait.load` takes, to run in this process.

    Args:
        model: What to compile.
        target: "llvm", or "c" to build the C that `emit` writes, with `$CC` or `cc`. "vulkan"
            builds and loads the stub, whose CPU stages have one thread.
        cpu: "native", "generic", or one of LLVM's names, such as "x86-64-v3".
        threads: How many share the work of a call; by default, one for each available CPU. The
            results do not depend on it.
        shapes: The shapes of a model file's inputs, by name, where it leaves dimensions free.
            An ONNX model that still has some is compiled at the first call with each shape.
        disable: Passes to leave out, from `plait.passes()`.
        donate: The inputs that a run may overwrite, by name. A call refuses an array for one that
            is read-only, would have to be copied, or overlaps another input.
        no_copies: Whether a copy that remains raises `plait.CopyError`.
        accelerator: Whose functions to call: "cmsis-nn", "gemmini", the path of a description, or
            a `plait.accelerator.Accelerator`.
        schedule: Steps to take the place of the automatic ones, in the form of `Module.schedule`.
    """
    op = "compile"
    generator = "llvm" if target == "vulkan" else None
    options = make_options(
        op, target, cpu, threads, disable, donate, no_copies, accelerator, schedule, generator
    )
    if options.runtime == "vulkan":
        options.include_dirs = [os.fspath(folder) for folder in _vulkan.prepare()]
    elif options.runtime:
        raise UnsupportedError(
            f"{op}: received the target {target!r}, expected 'llvm', 'c' or 'vulkan'; "
            "plait.emit writes its stub, to build for the device"
        )

    def build(graph: Graph) -> Module:
        return Module(_core.Module(graph._node, options))

    if isinstance(model, Graph) or is_tflite(model):
        return build(as_graph(op, model, shapes))
    from plait._specializing import compile_onnx  # Importing onnx is slow.

    return compile_onnx(model, shapes, build)
