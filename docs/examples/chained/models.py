"""Writes the stubs of two tiny models: one finds a bright square, the other names its colour.

python models.py {vulkan,nnapi} DIRECTORY
"""

import sys
from pathlib import Path

import numpy as np

import plait
from plait import ops, te

FRAME = {"width": 160, "height": 120, "std": 255}
SHRINK = 4  # How many pixels of a frame the detector sees as one, each way.


def detector():
    rows, columns = FRAME["height"] // SHRINK, FRAME["width"] // SHRINK
    image = te.placeholder((1, 3, rows, columns), "float32", name="image")
    blur = np.full((1, 3, 3, 3), 0.3, np.float32)
    mask = ops.clip(ops.conv2d(image, blur, np.float32([-1.5]), padding=1), 0, 1)
    mask = ops.reshape(mask, (1, rows * columns))
    y, x = (np.indices((rows, columns), np.float32).reshape(2, -1) + 0.5) * SHRINK
    area = ops.sum(mask)
    # With nothing in sight this is NaN, which crops to the whole frame.
    centre = mask @ np.stack([x, y, x, y], axis=1) / area
    box = centre + ops.sqrt(area) * np.float32([-1, -1, 1, 1]) * (SHRINK / 2)
    return plait.preprocess(plait.Graph([image], {"boxes": box}), **FRAME)


def classifier():
    image = te.placeholder((1, 3, 16, 16), "float32", name="image")
    contrast = (6 * np.eye(3, dtype=np.float32) - 2).reshape(3, 3, 1, 1)
    scores = ops.mean(ops.relu(ops.conv2d(image, contrast)), axis=(2, 3))
    model = plait.Graph([image], {"colours": ops.softmax(scores)})
    return plait.preprocess(model, crop="boxes", **FRAME)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    target, directory = sys.argv[1:]
    for model in (detector, classifier):
        plait.emit(model(), Path(directory, model.__name__), target=target, name=model.__name__)
