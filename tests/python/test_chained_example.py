"""docs/examples/chained, built with CMake and run on lavapipe under the validation layer."""

import re
import subprocess
import sys

import numpy as np
import pytest

from conftest import ROOT
from emitted import execute
from preprocess_oracle import prepared
from vulkan_support import PREFIX, complaints, environment, require_vulkan

EXAMPLE = ROOT / "docs" / "examples" / "chained"
FRAME = {"width": 160, "height": 120, "std": 255}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require_vulkan()
    folder = tmp_path_factory.mktemp("chained")
    execute(sys.executable, EXAMPLE / "models.py", "vulkan", folder)
    flags = "-DCMAKE_C_FLAGS=-Wall -Wextra -pedantic -Werror"
    execute("cmake", "-S", EXAMPLE, "-B", folder, f"-DVULKAN_HEADERS={PREFIX}/include", flags)
    execute("cmake", "--build", folder)
    return folder


def run(folder, data):
    command = [folder / "chained", folder / "detector", folder / "classifier"]
    return subprocess.run(command, input=data, env=environment(), capture_output=True, timeout=300)


def box_in(frame):
    total = np.pad(prepared(frame, (30, 40), **FRAME).sum(axis=2), 1)
    blurred = np.lib.stride_tricks.sliding_window_view(total, (3, 3)).sum(axis=(2, 3))
    mask = np.clip(0.3 * blurred - 1.5, 0, 1)
    if not mask.any():
        return np.full(4, np.nan)
    y, x = (4 * np.average(axis + 0.5, weights=mask) for axis in np.indices(mask.shape))
    half = 2 * np.sqrt(mask.sum())
    return np.array([x - half, y - half, x + half, y + half])


def colours_in(frame, box):
    crop = None if np.isnan(box).any() else np.clip(box.round(), 0, [160, 120] * 2).astype(int)
    image = prepared(frame, (16, 16), crop=None if crop is None else tuple(crop), **FRAME)
    odds = np.exp(np.maximum(6 * image - 2 * image.sum(axis=2, keepdims=True), 0).mean(axis=(0, 1)))
    return odds / odds.sum()


def test_the_classifier_sees_what_the_detector_found(built):
    squares = [(10, 20, 40), (70, 100, 28), (0, 124, 36)]
    frames = np.random.default_rng(0).integers(30, size=(4, 120, 160, 3), dtype=np.uint8)
    for colour, (top, left, side) in enumerate(squares):
        frames[colour, top : top + side, left : left + side, colour] = 250

    done = run(built, frames.tobytes())
    assert (done.returncode, done.stderr) == (0, b"")
    lines = done.stdout.decode().splitlines()
    results = [line.split() for line in lines if line.startswith("box ")]
    assert not complaints(done)
    for number, (frame, words) in enumerate(zip(frames, results, strict=True)):
        box, colours = np.float64(words[1:5]), np.float64(words[6::2])
        np.testing.assert_allclose(box, box_in(frame), rtol=0, atol=2e-3)
        np.testing.assert_allclose(colours, colours_in(frame, box_in(frame)), rtol=0, atol=2e-5)
        assert colours[number] > 0.8 if number < len(squares) else np.isnan(box).all()


def test_the_shared_buffers_are_read_where_they_are(built):
    """A stub copies only what is bound to a port that is on the device."""
    header = (built / "classifier" / "classifier_ports.h").read_text()
    assert re.findall(r"#define CLASSIFIER_(\w+)_ON_DEVICE 1", header) == ["OUTPUT0"]


def test_a_cut_frame_is_an_error(built):
    done = run(built, bytes(1000))
    assert (done.returncode, done.stderr) == (
        1,
        b"received 1000 bytes of a frame, expected 57600\n",
    )
