"""Builds small ONNX models, and compares Plait's results with unoptimized ONNX Runtime's."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import plait


def floats(*shape, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), np.float32)


def steps(dtype, *shape, seed=0):
    """Integers from the whole range of the type."""
    limits = np.iinfo(dtype)
    random = np.random.default_rng([seed, *shape])
    return np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def ints(*values):
    return np.array(values, np.int64)


def reals(*values):
    return np.array(values, np.float32)


class Builder:
    """Each method returns the name of the value that it adds."""

    def __init__(self, opset=17):
        self.opset = opset
        self.graph = onnx.GraphProto(name="test")
        self.feeds = {}

    def input(self, array, name=None, shape=None):
        name = name or f"input{len(self.feeds)}"
        self.feeds[name] = array
        element_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.input.append(
            helper.make_tensor_value_info(name, element_type, shape or array.shape)
        )
        return name

    def constant(self, array):
        name = f"constant{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def node(self, op, *inputs, outputs=None, **attributes):
        """An input is a value's name, or else a constant. With `outputs`, returns that list."""
        inputs = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        names = outputs or [f"{op.lower()}{len(self.graph.node)}"]
        self.graph.node.append(helper.make_node(op, inputs, names, **attributes))
        return outputs or names[0]

    def model(self, *outputs):
        model = helper.make_model(
            self.graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)]
        )
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        return model


def open_onnxruntime(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # An error is raised as well.
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_onnxruntime(model, feeds):
    session = open_onnxruntime(model)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, feeds), strict=True))


def assert_agrees(model, feeds, **options):
    """Compares each element."""
    actual = plait.compile(model, **options).run(feeds)
    expected = run_onnxruntime(model, feeds)
    assert list(actual) == list(expected)
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], array, rtol=1e-5, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], array, strict=True)


def agree(builder, outputs, **options):
    """The same, for what a builder holds."""
    assert_agrees(builder.model(*outputs), builder.feeds, **options)
