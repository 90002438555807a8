"""Runs one of PyTorch's graphs: translates it for the sizes, and compiles it for the weights."""

import logging
import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import RLock
from typing import Any

import torch
from torch.fx import GraphModule

from plait._compile import builder, compile_source, source_of
from plait._errors import Error, UnsupportedError
from plait._module import Module
from plait._onnx.model import with_subgraphs
from plait._onnx.ports import shape_of
from plait._onnx.random import CONVERTERS as RANDOM_OPERATORS
from plait._options import Settings
from plait._torch.arrays import as_array, as_tensor
from plait._torch.source import TorchModel
from plait._torch.translate import Translation, translate
from plait._torch_backend.fingerprints import fingerprint
from plait._torch_backend.parts import Parts

MOST_TRANSLATIONS = 16
_REMEMBERED_SHAPES = 4096
# Packing a weight pays only if it then stays for about so many calls.
STEADY_CALLS = 100
# After so many sets of parameters that were each used once, the next are not packed.
_MOST_THROWAWAYS = 4

_log = logging.getLogger("plait")


def leave_to_pytorch(reason: object) -> None:
    _log.warning("A graph runs in PyTorch, because %s", reason)


@dataclass
class _Packed:
    """The programs for one instance of a model, and what its packed weights held."""

    fingerprints: dict[int, Hashable]
    calls: int = 0
    changed_at: dict[int, int] = field(default_factory=dict)
    # By the number of their translation, and their threads.
    programs: dict[tuple[int, int], Module] = field(default_factory=dict)

    def follow(self, arguments: Sequence[Any]) -> None:
        """A weight that changes is packed again, and one that keeps changing becomes an input."""
        self.calls += 1
        for index, before in list(self.fingerprints.items()):
            if (now := fingerprint(arguments[index])) != before:
                self.programs.clear()
                self.fingerprints[index] = now
                if self.calls - self.changed_at.get(index, -STEADY_CALLS) < STEADY_CALLS:
                    del self.fingerprints[index]
                self.changed_at[index] = self.calls


class Runner:
    _boxed_call = True  # It takes its arguments in one list.

    def __init__(self, graph: GraphModule, weights: Collection[int], settings: Settings) -> None:
        self._graph, self._settings, self._parts = graph, settings, Parts(graph)
        placeholders, parts = graph.graph.find_nodes(op="placeholder"), self._parts
        self._sized = [
            index for index in parts.inputs if _is_sized(placeholders[index].meta["val"])
        ]
        self._weights = sorted({*weights} & {*parts.inputs} - parts.tables - {*self._sized})
        self._translations: list[Translation] = []
        self._chosen: dict[Hashable, int] = {}
        # Instances of one class share a graph. Each is known by its first parameter.
        self._instances: dict[int | None, _Packed] = {}
        self._unpacked, self._throwaways = _Packed({}), 0
        self._turn = RLock()
        self._is_left = not parts.result_count

    def __call__(self, arguments: list[Any]) -> Any:
        if self._is_left:
            return self._graph(*arguments)
        try:
            return self._parts.finish(*arguments, *self._compute(arguments))
        except Error as error:
            reason = str(error)
        # If the arguments are at fault, as an index out of range is, PyTorch raises its own error.
        results = self._graph(*arguments)
        self._is_left = True
        leave_to_pytorch(reason)
        return results

    def _compute(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        with self._turn:
            number, packed = self._translation_for(arguments), self._instance_of(arguments)
            packed.follow(arguments)
            key = number, torch.get_num_threads()
            if key not in packed.programs:
                packed.programs[key] = self._compile(*key, packed.fingerprints, arguments)
            program = packed.programs[key]
            given = [index for index in self._parts.inputs if index not in packed.fingerprints]
        operands = [as_array(self._parts.operand(index, arguments[index])) for index in given]
        return list(map(as_tensor, program._run(tuple(operands))))

    def _instance_of(self, arguments: Sequence[Any]) -> _Packed:
        weights = (arguments[index] for index in self._weights)
        first = next((x for x in weights if isinstance(x, torch.nn.Parameter)), None)
        key = None if first is None else id(first)
        if key not in self._instances:
            if self._throwaways >= _MOST_THROWAWAYS:
                return self._unpacked
            self._instances[key] = _Packed({x: fingerprint(arguments[x]) for x in self._weights})
            if first is not None:
                weakref.finalize(first, _forget, weakref.ref(self), id(first))
        return self._instances[key]

    def _translation_for(self, arguments: Sequence[Any]) -> int:
        key = tuple(getattr(arguments[index], "shape", arguments[index]) for index in self._sized)
        if key not in self._chosen:
            if any(isinstance(size, int) and size < 0 for size in key):
                raise UnsupportedError("it takes an integer that varies and is negative")
            examples = [self._parts.example(x, arguments[x]) for x in self._parts.inputs]
            shapes = {example.name: example.shape for example in examples}
            suited = (x for x, each in enumerate(self._translations) if _suits(each, shapes))
            number = next(suited, len(self._translations))
            if number == MOST_TRANSLATIONS:
                raise UnsupportedError("its translation to ONNX differs for each size")
            if number == len(self._translations):
                names = [f"output{index}" for index in range(self._parts.result_count)]
                self._translations.append(_checked(translate(self._parts.compute, examples, names)))
            if len(self._chosen) == _REMEMBERED_SHAPES:
                self._chosen.clear()
            self._chosen[key] = number
        return self._chosen[key]

    def _compile(
        self, number: int, threads: int, packed: Collection[int], arguments: Sequence[Any]
    ) -> Module:
        weights = {f"input{x}": as_array(self._parts.operand(x, arguments[x])) for x in packed}
        # Its guards have been checked.
        translation = self._translations[number]._replace(bounds={}, guards=())
        source = source_of(TorchModel(translation, weights), None, {})
        settings = self._settings._replace(threads=self._settings.threads or threads)
        return compile_source(source, settings, builder(settings))


def _forget(runner: "weakref.ref[Runner]", key: int) -> None:
    if (self := runner()) is not None:
        is_throwaway = self._instances.pop(key).calls <= 1
        self._throwaways = self._throwaways + 1 if is_throwaway else 0


def _is_sized(value: torch.Tensor | torch.SymInt) -> bool:
    return any(isinstance(size, torch.SymInt) for size in getattr(value, "shape", [value]))


def _suits(translation: Translation, shapes: Mapping[str, Sequence[int]]) -> bool:
    sizes: dict[int | str, int] = {}
    for port in translation.model.graph.input:
        for declared, size in zip(shape_of(port) or (), shapes[port.name], strict=True):
            if size != (
                sizes.setdefault(declared, size) if isinstance(declared, str) else declared
            ):
                return False
    return all(margin >= 0 for margin in translation.margins(shapes))


def _checked(translation: Translation) -> Translation:
    nodes = (inner for node in translation.model.graph.node for inner in with_subgraphs(node))
    if any(node.op_type in ("Dropout", *RANDOM_OPERATORS) for node in nodes):
        raise UnsupportedError("it draws random numbers, which must follow torch.manual_seed")
    return translation
