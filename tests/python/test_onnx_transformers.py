"""What ONNX Runtime's transformer optimizer and its quantizer write, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import plait
from onnx_models import Builder, floats, ints, run_onnxruntime, steps

BATCH, HEADS, COUNT, SIZE = 2, 3, 5, 4
WIDTH = HEADS * SIZE


def model_of(op, *operands, results=1, domain="com.microsoft", **attributes):
    """The first operand is an input, as is any that is in a list. None leaves one out."""
    b = Builder(17)
    names = [
        "" if x is None else b.input(x[0]) if isinstance(x, list) else b.constant(x)
        for x in ([operands[0]], *operands[1:])
    ]
    outputs = results if isinstance(results, list) else [f"y{i}" for i in range(results)]
    b.node(op, *names, outputs=outputs, domain=domain, **attributes)
    model = b.model(*filter(None, outputs))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, b.feeds


@pytest.fixture(params=["llvm", "c"])
def agree(request):
    def compare(*arguments, tolerance=1e-5, **options):
        model, feeds = model_of(*arguments, **options)
        actual = plait.compile(model, request.param).run(feeds)
        for name, wanted in run_onnxruntime(model, feeds).items():
            np.testing.assert_allclose(actual[name], wanted, 1e-5, tolerance, name, strict=True)

    return compare


def flags(*shape):
    return (floats(*shape, seed=7) > -0.5).astype(np.int32)


def masks(keys):
    left_padded = (np.arange(keys) >= ints(2, 0)[:, None]).astype(np.int32)
    return {
        "none": None,
        "ends": [np.int32([keys - 2, keys])],
        "ends and starts": [np.int32([keys - 1, keys, 1, 0])],
        "keys": [flags(BATCH, keys)],
        "left padding": [left_padded],
        "queries and keys": [flags(BATCH, COUNT, keys)],
    }


@pytest.mark.parametrize("mask", masks(COUNT))
@pytest.mark.parametrize(("past", "unidirectional"), [(0, 0), (3, 1)])
def test_attention(agree, mask, past, unidirectional):
    operands = floats(BATCH, COUNT, 7), floats(7, 3 * WIDTH) / 3, floats(3 * WIDTH)
    history = [floats(2, BATCH, HEADS, past, SIZE)] if past else None
    options = {"num_heads": HEADS, "unidirectional": unidirectional, "results": 1 + (past > 0)}
    # Where every key is masked, adding -10000 has rounded each score to a thousandth.
    tolerance = 2e-3 if past else 1e-5
    agree(
        "Attention", *operands, masks(past + COUNT)[mask], history, tolerance=tolerance, **options
    )


def test_attention_with_other_sizes_a_bias_and_its_own_constants(agree):
    operands = floats(BATCH, COUNT, 7), floats(7, 30) / 3, floats(30), [flags(BATCH, COUNT)], None
    options = {"qkv_hidden_sizes": [12, 12, 6], "scale": 0.3, "mask_filter_value": -2.0}
    agree("Attention", *operands, [floats(1, HEADS, COUNT, COUNT)], num_heads=HEADS, **options)


@pytest.mark.parametrize("columns", [(), (3 * WIDTH,)])
def test_quantized_attention(agree, columns):
    x, weights = steps("uint8", BATCH, COUNT, 16), steps("int8", 16, 3 * WIDTH) // 2
    scales = np.float32(0.02), np.full(columns, 0.004, "f")
    zero_points = np.uint8(120), np.zeros(columns, np.int8)
    mask = masks(COUNT)["ends"]
    agree("QAttention", x, weights, floats(3 * WIDTH), *scales, mask, *zero_points, num_heads=HEADS)


@pytest.mark.parametrize("mask", ["none", "ends", "keys", "queries and keys"])
def test_multi_head_cross_attention(agree, mask):
    q, k, v = floats(BATCH, COUNT, WIDTH), floats(BATCH, 7, WIDTH), floats(BATCH, 7, 6)
    bias = [floats(BATCH, 1, COUNT, 7)]
    agree("MultiHeadAttention", q, [k], [v], floats(30), masks(7)[mask], bias, num_heads=HEADS)


@pytest.mark.parametrize("count", [1, COUNT])
def test_multi_head_attention_with_a_past(agree, count):
    q, k, v = (floats(BATCH, count, WIDTH, seed=seed) for seed in range(3))
    past = ([floats(BATCH, HEADS, 3, SIZE, seed=seed)] for seed in range(2))
    options = {"num_heads": HEADS, "unidirectional": 1, "results": 3}
    agree("MultiHeadAttention", q, [k], [v], None, None, None, *past, **options)


def test_multi_head_attention_on_keys_that_are_in_heads(agree):
    k, v = ([floats(BATCH, HEADS, 7, SIZE, seed=seed)] for seed in range(2))
    bias = np.concatenate([floats(WIDTH), np.zeros(2 * WIDTH, "f")])
    agree("MultiHeadAttention", floats(BATCH, COUNT, WIDTH), k, v, bias, num_heads=HEADS)


def test_packed_operands_mean_the_separate_ones():
    """ONNX Runtime has these forms only on GPUs."""
    packed = floats(BATCH, COUNT, HEADS, 3, SIZE)
    q, k, v = (packed[:, :, :, i].reshape(BATCH, COUNT, WIDTH) for i in range(3))
    expected = run_onnxruntime(*model_of("MultiHeadAttention", q, [k], [v], num_heads=HEADS))["y0"]
    for operands in ([packed], [q, [packed[:, :, :, 1:].copy()]]):
        model, feeds = model_of("MultiHeadAttention", *operands, num_heads=HEADS)
        np.testing.assert_allclose(plait.compile(model).run(feeds)["y0"], expected, 1e-5, 1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "positions", "pairs", "options"),
    [
        ((BATCH, COUNT, WIDTH), ints(3), 2, {}),
        ((BATCH, HEADS, COUNT, SIZE), ints(*range(10)).reshape(BATCH, COUNT), 2, {}),
        ((BATCH, COUNT, WIDTH), ints(0), 1, {"num_heads": 2, "rotary_embedding_dim": 2}),
    ],
)
def test_rotary_embedding(agree, shape, positions, pairs, options, interleaved):
    tables = floats(12, pairs), floats(12, pairs, seed=1)
    agree(
        "RotaryEmbedding", floats(*shape), [positions], *tables, interleaved=interleaved, **options
    )


def tokens(count, seed):
    return np.random.default_rng(seed).integers(count, size=(BATCH, COUNT), dtype=np.int32)


@pytest.mark.parametrize("is_whole", [False, True])
def test_embedding(agree, is_whole):
    segments, kinds = ([tokens(2, 1)], floats(2, WIDTH)) if is_whole else (None, None)
    tables = floats(20, WIDTH), floats(9, WIDTH), kinds, floats(WIDTH), floats(WIDTH, seed=1)
    others = [[flags(BATCH, COUNT)], [tokens(9, 2)[:1]]] * is_whole
    agree(
        "EmbedLayerNormalization", tokens(20, 0), segments, *tables, *others, results=2 + is_whole
    )


def test_quantized_embedding(agree):
    shapes = (20, WIDTH), (9, WIDTH), (2, WIDTH), (WIDTH,), (WIDTH,)
    tables = [steps("uint8", *shape, seed=seed) for seed, shape in enumerate(shapes)]
    parameters = *np.float32([0.01, 0.02, 0.03, 0.01, 0.005]), *np.uint8([128, 100, 7, 0, 130])
    inputs = tokens(20, 0), [tokens(2, 1)], *tables, [flags(BATCH, COUNT)], *parameters
    agree("QEmbedLayerNormalization", *inputs, results=2)


@pytest.mark.parametrize(
    ("a", "b", "options"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.25}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4,), (5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(agree, a, b, options):
    agree("FusedMatMul", floats(*a), [floats(*b)], **options)


def test_fused_layers(agree):
    x, w, bias = floats(1, 3, 5, 5), floats(4, 3, 3, 3), floats(4)
    clip = {"activation": "Clip", "activation_params": [0.0, 6.0], "pads": [1] * 4}
    agree("FusedConv", x, w, bias, [floats(1, 4, 5, 5)], **clip)
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.3, "transB": 1}
    agree("FusedGemm", floats(2, 3), floats(4, 3), bias, **leaky)


def test_simplified_normalizations(agree):
    x, skip, scale = floats(2, 3, 8), floats(2, 3, 8, seed=1), floats(8)
    agree("SimplifiedLayerNormalization", x, scale, domain="", epsilon=0.1)
    agree(
        "SkipSimplifiedLayerNormalization", x, [skip], scale, -scale, results=["y", "", "", "sum"]
    )


@pytest.mark.parametrize(
    ("direction", "dtype", "columns"),
    [("forward", "int8", ()), ("reverse", "uint8", ()), ("bidirectional", "int8", (32,))],
)
def test_dynamically_quantized_lstm(agree, direction, dtype, columns):
    ways = 1 + (direction == "bidirectional")
    # With 7 bits, ONNX Runtime's sums of pairs never saturate.
    w, r = (steps(dtype, ways, depth, 32) // 2 for depth in (6, 8))
    scale = np.abs(floats(ways, *columns)) / 300 + np.float32(0.002)
    zero_point = np.full(scale.shape, 64 * (dtype == "uint8"), dtype)
    states = [floats(ways, BATCH, 8)], [floats(ways, BATCH, 8, seed=1)]
    inputs = floats(COUNT, BATCH, 6), w, r, floats(ways, 64), None, *states, None
    parameters = scale, zero_point, 2 * scale, zero_point
    agree(
        "DynamicQuantizeLSTM", *inputs, *parameters, hidden_size=8, direction=direction, results=3
    )


@pytest.mark.parametrize(
    ("operands", "options", "message"),
    [
        ([flags(BATCH, 2)], {}, r"its mask has shape \(2, 2\)"),
        ([], {"do_rotary": 1}, "do_rotary=1 is not supported"),
        ([], {"qkv_hidden_sizes": [1, 2, 3]}, r"its parts have \[1, 2, 3\] features"),
        ([None, None, None, np.int32(1)], {}, "its past is a buffer"),
    ],
)
def test_a_refusal_names_its_cause(operands, options, message):
    first = floats(BATCH, COUNT, 7), floats(7, 3 * WIDTH), None
    model, _ = model_of("Attention", *first, *operands, num_heads=HEADS, **options)
    with pytest.raises(plait.Error, match=f"Attention node .*{message}"):
        plait.compile(model)
