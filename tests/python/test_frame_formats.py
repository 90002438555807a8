"""The formats of small cameras, and models with one channel."""

import numpy as np
import pytest

import plait
from plait import te
from preprocess_oracle import prepared

SIZE = (7, 9)


def through(shape, **options):
    image = te.placeholder(shape, "float32", "image")
    graph = plait.preprocess(plait.Graph([image], [image + 0]), **options)
    frames = np.random.default_rng(0).integers(0, 256, graph.inputs[0].shape, np.uint8)
    return frames, [plait.compile(graph, target)(frames) for target in ("llvm", "c")]


@pytest.mark.parametrize("format", ["yuyv", "rgb565", "rgb565be", "grey"])
@pytest.mark.parametrize(
    "more", [{}, {"row_stride": 64, "channels": "bgr", "crop": (3, 1, 20, 12), "letterbox": True}]
)
def test_colour(format, more):
    options = {"width": 22, "height": 13, "format": format, **more}
    frames, results = through((1, *SIZE, 3), **options)
    for result in results:
        np.testing.assert_allclose(result[0], prepared(frames[0], SIZE, **options), atol=2e-3)


@pytest.mark.parametrize("format", ["rgb", "bgr", "rgb565", "grey"])
def test_a_model_with_one_channel_gets_the_luma(format):
    options = {"width": 22, "height": 14, "format": format}
    frames, results = through((1, 1, *SIZE), **options)
    expected = prepared(frames[0], SIZE, **options) @ [0.299, 0.587, 0.114]
    for result in results:
        np.testing.assert_allclose(result[0, 0], expected, atol=2e-3)


def test_the_luma_of_yuyv_is_its_own_y():
    frames, results = through((1, 4, 6, 1), width=6, height=4, format="yuyv")
    expected = np.clip((frames[..., :1] - 16.0) * 255 / 219, 0, 255)
    for result in results:
        np.testing.assert_allclose(result, expected, atol=2e-3)


def test_refusals():
    with pytest.raises(plait.Error, match="expected an even width"):
        through((1, *SIZE, 3), width=5, height=4, format="yuyv")
    with pytest.raises(plait.Error, match="expected one for a model with one channel"):
        through((1, *SIZE, 1), width=5, height=4, mean=(1, 2, 3))
