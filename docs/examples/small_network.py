"""Compiles a small convolutional network, checks it against NumPy, and shows what was fused."""

import numpy as np

import plait
from plait import ops, te

random = np.random.default_rng(0)


def weights(*shape):
    return 0.2 * random.standard_normal(shape, np.float32)


filters, mix, dense = weights(16, 3, 3, 3), weights(16, 16, 1, 1), weights(16, 10)
scale, bias, mean, variance = 1 + weights(16), weights(16), weights(16), 1 + weights(16) ** 2


def network(image):
    x = ops.conv2d(image, filters, padding=1)
    x = ops.relu(ops.batch_norm(x, scale, bias, mean, variance))
    x = ops.relu(x + ops.conv2d(x, mix))
    return ops.softmax(ops.mean(x, axis=(2, 3)) @ dense)


def in_numpy(image):
    padded = np.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    x = np.einsum("nchwrs,ocrs->nhwo", windows, filters)
    x = np.maximum((x - mean) / np.sqrt(variance + 1e-5) * scale + bias, 0)
    x = np.maximum(x + x @ mix[:, :, 0, 0].T, 0)
    scores = np.exp(x.mean(axis=(1, 2)) @ dense)
    return scores / scores.sum()


image = te.placeholder((1, 3, 32, 32), "float32", name="image")
module = plait.compile(plait.Graph(inputs=[image], outputs=[network(image)]))

pixels = random.standard_normal(image.shape, np.float32)
result, expected = module(pixels), in_numpy(pixels)
np.testing.assert_allclose(result, expected, rtol=1e-4)

report = module.report
print("The network: conv, batch norm, relu, conv, add, relu, mean, matmul, softmax.")
print(f"It compiled to {len(report['kernels'])} kernels:\n")
for number, kernel in enumerate(report["kernels"], 1):
    print(f"  {number}. {' + '.join(kernel['ops'])}")
print(
    f"\nWorking memory: {report['arena_bytes']:,} bytes. Copied: {report['copied_bytes']:,} bytes."
)
print(
    f"The result agrees with NumPy: the largest difference is {abs(result - expected).max():.1e}."
)
