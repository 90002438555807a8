"""Quantized layers that a primitive takes only in another form, and what is said of the rest."""

import numpy as np
import pytest

import plait
import tflite_models as layers
from offloaded import Run, run
from onnx_models import Builder, run_onnxruntime, steps
from plait import ops
from random_npus import Network, Npu

NO_INPUT_ZERO_POINT = (
    ('p.scalar("x_zero", "int8"), p.sizes', "0, p.sizes"),
    (' - x_zero.astype("int32")', ""),
    ("$x_zero", "0"),
)


def run_layer(folder, make, shape, *changes, dtype="int8", **options):
    """One TFLite layer on the tutorial's NPU, which must give the reference kernel's bytes."""
    random = np.random.default_rng(0)
    network = Network(random, shape, dtype)
    network.add(make(random, dtype, shape=shape, **options))
    model, expected = network.write(folder)
    return run(model, [network.input], expected, Npu().write(folder, *changes))


def run_qdq(folder, op, *changes, sides=(9, 7), **attributes):
    b = Builder()
    x = b.input(steps(np.int8, 1, 16, *sides))
    y = b.node(op, b.node("DequantizeLinear", x, np.float32(0.03), np.int8(14)), **attributes)
    y = b.node("QuantizeLinear", y, np.float32(0.021), np.int8(5))
    model = b.model(y)
    module = plait.compile(model, accelerator=Npu().write(folder, *changes))
    assert abs(module.run(b.feeds)[y].astype(int) - run_onnxruntime(model, b.feeds)[y]).max() <= 1
    return Run(module, [])


@pytest.mark.parametrize("sides", [(1, 9), (9, 1), (1, 1)], ids=str)
@pytest.mark.parametrize(("kernel", "stride"), [((3, 3), (1, 1)), ((2, 4), (2, 2))], ids=str)
@pytest.mark.parametrize("make", [layers.conv, layers.max_pool], ids=["conv", "max_pool"])
def test_a_padded_window_over_a_single_row(tmp_path, make, sides, kernel, stride):
    assert "npu" in run_layer(tmp_path, make, (1, *sides, 16), kernel=kernel, stride=stride).devices


def test_a_uint8_max_pool_of_the_input(tmp_path):
    assert "npu" in run_layer(tmp_path, layers.max_pool, (1, 7, 8, 16), dtype="uint8").devices


@pytest.mark.parametrize("sides", [(9, 7), (1, 7)], ids=str)
@pytest.mark.parametrize("stride", [1, 2])
def test_an_average_that_counts_its_padding(tmp_path, stride, sides):
    window = {"kernel_shape": [3, 3], "pads": [1, 2, 1, 0], "strides": [stride] * 2}
    assert (
        "npu"
        in run_qdq(tmp_path, "AveragePool", sides=sides, count_include_pad=1, **window).devices
    )


def test_a_function_that_pads_with_zeros_and_has_no_zero_point(tmp_path):
    done = run_layer(tmp_path, layers.conv, (1, 7, 6, 8), *NO_INPUT_ZERO_POINT)
    assert done.report["offloaded_macs"] == done.report["macs"]


def test_a_plain_sum_takes_weights_with_a_zero_point(tmp_path):
    options = {"dtype": "uint8", "w_zero": 151, "kernel": (1, 1), "channels": 20}
    done = run_layer(tmp_path, layers.conv, (1, 7, 6, 24), **options)
    assert done.report["offloaded_macs"] == done.report["macs"]


@pytest.mark.parametrize("w_zero", [100, 151])
def test_a_meaning_may_subtract_the_weights_zero_point(tmp_path, w_zero):
    changes = (
        ('w[f, *taps, c].astype("int32")', '(w[f, *taps, c].astype("int32") - w_zero)'),
        (
            '    c = p.reduce_axis(C, "c")',
            '    c, w_zero = p.reduce_axis(C), *scalars(p, "w_zero")',
        ),
        ("npu_conv({WINDOW}", "(npu_w_zero = $w_zero, 0) || npu_conv({WINDOW}"),
    )
    done = run_layer(tmp_path, layers.conv, (1, 7, 6, 8), *changes, dtype="uint8", w_zero=w_zero)
    assert done.report["offloaded_macs"] == done.report["macs"]


def test_a_depthwise_layer_does_not_fill_out_blocks(tmp_path):
    b = Builder()
    x = b.node("DequantizeLinear", b.input(steps(np.int8, 1, 16, 9, 9)), np.float32(0.03))
    w = b.node("DequantizeLinear", steps(np.int8, 16, 1, 3, 3), np.float32(0.01))
    y = b.node("QuantizeLinear", b.node("Conv", x, w, group=16), np.float32(0.1), np.int8(0))
    done = Run(plait.compile(b.model(y), accelerator=Npu().write(tmp_path)), [])
    assert "npu" not in done.devices
    assert "16 groups of channels" in done.reasons
    assert "64 times the work" in done.reasons


# Near misses


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"dilation": (2, 2)}, "its dilation on axis 0 of 'x' is 2"),
        ({"dtype": "uint8", "w_zero": 151}, "its weights have a zero point"),
    ],
)
def test_only_the_convolution_says_why_it_left_one(tmp_path, options, cause):
    (miss,) = run_layer(tmp_path, layers.conv, (1, 7, 6, 8), **options).report["near_misses"]
    assert miss["primitive"] == "conv"
    assert cause in miss["reason"]


def test_the_cause_is_that_of_the_form_that_got_furthest(tmp_path):
    limit = ("    r, s = ", '    p.limit(KH <= 2, "small windows")\n    r, s = ')
    assert "small windows" in run_qdq(tmp_path, "AveragePool", limit, kernel_shape=[3, 3]).reasons


def test_an_average_that_leaves_its_padding_out(tmp_path):
    onnx = run_qdq(tmp_path, "AveragePool", kernel_shape=[3, 3], pads=[1] * 4)
    tflite = run_layer(tmp_path, layers.average_pool, (1, 7, 8, 8))
    assert "its divisor varies" in onnx.reasons
    assert "its divisor varies" in tflite.reasons


@pytest.mark.parametrize(
    ("change", "is_advised"),
    [
        (("total + bias[f], m[f], shift[f]))", "total, m[f], shift[f]) ^ bias[f])"), False),
        (
            (
                "pa.requantize(total + bias[f], m[f], shift[f])",
                "(total + bias[f]) * m[f] >> shift[f]",
            ),
            True,
        ),
    ],
)
def test_a_helper_is_advised_only_if_the_meaning_lacks_it(tmp_path, change, is_advised):
    reasons = run_layer(tmp_path, layers.conv, (1, 7, 6, 8), change).reasons
    assert "its arithmetic is not the primitive's" in reasons
    assert ("plait.accelerator.requantize" in reasons) == is_advised


def test_layers_of_another_kind_are_no_near_misses(tmp_path):
    x = steps(np.int8, 5, 9)
    npu = Npu().write(tmp_path)
    assert run(lambda x: ops.argmax(x, 1), [x], np.argmax(x, 1), npu).reasons == ""
    product = layers.case("mul-int8")
    (tmp_path / "net.tflite").write_bytes(product.model)
    assert run(tmp_path / "net.tflite", product.inputs, product.expected, npu).reasons == ""
