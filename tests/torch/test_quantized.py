"""Models that PT2E has quantized."""

import re

import numpy as np
import pytest
import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86
from torchao.testing.pt2e import _xnnpack_quantizer as xnnpack

import plait
from modules import assert_agree, convolutional


def for_x86(**options):
    config = x86.get_default_x86_inductor_quantization_config(**options)
    return x86.X86InductorQuantizer().set_global(config)


def for_xnnpack(**options):
    config = xnnpack.get_symmetric_quantization_config(**options)
    return xnnpack.XNNPACKQuantizer().set_global(config)


def quantized(model, quantizer, *arguments):
    watched = prepare_pt2e(torch.export.export(model, arguments).module(), quantizer)
    watched(*arguments)
    return convert_pt2e(watched)


@pytest.mark.parametrize(
    "quantizer",
    [
        for_x86,
        lambda: for_x86(reduce_range=True),
        lambda: for_x86(is_dynamic=True),
        lambda: for_xnnpack(is_per_channel=True, is_dynamic=True),
    ],
    ids=["static", "7 bits", "dynamic uint8", "dynamic int8"],
)
def test_a_layer_agrees_and_its_weights_stay_bytes(quantizer, compilations):
    x = torch.randn(4, 256)
    model = quantized(nn.Linear(256, 128), quantizer(), x)
    module = plait.compile(torch.export.export(model, (x,)))
    # These pass the range that it has seen.
    for runner in (module, torch.compile(model, backend="plait")):
        assert_agree(runner(x * 3), model(x * 3), 1e-4)
    assert len(compilations) == 2
    for program in compilations:
        assert program.report()["weight_bytes"] < 1.15 * 256 * 128
        assert re.search(r"int32\(", program.source("graph"))


def test_an_assertion_leaves_the_outputs_integers():
    class Checked(nn.Linear):
        def forward(self, x, count):
            torch._assert_async(count < 3, "too large")
            return super().forward(x).t()

    x, count = torch.rand(2, 8), torch.tensor(2)
    program = torch.export.export(quantized(Checked(8, 4), for_xnnpack(), x, count), (x, count))
    assert plait.load(program, integer_io=True).outputs["output"].dtype == np.int8
    module = plait.compile(program)
    assert_agree(module(x, count), program.module()(x, count))
    with pytest.raises(IndexError, match="too large"):
        module(x, count + 1)


def test_a_network_becomes_firmware_with_no_floats(tmp_path):
    x, layers = torch.randn(1, 3, 12, 12), convolutional()
    layers[5] = nn.ReLU()
    model = quantized(layers, for_xnnpack(is_per_channel=True), x)
    program = torch.export.export(model, (x,))
    plait.emit(program, tmp_path, cpu="cortex-m0plus", integer_io=True)
    assert not re.search(r"\b(float|double)\b", (tmp_path / "net.c").read_text())
    step = float(re.search(r"OUTPUT0_SCALE +\(?([\d.e-]+)", (tmp_path / "net.h").read_text())[1])
    assert np.abs(plait.compile(program, "c")(x) - model(x).numpy()).max() < 1.01 * step
