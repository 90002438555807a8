"""Files that users may have stored, which every later version must open. Never write them again.

The values expected of `operators` and `updates` came from ONNX Runtime, those of `quantized` from
LiteRT's reference kernels, and those of `lstm` from `tflite_lstm.stream_by_numpy`.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest

import plait
from plait import _core
from plait._options import make_options

FOLDER = Path(__file__).with_name("saved_format1")


@pytest.mark.parametrize("name", ["operators", "updates", "quantized"])
def test_graphs_of_each_kind_of_expression_and_tensor(name):
    module = plait.load_module(FOLDER / f"{name}.plait", check_weights=True)
    with np.load(FOLDER / f"{name}.npz") as file:
        arrays = iter(list(file.values()))
    results = module.run({port.name: next(arrays) for port in module.inputs})
    for actual, expected in zip(results.values(), arrays, strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


def test_names_that_need_quotes():
    module = plait.load_module(FOLDER / "operators.plait")
    assert [port.name for port in module.inputs] == ["x", 'k "é"\n', "if", "image"]


@pytest.mark.parametrize(("target", "accelerator"), [("c", "cmsis-nn"), ("vulkan", None)])
def test_stored_tags_still_let_a_graph_be_offloaded(target, accelerator):
    graph = plait.load_module(FOLDER / "quantized.plait")._origin.graph
    options = make_options("plan", target, "generic", 1, (), (), False, accelerator, None)
    _, _, report, *_ = _core.plan(graph, options)
    assert report["offloaded_macs"] > 0.9 * report["macs"]


def test_literals_and_a_pickled_port():
    module, port = pickle.loads((FOLDER / "literals.pickle").read_bytes())
    assert port == module.inputs[0]
    odd, nan, zero = module(np.float32([1, 1, 1]))
    np.testing.assert_array_equal(odd, [2, 4, 6])
    assert np.isnan(nan).all() and np.signbit(zero).all()


def test_a_quantized_model_with_state_and_code_from_another_build():
    module = plait.load_module(FOLDER / "lstm.plait", check_weights=True)
    assert module.threads == 1
    (source,), (result,) = module.inputs, module.outputs
    x, y = np.empty(source.shape, np.int8), np.empty(result.shape, np.int8)
    bound = module.bind({source.name: x}, {result.name: y})
    with np.load(FOLDER / "lstm.npz") as file:
        for frame, expected in zip(file["frames"], file["expected"], strict=True):
            x[...] = frame
            bound.run()
            np.testing.assert_array_equal(y, expected)


def test_a_pickle_with_a_free_dimension():
    module = pickle.loads((FOLDER / "free_dimension.pickle").read_bytes())
    np.testing.assert_array_equal(module(np.ones((2, 3), np.float32)), [[2, 3, 4]] * 2)
