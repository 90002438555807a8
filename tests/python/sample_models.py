"""The small models, with seeded random weights, that the manual's examples read.

Run this file to write them into docs/examples again.
"""

from pathlib import Path

import numpy as np
import onnx

from tflite_builder import Operator, Tensor, constant, model_of, serialize
from tflite_lstm import lstm
from tflite_models import ACTIVATIONS, SAME

FOLDER = Path(__file__).resolve().parents[2] / "docs" / "examples"


def classifier(random):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        classifier (float[1, 3, 32, 32] image) => (float[1, 10] scores) {
            edges = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (image, w1, b1)
            stem = Relu(edges)
            narrow = Conv(stem, w2)
            wide = Conv <pads = [1, 1, 1, 1]> (stem, w3)
            both = Concat <axis = 1> (narrow, wide)
            features = Relu(both)
            pooled = GlobalAveragePool(features)
            flat = Flatten(pooled)
            logits = Gemm(flat, w4)
            scores = Softmax(logits)
        }
    """)
    shapes = {
        "w1": (8, 3, 3, 3),
        "b1": (8,),
        "w2": (8, 8, 1, 1),
        "w3": (8, 8, 3, 3),
        "w4": (16, 10),
    }
    for name, shape in shapes.items():
        weights = 0.2 * random.standard_normal(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    return model.SerializeToString()


def keyword_spotter(random):
    def tensor(name, shape, scale=0.05, zero_point=-20):
        return Tensor("int8", shape, scale, zero_point, fields={"name": name})

    def with_weights(x, shape, scale):
        weights = constant(random.integers(-127, 128, shape), "int8", scale)
        return [x, weights, constant(random.integers(-99, 100, shape[0]), "int32", x.scale * scale)]

    def conv(x, y, kernel, stride):
        options = {"padding": SAME, "strideH": stride, "strideW": stride}
        options["fusedActivationFunction"] = ACTIVATIONS["relu"]
        inputs = with_weights(x, (y.shape[3], kernel, kernel, x.shape[3]), 0.002)
        return Operator("CONV_2D", inputs, y, "Conv2D", options)

    sound = tensor("spectrogram", (1, 24, 10, 1))
    stem, features = tensor("stem", (1, 12, 5, 8)), tensor("features", (1, 6, 3, 8))
    logits, scores = tensor("logits", (1, 4)), tensor("scores", (1, 4), 1 / 256, -128)
    dense = with_weights(features, (4, 6 * 3 * 8), 0.001)
    return serialize(
        model_of(
            conv(sound, stem, 3, 2),
            conv(stem, features, 3, 2),
            Operator("FULLY_CONNECTED", dense, logits, "FullyConnected"),
            Operator("SOFTMAX", [logits], scores, "Softmax", {"beta": 1.0}),
        )
    )


def recurrent(random):
    operator, _ = lstm(random, "float32", steps=1)
    return serialize(model_of(operator))


BUILDERS = {"model.onnx": classifier, "model.tflite": keyword_spotter, "lstm.tflite": recurrent}

if __name__ == "__main__":
    for name, build in BUILDERS.items():
        (FOLDER / name).write_bytes(build(np.random.default_rng(0)))
