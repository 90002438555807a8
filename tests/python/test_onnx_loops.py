"""Control flow, recurrent layers and other operators that are loops, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import helper

import plait
from onnx_models import Builder, assert_agrees, floats, ints, open_onnxruntime, run_onnxruntime
from plait._internal import interpret

TARGETS = ["llvm", "c"]


class Subgraph(Builder):
    """Its names start with `prefix`, so as to differ from those around it."""

    def __init__(self, prefix):
        super().__init__()
        self.prefix = prefix

    def parameter(self, dtype, *shape):
        return self.input(np.zeros(shape, dtype), f"{self.prefix}_input{len(self.feeds)}")

    def constant(self, array):
        super().constant(array)
        self.graph.initializer[-1].name += self.prefix
        return self.graph.initializer[-1].name

    def node(self, op, *inputs, outputs=None, **attributes):
        names = outputs or [f"{self.prefix}{len(self.graph.node)}"]
        super().node(op, *inputs, outputs=names, **attributes)
        return outputs or names[0]

    def returning(self, *names):
        results = [self.node("Identity", name) for name in names]
        self.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
        return self.graph


def assert_agrees_everywhere(b, *outputs, targets=TARGETS):
    model = b.model(*outputs)
    for target in targets:
        assert_agrees(model, b.feeds, target=target)
    expected = run_onnxruntime(model, b.feeds).values()
    for actual, wanted in zip(
        interpret(plait.load(model), b.feeds.values()), expected, strict=True
    ):
        np.testing.assert_allclose(actual, wanted, 1e-5, 1e-5, strict=True)
    return model


def recurrent(b, op, steps, batch, hidden, *, lengths="", extras=True, **attributes):
    ways = 2 if attributes.get("direction") == "bidirectional" else 1
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    operands = [b.input(floats(steps, batch, 5)), floats(ways, width, 5) / 2]
    operands += [floats(ways, width, hidden, seed=1) / np.float32(hidden**0.5)]
    if extras:
        operands += [floats(ways, 2 * width), lengths, b.input(floats(ways, batch, hidden))]
        if op == "LSTM":
            operands += [b.input(floats(ways, batch, hidden, seed=2)), floats(ways, 3 * hidden)]
    names = [f"{name}{len(b.graph.node)}" for name in "yhc"[: 3 if op == "LSTM" else 2]]
    return b.node(op, *operands, outputs=names, hidden_size=hidden, **attributes)


@pytest.mark.parametrize("op", ["RNN", "GRU", "LSTM"])
def test_recurrent_layers(op):
    b = Builder()
    variant = {"GRU": {"linear_before_reset": 1}, "LSTM": {"input_forget": 1}}.get(op, {})
    lengths = b.input(np.int32([4, 1, 0, 3]))
    others = {
        "RNN": {"activations": ["LeakyRelu"], "activation_alpha": [0.3]},
        "GRU": {"activations": ["HardSigmoid", "Softsign"]},
        "LSTM": {
            "activations": ["HardSigmoid", "ScaledTanh", "Elu"],
            "activation_alpha": [0.3, 0.9, 0.7],
            "activation_beta": [0.4, 1.1],
        },
    }
    assert_agrees_everywhere(
        b,
        *recurrent(b, op, 6, 3, 20),
        *recurrent(b, op, 1, 2, 3, **variant),
        *recurrent(b, op, 5, 1, 4, direction="bidirectional", extras=False, **variant),
        *recurrent(b, op, 4, 4, 3, direction="bidirectional", lengths=lengths),
        *recurrent(b, op, 3, 2, 7, direction="reverse", clip=0.8, **others[op]),
    )


def test_a_recurrence_stays_a_loop_and_moves_no_state():
    def compiled(steps):
        b = Builder()
        y, *_ = recurrent(b, "LSTM", steps, 1, 16, extras=False)
        return plait.compile(b.model(b.node("Relu", y)), threads=1)

    short, long = compiled(96), compiled(9600)
    assert len(long.source("tir")) < 1.2 * len(short.source("tir"))
    assert long.report["copied_bytes"] == 0
    assert long.report["macs"] == 9600 * 64 * (5 + 16)


def test_each_pass_can_be_left_out_of_a_step():
    b = Builder()
    model = b.model(*recurrent(b, "GRU", 3, 2, 4))
    for names in (plait.passes(), plait.passes()[::2], plait.passes()[1::2]):
        assert_agrees(model, b.feeds, disable=names)
    assert_agrees(model, b.feeds, target="c", cpu="generic")


@pytest.mark.parametrize("holds", [False, True])
def test_only_the_branch_that_is_taken_runs(holds):
    b, then, otherwise = Builder(), Subgraph("then"), Subgraph("else")
    x, at = b.input(floats(4, 20)), b.input(ints(3, 0) if holds else ints(9, 9))
    results = b.node(
        "If",
        b.input(np.array([holds])),
        outputs=["rows", "count"],
        then_branch=then.returning(then.node("Gather", x, at), then.node("ReduceSum", at)),
        else_branch=otherwise.returning(
            otherwise.node("MatMul", floats(2, 4), x), otherwise.constant(ints(7))
        ),
    )
    assert_agrees_everywhere(b, *results)


def test_branches_of_different_ranks_need_a_constant_condition():
    def build(condition):
        b, then, otherwise = Builder(), Subgraph("then"), Subgraph("else")
        x = b.input(floats(2, 3))
        branches = {
            "then_branch": then.returning(then.node("Unsqueeze", x, np.int64([0]))),
            "else_branch": otherwise.returning(x),
        }
        return b, b.node("If", condition(b, x), **branches)

    assert_agrees_everywhere(*build(lambda b, x: b.node("Equal", b.node("Size", x), np.int64(6))))
    b, y = build(lambda b, _: b.input(np.array(True)))
    with pytest.raises(plait.Error, match=r"If node.*condition, which decides its results' ranks"):
        plait.compile(b.model(y))


def loop_body():
    body = Subgraph("body")
    return body, body.parameter(np.int64), body.parameter(bool)


@pytest.mark.parametrize("trips", [0, 1, 2, 5])
def test_a_counted_loop_reads_outer_values_and_swaps_its_states(trips):
    b = Builder()
    table = b.node("Exp", b.input(floats(5, 3)))
    body, iteration, running = loop_body()
    first, second = body.parameter(np.float32, 3), body.parameter(np.float32, 3)
    total = body.node("Add", first, body.node("Gather", table, iteration))
    graph = body.returning(running, second, total, total, iteration)
    graph.output[3].CopyFrom(helper.make_tensor_value_info(graph.output[3].name, 1, [3]))
    operands = np.int64(trips), np.True_, b.input(floats(3)), floats(3, seed=1)
    assert_agrees_everywhere(b, *b.node("Loop", *operands, outputs=list("pqrs"), body=graph))


@pytest.mark.parametrize("start, runs", [(1, True), (1e-9, True), (1, False)])
def test_a_loop_stops_when_its_data_say_so(start, runs):
    b = Builder()
    body, _, _ = loop_body()
    doubled = body.node("Mul", body.parameter(np.float32), np.float32(2))
    graph = body.returning(body.node("Less", doubled, np.float32(100)), doubled)
    operands = np.int64(20), b.input(np.array(runs)), b.input(np.array(start, np.float32))
    assert_agrees_everywhere(b, b.node("Loop", *operands, body=graph))


@pytest.mark.parametrize("trips", ["", np.int64(2**63 - 1), np.int64(1500), np.int64(256)])
def test_a_loop_that_a_counter_ends_stays_a_loop(trips):
    b = Builder()
    table = b.input(floats(2000, 3))
    body, _, _ = loop_body()
    total, lagging, counter = (body.parameter(*each) for each in [("f", 3), ("i",), ("i",)])
    total = body.node("Tanh", body.node("Add", total, body.node("Gather", table, counter)))
    following = body.node("Add", counter, np.int32(1))
    running = body.node("Less", lagging, np.int32(1990))
    graph = body.returning(running, total, counter, following, total)
    operands = trips, np.True_, np.zeros(3, "f"), np.int32(0), np.int32(0)
    results = b.node("Loop", *operands, outputs=list("pqrs"), body=graph)
    model = assert_agrees_everywhere(b, *results)
    assert plait.compile(model).source("tir").count("tanh") < 10


def test_a_loop_whose_state_grows_is_unrolled():
    b = Builder()
    body, iteration, _ = loop_body()
    state = body.input(floats(1), "state", ["n"])
    grown = body.node("Concat", state, body.node("Sin", state), axis=0)
    graph = body.returning(body.node("Less", iteration, np.int64(2)), grown)
    assert_agrees_everywhere(b, b.node("Loop", "", np.True_, b.input(floats(1)), body=graph))


@pytest.mark.parametrize(
    "trips, scanned, message",
    [
        ("", False, "condition, which bounds it"),
        (np.int64(2**63 - 1), False, "condition, which bounds it"),
        (np.int64(5), True, "condition, which bounds it or decides a shape"),
        ("trips", False, "'M' depends on the values"),
    ],
)
def test_a_loop_that_data_bound_or_shape_is_refused(trips, scanned, message):
    b = Builder()
    body, _, _ = loop_body()
    x = body.node("Exp", body.parameter(np.float32))
    graph = body.returning(body.node("Less", x, np.float32(9)), x, *[x] * scanned)
    b.input(np.array(3), "trips")
    names = ["last", "each"][: 1 + scanned]
    b.node("Loop", trips, np.True_, b.input(floats()), outputs=names, body=graph)
    with pytest.raises(plait.Error, match=f"Loop node.*{message}"):
        plait.compile(b.model(*names))


def test_scans_nest_and_take_any_axis_and_direction():
    b, body = Builder(), Subgraph("body")
    state, row, column = (body.parameter(np.float32, 2, 3) for _ in range(3))
    sums = body.node("CumSum", body.node("Mul", row, column), np.int64(1))
    total = body.node("Add", body.node("Tanh", state), sums)
    results = b.node(
        "Scan",
        floats(2, 3),
        b.input(floats(4, 2, 3)),
        b.input(floats(2, 3, 4)),
        outputs=["last", "totals", "signs"],
        body=body.returning(total, total, body.node("Less", state, row)),
        num_scan_inputs=2,
        scan_input_axes=[0, -1],
        scan_input_directions=[1, 0],
        scan_output_axes=[1, -1],
        scan_output_directions=[0, 1],
    )
    assert_agrees_everywhere(b, *results)


def test_cumulative_sums():
    b = Builder()
    x, whole = b.input(floats(3, 18, 4)), b.input(ints(5, -2, 7))
    results = [
        b.node("CumSum", x, np.int64(axis), exclusive=axis % 2, reverse=int(axis > 0))
        for axis in (-1, 0, 1, 2)
    ]
    others = whole, b.input(floats(1, 2)), b.input(floats(0, 2)), np.float64(floats(40000))
    assert_agrees_everywhere(b, *results, *(b.node("CumSum", y, np.int32(0)) for y in others))


def test_top_k_breaks_ties_by_position():
    b = Builder()
    ties = np.round(floats(3, 37) * 2)
    ties[0, [3, 9]], ties[1, 4:] = np.inf, -np.inf
    extremes = np.int64([2**63 - 1, -(2**63), 0, -(2**63), 2**63 - 1])
    results = []
    for x, k, axis in [(ties, 9, -1), (ties, 3, 0), (ties, 1, 1), (ties, 0, 1), (extremes, 5, 0)]:
        for largest in (0, 1):
            names = [f"{name}{len(results)}" for name in ("values", "indices")]
            results += b.node(
                "TopK", b.input(x), ints(k), outputs=names, axis=axis, largest=largest
            )
    assert_agrees_everywhere(b, *results)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "name, feeds",
    [
        ("gtcrn", {"mix": (1, 257, 1, 2)}),
        ("silero_vad", {"input": (1, 576), "state": (2, 1, 128)}),
    ],
)
def test_streaming_models_stay_right(name, feeds, target, published_model):
    path = published_model(f"{name}.onnx")
    module = plait.compile(path, target, threads=1)
    session = open_onnxruntime(onnx.load(path))
    signal, *ports = module.inputs
    ours = [np.zeros(feeds.get(port.name, port.shape), port.dtype) for port in ports]
    fixed = [np.array(16000)] if name == "silero_vad" else []
    theirs = ours = ours[: len(module.outputs) - 1]
    names = [port.name for port in module.inputs]
    for frame in range(100):
        x = floats(*feeds[signal.name], seed=frame) * np.float32(0.3 * (frame % 7))
        actual, *ours = module(x, *ours, *fixed)
        expected, *theirs = session.run(None, dict(zip(names, [x, *theirs, *fixed], strict=True)))
        for ours_now, theirs_now in zip([actual, *ours], [expected, *theirs], strict=True):
            np.testing.assert_allclose(ours_now, theirs_now, 1e-3, 1e-3, strict=True)
