"""Computations written twice: by hand with te.compute, and with the operator."""

from collections.abc import Iterator

import numpy as np

from plait import Graph, Tensor, ops, te


def _weights(*shape: int) -> Tensor:
    return ops.constant(np.random.default_rng(1).standard_normal(shape, np.float32))


def _matmul(rows: int, depth: int, columns: int) -> tuple[Graph, Graph]:
    x, w = te.placeholder((rows, depth), name="x"), _weights(depth, columns)
    k = te.reduce_axis(depth)
    by_hand = te.compute((rows, columns), lambda i, j: te.sum(x[i, k] * w[k, j], axis=k))
    return Graph([x], [by_hand]), Graph([x], [ops.matmul(x, w)])


def _convolution(channels: int, size: int) -> tuple[Graph, Graph]:
    x = te.placeholder((1, channels, size, size), name="x")
    w = _weights(channels, channels, 3, 3)
    padded = te.compute(
        (1, channels, size + 2, size + 2),
        lambda n, c, i, j: te.if_then_else(
            (i >= 1) & (i <= size) & (j >= 1) & (j <= size), x[n, c, i - 1, j - 1], 0.0
        ),
    )
    c, r, s = te.reduce_axis(channels), te.reduce_axis(3), te.reduce_axis(3)
    by_hand = te.compute(
        x.shape,
        lambda n, o, i, j: te.sum(padded[n, c, i + r, j + s] * w[o, c, r, s], axis=[c, r, s]),
    )
    return Graph([x], [by_hand]), Graph([x], [ops.conv2d(x, w, padding=1)])


def twins() -> Iterator[tuple[str, Graph, Graph]]:
    yield "matmul 197x384x1152", *_matmul(197, 384, 1152)
    yield "3x3 convolution, 1x64x56x56", *_convolution(64, 56)
