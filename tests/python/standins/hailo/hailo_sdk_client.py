"""A stand-in for Hailo's Dataflow Compiler, whose HEFs are the text that network.cpp reads.

Like the real one it renames and reorders the ports, and takes scales from calibration. It rounds
only at the ports. Tests change a runner's streams to get other layouts.
"""

import json
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnxruntime

from standins.compiled_subgraph import compile_subgraph

ORDERS = {"NHWC": 1, "NHCW": 2, "FCR": 3, "F8CR": 4, "NC": 6, "RGB888": 10, "NV12": 13}


@dataclass
class Stream:
    name: str
    original: str
    is_output: bool
    position: int
    shape: tuple  # HWC.
    order: str
    hw_shape: tuple
    low: float = 0
    high: float = 255
    bits: int = 8  # 0 for no rounding at all.
    is_per_channel: bool = False
    is_multiplexed: bool = False
    is_transposed: bool = False
    script: list = field(default_factory=list)

    @property
    def scale(self):
        return np.float32((self.high - self.low) / (2 ** (self.bits or 16) - 1))

    @property
    def zero_point(self):
        return np.rint(np.float32(-self.low) / self.scale)

    def pad(self, order):
        """To multiples of 8, as the device usually does."""
        height, width, channels = self.shape
        if self.order != "NC":
            self.order = order
        if self.order in ("NHWC", "NHCW"):
            self.hw_shape = height, _eights(width), channels
        else:
            self.hw_shape = height, width, _eights(channels)

    def __str__(self):
        frame_bytes = _eights(math.prod(self.hw_shape) * (1 if self.bits == 8 else 2))
        integers = [self.is_output, self.position, self.bits, self.is_per_channel]
        integers += [self.is_multiplexed, ORDERS[self.order], 2 * self.is_transposed, frame_bytes]
        integers += [*self.shape, *self.hw_shape]
        floats = map(float, [self.scale, self.zero_point, self.low, self.high])
        words = self.name, self.original, *map(int, integers), *floats, len(self.script)
        return " ".join(map(str, [*words, *self.script]))


def _eights(count):
    return -(-count // 8) * 8


def hef_of(network, library, streams):
    lines = ["stand-in", network, json.dumps(str(library)), len(streams), *streams]
    return "\n".join(map(str, lines)).encode()


class ClientRunner:
    compiled = []  # noqa: RUF012 - each runner that has made a HEF, for the test to look at.

    def __init__(self, hw_arch):
        assert hw_arch in ("hailo8", "hailo8l", "hailo10h")
        self.model_script = None
        self.is_calibrated = False

    def translate_onnx_model(self, model, net_name, end_node_names):
        self.path, self.network = Path(model), net_name
        self.subgraph = compile_subgraph(self.path)
        assert end_node_names == list(self.subgraph.outputs)
        self.streams = []
        for is_output, ports in enumerate([self.subgraph.inputs, self.subgraph.outputs]):
            for position, (original, shape) in reversed(list(enumerate(ports.items()))):
                assert shape[0] == 1 and len(shape) in (2, 4), shape
                name = f"{net_name}/{'conv' if is_output else 'input_layer'}{len(self.streams) + 1}"
                frame = (*shape[2:], shape[1]) if len(shape) == 4 else (1, 1, shape[1])
                order = "NHCW" if len(shape) == 4 else "NC"
                self.streams.append(
                    Stream(name, original, is_output, position, frame, order, frame)
                )

    def load_model_script(self, path):
        self.model_script = Path(path).read_text()

    def get_hn_dict(self):
        kinds = "input_layer", "conv"
        layers = {
            s.name: {"type": kinds[s.is_output], "original_names": [s.original]}
            for s in self.streams
        }
        return {"layers": layers}

    def optimize(self, calib_data):
        inputs = [stream for stream in self.streams if not stream.is_output]
        assert set(calib_data) == {stream.name for stream in inputs}
        seen = {s.original: np.moveaxis(calib_data[s.name], -1, 1) for s in inputs}
        session = onnxruntime.InferenceSession(self.path)
        frames = zip(*seen.values(), strict=True)
        feeds = [{k: x[None] for k, x in zip(seen, frame, strict=True)} for frame in frames]
        results = zip(*(session.run(None, feed) for feed in feeds), strict=True)
        seen |= dict(zip(self.subgraph.outputs, results, strict=True))
        for stream in self.streams:
            stream.low = min(float(np.min(seen[stream.original])), 0)
            stream.high = max(float(np.max(seen[stream.original])), stream.low + 1e-3, 0)
        self.is_calibrated = True

    def compile(self):
        assert self.is_calibrated
        self.compiled.append(self)
        return hef_of(self.network, self.subgraph.library, self.streams)
