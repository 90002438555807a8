"""A short, seeded run of the ONNX fuzzer, and checks that it can find a fault."""

import itertools

import numpy as np
import onnx
import pytest

import plait
from onnx_fuzz.case import random_case, supported_operators
from onnx_fuzz.compare import Verdict, expected_values, judge
from onnx_fuzz.rules.registry import RULES
from onnx_fuzz.runtimes import Rejected, runner
from onnx_fuzz.shrink import shrink


def test_every_operator_has_a_rule():
    assert supported_operators() - RULES.keys() == set()


@pytest.mark.parametrize("seed", range(0, len(RULES), 4))
def test_a_random_graph_agrees(seed):
    case = random_case(seed)
    verdict = judge(case, expected_values(case))
    assert not verdict.is_finding, f"{verdict}\n{case}"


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
    cases = (case for case in map(random_case, seeds) if len(case.model.graph.node) > 3)
    found = next(case for case in itertools.islice(cases, 20) if examine(case)[0].kind == "wrong")
    small, verdict = shrink(found, examine)
    assert verdict.kind == "wrong"
    assert [node.op_type for node in small.model.graph.node] == ["Relu"]


def test_the_oracle_gives_an_absent_bound_of_clip_its_default():
    feeds = {"x": np.array([-np.inf, 2, np.inf])}
    (clipped,) = runner(onnx.helper.make_node("Clip", ["x"], ["y"]), 11, feeds)(feeds)
    assert clipped.tolist() == [np.finfo(float).min, 2, np.finfo(float).max]
