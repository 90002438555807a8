"""The quantized forms other than TFLite's int8, on emulated Cortex-M boards."""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import plait
from board import Firmware
from models import CASES_FOLDER, SOURCES, published_path
from plait._comparison import TOLERANCE, relative_error
from plait._module import Port

CASES = 4
HEADERS = ["model", ">instructions", ">flash", ">file", ">flash / file", ">RAM", ">stack"]
HEADERS += [">as on the host"]


class Form(NamedTuple):
    file: str
    integer_io: bool = False
    # A board may fuse a multiply and an add where the host does not, so its last bits may differ.
    is_float: bool = False

    @property
    def path(self) -> Path:
        return published_path(self.file) if self.file in SOURCES else CASES_FOLDER / self.file


FORMS = {
    "dscnn_float": Form("dscnn_float.onnx", is_float=True),
    "dscnn_int8": Form("dscnn_int8.onnx"),
    "dscnn_int8_integer_io": Form("dscnn_int8.onnx", integer_io=True),
    "dscnn_uint8": Form("dscnn_uint8.onnx"),
    "dscnn_uint8_integer_io": Form("dscnn_uint8.onnx", integer_io=True),
    "kws_16x8": Form("kws_16x8.tflite"),
    "mobilenet_v1_uint8": Form("mobilenet_v1_uint8.tflite"),
}


class Measurement(NamedTuple):
    row: list[str]
    is_right: bool
    firmware: Firmware
    first_input: bytes


def _random_input(port: Port, seed: int) -> NDArray[Any]:
    random = np.random.default_rng(seed)
    if port.dtype.kind == "f":
        return random.standard_normal(port.shape).astype(port.dtype)
    return np.frombuffer(random.bytes(port.nbytes), port.dtype).reshape(port.shape)


def measure_form(
    name: str, cpu: str, folder: Path, disable: Sequence[str], io_in_arena: bool
) -> Measurement:
    form = FORMS[name]
    graph = plait.load(form.path, integer_io=form.integer_io)
    host = plait.compile(graph, "c", cpu="generic", threads=1)
    plait.emit(graph, folder, name=name, cpu=cpu, disable=disable, io_in_arena=io_in_arena)
    firmware = Firmware(folder, cpu, [name])
    inputs = [_random_input(host.inputs[0], seed) for seed in range(CASES)]
    runs = firmware.run([(name, [x.tobytes()]) for x in inputs])
    pairs = [
        (np.frombuffer(run.outputs[0], host.outputs[0].dtype), host(x).ravel())
        for run, x in zip(runs, inputs, strict=True)
    ]
    same = sum(actual.tobytes() == expected.tobytes() for actual, expected in pairs)
    verdict, is_right = f"{same}/{CASES}", same == CASES
    if form.is_float and not is_right:
        error = max(relative_error(*pair) for pair in pairs)
        verdict, is_right = f"{verdict}, within {error:.0e}", error <= TOLERANCE
    flash, file = firmware.flash_bytes, form.path.stat().st_size
    row = [name, f"{mean(run.instructions for run in runs):,.0f}", f"{flash:,}", f"{file:,}"]
    row += [f"{flash / file:.2f}", f"{firmware.ram_bytes(name):,}"]
    row += [f"{max(run.stack_bytes for run in runs):,}", verdict]
    return Measurement(row, is_right, firmware, inputs[0].tobytes())
