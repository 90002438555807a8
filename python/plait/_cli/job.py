"""What every command starts from: the model, the options, and values for the inputs."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import plait
from plait._accelerator.load import load_accelerator
from plait._cli import preprocess
from plait._cli.terminal import note, progress_bar
from plait._errors import InvalidValueError
from plait._onnx.reference import Arrays

_Value = TypeVar("_Value")


class Job:
    def __init__(self, arguments: Namespace) -> None:
        self._arguments = arguments
        files = _by_name("--input", arguments.input)
        self._given = {name: _read_array(path) for name, path in files.items()}
        # An input's file settles its free dimensions.
        self._shapes = {name: array.shape for name, array in self._given.items()}
        if getattr(arguments, "frame", None):
            self._shapes = {}  # Those files are not the model's inputs.
        self._shapes |= _by_name("--shape", arguments.shape)
        self.disabled: list[str] = arguments.disable
        self.accelerator = None
        if arguments.accelerator is not None:
            self.accelerator = load_accelerator("--accelerator", arguments.accelerator)
        self.schedule: str | None = None
        if arguments.schedule is not None:
            self.schedule = arguments.schedule.read_text("utf-8-sig", errors="replace")

    def graph(self) -> plait.Graph:
        return self._graph(self._arguments.outputs)

    def _graph(self, outputs: Sequence[str] | None) -> plait.Graph:
        graph = plait.load(self._arguments.model, self._shapes, outputs)
        return preprocess.apply(self._arguments, graph) if "frame" in self._arguments else graph

    def compile(self) -> plait.Module:
        """The model as the options describe it. Only this has --no-copies and --schedule."""
        with progress_bar() as bar:
            bar.add_task("Compiling", total=None)
            return self._compile(
                self._arguments.outputs, self.disabled, self._arguments.no_copies, self.schedule
            )

    def compile_up_to(self, outputs: Sequence[str]) -> plait.Module:
        return self._compile(outputs, self.disabled)

    def compile_without(self, name: str) -> plait.Module:
        return self._compile(self._arguments.outputs, [*self.disabled, name])

    def _compile(
        self,
        outputs: Sequence[str] | None,
        disable: Sequence[str],
        no_copies: bool = False,
        schedule: str | None = None,
    ) -> plait.Module:
        return plait.compile(
            self._graph(outputs),
            cpu=self._arguments.cpu,
            threads=self._arguments.threads,
            disable=disable,
            no_copies=no_copies,
            accelerator=self.accelerator,
            schedule=schedule,
        )

    def inputs(self, module: plait.Module) -> Arrays:
        if self._given or not module.inputs:
            return select_inputs(module, self._given)
        note("no --input given: using random values, with a fixed seed")
        return random_inputs(module)


def select_inputs(module: plait.Module, arrays: Arrays) -> Arrays:
    """Leaves out the inputs that a cut graph no longer has."""
    return {port.name: arrays[port.name] for port in module.inputs if port.name in arrays}


def random_inputs(module: plait.Module) -> Arrays:
    """Floats are standard normal. Integers are 0 or 1, since many are indices or masks."""
    random = np.random.default_rng(0)
    return {
        port.name: (
            random.standard_normal(port.shape)
            if port.dtype.kind == "f"
            else random.integers(2, size=port.shape)
        ).astype(port.dtype)
        for port in module.inputs
    }


def _by_name(option: str, pairs: Iterable[tuple[str, _Value]]) -> dict[str, _Value]:
    result: dict[str, _Value] = {}
    for name, value in pairs:
        if name in result:
            raise InvalidValueError(f"{option} names {name!r} twice; expected it once")
        result[name] = value
    return result


def _read_array(path: Path) -> NDArray[Any]:
    with path.open("rb") as file:
        try:
            return np.lib.format.read_array(file, allow_pickle=False)
        except ValueError as error:
            raise InvalidValueError(f"{str(path)!r} is not a whole .npy file: {error}") from None
