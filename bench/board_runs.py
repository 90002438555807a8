"""What the tables of `./dev bench cortex-m` share: golden cases on a board, and profiles."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

import plait
from board import Cost, Firmware
from markdown import print_markdown
from models import golden_path, published_path


@dataclass
class Golden:
    """Inputs, and TFLite Micro's outputs for them."""

    inputs: list[bytes]
    outputs: list[bytes]

    @classmethod
    def load(cls, name: str) -> "Golden":
        with np.load(golden_path(name)) as file:
            return cls(*([case.tobytes() for case in file[key]] for key in ("inputs", "outputs")))


@dataclass
class GoldenResult:
    firmware: Firmware
    first_input: bytes
    instructions: float
    stack_bytes: int
    is_exact: bool
    verdict: str


def build(
    model: Path | plait.Graph, name: str, cpu: str, arguments: argparse.Namespace, **options: Any
) -> Firmware:
    """Emits `model` as the command line asks, in a folder of its own."""
    folder = arguments.folder / cpu / name
    options |= {"disable": arguments.disable, "io_in_arena": not arguments.separate_io}
    plait.emit(model, folder, name=name, cpu=cpu, **options)
    return Firmware(folder, cpu, [name])


def measure_golden(name: str, cpu: str, arguments: argparse.Namespace) -> GoldenResult:
    golden = Golden.load(name)
    firmware = build(published_path(f"{name}.tflite"), name, cpu, arguments)
    runs = firmware.run([(name, [data]) for data in golden.inputs])
    exact = sum(run.outputs == [data] for run, data in zip(runs, golden.outputs, strict=True))
    return GoldenResult(
        firmware,
        golden.inputs[0],
        mean(run.instructions for run in runs),
        max(run.stack_bytes for run in runs),
        exact == len(runs),
        f"{exact}/{len(runs)}",
    )


def print_profile(name: str, cpu: str, costs: Mapping[str, Cost]) -> None:
    instructions = sum(cost.instructions for cost in costs.values())
    cycles = sum(cost.cycles for cost in costs.values())
    title = f"{name} on {cpu}: {instructions:,} instructions"
    headers = ["function", ">calls", ">instructions", ">share"]
    rows = [
        [symbol, cost.calls, f"{cost.instructions:,}", f"{cost.instructions / instructions:.1%}"]
        for symbol, cost in costs.items()
    ]
    if cycles:
        title += f", {cycles:,} modelled cycles"
        headers += [">cycles", ">per instruction"]
        for row, cost in zip(rows, costs.values(), strict=True):
            row += [f"{cost.cycles:,}", f"{cost.cycles / cost.instructions:.2f}"]
    print(f"{title}\n")
    print_markdown(headers, rows)
