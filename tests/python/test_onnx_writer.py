"""The ONNX that vendors' compilers are given, against ONNX Runtime on the original."""

import numpy as np
import onnx
import pytest

import plait
import runtime_models
from onnx_models import Builder, floats, ints, run_onnxruntime
from runtime_models import conv, image


def written(model, folder):
    """Sophon takes the most operators, and its subgraphs keep their batch."""
    plait.emit(model, folder, target="sophon")
    (path,) = folder.glob("*.onnx")
    subgraph = onnx.load(path)
    onnx.checker.check_model(subgraph, full_check=True)
    return subgraph


def after_a_layer(function, frames=1):
    b = Builder()
    return b.model(conv(b, function(b, conv(b, image(b, frames), 3, 4)), 4, 2))


def node(op_type, *constants, **attributes):
    return lambda b, x: b.node(op_type, x, *constants, **attributes)


def gram(b, x):
    return b.node("MatMul", x, b.node("Transpose", b.node("Tanh", x), perm=[0, 1, 3, 2]))


def joined(b, x):
    return b.node("Concat", x, b.node("Exp", x), axis=2)


def both(op_type):
    return lambda b, x: b.node(op_type, b.node("Tanh", x), b.node("Exp", x))


ZERO, SIX = np.float32(0), np.float32(6)
SPELLINGS = [
    (node("Max", ZERO), "Relu"),
    (node("Clip", ZERO, SIX), "Clip"),
    (node("Min", np.float32(0.5)), "Clip"),
    (node("LeakyRelu", alpha=0.25), "LeakyRelu"),
    (node("PRelu", floats(4, 1, 1)), "PRelu"),
    (node("Sigmoid"), "Sigmoid"),
    (node("ReduceMean", axes=[2, 3]), "GlobalAveragePool"),
    (node("AveragePool", kernel_shape=[9, 10]), "GlobalAveragePool"),
    (node("ReduceMean", axes=[2]), "ReduceMean"),
    (node("AveragePool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 0, 0, 1]), "AveragePool"),
    (node("MaxPool", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1), "MaxPool"),
    (node("Softmax", axis=3), "Softmax"),
    (node("Softmax", axis=1), "Transpose Softmax Transpose"),
    (node("Reshape", ints(2, 4, 15, 6)), "Reshape"),
    (node("Pad", ints(0, 0, 1, 0, 0, 0, 0, 2), np.float32(3)), "Pad"),
    (node("Slice", ints(1, 2), ints(5, 7), ints(2, 3)), "Slice Slice"),
    (node("Resize", "", np.float32([1, 1, 3, 2]), mode="nearest"), "Resize"),
    (gram, "Tanh Transpose MatMul"),
    (joined, "Exp Concat"),
    *((both(op), f"Tanh Exp {op}") for op in ("Add", "Sub", "Mul", "Div", "Max", "Min")),
]


@pytest.mark.parametrize(("function", "spelling"), SPELLINGS, ids=[s for _, s in SPELLINGS])
def test_each_operation(function, spelling, tmp_path):
    model = after_a_layer(function, frames=2)
    subgraph = written(model, tmp_path)
    assert [n.op_type for n in subgraph.graph.node] == ["Conv", *spelling.split(), "Conv"]
    x = floats(2, 3, 9, 10)
    (expected,) = run_onnxruntime(model, {model.graph.input[0].name: x}).values()
    actual = run_onnxruntime(subgraph, {"input0": x})["output0"]
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


def test_a_classifier_is_spelled_as_pytorch_would(tmp_path):
    subgraph = written(runtime_models.onnx_model("classifier"), tmp_path)
    assert [(opset.domain, opset.version) for opset in subgraph.opset_import] == [("", 11)]
    nodes = subgraph.graph.node
    expected = "Conv Clip Conv Conv Add Relu MaxPool GlobalAveragePool Flatten Gemm Softmax"
    assert [n.op_type for n in nodes] == expected.split()
    assert nodes[-1].name == "output0"
    assert len({n.name for n in nodes}) == len(nodes)


def test_padding_is_symmetric_where_it_can_be(tmp_path):
    b = Builder()
    model = b.model(conv(b, image(b), 3, 4, strides=[2, 2], pads=[1, 1, 1, 0]))
    (layer,) = written(model, tmp_path).graph.node
    assert onnx.helper.get_node_attr_value(layer, "pads") == [1, 1, 1, 1]
