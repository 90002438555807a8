"""SVDF. LiteRT lacks an int8 state, so NumPy stands in for TFLite Micro there."""

import numpy as np
import pytest

import plait
from plait._tflite.reader import read_model
from test_tflite_state import TARGETS, assert_streams, bound
from tflite_builder import Operator, Tensor, constant, model_of, serialize, stream_litert
from tflite_models import random_values, rescale_all

BATCH, DEPTH, UNITS, MEMORY = 2, 16, 5, 4


def svdf(random, kind, rank):
    """`kind` is "float32", "hybrid", or the type of an integer layer's state."""
    filters, is_float = UNITS * rank, kind in ("float32", "hybrid")
    shapes = (filters, DEPTH), (filters, MEMORY)
    x, y, state = (Tensor("float32", (BATCH, n)) for n in (DEPTH, UNITS, filters * MEMORY))
    weights = [constant(random.integers(-127, 127, shape), "int8", 0.004) for shape in shapes]
    bias = constant(random.normal(size=UNITS), "float32")
    if kind == "float32":
        weights = [constant(w.data * w.scale, kind) for w in weights]
    elif not is_float:
        x, y = Tensor("int8", x.shape, 0.02, 5), Tensor("int8", y.shape, 0.04, -9)
        state = Tensor(kind, state.shape, *((0.03, 20) if kind == "int8" else (0.0003, 0)))
        weights[1] = constant(weights[1].data, kind, 0.004)
        bias = constant(random.integers(-900, 900, UNITS), "int32", state.scale * 0.004)
    state.fields = {"isVariable": True}
    options = {"rank": rank, "fusedActivationFunction": 1, "asymmetricQuantizeInputs": rank > 1}
    return Operator("SVDF", [x, *weights, bias, state], y, "SVDF", options)


def stream_by_numpy(operands, y, frames):
    """Each operand is its data, scale and zero point."""
    (_, x_scale, x_zero), (w, w_scale, _), (taps, t_scale, _), (bias, *_), (kept, scale, zero) = (
        operands
    )
    limits, memory = np.iinfo(kept), np.zeros((len(frames[0]), *taps.shape), np.int64)
    for x in frames:
        sums = (x.astype(np.int64) - x_zero) @ w.T
        newest = (rescale_all(sums, float(x_scale * w_scale / scale)) + zero).clip(
            limits.min, limits.max
        )
        memory = np.concatenate([memory[..., 1:], newest[..., None] - zero], -1)
        sums = (memory * taps).reshape(len(x), bias.size, -1).sum(-1) + bias
        yield [
            (rescale_all(sums, float(scale * t_scale / y[0])) + y[1]).clip(-128, 127).astype("b")
        ]


def by_numpy(path, node, frames):
    tensors = read_model(str(path)).tensors

    def described(x):
        return x.array() if x.data.size else x.dtype, x.scales[0], x.zero_points[0]

    operands = [described(tensors[name]) for name in node.inputs]
    return list(stream_by_numpy(operands, described(tensors[node.outputs[0]])[1:], frames))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("kind", ["float32", "hybrid", "int16", "int8"])
def test_a_stream_of_frames(tmp_path, kind, rank, target):
    random, path = np.random.default_rng(rank), tmp_path / "model.tflite"
    operator = svdf(random, kind, rank)
    path.write_bytes(serialize(model_of(operator)))
    x = operator.inputs[0]
    frames = [[random_values(random, x.dtype, x.shape)] for _ in range(2 * MEMORY)]
    oracles = [] if kind == "int8" else [stream_litert(path.read_bytes(), frames)]
    if kind.startswith("int"):
        oracles.append(by_numpy(path, read_model(str(path)).operators[0], [f[0] for f in frames]))
    module = plait.compile(path, target)
    for expected in oracles:
        assert len(np.unique(expected)) > 10
        assert_streams(bound(module)[0], frames, expected, 1e-4)


@pytest.mark.parametrize("target", TARGETS)
def test_each_layer_of_the_published_model(published_model, target):
    path = published_model("svdf_int8.tflite")
    model = read_model(str(path))
    layers = [node for node in model.operators if node.code == "SVDF"]
    names = [name for node in layers for name in (node.inputs[0], node.outputs[0])]
    names = list(dict.fromkeys(names + model.outputs))
    run, _ = bound(plait.compile(plait.load(path, outputs=names), target))
    random = np.random.default_rng(0)
    frames = random.integers(-(2**15), 2**15, (40, 1, 96), np.int16)
    values = dict(
        zip(
            names, zip(*(run([x >> i % 9]) for i, x in enumerate(frames)), strict=True), strict=True
        )
    )
    for node in layers:
        expected = by_numpy(path, node, values[node.inputs[0]])
        np.testing.assert_array_equal(values[node.outputs[0]], np.concatenate(expected))
