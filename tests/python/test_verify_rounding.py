"""`plait verify` tells a step of rounding from a fault, for both formats."""

import numpy as np
import onnx
import pytest

import plait
from onnx_models import Builder, floats, reals, steps
from plait._cli import main
from plait._onnx import importer as onnx_importer
from plait._tflite import importer as tflite_importer
from tflite_builder import run_litert


def verify(capsys, path):
    status = main(["verify", str(path)])
    return status, " ".join("".join(capsys.readouterr()).split())


def spoil(monkeypatch, importer, name, change):
    right = importer.CONVERTERS[name]
    monkeypatch.setitem(
        importer.CONVERTERS, name, lambda node, *inputs: change(right(node, *inputs))
    )


def test_dense_layers_that_litert_rounds_otherwise(published_model, capsys, monkeypatch):
    path = published_model("ad.tflite")
    status, text = verify(capsys, path)
    assert (status, "differs by rounding" in text) == (0, True)

    spoil(monkeypatch, tflite_importer, "FULLY_CONNECTED", lambda y: y | 2)
    status, text = verify(capsys, path)
    assert status == 1
    assert "differs from LiteRT's" in text
    assert "from FULLY_CONNECTED node 0" in text


def test_a_step_is_a_fault_where_the_runtimes_round_alike(published_model, capsys, monkeypatch):
    spoil(monkeypatch, tflite_importer, "DEPTHWISE_CONV_2D", lambda y: y | 1)
    spoil(monkeypatch, tflite_importer, "SOFTMAX", lambda y: y ^ 1)
    status, text = verify(capsys, published_model("kws.tflite"))
    assert (status, "from DEPTHWISE_CONV_2D node 1" in text) == (1, True)


def test_a_model_that_litert_cannot_run(published_model, capsys):
    status, text = verify(capsys, published_model("svdf_int8.tflite"))
    assert (status, "LiteRT cannot run this model" in text) == (1, True)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_int8_weights_under_floats(published_model, capsys, target):
    path, x = published_model("kws_dynamic_range.tflite"), floats(1, 49, 10, 1) * 5
    (expected,) = run_litert(path.read_bytes(), [x])
    # One activation on the other side of a step moves the scores by about this much.
    np.testing.assert_allclose(plait.compile(path, target)(x), expected, atol=1e-3)
    assert verify(capsys, path)[0] == 0


@pytest.mark.parametrize(("error", "status"), [(1, 0), (2, 1)])
def test_an_onnx_model_may_be_one_step_off(tmp_path, capsys, monkeypatch, error, status):
    b, scale = Builder(), np.float32(0.1)
    q = b.node("QuantizeLinear", b.node("Tanh", b.input(floats(64))), scale, np.int8(0))
    onnx.save(b.model(b.node("Exp", b.node("DequantizeLinear", q, scale))), tmp_path / "m.onnx")
    spoil(monkeypatch, onnx_importer, "QuantizeLinear", lambda y: y + error)
    actual, text = verify(capsys, tmp_path / "m.onnx")
    assert actual == status
    assert ("QuantizeLinear node" if status else "differs by rounding") in text


def test_a_fault_is_found_beyond_a_sequence(tmp_path, capsys, monkeypatch):
    b = Builder()
    rows = b.node("SplitToSequence", b.input(floats(3, 4)))
    first, last = (b.node("SequenceAt", rows, np.int64(at)) for at in (0, 2))
    onnx.save(b.model(b.node("Add", b.node("Tanh", first), last)), tmp_path / "m.onnx")
    spoil(monkeypatch, onnx_importer, "Tanh", lambda y: y * 1.01)
    status, text = verify(capsys, tmp_path / "m.onnx")
    assert (status, "from the Tanh node" in text) == (1, True)


@pytest.mark.parametrize(("factor", "status"), [(1.005, 0), (1.05, 1)])
def test_a_quantized_recurrence_may_drift_by_steps(tmp_path, capsys, monkeypatch, factor, status):
    b, name = Builder(), "com.microsoft.DynamicQuantizeLSTM"
    weights, scales = [steps("int8", 1, 4, 16)] * 2, [reals(0.01), np.int8([0])] * 2
    operands = b.input(floats(5, 3, 4)), *weights, *[""] * 5, *scales
    model = b.model(b.node("DynamicQuantizeLSTM", *operands, hidden_size=4, domain="com.microsoft"))
    model.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(model, tmp_path / "m.onnx")
    spoil(monkeypatch, onnx_importer, name, lambda ys: [ys[0] * factor])
    actual, text = verify(capsys, tmp_path / "m.onnx")
    assert actual == status
    assert ("DynamicQuantizeLSTM node" if status else "differs by rounding") in text
