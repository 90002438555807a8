"""A model file is known by its contents, and one in another format is called what it is."""

import bz2
import gzip
import lzma
import pickle
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import plait
from plait._cli import main

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"
ONNX, TFLITE = EXAMPLES / "model.onnx", EXAMPLES / "model.tflite"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", ["net", "net.lite", "net.tflite.1", "net.onnx", "net.tflite"])
@pytest.mark.parametrize("original", [ONNX, TFLITE], ids=["onnx", "tflite"])
def test_a_model_by_any_extension(original, name):
    shutil.copy(original, name)
    assert str(plait.load(name)) == str(plait.load(original))


def test_every_way_in_takes_tflite_by_another_extension(capsys):
    shutil.copy(TFLITE, "net.bin")
    module = plait.compile(TFLITE)
    x = np.ones(module.inputs[0].shape, module.inputs[0].dtype)
    np.testing.assert_array_equal(plait.compile("net.bin")(x), module(x))
    assert main(["compile", "net.bin", "-o", "command"]) == 0
    for plain, other in zip(plait.emit(TFLITE, "a"), plait.emit("net.bin", "b"), strict=True):
        assert plain.read_bytes() == other.read_bytes() == Path("command", plain.name).read_bytes()
    assert main(["verify", "net.bin"]) == 0
    assert "LiteRT" in capsys.readouterr().out


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
@pytest.mark.parametrize("original", [ONNX, TFLITE], ids=["onnx", "tflite"])
def test_a_model_s_bytes_are_as_good_as_its_file(original, kind):
    content = kind(original.read_bytes())
    assert str(plait.load(content)) == str(plait.load(original))
    module = plait.compile(original)
    x = np.ones(module.inputs[0].shape, module.inputs[0].dtype)
    np.testing.assert_array_equal(plait.compile(content)(x), module(x))
    for plain, other in zip(plait.emit(original, "a"), plait.emit(content, "b"), strict=True):
        assert plain.read_bytes() == other.read_bytes()
    with pytest.raises(ValueError, match=r"^the buffer is .*cut short"):
        plait.load(content[:600])


def test_a_pytorch_file_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("net.pt2").write_bytes(as_archive("zip"))
    with pytest.raises(NotImplementedError, match="pip install torch"):
        plait.load("net.pt2")


def as_ort():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = "saved.ort"
    onnxruntime.InferenceSession(ONNX, options)
    return Path("saved.ort").read_bytes()


def as_text(form):
    return onnx.serialization.registry.get(form).serialize_proto(onnx.load(ONNX))


def as_archive(form):
    return Path(shutil.make_archive("saved", form, EXAMPLES, ONNX.name)).read_bytes()


OTHERS = {
    "net.ort": (as_ort, r"ONNX Runtime's \.ort format"),
    "net.onnx.gz": (lambda: gzip.compress(ONNX.read_bytes()), "gzip"),
    "net.tflite.gz": (lambda: gzip.compress(TFLITE.read_bytes()), "gzip"),
    "net.onnx.bz2": (lambda: bz2.compress(ONNX.read_bytes()), "bzip2"),
    "net.onnx.xz": (lambda: lzma.compress(ONNX.read_bytes()), "xz"),
    "net.zip": (lambda: as_archive("zip"), "a zip archive"),
    "net.tar": (lambda: as_archive("tar"), "a tar archive"),
    "net.json": (lambda: as_text("json"), "text"),
    "net.textproto": (lambda: as_text("textproto"), "text"),
    "net.onnxtxt": (lambda: as_text("onnxtxt"), "text"),
    "utf16.json": (lambda: as_text("json").decode().encode("utf-16"), "text"),
    "net.pkl": (lambda: pickle.dumps({"weight": 1}), "a pickle"),
    "net.safetensors": (lambda: b'\x08\0\0\0\0\0\0\0{"a":{}}', "a safetensors file"),
    "download": (lambda: b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
    "image.png": (lambda: b"\x89PNG\r\n\x1a\n" + bytes(99), "starts with .*PNG"),
}


@pytest.mark.parametrize("own_name", OTHERS)
def test_another_format_is_named(own_name):
    make, kind = OTHERS[own_name]
    content = make()
    for name in (own_name, "net.onnx", "net.tflite"):
        Path(name).write_bytes(content)
        for call in (plait.load, plait.compile, lambda path: plait.emit(path, "out")):
            with pytest.raises(ValueError, match=f"'{name}' is not .* model: it .*{kind}") as error:
                call(name)
            assert "cut short" not in str(error.value)


def test_a_cut_model_is_not_taken_for_another_format():
    content = ONNX.read_bytes()
    for length in (2, 9, 30, 600, len(content) // 2):
        Path("net.onnx").write_bytes(content[:length])
        with pytest.raises(ValueError, match="cut short"):
            plait.load("net.onnx")
