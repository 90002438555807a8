"""Takes a model through every step that a Hailo user would, with stand-ins for Hailo's tools."""

import json
import runpy
import sys
from unittest import mock

import numpy as np

import plait
from standins.hailo import hailo_sdk_client
from stubs import STANDINS, Stub

STANDIN = STANDINS / "hailo"
SOURCES = [STANDIN / name for name in ("hailort.cpp", "chip.cpp", "network.cpp")]


def run_compile_script(folder, name="net"):
    """Returns a runner for each subgraph."""
    arguments = ["script", "hailo8", str(folder / "samples")]
    with (
        mock.patch.dict(sys.modules, hailo_sdk_client=hailo_sdk_client),
        mock.patch.object(sys, "argv", arguments),
        mock.patch.object(hailo_sdk_client.ClientRunner, "compiled", []) as runners,
    ):
        runpy.run_path(str(folder / f"{name}_compile.py"), run_name="__main__")
    return runners


def emit(graph, folder, samples=(), name="net", **options):
    """`samples` has a list of arrays for the first few subgraphs. The rest span -1 to 1."""
    plait.emit(graph, folder, target="hailo", name=name, **options)
    (folder / "samples").mkdir()
    for i, subgraph in enumerate(json.loads((folder / f"{name}_hailo.json").read_text())):
        ports = subgraph["inputs"]
        spans = [np.linspace(-np.ones(port["frame"]), 1, 2) for port in ports.values()]
        arrays = dict(zip(ports, samples[i] if i < len(samples) else spans, strict=True))
        np.savez(folder / "samples" / f"{subgraph['file']}.npz", **arrays)


class HailoStub(Stub):
    def __init__(self, graph, folder, samples=(), **options):
        emit(graph, folder, samples, **options)
        self.runners = run_compile_script(folder)
        super().__init__(folder, graph, [*SOURCES, STANDIN / "options.c"], [STANDIN])

    @property
    def streams(self):
        return [stream for runner in self.runners for stream in runner.streams]

    def stream(self, original, subgraph=0):
        return next(s for s in self.runners[subgraph].streams if s.original == original)

    def save(self):
        """Writes the HEFs again, once a test has changed their streams."""
        for i, runner in enumerate(self.runners):
            (self.folder / f"net_{i}.hef").write_bytes(runner.compile())

    def pad(self, input_order, output_order):
        for stream in self.streams:
            stream.pad(output_order if stream.is_output else input_order)
        self.save()
