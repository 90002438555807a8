"""Quantized ONNX: each operator against its reference, and whole models against ONNX Runtime."""

import re
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization

import plait
from conftest import ROOT
from onnx_models import Builder, floats, run_onnxruntime, steps
from plait._onnx import quantized
from plait._onnx.microsoft import qoperator

MICROSOFT = "com.microsoft"
BYTES = ["uint8", "int8"]
STORED = [*BYTES, "uint16", "int16"]
f32 = np.float32


def scales(*shape, size=0.02):
    return np.asarray(size * np.random.default_rng(shape).uniform(0.5, 1.5, shape), f32)


def middle(dtype, offset=3):
    return np.array(offset + (np.iinfo(dtype).min + np.iinfo(dtype).max + 1) // 2, dtype)


def operand(dtype, *shape, scale=0.05, seed=0):
    return steps(dtype, *shape, seed=seed), f32(scale), middle(dtype, 3 - 7 * seed)


def case(op, *operands, opset=21, fed=(0,), results=1, **attributes):
    """The operands at the positions `fed` are inputs, and the others constants."""
    builder = Builder(opset)
    inputs = [builder.input(np.asarray(x)) if i in fed else x for i, x in enumerate(operands)]
    outputs = builder.node(op, *inputs, outputs=[f"y{i}" for i in range(results)], **attributes)
    model = builder.model(*outputs)
    if "domain" in attributes:
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return model, builder.feeds


def contrib(op, *operands, **attributes):
    return case(op, *operands, domain=MICROSOFT, **attributes)


def conversions(dtype):
    wide = 3 * floats(3, 5, 4)
    for op, x in ("QuantizeLinear", wide), ("DequantizeLinear", steps(dtype, 3, 5, 4)):
        yield case(op, x, f32(0.02), middle(dtype))
        yield case(op, x, f32([0.02]), middle(dtype)[None], fed=(0, 1, 2))
        yield case(op, x, scales(5), steps(dtype, 5))
        yield case(op, x, scales(3), np.full(3, 9, dtype), axis=0)
        yield case(op, x, scales(4), np.zeros(4, dtype), axis=-1)
        yield case(op, x, scales(3, 3, 4), steps(dtype, 3, 3, 4), block_size=2)
        yield case(op, x, scales(3, 5, 2), steps(dtype, 3, 5, 2), block_size=2, axis=2)
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    yield case("QuantizeLinear", 1000 * wide, f32(0.02), output_dtype=code)
    yield case("DequantizeLinear", steps(dtype, 7), f32(0.02))


def contractions(x_type, w_type):
    x, y = operand(x_type, 1, 4, 7, 6), (f32(0.4), middle(x_type, -5))
    w, bias = steps(w_type, 6, 4, 3, 3), steps("int16", 6).astype(np.int32)
    yield case("QLinearConv", *x, w, f32(0.01), middle(w_type), *y, strides=[2, 1])
    yield case("QLinearConv", *x, w, scales(6), np.full(6, middle(w_type)), *y, bias, pads=[1] * 4)
    yield case("QLinearConv", *x, w[:4, :1], f32(0.03), middle(w_type), *y, bias[:4], group=4)
    yield case("ConvInteger", x[0], w)
    yield case("ConvInteger", x[0], w, x[2], steps(w_type, 6), pads=[1, 0, 2, 1])
    a, b = operand(x_type, 2, 5, 19), operand(w_type, 19, 7, scale=0.01, seed=1)
    yield case("QLinearMatMul", *a, *b, *y)
    yield case("QLinearMatMul", *a, b[0], scales(7), steps(w_type, 7), *y, fed=(0, 3))
    yield case("MatMulInteger", a[0], b[0], fed=(0, 1))
    yield case("MatMulInteger", a[0], b[0], a[2], steps(w_type, 7))
    yield case("MatMulInteger", a[0], b[0], steps(x_type, 2, 5, 1), b[2])


def contributed(dtype):
    x, y = operand(dtype, 2, 4, 7, 6), (f32(0.06), middle(dtype, -5))
    other = operand(dtype, 4, 1, 6, scale=0.01, seed=1)
    yield contrib("QuantizeLinear", 3 * floats(3, 5), f32(0.02), middle(dtype))
    yield contrib("QuantizeLinear", 3 * floats(3, 5), scales(5), steps(dtype, 5))
    yield contrib("DequantizeLinear", x[0], scales(7), steps(dtype, 7), axis=2)
    for op in "QLinearAdd", "QLinearMul":
        yield contrib(op, *x, *other, *y, fed=(0, 3))
        yield contrib(op, *x, *other, y[0])
    yield contrib("QLinearLeakyRelu", *x, *y, alpha=0.2)
    yield contrib("QLinearLeakyRelu", *x, *y)
    lowest = f32(1 / 256), np.array(np.iinfo(dtype).min, dtype)
    yield contrib("QLinearSigmoid", *x, *lowest)
    for opset in 11, 13:
        model, feeds = contrib("QLinearSoftmax", *x, *lowest, axis=2)
        model.graph.node[0].attribute.append(helper.make_attribute("opset", opset))
        yield model, feeds
    for last in 0, 1:
        yield contrib("QLinearGlobalAveragePool", *x, f32(0.01), y[1], channels_last=last)
        window = {"kernel_shape": [3, 2], "strides": [2, 1], "pads": [1, 0, 1, 1]}
        yield contrib(
            "QLinearAveragePool", *x, *y, **window, channels_last=last, count_include_pad=last
        )
    yield contrib("QLinearConcat", *y, *x, *operand(dtype, 2, 3, 7, 6, seed=1), fed=(2, 5), axis=1)
    a, bias = operand(dtype, 5, 19), steps("int16", 7).astype(np.int32)
    # Small weights, since ONNX Runtime's products of pairs saturate on CPUs without VNNI.
    w, zero, result = steps("int8", 7, 19) // 2, np.int8(0), (f32(0.4), y[1])
    yield contrib("QGemm", *a, w, scales(7), np.full(7, zero), bias, *result, transB=1)
    yield contrib("QGemm", *a, w.T, f32(0.01), zero, bias[:5, None], *result, alpha=0.5)
    yield contrib("QGemm", a[0].T.copy(), *a[1:], w.T, f32(2**-6), zero, transA=1)


HALVES = np.arange(-6, 7, dtype=f32) / 2
STANDARD = [
    *(each for dtype in STORED for each in conversions(dtype)),
    *(each for types in product(BYTES, BYTES) for each in contractions(*types)),
    case("QuantizeLinear", 3 * floats(9), f32(0.02)),
    case("QuantizeLinear", floats(9).astype("f2"), np.float16(0.02), np.int8(3)),
    case("DequantizeLinear", steps("int32", 5, 3), scales(5), axis=0),
    case("DequantizeLinear", steps("int8", 9), np.float16(0.02), np.int8(3)),
    case(
        "DequantizeLinear", steps("int8", 9), f32(0.02), opset=23, output_dtype=TensorProto.FLOAT16
    ),
    *(
        case("DynamicQuantizeLinear", x, results=3)
        for x in (floats(4, 9), abs(floats(5)), -abs(floats(5)), np.zeros(3, f32))
    ),
]
CONTRIBUTED = [each for dtype in BYTES for each in contributed(dtype)]


def cases(listed):
    return [pytest.param(*each, id=each[0].graph.node[0].op_type) for each in listed]


def assert_within_a_step(model, feeds, expected):
    for actual, wanted in zip(plait.compile(model).run(feeds).values(), expected, strict=True):
        assert (actual.shape, actual.dtype) == (np.shape(wanted), wanted.dtype)
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)
        else:
            step = 0 if wanted.dtype == np.int32 else 1
            assert np.abs(actual.astype(np.int64) - wanted).max() <= step


@pytest.mark.parametrize(("model", "feeds"), cases(STANDARD))
def test_a_standard_operator_agrees_with_the_reference(model, feeds):
    assert_within_a_step(model, feeds, ReferenceEvaluator(model).run(None, feeds))


@pytest.mark.parametrize(("model", "feeds"), cases(CONTRIBUTED))
def test_a_contributed_operator_agrees_with_onnxruntime(model, feeds):
    assert_within_a_step(model, feeds, run_onnxruntime(model, feeds).values())


def test_every_operator_is_tested_and_documented():
    documented = set(re.findall(r"\w+", (ROOT / "docs" / "onnx-operators.md").read_text()))
    for listed, module in (STANDARD, quantized), (CONTRIBUTED, qoperator):
        names = set(module.CONVERTERS)
        assert {model.graph.node[0].op_type for model, _ in listed} == names <= documented


def test_halves_round_to_even_before_the_zero_point_is_added():
    model, _ = case("QuantizeLinear", HALVES, f32(1), np.int8(1))
    np.testing.assert_array_equal(plait.compile(model)(HALVES), np.rint(HALVES) + 1)


def test_a_vector_of_zero_points_belongs_to_the_rows_of_the_left_matrix():
    a, b, zero_points = steps("uint8", 4, 4), steps("int8", 4, 3), steps("uint8", 4)
    model, _ = case("MatMulInteger", a, b, zero_points)
    expected = (a.astype(np.int32) - zero_points[:, None]) @ b
    np.testing.assert_array_equal(plait.compile(model)(a), expected, strict=True)


def narrow(code):
    return np.zeros((), helper.tensor_dtype_to_np_dtype(code))


X, Q = floats(3, 4), operand("uint8", 3, 4)
REFUSALS = [
    (case("QuantizeLinear", X, f32(1), narrow(TensorProto.FLOAT8E4M3FN)), "type float8e4m3fn"),
    (case("QuantizeLinear", X, f32(1), output_dtype=TensorProto.INT4), "result has type int4"),
    (case("Identity", narrow(TensorProto.UINT4), fed=()), "4-bit type"),
    (case("QuantizeLinear", X, f32(1), np.int32(0)), "result has type int32"),
    (case("QuantizeLinear", X, *Q[1:], output_dtype=TensorProto.INT8), "uint8; expected int8"),
    (case("DequantizeLinear", X, f32(1)), "float32; expected int8"),
    (case("DequantizeLinear", *Q[:2], np.int8(0)), "int8; expected uint8"),
    (case("DequantizeLinear", Q[0], scales(3)), r"\(3,\); expected one value, or 4 for axis 1"),
    (case("DequantizeLinear", Q[0], scales(3), axis=2), "axis 2 is out of range"),
    (case("DequantizeLinear", Q[0], scales(4), opset=10), "expected one value"),
    (case("DequantizeLinear", Q[0], scales(3, 3), block_size=2), r"\(3, 2\) for blocks of 2"),
    (case("DequantizeLinear", Q[0], scales(3, 2), block_size=-2), "'block_size' is -2"),
    (case("MatMulInteger", Q[0], Q[0].T, steps("uint8", 1, 4)), r"or \(3, 1\)"),
    (contrib("QLinearAdd", *Q, *Q), "'y_scale' is missing"),
    (contrib("QLinearSigmoid", *Q, *Q), "6 inputs; expected at most 5"),
    (contrib("QLinearSigmoid", *Q, *Q[1:], alpha=1.0), "attribute 'alpha'"),
    (contrib("QLinearLeakyRelu", *Q, *Q[1:], alpha="x"), "STRING; expected FLOAT"),
    (contrib("QLinearConcat", *Q[1:], *Q), "'axis' is missing"),
    (contrib("QLinearConcat", *Q[1:], *Q[:2], axis=0), "3 for each part"),
    (contrib("QLinearWhere", *Q), "unsupported ONNX operators: com.microsoft.QLinearWhere"),
]


@pytest.mark.parametrize(
    ("model", "reason"), [pytest.param(model, why, id=why) for (model, _), why in REFUSALS]
)
def test_refusal_gives_the_reason(model, reason):
    with pytest.raises(plait.Error, match=reason):
        plait.load(model)


IMAGE = (1, 3, 16, 16)


def small_network():
    builder = Builder()
    node = builder.node

    def conv(x, *shape, **attributes):
        weights = floats(*shape) / f32(np.sqrt(np.prod(shape[1:])))
        pads = [shape[-1] // 2] * 4
        return node("Conv", x, weights, floats(shape[0]) / 4, pads=pads, **attributes)

    x = node("Relu", conv(builder.input(floats(*IMAGE), "x"), 16, 3, 3, 3))
    x = node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    y = node("Clip", conv(x, 16, 1, 3, 3, group=16), f32(0), f32(6))
    y = node("Add", x, conv(y, 16, 16, 1, 1))
    y = node("Concat", node("Mul", y, node("Sigmoid", y)), node("LeakyRelu", x), axis=1)
    y = node("GlobalAveragePool", node("AveragePool", y, kernel_shape=[2, 2]))
    model = builder.model(node("Gemm", node("Flatten", y), floats(10, 32), floats(10), transB=1))
    model.graph.output[0].type.tensor_type.elem_type = TensorProto.FLOAT
    return onnx.shape_inference.infer_shapes(model), builder.feeds


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = ({"x": floats(*IMAGE, seed=seed)} for seed in range(8))

    def get_next(self):
        return next(self.feeds, None)


def assert_near_onnxruntime(path, feeds):
    (expected,) = run_onnxruntime(onnx.load(path), feeds).values()
    (optimized,) = onnxruntime.InferenceSession(path).run(None, feeds)
    (actual,) = plait.compile(path).run(feeds).values()
    ours, theirs = (np.linalg.norm(y - expected) for y in (actual, optimized))
    assert ours <= max(0.02 * np.linalg.norm(expected), 2 * theirs)


@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantized_network(tmp_path, form, activations):
    model, feeds = small_network()
    path = tmp_path / "model.onnx"
    quantization.quantize_static(
        model,
        path,
        Calibration(),
        quant_format=quantization.QuantFormat[form],
        per_channel=True,
        # Without VNNI, ONNX Runtime's QLinearConv saturates on 8-bit weights, even unoptimized.
        reduce_range=form == "QOperator",
        activation_type=quantization.QuantType[activations],
    )
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert ("QGemm" if form == "QOperator" else "QuantizeLinear") in operators
    assert_near_onnxruntime(path, feeds)


def test_a_dynamically_quantized_network(tmp_path):
    model, feeds = small_network()
    path = tmp_path / "model.onnx"
    quantization.quantize_dynamic(model, path, weight_type=quantization.QuantType.QUInt8)
    assert "ConvInteger" in {node.op_type for node in onnx.load(path).graph.node}
    assert_near_onnxruntime(path, feeds)
