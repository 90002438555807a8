"""A model's weights are held once: while compiling, in a module, and in its file."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import plait
from modules import compile_function
from onnx_models import Builder, floats
from plait import _core, ops

LAYERS = {
    "dense": lambda: ((5, 300), floats(300, 417), ops.matmul),
    "transposed": lambda: ((1, 2100), floats(100, 2100), lambda x, w: x @ ops.constant(w).T),
    "convolution": lambda: ((1, 40, 9, 9), floats(70, 40, 5, 5), ops.conv2d),
    "winograd": lambda: ((1, 64, 28, 28), floats(64, 64, 3, 3), ops.conv2d),
    "as it is": lambda: ((50_000,), floats(50_000), ops.multiply),
}


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_file_has_only_the_kernels_weights_and_compiles_again(
    tmp_path, monkeypatch, layer, target
):
    shape, w, function = LAYERS[layer]()
    module = compile_function(lambda a: [function(a, w)], shape, target=target)
    module.save(path := tmp_path / "net.plait")
    assert path.stat().st_size < module.report["weight_bytes"] + w.nbytes * 0.9
    monkeypatch.setattr(_core, "source_digest", "another build's")
    loaded = plait.load_module(path)
    assert loaded.source("tir") == module.source("tir")
    np.testing.assert_array_equal(loaded(floats(*shape)), module(floats(*shape)))


def test_weights_that_are_read_in_part_or_changed_come_back_whole():
    w = floats(64, 96)
    w[3, 3] = 1e-40
    for function in (lambda a: a @ ops.constant(w)[:, 5:70], lambda a: (a @ w) * floats(96)):
        module = compile_function(lambda a, f=function: [f(a)], (3, 64))
        _, _, arrays = _core.store(module._origin.graph, module._compiled)
        assert w.tobytes() in [array.tobytes() for array in arrays]


MEASURE = """
import re, sys, numpy, onnx, plait
def used(kind):
    return 1024 * int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
plait.compile(sys.argv[1], threads=1)
before, modules = used("VmRSS"), [plait.compile(sys.argv[2], threads=1)]
for rows in map(int, sys.argv[3:]):
    modules[0](numpy.ones((rows, 1024), "f"))
print(used("VmHWM") - before, used("VmRSS") - before)
"""


def growth(folder, rows, *calls):
    """The peak and the end of a new process's memory, over the weights' size."""
    for name, layers in (("warm.onnx", 1), ("large.onnx", 40)):
        b = Builder()
        y = b.input(floats(1, 1024), "x", [rows if layers > 1 else 1, 1024])
        for layer in range(layers):
            y = b.node("MatMul", y, floats(1024, 1024, seed=layer) / 32)
        onnx.save(b.model(y), folder / name)
    command = [sys.executable, "-c", MEASURE, "warm.onnx", "large.onnx", *map(str, calls)]
    printed = subprocess.check_output(command, cwd=folder)
    return [int(word) / (40 << 22) for word in printed.split()]


def test_compiling_needs_two_copies_and_keeps_one(tmp_path):
    peak, kept = growth(tmp_path, 4)
    assert peak < 2.4 and kept < 1.2


def test_the_programs_for_several_shapes_share_their_weights(tmp_path):
    """The other copy is the model's own, for the shapes to come."""
    assert growth(tmp_path, "n", 96, 192, 288, 384)[1] < 2.4
