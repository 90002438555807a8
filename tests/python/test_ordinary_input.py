"""Models and arrays as people have them."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import plait
from modules import read_only, unaligned
from onnx_models import Builder, assert_agrees, floats
from plait._cli import main

X, WEIGHTS, BIAS = floats(2, 3), floats(2, 3, seed=1), floats(3)
Y = (X + BIAS) * WEIGHTS


def affine():
    builder = Builder()
    bias = builder.node("Constant", outputs=["bias"], value=numpy_helper.from_array(BIAS))[0]
    shifted = builder.node("Add", builder.input(X, "x"), bias)
    return builder.model(*builder.node("Mul", shifted, WEIGHTS, outputs=["y"]))


def save_with_data(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    external = {"save_as_external_data": True, "size_threshold": 0, "convert_attribute": True}
    onnx.save(affine(), path, format="protobuf", **external, **options)


@pytest.mark.parametrize("name", ["NET.ONNX", "my models/größe 模型.Onnx", "no extension"])
def test_any_path(tmp_path, name):
    path = tmp_path / name
    save_with_data(path, location="die größen.bin")
    for source in (path, str(path)):
        np.testing.assert_array_equal(plait.compile(source)(X), Y)
    given, saved = path.with_name("é x.NPY"), path.with_name("é y.npz")
    with given.open("wb") as file:
        np.save(file, np.asfortranarray(X))
    assert main(["run", str(path), "--input", f"x={given}", "--output", str(saved)]) == 0
    np.testing.assert_array_equal(np.load(saved)["y"], Y)
    assert main(["compile", str(path), "-o", str(path.with_name("é out"))]) == 0
    assert (path.with_name("é out") / "net.c").exists()


def test_any_path_to_a_tflite_model(tmp_path, published_model):
    original = published_model("resnet8.tflite")
    copy = tmp_path / "größe 模型.TFLITE"
    copy.write_bytes(original.read_bytes())
    assert str(plait.load(copy)) == str(plait.load(str(original)))


def test_each_weight_in_a_file_of_its_own(tmp_path, monkeypatch):
    save_with_data(tmp_path / "net.onnx", all_tensors_to_one_file=False)
    monkeypatch.chdir(tmp_path)
    np.testing.assert_array_equal(plait.compile("net.onnx")(X), Y)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_cache_of_links(tmp_path, link):
    save_with_data(tmp_path / "blobs" / "net.onnx", location="data")
    (tmp_path / "snapshot").mkdir()
    for name in ("net.onnx", "data"):
        link(tmp_path / "blobs" / name, tmp_path / "snapshot" / name)
    np.testing.assert_array_equal(plait.compile(tmp_path / "snapshot" / "net.onnx")(X), Y)


def test_a_model_in_memory_does_not_look_for_its_data(tmp_path, monkeypatch):
    save_with_data(tmp_path / "net.onnx", location="data")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(plait.Error, match="external"):
        plait.load(onnx.load("net.onnx", load_external_data=False))


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_any_layout_of_an_array(target):
    module = plait.compile(affine(), target)
    for x in (np.asfortranarray(X), X.repeat(2, axis=1)[:, ::2], unaligned(X), read_only(X)):
        np.testing.assert_array_equal(module(x), Y)


def test_a_weight_written_twice():
    model = affine()
    model.graph.initializer.append(model.graph.initializer[0])
    np.testing.assert_array_equal(plait.compile(model)(X), Y)


def test_nodes_out_of_order():
    model = affine()
    model.graph.node.reverse()
    before = model.SerializeToString()
    assert_agrees(model, {"x": X})
    assert model.SerializeToString() == before


def test_a_functions_nodes_out_of_order_do_not_read_the_callers_names():
    builder = Builder()
    builder.node("Relu", builder.input(X, "x"), outputs=["t"])
    model = builder.model(builder.node("F", "t", domain="local"))
    body = [helper.make_node("Add", ["t", "t"], ["b"]), helper.make_node("Neg", ["a"], ["t"])]
    model.functions.append(
        helper.make_function("local", "F", ["a"], ["b"], body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    np.testing.assert_array_equal(plait.compile(model)(X), -2 * np.maximum(X, 0))
    del model.functions[0].node[1]
    with pytest.raises(plait.Error, match="nothing in the function 'F' defines 't'"):
        plait.load(model)
