"""Writes net.onnx in the working directory, runs it on the Toy accelerator, and checks it."""

from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import plait

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 17]>
    net (float[1, 3, 32, 32] image) => (float[1, 4, 10, 10] scores) {
        centred = Sub(image, mean)
        edges = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (centred, w1, b1)
        features = Relu(edges)
        scores = Conv(features, w2)
    }
""")
random = np.random.default_rng(0)
shapes = {"mean": (3, 1, 1), "w1": (16, 3, 3, 3), "b1": (16,), "w2": (4, 16, 7, 7)}
for name, shape in shapes.items():
    weights = 0.1 * random.standard_normal(shape, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
onnx.save(model, "net.onnx")

image = random.random((1, 3, 32, 32), np.float32)
(expected,) = ReferenceEvaluator(model).run(None, {"image": image})
for target in ("llvm", "c"):
    module = plait.compile("net.onnx", target, accelerator=Path(__file__).with_name("toy.py"))
    np.testing.assert_allclose(module(image), expected, rtol=1e-5, atol=1e-5)
    devices = [kernel["device"] for kernel in module.report["kernels"]]
    print(f"{target}: correct, on {devices}, with {module.report['copied_bytes']} bytes copied")
