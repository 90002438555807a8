"""A recurrence's RAM does not grow with its steps."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import emitted
import plait
from emitted_runs import run_emitted

WIDTH, UNITS = 6, 16


def recurrence(op, direction, steps, last_of):
    """`last_of` is how the model takes the last state: from all of them, or as its own output."""
    random = np.random.default_rng(0)
    sides, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * UNITS
    shapes = {"w": (sides, gates, WIDTH), "r": (sides, gates, UNITS), "b": (sides, 2 * gates)}
    constants = {name: random.standard_normal(x, np.float32) / 4 for name, x in shapes.items()}
    constants["end"] = np.array(0 if direction == "reverse" else -1)
    nodes = [
        helper.make_node(op, ["x", *shapes], ["all", "h"], hidden_size=UNITS, direction=direction),
        helper.make_node("Gather", ["all", "end"], ["y"])
        if last_of == "all"
        else helper.make_node("Neg", ["h"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "recurrence",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, (steps, 1, WIDTH))],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


@pytest.mark.parametrize(
    ("op", "direction", "last_of"),
    [("GRU", "forward", "all"), ("LSTM", "forward", "all"), ("RNN", "forward", "h")],
)
def test_the_arena_is_the_same_at_any_length(op, direction, last_of, tmp_path):
    models = [recurrence(op, direction, steps, last_of) for steps in (10, 200)]
    headers = (plait.emit(model, tmp_path, cpu="cortex-m4")[0] for model in models)
    short, long = (emitted.macros(header)["ARENA_BYTES"] for header in headers)
    assert long == short < 2048


@pytest.mark.parametrize("op", ["GRU", "LSTM"])
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("last_of", ["all", "h"])
def test_the_result_is_onnx_runtimes(op, direction, last_of):
    model = recurrence(op, direction, 9, last_of)
    x = np.random.default_rng(1).standard_normal((9, 1, WIDTH), np.float32)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    actual = run_emitted(model, [x], expected, cpu="cortex-m3")
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-5)
