"""A short, seeded run of the ONNX fuzzer, and checks that it can find a fault."""

import contextlib
import itertools
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

import plait
from onnx_fuzz import free, layers, motifs, quantized_layers
from onnx_fuzz.case import Case, assemble, random_case, supported_operators
from onnx_fuzz.compare import Verdict, expected_values, judge
from onnx_fuzz.graph import Graph
from onnx_fuzz.rules.registry import RULES, attempt
from onnx_fuzz.runtimes import Rejected, runner
from onnx_fuzz.shrink import shrink
from onnx_fuzz.sums import SUMS
from onnx_models import Builder, floats


def test_every_operator_has_a_rule():
    assert supported_operators() - RULES.keys() == set()


@pytest.mark.parametrize("seed", range(0, len(RULES), 4))
def test_a_random_graph_agrees(seed):
    case = random_case(seed)
    verdict = judge(case, expected_values(case))
    assert not verdict.is_finding, f"{verdict}\n{case}"


@pytest.mark.parametrize("seed", range(2, len(RULES), 8))
def test_a_random_graph_agrees_at_other_sizes(seed):
    case = random_case(seed, frees=True)
    verdict = judge(case, expected_values(case))
    assert not verdict.is_finding, f"{verdict}\n{case}"


def test_most_cases_have_free_dimensions_and_results_at_small_sizes():
    every = [free.other_runs(random_case(seed, frees=True)) for seed in range(2, 160, 8)]
    judged = [[sizes for sizes, values in runs if values] for runs in every]
    assert sum(map(bool, judged)) >= 14
    for size in (0, 1, 3):
        assert sum(any(size in sizes.values() for sizes in each) for each in judged) >= 8


@pytest.mark.parametrize(
    ("layer", "rewrite"),
    [
        (layers.wide_convolution, "winograd"),
        (layers.wide_convolution, "form_chains"),
        (layers.byte_convolution, "winograd"),
        (layers.scaled_layer, "fold_scales"),
        (layers.separable_block, "form_chains"),
        (layers.attention, "defer_softmax"),
        (layers.attention, "form_chains"),
        (layers.spelled_normalization, "form_chains"),
    ],
)
def test_the_layers_reach_the_rewrites_that_they_are_for(layer, rewrite):
    def is_rewritten(seed):
        g = Graph(seed, 17)
        if not (outputs := layers.add_layer(g, layer)):
            return False
        model = assemble(g.proto, outputs, g.values, g.opset, {}).model
        options = {"cpu": "x86-64-v3", "threads": 1}
        on, off = (plait.compile(model, disable=names, **options) for names in ([], [rewrite]))
        return on.source("tir") != off.source("tir")

    assert len(list(itertools.islice(filter(is_rewritten, range(16)), 2))) == 2


def quantized_case(form, seed, options=None):
    """None if the oracle rejects a node of it."""
    g = Graph(seed, 21)
    try:
        with g.allowing_large_tensors():
            return assemble(g.proto, [form(g).name], g.values, g.opset, options or {})
    except Rejected:
        return None


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("form", quantized_layers.FORMS)
def test_each_quantized_form_is_drawn_and_agrees(form, target):
    first = 5 * (target == "c")
    drawn = (quantized_case(form, seed, {"target": target}) for seed in range(first, first + 5))
    cases = list(filter(None, drawn))
    assert len(cases) >= 4
    for case in cases:
        verdict = judge(case, expected_values(case))
        assert verdict.kind in ("right", "rounded twice"), f"{verdict}\n{case}"


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_bfloat16_weights_are_drawn_and_agree(target):
    cases = []
    for seed in range(12):
        g = Graph(seed, 21)
        with contextlib.suppress(Rejected):
            motifs.bfloat16_weights(g)
            cases.append(assemble(g.proto, [g.tensors[-1].name], g.values, 21, {"target": target}))
    assert len(cases) >= 8
    for case in cases:
        verdict = judge(case, expected_values(case))
        assert verdict.kind == "right", f"{verdict}\n{case}"


def test_only_a_result_near_a_half_step_may_go_either_way():
    b = Builder()
    x = b.node("MatMul", b.input(np.float32([[2.5], [2.4]]) / 3), np.float32([[3]]))
    q = b.node("QuantizeLinear", x, np.float32(1), np.int8(0))
    assert not value_of(b, q).misses(np.int8([[2], [2]])).any()
    assert value_of(b, q).misses(np.int8([[3], [3]])).tolist() == [[False], [True]]
    with pytest.raises(Rejected, match="in doubt"):
        value_of(b, b.node("Abs", q))


@pytest.mark.parametrize(("target", "allowed"), [("c", [2.3, 2.45]), ("llvm", [])])
def test_only_c_may_round_twice(target, allowed):
    def is_allowed_to_be_3(value):
        b = Builder()
        x = b.node("MatMul", b.input(np.float32([[value / 3]])), np.float32([[3]]))
        model = b.model(q := b.node("QuantizeLinear", x, np.float32(1), np.int8(0)))
        case, module = Case(model, b.feeds, {"target": target}), Mock()
        module.run.return_value = {q: np.int8([[3]])}
        return not judge(case, expected_values(case), lambda *_, **__: module).is_finding

    assert list(filter(is_allowed_to_be_3, [2.0, 2.2, 2.3, 2.45])) == allowed


def test_a_planted_fault_is_found_and_shrunk_to_its_node():
    def forgetting_relu(model, **options):
        faulty = onnx.ModelProto()
        faulty.CopyFrom(model)
        for node in faulty.graph.node:
            node.op_type = "Identity" if node.op_type == "Relu" else node.op_type
        return plait.compile(faulty, **options)

    def examine(case):
        try:
            values = expected_values(case)
        except Rejected:
            return Verdict("invalid"), None
        return judge(case, values, forgetting_relu), values

    seeds = itertools.count(sorted(RULES).index("Relu"), len(RULES))
    drawn = (random_case(seed, frees=False) for seed in seeds)
    cases = (case for case in drawn if len(case.model.graph.node) > 3)
    found = next(case for case in itertools.islice(cases, 20) if examine(case)[0].kind == "wrong")
    small, verdict = shrink(found, examine)
    assert verdict.kind == "wrong"
    assert [node.op_type for node in small.model.graph.node] == ["Relu"]


def test_the_oracle_gives_an_absent_bound_of_clip_its_default():
    feeds = {"x": np.array([-np.inf, 2, np.inf])}
    (clipped,) = runner(onnx.helper.make_node("Clip", ["x"], ["y"]), 11, feeds)(feeds)
    assert clipped.tolist() == [np.finfo(float).min, 2, np.finfo(float).max]


@pytest.mark.parametrize("operator", sorted(SUMS))
def test_another_runtime_is_within_each_bound_on_ordinary_data(operator):
    """The fuzzer finds these sums itself, so its formulas and bounds need a check too."""
    name = next(name for name in RULES if name.rpartition(".")[2] == operator)
    compared = 0
    for seed in range(12):
        g = Graph(seed, 23)
        g.has_specials = g.has_unusual_data = False
        if not (y := attempt(g, name)) or y.dtype != np.float32:
            continue
        node = g.proto.node[-1]
        arrays = {name: g.values[name].array for name in node.input if name}
        # ONNX Runtime's variance in float32 is the mean of the squares, less the mean's square.
        wide = float if operator == "LayerNormalization" else np.float32
        feeds = {name: x.astype(wide) if x.dtype == "f" else x for name, x in arrays.items()}
        others = runner(node, 23, feeds)(feeds)
        for result, array in zip(node.output, others, strict=True):
            assert not g.values[result].misses(array.astype("f")).any(), f"seed {seed}\n{node}"
        compared += 1
    assert compared >= 3


def value_of(builder, name):
    return expected_values(Case(builder.model(name), builder.feeds, {}))[name]


@pytest.mark.parametrize(
    ("rest", "pixel", "beside"),
    [(0, 1, 1e-30), (1, 1e20, 1e3), (1, np.nan, np.nan), (1, np.inf, np.inf)],
)
def test_a_result_is_judged_by_its_own_window(rest, pixel, beside):
    b, x = Builder(), np.full((1, 8, 8, 8), rest, "f")
    x[..., 1, 1] = pixel
    y = value_of(b, b.node("Conv", b.input(x), floats(8, 8, 3, 3), pads=[1] * 4))
    spoiled = y.array.copy()
    spoiled[0, 0, 0, 3] = beside
    assert np.argwhere(y.misses(spoiled)).tolist() == [[0, 0, 0, 3]]


def test_a_sum_of_whole_numbers_must_be_exact():
    b = Builder()
    x = b.input(np.full((1, 8, 4, 4), 255, "f"))
    y = value_of(b, b.node("Conv", x, np.ones((8, 8, 3, 3), "f")))
    assert (y.array == 72 * 255).all()
    assert y.misses(np.nextafter(y.array, 0)).all()


def test_a_long_sum_is_judged_against_float64():
    b, x = Builder(), np.full(2**20, 0.1, "f")
    y = value_of(b, b.node("ReduceSum", b.input(x)))
    sums = np.float32(2**20 * 0.1) * np.float32([1 - 1.1e-4, 1 - 0.9e-4, 1 + 0.9e-4, 1 + 1.1e-4])
    assert y.misses(sums).tolist() == [True, False, False, True]


def test_the_oracle_rounds_float16_only_at_outputs_and_casts():
    b = Builder()
    x = b.input(np.float16([300, 3]))
    square = b.node("Mul", x, x)
    rounded = b.node("Cast", square, to=onnx.TensorProto.FLOAT16)
    results = [square, b.node("Sqrt", square), b.node("Sqrt", rounded)]
    assert [value_of(b, y).array.tolist() for y in results] == [[np.inf, 9], [300, 3], [np.inf, 3]]
