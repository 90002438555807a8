"""The padded, strided convolution that the tutorial's accelerator takes as one call."""

import numpy as np

from offloaded import conv_nhwc, samples
from plait import ops

X, W, B = samples((1, 9, 7, 3), (4, 3, 3, 3), (4,))
PAD = ((1, 1), (1, 1))
WIDTHS = ((0, 0), *PAD, (0, 0))
Y = np.maximum(conv_nhwc(X, W, (2, 2), PAD) + B, 0)
CALL = {"N": 1, "C": 3, "F": 4, "relu": 1} | {
    name + axis: value for name, value in {"K": 3, "S": 2, "D": 1, "P": 1}.items() for axis in "HW"
}


def layer(x, w=W, bias=B, **options):
    options = {"stride": 2, "padding": 1, "layout": "NHWC"} | options
    return ops.relu(ops.conv2d(x, w, bias, **options))
