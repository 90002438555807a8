"""The command line."""

import json
import os
import pty
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from onnx_models import Builder, floats, run_onnxruntime
from plait._cli import ablate, main
from plait._comparison import relative_error
from plait._onnx.importer import CONVERTERS

SCRIPT = Path(sys.executable).with_name("plait")
X = floats(2, 8)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Writes net.onnx, whose batch is free, and x.npy in the working directory."""
    monkeypatch.chdir(tmp_path)
    builder = Builder()
    builder.node("MatMul", builder.input(X, "x", ["batch", 8]), floats(8, 8), outputs=["hidden"])
    builder.node("Tanh", "hidden", outputs=["squashed"], name="squash")
    builder.node("Add", "squashed", "hidden", outputs=["mixed"])
    builder.node("Relu", "mixed", outputs=["y"])
    onnx.save(builder.model("y"), "net.onnx")
    np.save("x.npy", X)
    return builder.model("y")


@pytest.fixture
def cli(capsys):
    def call(line, status=0):
        assert main(line.split()) == status
        return capsys.readouterr()

    return call


def test_run_saves_the_outputs(cli, model):
    printed = cli("run net.onnx --input x=x.npy --output out.npz --threads 1 --cpu generic")
    expected = run_onnxruntime(model, {"x": X})["y"]
    np.testing.assert_allclose(np.load("out.npz")["y"], expected, rtol=1e-5, atol=1e-5)
    assert "2x8" in printed.out
    assert printed.err == ""
    assert sorted(path.name for path in Path().iterdir()) == ["net.onnx", "out.npz", "x.npy"]


def test_run_says_that_inputs_are_random_and_repeats_them(cli):
    first, second = cli("run net.onnx --shape x=3x8"), cli("run net.onnx --shape x=3x8")
    assert "random" in first.err
    assert "3x8" in first.out
    assert first == second


def test_outputs_cuts_the_graph(cli):
    cli("run net.onnx --input x=x.npy --outputs squashed,hidden --output out.npz")
    saved = np.load("out.npz")
    assert list(saved) == ["squashed", "hidden"]
    np.testing.assert_allclose(saved["hidden"], X @ floats(8, 8), rtol=1e-5, atol=1e-5)


def test_a_failed_write_leaves_the_old_file(cli, monkeypatch):
    def fill_disk(file, _array):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    Path("out.npz").write_text("old")
    monkeypatch.setattr(np.lib.format, "write_array", fill_disk)
    assert "'out.npz': No space" in cli("run net.onnx --input x=x.npy --output out.npz", 1).err
    assert Path("out.npz").read_text() == "old"
    assert len(list(Path().iterdir())) == 3


def test_a_missing_input_is_not_filled_in(cli):
    builder = Builder()
    onnx.save(
        builder.model(builder.node("Add", builder.input(X, "x"), builder.input(X, "other"))),
        "two.onnx",
    )
    assert "other" in cli("run two.onnx --input x=x.npy", 1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("explain x.npy", "not an ONNX model"),
        ("bench net.onnx", "--shape"),
        ("run net.onnx --shape x=2x9", "received shape (2, 9)"),
        ("run net.onnx --shape x=99999999999999999999x8", "99999999999999999999"),
        ("run net.onnx --shape x=3x8 --input x=x.npy", "expected"),
        ("run net.onnx --input z=x.npy", "no input named 'z'"),
        ("run net.onnx --input x=absent.npy", "absent.npy"),
        ("run net.onnx --input x=net.onnx", "not a whole .npy file"),
        ("run net.onnx --input x=huge.npy", "float64"),
        ("run net.onnx --input x=x.npy --input x=x.npy", "twice"),
        ("run net.onnx --input x=x.npy --output absent/out.npz", "folder does not exist"),
        ("run net.onnx --input x=x.npy --output .", "not a regular file"),
        ("run net.onnx --input x=x.npy --disable magic", "magic"),
        ("run net.onnx --input x=x.npy --cpu abacus", "abacus"),
        ("verify net.onnx --input x=x.npy --outputs nothing", "nothing"),
    ],
)
def test_a_mistake_is_one_line_and_status_1(cli, line, message):
    np.save("huge.npy", np.full(X.shape, 1e300))
    printed = cli(line, 1)
    assert printed.out == ""
    assert printed.err.startswith("plait: error: ")
    assert printed.err.count("\n") == 1
    assert message in printed.err


@pytest.mark.parametrize(
    "line",
    [
        "",
        "run",
        "run net.onnx --shape 2x8",
        "run net.onnx --shape x=2xeight",
        "run net.onnx --threads 0",
        "verify net.onnx --output out.npz",
    ],
)
def test_bad_usage_is_status_2(line):
    with pytest.raises(SystemExit, match=r"^2$"):
        main(line.split())


def test_bench_reports_times(cli, monkeypatch):
    monkeypatch.setattr(sys.modules["plait._cli.bench"], "_BLOCK_SECONDS", 0)
    printed = cli("bench net.onnx --shape x=2x8 --threads 1").out
    assert "over 10 runs" in printed
    assert "threads  1" in printed


@pytest.fixture
def concat():
    """Writes concat.onnx. Its two matmuls write into the output, unless alias_views is off."""
    builder = Builder()
    x = builder.input(X, "x")
    parts = [builder.node("MatMul", x, floats(8, columns)) for columns in (3, 5)]
    builder.node("Concat", *parts, axis=1, outputs=["y"])
    onnx.save(builder.model("y"), "concat.onnx")


@pytest.fixture
def ablation(cli, monkeypatch):
    """The cells after the time and ratio in each row of --ablate, and the passes it left out."""
    monkeypatch.setattr(sys.modules["plait._cli.bench"], "_BLOCK_SECONDS", 0)
    monkeypatch.setattr(ablate, "_BUDGET_SECONDS", 0)
    monkeypatch.setattr(ablate, "_TURN_SECONDS", 0)

    def run(options):
        _, table, idle = cli(f"bench --ablate --threads 1 {options}").out.split("\n\n")
        rows = [re.split(r" {2,}", line.strip()) for line in table.splitlines()[2:]]
        return {row[0]: row[3:] for row in rows}, idle.strip().split(": ")[1].split(", ")

    return run


@pytest.mark.usefixtures("concat")
def test_ablate_accounts_for_each_pass(ablation):
    rows, idle = ablation("concat.onnx --no-copies")
    assert sorted([*rows, *idle]) == sorted(["(none)", *plait.passes()])
    assert rows["(none)"][:2] == ["0 B", "2"]
    assert rows["alias_views"][:2] == ["64 B", "3"]
    assert "skip_padding" in idle


@pytest.mark.usefixtures("concat")
def test_ablate_keeps_disabled_passes_off(ablation):
    rows, idle = ablation("concat.onnx --disable alias_views")
    assert "alias_views" not in [*rows, *idle]
    assert rows["(none)"][0] == rows["auto_schedule"][0] == "64 B"


@pytest.mark.parametrize(("seconds", "most_runs"), [(2**-10, 1024), (2**-3, 8), (0.5, 1), (8, 1)])
def test_ablate_keeps_to_its_budget(monkeypatch, seconds, most_runs):
    variant_runs, baseline_runs = [], []
    monkeypatch.setattr(time, "perf_counter", lambda: sum(variant_runs) + sum(baseline_runs))
    timing = ablate._time_against(
        lambda: variant_runs.append(seconds), lambda: baseline_runs.append(2**-11)
    )
    assert timing == (seconds, seconds * 2**11)
    assert len(variant_runs) <= most_runs


@pytest.mark.usefixtures("concat")
@pytest.mark.parametrize("command", ["run", "bench", "explain", "verify"])
def test_no_copies_lists_each_copy(cli, command):
    printed = cli(f"{command} concat.onnx --no-copies --disable alias_views", 1)
    headline, *copies = printed.err.splitlines()
    assert printed.out == ""
    assert headline.startswith("plait: error: no copies")
    assert sorted(re.search(r"concatenate copies (\d+)", line)[1] for line in copies) == [
        "24",
        "40",
    ]


@pytest.mark.usefixtures("concat")
def test_explain_shows_copies_and_memory(cli):
    table = cli("explain concat.onnx --disable alias_views").out
    for copy in plait.compile("concat.onnx", disable="alias_views").report["copies"]:
        assert re.search(rf"concatenate +{copy['bytes']} B +{re.escape(copy['reason'])}", table)
    assert re.search(r"copied +64 B", table)
    assert re.search(r"output +64 B +y: 2x8 float32", table)
    assert not re.search(r"copy +size +reason", cli("explain concat.onnx --no-copies").out)
    assert re.search(r"copy +size +reason", table)
    assert re.search(r"matmul0 +store +24 B +a view reads it", table)


@pytest.mark.parametrize(
    "options",
    ["--target c", "--cpu cortex-m4", "--io-in-arena", "--cpu cortex-m55 --ram-limit 9999"],
)
def test_explain_describes_what_compile_writes(cli, options):
    model = f"net.onnx --shape x=64x8 --disable fuse {options}"
    arena = json.loads(cli(f"explain {model} --json").out)["arena_bytes"]
    cli(f"compile {model} -o out")
    assert arena > 0
    assert re.search(rf"NET_ARENA_BYTES +{arena}\b", Path("out/net.h").read_text())


def test_explain_shows_the_report(cli, model):
    report = plait.compile(model, shapes={"x": (2, 8)}).report
    assert json.loads(cli("explain net.onnx --shape x=2x8 --json").out)["macs"] == 2 * 8 * 8
    table = cli("explain net.onnx --shape x=2x8").out
    assert all(" + ".join(kernel["ops"]) in table for kernel in report["kernels"])


def test_disable_reaches_the_compiler(cli):
    def kernels(options):
        return len(
            json.loads(cli(f"explain net.onnx --shape x=2x8 --json {options}").out)["kernels"]
        )

    assert kernels(f"--disable {','.join(plait.passes())}") > kernels("")


@pytest.mark.parametrize("command", ["run --output out.npz", "explain", "verify"])
def test_names_stay_text(cli, command):
    names = ["[bold]a[/b]:smile:\x1b[2J\n", "file", "/head/y"]
    builder = Builder()
    x = builder.input(X)
    for name in names:
        builder.node("Neg", x, outputs=[name])
    onnx.save(builder.model(*names), "names.onnx")
    printed = cli(f"{command} names.onnx").out
    assert "\x1b" not in printed
    if command != "explain":
        assert r"[bold]a[/b]:smile:\x1b[2J\n" in printed
    if command.startswith("run"):
        assert list(np.load("out.npz")) == names


def test_verify_accepts_a_right_result(cli):
    assert "Every output agrees" in cli("verify net.onnx --input x=x.npy").out


@pytest.mark.parametrize(
    ("operator", "tensor"),
    [("MatMul", "hidden"), ("Tanh", "squashed"), ("Add", "mixed"), ("Relu", "y")],
)
def test_verify_names_the_first_tensor_that_differs(cli, monkeypatch, operator, tensor):
    right = CONVERTERS[operator]
    monkeypatch.setitem(CONVERTERS, operator, lambda *arguments: right(*arguments) * 1.01)
    printed = cli("verify net.onnx --input x=x.npy", 1)
    assert "differs" in printed.out
    assert f"first tensor that differs from ONNX Runtime's is '{tensor}'" in printed.err
    assert f"{operator} node" in printed.err


def test_verify_says_how_to_get_onnxruntime(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnxruntime" in cli("verify net.onnx --input x=x.npy", 1).err


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3, 4.5], [3, 4.0], 0.1),
        ([3e300, 4.5e300], [3e300, 4e300], 0.1),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 2], 0.5),
        ([np.nan, 1], [1.0, 1], np.inf),
        ([-np.inf], [np.inf], np.inf),
        ([1e-9], [0.0], np.inf),
        ([10**9 + 1], [10**9], np.inf),
        ([[1.0]], [1.0], np.inf),
        ([True], [True], 0),
        (2.0, 1.0, 1),
        ([], [], 0),
    ],
)
def test_relative_error(actual, expected, error):
    assert relative_error(np.array(actual), np.array(expected)) == pytest.approx(error)


def test_the_script_draws_progress_on_a_terminal():
    controller, terminal = pty.openpty()
    with os.fdopen(controller, "rb", buffering=0) as screen, os.fdopen(terminal, "wb") as stderr:
        printed = subprocess.check_output(
            [SCRIPT, "explain", "net.onnx", "--shape", "x=2x8", "--json"],
            stderr=stderr,
            env=os.environ | {"TERM": "xterm"},
        )
        stderr.close()
        assert b"Compiling" in screen.read(4096)
    assert json.loads(printed)["kernels"]


def test_the_script_is_quiet_when_its_reader_leaves():
    command = [SCRIPT, "explain", "net.onnx", "--shape", "x=2x8", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
