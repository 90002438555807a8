"""Schedules by hand: printed, passed back, made at random, refused, and tensorized."""

import random
import re
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

import emitted
import offloaded
import oracles
import plait
from accelerator_models import primitives
from conftest import ROOT
from offloaded import TARGETS, samples
from onnx_models import Builder
from plait import ops, te
from plait._cli import main
from plait._errors import DeviceError, InvalidTypeError, InvalidValueError, UnsupportedError
from plait._internal import interpret
from plait.accelerator import Primitive
from random_graphs import RandomGraph, Value
from random_runs import assert_matches, run
from random_schedules import (
    STEPS,
    edited_steps,
    legal_steps,
    parse_nests,
    printed_schedule,
    to_text,
    wild_steps,
)

CORTEX_M = ["cortex-m4", "cortex-m55"]
REFUSALS = (InvalidValueError, UnsupportedError)


def layer(function, *arrays):
    """A case, as a RandomGraph is, whose results are the interpreter's."""
    graph = emitted.graph_of(function, *arrays)
    outputs = [Value(None, array) for array in interpret(graph, arrays)]
    return SimpleNamespace(graph=graph, inputs=arrays, outputs=outputs, donated=[])


def widened(x):
    return x.astype("int32")


def byte_matmul(dtype):
    w = ops.constant(oracles.sample((24, 37), "int8"))
    return layer(lambda x: [widened(x) @ widened(w)], oracles.sample((13, 24), dtype))


def padded_conv(dtype, widen):
    w = widen(ops.constant(oracles.sample((10, 3, 3, 8), dtype)))
    geometry = {"padding": ((1, 1), (1, 1)), "stride": (2, 1), "layout": "NHWC"}
    x = oracles.sample((1, 9, 7, 8), dtype)
    return layer(lambda x: [ops.relu(ops.conv2d(widen(x), w, **geometry))], x)


def sliding_window():
    def function(x, w):
        k = te.reduce_axis(5)
        return [te.compute((3, 30), lambda i, j: te.sum(x[i, j + k] * w[k], axis=k) + x[i, j + 1])]

    return layer(function, *samples((3, 34), (5,)))


# Random graphs seldom have the nests that dot-product instructions and rings are for.
LAYERS = {
    "uint8 matmul": lambda: byte_matmul("uint8"),
    "int8 matmul": lambda: byte_matmul("int8"),
    "int8 conv": lambda: padded_conv("int8", widened),
    "float32 conv": lambda: padded_conv("float32", lambda x: x),
    "window": sliding_window,
}


# Printing and passing back


def test_the_printed_schedule_gives_the_same_program(graph_seed):
    case = RandomGraph(graph_seed)
    options = {"threads": 1 + graph_seed % 2, "donate": case.donated}
    automatic = plait.compile(case.graph, **options)
    given = plait.compile(case.graph, schedule=automatic.schedule, **options)
    assert given.source("tir") == automatic.source("tir")
    assert given.schedule == automatic.schedule
    assert given.report == automatic.report


def assert_emits_the_same(graph, cpu, folder):
    printed = printed_schedule(graph, target="c", cpu=cpu)
    for name, schedule in [("automatic", None), ("given", printed)]:
        plait.emit(graph, folder / name, cpu=cpu, threads=1, schedule=schedule)
    assert (folder / "given/net.c").read_text() == (folder / "automatic/net.c").read_text()


def test_the_printed_schedule_gives_the_same_firmware(graph_seed, tmp_path):
    assert_emits_the_same(RandomGraph(graph_seed).graph, CORTEX_M[graph_seed % 2], tmp_path)


@pytest.mark.parametrize("cpu", [*CORTEX_M, "neoverse-n1", "znver4"])
@pytest.mark.parametrize("name", LAYERS)
def test_the_printed_schedule_of_a_layer_gives_the_same_c(name, cpu, tmp_path):
    assert_emits_the_same(LAYERS[name]().graph, cpu, tmp_path)


def two_nests():
    return emitted.graph_of(lambda x, y: [ops.relu(x), ops.abs(y)], *samples((70,), (90,)))


def test_a_nest_that_is_left_out_keeps_its_schedule():
    automatic = printed_schedule(two_nests())
    given = printed_schedule(two_nests(), "nest relu:\n  unroll(out, i0)")
    assert given.partition("nest abs:")[2] == automatic.partition("nest abs:")[2] != ""
    assert re.findall(r"^  (\w.*)", given.partition("nest abs:")[0], re.M) == ["unroll(out, i0)"]


def test_a_nest_with_no_steps_runs_each_stage_whole():
    a, b = samples((5, 7), (7, 3))
    module = plait.compile(emitted.graph_of(lambda a, b: [a @ b], a, b), schedule="nest matmul:")
    assert not re.search(r"^  \w", module.schedule, re.M)
    assert module.source("tir") != plait.compile(matmul_graph(5, 7, 3)).source("tir")
    np.testing.assert_array_equal(module(a, b), a @ b)


def test_the_command_line_takes_back_what_it_printed(tmp_path, monkeypatch, capsys):
    def cli(line, status=0):
        assert main([*line.split(), "--threads", "1"]) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    x, w = samples((6, 8), (8, 20))
    builder = Builder()
    builder.node("MatMul", builder.input(x, "x"), w, outputs=["y"])
    onnx.save(builder.model("y"), "net.onnx")
    np.save("x.npy", x)
    mine = tmp_path / "mine.txt"

    printed = cli("explain net.onnx --print-schedule").out
    assert printed == plait.compile("net.onnx", threads=1).schedule
    mine.write_text(printed)
    assert cli("explain net.onnx --print-schedule --schedule mine.txt").out == printed

    mine.write_text("nest y:\n  split(out, i1, outer, edited, 7)\n")
    assert "edited, 7)" in cli("explain net.onnx --print-schedule --schedule mine.txt").out
    cli("run net.onnx --input x=x.npy --output out.npz --schedule mine.txt")
    np.testing.assert_array_equal(np.load("out.npz")["y"], x @ w)
    cli("compile net.onnx --target c -o out --schedule mine.txt")
    assert "edited" in (tmp_path / "out/net.c").read_text()

    mine.write_text("nest y:\n  unroll(out)\n")
    assert "line 2" in cli("run net.onnx --schedule mine.txt", status=1).err
    assert "absent.txt" in cli("run net.onnx --schedule absent.txt", status=1).err


# Random schedules


def accepted_steps(case, make_steps, seed, **options):
    """Steps for every nest that Plait accepts them for, and how many nests it refused."""
    chooser = random.Random(seed)
    nests = parse_nests(printed_schedule(case.graph, **options))
    steps = {name: make_steps(nest, chooser) for name, nest in nests.items()}
    while True:
        try:
            printed_schedule(case.graph, to_text(steps), **options)
        except REFUSALS as error:
            refusal = re.fullmatch(r"schedule, nest (\S+): .+: \w.+", str(error))
            assert refusal, f"the error lacks the nest or the reason:\n{to_text(steps)}"
            del steps[refusal[1]]
        else:
            return steps, len(nests) - len(steps)


def check_random_steps(case, make_steps, seed, **options):
    steps, _ = accepted_steps(case, make_steps, seed, donate=case.donated, **options)
    interpreted = interpret(case.graph, case.inputs)
    assert_matches(interpreted, case, "interpreted")
    print(f"seed {seed}\n{case.graph}\n{to_text(steps)}")  # Shown if the test fails.
    results = run(case, case.donated, schedule=to_text(steps), **options)
    for got, wanted, value in zip(results, interpreted, case.outputs, strict=True):
        if not value.error:
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("target", TARGETS)
def test_a_random_schedule_agrees_with_the_interpreter(graph_seed, target):
    threads = 1 + (graph_seed + (target == "c")) % 2
    case = RandomGraph(graph_seed)
    check_random_steps(case, legal_steps, graph_seed, target=target, threads=threads)


def test_a_random_schedule_of_a_layer_agrees_with_the_interpreter(graph_seed):
    for case in (make() for make in LAYERS.values()):
        check_random_steps(case, legal_steps, graph_seed, threads=1 + graph_seed % 2)


def test_an_edited_schedule_is_refused_or_right(graph_seed):
    a_layer = list(LAYERS.values())[graph_seed % len(LAYERS)]()
    for case in (RandomGraph(graph_seed), a_layer):
        check_random_steps(case, edited_steps, graph_seed, threads=1 + graph_seed % 2)


def test_a_wild_schedule_is_refused_or_right(graph_seed):
    check_random_steps(RandomGraph(graph_seed), wild_steps, graph_seed, threads=2)


def survey(make_steps):
    """The share of nests that are accepted, and the kinds of step in those."""
    accepted, refused = [], 0
    for seed in range(40):
        case = RandomGraph(seed)
        options = {"threads": 1 + seed % 2, "donate": case.donated}
        steps, count = accepted_steps(case, make_steps, seed, **options)
        accepted += steps.values()
        refused += count
    kinds = {step[0] for steps in accepted for step in steps}
    return len(accepted) / (len(accepted) + refused), kinds


def test_most_random_schedules_are_accepted_with_every_kind_of_step():
    share, kinds = survey(legal_steps)
    assert share > 0.95
    assert kinds == STEPS


@pytest.mark.parametrize("make_steps", [edited_steps, wild_steps])
def test_careless_schedules_are_both_accepted_and_refused(make_steps):
    assert 0.2 < survey(make_steps)[0] < 0.99


def test_a_stage_under_a_sliding_window_becomes_a_ring():
    (x,) = samples((1002,))
    graph = emitted.graph_of(lambda x: {"y": x[:-2] + x[1:-1] + x[2:]}, x)
    (nest,) = parse_nests(printed_schedule(graph))
    steps = """cache_read(out, x0, ring) split(out, i0, line, point, 500)
        compute_at(ring, out, point) store_at(ring, out, line)"""
    module = plait.compile(graph, schedule=f"nest {nest}: {steps}")
    assert re.search(r"ring\b.*\[3\]", module.source("tir"))
    np.testing.assert_array_equal(module(x), x[:-2] + x[1:-1] + x[2:])


def test_prefetches_are_steps():
    a, w = samples((8, 512), (512, 256))
    graph = emitted.graph_of(lambda a: [a @ w], a)
    options = {"threads": 1, "cpu": "generic"}  # With AVX-512, this layer's hints are dropped.
    automatic = plait.compile(graph, **options)
    assert "prefetch" in automatic.source("tir")
    without = automatic.schedule.replace("prefetch_weights(acc)", "")
    assert "prefetch" not in plait.compile(graph, schedule=without, **options).source("tir")
    assert "prefetch" not in plait.compile(graph, disable="add_prefetches").schedule

    steps = "split(out, i0, o, i, 16) vectorize(out, i) prefetch(out, x0, o, 3)"
    graph = emitted.graph_of(lambda a: [ops.relu(a)], a)
    module = plait.compile(graph, schedule=f"nest relu: {steps}")
    assert re.findall(r"prefetch \w+\[(.*)\]", module.source("tir")) == ["16*o + 48"]
    np.testing.assert_array_equal(module(a), np.maximum(a, 0))


def test_switching_off_fold_constants_leaves_the_other_passes_on():
    w = np.random.default_rng(0).standard_normal((32, 32, 3, 3), np.float32)
    graph = emitted.graph_of(lambda x: [ops.conv2d(x, w) * 3], *samples((1, 32, 34, 34)))
    sources = [
        plait.compile(graph, disable=["fold_constants", *others]).source("tir")
        for others in ([], ["winograd"], ["fold_scales"], ["pack_weights"])
    ]
    assert len(set(sources)) == len(sources)


# Refusals


def matmul_graph(rows=20, terms=300, columns=100):
    return emitted.graph_of(lambda a, b: [a @ b], *samples((rows, terms), (terms, columns)))


def refusal(graph, schedule, kind=InvalidValueError, **options):
    with pytest.raises(kind) as caught:
        plait.compile(graph, schedule=schedule, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ("unroll(sum, i0)", "there is no stage sum"),
        ("unroll(out, r0)", "there is no loop r0"),
        ("inline(lhs); unroll(lhs, i0)", "there is no stage lhs"),
        (
            "unroll(out, i0); split(out, i0, a, b, 2)",
            "i0 is already parallel, unrolled or a vector",
        ),
        ("split(out, i0, a, b, 0)", "the factor must be positive"),
        ("split(out, i0, i1, b, 2)", "there is already a loop i1"),
        ("split(out, i0, a, a, 2)", "there is already a loop a"),
        ("fuse(out, i1, i0, a)", "the loops are not adjacent"),
        ("fuse(acc, i1, r0, a)", "only one of the loops reduces"),
        ("fuse(acc, i0, i1, r0)", "there is already a loop r0"),
        ("reorder(out, i1, i0, i1)", "i1 is named twice"),
        ("vectorize(out, i0)", "the loop is not innermost"),
        ("dot(acc, i1)", "the loop does not reduce"),
        ("dot(acc, r0)", "the loop is not just outside the innermost"),
        ("parallel(acc, i0)", "only the last stage runs in parallel"),
        ("parallel(out, i1)", "a loop outside it is not parallel"),
        ("inline(out)", "the last stage must be stored"),
        ("inline(acc)", "the stage reduces"),
        ("compute_at(acc, lhs, i0)", "lhs does not come after acc"),
        ("store_at(acc, acc, i0)", "acc does not come after acc"),
        ("rfactor(acc, r0, part, p, 1)", "the factor must be at least 2"),
        ("rfactor(acc, i0, part, p, 2)", "the loop does not reduce"),
        ("rfactor(acc, r0, part, i0, 2)", "there is already a loop i0"),
        ("rfactor(acc, r0, lhs, p, 2)", "there is already a stage lhs"),
        (
            "unroll(acc, i0); rfactor(acc, r0, s, p, 2)",
            "it must come before the stage's other steps",
        ),
        (
            "compute_at(acc, out, i0); cache_write(acc, c)",
            "it must come before the stage's other steps",
        ),
        ("cache_write(acc, out)", "there is already a stage out"),
        ("cache_read(out, x0, copy)", "out does not read x0"),
        ("tensorize(acc, i0, f); tensorize(acc, i1, f)", "the stage is already tensorized"),
        ("tensorize(acc, i0, f)", "no accelerator was given"),
        ("prefetch(out, x0, i0, 1)", "out does not touch a buffer x0"),
        ("prefetch(lhs, x0, i0, 0)", "the distance must be 1 to 4096"),
        ("prefetch_weights(out)", "the stage does not reduce"),
    ],
)
def test_a_refusal_names_the_nest_the_step_and_the_reason(steps, reason):
    steps = steps.split("; ")
    message = refusal(matmul_graph(), "\n".join(["nest matmul:", *steps]))
    assert message.startswith(f"schedule, nest matmul: {steps[-1]}: {reason}")


@pytest.mark.parametrize(
    ("steps", "stage", "reason"),
    [
        ("vectorize(out, i1)", "out", "its vector loop is longer than 64"),
        ("compute_at(acc, out, r0)", "acc", "out has no loop r0"),
        ("compute_at(acc, out, i0) split(out, i0, a, b, 2)", "acc", "out has no loop i0"),
        ("compute_at(lhs, rhs, i1) inline(rhs)", "lhs", "rhs was inlined"),
        (
            "split(out, i1, a, b, 4) vectorize(out, b) compute_at(acc, out, b)",
            "acc",
            "it is placed in a vector loop",
        ),
        ("compute_at(lhs, out, i0)", "lhs", "acc reads it outside the loop where it is computed"),
        (
            "compute_at(acc, out, i0) store_at(acc, out, i1)",
            "acc",
            "it is stored inside where it is computed",
        ),
        ("parallel(out, i0)", "acc", "threads would share its buffer"),
        (
            "tensorize(acc, i0, f) split(acc, i0, a, b, 2)",
            "acc",
            "its tensorized loop was split or fused afterwards",
        ),
    ],
)
def test_steps_that_do_not_fit_together_are_refused_with_the_stage(steps, stage, reason):
    message = refusal(matmul_graph(), f"nest matmul: {steps}")
    assert message.startswith(f"schedule, nest matmul: the schedule of {stage}: {reason}")


def test_too_much_unrolling_is_refused():
    message = refusal(matmul_graph(), "nest matmul: unroll(acc, i0) unroll(acc, r0)")
    assert (
        "nest matmul: unrolling r0 makes 6000 copies of a store, expected 4096 at most" in message
    )


@pytest.mark.parametrize(
    "step", ["reorder(out, i1, i0)", "vectorize(out, i1)", "parallel(out, i0)"]
)
def test_the_order_of_a_scatter_is_fixed(step):
    arrays = [*samples((9, 4), (5, 4)), np.zeros((5, 4), "int32")]
    graph = emitted.graph_of(lambda x, new, at: [ops.scatter(x, at, new, 0)], *arrays)
    nest = list(parse_nests(printed_schedule(graph)))[-1]
    message = refusal(graph, f"nest {nest}: {step}")
    assert message.endswith(f"nest {nest}: {step}: stores may collide, so their order is fixed")


def test_a_nest_of_a_chain_cannot_be_parallel():
    graph = emitted.graph_of(lambda x: [ops.softmax(x)], *samples((512, 97)))
    nest = list(parse_nests(printed_schedule(graph)))[-1]
    message = refusal(graph, f"nest {nest}: parallel(out, i0)")
    assert f"nest {nest}: parallel: the nest runs once for each block of a chain" in message


def test_an_unknown_nest_is_refused_with_the_known_ones():
    message = refusal(two_nests(), "nest tanh:")
    assert message == "schedule: received the nest tanh, expected one of [relu, abs]"


@pytest.mark.parametrize(
    ("text", "line", "problem"),
    [
        ("# A comment.\n\ninline(lhs)", 3, "received 'inline', expected `nest NAME:` or `kernel"),
        ("nest matmul", 1, "received the end of the line, expected ':'"),
        ("nest :", 1, 'received ":", expected a name'),
        ("nest matmul:\nnest matmul:", 2, "received the nest matmul twice"),
        (
            "nest matmul:\n  tile(out, i0)",
            2,
            "received the step 'tile', expected one of split, fuse",
        ),
        ("nest matmul:\n  inline lhs", 2, "received \"lhs\", expected '('"),
        ("nest matmul:\n  inline(lhs # )", 2, "received the end of the line, expected ')'"),
        ("nest matmul:\n  inline()", 2, 'received ")", expected a name'),
        (
            "nest matmul:\n  inline(lhs, rhs)",
            2,
            "received inline(lhs, rhs), expected inline(stage)",
        ),
        ("nest matmul:\r\n\r\n  unroll(out)", 3, "expected unroll(stage, loop)"),
        ("nest matmul:\n  split(out, i0, a, b, -4)", 2, "expected a name or a positive number"),
        ("nest matmul:\n  split(out, i0, a, b, 1.5)", 2, "outer, inner, factor)"),
        (f"nest matmul:\n  split(out, i0, a, b, {2**63})", 2, "outer, inner, factor)"),
    ],
)
def test_a_mistake_in_the_text_gives_its_line(text, line, problem):
    message = refusal(matmul_graph(), text)
    assert message.startswith(f"schedule, line {line}: ")
    assert problem in message


def test_a_schedule_must_be_text():
    assert "schedule" in refusal(matmul_graph(), ["inline(lhs)"], InvalidTypeError)


def test_a_factor_may_exceed_its_loop():
    a, b = samples((5, 7), (7, 3))
    steps = f"rfactor(acc, r0, part, p, {2**63 - 1}) split(out, i0, a, b, {2**63 - 1})"
    module = plait.compile(matmul_graph(5, 7, 3), schedule=f"nest matmul: {steps}")
    np.testing.assert_array_equal(module(a, b), a @ b)


# Tensorize

BLOCK = (16, 16, 16)
TILED = """
    split(out, i0, rows, row, 16) split(out, i1, columns, column, 16)
    reorder(out, rows, columns, row, column) compute_at(acc, out, columns)
"""
INLINED = "inline(lhs) inline(rhs)"
CUT = "split(acc, r0, terms, term, 16) reorder(acc, terms, i0, i1, term)"
CALL = "tensorize(acc, i0, matmul)"


def npu(**options):
    return primitives.npu(primitives.matmul(**options))


def tensorized(shape, steps, accelerator, *, constant=False, **options):
    """Runs relu(a @ b), which must be exact."""
    rows, terms, columns = shape
    a, b = samples((rows, terms), (terms, columns))
    arrays = [a] if constant else [a, b]
    graph = emitted.graph_of(lambda x, y=b: [ops.relu(x @ y)], *arrays)
    (nest,) = parse_nests(printed_schedule(graph))
    options |= {"disable": "offload", "schedule": f"nest {nest}: {' '.join(steps)}"}
    return offloaded.run(graph, arrays, np.maximum(a @ b, 0), accelerator, **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("accumulates", [False, True, "flag"])
@pytest.mark.parametrize("tile", [BLOCK, None], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("shape", [(32, 64, 48), (21, 50, 35)], ids=["whole", "tails"])
def test_each_block_is_one_call(shape, tile, accumulates, target):
    accelerator = npu(tile=tile, accumulates=accumulates)
    done = tensorized(shape, [INLINED, TILED, CUT, CALL], accelerator, target=target)
    assert [(call["M"], call["N"], call["K"]) for call in done.calls("matmul")] == [BLOCK] * 24
    assert done.devices == ["npu"]
    assert done.report["offloaded_macs"] == done.report["macs"] == np.prod(shape)


def test_a_symbolic_primitive_takes_a_whole_reduction():
    done = tensorized((32, 50, 48), [INLINED, TILED, CALL], npu(accumulates="flag"))
    assert [(call["K"], call["accumulate"]) for call in done.calls("matmul")] == [(50, 0)] * 6


@pytest.mark.parametrize("accumulates", [False, True, "flag"])
def test_a_fixed_primitive_is_tiled_over_longer_loops(accumulates):
    done = tensorized((21, 50, 35), [INLINED, CALL], npu(tile=BLOCK, accumulates=accumulates))
    assert len(done.calls("matmul")) == 24


def test_loops_beyond_a_limit_are_cut_to_fit_it():
    done = tensorized((20, 300, 100), [INLINED, CALL], npu(most=64))
    sides = [(call["M"], call["N"], call["K"]) for call in done.calls("matmul")]
    assert np.max(sides) <= 64
    assert done.report["offloaded_macs"] == 20 * 300 * 100


def test_blocks_with_a_row_stride_are_passed_where_they_are():
    accelerator = npu(tile=BLOCK, accumulates=True, strided=True)
    done = tensorized((32, 64, 48), [INLINED, TILED, CUT, CALL], accelerator)
    assert {(call["lda"], call["ldb"]) for call in done.calls("matmul")} == {(64, 48)}


def test_a_call_reads_a_staged_operand():
    staged = "inline(lhs) compute_at(rhs, out, columns) reorder(rhs, r0, i1)"
    accelerator = npu(tile=BLOCK, accumulates=True, strided=True)
    done = tensorized((32, 64, 48), [staged, TILED, CUT, CALL], accelerator)
    assert {(call["lda"], call["ldb"]) for call in done.calls("matmul")} == {(64, 16)}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("shape", [(32, 64, 48), (21, 50, 35)], ids=["whole", "tails"])
def test_constant_weights_are_packed_and_aligned(shape, target):
    accelerator = npu(tile=BLOCK, accumulates="flag", align=64)
    steps = [INLINED, TILED, CUT, CALL]
    done = tensorized(shape, steps, accelerator, constant=True, target=target)
    assert len(done.calls("matmul")) == 24
    assert done.report["weight_bytes"] == 64 * 48 * 4


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("accumulates", [False, True])
def test_threads_share_the_calls(accumulates, target):
    steps = [INLINED, TILED, "parallel(out, rows)", CUT, CALL]
    accelerator = npu(tile=BLOCK, accumulates=accumulates)
    done = tensorized((200, 50, 35), steps, accelerator, threads=2, target=target)
    assert len(done.calls("matmul")) == 13 * 4 * 3
    assert "worker" in done.module.source("tir")


@pytest.mark.parametrize("target", TARGETS)
def test_a_call_that_fails_in_a_thread_fails_the_run(target):
    failing = Primitive("matmul")
    a, b = (failing.operand(name, (16, 16), "float32") for name in "ab")
    k = failing.reduce_axis(16)
    failing.result("c", (16, 16), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    failing.call("if ($a && $b && $c) return 1;")
    steps = [INLINED, TILED, "parallel(out, rows)", CALL]
    with pytest.raises(DeviceError):
        tensorized((200, 16, 32), steps, primitives.npu(failing), threads=2, target=target)


def test_a_stage_that_does_not_reduce_is_tensorized():
    a, b = samples((6, 40), (40,))
    schedule = "nest subtract: tensorize(out, i1, subtract)"
    accelerator = primitives.npu(primitives.subtract())
    done = offloaded.run(
        lambda a, b: [a - b], [a, b], a - b, accelerator, disable="offload", schedule=schedule
    )
    assert done.calls("subtract") == [{"N": 40}] * 6


def test_only_the_tensorized_nest_counts_as_offloaded():
    a, b, c = samples((16, 32), (32, 16), (16, 5))
    options = {"disable": "offload", "schedule": f"nest matmul: {INLINED} {CALL}"}
    done = offloaded.run(lambda a, b, c: [a @ b @ c], [a, b, c], a @ b @ c, npu(), **options)
    assert done.devices == ["npu", "cpu"]
    assert done.report["offloaded_macs"] == 16 * 32 * 16
    assert done.report["macs"] == 16 * 32 * 16 + 16 * 16 * 5


@pytest.mark.parametrize(
    ("steps", "options", "reason"),
    [
        ("tensorize(acc, i0, gemm)", {}, "the accelerator has no such primitive, only matmul"),
        (f"unroll(acc, i1) {CALL}", {}, "i1 is not a plain loop"),
        (f"compute_at(lhs, acc, i0) {CALL}", {}, "a stage is computed in it"),
        (f"reorder(acc, r0, i0, i1) {CALL}", {}, "none of the loops reduces"),
        ("tensorize(out, i0, matmul)", {}, "reduc"),
        (
            "split(acc, i0, a, b, 3) fuse(acc, b, i1, c) tensorize(acc, c, matmul)",
            {},
            "it reads elements of 'lhs' more than once",
        ),
    ],
)
def test_a_call_that_does_not_match_is_refused(steps, options, reason):
    accelerator = npu(**options)
    schedule = f"nest matmul: {steps}"
    message = refusal(matmul_graph(), schedule, accelerator=accelerator, disable="offload")
    assert message.startswith(f"schedule, nest matmul: {steps[steps.index('tensorize') :]}: ")
    assert reason in message


def test_a_call_on_other_types_is_refused():
    graph = emitted.graph_of(lambda a, b: [a @ b], *samples((4, 5), (5, 6), dtype="int32"))
    message = refusal(graph, f"nest matmul: {CALL}", accelerator=npu(), disable="offload")
    assert re.search(r"int32.*float32|float32.*int32", message)


def test_a_primitive_with_its_own_memory_is_refused():
    options = {"accelerator": npu(memory=primitives.scratchpad()), "disable": "offload"}
    message = refusal(matmul_graph(), f"nest matmul: {CALL}", UnsupportedError, **options)
    assert f"{CALL}: the primitive has its own memory" in message


def test_a_nest_that_was_offloaded_is_refused_with_the_remedy():
    assert "offload" in refusal(matmul_graph(), f"nest matmul: {CALL}", accelerator=npu())


# The docs


def test_the_examples_in_the_docs_hold(capsys):
    page = (ROOT / "docs" / "schedules.md").read_text()
    names = {}
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, names)
    (stages,) = re.findall(r"```text\n(.*?)```", page, re.DOTALL)
    assert capsys.readouterr().out.startswith(stages)

    graph, steps, x, y = (names[name] for name in ("graph", "by_hand", "x", "y"))
    for options in [{"cpu": "generic"}, {"target": "c"}]:
        module = plait.compile(graph, schedule=steps, **options)
        np.testing.assert_array_equal(module(x, y), x @ y)


@pytest.mark.parametrize("size", [4096, 4099, 4127])
def test_a_long_loop_of_light_work_takes_four_vectors_at_a_time(size):
    x = te.placeholder((size,), "int8", "x")
    module = plait.compile(plait.Graph([x], [ops.cast(x, "int32")]), cpu="generic", threads=1)
    values = np.random.default_rng(size).integers(-128, 128, size, np.int8)
    np.testing.assert_array_equal(module(values), values)
    assert "i0.i, 16)" in module.schedule
    assert (
        "i0.i, 16)"
        not in plait.compile(plait.Graph([x], [x[:100].astype("int32")]), cpu="generic").schedule
    )
