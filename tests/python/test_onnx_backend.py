"""plait.onnx_backend, and ONNX's own node tests through it."""

import numpy as np
import pytest

import plait
from onnx_models import Builder, floats, ints
from onnx_node_cases import PAGE, judge, node_cases, page_for


def test_node_tests_pass_or_are_refused_as_the_page_says():
    cases = node_cases()
    verdicts = list(map(judge, cases))
    assert sum(verdict.passes for verdict in verdicts) >= 0.85 * len(cases)
    assert PAGE.read_text() == page_for(cases, verdicts)


def reshaping():
    b = Builder()
    x = b.node("Neg", b.input(floats(2, 6), "x", ["n", 6]))
    return b.model(*b.node("Reshape", x, b.input(ints(3, 4), "shape"), outputs=["y"]))


def test_an_input_that_decides_a_rank_is_specialized():
    b, x = Builder(), floats(1, 6, 1)
    prepared = plait.onnx_backend.prepare(b.model(b.node("Squeeze", b.input(x), b.input(ints(0)))))
    for axis in (0, 2, 0):
        np.testing.assert_array_equal(
            prepared.run([x, ints(axis)])[0], x.squeeze(axis), strict=True
        )


def test_an_input_may_decide_a_shape():
    prepared = plait.onnx_backend.prepare(reshaping())
    for x, shape in [(floats(2, 6), ints(3, 4)), (floats(2, 6, seed=1), ints(12, 1))] * 2:
        np.testing.assert_array_equal(prepared.run([x, shape])[0], -x.reshape(shape), strict=True)
    x = floats(3, 6)
    outputs = prepared.run({"shape": ints(2, -1), "x": x})
    np.testing.assert_array_equal(outputs["y"], -x.reshape(2, 9), strict=True)


@pytest.mark.parametrize(
    "inputs, message",
    [
        ([floats(2, 6)], "received 1 inputs, expected 2"),
        ([floats(2, 6), np.int32([3, 4])], "'shape': received int32, expected int64"),
        ([floats(2, 5), ints(5, 2)], r"'x': received shape \(2, 5\)"),
        ([floats(2, 6), ints(5, 2)], r"reshape: received y\[0\] = 5, y\[1\] = 2"),
    ],
)
def test_bad_inputs_are_named(inputs, message):
    with pytest.raises(plait.Error, match=message):
        plait.onnx_backend.run_model(reshaping(), inputs)


def test_an_output_that_is_listed_twice_is_given_twice():
    b = Builder()
    x = floats(3)
    negated, positive = b.node("Neg", b.input(x)), b.node("Abs", "input0")
    results = plait.onnx_backend.run_model(b.model(negated, negated, positive), [x])
    np.testing.assert_array_equal(results, [-x, -x, abs(x)])


def test_only_the_cpu_is_a_device():
    assert plait.onnx_backend.supports_device("CPU")
    assert not plait.onnx_backend.supports_device("CUDA:0")
    with pytest.raises(plait.Error, match="'CUDA'"):
        plait.onnx_backend.prepare(reshaping(), "CUDA")
