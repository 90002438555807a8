"""Whatever is wrong with a model or its inputs, the command exits with 1 and names the cause."""

import os
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import plait
from emitted import Program
from onnx_models import Builder, floats, ints
from plait._cli import main

X = floats(2, 3)
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 99\n" % (b"0" * 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    monkeypatch.chdir(tmp_path / "model")


@pytest.fixture
def refusal(capsys):
    """The last line on standard error, from a command on a model or on a file's bytes."""

    def call(model, line="run net.onnx"):
        content = model if isinstance(model, bytes) else model.SerializeToString()
        Path(line.split()[1]).write_bytes(content)
        assert main(line.split()) == 1
        return capsys.readouterr().err.splitlines()[-1]

    return call


def scaled(shape=None):
    builder = Builder()
    builder.node("Mul", builder.input(X, "x", shape), floats(3), outputs=["scaled"])
    builder.node("Relu", "scaled", outputs=["y"])
    return builder.model("y")


# Files


@pytest.mark.parametrize("name", ["net.onnx", "net.tflite"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\x89PNG\r\n\x1a\n" + bytes(99), " not a"), (LFS_POINTER, "Git LFS")],
    ids=["empty", "foreign", "pointer"],
)
def test_a_file_that_is_no_model(refusal, name, content, cause):
    message = refusal(content, f"compile {name} -o out")
    assert name in message
    assert cause in message
    assert not Path("out").exists()


def test_a_cut_file(refusal):
    assert "'net.onnx' is cut short" in refusal(scaled().SerializeToString()[:60])


def test_a_saved_module_given_as_a_model(capsys):
    plait.compile(scaled()).save("net.plait")
    assert main(["run", "net.plait"]) == 1
    assert "'net.plait' is a saved module, not a model; `load_module`" in capsys.readouterr().err


def test_a_foreign_file_too_large_to_read(capsys):
    with Path("net.onnx").open("wb") as file:
        file.truncate(20 << 30)
    assert main(["run", "net.onnx"]) == 1
    assert "'net.onnx' is not an ONNX model" in capsys.readouterr().err


def with_external_weights(**entries):
    model = scaled()
    weights = model.graph.initializer[0]
    for path in ("weights", "../outside"):
        Path(path).write_bytes(weights.raw_data)
    weights.ClearField("raw_data")
    weights.data_location = onnx.TensorProto.EXTERNAL
    for key, value in entries.items():
        weights.external_data.add(key=key, value=value)
    return model


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "absent"}, "cannot read 'absent'"),
        ({"location": "../outside"}, "leaves the model's folder"),
        ({"location": "link"}, "leaves the model's folder"),
        ({"location": "parent/outside"}, "leaves the model's folder"),
        ({"location": "loop"}, "cannot read 'loop'"),
        ({"location": "pipe"}, "not a regular file"),
        ({"location": "pointer"}, "'pointer' is a Git LFS pointer"),
        ({}, "expected a file's name"),
        ({"location": "weights", "offset": "4"}, "'weights' is cut short"),
        ({"location": "weights", "length": str(2**60)}, "'weights' is cut short"),
        ({"location": "weights", "offset": "-4"}, "offset is '-4'"),
        ({"location": "weights", "length": "8"}, "cannot read tensor"),
    ],
)
def test_bad_external_data(refusal, entries, cause):
    for link, target in {"link": "../outside", "parent": "..", "loop": "loop"}.items():
        Path(link).symlink_to(target)
    os.mkfifo("pipe")
    Path("pointer").write_bytes(LFS_POINTER)
    message = refusal(with_external_weights(**entries))
    assert "'net.onnx'" in message
    assert cause in message


def test_external_data_at_an_absolute_path(refusal):
    model = with_external_weights(location=str(Path("../outside").resolve()))
    assert "leaves the model's folder" in refusal(model)


# Wiring


def test_a_cycle(refusal):
    builder = Builder()
    builder.node("Relu", "b", outputs=["y"])
    builder.node("Add", builder.input(X), "b", outputs=["a"])
    builder.node("Neg", "a", outputs=["b"])
    expected = "'net.onnx': its nodes form a cycle: 'b' needs 'a' needs 'b'"
    assert expected in refusal(builder.model("y"))


def test_a_cycle_through_a_branch(refusal):
    builder = Builder()
    inner = helper.make_node("Neg", ["y"], ["z"])
    branch = helper.make_graph([inner], "branch", [], [onnx.ValueInfoProto(name="z")])
    builder.node("If", np.True_, outputs=["y"], then_branch=branch, else_branch=branch)
    assert "a cycle: 'y' needs 'y'" in refusal(builder.model("y"))


@pytest.mark.parametrize(
    ("field", "extra"),
    [
        ("node", helper.make_node("Neg", ["x"], ["scaled"])),
        ("node", helper.make_node("Neg", ["y"], ["x"])),
        ("input", helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [3])),
        ("initializer", numpy_helper.from_array(floats(3, seed=1), "constant0")),
    ],
    ids=["nodes", "node and input", "inputs", "initializers"],
)
def test_a_name_with_two_meanings(refusal, field, extra):
    model = scaled()
    getattr(model.graph, field).append(extra)
    assert "is defined twice" in refusal(model)


@pytest.mark.parametrize("name", [b"scaled", b"constant0", b"Relu", b"batch"])
def test_a_name_that_is_not_utf8(refusal, name):
    content = scaled(["batch", 3]).SerializeToString().replace(name, b"\xff" + name[1:])
    assert "expected UTF-8" in refusal(content)


def test_a_sparse_initializer(refusal):
    model = scaled()
    indices = numpy_helper.from_array(ints(0, 1, 2))
    sparse = helper.make_sparse_tensor(model.graph.initializer.pop(), indices, [3])
    model.graph.sparse_initializer.append(sparse)
    assert "'net.onnx': the initializer 'constant0' is sparse" in refusal(model)


def test_unknown_operators(refusal):
    builder = Builder()
    y = builder.node("Frobnicate", builder.node("Twiddle", builder.input(X), domain="vendor"))
    assert "Frobnicate (1 node), vendor.Twiddle (1 node)" in refusal(builder.model(y))


# Shapes


def test_a_free_dimension_in_compile(refusal):
    message = refusal(scaled(["batch", 3]), "compile net.onnx -o out")
    assert "'batch'" in message
    assert "--bound" in message


def test_a_wrong_input_shape(refusal):
    np.save("x.npy", floats(2, 4))
    message = refusal(scaled(), "run net.onnx --input x=x.npy")
    assert "'x': received shape (2, 4), expected (2, 3)" in message


@pytest.mark.parametrize("dims", [[2**40, 2**40], [2**62, 4], [-1], [1] * 99], ids=str)
def test_a_weight_whose_shape_is_not_its_size(refusal, dims):
    model = scaled()
    model.graph.initializer[0].dims[:] = dims
    message = refusal(model)
    assert "'net.onnx'" in message
    assert "'constant0'" in message


def doubled(builder, value):
    for _ in range(40):
        value = builder.node("Concat", value, value, axis=0)
    return value


def as_a_shape(builder, value):
    return builder.node("Reshape", "x", builder.node("Cast", value, to=onnx.TensorProto.INT64))


F32, ONE = np.float32, np.ones(1, np.float32)
TOO_LARGE = {
    "input": lambda b: b.input(X, "wide", [2**40, 2**40]),
    "expanded input": lambda b: b.node("Expand", "x", ints(2**62, 2**62, 1, 1)),
    "tiled input": lambda b: b.node("Tile", "x", ints(2**62, 2**62)),
    "reshaped input": lambda b: b.node("Reshape", "x", ints(2**63 - 1, 2**63 - 1, 6)),
    "padded input": lambda b: b.node("Pad", "x", ints(2**63 - 1, 0, 2**63 - 1, 0)),
    "fill": lambda b: b.node("ConstantOfShape", ints(2**20, 2**20)),
    "range": lambda b: b.node("Range", F32(0), F32(1e12), F32(1)),
    "endless range": lambda b: b.node("Range", -1e308, 1e308, 1e-308),
    "expand": lambda b: b.node("Expand", ONE, ints(2**20, 2**20)),
    "tile": lambda b: b.node("Tile", ONE, ints(2**40)),
    "doubling": lambda b: doubled(b, ONE),
    "shape": lambda b: as_a_shape(b, b.node("ConstantOfShape", ints(2**30))),
}


def test_sizes_too_large_are_refused_within_8_gib():
    for name, build in TOO_LARGE.items():
        builder = Builder()
        builder.input(X, "x")
        onnx.save(builder.model(builder.node("ReduceSum", build(builder))), f"{name}.onnx")
    script = "import sys, plait._cli as c; print(*(c.main(['run', f]) for f in sys.argv[1:]))"
    done = subprocess.run(
        [sys.executable, "-c", script, *(f"{name}.onnx" for name in TOO_LARGE)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30)),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.stdout.split() == ["1"] * len(TOO_LARGE), done.stderr
    for name, line in zip(TOO_LARGE, done.stderr.splitlines(), strict=True):
        assert f"'{name}.onnx'" in line
        assert any(cause in line for cause in ("at most", "too large", "endless")), line


# At run time


def gather():
    builder = Builder()
    return builder.model(builder.node("Gather", floats(4, 3), builder.input(ints(0, 0), "at")))


@pytest.mark.parametrize("index", [4, -5, 2**32])
def test_an_index_out_of_range(refusal, index):
    np.save("at.npy", ints(0, index))
    message = refusal(gather(), "run net.onnx --input at=at.npy")
    assert "an index is out of range in 'gather0'" in message


def test_emitted_c_returns_an_error_for_an_index_out_of_range():
    onnx.save(gather(), "net.onnx")
    assert main(["compile", "net.onnx", "-o", "out"]) == 0
    program, rows = Program(Path("out").resolve()), floats(4, 3)[[3, -4]]
    np.testing.assert_array_equal(*program.run([ints(3, -4)], [rows]), rows)
    assert program.status == 0
    program.run([ints(0, 4)], [rows])
    assert program.status != 0
