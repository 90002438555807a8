"""What docs/limits.md states: a model at a limit works, and one beyond it is refused."""

import numpy as np
import onnx
import pytest
from onnx import helper

import plait
from emitted import Program
from onnx_models import Builder, floats, ints
from plait import ops, te
from scaling import mixed_chain

X = floats(3)


def test_rank():
    def of_rank(rank):
        builder = Builder()
        x = builder.node("Reshape", builder.input(X), ints(*[1] * (rank - 1), 3))
        return builder.model(builder.node("Neg", x))

    np.testing.assert_array_equal(plait.compile(of_rank(32))(X).ravel(), -X)
    with pytest.raises(plait.Error, match=r"33.*at most 32"):
        plait.load(of_rank(33))


def test_elements():
    assert te.placeholder((2**23, 2**23), "int8").shape == (2**23, 2**23)
    with pytest.raises(plait.Error, match=r"at most 2\^46 elements"):
        te.placeholder((2**23, 2**23 + 1), "int8")


def test_elements_of_a_constant():
    def last_of_range(count):
        builder = Builder()
        steps = builder.node("Range", np.int64(0), np.int64(count), np.int64(1))
        return builder.model(builder.node("Gather", steps, np.int64(-1)))

    assert plait.compile(last_of_range(2**32))() == 2**32 - 1
    with pytest.raises(plait.Error, match=r"Range.*at most 2\^32"):
        plait.load(last_of_range(2**32 + 1))


def test_a_shape_may_come_from_a_large_constant():
    builder = Builder()
    one = onnx.numpy_helper.from_array(ints(1))
    ones = builder.node("ConstantOfShape", ints(3 << 26), value=one)
    shape = builder.node("Div", builder.node("ReduceSum", ones), np.int64(1 << 26))
    graph = plait.load(builder.model(builder.node("Expand", builder.input(X[:1]), shape)))
    assert [tensor.shape for tensor in graph.outputs.values()] == [(3,)]


def test_nodes():
    builder = Builder()
    model = builder.model(builder.node("Neg", builder.input(X)))
    model.graph.MergeFromString(onnx.GraphProto(node=[{}]).SerializeToString() * 1_000_000)
    with pytest.raises(plait.Error, match="1,000,001 nodes; expected at most 1,000,000"):
        plait.load(model)


def calling(callees, calls=1):
    """F0(x), where each Fi makes `calls` calls of F`callees[i]`, and the last function negates."""
    builder = Builder()
    model = builder.model(builder.node("F0", builder.input(X), domain="local"))
    model.opset_import.append(helper.make_opsetid("local", 1))
    for number, callee in enumerate([*callees, None]):
        op, domain = ("Neg", "") if callee is None else (f"F{callee}", "local")
        body = [helper.make_node(op, [f"v{i}"], [f"v{i + 1}"], domain=domain) for i in range(calls)]
        model.functions.append(
            helper.make_function(
                "local", f"F{number}", ["v0"], [f"v{calls}"], body, model.opset_import
            )
        )
    return model


def test_nested_functions():
    np.testing.assert_array_equal(plait.compile(calling(range(1, 30)))(X), -X)
    for depth in (31, 2000):
        with pytest.raises(plait.Error, match="nest more than 30 deep"):
            plait.load(calling(range(1, depth)))


def test_functions_that_multiply():
    with pytest.raises(plait.Error, match="more than 1,000,000 nodes"):
        plait.load(calling(range(1, 20), calls=10))


@pytest.mark.parametrize("callees", [[0], [1, 2, 0]], ids=str)
def test_recursion(callees):
    with pytest.raises(plait.Error, match="'F0' calls itself"):
        plait.load(calling(callees))


def nested_branches(depth):
    builder = Builder()
    builder.input(X, "x")
    builder.input(np.array(True), "flag")
    model = builder.model(f"v{depth}")
    graph = model.graph
    for level in range(depth, 0, -1):
        same = helper.make_node("Identity", ["x"], [f"same{level}"])
        other = helper.make_graph([same], "else", [], [onnx.ValueInfoProto(name=f"same{level}")])
        node = graph.node.add(op_type="If", input=["flag"], output=[f"v{level}"])
        node.attribute.append(helper.make_attribute("else_branch", other))
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "then"
        graph.output.add(name=f"v{level - 1}")
    graph.node.add(op_type="Neg", input=["x"], output=["v0"])
    return model


def test_nested_subgraphs(tmp_path):
    path = tmp_path / "deep.onnx"
    path.write_bytes(nested_branches(30).SerializeToString())
    np.testing.assert_array_equal(plait.compile(path)(X, np.True_), -X)
    for depth in (31, 40):
        path.write_bytes(nested_branches(depth).SerializeToString())
        with pytest.raises(plait.Error, match=r"deep\.onnx.*nest more than 30 deep"):
            plait.load(path)


def test_expression_depth():
    x = te.placeholder((3,), "float32")

    def nested(i):
        value = x[i]
        for _ in range(600):
            value = x[i] - value
        return value

    with pytest.raises(plait.Error, match="512"):
        te.compute((3,), nested)


def test_a_long_object_returns_the_step_that_failed(tmp_path):
    x, at = te.placeholder((3,), "float32", "x"), te.placeholder((300, 3), "int64", "at")
    steps = [x]
    for row in range(300):
        steps.append(ops.take(steps[-1], at[row], 0))
    plait.emit(plait.Graph([x, at], steps[1:]), tmp_path, target="llvm")
    program = Program(tmp_path, flags=["-O0"])
    for row in (0, 127, 128, 299):
        indices = np.zeros((300, 3), np.int64)
        indices[row] = 3
        program.run([X, indices], [X] * 300)
        assert program.status == row + 1


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_a_long_chain(tmp_path, target):
    model, x, y = mixed_chain(1000)
    module = plait.compile(model, target)
    assert len(module.report["kernels"]) >= 200
    np.testing.assert_array_equal(module(x), y)
    plait.emit(model, tmp_path, target=target, weights_file=True)
    np.testing.assert_array_equal(*Program(tmp_path, flags=["-O0"]).run([x], [y]), y)
