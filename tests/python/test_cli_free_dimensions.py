"""The command line, on models with free dimensions, computed shapes and random operators."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from free_models import Exporter, assert_same
from onnx_models import floats, ints, run_onnxruntime
from plait._cli import main
from plait._onnx.importer import CONVERTERS

X = floats(3, 8)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Writes net.onnx, whose batch is free, and x.npy in the working directory."""
    monkeypatch.chdir(tmp_path)
    b = Exporter()
    b.node("MatMul", b.free("x", ["batch", 8]), floats(8, 8), outputs=["hidden"])
    b.node("Relu", b.node("Tanh", "hidden", name="squash"), outputs=["y"])
    b.node("NonZero", "y", outputs=["found"])
    onnx.save(b.model("y", "found"), "net.onnx")
    np.save("x.npy", X)
    return b.model("y", "found")


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return call


@pytest.mark.parametrize(
    "options", ["", "--bound batch=3", "--shape x=n,8", "--shape x=n,8 --bound n=4"]
)
def test_run(cli, model, options):
    printed = cli(f"run net.onnx --input x=x.npy --output out.npz {options}")
    expected = run_onnxruntime(model, {"x": X})
    assert_same(dict(np.load("out.npz")), expected)
    assert "3x8" in printed.out and f"2x{expected['found'].shape[1]}" in printed.out
    assert printed.err == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run net.onnx --input x=x.npy --bound batch=2", "'batch' is 3, expected at most its"),
        ("run net.onnx --input x=x.npy --bound rows=4", "a bound for 'rows'"),
        ("run net.onnx --input x=x.npy --bound batch=4 --bound batch=5", "'batch' twice"),
        ("run net.onnx --bound batch=4", "give an array for it, or its shape with --shape"),
        ("explain net.onnx", "'batch' has no bound"),
        ("explain net.onnx --bound batch=99999999999", "expected 1 to"),
        ("compile net.onnx -o out", "--bound NAME=MOST"),
    ],
)
def test_a_mistake_is_one_line(cli, line, message):
    (error,) = cli(line, 1).err.splitlines()
    assert message in error
    assert not Path("out").exists()


@pytest.mark.parametrize("text", ["batch", "=4", "batch=0", "batch=-1", "batch=1.5"])
def test_a_bound_that_is_unclear(capsys, text):
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["run", "net.onnx", f"--bound={text}"])
    assert f"received {text!r}, expected NAME=MOST" in capsys.readouterr().err


@pytest.mark.parametrize("options", ["", "--bound batch=4 --bound found=30"])
def test_verify_agrees_and_finds_the_first_difference(cli, monkeypatch, options):
    line = f"verify net.onnx --input x=x.npy {options}"
    assert "Every output agrees" in cli(line).out
    monkeypatch.setitem(CONVERTERS, "Tanh", CONVERTERS["Sigmoid"])
    assert "Tanh node 'squash'" in cli(line, 1).err


def test_explain(cli):
    printed = cli("explain net.onnx --bound batch=4 --html page.html").out
    assert re.search(r"input +varies +x: \(batch, 8\) float32", printed)
    assert "found: (2, found) int64" in printed
    page = Path("page.html").read_text()
    assert "(batch, 8)" in page and "21474836" not in page
    small, large = (
        json.loads(cli(f"explain net.onnx --json --bound batch={most}").out) for most in (4, 400)
    )
    assert small["arena_bytes"] < large["arena_bytes"]


def test_bench_profiles_the_sizes_of_its_input(cli, monkeypatch):
    monkeypatch.setattr("plait._cli.bench._BLOCK_SECONDS", 0.001)
    monkeypatch.setattr("plait._cli.profile._SECONDS", 0)
    assert "matmul" in cli("bench net.onnx --input x=x.npy --bound batch=4 --profile").out


def test_compile_puts_the_bound_in_the_header(cli):
    cli("compile net.onnx -o out --bound batch=37")
    assert re.search(r"#define NET_\w*BATCH\w* +37\b", Path("out/net.h").read_text())


def test_run_with_a_state_that_grows(cli):
    b = Exporter()
    past, x = b.free("past", ["batch", "held"]), b.free("x", ["batch", "n"])
    b.node("Concat", past, x, axis=1, outputs=["present"])
    onnx.save(b.model(b.node("ReduceSum", "present", ints(1)), "present"), "net.onnx")
    cli("run net.onnx --input x=x.npy --state past=present --output out.npz")
    (total,) = np.load("out.npz").values()
    np.testing.assert_allclose(total, X.sum(1, keepdims=True), 1e-5, 1e-6)


def test_a_seed_fixes_the_random_operators(cli):
    b = Exporter()
    onnx.save(b.model(b.node("RandomNormal", shape=[50])), "net.onnx")

    def drawn(options):
        cli(f"run net.onnx --output out.npz {options}")
        return next(iter(np.load("out.npz").values())).tobytes()

    def emitted(options):
        cli(f"compile net.onnx -o out {options}")
        return Path("out/net.c").read_text()

    assert drawn("--seed 1") == drawn("--seed 1") != drawn("--seed 2")
    assert drawn("") != drawn("")
    assert emitted("--seed 1") == emitted("--seed 1") != emitted("--seed 2")
