"""Sequences of a fixed length, against ONNX Runtime."""

import random

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser

import plait
from onnx_models import Builder, agree, assert_agrees, floats, ints


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int64"])
def test_chunk_as_pytorch_writes_it(dtype, target):
    b = Builder(18)
    parts = b.node(
        "SplitToSequence", b.input((floats(2, 7) * 4).round().astype(dtype)), np.int64(3), axis=-1
    )
    first, second, last = (b.node("SequenceAt", parts, np.int64(at)) for at in (0, 1, -1))
    agree(b, [b.node("Mul", first, second), last], target=target)


def test_a_chunk_is_a_view():
    b = Builder(18)
    parts = b.node("SplitToSequence", b.input(floats(4, 64)), np.int64(32), axis=1)
    y = b.node("Mul", *(b.node("SequenceAt", parts, np.int64(at)) for at in (0, 1)))
    report = plait.compile(b.model(y)).report
    assert (len(report["kernels"]), report["copied_bytes"]) == (1, 0)


@pytest.mark.parametrize("seed", range(20))
def test_a_random_program(seed):
    b, choose = Builder(18), random.Random(seed)
    x = b.input(floats(4, 3))
    start = choose.choice(["rows", "sizes", "construct", "empty"])
    row, length = b.input(floats(1, 3)), {"rows": 4, "sizes": 3, "construct": 2, "empty": 0}[start]
    items = {
        "rows": lambda: b.node("SplitToSequence", x),
        "sizes": lambda: b.node("SplitToSequence", x, ints(1, 0, 3)),
        "construct": lambda: b.node("SequenceConstruct", x, row),
        "empty": lambda: b.node("SequenceEmpty"),
    }[start]()
    outputs = []
    for _ in range(5):
        position = [np.int64(choose.randint(-length, length - 1))] if length and seed % 3 else []
        if length > 1 and choose.random() < 0.4:
            items, length = b.node("SequenceErase", items, *position), length - 1
        else:
            row = b.node("Sigmoid", row)
            items, length = b.node("SequenceInsert", items, row, *position), length + 1
        at = np.int64(choose.randint(-length, length - 1))
        outputs += [b.node("SequenceAt", items, at), b.node("SequenceLength", items)]
    agree(b, [*outputs, b.node("ConcatFromSequence", b.node("Identity", items), axis=0)])


def test_unbind_and_stack_and_a_position_from_data():
    b = Builder(18)
    rows = b.node("SplitToSequence", b.input(floats(2, 4, 3)), axis=1, keepdims=0)
    picked = b.node("SequenceAt", rows, b.input(np.array(-2)))
    agree(b, [picked, b.node("ConcatFromSequence", rows, axis=-1, new_axis=1)])


@pytest.mark.parametrize("split", [np.int64(1), ints(1, 1, 1, 1)], ids=["one size", "each size"])
def test_keepdims_beside_a_split_as_scripted_pytorch_writes_it(split):
    b = Builder(18)
    rows = b.node("SplitToSequence", b.input(floats(2, 4, 3)), split, axis=1, keepdims=0)
    agree(b, [b.node("SequenceAt", rows, np.int64(2))])


@pytest.mark.parametrize("flag", [False, True])
def test_data_picks_the_branch_that_appends(flag):
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        main (float[2] x, bool flag) => (float[4] y, float[2] z) {
          first = SequenceConstruct (x)
          both, z = If (flag) <
            then_branch = a () => (seq(float[2]) s, float[2] t) {
              t = Tanh (x)
              s = SequenceInsert (first, t)
            },
            else_branch = b () => (seq(float[2]) u, float[2] v) {
              v = Neg (x)
              u = SequenceConstruct (v, x)
            }>
          y = ConcatFromSequence <axis = 0> (both)
        }""")
    assert_agrees(model, {"x": floats(2), "flag": np.array(flag)})


def test_a_loop_that_appends_and_a_map():
    model = parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18]>
        main (float[3, 2] x) => (float[3, 2] y) <int64 count = {3}, bool go = {1}> {
          rows = SplitToSequence <keepdims = 0> (x)
          none = SequenceEmpty ()
          made = Loop (count, go, none) <body = step (int64 i, bool on, seq(float[2]) before)
                                                  => (bool still, seq(float[2]) after) {
            row = SequenceAt (rows, i)
            bent = Tanh (row)
            after = SequenceInsert (before, bent)
            still = Identity (on)
          }>
          mapped = SequenceMap (made, rows) <body = each (float[2] a, float[2] b) => (float[2] c) {
            c = Mul (a, b)
          }>
          y = ConcatFromSequence <axis = 0, new_axis = 1> (mapped)
        }""")
    assert_agrees(model, {"x": floats(3, 2)})


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda b, items, x: items, "output .* is a sequence; expected a tensor"),
        (lambda b, items, x: b.node("Relu", items), "Relu .* 'X' is a sequence; expected a tensor"),
        (lambda b, items, x: b.node("SequenceLength", x), "is a tensor; expected a sequence"),
        (lambda b, items, x: b.node("SequenceAt", items, np.int64(2)), "expected one among 2"),
        (lambda b, items, x: b.node("SequenceInsert", items, ints(1)), "expected one dtype"),
        (lambda b, items, x: b.node("SequenceErase", items, b.input(ints(0))), "depends on the"),
    ],
)
def test_a_mistake_is_named(use, message):
    b = Builder(18)
    x = b.input(floats(2, 3))
    with pytest.raises(plait.Error, match=message):
        plait.compile(b.model(use(b, b.node("SplitToSequence", x), x)))


@pytest.mark.parametrize(
    ("op", "domain", "message"),
    [
        ("TreeEnsembleClassifier", "ai.onnx.ml", r"not classical machine learning \(ai.onnx.ml\)"),
        ("TfIdfVectorizer", "", "not with text"),
    ],
)
def test_what_stays_out_says_so(op, domain, message):
    b = Builder(18)
    with pytest.raises(NotImplementedError, match=f"{op} .*{message}"):
        plait.compile(b.model(b.node(op, b.input(floats(2, 3)), domain=domain)))


def test_an_input_of_text_says_so():
    graph = helper.make_graph(
        [helper.make_node("Identity", ["words"], ["same"])],
        "text",
        [helper.make_tensor_value_info("words", TensorProto.STRING, [2])],
        [onnx.ValueInfoProto(name="same")],
    )
    with pytest.raises(NotImplementedError, match=r"'words' has type string.*not with text"):
        plait.compile(helper.make_model(graph))
