"""What the compiler says of a graph. include/plait/driver/explain.h describes the fields."""

from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from plait import _core
from plait._dim import Length
from plait._graph import Graph

_HUES = 8  # Classes of page.css.


class Operator(NamedTuple):
    """A tensor of the graph as it was given, which may also be an input or a constant."""

    name: str
    op: str
    shape: list[Length]
    dtype: np.dtype[Any]
    operands: list[int]
    depends_on_input: bool


class Kernel(NamedTuple):
    number: int  # From 1, as the terminal has it.
    name: str
    ops: list[str]
    device: str
    operators: list[int]
    sources: list[int]
    listing: int
    arguments: list[tuple[str, str]]
    macs: int
    bytes: int


class Region(NamedTuple):
    begin: int
    end: int
    first: int
    last: int


class Buffer(NamedTuple):
    name: str
    offset: int
    bytes: int
    regions: list[Region]
    users: list[int]  # Kernels, by number.

    @property
    def first(self) -> int:
        return min(region.first for region in self.regions)

    @property
    def last(self) -> int:
        return max(region.last for region in self.regions)


class ScratchpadUse(NamedTuple):
    memory: str
    tensor: str
    offset: int
    bytes: int
    first: int
    last: int


class Copy(NamedTuple):
    kernel: int | None
    op: str
    bytes: int
    reason: str


class Explanation:
    def __init__(self, graph: Graph, options: _core.Options) -> None:
        data = _core.explain(graph._node, options)
        # The tensors, inputs first, and each output's name and tensor. Both include hidden state.
        tensors, outputs = data["outline"]
        self.operators = list(starmap(Operator, tensors))
        self.outputs: list[tuple[str, int]] = outputs
        self.input_count: int = data["input_count"]
        self.state_count: int = data["state_count"]
        self.plan: _core._Plan = data["plan"]
        self.report = self.plan[2]
        self.cpu: str = data["cpu"]
        self.threads: int = data["threads"]
        self.listings: list[str] = data["listings"]
        self.output_sources: list[list[int]] = data["output_sources"]
        self.carried_bytes: int = data["carried_bytes"]
        self.kernels = [
            Kernel(index + 1, entry["name"], entry["ops"], entry["device"], *data["steps"][index])
            for index, entry in enumerate(self.report["kernels"])
        ]
        self.copies = [
            Copy(None if step is None else step + 1, **entry)
            for step, entry in zip(data["copy_steps"], self.report["copies"], strict=True)
        ]
        self.buffers = [
            Buffer(name, offset, size, list(starmap(Region, regions)), [step + 1 for step in steps])
            for name, offset, size, regions, steps in data["buffers"]
            if regions
        ]

        self.hues = {kernel.number: f"hue{kernel.number % _HUES}" for kernel in self.kernels}
        uses = list(starmap(ScratchpadUse, data["scratchpad"]))
        self.scratchpad = [use for use in uses if use.tensor]
        self.capacities = {use.memory: use.bytes for use in uses if not use.tensor}
        held = dict.fromkeys(use.tensor for use in self.scratchpad)
        self.scratchpad_hues = {tensor: f"hue{i % _HUES}" for i, tensor in enumerate(held)}

    def is_computed(self, position: int) -> bool:
        """Whether a tensor is an operator's result that is not known before the model runs."""
        return position >= self.input_count and self.operators[position].depends_on_input
