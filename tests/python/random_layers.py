"""Seeded stacks of layers, of a real network's size, on data that is hard to sum accurately.

`RandomGraph` is too small for Winograd, chains, blocked sums and rings, and its data too tame for
the accuracy rule. Here each element carries a bound of its own, beside its value in float64.
"""

import contextlib
import functools
import math
import random
from typing import NamedTuple

import numpy as np

import error_bounds as bounds
import oracles
import plait
import random_arrays
from error_bounds import Bounded, NoOneAnswer, magnitude
from plait import ops, te
from plait._dim import is_fixed

ONE, ZERO = Bounded(1.0, 0.0), Bounded(0.0, 0.0)
FLOAT = np.dtype("float32")
# The seeds take these methods in turn.
STACKS = [
    *["convolution", "attention", "long_sum", "residual"],
    *["separable", "normalization", "long_product", "integer_layers"],
]


class Free(int):
    """An extent that is the size of a free dimension."""

    name: str


class Layer(NamedTuple):
    tensor: plait.Tensor
    result: Bounded
    is_exact: np.ndarray | bool = False  # As an output. A later scale may go into its weights.

    @property
    def shape(self):
        return self.tensor.shape

    @property
    def dtype(self):
        return self.tensor.dtype

    @property
    def array(self):
        return self.result.value.astype(self.dtype)

    @property
    def error(self):
        return np.where(self.is_exact, 0, self.result.error)

    @property
    def wide(self):
        return self.result.value


def _exact(array):
    return Bounded(array.astype(float), np.zeros(array.shape))


def _each(function, x):
    return Bounded(*map(function, x))


def _conv2d(x, w, padding, groups, layout):
    """As `oracles.conv2d`, but by products of matrices, which is quick enough at this size."""
    if layout == "NHWC":
        x, w = map(oracles.to_nchw, (x, w))
        return oracles.to_nhwc(_conv2d(x, w, padding, groups, "NCHW"))
    patches = oracles.windows(x, w.shape[2:], (1, 1), padding, (1, 1))
    batch, _, rows, columns = patches.shape[:4]
    patches = patches.transpose(0, 1, 4, 5, 2, 3).reshape(batch, groups, -1, rows * columns)
    return (w.reshape(groups, len(w) // groups, -1) @ patches).reshape(batch, -1, rows, columns)


class RandomLayers:
    """It has the attributes of a `RandomGraph`. If it `frees` dimensions, `sizes` has them."""

    def __init__(self, seed, frees=False):
        self.frees = frees
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.has_non_finite = self.random.random() < 0.2
        self.stack, self.layers = STACKS[seed % len(STACKS)], []
        # Rings need the channels last, and a normalization of each channel needs them first.
        self.layout = "NHWC" if self.stack != "normalization" and self.chance(0.6) else "NCHW"
        while not self.layers:
            self.placeholders, self.inputs, self.sizes = [], [], {}
            # What came before a layer with no one answer is still tested.
            with np.errstate(all="ignore"), contextlib.suppress(NoOneAnswer):
                getattr(self, self.stack)()
        # An output ends a fusion, so most layers are not one.
        self.outputs = [x for x in self.layers[:-1] if self.chance(0.1)] + self.layers[-1:]
        self.donated = [x.name for x in self.placeholders if self.chance(0.3)]
        self.graph = plait.Graph(self.placeholders, [x.tensor for x in self.outputs])

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *choices):
        return self.random.choice(choices)

    def laid_out(self, array):
        """An image or filters, given with the channels first."""
        is_moved = self.layout == "NHWC" and array.ndim == 4
        return np.ascontiguousarray(oracles.to_nhwc(array) if is_moved else array)

    def channel_axis(self, x):
        return self.layout.index("C") if len(x.shape) == 4 else 1

    def channels(self, x):
        return x.shape[self.channel_axis(x)]

    def free(self, name, size):
        if not (self.frees and self.chance(0.75)):
            return size
        extent = Free(size)
        extent.name = name
        return extent

    def input(self, array, shape=None):
        """`shape` may have free extents. An image's is given with the channels first."""
        if shape is not None and len(shape) == 4 and self.layout == "NHWC":
            shape = [shape[axis] for axis in (0, 2, 3, 1)]
        shape = shape or array.shape
        self.sizes |= {n.name: int(n) for n in shape if isinstance(n, Free)}
        shape = [n.name if isinstance(n, Free) else n for n in shape]
        self.inputs.append(array)
        self.placeholders.append(te.placeholder(shape, array.dtype, f"x{len(self.inputs)}"))
        return Layer(self.placeholders[-1], _exact(array))

    def data(self, *shape):
        x = random_arrays.for_a_layer(self.numbers, shape)
        if self.has_non_finite:
            x = random_arrays.with_a_few_non_finite(self.numbers, x)
        return self.input(self.laid_out(x.astype(FLOAT)), shape)

    def keep(self, tensor, result, is_exact=False):
        size = magnitude(result.value).max()
        result = Bounded(result.value, np.where(np.isfinite(result.value), result.error, 0))
        if size > 1e38 or not result.error.max() <= bounds.LOOSEST * max(size, 1):
            raise NoOneAnswer("it nearly overflows, or is ill-conditioned")
        self.layers.append(Layer(tensor, result, is_exact))
        return self.layers[-1]

    def summed(self, tensor, function, operands, terms, **options):
        return self.keep(
            tensor, *bounds.sum_of_products(function, operands, terms, FLOAT, **options)
        )

    def conv(self, x, count, side, groups=1):
        shape = (count, self.channels(x) // groups, side, side)
        w = self.laid_out(random_arrays.weights(self.numbers, shape).astype(FLOAT))
        padding = [(side // 2, side // 2)] * 2
        if self.chance(0.2):
            padding = [(self.choice(0, side // 2), self.choice(0, side - 1)) for _ in "hw"]
        geometry = {"padding": padding, "groups": groups, "layout": self.layout}
        tensor = ops.conv2d(x.tensor, w, **geometry)
        operands = [x.result, bounds.flushable(_exact(w), FLOAT)]
        function = functools.partial(_conv2d, **geometry)
        return self.summed(tensor, function, operands, w[0].size, may_be_winograd=side == 3)

    def matmul(self, a, b):
        operands = [a.result, bounds.flushable(b.result, FLOAT)]
        return self.summed(a.tensor @ b.tensor, np.matmul, operands, a.wide.shape[-1])

    def add(self, a, b):
        return self.keep(a.tensor + b.tensor, bounds.affine(a.result, ONE, b.result, FLOAT))

    def tail(self, x):
        """What a compiler folds into a layer. It may hide the layer's faults, so some have none."""
        if self.chance(0.4) and is_fixed(self.channels(x)):
            shape = (self.channels(x), *[1] * (len(x.shape) - 1 - self.channel_axis(x)))
            scale = self.choice(random_arrays.normal, random_arrays.wide)(self.numbers, shape)
            scale = scale.astype(FLOAT)
            x = self.keep(x.tensor * scale, bounds.affine(x.result, _exact(scale), ZERO, FLOAT))
            if self.chance(0.5):
                bias = random_arrays.normal(self.numbers, shape).astype(FLOAT)
                x = self.add(x, Layer(ops.constant(bias), _exact(bias)))
        if self.chance(0.4):
            rectified = Bounded(np.maximum(x.wide, 0), x.result.error)
            x = self.keep(ops.relu(x.tensor), rectified, x.is_exact)
        return x

    def sides(self, least):
        return [self.free(name, self.random.randint(least, 40)) for name in ("height", "width")]

    def image(self, channels):
        return self.data(self.free("batch", self.choice(1, 1, 1, 2)), channels, *self.sides(14))

    def convolution(self):
        widths = 24, 32, 32, 33, 48, 64
        self.tail(self.conv(self.image(self.choice(*widths)), self.choice(*widths), 3))

    def residual(self):
        """Rings pay only where a tensor waits beside others, as this input does for the sum."""
        channels = self.choice(8, 16, 32, 33)
        x = y = self.data(1, channels, *self.sides(14))
        for _ in range(2):
            y = self.tail(self.conv(y, channels, 3))
        if y.shape == x.shape:
            self.tail(self.add(x, y))

    def separable(self):
        x = y = self.image(self.choice(8, 16, 24))
        channels = self.choice(32, 48, 96)
        y = self.tail(self.conv(y, channels, 1))
        y = self.tail(self.conv(y, channels, self.choice(3, 3, 5), groups=channels))
        y = self.conv(y, self.channels(x), 1)
        if y.shape == x.shape:
            self.add(x, y)

    def attention(self):
        heads, depth = self.choice(1, 2, 4), self.choice(8, 33, 64)
        count, length = self.choice(1, 31, 64, 128), self.choice(64, 197, 512, 1500)
        count, length = self.free("count", count), self.free("length", length)
        sharpness = self.choice(0, 0.1, 1, 1, 20) / math.sqrt(depth)

        def normal(deviation, *shape):
            return self.input(self.numbers.normal(0, deviation, shape).astype(FLOAT), shape)

        scores = self.matmul(
            normal(sharpness, heads, count, depth), normal(1, heads, depth, length)
        )
        if self.chance(0.4):
            is_hidden = np.arange(length) > self.numbers.integers(length, size=(count, 1))
            mask = np.where(is_hidden, self.choice(-1e4, -np.inf), 0).astype(FLOAT)
            scores = self.add(scores, self.input(mask, (count, length)))
        weights = self.keep(ops.softmax(scores.tensor), bounds.softmax(scores.result, -1, FLOAT))
        if self.chance(0.2):  # They overflow if the division comes last.
            huge = self.numbers.uniform(1e36, 3e37, (length, depth)).astype(FLOAT)
            values = self.input(huge, (length, depth))
        else:
            values = self.data(heads, length, depth)
        self.matmul(weights, values)

    def long_sum(self):
        shape = [self.choice(1, 1, 2, 3), self.choice(1, 1, 7, 16)]
        shape.insert(
            self.choice(0, 1, 2), random_arrays.long_extent(self.numbers, math.prod(shape))
        )
        axes = tuple(d for d, n in enumerate(shape) if n == max(shape) or self.chance(0.4))
        shape = [self.free(f"axis{d}", n) for d, n in enumerate(shape)]
        x, name = self.data(*shape), self.choice("sum", "mean", "variance")
        if name == "variance":
            distance = x.tensor - ops.mean(x.tensor, axes, keepdims=True)
            tensor = ops.mean(distance * distance, axes, keepdims=True)
            self.keep(tensor, bounds.moments(x.result, axes, FLOAT)[1])
            return
        terms = math.prod(shape[d] for d in axes)
        result, is_exact = bounds.sum_of_products(lambda a: a.sum(axes), [x.result], terms, FLOAT)
        if name == "sum":
            self.keep(ops.sum(x.tensor, axes), result, is_exact)
        else:
            self.keep(ops.mean(x.tensor, axes), _each(lambda a: a / terms, result))

    def long_product(self):
        rows, columns = self.choice(1, 1, 3, 8, 13), self.choice(1, 2, 8, 17, 32)
        depth = self.free("depth", random_arrays.long_extent(self.numbers, max(rows, columns)))
        x = self.data(self.free("rows", rows), depth)
        kind = self.choice(random_arrays.weights, random_arrays.flat, random_arrays.two_toned)
        w = kind(self.numbers, (columns, depth)).T.astype(FLOAT, order="C")
        if self.chance(0.7) and not isinstance(depth, Free):
            self.tail(self.matmul(x, Layer(ops.constant(w), _exact(w))))
        else:
            self.tail(self.matmul(x, self.input(w, (depth, columns))))

    def normalization(self):
        if self.chance(0.5):
            rows = self.free("rows", self.choice(4, 64, 101))
            x, axis = self.data(rows, self.free("columns", self.choice(64, 97, 768, 4096))), 1
        else:
            # After a convolution the channels may lie along the vectors, so each sum is serial.
            channels, rows = self.choice(3, 8, 16), self.random.randint(30, 400)
            columns = random_arrays.long_extent(self.numbers, channels) // rows + 1
            x = self.data(
                1, self.choice(1, 3), self.free("rows", rows), self.free("columns", columns)
            )
            x, axis = self.conv(x, channels, 1) if self.chance(0.7) else x, 2
        mean, variance = bounds.moments(x.result, range(axis, len(x.shape)), FLOAT)
        inverse = bounds.inverse_deviation(variance, 1e-5, FLOAT)
        tensor = ops.layer_norm(x.tensor, axis=axis)
        self.keep(tensor, bounds.standardized(x.result, mean, inverse, FLOAT))

    def integer_layers(self):
        """Bytes from their whole range, whose int32 sums pass 2^24, and are shifted back."""
        channels, dtype = self.choice(8, 16, 32, 34, 64), np.dtype(self.choice("int8", "uint8"))
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        shape, least = (1, channels, *self.sides(10)), self.choice(low, high - 9)
        x = first = self.input(
            self.laid_out(self.numbers.integers(least, high, shape, dtype, True)), shape
        )
        for _ in range(self.choice(1, 2, 2, 3)):
            groups, side = self.choice(1, 1, self.channels(x)), self.choice(1, 3, 3)
            count = groups if groups > 1 else channels * self.choice(1, 1, 1, 3)
            shape, least = (
                (count, self.channels(x) // groups, side, side),
                self.choice(-128, -128, 100),
            )
            w = self.laid_out(self.numbers.integers(least, 127, shape, np.int8, True))
            geometry = {"padding": [(side // 2,) * 2] * 2, "groups": groups, "layout": self.layout}
            tensor = ops.conv2d(
                x.tensor.astype("int32"), ops.constant(w).astype("int32"), **geometry
            )
            sums = _conv2d(x.wide, w.astype(float), **geometry).astype(np.int64)
            if self.chance(0.1):
                self.keep(tensor, _exact(sums))
                return
            shift = max(int(np.abs(sums).max()).bit_length() - 8, 0)
            tensor = ops.clip(ops.right_shift(tensor, shift), low, high).astype(dtype)
            x = self.keep(tensor, _exact(np.clip(sums >> shift, low, high)))
        if x.shape == first.shape:
            self.keep(ops.maximum(x.tensor, first.tensor), _exact(np.maximum(x.wide, first.wide)))
