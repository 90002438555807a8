"""Weights stay as narrow as their file has them, and quantized products run in integers."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import plait
from onnx_models import run_onnxruntime
from plait import ops, te

RANDOM = np.random.default_rng(19)
DEPTH, COLUMNS = 160, 100
BUILDS = [{}, {"cpu": "x86-64-v3"}, {"threads": 2}, {"target": "c"}, {"disable": ["sum_in_blocks"]}]
builds = pytest.mark.parametrize("options", BUILDS, ids=str)


def normal(*shape):
    return RANDOM.normal(size=shape).astype("f")


def whole(dtype, *shape):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)


def model_of(nodes, shape, **weights):
    tensors = [
        x if isinstance(x, TensorProto) else numpy_helper.from_array(np.asarray(x), name)
        for name, x in weights.items()
    ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
        for name, dims in [("x", shape), ("y", None)]
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "g", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max())


def assert_narrow(module, *arrays):
    """Tiles are padded to whole vectors, which shows in so small a layer."""
    assert module.report["weight_bytes"] < 1.5 * sum(x.nbytes for x in arrays)


def in_blocks(bits, size, depth, zero_points, level):
    """A MatMulNBits, the arrays that it holds, and the matrix that they stand for."""
    blocks = -(-depth // size)
    packed, scales = whole("u1", COLUMNS, blocks, size * bits // 8), normal(COLUMNS, blocks)

    def fields(x):
        split = x[..., None] >> np.arange(0, 8, bits, dtype="u1") & (1 << bits) - 1
        return split.reshape(*x.shape[:-1], -1).astype("d")

    weights, centres = {"w": packed, "s": scales}, np.full((COLUMNS, blocks), 2.0 ** (bits - 1))
    if zero_points == "packed":
        weights["z"] = whole("u1", COLUMNS, -(-blocks * bits // 8))
        centres = fields(weights["z"])[:, :blocks]
    elif zero_points == "float":
        weights["z"] = centres = normal(COLUMNS, blocks) + 2 ** (bits - 1)
    node = helper.make_node(
        *("MatMulNBits", ["x", *weights], ["y"]),
        domain="com.microsoft",
        K=depth,
        N=COLUMNS,
        bits=bits,
        block_size=size,
        accuracy_level=level,
    )
    matrix = (fields(packed) - centres[..., None]) * scales[..., None]
    model = model_of([node], ["rows", depth], **weights)
    return model, weights.values(), matrix.reshape(COLUMNS, -1)[:, :depth]


def rounded_in_blocks(x, size):
    blocks = np.pad(x, [(0, 0), (0, -x.shape[1] % size)]).reshape(len(x), -1, size)
    largest = np.abs(blocks).max(-1, keepdims=True)
    steps = np.round(blocks * (127 / np.where(largest > 0, largest, np.float32(1))))
    return (steps.astype("d") * largest / 127).reshape(len(x), -1)[:, : x.shape[1]]


def check_blocks(bits, size, depth, zero_points, level, options):
    model, arrays, matrix = in_blocks(bits, size, depth, zero_points, level)
    module = plait.compile(model, bounds={"rows": 19}, **options)
    for rows in (19, 1, 8):
        x = normal(rows, depth)
        x[0, :size] = 0
        assert_close(module(x), (rounded_in_blocks(x, size) if level == 4 else x) @ matrix.T)
    return module, arrays


@builds
@pytest.mark.parametrize("level", [0, 4])
def test_4_bit_blocks_stay_packed(level, options):
    module, arrays = check_blocks(4, 32, DEPTH, None, level, options)
    assert_narrow(module, *arrays)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(
    "form",
    [(4, 16, 70, "packed"), (4, 128, 128, "float"), (8, 32, 96, "packed"), (2, 64, 192, None)],
    ids=str,
)
def test_other_widths_blocks_and_zero_points(form, level):
    check_blocks(*form, level, {})


@pytest.mark.parametrize("level", [0, 4])
def test_blocks_agree_with_onnx_runtime(level):
    model, _, _ = in_blocks(4, 32, DEPTH, "packed", level)
    x = normal(5, DEPTH)
    assert_close(plait.compile(model)(x), run_onnxruntime(model, {"x": x})["y"])


def test_a_nan_reaches_only_its_own_row_of_a_product_in_blocks():
    x = normal(2, DEPTH)
    x[0, 40] = np.nan
    y = plait.compile(in_blocks(4, 32, DEPTH, None, 4)[0])(x)
    assert np.isnan(y[0]).all()
    assert np.isfinite(y[1]).all()


def test_blocks_are_saved_packed(tmp_path):
    model, _, _ = in_blocks(4, 32, DEPTH, None, 4)
    module, x = plait.compile(model, bounds={"rows": 3}), normal(3, DEPTH)
    module.save(tmp_path / "m.plait")
    np.testing.assert_array_equal(plait.load_module(tmp_path / "m.plait")(x), module(x))


@builds
def test_a_format_spelled_with_shifts_stays_packed(options):
    packed, scales = whole("u1", COLUMNS, DEPTH // 2), normal(COLUMNS)
    x, w, s = te.placeholder((3, DEPTH)), ops.constant(packed), ops.constant(scales)
    halves = ops.stack([w & 15, w >> 4], -1).reshape(COLUMNS, DEPTH)
    shifted = te.compute(
        halves.shape, lambda o, k: w[o, k // 2] >> (k % 2 * 4).astype("uint8") & 15
    )
    modules = [
        plait.compile(plait.Graph([x], [x @ (each.astype("float32") * s[:, None]).T]), **options)
        for each in (halves, shifted)
    ]
    a = normal(3, DEPTH)
    matrix = np.stack([packed & 15, packed >> 4], -1).reshape(COLUMNS, DEPTH) * scales[:, None]
    for module in modules:
        assert_close(module(a), a.astype("d") @ matrix.T)
    assert_narrow(modules[1], packed, scales)


@builds
@pytest.mark.parametrize("rows", [1, 40])
def test_int8_weights_under_float_activations(rows, options):
    q, scales, centres = whole("i1", DEPTH, COLUMNS), normal(COLUMNS), whole("i1", COLUMNS)
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=1),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    module = plait.compile(model_of(nodes, [rows, DEPTH], q=q, s=scales, z=centres), **options)
    x = normal(rows, DEPTH)
    assert_close(module(x), x @ ((q.astype("d") - centres) * scales))
    assert_narrow(module, q, scales, centres)


@pytest.mark.parametrize(("kind", "least"), [(TensorProto.INT4, -8), (TensorProto.UINT4, 0)])
def test_dequantize_linear_of_4_bit_weights(kind, least):
    q, centres = (RANDOM.integers(least, least + 16, (n, COLUMNS)) for n in (DEPTH, DEPTH // 32))
    scales = normal(*centres.shape)
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["w"], axis=0, block_size=32),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    weights = {
        name: helper.make_tensor(name, kind, x.shape, x.flatten().tolist())
        for name, x in [("q", q), ("z", centres)]
    }
    module = plait.compile(model_of(nodes, [6, DEPTH], s=scales, **weights))
    x = normal(6, DEPTH)
    assert_close(module(x), x @ ((q - centres.repeat(32, 0)) * scales.repeat(32, 0)))
    assert_narrow(module, np.empty(q.size // 2, "u1"), scales)


def test_a_4_bit_zero_point_is_not_taken_for_a_byte():
    node = helper.make_node("QuantizeLinear", ["x", "s", "z"], ["y"])
    model = model_of([node], [3], s=np.float32(1), z=helper.make_tensor("z", 22, [], [1]))
    with pytest.raises(NotImplementedError, match="4-bit"):
        plait.compile(model)


def test_a_table_of_float16_is_widened_row_by_row():
    table, ids = normal(300, 64).astype("e"), te.placeholder((5,), "int32")
    rows = ops.take(ops.constant(table).astype("float32"), ids, 0)
    module = plait.compile(plait.Graph([ids], [rows]), cpu="x86-64-v3")
    np.testing.assert_array_equal(module(np.int32([7, 0, 299, 7, 1])), table[[7, 0, 299, 7, 1]])
    assert_narrow(module, table)


def dynamic(product, shape, weights, **attributes):
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]),
        helper.make_node(product, ["q", "w", "zero"], ["sums"], **attributes),
        helper.make_node("Cast", ["sums"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["real", "scale"], ["y"]),
    ]
    return model_of(nodes, shape, w=weights)


def dynamically_rounded(x):
    low, high = min(x.min(), np.float32(0)), max(x.max(), np.float32(0))
    scale = (high - low) / np.float32(255)
    zero = np.round(-low / scale)
    return (np.clip(np.round(x / scale) + zero, 0, 255) - zero).astype("d") * scale


@builds
def test_a_zero_point_from_the_data_keeps_bytes(options):
    w = whole("i1", DEPTH, COLUMNS)
    model = dynamic("MatMulInteger", ["rows", DEPTH], w)
    module = plait.compile(model, bounds={"rows": 19}, **options)
    for rows, shift in [(19, 0), (1, 9), (8, -9)]:
        x = normal(rows, DEPTH) + shift
        assert_close(module(x), dynamically_rounded(x) @ w)
    if "target" not in options:
        assert_narrow(module, w)
        assert " dot {" in module.source("tir")


@builds
@pytest.mark.parametrize("groups", [1, 32])
def test_a_convolution_pads_with_a_zero_point_from_the_data(groups, options):
    w, x = whole("i1", 32, 32 // groups, 3, 3), normal(1, 32, 9, 10) + 1
    module = plait.compile(
        dynamic("ConvInteger", x.shape, w, pads=[1] * 4, group=groups), **options
    )
    padded = np.pad(dynamically_rounded(x)[0], [(0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
    by_group = windows.reshape(groups, -1, 9, 10, 3, 3), w.reshape(groups, -1, *w.shape[1:])
    assert_close(module(x), np.einsum("gchwrs,gocrs->gohw", *by_group).reshape(1, 32, 9, 10))
