"""`input_by_rows` against the same model on the whole image."""

import numpy as np
import pytest

import emitted
import plait
from cortex_m import Golden
from emitted_streams import run_harness, run_in_turn
from plait import ops, te
from random_streams import random_network, random_signal

FORMS = [{}, {"io_in_arena": True}, {"target": "llvm"}, {"ram_limit": 1 << 20}]


@pytest.mark.parametrize("seed", range(20))
def test_random_networks(seed, tmp_path):
    random = np.random.default_rng(seed)
    height = int(random.integers(24, 50))
    network = random_network(random, height, int(random.integers(1, 12)), may_pad=True)
    network.add_head(random.choice(["dense", "pool", "none"]))
    images = [random_signal(random, network, height) for _ in range(2)]
    plait.emit(network.graph(), tmp_path, input_by_rows=True, **FORMS[seed % len(FORMS)])
    expected = np.stack([network(image) for image in images])
    np.testing.assert_array_equal(run_in_turn(tmp_path, images, expected[0]), expected)


def test_vww_fits_in_16_kib(published_model, tmp_path):
    path, golden = published_model("vww.tflite"), Golden.load("vww")
    options = {"input_by_rows": True, "io_in_arena": True}
    header, _ = plait.emit(path, tmp_path, cpu="cortex-m4", **options)
    assert emitted.macros(header)["ARENA_BYTES"] <= 16 * 1024
    plait.emit(path, tmp_path, **options)
    assert run_harness(tmp_path, b"".join(golden.inputs)).stdout == b"".join(golden.outputs)


def planar_model(channels=3):
    x = te.placeholder((1, channels, 20, 16), "float32", "image")
    w = np.random.default_rng(0).standard_normal((8, channels, 3, 3), np.float32)
    return plait.Graph([x], [ops.conv2d(x, ops.constant(w), stride=2, padding=1)])


def test_a_row_of_a_planar_image_has_each_channel_in_turn(tmp_path):
    image = np.random.default_rng(1).standard_normal((1, 3, 20, 16), np.float32)
    expected = plait.compile(planar_model())(image)
    plait.emit(planar_model(), tmp_path, input_by_rows=True)
    (actual,) = run_in_turn(tmp_path, [image.transpose(0, 2, 1, 3)], expected)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "frame",
    [
        {"width": 64, "height": 47, "format": "rgb565"},
        {"width": 40, "height": 120, "format": "yuyv", "crop": (2, 31, 30, 90)},
        {"width": 9, "height": 13, "format": "grey"},
        {"width": 64, "height": 30, "letterbox": True, "row_stride": 200},
    ],
    ids=str,
)
def test_a_frame_is_never_held_whole(frame, tmp_path):
    graph = plait.preprocess(planar_model(), std=255, **frame)
    frames = np.random.default_rng(1).integers(0, 256, graph.inputs[0].shape, np.uint8)
    expected = plait.compile(graph)(frames)
    header, _ = plait.emit(graph, tmp_path, input_by_rows=True)
    assert emitted.macros(header)["INPUT0_ROWS"] == frame["height"]
    assert emitted.macros(header)["ARENA_BYTES"] < 2000 + frames.nbytes // 3
    np.testing.assert_allclose(run_in_turn(tmp_path, [frames], expected)[0], expected, atol=1e-4)


def test_a_camera_that_fails_fails_the_run(tmp_path):
    plait.emit(planar_model(), tmp_path, input_by_rows=True)
    assert run_harness(tmp_path, bytes(3 * 20 * 16 * 4), FAILING_CAMERA="1").returncode == 3


@pytest.mark.parametrize(
    "model",
    [lambda x: x.sum(), lambda x: x[:, ::-1] + 1, lambda x: x - x.mean(axis=1), lambda x: x],
)
def test_a_model_that_needs_the_whole_image_is_refused(model, tmp_path):
    x = te.placeholder((1, 20, 16, 3), "float32", "image")
    with pytest.raises(plait.Error, match=r"'image' .* would have to be held whole"):
        plait.emit(plait.Graph([x], [model(x)]), tmp_path / "out", input_by_rows=True)
    assert not (tmp_path / "out").exists()
