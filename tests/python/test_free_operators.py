"""Importers' operators that have a path of their own for a free axis."""

import numpy as np
import pytest
from onnx import helper

import plait
import tflite_models
from free_models import Exporter, assert_runs_as
from onnx_models import floats, ints, steps
from tflite_builder import model_of, run_litert, serialize

SIDES = [(7, 8), (8, 5), (1, 2), (12, 9)]


def agree(model, *cases):
    """`load` refuses what `compile` would specialize."""
    module = plait.compile(plait.load(model))
    for feeds in cases:
        assert_runs_as(module, model, feeds)


def agree_on_images(op, *operands, sides=SIDES, opset=19, **attributes):
    b = Exporter(opset)
    model = b.model(b.node(op, b.free("x", [1, 2, "h", "w"]), *operands, **attributes))
    agree(model, *({"x": floats(1, 2, *each) - 1} for each in sides))


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Conv", {}),
        ("MaxPool", {}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1}),
        ("LpPool", {}),
    ],
    ids=str,
)
def test_same_padding_with_a_stride(op, attributes, mode):
    weights = [floats(3, 2, 3, 4)] * (op == "Conv")
    agree_on_images(op, *weights, kernel_shape=[3, 4], strides=[2, 3], auto_pad=mode, **attributes)


def test_same_padding_of_integers_is_their_zero_point():
    b = Exporter()
    operands = b.free("x", [1, 2, "h", "w"], np.uint8), steps(np.uint8, 3, 2, 3, 3), np.uint8(9)
    model = b.model(b.node("ConvInteger", *operands, strides=[2, 2], auto_pad="SAME_UPPER"))
    agree(model, *({"x": steps(np.uint8, 1, 2, *sides)} for sides in SIDES))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@pytest.mark.parametrize("layer", ["conv", "depthwise", "max"])
def test_same_padding_with_a_stride_in_tflite(tmp_path, layer, dtype):
    random, shape = np.random.default_rng(0), (1, 7, 6, 5)
    if layer == "max":
        operator = tflite_models.pool("MAX_POOL_2D", random, dtype, shape)
    else:
        multiplier = 2 if layer == "depthwise" else None
        operator = tflite_models.conv(random, dtype, shape, stride=(2, 2), multiplier=multiplier)
    operator.inputs[0].fields["shapeSignature"] = [1, -1, -1, 5]
    content = serialize(model_of(operator))
    (tmp_path / "net.tflite").write_bytes(content)
    module = plait.compile(tmp_path / "net.tflite", shapes={"t0": (1, "h", "w", 5)})
    for sides in SIDES:
        x = steps(np.int8, 1, *sides, 5) if dtype == "int8" else floats(1, *sides, 5)
        np.testing.assert_allclose(module(x), *run_litert(content, [x]), 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {"pads": [2, 1, 2, 1]}),
        ("AveragePool", {}),
        ("AveragePool", {"pads": [2, 1, 2, 1], "count_include_pad": 1}),
    ],
    ids=str,
)
def test_dilated_pools(op, attributes):
    sides = [(7, 8), (5, 4), (12, 9)]
    agree_on_images(op, sides=sides, kernel_shape=[3, 2], dilations=[2, 3], **attributes)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads_that_crop(mode):
    agree_on_images("Pad", ints(0, 0, -1, 2, 0, 0, -2, -1), sides=[(7, 8), (4, 4)], mode=mode)


def test_a_crop_beyond_the_axis_comes_off_the_other_border():
    b = Exporter()
    module = plait.compile(plait.load(b.model(b.node("Pad", b.free("x", ["n"]), ints(-3, 2)))))
    for count in (5, 2):
        np.testing.assert_array_equal(module(floats(count)), np.pad(floats(count), (0, 2))[3:])


def test_a_function_whose_body_depends_on_its_operands():
    b = Exporter()
    loss = b.node("SoftmaxCrossEntropyLoss", b.free("x", ["n", 4]), b.free("t", ["n"], np.int64))
    agree(b.model(loss), *({"x": floats(n, 4), "t": np.arange(n) % 4} for n in (6, 1)))


def test_blocks_of_a_free_axis_have_a_scale_each():
    b, scales = Exporter(21), abs(floats(2, 3))
    x = b.free("x", ["n", 3], np.int8)
    model = b.model(b.node("DequantizeLinear", x, scales, axis=0, block_size=4))
    agree(model, *({"x": steps(np.int8, n, 3)} for n in (8, 5)))
    with pytest.raises(ValueError, match="expected"):
        plait.compile(model)(steps(np.int8, 9, 3))


def test_unidirectional_attention():
    b = Exporter()
    operands = b.free("x", ["batch", "n", 8]), floats(8, 24) / 3, floats(24)
    model = b.model(
        b.node("Attention", *operands, domain="com.microsoft", num_heads=2, unidirectional=1)
    )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    agree(model, {"x": floats(2, 5, 8)}, {"x": floats(1, 1, 8)})


def test_padding_to_a_multiple_stays_free():
    b = Exporter()
    x = b.free("x", ["n"])
    missing = b.node("Mod", b.node("Neg", b.node("Shape", x)), ints(4))
    model = b.model(b.node("Pad", x, b.node("Concat", ints(0), missing, axis=0)))
    agree(model, *({"x": floats(n)} for n in (1, 4, 7)))


def test_roi_align_takes_a_free_number_of_regions():
    b = Exporter()
    x, regions = b.free("x", ["batch", 2, 6, 7]), b.free("regions", ["count", 4])
    images = b.free("images", ["count"], "int64")
    model = b.model(b.node("RoiAlign", x, regions, images, output_height=2, sampling_ratio=2))
    corners = np.float32([[0, 1, 4, 5], [2, 0, 6, 3], [1, 1, 2, 2]])
    agree(
        model,
        *(
            {"x": floats(2, 2, 6, 7), "regions": corners[:n], "images": ints(1, 0, 1)[:n]}
            for n in (3, 1)
        ),
    )


def test_grid_sample_takes_a_free_batch_and_grid():
    b = Exporter()
    x, grid = b.free("x", ["batch", 2, 6, 7]), b.free("grid", ["batch", "h", "w", 2])
    cases = [(1, 3, 4), (3, 5, 1)]
    agree(
        b.model(b.node("GridSample", x, grid)),
        *({"x": floats(n, 2, 6, 7), "grid": floats(n, h, w, 2)} for n, h, w in cases),
    )
