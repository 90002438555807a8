"""A module that picks its bounds at the first call, and compiles again if a call passes one."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from threading import Lock
from typing import Any, BinaryIO, TypeAlias, TypeVar

import numpy as np

from plait import _core
from plait._errors import (
    BoundError,
    Error,
    InternalError,
    InvalidValueError,
    OutOfMemoryError,
    SizeError,
)
from plait._free.bounds import Bounds, kinds_of
from plait._free.sources import ANY_RANK, GraphSource, OnnxSource
from plait._importing import Shapes, check_input_shape
from plait._module import Binding, Carried, Module, in_order
from plait._options import MAX_BOUND, Recipe, Settings
from plait._saved.container import Container
from plait._saved.write import write_module

CACHED_PROGRAMS = 16

# Without bounds, it takes those of the settings.
Build: TypeAlias = Callable[[_core.Graph, Mapping[str, _core.Bound] | None], Module]
# The dimensions that a program has fixed, and the shapes of the inputs of unknown rank.
_Key: TypeAlias = tuple[tuple[str, Any], ...]
_Result = TypeVar("_Result")

_log = logging.getLogger("plait")


def _shape_of(array: Any) -> tuple[int, ...]:
    is_only_dlpack = hasattr(array, "__dlpack__") and not hasattr(array, "shape")
    return tuple(np.shape(np.from_dlpack(array) if is_only_dlpack else array))


class FreeModule(Module):
    """Its report, sources and schedule are those of the program that it last used."""

    def __init__(self, source: GraphSource | OnnxSource, settings: Settings, build: Build) -> None:
        self._source, self._settings, self._build = source, settings, build
        inputs, outputs, state = source.ports()
        self._describe(inputs, outputs)
        self._state = tuple(state)
        in_state = {x for port in state for x in port.shape if isinstance(x, str)}
        self._bounds = Bounds(settings.bounds, kinds_of([*inputs, *state]), in_state)
        # The dimensions that cannot stay free, each with the reason.
        self._specialized: dict[str, str] = {}
        # Those that are fixed only for the calls that the free program refuses.
        self._exceptions: dict[str, str] = {}
        self._has_any_rank = any(port.shape == ANY_RANK for port in inputs)
        self._programs: dict[_Key, Module] = {}
        self._latest: Module | None = None
        # A forked child would inherit a lock that is held, so each process has its own.
        self._turns: dict[int, Lock] = {}

    def prepared(self) -> FreeModule:
        """Compiles now, if no call has anything to add to what is known."""
        dimensions = {x for port in self._inputs for x in port.shape if isinstance(x, str)}
        if not self._has_any_rank and dimensions <= self._bounds.limits.keys():
            self._latest = self._compile(())
        elif not self._has_any_rank and self._bounds.limits.keys() - self._bounds.kinds.keys():
            # Only the graph can tell a size that it computes from a mistake.
            try:
                graph = self._source.graph(self._shapes({}))
            except Error:
                return self  # The first call specializes it, or raises this again.
            self._check_limits(graph)
        return self

    def restore(self, saved: Container, program: Module | None) -> FreeModule:
        """Goes on from what `_write` saved."""
        about = saved.about["free"]
        for name in ("first", "largest", "chosen"):
            getattr(self._bounds, name).update(about[name])
        self._specialized |= about["specialized"]
        if program is None:
            return self if self._specialized else self.prepared()
        program._origin = saved.pieces()
        self._latest = self._programs[()] = program
        return self

    def _write(self, file: BinaryIO) -> None:
        with self._turn():
            source, program = self._source, self._programs.get(())
            if program is not None and not isinstance(program._origin, Recipe):
                program._write(file)  # Only the file that it came from has its code.
                return
            free = {name: getattr(self._bounds, name) for name in ("first", "largest", "chosen")}
            free["specialized"] = self._specialized
            about: dict[str, Any] = {"free": free}
            parts = {}
            if isinstance(source, OnnxSource):
                about |= {"shapes": source.shapes, "state": source.state}
                parts["onnx"] = source.model.serialized()
            compiled = None if program is None else program._compiled
            write_module(source.held, self._settings, compiled, file, about, parts)

    @property
    def _compiled(self) -> _core.Module:
        if self._latest is None:
            raise InvalidValueError(
                "the module has free dimensions, and so no program until its first call; "
                "`bounds` or `shapes` has it compiled at once"
            )
        return self._latest._compiled

    @property
    def report(self) -> dict[str, Any]:
        reasons = (self._exceptions | self._specialized).items()
        specialized = [{"dimension": name, "reason": reason} for name, reason in reasons]
        return super().report | {"specialized": specialized}

    def _run(self, arrays: tuple[object, ...], /) -> Any:
        return self._with_program(arrays, lambda program: program._run(arrays))

    def _run_on(self, carried: Carried, arrays: tuple[object, ...]) -> Any:
        return self._with_program(arrays, lambda program: program._run_on(carried, arrays))

    def bind(self, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> Binding:
        arrays = in_order("bind", "inputs", inputs, self._input_names)
        return self._with_program(arrays, lambda program: program.bind(inputs, outputs))

    def _turn(self) -> Lock:
        return self._turns.setdefault(os.getpid(), Lock())

    def _with_program(self, arrays: Sequence[object], use: Callable[[Module], _Result]) -> _Result:
        is_general = not (self._specialized or self._has_any_rank)
        program = self._programs.get(()) if is_general else None
        unmet: SizeError | None = None
        while True:
            program = self._latest = program or self._program_for(arrays, unmet)
            try:
                return use(program)
            except BoundError as error:
                if error.name not in self._bounds.chosen or error.value > MAX_BOUND:
                    raise
                self._outgrow(program, error)
            except SizeError as error:
                # ONNX may yet give these sizes a meaning, as when one of them is 1 and broadcasts.
                if unmet or self._state or not self._source.can_specialize:
                    raise
                unmet = error
            program = None

    def _outgrow(self, program: Module, error: BoundError) -> None:
        with self._turn():
            self._bounds.see({error.name: error.value})
            self._programs = {key: x for key, x in self._programs.items() if x is not program}

    def _measure(self, arrays: Sequence[object]) -> dict[str, Any]:
        sizes: dict[str, Any] = {}
        givers: dict[str, str] = {}
        for port, shape in zip(self._inputs, map(_shape_of, arrays), strict=True):
            if port.shape == ANY_RANK:
                sizes[port.name] = shape
                continue
            check_input_shape(port.name, shape, port.shape)
            for name, size in zip(port.shape, shape, strict=True):
                if not isinstance(name, str):
                    continue
                giver = givers.setdefault(name, port.name)
                if sizes.setdefault(name, size) != size:
                    raise InvalidValueError(
                        f"input {port.name!r}: received shape {shape}, expected {port.shape}, "
                        f"where {name!r} is {sizes[name]} as in input {giver!r}"
                    )
                if size > (most := self._bounds.limits.get(name, MAX_BOUND)):
                    raise InvalidValueError(
                        f"the size {name!r} is {size}, expected at most its bound of {most}"
                    )
        return sizes

    def _program_for(self, arrays: Sequence[object], unmet: SizeError | None) -> Module:
        """`unmet` is why the free program refused these sizes, if it did."""
        sizes = self._measure(arrays)
        # Calls that find no program take turns, and the later finds what the earlier compiled.
        with self._turn():
            self._bounds.see({name: x for name, x in sizes.items() if isinstance(x, int)})
            while True:
                fixed = sizes.keys() if unmet else self._specialized.keys()
                key = tuple((x, y) for x, y in sizes.items() if x in fixed or isinstance(y, tuple))
                if program := self._programs.pop(key, None) or self._compile(key):
                    self._programs[key] = program  # The latest to be used is the last.
                    if unmet and not self._exceptions:
                        self._exceptions = dict.fromkeys(sizes, str(unmet))
                        _log.warning("Compiling for the shapes of each call like this: %s", unmet)
                    return program

    def _shapes(self, values: Mapping[str, Any]) -> Shapes:
        return {
            port.name: values.get(port.name, ())
            if port.shape == ANY_RANK
            else [values.get(x, x) for x in port.shape]
            for port in (*self._inputs, *self._state)
        }

    def _compile(self, key: _Key) -> Module | None:
        """None if more dimensions have turned out to need fixing."""
        values, source = dict(key), self._source
        graph = None
        try:
            graph = source.graph(self._shapes(values))
            self._check_limits(graph)
            program = self._build(graph, self._bounds.choose(graph))
        except (InternalError, OutOfMemoryError, _UnknownBoundError):
            raise
        except Error as error:
            free = [
                x
                for port in self._inputs
                for x in port.shape
                if isinstance(x, str) and x not in values and x != ANY_RANK[0]
            ]
            # Whatever an option refuses, it may take at fixed shapes.
            names = [x for x in dict.fromkeys(free) if x in error._names or graph is not None]
            if not names or not source.can_specialize:
                raise
            self._specialize(names, error)
            return None
        if self._latest is not None:
            program._compiled.next_draw_number = self._latest._compiled.next_draw_number
        source.held = program._compiled.sharing_weights(source.held)
        del graph
        _core.release_freed_memory()
        if len(self._programs) >= CACHED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[key] = program
        return program

    def _check_limits(self, graph: _core.Graph) -> None:
        known = {*self._bounds.kinds, *(name for name, _, _ in _core.sizes_in(graph))}
        if unknown := sorted(self._bounds.limits.keys() - known):
            raise _UnknownBoundError(
                f"received a bound for {unknown[0]!r}, expected one for a free dimension: "
                f"{sorted(known)}"
            )

    def _specialize(self, names: Sequence[str], error: Error) -> None:
        self._specialized |= dict.fromkeys(names, str(error))
        _log.warning(
            "Compiling for each value of %s, which cannot stay free: %s",
            ", ".join(map(repr, names)),
            error,
        )


class _UnknownBoundError(InvalidValueError):
    """No other shape would make the name known."""
