"""plait.load on whole models: files, shapes, cuts and names."""

import re

import numpy as np
import onnx
import pytest
from onnx import helper

import plait
from onnx_models import Builder, assert_agrees, floats, ints
from plait import te


def two_branches(shape=None):
    """sum = relu(a) + b * weights."""
    builder = Builder()
    a, b = builder.input(floats(2, 3), "a", shape), builder.input(floats(3), "b")
    builder.node("Relu", a, outputs=["relu"])
    builder.node("Mul", b, floats(3, seed=1), outputs=["scaled"])
    builder.node("Add", "relu", "scaled", outputs=["sum"], name="the adder")
    return builder.model("sum"), builder.feeds


def test_tensors_keep_their_names():
    graph = plait.load(two_branches()[0], outputs=["sum", "relu"])
    assert [tensor.name for tensor in graph.inputs] == ["a", "b"]
    assert [(name, x.name) for name, x in graph.outputs.items()] == [("sum",) * 2, ("relu",) * 2]


def test_an_initializer_that_is_listed_as_an_input_is_a_constant():
    model, feeds = two_branches()
    model.graph.input.append(
        helper.make_tensor_value_info("constant0", onnx.TensorProto.FLOAT, [3])
    )
    assert [tensor.name for tensor in plait.load(model).inputs] == ["a", "b"]
    assert_agrees(model, feeds)


def test_outputs_may_be_inputs_or_the_same_value():
    builder = Builder()
    x = builder.input(floats(4))
    y = builder.node("Neg", x)
    model = builder.model(builder.node("Identity", y), x, y, builder.node("Identity", x))
    assert_agrees(model, builder.feeds)


def test_shape_arithmetic_is_evaluated_at_import():
    builder = Builder()
    x = builder.input(floats(2, 6, 4), "x", ["batch", 6, 4])
    shape = builder.node("Shape", x)
    batch = builder.node("Unsqueeze", builder.node("Gather", shape, np.int64(0)), ints(0))
    half = builder.node("Div", builder.node("Slice", shape, ints(1), ints(2)), np.int64(2))
    target = builder.node("Concat", batch, half, ints(-1), axis=0)
    model = builder.model(builder.node("Relu", builder.node("Reshape", x, target)))
    assert_agrees(model, builder.feeds, shapes={"x": (2, 6, 4)})


def test_a_models_own_functions_are_expanded():
    builder = Builder()
    model = builder.model(builder.node("Square", builder.input(floats(3)), domain="local"))
    body = [helper.make_node("Mul", ["x", "x"], ["y"])]
    model.functions.append(
        helper.make_function("local", "Square", ["x"], ["y"], body, model.opset_import)
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    assert_agrees(model, builder.feeds)


@pytest.mark.parametrize(("dimension", "shown"), [("batch", "batch"), (None, "a[0]"), (-1, "a[0]")])
def test_a_free_dimension_stays_so_unless_it_is_given(dimension, shown):
    model, _ = two_branches([dimension, 3])
    assert plait.load(model).inputs[0].shape == te.placeholder((shown, 3)).shape
    assert plait.load(model, shapes={"a": (5, 3)}).outputs["sum"].shape == (5, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shapes": {"a": (2, 4)}}, r"'a': received shape \(2, 4\), expected \('n', 3\)"),
        ({"shapes": {"a": (3,)}}, r"received shape \(3,\)"),
        ({"shapes": {"a": (-2, 3)}}, "-2"),
        ({"shapes": {"c": (2, 3)}}, r"no input named 'c'.*\['a', 'b'\]"),
        ({"shapes": {"a": (2.0, 3)}}, "tuples of integers"),
        ({"shapes": [(2, 3)]}, "expected a dict"),
        ({"outputs": ["nothing"]}, "no tensor named 'nothing'"),
        ({"outputs": "sum"}, "expected a list"),
        ({"outputs": []}, "one or more"),
        ({"outputs": ["sum", "sum"]}, "distinct"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(plait.Error, match=message):
        plait.load(two_branches(["n", 3])[0], **options)


def test_a_cut_drops_what_it_does_not_need():
    model, feeds = two_branches(["n", 3])
    module = plait.compile(plait.load(model, outputs=["scaled"]))
    np.testing.assert_array_equal(module(feeds["b"]), feeds["b"] * floats(3, seed=1))


def test_every_unsupported_operator_is_listed_at_once():
    builder = Builder()
    x = builder.node("Relu", builder.input(floats(3)))
    builder.node("Unneeded", x)
    hidden = builder.node("Outer", builder.node("Outer", x))
    branch = helper.make_graph([helper.make_node("Inner", [hidden], ["z"])], "branch", [], [])
    chosen = builder.node("If", np.True_, then_branch=branch, else_branch=branch)
    model = builder.model(builder.node("Relu", chosen, domain="vendor"))
    listed = "Inner (2 nodes), Outer (2 nodes), vendor.Relu (1 node);"
    with pytest.raises(NotImplementedError, match=re.escape(f"operators: {listed}")):
        plait.load(model)
    assert list(plait.load(model, outputs=[x]).outputs) == [x]


def test_an_error_names_its_node():
    model, _ = two_branches([2, 5])
    with pytest.raises(ValueError, match="Add node 'the adder'"):
        plait.load(model)


def test_a_value_that_nothing_defines_is_refused():
    builder = Builder()
    with pytest.raises(plait.Error, match="defines 'ghost'"):
        plait.load(builder.model(builder.node("Relu", "ghost")))


@pytest.mark.parametrize("opset", [6, 1000])
def test_an_unknown_opset_is_refused(opset):
    model, _ = two_branches()
    model.opset_import[0].version = opset
    with pytest.raises(plait.Error, match=f"opset {opset}; expected 7 to"):
        plait.load(model)


def test_weights_in_another_file(tmp_path):
    model, feeds = two_branches()
    expected = plait.compile(model).run(feeds)["sum"]
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    np.testing.assert_array_equal(plait.compile(path).run(feeds)["sum"], expected)
    (tmp_path / "weights").unlink()
    with pytest.raises(plait.Error, match=r"model\.onnx"):
        plait.load(path)


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx") as caught:
        plait.load(tmp_path / "absent.onnx")
    assert isinstance(caught.value, plait.Error)
    with pytest.raises(plait.Error, match=tmp_path.name):
        plait.load(tmp_path)
    with pytest.raises(plait.Error, match="received int"):
        plait.load(3)


def test_a_file_that_is_foreign_or_cut_anywhere_is_named(tmp_path):
    whole = two_branches()[0].SerializeToString()
    path = tmp_path / "broken.onnx"
    for content in [b"\x89PNG\r\n", b"plain text", *(whole[:size] for size in range(len(whole)))]:
        path.write_bytes(content)
        with pytest.raises(plait.Error, match=r"broken\.onnx"):
            plait.load(path)


def test_a_damaged_file_raises_only_plaits_error(tmp_path):
    builder = Builder()
    x = builder.input(floats(1, 1, 4, 4))
    x = builder.node("Conv", x, floats(2, 1, 1, 1), auto_pad="SAME_UPPER", strides=[1, 2])
    whole = builder.model(builder.node("Reshape", x, ints(0, -1))).SerializeToString()
    path = tmp_path / "damaged.onnx"
    refused = 0
    for position in range(len(whole)):
        for byte in (0, 1, 0x7F, 0xFF):
            path.write_bytes(whole[:position] + bytes([byte]) + whole[position + 1 :])
            try:
                plait.load(path)
            except plait.Error:
                refused += 1
    assert refused > len(whole)
