"""Whole networks against ONNX Runtime, and the examples in the documentation."""

import re
import runpy

import numpy as np
import onnx
import pytest

import plait
from conftest import ROOT
from onnx_models import Builder, floats, ints, run_onnxruntime


def assert_close_in_norm(model, feeds):
    actual = plait.compile(model).run(feeds)
    for name, expected in run_onnxruntime(model, feeds).items():
        assert actual[name].shape == expected.shape
        assert np.linalg.norm(actual[name] - expected) < 1e-4 * np.linalg.norm(expected)


class Network(Builder):
    def weights(self, *shape):
        return floats(*shape, seed=len(self.graph.initializer))

    def layer(self, x, inputs, outputs, size, stride=1, groups=1):
        """A convolution and its batch norm."""
        filters = self.weights(outputs, inputs // groups, size, size)
        filters /= np.sqrt(filters[0].size)
        x = self.node("Conv", x, filters, strides=[stride] * 2, pads=[size // 2] * 4, group=groups)
        scale, bias, mean, variance = 0.3 * self.weights(4, outputs)
        return self.node("BatchNormalization", x, 1 + scale, bias, mean, np.exp(variance))

    def classifier(self, x, channels):
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        return self.node("Gemm", x, self.weights(10, channels), self.weights(10), transB=1)


@pytest.mark.parametrize("shape", [(1, 3, 56, 56), (2, 3, 37, 29)])
def test_residual_network(shape):
    net = Network()
    x = net.node("Relu", net.layer(net.input(floats(*shape)), 3, 16, 7, stride=2))
    x = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for inputs, outputs, stride in [(16, 64, 1), (64, 64, 1), (64, 80, 2)]:
        width = outputs // 4
        y = net.node("Relu", net.layer(x, inputs, width, 1))
        y = net.node("Relu", net.layer(y, width, width, 3, stride))
        shortcut = x if inputs == outputs else net.layer(x, inputs, outputs, 1, stride)
        x = net.node("Relu", net.node("Add", net.layer(y, width, outputs, 1), shortcut))
    assert_close_in_norm(net.model(x, net.classifier(x, 80)), net.feeds)


@pytest.mark.parametrize("shape", [(1, 3, 56, 56), (2, 3, 37, 29)])
def test_inverted_residual_network(shape):
    net = Network()

    def relu6(x):
        return net.node("Clip", x, np.float32(0), np.float32(6))

    x = relu6(net.layer(net.input(floats(*shape)), 3, 16, 3, stride=2))
    for inputs, outputs, stride in [(16, 24, 2), (24, 24, 1), (24, 32, 2)]:
        width = 6 * inputs
        y = relu6(net.layer(x, inputs, width, 1))
        y = net.layer(relu6(net.layer(y, width, width, 3, stride, width)), width, outputs, 1)
        x = net.node("Add", x, y) if inputs == outputs else y
    assert_close_in_norm(net.model(x, net.classifier(x, 32)), net.feeds)


def test_channel_shuffle_network():
    net = Network()
    x = net.layer(net.input(floats(1, 3, 14, 14)), 3, 28, 3)
    for block in range(2):
        kept, y = net.node("Split", x, axis=1, outputs=[f"kept{block}", f"changed{block}"])
        y = net.node("Relu", net.layer(net.layer(y, 14, 14, 3, groups=14), 14, 14, 1))
        x = net.node("Reshape", net.node("Concat", kept, y, axis=1), ints(1, 2, 14, 14, 14))
        x = net.node("Reshape", net.node("Transpose", x, perm=[0, 2, 1, 3, 4]), ints(1, 28, 14, 14))
    assert_close_in_norm(net.model(x, net.classifier(x, 28)), net.feeds)


@pytest.mark.parametrize("name", ["ultraface.onnx", "fastestdet.onnx"])
def test_published_model(name, published_model):
    model = onnx.load(published_model(name))
    assert_close_in_norm(model, {x.name: floats(*x.shape) for x in plait.load(model).inputs})


def test_the_demo(capsys):
    runpy.run_path(ROOT / "docs" / "examples" / "small_network.py")
    assert re.search(r"conv2d.*\+.*relu", capsys.readouterr().out)
