"""plait.preprocess, and the command line's options for it."""

import argparse

import numpy as np
import pytest

import plait
from plait import _core, ops, te
from plait._cli import preprocess as flags
from preprocess_oracle import prepared

IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}
TARGETS = [("llvm", "native"), ("llvm", "generic"), ("c", "native")]


def identity(shape, dtype="float32", quantization=None):
    x = te.placeholder(shape, dtype, name="image")
    if quantization:
        x = plait.Tensor(_core.quantized.annotate(x._node, *quantization))
    return plait.Graph([x], {"y": x})


def random_frames(module):
    return np.random.default_rng(0).integers(256, size=module.inputs[0].shape, dtype=np.uint8)


def assert_is_one_pass(module, arena_bytes=0):
    assert len(module.report["kernels"]) == 1
    assert module.report["arena_bytes"] <= arena_bytes


CASES = {
    "down": dict(width=101, height=67, **IMAGENET),
    "up": {"width": 13, "height": 9, "format": "bgr", "mean": 127.5, "std": 127.5},
    "same": dict(width=37, height=22, channels="bgr", **IMAGENET),
    "half": {"width": 74, "height": 44, "format": "bgr", "channels": "bgr"},
    "one pixel": {"width": 1, "height": 1},
    "stride and crop": {"width": 90, "height": 50, "row_stride": 277, "crop": (7, 3, 90, 41)},
    "wide letterbox": dict(width=120, height=31, letterbox=True, fill=114, **IMAGENET),
    "tall letterbox": {
        "width": 64,
        "height": 90,
        "crop": (5, 0, 30, 90),
        "letterbox": True,
        "fill": 7,
    },
    "nv12": dict(width=86, height=48, format="nv12", **IMAGENET),
    "nv12, odd crop": {
        "width": 40,
        "height": 30,
        "format": "nv12",
        "row_stride": 64,
        "crop": (3, 5, 40, 30),
        "channels": "bgr",
    },
}


@pytest.mark.parametrize("target, cpu", TARGETS)
@pytest.mark.parametrize("case", CASES)
def test_frames_become_the_image(case, target, cpu):
    options = CASES[case]
    for shape, order in [((2, 3, 22, 37), (0, 2, 3, 1)), ((1, 22, 37, 3), (0, 1, 2, 3))]:
        module = plait.compile(plait.preprocess(identity(shape), **options), target, cpu=cpu)
        frames = random_frames(module)
        expected = [prepared(frame, (22, 37), **options) for frame in frames]
        # The oracle's matrix has three decimals.
        error = (2e-3 if "nv12" in case else 1e-4) / np.min(options.get("std", 1))
        np.testing.assert_allclose(module(frames).transpose(order), expected, rtol=0, atol=error)
        assert_is_one_pass(module)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    "dtype, quantization", [("int8", (0.015, -14)), ("uint8", (0.02, 120)), ("uint8", None)]
)
def test_an_integer_image_is_rounded_and_saturated(target, dtype, quantization):
    options = dict(width=50, height=41, letterbox=True, **(IMAGENET if quantization else {}))
    graph = plait.preprocess(identity((2, 20, 35, 3), dtype, quantization), **options)
    module = plait.compile(graph, target)
    frames = random_frames(module)
    scale, zero_point = quantization or (1, 0)
    steps = np.array([prepared(frame, (20, 35), **options) for frame in frames]) / scale
    expected = np.clip(steps + zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    result = module(frames)
    assert result.dtype == dtype
    assert np.abs(result - expected).max() < 0.501
    assert_is_one_pass(module)


BOXES = [
    ((10, 4, 52, 33), (10, 4, 52, 33)),
    ((2.4, 6.6, 9.7, 38.2), (2, 7, 10, 38)),
    ((-30, -1e30, 1e30, 41), (0, 0, 60, 40)),
    ((np.nan, 5, np.nan, np.inf), (0, 5, 60, 40)),
    ((40, 30, 20, 10), (40, 30, 41, 31)),
    ((70, np.inf, 90, -np.inf), (59, 39, 60, 40)),
]


@pytest.mark.parametrize("target, cpu", TARGETS)
@pytest.mark.parametrize("format", ["bgr", "nv12"])
@pytest.mark.parametrize("letterbox", [False, True])
def test_boxes_arrive_at_run_time_and_are_clamped(target, cpu, format, letterbox):
    options = {"width": 60, "height": 40, "format": format, "letterbox": letterbox, "fill": 114}
    graph = plait.preprocess(identity((len(BOXES), 3, 18, 21)), crop="boxes", **options)
    module = plait.compile(graph, target, cpu=cpu)
    assert [port.name for port in module.inputs] == ["frames", "boxes"]
    frames = random_frames(module)
    result = module(frames, np.array([box for box, _ in BOXES], np.float32))
    for frame, image, (_, crop) in zip(frames, result, BOXES, strict=True):
        expected = prepared(frame, (18, 21), crop=crop, **options)
        np.testing.assert_allclose(image.transpose(1, 2, 0), expected, rtol=0, atol=2e-3)
    assert_is_one_pass(module)


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_threads_keep_their_own_tables_of_a_box(target):
    options = {"width": 200, "height": 90, "letterbox": True, "fill": 9}
    graph = plait.preprocess(identity((2, 75, 600, 3)), crop="boxes", **options)
    module = plait.compile(graph, target, threads=3)
    frames, boxes = random_frames(module), [(3, 50, 200, 70), (20, 0, 150, 90)]
    expected = [
        prepared(x, (75, 600), crop=box, **options) for x, box in zip(frames, boxes, strict=True)
    ]
    np.testing.assert_allclose(module(frames, np.float32(boxes)), expected, rtol=0, atol=5e-3)
    assert_is_one_pass(module, arena_bytes=3 * 600 * 16)


def test_other_inputs_stay_and_each_image_can_have_its_frames():
    left, right = (te.placeholder((1, 3, 6, 8), "float32", name) for name in ("left", "right"))
    gain = te.placeholder((1,), "float32", "gain")
    graph = plait.Graph([left, gain, right], {"y": ops.relu(left - right) * gain})
    with pytest.raises(plait.Error, match="2 images"):
        plait.preprocess(graph, width=9, height=7)
    for name in ("left", "right"):
        graph = plait.preprocess(graph, width=9, height=7, input=name)
    module = plait.compile(graph)
    assert [port.name for port in module.inputs] == ["frames", "gain", "right_frames"]
    a, b = np.random.default_rng(0).integers(256, size=(2, 1, 7, 9, 3), dtype=np.uint8)
    first, second = (prepared(x[0], (6, 8), width=9, height=7) for x in (a, b))
    result = module(a, np.float32([2]), b)[0].transpose(1, 2, 0)
    np.testing.assert_allclose(result, np.maximum(first - second, 0) * 2, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"width": 0}, "frames 0 wide and 20 high, expected 1 to 16384"),
        ({"height": 2.5}, "float for height, expected an integer"),
        ({"format": "uyvy"}, "'uyvy' for format, expected 'rgb' or 'bgr' or 'nv12'"),
        ({"format": "nv12", "width": 31}, "NV12 frames of 31x20, expected an even"),
        ({"row_stride": 89}, "row_stride 89, expected at least 90"),
        ({"row_stride": 2**62}, r"expected at most 2\^46 elements"),
        ({"crop": (0, 0, 31, 20)}, "crop of 31x20 at left 0 and top 0, expected .* 30x20"),
        ({"crop": (5, 5, 5, 9)}, r"\(5, 5, 5, 9\) for crop, expected \(left, top"),
        ({"crop": (1, 2, 3)}, "for crop"),
        ({"crop": "box"}, "'box' for crop, expected 'boxes'"),
        ({"letterbox": True, "fill": np.nan}, "fill nan, expected 0 to 255"),
        ({"mean": (1, 2)}, "2 numbers for mean, expected one or three"),
        ({"std": (1, 0, 1)}, "std 0, expected finite numbers, and a positive std"),
        ({"mean": np.inf}, "mean inf"),
        ({"channels": "grb"}, "'grb' for channels"),
        ({"input": "x"}, "'x' for input, expected 'image'"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(plait.Error, match=f"^preprocess: .*{message}"):
        plait.preprocess(identity((1, 3, 8, 8)), **{"width": 30, "height": 20, **options})


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 2, 8, 8)])
def test_an_input_that_is_no_colour_image_is_refused(shape):
    with pytest.raises(plait.Error, match=r"'image' .* expected numbers of shape \(N, C, H, W\)"):
        plait.preprocess(identity(shape), width=30, height=20)


def with_flags(text):
    parser = argparse.ArgumentParser(exit_on_error=False)
    flags.add_options(parser)
    return flags.apply(parser.parse_args(text.split()), identity((1, 12, 12, 3)))


def test_flags():
    module = plait.compile(
        with_flags(
            "--frame 40x20:nv12 --row-stride 48 --crop 2,1,39,20 --letterbox 114 --channels bgr "
            "--mean 1,2,3 --std 4"
        )
    )
    frames = random_frames(module)
    frame = {
        "width": 40,
        "height": 20,
        "format": "nv12",
        "crop": (2, 1, 39, 20),
        "letterbox": True,
        "fill": 114,
    }
    expected = prepared(frames[0], (12, 12), **frame, channels="bgr", mean=(1, 2, 3), std=4)
    assert frames.shape == (1, 30, 48)
    np.testing.assert_allclose(module(frames)[0], expected, rtol=0, atol=1e-3)
    assert [x.name for x in with_flags("").inputs] == ["image"]
    with pytest.raises(plait.Error, match="--mean without --frame"):
        with_flags("--mean 3")
    with pytest.raises(argparse.ArgumentError, match="expected WIDTHxHEIGHT"):
        with_flags("--frame 640")
