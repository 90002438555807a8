"""A decoder's cache, passed round by hand and as state, against ONNX Runtime."""

from functools import cache, partial

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from free_models import (
    CACHE,
    PAST,
    Exporter,
    assert_same,
    llama,
    prompts,
    usual_loop,
)
from onnx_models import floats, ints, run_onnxruntime
from plait import ops, te
from plait._free.bounds import _GENEROUS


@cache
def decoder():
    return plait.compile(llama(), state=CACHE, threads=2)


def expected_of(steps):
    return list(usual_loop(partial(run_onnxruntime, llama()), steps))


def assert_decodes(run, steps):
    # All are collected first, so that a result which a later run overwrites would show.
    for actual, expected in zip(list(map(run, steps)), expected_of(steps), strict=True):
        assert_same(actual, {"logits": expected["logits"]})


def test_the_usual_loop_needs_one_program(compilations):
    module = plait.compile(llama())
    for steps in (list(prompts(1, 5, 1, 1, 30, 1)), list(prompts(3, 1, 2, 1))):
        for pair in zip(usual_loop(module.run, steps), expected_of(steps), strict=True):
            assert_same(*pair)
    assert len(compilations) == 1
    assert module.report["specialized"] == []


def test_a_stream_decodes_as_the_usual_loop_does_and_copies_no_cache():
    module = decoder()
    assert [port.name for port in module.inputs] == ["input_ids", "attention_mask", "position_ids"]
    assert [port.name for port in module.outputs] == ["logits"]
    assert [port.name for port in module.state] == PAST
    assert_decodes(module.stream().run, list(prompts(1, 5, 1, 1, 30, 1, 1)))
    assert module.report["specialized"] == []
    assert [copy for copy in module.report["copies"] if copy["op"] == "concatenate"] == []


def test_a_reset_and_a_plain_call_start_afresh():
    stream = decoder().stream()
    assert_decodes(stream.run, list(prompts(1, 9, 1)))
    assert_decodes(decoder().run, list(prompts(1, 4)))
    stream.reset()
    assert_decodes(stream.run, list(prompts(2, 3, 1, 1)))


def test_a_refused_step_leaves_the_cache_as_it_was():
    stream, steps = decoder().stream(), list(prompts(1, 4, 1, 1))

    def after_mistakes(step):
        with pytest.raises(ValueError, match="expected"):
            stream.run(step | {"attention_mask": np.ones((1, 20), np.int64)})
        with pytest.raises(IndexError):
            stream.run(step | {"input_ids": step["input_ids"] + 1000})
        return stream.run(step)

    assert_decodes(after_mistakes, steps)


def history(is_onnx):
    """Its output weighs each row so far by its position."""
    if is_onnx:
        b = Exporter()
        x, past = b.free("x", ["batch", "n", 3]), b.free("past", ["batch", "held", 3])
        b.node("Concat", past, b.node("Neg", x), axis=1, outputs=["present"])
        b.node("ReduceSum", b.node("CumSum", "present", np.int64(1)), ints(1), outputs=["y"])
        return b.model("y", "present")
    x = te.placeholder(("batch", "n", 3), name="x")
    past = te.placeholder(("batch", "held", 3), name="past")
    present = ops.concatenate([past, -x], 1)
    y = ops.cumsum(present, 1).sum(1, keepdims=True)
    return plait.Graph([x, past], {"y": y, "present": present})


class Checked:
    """A stream of `history`, beside NumPy. Its values are whole, so that sums are exact."""

    def __init__(self, module, batch=2):
        self.stream, self.rows = module.stream(), np.zeros((batch, 0, 3), np.float32)

    def feed(self, *counts):
        for count in counts:
            x = np.round(floats(len(self.rows), count, 3, seed=self.rows.size))
            y = self.stream(x)
            self.rows = np.concatenate([self.rows, -x], 1)
            np.testing.assert_array_equal(y, self.rows.cumsum(1).sum(1, keepdims=True), strict=True)


either_source = pytest.mark.parametrize("is_onnx", [False, True])


@either_source
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_streams_go_on_past_the_picked_bound(is_onnx, target, compilations):
    module = plait.compile(history(is_onnx), target, state={"past": "present"})
    first, second = Checked(module), Checked(module)
    first.feed(3, 0, 1)
    second.feed(5)
    picked = module.report["bounds"]["held"]
    while first.rows.shape[1] <= picked + 100:
        first.feed(100)
    assert len(compilations) == 2
    second.feed(1, 2)
    first.feed(1)
    assert len(compilations) == 2


def test_a_decoder_goes_on_past_the_picked_bound(monkeypatch, compilations):
    monkeypatch.setitem(_GENEROUS, "length", (8, 1))
    monkeypatch.setitem(_GENEROUS, "side", (8, 1))
    stream = plait.compile(llama(), state=CACHE, bounds={"past + length": 64}).stream()
    assert_decodes(stream.run, list(prompts(2, 4, 3, 5, 1)))
    assert len(compilations) == 2


@either_source
def test_a_given_bound_ends_a_stream_until_it_is_reset(is_onnx):
    bounds = {"batch": 2, "n": 4, "held": 6}
    checked = Checked(plait.compile(history(is_onnx), state={"past": "present"}, bounds=bounds))
    checked.feed(4, 2)
    with pytest.raises(ValueError, match=r"'held' is 7, expected at most its bound of 6"):
        checked.feed(1, 1)
    checked.stream.reset()
    checked.rows = checked.rows[:, :0]
    checked.feed(3, 3)


@either_source
@pytest.mark.parametrize("other", [1, 3, 100])
def test_the_batch_changes_only_at_a_reset(is_onnx, other):
    checked = Checked(plait.compile(history(is_onnx), state={"past": "present"}))
    checked.feed(2)
    with pytest.raises(ValueError, match="batch"):
        checked.stream(floats(other, 1, 3))
    checked.feed(1)
    checked.stream.reset()
    checked.rows = np.zeros((other, 0, 3), np.float32)
    checked.feed(2, 1)


@pytest.mark.parametrize("batch", [2, "rows"])
def test_the_state_has_the_batch_that_shapes_gives_an_input(batch):
    shapes = {"x": (batch, "n", 3)}
    module = plait.compile(history(is_onnx=True), shapes=shapes, state={"past": "present"})
    assert module.state[0].shape == (batch, "held", 3)
    Checked(module).feed(2, 1)


def test_a_binding_carries_a_growing_state():
    module = plait.compile(history(is_onnx=True), state={"past": "present"}, bounds={"held": 9})
    x, y = np.ones((1, 1, 3), np.float32), np.empty((1, 1, 3), np.float32)
    bound = module.bind({"x": x}, {"y": y})
    for _ in range(2):
        for count in range(1, 5):
            bound.run()
            np.testing.assert_array_equal(y, -count * (count + 1) / 2)
        bound.reset()


def test_a_window_that_keeps_only_the_latest_rows():
    x, past = te.placeholder(("n",), name="x"), te.placeholder(("held",), name="past")
    window = ops.concatenate([past, x])[-4:]
    graph = plait.Graph([x, past], {"y": -window, "present": window})
    stream, rows = plait.compile(graph, state={"past": "present"}).stream(), floats(12)
    for start, stop in [(0, 1), (1, 3), (3, 5), (5, 5), (5, 12)]:
        np.testing.assert_array_equal(stream(rows[start:stop]), -rows[:stop][-4:], strict=True)


def grouped_attention(has_mask):
    """Exporters take the lengths from a mask."""
    b, angles = Exporter(), floats(64, 8)
    new = [
        b.free(name, ["batch", "n", 16 * heads])
        for name, heads in zip("qkv", (4, 2, 2), strict=True)
    ]
    past = [b.free(f"past.{i}", ["batch", 2, "held", 16]) for i in range(2)]
    if has_mask:
        mask = b.free("mask", ["batch", "total"], np.int64)
        last = b.node("Sub", b.node("ReduceSum", mask, ints(1), keepdims=0), np.int64(1))
        lengths = [b.node("Cast", x, to=TensorProto.INT32) for x in (last, b.length(mask, 1))]
    else:
        lengths = [b.free("last", ["batch"], np.int32), b.input(np.int32(0), "total")]
    outputs = b.node(
        "GroupQueryAttention",
        *(*new, *past, *lengths, np.cos(angles), np.sin(angles)),
        outputs=["y", "present.0", "present.1"],
        domain="com.microsoft",
        num_heads=4,
        kv_num_heads=2,
        do_rotary=1,
    )
    model = b.model(*outputs)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


@pytest.mark.parametrize(
    ("has_mask", "batch", "counts"), [(True, 1, (5, 1, 3, 1)), (False, 2, (4, 1, 1))]
)
def test_group_query_attention_with_a_cache_that_grows(has_mask, batch, counts, compilations):
    model, total = grouped_attention(has_mask), 0
    module = plait.compile(model)
    stream = plait.compile(model, state={"past.*": "present.*"}).stream()
    past = {f"past.{i}": floats(batch, 2, 0, 16) for i in range(2)}
    for count in counts:
        total += count
        widths = {"q": 64, "k": 32, "v": 32}
        feeds = {x: floats(batch, count, n, seed=total + ord(x)) for x, n in widths.items()}
        if has_mask:
            feeds["mask"] = np.ones((batch, total), np.int64)
        else:
            feeds |= {"last": np.int32([total - 1] * batch), "total": np.array(total, np.int32)}
        expected = run_onnxruntime(model, feeds | past)
        assert_same(module.run(feeds | past), expected)
        assert_same(stream.run(feeds), {"y": expected["y"]})
        past = {f"past.{i}": expected[f"present.{i}"] for i in range(2)}
    assert len(compilations) == 2
