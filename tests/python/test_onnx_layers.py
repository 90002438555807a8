"""Layers with seeded random attributes, against ONNX Runtime. Each graph holds many cases."""

from itertools import product

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import plait
from onnx_models import Builder, assert_agrees, floats, ints, reals, run_onnxruntime, steps
from plait import ops, te

SIZES = {1: (9,), 2: (6, 7), 3: (4, 3, 5)}


def check(builder, tolerance=2e-5, oracle=run_onnxruntime):
    """Compares every result of every node."""
    nodes = {name: node for node in builder.graph.node for name in node.output if name}
    model = builder.model(*nodes)
    if any(node.domain for node in nodes.values()):
        model.opset_import.add(domain="com.microsoft", version=1)
    actual = plait.compile(model).run(builder.feeds)
    for name, array in oracle(model, builder.feeds).items():
        slack = tolerance if array.dtype.kind == "f" else 0
        np.testing.assert_allclose(
            actual[name], array, slack, slack, err_msg=str(nodes[name]), strict=True
        )


def run_reference(model, feeds):
    evaluator = ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def draws(*seed):
    random = np.random.default_rng(seed)
    return lambda low, high, count=None: random.integers(low, high, count, endpoint=True).tolist()


@pytest.mark.parametrize(("rank", "count"), [(1, 24), (2, 8), (3, 2)])
def test_conv_transpose(rank, count):
    b, draw = Builder(), draws(rank)
    x = b.input(floats(2, 4, *SIZES[rank]))
    for index in range(count):
        groups, strides = [1, 2, 4][index % 3], draw(1, 5 - rank, rank)
        kernel, dilations = draw(1, 6 - rank, rank), draw(1, 4 - rank, rank)
        options = {"output_padding": [draw(0, stride - 1) for stride in strides]}
        if index % 4 < 2:
            options["pads"] = draw(0, 4 - rank, 2 * rank)
        elif index % 4 == 2:
            options["auto_pad"] = ["SAME_UPPER", "SAME_LOWER"][draw(0, 1)]
            kernel = list(map(max, kernel, strides))
        else:
            options["output_shape"] = [
                (n - 1) * s for n, s in zip(SIZES[rank], strides, strict=True)
            ]
        operands = [floats(4, 3, *kernel), floats(3 * groups)][: draw(1, 2)]
        b.node(
            "ConvTranspose",
            x,
            *operands,
            group=groups,
            strides=strides,
            dilations=dilations,
            **options,
        )
    check(b)


def test_conv_transpose_with_channels_last_multiplies_no_zero():
    x, w = floats(1, 3, 4, 2), floats(2, 3, 3, 5)
    x[0, 1, 1, 0] = np.inf
    expected = np.zeros((1, 7, 10, 5), np.float32)
    for row, column in product(range(3), range(3)):
        expected[:, row : row + 5 : 2, column : column + 7 : 2] += (
            x[..., None] * w[:, row, column]
        ).sum(3)
    image = te.placeholder(x.shape, name="x")
    y = ops.conv_transpose2d(
        image, w, stride=2, padding=[(1, 0), 0], output_padding=(0, 1), layout="NHWC"
    )
    actual = plait.compile(plait.Graph([image], {"y": y})).run({"x": x})["y"]
    np.testing.assert_allclose(actual, expected[:, 1:], 1e-5, 1e-5)


@pytest.mark.parametrize("rank", SIZES)
def test_windows(rank):
    b, draw = Builder(19), draws(rank)
    shape = (2, 4, *SIZES[rank])
    # Whole numbers make ties, which the first position wins.
    x, q = b.input(np.round(floats(*shape))), b.input(steps("uint8", *shape))
    for index in range(2):
        kernel = draw(2, 3, rank)
        window = {"strides": draw(1, 3, rank), "pads": draw(0, 1, 2 * rank)}
        window["dilations"] = draw(1, 1 + (rank < 3), rank)
        b.node("Conv", x, floats(6, 2, *kernel), floats(6), group=2, **window)
        b.node("ConvInteger", q, steps("uint8", 3, 4, *kernel), np.uint8(9), **window)
        window |= {"kernel_shape": kernel, "ceil_mode": index}
        b.node("AveragePool", x, count_include_pad=1 - index, **window)
        b.node("LpPool", x, p=rank, **window)
        b.node("MaxPool", x, outputs=[f"y{index}", f"at{index}"], storage_order=index, **window)
    b.node("GlobalLpPool", x, p=rank)
    halves = {"kernel_shape": [2] * rank, "strides": [2] * rank}
    pooled = b.node("MaxPool", x, outputs=["peaks", "where"], **halves)
    b.node("MaxUnpool", *pooled, ints(*shape), **halves)
    check(b)


def test_col2im():
    b = Builder(18)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 2]}
    b.node("Col2Im", b.input(floats(2, 12, 18)), ints(5, 6), ints(3, 2), **window)
    b.node("Col2Im", b.input(floats(1, 4, 3)), ints(9), ints(2), strides=[3])
    check(b)


COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


@pytest.mark.parametrize(
    ("mode", "antialias"), [("nearest", 0), *product(["linear", "cubic"], [0, 1])]
)
def test_resize(mode, antialias):
    b = Builder(19)
    x = b.input(floats(1, 2, 9, 11))
    for index, coordinates in enumerate(COORDINATES):
        options = {"mode": mode, "antialias": antialias, "extrapolation_value": 7.0}
        options |= {"coordinate_transformation_mode": coordinates, "axes": [2, 3]}
        options["cubic_coeff_a"] = -0.5 - index / 10
        options["exclude_outside"] = index % 2 if mode == "cubic" or antialias else 0
        region = reals(0.13, -0.07, 0.81, 1.11)
        b.node("Resize", x, region, reals(0.47, 1.73), **options)
        policy = ["stretch", "not_larger", "not_smaller"][index % 3]
        b.node("Resize", x, region, "", ints(14, 4), keep_aspect_ratio_policy=policy, **options)
    check(b)


def test_resize_in_opset_11_and_of_integers():
    b = Builder(11)
    x, q = b.input(floats(1, 2, 5, 6)), b.input(steps("uint8", 1, 2, 5, 6))
    for mode in ["nearest", "linear", "cubic"]:
        options = {"mode": mode, "coordinate_transformation_mode": "tf_half_pixel_for_nn"}
        b.node("Resize", x, reals(), reals(1, 1, 1.7, 0.7), **options)
    for image in [q, b.input(steps("int16", 1, 1, 4, 3).astype(np.int32))]:
        b.node("Resize", image, reals(), reals(1, 1, 2, 4), mode="linear")
    check(b)


def test_resize_takes_extents_and_ties_in_float32():
    b, old = Builder(19), Builder(10)
    for extent, scale in [(10, 0.7), (20, 1.3), (27, 0.3), (12, 1.7), (7, 0.6)]:
        x = floats(1, 1, 2, extent)
        old.node("Resize", old.input(x), reals(1, 1, 1.5, scale))
        b.node("Resize", b.input(x), "", reals(1, 1, 1, scale), mode="linear")
        for rounding in ["floor", "round_prefer_ceil"]:
            b.node("Resize", b.input(x), "", reals(1, 1, 1, scale), nearest_mode=rounding)
    check(b)
    check(old)


def test_resize_keeps_a_flat_image_of_integers_flat():
    b = Builder()
    x = b.input(np.full((1, 1, 7, 5), 255, np.uint8))
    model = b.model(b.node("Resize", x, "", "", ints(1, 1, 23, 17), mode="linear"))
    (y,) = plait.compile(model).run(b.feeds).values()
    np.testing.assert_array_equal(y, np.full((1, 1, 23, 17), 255, np.uint8), strict=True)


def test_normalization():
    b = Builder(21)
    x, scale, bias = b.input(floats(2, 6, 3, 4)), floats(6, seed=1), floats(6, seed=2)
    statistics = floats(6, seed=3), np.abs(floats(6, seed=4))
    b.node("LRN", x, size=3, alpha=0.3, beta=0.6, bias=2.0)
    b.node("GroupNormalization", x, scale, bias, num_groups=2)
    b.node("MeanVarianceNormalization", x)
    b.node("LayerNormalization", x, floats(3, 4), axis=2, outputs=["y", "mean", "inverse"])
    b.node("BatchNormalization", x, scale, bias, *statistics, training_mode=1, outputs=[*"abc"])
    for p in [1, 2]:
        b.node("LpNormalization", b.input(reals([0, 0], [3, -4])), p=p)
    check(b)


def test_batch_normalization_of_each_element():
    b = Builder(7)
    parameters = [np.abs(floats(3, 4, seed=seed)) for seed in range(4)]
    model = b.model(b.node("BatchNormalization", b.input(floats(2, 3, 4)), *parameters, spatial=0))
    assert_agrees(model, b.feeds)


def test_group_normalization_survives_a_large_mean():
    b, x = Builder(21), np.round(floats(1, 2, 8) * 4)
    shifted = b.input(x + np.float32(2**16))
    model = b.model(b.node("GroupNormalization", shifted, reals(1, 1), reals(0, 0), num_groups=1))
    (y,) = plait.compile(model).run(b.feeds).values()
    np.testing.assert_allclose(y, (x - x.mean()) / x.std(), 1e-5, 1e-5)


def test_float16_is_rounded_once():
    def halves(*shape, seed=0):
        return floats(*shape, seed=seed).astype(np.float16)

    b = Builder()
    x = b.input(halves(2, 4, 5, 5))
    b.node("Gemm", b.input(halves(3, 40)), halves(40, 5), halves(5), alpha=0.3)
    b.node("InstanceNormalization", x, halves(4), halves(4, seed=1))
    b.node("ConvTranspose", x, halves(4, 2, 3, 3), halves(2), strides=[2, 2])
    b.node("LRN", x, size=3)
    b.node("Resize", x, "", reals(1, 1, 2, 2), mode="cubic")
    check(b, tolerance=1e-3)


def test_products_of_integers_and_of_nothing():
    b = Builder()
    n, big = b.input(ints([1, -2], [3, 5])), ints([2**55 + 1, 0], [0, 1])
    nothing = b.input(floats(3, 0))
    expected = {
        b.node("Gemm", n, big, ints(1, 2), alpha=2.0): 2 * b.feeds[n] @ big + ints(1, 2),
        b.node("Gemm", n, n, alpha=0.5): ints([-2, -6], [9, 9]),
        b.node("Gemm", nothing, floats(0, 2), reals(1, 2)): np.tile(reals(1, 2), (3, 1)),
        b.node("MatMul", floats(2, 3), nothing): floats(2, 0),
    }
    actual = plait.compile(b.model(*expected)).run(b.feeds)
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, strict=True)


@pytest.mark.parametrize(("rank", "opset"), [(2, 16), (3, 20)])
def test_grid_sample(rank, opset):
    b = Builder(opset)
    x, grid = b.input(floats(2, 2, *SIZES[rank])), b.input(floats(2, *[3] * rank, rank) * 1.5)
    modes = ["bilinear", "nearest", "bicubic"] if rank == 2 else ["linear", "nearest"]
    for mode, border, aligned in product(modes, ["zeros", "border", "reflection"], [0, 1]):
        b.node("GridSample", x, grid, mode=mode, padding_mode=border, align_corners=aligned)
    check(b)


def test_roi_align():
    b = Builder(16)
    regions = reals([1, 2, 9, 11], [-30, -4, 50, 8], [3, 3, 3.5, 3.2], [0, 0, 14, 12], [5, 5, 5, 5])
    inputs = b.input(floats(2, 3, 6, 7)), b.input(regions), b.input(ints(1, 0, 1, 0, 0))
    for (mode, ratio), coordinates in product(
        [("avg", 0), ("avg", 2), ("max", 3)], ["half_pixel", "output_half_pixel"]
    ):
        options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "mode": mode}
        options["coordinate_transformation_mode"] = coordinates
        b.node("RoiAlign", *inputs, sampling_ratio=ratio, **options)
    check(b)


def test_deform_conv():
    b = Builder(19)
    x, offsets, mask = (b.input(floats(*s)) for s in [(2, 4, 5, 6), (2, 24, 3, 4), (2, 12, 3, 4)])
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 0]}
    weights, bias = floats(6, 2, 3, 2), floats(6)
    b.node("DeformConv", x, weights, offsets, bias, mask, group=2, offset_group=2, **window)
    check(b)


def test_fourier_transforms():
    b = Builder(20)
    real, pairs = b.input(floats(2, 300, 1) / 16), b.input(floats(5, 3, 2))
    for length in [np.int64(7), np.int64(257), "", np.int64(512)]:
        b.node("DFT", real, length, onesided=1)
        b.node("DFT", pairs, length, np.int64(0), inverse=1, onesided=1)
    b.node("STFT", real, np.int64(7), floats(260))
    b.node("STFT", b.input(floats(1, 20, 2)), np.int64(3), "", np.int64(8), onesided=0)
    b.node("MelWeightMatrix", *ints(20, 128, 16000), *reals(60, 7600))
    check(b, oracle=run_reference)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_the_two_sided_inverse_transform(target):
    b, expected = Builder(20), []
    for parts, length in [(2, 10), (1, 10), (2, 7), (2, 257), (1, 300)]:
        x = floats(3, 10, parts)
        b.node("DFT", b.input(x), np.int64(length), inverse=1)
        y = np.fft.ifft(x @ np.array([1, 1j])[:parts], length)
        expected.append(np.stack([y.real, y.imag], -1))
    module = plait.compile(b.model(*(node.output[0] for node in b.graph.node)), target)
    for actual, wanted in zip(module.run(b.feeds).values(), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=0, atol=1e-6 * np.abs(wanted).max())


def test_stft_of_a_real_signal_without_its_last_axis():
    b = Builder(17)
    b.node("STFT", b.input(floats(2, 40)), np.int64(3), floats(8), np.int64(8))
    check(b)


def test_attention_is_as_few_kernels_as_its_plain_spelling():
    def kernels(spell):
        b = Builder(23)
        # More queries would be cut into bands, each with kernels of its own.
        q, k, v = (b.input(floats(1, 4, 112, 32, seed=seed)) for seed in range(3))
        model = b.model(spell(b, q, k, v))
        assert_agrees(model, b.feeds)
        return plait.compile(model).source("tir").count("kernel kernel")

    def plain(b, q, k, v):
        scores = b.node("MatMul", q, b.node("Transpose", k, perm=[0, 1, 3, 2]))
        return b.node("MatMul", b.node("Softmax", b.node("Mul", scores, reals(32**-0.5))), v)

    assert 0 < kernels(lambda b, *qkv: b.node("Attention", *qkv, is_causal=1)) <= kernels(plain)


def test_attention_with_a_cache_a_mask_and_shared_heads():
    b = Builder(23)
    q, k, v = (b.input(floats(2, 3, size, seed=i)) for i, size in enumerate([16, 8, 10]))
    past = b.input(floats(2, 2, 5, 4)), b.input(floats(2, 2, 5, 5))
    heads = {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1, "softcap": 2.0}
    for i, mask in enumerate([floats(2, 1, 3, 8), floats(3, 8) > -0.5]):
        outputs = [f"{name}{i}" for name in ["y", "keys", "values"]]
        b.node("Attention", q, k, v, b.input(mask), *past, outputs=outputs, **heads)
    check(b)


def test_fused_operators_of_onnxruntime():
    b = Builder()
    x, skip, bias = b.input(floats(2, 3, 8)), b.input(floats(2, 3, 8, seed=1)), floats(8)
    q, weights, scales = b.input(steps("uint8", 3, 8)), steps("int8", 8, 8) // 2, np.abs(bias) / 50

    def node(*arguments, **options):
        b.node(*arguments, domain="com.microsoft", **options)

    node("Gelu", x)
    node("BiasGelu", x, bias)
    node("FastGelu", x)
    node("FastGelu", x, bias)
    node("QuickGelu", x, alpha=1.5)
    node("SkipLayerNormalization", x, skip, floats(8, seed=1))
    node("SkipLayerNormalization", x, skip, scales, bias, bias, outputs=["y", "", "", "sum"])
    node("DynamicQuantizeMatMul", x, weights, scales, "", bias)
    node("MatMulIntegerToFloat", q, weights, reals(0.02), scales, np.uint8([7]), "", bias)
    check(b)


IMAGE = floats(1, 4, 6, 6)
OVERHANGING = {"kernel_shape": [2, 2], "strides": [2, 2], "dilations": [2, 2], "ceil_mode": 1}


@pytest.mark.parametrize(
    ("op", "operands", "attributes", "reason"),
    [
        ("AveragePool", [], OVERHANGING | {"count_include_pad": 1}, "runtimes disagree"),
        ("MaxPool", [], {"kernel_shape": [2, 2], "pads": [2, 0, 0, 0]}, "only padding"),
        ("MaxPool", [], {"kernel_shape": [2, 1], "pads": [1, 0] * 2, "dilations": [7, 1]}, "only"),
        ("ConvTranspose", [floats(3, 1, 2, 2)], {}, "expected 4 channels on axis 0"),
        ("ConvTranspose", [floats(4, 1, 2, 2)], {"group": 3}, "divisor of the 4 input"),
        ("ConvTranspose", [floats(4, 1, 2, 2)], {"pads": [4, 0, 4, 0]}, "extent of -1"),
        ("ConvTranspose", [floats(4, 1, 2, 2)], {"strides": [2**62, 1]}, "expected at most"),
        ("RoiAlign", [floats(1, 4), ints(0)], {"mode": "max"}, "received 0 samples"),
        ("Resize", ["", reals(1, 1, 1e9, 1)], {"mode": "cubic"}, "expected at most"),
        ("Resize", ["", reals(1, 1, np.nan, 1)], {}, "expected finite"),
        ("GroupNormalization", [floats(4)] * 2, {"num_groups": 3}, "divisor of the 4 channels"),
        ("GridSample", [floats(1, 2, 2, 3)], {}, r"expected \(1, 2, 2, 2\)"),
        ("Attention", [IMAGE, IMAGE, floats(5, 6)], {}, r"\(5, 6\)"),
        ("DFT", [], {}, "end in 1 or 2"),
    ],
)
def test_refusal(op, operands, attributes, reason):
    b = Builder(23)
    with pytest.raises(plait.Error, match=f"{op} node .*{reason}"):
        plait.load(b.model(b.node(op, b.input(IMAGE), *operands, **attributes)))
