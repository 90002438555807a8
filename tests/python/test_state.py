"""`state=` and streams, against the loop that passes the state round by hand."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import plait
from emitted import COMPILERS
from emitted_state import Emitted
from modules import compile_function
from onnx_models import Builder, floats, run_onnxruntime
from plait import ops, te
from plait._cli import main
from tflite_builder import Operator, Tensor, model_of, serialize

PAIRS = {"past.*.*": "present.*.*"}
FRAMES = list(floats(6, 2, 3))


def recurrence():
    """One variable is computed, one is the last input, and the second output is a variable."""
    b = Builder()
    x = b.input(FRAMES[0], "x")
    h, last = (b.input(0 * FRAMES[0], name) for name in ("past.0.h", "past.1.x"))
    mixed = b.node("Add", b.node("MatMul", h, floats(3, 3)), b.node("Sub", x, last))
    b.node("Tanh", mixed, outputs=["present.0.h"])
    b.node("Reshape", x, np.int64([2, 3]), outputs=["present.1.x"])
    b.node("Neg", "present.0.h", outputs=["y"])
    b.node("Reshape", last, np.int64([2, 3]), outputs=["delayed"])
    return b.model("present.1.x", "y", "present.0.h", "delayed")


def by_hand(frames):
    state = dict.fromkeys(["past.0.h", "past.1.x"], 0 * frames[0])
    for x in frames:
        results = run_onnxruntime(recurrence(), {"x": x, **state})
        state = {name: results[name.replace("past", "present")] for name in state}
        yield results["y"], results["delayed"]


def assert_streams(run, frames=FRAMES):
    # All are collected first, so that a result which a later run overwrites would show.
    np.testing.assert_allclose([run(x) for x in frames], list(by_hand(frames)), 1e-5, 1e-6)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_stream_carries_the_state_and_a_call_starts_afresh(target):
    module = plait.compile(recurrence(), target, state=PAIRS)
    names = [
        [port.name for port in ports] for ports in (module.inputs, module.outputs, module.state)
    ]
    assert names == [["x"], ["y", "delayed"], ["past.0.h", "past.1.x"]]
    stream = module.stream()
    assert_streams(stream)
    assert_streams(module, FRAMES[:1])
    assert_streams(module.stream())
    stream.reset()
    assert_streams(lambda x: list(stream.run({"x": x}).values()))
    assert_streams(pickle.loads(pickle.dumps(module)).stream())


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("options", [{}, {"io_in_arena": True}, {"donate": "x"}])
def test_emitted_code(tmp_path, target, options):
    plait.emit(recurrence(), tmp_path, target=target, state=PAIRS, **options)
    net = Emitted(tmp_path, COMPILERS[0])
    net.reset()
    assert_streams(lambda x: net([x]))


def counter():
    total, at = te.placeholder((), "int64", "total"), te.placeholder((), "int64", "at")
    following = total + ops.take(np.int64([1, 10]), at, 0)
    graph = plait.Graph([total, at], {"next": following, "shown": following})
    return plait.compile(graph, state={"total": "next"}).stream()


def test_a_failed_call_leaves_the_state():
    stream = counter()
    assert stream(np.int64(1)) == 10
    with pytest.raises(IndexError):
        stream(np.int64(2))
    with pytest.raises(TypeError):
        stream(np.float32(0))
    assert stream(np.int64(0)) == 11


def test_threads_take_turns():
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(counter(), np.zeros(2000, np.int64))) == list(range(1, 2001))


def test_a_module_without_state_streams_too():
    assert compile_function(lambda a: [a + 1], ()).stream()(np.float32(1)) == 2
    b = Builder()
    stream = plait.compile(b.model(b.node("Neg", b.input(floats(1), "x", ["n"])))).stream()
    stream.reset()
    for size in (2, 3):
        np.testing.assert_array_equal(stream(floats(size)), -floats(size))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (["x"], "expected a dict"),
        ({"past.*": "y"}, r"as many \* in each name"),
        ({"pas?.0.h": "y"}, r"no input matches 'pas\?.0.h'"),
        ({"past.*": "next.*"}, "'past.0.h' needs the output 'next.0.h'"),
        (PAIRS | {"past.0.h": "y"}, "paired with 'present.0.h' and with 'y'"),
    ],
)
def test_wrong_pairs(state, message):
    with pytest.raises(plait.Error, match=message):
        plait.compile(recurrence(), state=state)


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda a: {"next": a + 1}, "takes every output"),
        (lambda a: {"next": a[1:], "y": a}, "expected a state that keeps its shape"),
        (lambda a: {"next": a > 0, "y": a}, "expected a state that keeps its dtype"),
    ],
)
def test_pairs_that_do_not_fit(outputs, message):
    with pytest.raises(plait.Error, match=message):
        compile_function(outputs, (3,), state={"a": "next"})


def test_a_quantized_state_starts_at_its_zero_point_and_keeps_its_scale(tmp_path):
    def accumulator(scale):
        x, total = Tensor("int8", (4,), 0.5, 0), Tensor("int8", (4,), 0.5, -100)
        following, y = Tensor("int8", (4,), scale, -100), Tensor("float32", (4,))
        add, show = (
            Operator("ADD", [x, total], following, "Add"),
            Operator("DEQUANTIZE", [following], y),
        )
        (tmp_path / "m.tflite").write_bytes(serialize(model_of(add, show, outputs=[y, following])))
        return plait.compile(tmp_path / "m.tflite", state={"t1": "t2"}).stream()

    stream = accumulator(0.5)
    assert [stream(np.full(4, 2, np.int8))[0] for _ in range(3)] == [1, 2, 3]
    with pytest.raises(plait.Error, match="keeps its scale and zero point"):
        accumulator(0.25)


def test_a_stream_is_not_copied():
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.copy(counter())


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(recurrence(), "model.onnx")
    np.save("x.npy", FRAMES[0])
    common = ["model.onnx", "--state", "past.* = present.*"]
    assert main(["run", *common, "--input", "x.npy", "--output", "y.npz"]) == 0
    assert_streams(lambda _: list(np.load("y.npz").values()), FRAMES[:1])
    assert main(["compile", *common, "-o", "out"]) == 0
    assert "net_init_state" in (tmp_path / "out" / "net.h").read_text()
