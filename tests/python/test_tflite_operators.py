"""Each TFLite operator against the reference kernels: integers exactly, and floats closely."""

import re
import struct
from itertools import chain

import numpy as np
import pytest

import plait
import tflite_families
import tflite_models
from conftest import ROOT
from plait._internal import interpret
from plait._tflite.importer import CONVERTERS
from plait._tflite.reader import read_model
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)


@pytest.fixture
def load(tmp_path):
    def from_bytes(content, **options):
        (tmp_path / "model.tflite").write_bytes(content)
        return plait.load(tmp_path / "model.tflite", **options)

    return from_bytes


def assert_same(actual, expected, label=""):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(
            actual, expected, rtol=1e-5, atol=1e-5, err_msg=label, strict=True
        )
    else:
        np.testing.assert_array_equal(actual, expected, label, strict=True)


def check(load, operator, *inputs):
    graph = load(serialize(model_of(operator)))
    assert_same(plait.compile(graph)(*inputs), tflite_models.expected_for(operator, inputs))
    return graph


@pytest.mark.parametrize("name", tflite_models.NAMES)
def test_operator(load, name):
    model, inputs, expected = tflite_models.case(name)
    graph = load(model)
    assert_same(*interpret(graph, inputs), expected)
    assert_same(plait.compile(graph)(*inputs), expected)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("name", tflite_families.FAMILIES)
def test_family(load, name, target):
    operators, inputs = zip(*tflite_families.family(name), strict=True)
    model = model_of(*operators, outputs=[y for operator in operators for y in operator.outputs])
    # A C compiler is slow over so many unrolled tiles.
    disable = ["unroll_loops"] * (target == "c")
    results = iter(plait.compile(load(serialize(model)), target, disable=disable)(*chain(*inputs)))
    for operator, values in zip(operators, inputs, strict=True):
        for expected in tflite_families.expected_for(operator, values):
            assert_same(next(results), expected, f"{operator.code} {operator.options}")


@pytest.mark.parametrize(
    ("padding", "kernel", "stride", "size"),
    [(1, (2, 2), (2, 2), (5, 8)), (1, (4, 3), (2, 1), (5, 4)), (2, (3, 4), (2, 3), (7, 13))],
)
def test_mediapipe_transposed_convolution(load, padding, kernel, stride, size):
    """With SAME, which is 1, it cuts off what a plain convolution of its input would pad."""
    random = np.random.default_rng(0)
    x, w, b = (random.normal(size=s).astype(np.float32) for s in ((1, 3, 4, 5), (2, *kernel, 5), 2))
    whole = np.zeros((1, 2 * stride[0] + kernel[0], 3 * stride[1] + kernel[1], 2), np.float32) + b
    for i, j, u, v in np.ndindex(3, 4, *kernel):
        whole[0, i * stride[0] + u, j * stride[1] + v] += w[:, u, v] @ x[0, i, j]
    top, left = np.subtract(whole.shape[1:3], size) // 2
    operator = Operator(
        "Convolution2DTransposeBias",
        [Tensor("float32", x.shape), constant(w, "float32"), constant(b, "float32")],
        Tensor("float32", (1, *size, 2)),
        fields={"customOptions": list(struct.pack("<3i", padding, *stride[::-1]))},
    )
    actual = plait.compile(load(serialize(model_of(operator))))(x)
    assert_same(actual, whole[:, top : top + size[0], left : left + size[1]])


def test_small_quotients_and_division_by_zero(load):
    """TFLite's kernels shift by more than a word for the first, and abort for the second."""
    operator = tflite_families.binary("DIV", "int8", table="Div")
    a, b = EVERY_VALUE[:, None], EVERY_VALUE[None]
    with np.errstate(all="ignore"):
        real = np.nan_to_num((a + 5.0) * 0.031 / ((b - 17.0) * 0.047) / 0.062)
    actual = plait.compile(load(serialize(model_of(operator))))(a, b)
    assert np.abs(actual - (real + 9).clip(-128, 127)).max() < 0.501


def test_shapes_that_the_model_computes_are_constants(load):
    x = Tensor("float32", (2, 3, 4), fields={"shapeSignature": [-1, 3, 4]})
    y = Tensor("float32", (3, 8))
    shape, rows, wanted = (Tensor("int32", extents) for extents in ((3,), (), (2,)))
    bounds = [constant([value], "int32") for value in (1, 2, 1)]
    content = serialize(
        model_of(
            Operator("SHAPE", [x], shape, "Shape", {"outType": 2}),
            Operator(
                "STRIDED_SLICE", [shape, *bounds], rows, "StridedSlice", {"shrinkAxisMask": 1}
            ),
            Operator("PACK", [rows, constant(-1, "int32")], wanted, "Pack", {"valuesCount": 2}),
            Operator("RESHAPE", [x, wanted], y),
        )
    )
    values = np.arange(60, dtype=np.float32).reshape(5, 3, 4)
    graph = load(content, shapes={"t0": values.shape})
    assert_same(plait.compile(graph)(values), *run_litert(content, [values]))


def test_every_operator_has_a_case_and_is_documented(tmp_path):
    # These have tests of their own, here or in other files.
    tested = {"ASSIGN_VARIABLE", "READ_VARIABLE", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
    tested |= {"IF", "SVDF", "WHILE", "custom 'Convolution2DTransposeBias'"}
    for name in tflite_families.FAMILIES:
        tested.update(operator.code for operator, _ in tflite_families.family(name))
    for name in tflite_models.NAMES:
        (tmp_path / "case").write_bytes(tflite_models.case(name).model)
        tested.add(read_model(str(tmp_path / "case")).operators[0].code)
    assert tested == set(CONVERTERS)
    assert {name.removeprefix("custom ").strip("'") for name in tested} <= set(
        re.findall(r"\w+", (ROOT / "docs" / "tflite.md").read_text())
    )


def sum_of_every_pair(load, build, **options):
    operator = build(None, shapes=((256, 1), (256,)), **options)
    return str(check(load, operator, EVERY_VALUE[:, None], EVERY_VALUE))


@pytest.mark.parametrize("seed", range(24))
def test_sums_of_every_pair(load, seed):
    random = np.random.default_rng(seed)
    spread = 4 if seed % 3 == 0 else 1
    sum_of_every_pair(
        load,
        tflite_models.sub if seed % 4 == 3 else tflite_models.add,
        scales=0.05 * np.exp(random.uniform(-spread, spread, 3)),
        zero_points=random.integers(-128, 128, 3),
        activation=["none", "relu"][seed % 5 % 2],
    )


def test_a_sum_takes_the_cheapest_form_that_is_exact(load):
    def high_products(**options):
        return sum_of_every_pair(load, tflite_models.add, **options).count("2147483648")

    assert high_products(scales=(0.05, 0.05, 0.05)) == 0
    assert high_products(scales=(0.05, 0.05, 0.1)) == 0
    # Near-ties fall on both sides here, which no one pair of coefficients reproduces.
    assert high_products(scales=(0.05, 0.03, 0.1)) > 2


@pytest.mark.parametrize("scale", [1e-4, 0.003, 0.02, 0.11, 0.7, 9.0, 100.0])
def test_softmax_of_every_distance(load, scale):
    random = np.random.default_rng(0)
    rows = random.integers(-128, 128, (256, 5), np.int8)
    rows[:, 0], rows[:, 1] = 127, EVERY_VALUE
    check(load, tflite_models.softmax(None, shape=rows.shape, scale=scale), rows)


@pytest.mark.parametrize("length", [1, 2, 255, 511, 512, 513, 4096, 9000])
def test_softmax_of_equal_values(load, length):
    """From 512 on, TFLite's kernels abort or overflow."""
    module = plait.compile(load(serialize(model_of(tflite_models.softmax(None, shape=(length,))))))
    share = min(round(256 / length), 255)
    assert_same(module(np.zeros(length, np.int8)), np.full(length, share - 128, np.int8))


def test_quantize_rounds_halves_away_from_zero(load):
    halves = np.arange(-140, 140, dtype=np.float32) + 0.5
    x = np.concatenate([np.nextafter(halves, -999), halves, np.nextafter(halves, 999)]) / 4
    operator = tflite_models.quantize(None, "float32", y=(0.25, 5), to="int8", shape=x.shape)
    check(load, operator, x)
    huge = np.resize(np.float32([-np.inf, -1e30, 1e30, np.inf]), x.shape)
    module = plait.compile(load(serialize(model_of(operator))))
    assert module(huge)[:4].tolist() == [-128, -128, 127, 127]


def test_dead_channels_do_not_widen_their_layer(load):
    def operations(name):
        text = str(load(tflite_models.case(name).model))
        return re.findall(r"[a-z_]\w*(?=\()|<<|>>|[+*&]", text)

    assert sorted(operations("conv_dead_channels-int8")) == sorted(operations("conv-int8"))


def test_uint8_division_combines_its_scales_in_double(load):
    """With these scales, float32 would move a result."""
    a, b = EVERY_VALUE.view(np.uint8)[:, None], EVERY_VALUE.view(np.uint8)[None].copy()
    b[b == 128 + 17] = 0  # LiteRT stops at a divisor of zero.
    scales = (0.5603761076927185, 0.011847060173749924, 0.26330652832984924)
    check(load, tflite_families.binary("DIV", "uint8", scales=scales, table="Div"), a, b)


def layer_of_sums(code, scales, sums):
    """A uint8 layer whose input is 0, so that its biases are its sums."""
    count, is_depthwise = len(sums), code == "DEPTHWISE_CONV_2D"
    x, y = Tensor("uint8", (1, 1, 1, 1), scales[0]), Tensor("uint8", (1, 1, 1, count), scales[2])
    shape = (count, 1) if code == "FULLY_CONNECTED" else y.shape[:: 1 if is_depthwise else -1]
    weights = constant(np.ones(shape), "uint8", scales[1])
    inputs = [x, weights, constant(sums, "int32", scales[0] * scales[1])]
    if code == "FULLY_CONNECTED":
        return Operator(code, inputs, y, "FullyConnected", {"keepNumDims": True})
    options = {"strideH": 1, "strideW": 1}
    if code == "TRANSPOSE_CONV":
        inputs = [constant(y.shape, "int32"), weights, x, inputs[2]]
    elif is_depthwise:
        options["depthMultiplier"] = count
    return Operator(code, inputs, y, code.title().replace("_", ""), options)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    "code", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"]
)
def test_uint8_layers_multiply_their_scales_in_double(load, code, target):
    scales = np.float32([0.0610869862139225, 0.009626146405935287, 0.07105401903390884])
    cases, random = [(scales, [16372])], np.random.default_rng(0)
    while len(cases) < 5:
        scales = np.float32(random.uniform([0.01, 0.001, 0.05], [0.1, 0.01, 0.2]))
        a, b, y = np.float64(scales)
        near_ties = ((np.arange(255)[:, None] + 0.5) * y / (a * b)).astype(int) + np.arange(-9, 2)
        exact, rough = (
            tflite_models.rescale_all(near_ties, product / y)
            for product in (a * b, np.float64(scales[0] * scales[1]))
        )
        if (exact != rough).any():
            cases.append((scales, near_ties[exact != rough]))
    content = serialize(
        model_of(
            *(layers := [layer_of_sums(code, *case) for case in cases]),
            outputs=[layer.output for layer in layers],
        )
    )
    zeros = [np.zeros((1, 1, 1, 1), np.uint8)] * len(cases)
    results = plait.compile(load(content), target)(*zeros)
    assert results[0].item() == 135
    # Of LiteRT's two dense kernels, the reference one rounds only once.
    expected = run_litert(content, zeros, optimized=code == "FULLY_CONNECTED")
    for actual, wanted in zip(results, expected, strict=True):
        assert_same(actual, wanted)
