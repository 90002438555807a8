"""Runs graphs on the models in accelerator_models/, and collects the calls that they received."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import emitted
import oracles
import plait

MODELS = Path(__file__).with_name("accelerator_models")
TARGETS = ["llvm", "c"]


class Run(NamedTuple):
    """`events` are the lines of a model's trace, each as a name and a dict of numbers."""

    module: plait.Module
    events: list

    @property
    def report(self):
        return self.module.report

    @property
    def devices(self):
        return [kernel["device"] for kernel in self.report["kernels"]]

    @property
    def reasons(self):
        return "\n".join(miss["reason"] for miss in self.report["near_misses"])

    def calls(self, name):
        return [facts for event, facts in self.events if event == name]

    @property
    def dma_bytes(self):
        """As the tutorial's model counted them."""
        return max((totals["dma_bytes"] for totals in self.calls("totals")), default=0)


@contextmanager
def traced():
    """Gives a list, which holds the events once the block has ended."""
    events = []
    with tempfile.NamedTemporaryFile("r") as file:
        with mock.patch.dict(os.environ, MODEL_TRACE=file.name):
            yield events
        for name, *facts in map(str.split, file):
            pairs = (fact.split("=") for fact in facts)
            events.append((name, {key: float(value) for key, value in pairs}))


def samples(*shapes, dtype="float32"):
    return [oracles.sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def assert_equal(results, expected):
    expected = expected if isinstance(expected, list) else [expected]
    for got, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def run(model, arrays, expected, accelerator, **options):
    """`model` is a function of placeholders, or what `compile` takes. Results must be exact."""
    model = emitted.graph_of(model, *arrays) if callable(model) else model
    module = plait.compile(model, accelerator=accelerator, **options)
    with traced() as events:
        results = module.run({port.name: x for port, x in zip(module.inputs, arrays, strict=True)})
    assert_equal(results.values(), expected)
    return Run(module, events)


def run_emitted(folder, function, arrays, expected, accelerator, *build, **options):
    """Builds the emitted files strictly, with `build` on the command line, and runs them."""
    plait.emit(emitted.graph_of(function, *arrays), folder, accelerator=accelerator, **options)
    calls = folder.glob("net_calls.c")
    # Under ASan the harness cannot skew its buffers, so it checks bounds or alignment, not both.
    program = emitted.Program(folder, flags=["-O1", "-I", MODELS, *build, *calls])
    results = program.run(arrays, expected if isinstance(expected, list) else [expected])
    assert program.status == 0
    assert_equal(results, expected)
    return program


def conv_nhwc(x, w, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    nchw = oracles.conv2d(*map(oracles.to_nchw, (x, w)), stride, padding, dilation, groups)
    return oracles.to_nhwc(nchw)
