"""`plait bench --profile`, and the counts of work behind its rates."""

import re

import numpy as np
import onnx
import pytest

import plait
from modules import compile_function
from onnx_models import Builder, floats, steps
from plait import ops
from plait._cli import main, profile

CPU = "x86-64-v3"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("rows", "terms", "columns"), [(64, 128, 96), (37, 53, 29)])
def test_a_matmul_counts_each_multiply_add_once(rows, terms, columns, threads):
    w = floats(terms, columns)
    module = compile_function(lambda x: [x @ w], (rows, terms), cpu=CPU, threads=threads)
    ((float_macs, integer_macs, _),) = module._compiled.work()
    assert (float_macs, integer_macs) == (rows * terms * columns, 0)


def test_integer_multiply_adds_are_counted_apart():
    builder = Builder()
    y = builder.node("MatMulInteger", builder.input(steps("uint8", 24, 64)), steps("int8", 64, 32))
    work = plait.compile(builder.model(y), cpu=CPU)._compiled.work()
    assert np.sum(work, axis=0)[:2].tolist() == [0, 24 * 64 * 32]


def test_a_transpose_only_moves_bytes():
    module = compile_function(lambda x: [ops.transpose(x)], (40, 50), cpu=CPU)
    assert module._compiled.work() == [(0, 0, 2 * 40 * 50 * 4)]


def test_the_table_has_a_row_for_each_kernel(tmp_path, capsys, monkeypatch):
    builder = Builder()
    product = builder.node("MatMul", builder.input(floats(64, 128)), floats(128, 96))
    model = builder.model(product, builder.node("Transpose", builder.input(floats(40, 50))))
    onnx.save(model, tmp_path / "net.onnx")
    monkeypatch.setattr(profile, "_SECONDS", 0)
    command = ["bench", str(tmp_path / "net.onnx"), "--threads", "1", "--cpu", CPU]

    assert main([*command, "--profile"]) == 0
    printed = capsys.readouterr().out
    assert re.search(r"# +time +of run +rate +of limit +kernel +operators", printed)
    row = r"^ *(\d+) +[\d.]+ \S*s +([\d.]+)% +[\d.]+ (?:GFLOP|GB)/s +\d+% +(\S+)"
    numbers, shares, names = zip(*re.findall(row, printed, re.MULTILINE), strict=True)
    kernels = plait.compile(model, cpu=CPU, threads=1).report["kernels"]
    assert numbers == ("0", "1")
    assert list(names) == [kernel["name"] for kernel in kernels]
    assert sum(map(float, shares)) == pytest.approx(100, abs=0.11)
    assert re.search(r"limits +\d+ GFLOP/s, \d+ GOP/s", printed)
