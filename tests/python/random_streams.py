"""Random networks over time and over rows, each with its twin in NumPy."""

import numpy as np

from plait import Graph, ops, te


class Network:
    """Layers on (1, time, width, channels). Values stay whole numbers, so every form is exact."""

    def __init__(self, random, shape, dtype):
        self.random = random
        self.input = self.tensor = te.placeholder(shape, dtype, "x")
        self.steps = []
        self.rate = 1

    def __call__(self, x):
        for step in self.steps:
            x = step(np, x)
        return x

    def graph(self):
        return Graph([self.input], {"y": self.tensor})

    def add(self, step):
        self.steps.append(step)
        self.tensor = step(ops, self.tensor)

    def weights(self, *shape):
        return self.random.integers(-2, 3, shape).astype(np.float32)

    def window(self, most_stride, may_pad):
        """Taps, stride, dilation and padding that leave at least two frames."""
        while True:
            taps, dilation = self.random.integers(1, 4, 2).tolist()
            stride = int(self.random.integers(1, most_stride + 1))
            reach = (taps - 1) * dilation
            before = int(self.random.choice([0, reach, reach // 2])) if may_pad else 0
            after = reach - before if before else 0
            if self.tensor.shape[1] + before + after - reach > 2 * stride:
                return taps, stride, dilation, (before, after)
            most_stride = 1

    def convolution(self, window, channels):
        taps, stride, dilation, padding = window
        w = self.weights(channels, self.tensor.shape[3], taps, 1)

        def step(xp, x):
            if xp is np:
                parts = _taps(x, window, 0)
                return _small(np, sum(part @ w[:, :, k, 0].T for k, part in enumerate(parts)))
            y = ops.conv2d(
                x.transpose(0, 3, 1, 2),
                ops.constant(w),
                stride=(stride, 1),
                dilation=(dilation, 1),
                padding=(padding, (0, 0)),
            )
            return _small(ops, y.transpose(0, 2, 3, 1))

        return step

    def add_layer(self, may_pad):
        kind = self.random.choice(["convolution", "convolution", "pool", "residual", "map"])
        window = self.window(1 if kind == "residual" else 2, may_pad)
        taps, stride, dilation, (before, after) = window
        if kind == "convolution":
            self.add(self.convolution(window, int(self.random.integers(1, 20))))
        elif kind == "pool":
            self.add(lambda xp, x: _maximum(xp, x, window))
        elif kind == "residual":
            branch = self.convolution(window, self.tensor.shape[3])
            skipped = (taps - 1) * dilation - before - after
            self.add(lambda xp, x: branch(xp, x) + x[:, skipped:])
        else:
            bias, stride = self.weights(self.tensor.shape[3]), 1
            self.add(lambda xp, x: xp.maximum(x + bias, -3))
        self.rate *= stride

    def add_head(self, kind):
        if kind == "dense":
            w = self.weights(int(np.prod(self.tensor.shape)), 5)
            self.add(lambda xp, x: x.reshape(1, -1) @ w)
        elif kind == "pool":
            self.add(lambda xp, x: x.sum(axis=1))


def _small(xp, x):
    return xp.minimum(xp.maximum(x, -40), 40)


def _taps(x, window, fill):
    taps, stride, dilation, padding = window
    widths, is_array = [(0, 0), padding, (0, 0), (0, 0)], isinstance(x, np.ndarray)
    padded = np.pad(x, widths, constant_values=fill) if is_array else ops.pad(x, widths, fill)
    count = (padded.shape[1] - (taps - 1) * dilation - 1) // stride + 1
    return [padded[:, k * dilation :: stride][:, :count] for k in range(taps)]


def _maximum(xp, x, window):
    first, *others = _taps(x, window, -50)
    for other in others:
        first = xp.maximum(first, other)
    return first


def random_network(random, length, width, may_pad):
    dtype = random.choice(["float32", "int8"])
    network = Network(random, (1, length, width, int(random.integers(1, 9))), dtype)
    network.add(lambda xp, x: x.astype("float32"))
    for _ in range(random.integers(1, 6)):
        network.add_layer(may_pad)
    network.add(network.convolution((2, 1, 1, (0, 0)), 3))
    return network


def random_signal(random, network, length):
    shape = (1, length, *network.input.shape[2:])
    return random.integers(-9, 10, shape).astype(network.input.dtype)
