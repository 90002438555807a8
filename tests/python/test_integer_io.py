"""`integer_io`: the ports hold what the model's own conversions would have given and taken."""

import pickle
import re

import numpy as np
import onnx
import pytest
from onnx import helper
from onnxruntime import quantization

import plait
from onnx_models import Builder, floats, ints, run_onnxruntime, steps
from plait._cli import main
from plait._onnx import importer
from tflite_builder import (
    Operator,
    Subgraph,
    Tensor,
    constant,
    model_of,
    model_of_subgraphs,
    run_litert,
    serialize,
)

f32 = np.float32
# Powers of two keep the sums exact, so that both runtimes round them alike.
IN, OUT = (f32(1 / 16), np.int8(-7)), (f32(1 / 4), np.int8(5))


def real(q, scale, zero_point):
    return (q.astype(f32) - f32(zero_point)) * f32(scale)


def header(model, folder, **options):
    """The scale and the zero point of each port that has them."""
    plait.emit(model, folder, **options)
    text = (folder / "net.h").read_text()
    found = re.findall(r"NET_(\w+)_SCALE \(?([^f\s]+)f.*\n.*_ZERO_POINT \(?(-?\d+)", text)
    return {port: (f32(scale), int(zero_point)) for port, scale, zero_point in found}


def rounded(builder, x, parameters, name=None):
    q = builder.node("QuantizeLinear", x, *parameters)
    y = builder.node("DequantizeLinear", q, *parameters, outputs=name and [name])
    return name or y


def layer(builder, x, parameters=OUT, name=None):
    weights = builder.node("DequantizeLinear", steps("int8", 6, 4), f32(1 / 64))
    return rounded(builder, builder.node("MatMul", x, weights), parameters, name)


def started(shape=None, opset=21):
    builder = Builder(opset)
    return builder, builder.input(floats(2, 6), "x", shape)


def assert_same_in_integers(module, model, q, given=IN, taken=OUT):
    expected = run_onnxruntime(model, {"x": real(q, *given)})
    actual = module.run({"x": q})
    assert list(actual) == list(expected)
    for name, array in expected.items():
        assert actual[name].dtype == taken[1].dtype
        np.testing.assert_array_equal(real(actual[name], *taken), array, strict=True)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_a_layer(dtype, target, tmp_path):
    given, taken = (f32(1 / 16), np.array(9, dtype)), (f32(1 / 4), np.array(70, dtype))
    builder, x = started()
    model = builder.model(layer(builder, rounded(builder, x, given), taken, "y"))
    before = model.SerializeToString()
    module = plait.compile(model, target, integer_io=True)
    assert_same_in_integers(module, model, (steps(dtype, 2, 6) % 100), given, taken)
    assert header(model, tmp_path, integer_io=True) == {"INPUT0": given, "OUTPUT0": taken}
    assert model.SerializeToString() == before


def between_views():
    builder, x = started()
    flat = builder.node("Flatten", builder.node("Unsqueeze", x, ints(0)), axis=2)
    turned = builder.node("Transpose", builder.node("Reshape", x, ints(6, 2)))
    both = builder.node("Add", rounded(builder, flat, IN), rounded(builder, turned, IN))
    shaped = builder.node("Reshape", both, builder.node("Shape", x))
    y = builder.node("Reshape", builder.node("Transpose", layer(builder, shaped)), ints(1, 8))
    return builder.model(*builder.node("Squeeze", y, outputs=["y"]))


def test_views_at_both_ends_and_two_quantizers(tmp_path):
    model = between_views()
    assert_same_in_integers(plait.compile(model, integer_io=True), model, steps("int8", 2, 6))
    assert header(plait.load(model, integer_io=True), tmp_path) == {"INPUT0": IN, "OUTPUT0": OUT}


def test_an_output_that_later_nodes_read_as_floats():
    builder, x = started()
    y = layer(builder, rounded(builder, x, IN), name="y")
    (turned,) = builder.node("Transpose", y, outputs=["turned"])
    model = builder.model(y, turned, rounded(builder, builder.node("Abs", turned), OUT, "z"))
    assert_same_in_integers(plait.compile(model, integer_io=True), model, steps("int8", 2, 6))
    cut = plait.compile(plait.load(model, outputs=["turned"], integer_io=True))
    assert [(port.name, port.dtype) for port in cut.outputs] == [("turned", np.int8)]


def test_an_input_that_comes_straight_back_at_another_scale(tmp_path):
    builder, x = started()
    q = builder.node("QuantizeLinear", x, *IN)
    model = builder.model(builder.node("DequantizeLinear", q, *OUT))
    assert_same_in_integers(plait.compile(model, integer_io=True), model, steps("int8", 2, 6))
    assert header(model, tmp_path, integer_io=True) == {"INPUT0": IN, "OUTPUT0": OUT}


def test_parameters_that_are_computed_or_left_out():
    builder, x = started()
    scale = builder.node(
        "Div", *builder.node("Constant", outputs=["one"], value_float=1.0), f32(16)
    )
    model = builder.model(layer(builder, rounded(builder, x, [scale]), [f32(1 / 4)]))
    given, taken = (1 / 16, 0), (1 / 4, np.uint8(0))
    module = plait.compile(model, integer_io=True)
    assert_same_in_integers(module, model, steps("uint8", 2, 6), given, taken)


def test_ports_that_are_integers_stay():
    builder, x = started()
    y = layer(builder, rounded(builder, x, IN))
    rows = builder.node("Gather", y, builder.input(ints(1, 0, 1), "rows"))
    model = builder.model(builder.node("ArgMax", rows, axis=1))
    q = steps("int8", 2, 6)
    (expected,) = run_onnxruntime(model, builder.feeds | {"x": real(q, *IN)}).values()
    actual = plait.compile(model, integer_io=True)(q, builder.feeds["rows"])
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_free_dimensions_and_a_saved_module():
    builder, x = started(("batch", 6))
    model = builder.model(layer(builder, rounded(builder, x, IN)))
    module = plait.compile(model, integer_io=True)
    assert [port.dtype for port in (*module.inputs, *module.outputs)] == [np.int8] * 2
    for each in (pickle.loads(pickle.dumps(module)), module):
        assert_same_in_integers(each, model, steps("int8", 5, 6))


def test_state_stays_as_it_is():
    builder, x = started()
    total = builder.node("Add", builder.input(floats(2, 6), "past"), rounded(builder, x, IN))
    model = builder.model(layer(builder, total, name="y"), total)
    stream = plait.compile(model, integer_io=True, state={"past": total}).stream()
    past = np.zeros((2, 6), f32)
    for seed in range(2):
        q = steps("int8", 2, 6, seed=seed)
        y, past = run_onnxruntime(model, {"x": real(q, *IN), "past": past}).values()
        np.testing.assert_array_equal(real(stream(q), *OUT), y)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": floats(1, 3, 8, 8, seed=seed)} for seed in range(4))

    def get_next(self):
        return next(self.feeds, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_what_onnx_runtimes_quantizer_writes(form, tmp_path, capsys):
    builder = Builder()
    y = builder.node("Conv", builder.input(floats(1, 3, 8, 8), "x"), floats(4, 3, 3, 3), floats(4))
    model = builder.model()
    model.graph.output.append(helper.make_tensor_value_info(y, 1, (1, 4, 6, 6)))
    path = tmp_path / "quantized.onnx"
    quantization.quantize_static(model, path, Calibration(), quantization.QuantFormat[form])
    ports, q = header(path, tmp_path, integer_io=True), steps("int8", 1, 3, 8, 8)
    (expected,) = run_onnxruntime(onnx.load(path), {"x": real(q, *ports["INPUT0"])}).values()
    actual = real(plait.compile(path, integer_io=True)(q), *ports["OUTPUT0"])
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1.01 * ports["OUTPUT0"][0])
    assert main(["verify", str(path), "--integer-io"]) == 0
    assert main(["explain", str(path), "--integer-io"]) == 0
    assert "float32" not in capsys.readouterr().out


def test_verify_finds_a_fault_behind_integer_ports(tmp_path, capsys, monkeypatch):
    onnx.save(between_views(), path := tmp_path / "model.onnx")
    assert main(["verify", str(path), "--integer-io"]) == 0
    monkeypatch.setitem(importer.CONVERTERS, "Add", lambda _node, a, b: a - b)
    assert main(["verify", str(path), "--integer-io"]) == 1
    assert "Add node" in " ".join(capsys.readouterr().err.split())


def _quantized_after(op):
    return lambda b, x: layer(b, rounded(b, b.node(op, x), IN))


REFUSED = {
    "input 'x'.*the Relu node that makes 'relu0' reads it as floats": _quantized_after("Relu"),
    "input 'x'.*DynamicQuantizeLinear node.* reads it": lambda b, x: b.node(
        "DynamicQuantizeLinear", x, outputs=["q", "scale", "zero"]
    )[0],
    "input 'x'.*scale 0.0625 and zero point -7.* and to .*scale 0.25": lambda b, x: layer(
        b, b.node("Add", rounded(b, x, IN), rounded(b, x, OUT))
    ),
    "input 'x'.*6 different scales": lambda b, x: rounded(b, x, [np.arange(1, 7, dtype=f32)]),
    "input 'x'.*the scale 0.0": lambda b, x: rounded(b, x, [f32(0)]),
    "input 'x'.*scale depends on the model's inputs": lambda b, x: rounded(
        b, x, [b.input(np.array(1, f32))]
    ),
    "input 'x'.*no node quantizes it": lambda b, x: b.node("Shape", x),
    "input 'x'.*reaches the output 'transpose0' as floats": lambda b, x: b.node("Transpose", x),
    "output 'softmax2'.*Softmax node.* computes it as floats": lambda b, x: b.node(
        "Softmax", rounded(b, x, IN)
    ),
    "output 'y'.*6 different scales": lambda b, x: b.node(
        "DequantizeLinear",
        b.node("QuantizeLinear", x, *IN),
        np.arange(1, 7, dtype=f32),
        outputs=["y"],
    )[0],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_port_that_cannot_be_an_integer(message):
    builder, x = started()
    with pytest.raises(plait.Error, match=f"integer_io: {message}"):
        plait.load(builder.model(REFUSED[message](builder, x)), integer_io=True)


def test_a_graph_is_refused():
    with pytest.raises(ValueError, match="integer_io with a Graph"):
        plait.compile(plait.load(between_views()), integer_io=True)


def tflite_nodes(dtype, zero_point):
    x, turned = Tensor("float32", (2, 6)), Tensor("float32", (6, 2))
    left, right = (Tensor(dtype, (6, 2), 0.05, zero_point) for _ in range(2))
    total, sums = Tensor(dtype, (6, 2), 0.07, 2 * zero_point), Tensor("float32", (6, 2))
    return [
        Operator("TRANSPOSE", [x, constant([1, 0], "int32")], turned),
        Operator("QUANTIZE", [turned], left),
        Operator("QUANTIZE", [turned], right),
        Operator("ADD", [left, right], total, "Add", {"potScaleInt16": False}),
        Operator("DEQUANTIZE", [total], sums),
        Operator("RESHAPE", [sums, constant([12], "int32")], Tensor("float32", (12,))),
    ]


@pytest.mark.parametrize("signature", [None, "main"])
@pytest.mark.parametrize(("dtype", "zero_point"), [("int8", -9), ("uint8", 60), ("int16", 0)])
def test_tflite(dtype, zero_point, signature, tmp_path):
    nodes = tflite_nodes(dtype, zero_point)
    outputs = [nodes[-1].output, nodes[-2].output]
    content = serialize(
        model_of_subgraphs(Subgraph(nodes, outputs, signature=("main", ["x"], ["y", "z"])))
    )
    (path := tmp_path / "model.tflite").write_bytes(content)
    graph, plain = (plait.load(path, signature=signature, integer_io=x) for x in (True, False))
    assert [x.name for x in graph.inputs] == [x.name for x in plain.inputs]
    assert list(graph.outputs) == list(plain.outputs)
    given, taken = (f32(0.05), zero_point), (f32(0.07), 2 * zero_point)
    assert header(graph, tmp_path) == {"INPUT0": given, "OUTPUT0": taken, "OUTPUT1": taken}
    q = steps(dtype, 2, 6)
    expected = run_litert(content, [real(q, *given)])
    for actual, wanted in zip(plait.compile(graph)(q), expected, strict=True):
        assert actual.dtype == dtype
        np.testing.assert_allclose(real(actual, *taken), wanted, rtol=1e-6)
    if dtype == "int8":
        chosen = ["--signature", signature] if signature else []
        assert main(["verify", str(path), "--integer-io", *chosen]) == 0


def test_tflite_ports_that_cannot_be_integers(tmp_path):
    nodes, path = tflite_nodes("int8", 0), tmp_path / "model.tflite"
    for message, source in {
        "input 't0'.*ABS node 6 reads it": nodes[0].output,
        r"output 't\d+'.*ABS node 6 computes it": nodes[4].output,
    }.items():
        last = Operator("ABS", [source], Tensor("float32", (6, 2)))
        path.write_bytes(serialize(model_of(*nodes, last)))
        with pytest.raises(plait.Error, match=message):
            plait.compile(path, integer_io=True)
