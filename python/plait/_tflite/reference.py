"""LiteRT's reference kernels as the oracle: what a model's tensors should hold."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._comparison import STEP_TOLERANCE, TOLERANCE, Arrays, Link
from plait._errors import UnsupportedError
from plait._tflite.model import Model, Operator
from plait._tflite.node import QUANTIZED_TYPES
from plait._tflite.source import TFLiteModel

# In integers, LiteRT may be a step from TFLite Micro, which Plait follows.
_ROUNDED_OTHERWISE = {"DIV", "FULLY_CONNECTED", "SUB"}


def _types(graph: Model, names: Sequence[str | None]) -> set[str]:
    return {graph.tensors[name].type for name in names if name}


def _rounds_otherwise(graph: Model, node: Operator) -> bool:
    is_quantized = not _types(graph, node.outputs).isdisjoint(QUANTIZED_TYPES)
    return is_quantized and node.code in _ROUNDED_OTHERWISE


def _quantizes(graph: Model, node: Operator) -> bool:
    has_int8_weights = _types(graph, node.inputs) >= {"float32", "int8"}
    is_float = _types(graph, node.outputs) == {"float32"}
    return node.code == "QUANTIZE" or (has_int8_weights and is_float)


def _rounds_inside(graph: Model, node: Operator) -> bool:
    """It quantizes a value of its own, which no cut reaches."""
    return (node.code.endswith("LSTM") and _quantizes(graph, node)) or any(
        _quantizes(body, inner) or _rounds_inside(body, inner)
        for body in node.graphs
        for inner in body.operators
    )


def _run(
    path: str,
    signature: str | None,
    inputs: list[tuple[str, int, NDArray[Any]]],
    wanted: list[tuple[int, int]],
) -> list[NDArray[Any]]:
    """An input is its name, index and values. A wanted tensor is its index and its subgraph."""
    from ai_edge_litert import interpreter  # It is optional, and slow to import.

    runner = interpreter.Interpreter(
        path,
        experimental_op_resolver_type=interpreter.OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    if signature is None:
        for _, index, array in inputs:
            runner.resize_tensor_input(index, array.shape)
        runner.allocate_tensors()
        for _, index, array in inputs:
            runner.set_tensor(index, array)
        runner.invoke()
    else:
        runner.get_signature_runner(signature)(**{name: array for name, _, array in inputs})
    return [runner.get_tensor(*place) for place in wanted]


class LiteRT:
    runtime = "LiteRT"

    def __init__(self, path: str, signature: str | None) -> None:
        self._path, self._signature = path, signature
        self._model = TFLiteModel(path, signature).model

    def _tensor(self, name: str) -> str:
        return self._model.ports.get(name, name)

    def _operators(self, outputs: Sequence[str]) -> list[Operator]:
        return self._model.needed_by(map(self._tensor, outputs))[0]

    def _plain(self, names: Sequence[str | None]) -> list[str]:
        """A variable has no one value."""
        return [name for name in names if name and not self._model.tensors[name].is_variable]

    def links(self, outputs: Sequence[str]) -> list[Link]:
        # LiteRT gives no memory to a result of WHILE that nothing reads.
        operators, needed = self._model.needed_by(map(self._tensor, outputs))

        def named(tensors: Sequence[str]) -> list[str]:
            ports = [name for name in outputs if self._tensor(name) in tensors]
            return list(dict.fromkeys(self._plain([x for x in tensors if x in needed]) + ports))

        return [
            Link(f"{node.code} node {node.index}", self._plain(node.inputs), named(node.outputs))
            for node in operators
        ]

    def unsettled(self, outputs: Sequence[str]) -> dict[str, float]:
        found: dict[str, float] = {}
        for node in self._operators(outputs):
            if _rounds_otherwise(self._model, node):
                found |= dict.fromkeys(node.outputs, TOLERANCE)
            elif _quantizes(self._model, node):  # A last bit can then make a whole step.
                for name in self._plain(node.inputs):
                    if self._model.tensors[name].type == "float32":
                        found.setdefault(name, TOLERANCE)
            if _rounds_inside(self._model, node):
                found |= dict.fromkeys(node.outputs, STEP_TOLERANCE)
        made = {name for link in self.links(outputs) for name in link.outputs}
        return {name: tolerance for name, tolerance in found.items() if name in made}

    def values(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        if find_spec("ai_edge_litert") is None:
            raise UnsupportedError("this needs LiteRT: pip install ai-edge-litert")
        self._refuse_int8_memory()
        # Its kernels abort on some values, such as a divisor of zero.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            indices = {name: index for index, name in enumerate(self._model.tensors)}
            given = [(name, indices[name], x) for name, x in self._with_unused(inputs).items()]
            wanted = [(indices[self._tensor(name)], self._model.position) for name in names]
            try:
                arrays = pool.submit(_run, self._path, self._signature, given, wanted).result()
            except BrokenExecutor:
                raise UnsupportedError("LiteRT cannot run this model: it crashed") from None
            except (RuntimeError, ValueError) as error:
                raise UnsupportedError(f"LiteRT cannot run this model: {error}") from None
        return dict(zip(names, arrays, strict=True))

    def _refuse_int8_memory(self) -> None:
        """LiteRT would take such a state for int16, and write beyond it."""
        for node in self._model.operators:
            if node.code == "SVDF" and self._model.tensors[node.outputs[-1]].type == "int8":
                raise UnsupportedError(
                    f"LiteRT cannot run this model: SVDF node {node.index} has an int8 state, "
                    "which only TFLite Micro takes"
                )

    def _with_unused(self, inputs: Arrays) -> Arrays:
        """LiteRT runs the whole model, where a cut may have dropped some inputs."""
        declared = (self._model.tensors[name] for name in self._model.inputs)
        return {x.name: inputs.get(x.name, np.zeros(x.shape, x.dtype)) for x in declared}
