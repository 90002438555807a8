"""What a user sees of a primitive: its place in the report, and a call that fails."""

import json

import numpy as np
import onnx
import pytest

import oracles
import plait
from accelerator_layer import B, W, X
from accelerator_models.primitives import npu
from offloaded import TARGETS, run, run_emitted
from onnx_models import Builder
from oracles import to_nchw
from plait import ops
from plait._cli import main
from plait.accelerator import Primitive


def test_explain_shows_the_device_and_the_near_miss(toy, tmp_path, capsys):
    builder = Builder()
    x = builder.node("Abs", builder.input(to_nchw(X)))
    x = builder.node("Conv", x, to_nchw(W), B, pads=[1] * 4)
    y = builder.node("Conv", x, oracles.sample((2, 4, 7, 7)), outputs=["wide"])
    onnx.save(builder.model(*y), tmp_path / "net.onnx")
    command = ["explain", str(tmp_path / "net.onnx"), "--accelerator", str(toy)]

    assert main([*command, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [kernel["device"] for kernel in report["kernels"]] == ["cpu", "toy", "cpu"]
    assert (report["offloaded_macs"], report["macs"]) == (63 * 4 * 27, 63 * 4 * 27 + 6 * 196)
    (miss,) = report["near_misses"]
    assert miss["name"] == "wide"

    assert main(command) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for fact in ["toy", "wide", "the kernel is at most 5x5", f"{report['offloaded_macs']:,}"]:
        assert fact in printed


def refusing():
    """Fails where its first element is negative."""
    p = Primitive("refusing")
    (N,) = p.sizes("N")
    a, b = p.operand("a", (N,), "float32"), p.operand("b", (N,), "float32")
    p.result("y", (N,), lambda i: a[i] - b[i])
    p.call("if ($a[0] < 0) return 1;\nsubtract($a, $b, $y, $N);")
    return npu(p)


@pytest.mark.parametrize("target", TARGETS)
def test_a_failing_call_fails_the_run_and_not_the_next(target):
    ones = np.ones(8, np.float32)
    module = run(ops.subtract, [ones, ones], ones - 1, refusing(), target=target).module
    with pytest.raises(plait.Error, match="refusing") as raised:
        module(-ones, ones)
    assert not isinstance(raised.value, IndexError)
    np.testing.assert_array_equal(module(ones * 3, ones), ones * 2)


@pytest.mark.parametrize("target", TARGETS)
def test_a_failing_call_gives_the_number_of_its_step(tmp_path, target):
    ones = np.ones(8, np.float32)
    program = run_emitted(
        tmp_path, lambda a, b: a * 2 - b, [ones, ones], ones, refusing(), target=target
    )
    program.run([-ones, ones], [ones])
    assert program.status == 2
