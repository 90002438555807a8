"""Files that users may have stored, which every later version must open. Never write them again.

The values expected of `operators`, whose graph has every kind of expression and tensor, came from
ONNX Runtime, and those of `lstm` from `tflite_lstm.stream_by_numpy`.
"""

import pickle
from pathlib import Path

import numpy as np

import plait

FOLDER = Path(__file__).with_name("saved_format1")


def test_a_graph_of_every_construct():
    module = plait.load_module(FOLDER / "operators.plait", check_weights=True)
    assert [port.name for port in module.inputs] == ["x", 'k "é"\n', "if", "image"]
    with np.load(FOLDER / "operators.npz") as file:
        arrays = list(file.values())
    for actual, expected in zip(module(*arrays[:4]), arrays[4:], strict=True):
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual, expected, strict=True)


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
