"""What every command starts from: the model, the options, and values for the inputs."""

from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from plait import _core
from plait._accelerator.load import load_accelerator
from plait._cli import preprocess
from plait._cli.inputs import InputFiles, fit_shape
from plait._cli.terminal import note, progress_bar
from plait._comparison import Arrays
from plait._compile import compile
from plait._dtypes import is_float
from plait._errors import InvalidValueError
from plait._graph import Graph
from plait._importing import asking_for_shapes, blaming_file
from plait._incremental import incremental
from plait._integer_io import Steps
from plait._load import open_model, use_integer_io, with_state_shapes
from plait._module import Module, Port
from plait._state import checked_state, hiding_state, paired

_Value = TypeVar("_Value")


class Job:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        self._files = InputFiles(arguments.input)
        self._shapes = _by_name("--shape", arguments.shape)
        self.bounds = _by_name("--bound", arguments.bound)
        self._state = checked_state("--state", _by_name("--state", arguments.state))
        # The names that the files may have arrays for, once the model has been read.
        self._input_names: list[str] = []
        # The tensors that --integer-io has made integers, likewise.
        self.steps: dict[str, Steps] = {}
        self.disabled: list[str] = arguments.disable
        self.accelerator = None
        if arguments.accelerator is not None:
            self.accelerator = load_accelerator("--accelerator", arguments.accelerator)
        self.schedule: str | None = None
        if arguments.schedule is not None:
            self.schedule = arguments.schedule.read_text("utf-8-sig", errors="replace")

    def graph(self) -> Graph:
        return self._graph(self._arguments.outputs)

    def _graph(self, outputs: Sequence[str] | None, pinned: Sequence[str] = ()) -> Graph:
        model = open_model(self._arguments.model, self._arguments.signature)
        shapes = self._shapes
        # With these options, the files are not the model's own inputs.
        steps = self._arguments.incremental
        if self._files and not (steps or getattr(self._arguments, "frame", None)):
            declared = model.declared_shapes()
            hidden = paired(declared, self._state)
            self._input_names = [name for name in declared if name not in hidden]
            shapes = {
                name: self._settled(stored.read().shape, declared.get(name))
                for name, stored in self._files.by_input(self._input_names).items()
            } | shapes
        with blaming_file(self._arguments.model), asking_for_shapes():
            if self._arguments.integer_io:
                self.steps = use_integer_io(model, self._arguments.outputs, self._state).steps()
            graph = model.graph(with_state_shapes(model, shapes, self._state), outputs, pinned)
        graph = hiding_state(graph, self._state)
        graph = preprocess.apply(self._arguments, graph) if "frame" in self._arguments else graph
        return incremental(graph, *steps) if steps else graph

    def _settled(
        self, stored: tuple[int, ...], declared: Sequence[int | str] | None
    ) -> tuple[int | str, ...]:
        """An input's file fixes its free dimensions, except those that were given a bound."""
        shape = fit_shape(stored, declared)
        if declared is None or len(declared) != len(shape):
            return shape
        return tuple(x if x in self.bounds else y for x, y in zip(declared, shape, strict=True))

    def compile(self) -> Module:
        """The model as the options describe it. Only this has --no-copies and --schedule."""
        with progress_bar() as bar:
            bar.add_task("Compiling", total=None)
            return self._compile(
                self.graph(), self.bounds, self.disabled, self._arguments.no_copies, self.schedule
            )

    def compile_up_to(self, outputs: Sequence[str], pinned: Sequence[str] = ()) -> Module:
        """A tensor that is `pinned` is an output, and its readers get an input instead."""
        graph = self._graph(outputs, pinned)
        left = {name for name, _, _ in _core.sizes_in(graph._node)}
        bounds = {name: most for name, most in self.bounds.items() if name in left}
        return self._compile(graph, bounds, self.disabled)

    def compile_without(self, name: str) -> Module:
        return self._compile(self.graph(), self.bounds, [*self.disabled, name])

    def _compile(
        self,
        graph: Graph,
        bounds: Mapping[str, int],
        disable: Sequence[str],
        no_copies: bool = False,
        schedule: str | None = None,
    ) -> Module:
        return compile(
            graph,
            cpu=self._arguments.cpu,
            threads=self._arguments.threads,
            bounds=bounds,
            seed=self._arguments.seed,
            disable=disable,
            no_copies=no_copies,
            accelerator=self.accelerator,
            schedule=schedule,
        )

    def inputs(self, module: Module) -> Arrays:
        if self._files or not module.inputs:
            names = self._input_names or [port.name for port in module.inputs]
            return self._files.arrays(names, module.inputs)
        arrays = random_inputs(module)
        note("no --input given: using random values, with a fixed seed")
        return arrays


def select_inputs(module: Module, arrays: Arrays) -> Arrays:
    """Leaves out the inputs that a cut graph no longer has."""
    return {port.name: arrays[port.name] for port in module.inputs if port.name in arrays}


def random_inputs(module: Module) -> Arrays:
    """Floats are standard normal. Wide integers are 0 or 1, since many are indices or masks."""
    random = np.random.default_rng(0)

    def values(port: Port) -> NDArray[Any]:
        if port.nbytes is None:
            raise InvalidValueError(
                f"input {port.name!r} has shape {port.shape}, which is free: give an array for it, "
                "or its shape with --shape NAME=AxBxC"
            )
        if is_float(port.dtype):
            return random.standard_normal(port.shape)
        # Narrow ones are pixels or quantized values, and are cast from their whole range.
        is_narrow = port.dtype.kind != "b" and port.dtype.itemsize <= 2
        return random.integers(256**port.dtype.itemsize if is_narrow else 2, size=port.shape)

    return {port.name: values(port).astype(port.dtype) for port in module.inputs}


def _by_name(flag: str, pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    values: dict[str, _Value] = {}
    for name, value in pairs:
        if name in values:
            raise InvalidValueError(f"{flag} names {name!r} twice; expected it once")
        values[name] = value
    return values
