"""Audio step by step and an image row by row, on emulated boards, against their whole forms."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np

import plait
from board import Firmware, Run
from board_runs import Golden, build, print_profile
from markdown import print_markdown
from models import published_path

TIME_AXIS = 1
# Enough for every ring of state to wrap several times.
WINDOWS = 4
HEADERS = ["core", "model", ">instructions", ">whole", ">ratio", ">RAM", ">whole", ">flash"]
HEADERS += [">stack", ">as on the host"]


class Streamed(NamedTuple):
    firmware: Firmware
    first_input: bytes
    runs: list[Run]
    # For each run, the whole input that it should give the result of.
    whole_inputs: list[bytes]


def _by_steps(
    host: plait.Module, path: Path, name: str, cpu: str, arguments: argparse.Namespace
) -> Streamed:
    firmware = build(plait.incremental(path, TIME_AXIS), name, cpu, arguments)
    _, window, *frame = map(int, host.inputs[0].shape)
    # Noise alone gives one verdict throughout, so its loudness varies.
    noise = np.random.default_rng(1).random((WINDOWS * window, *frame)) ** 2
    swell = np.abs(np.sin(np.arange(len(noise)) / 5)).reshape(-1, *[1] * len(frame))
    frames = (noise * swell * 255 - 128).astype(np.int8)
    runs = firmware.run_sequence(name, [[x.tobytes()] for x in frames])
    windows = [frames[i : i + window].tobytes() for i in range(len(frames) - window + 1)]
    return Streamed(firmware, frames[0].tobytes(), runs[window - 1 :], windows)


def _by_rows(
    host: plait.Module, path: Path, name: str, cpu: str, arguments: argparse.Namespace
) -> Streamed:
    firmware = build(path, name, cpu, arguments, input_by_rows=True)
    images = Golden.load(path.stem).inputs
    return Streamed(firmware, images[0], firmware.run([(name, [x]) for x in images]), images)


class Stream(NamedTuple):
    file: str
    run: Callable[[plait.Module, Path, str, str, argparse.Namespace], Streamed]


STREAMS = {
    "wakeword_step": Stream("wakeword.tflite", _by_steps),
    "vww_by_rows": Stream("vww.tflite", _by_rows),
}


def _measure(name: str, cpu: str, arguments: argparse.Namespace) -> tuple[list[str], bool]:
    path = published_path(STREAMS[name].file)
    host = plait.compile(path, "c", cpu="generic", threads=1)
    (port,) = host.inputs
    firmware, first_input, runs, inputs = STREAMS[name].run(host, path, name, cpu, arguments)
    expected = [host(np.frombuffer(x, port.dtype).reshape(port.shape)).tobytes() for x in inputs]
    same = sum(run.outputs == [data] for run, data in zip(runs, expected, strict=True))
    if arguments.profile:
        print_profile(name, cpu, firmware.profile(name, [first_input]))

    whole = build(path, path.stem, cpu, arguments)
    (whole_run,) = whole.run([(path.stem, inputs[:1])])
    instructions = mean(run.instructions for run in runs)
    row = [cpu, name, f"{instructions:,.0f}", f"{whole_run.instructions:,.0f}"]
    row.append(f"{instructions / whole_run.instructions:.2f}")
    sizes = [firmware.ram_bytes(name), whole.ram_bytes(path.stem), firmware.flash_bytes]
    sizes.append(max(run.stack_bytes for run in runs))
    return [*row, *(f"{size:,}" for size in sizes), f"{same}/{len(runs)}"], same == len(runs)


def compare_streams(cpus: Sequence[str], arguments: argparse.Namespace) -> bool:
    """Returns whether every output was the one that the whole form gives on the host."""
    results = [_measure(name, cpu, arguments) for name in arguments.streams for cpu in cpus]
    print("Streaming, against the whole input: emulated instructions; sizes in bytes\n")
    print_markdown(HEADERS, [row for row, _ in results])
    return all(is_right for _, is_right in results)
