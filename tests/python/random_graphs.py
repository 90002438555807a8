"""Seeded random graphs, each built beside a NumPy twin.

Floats start as small whole numbers, which add and multiply exactly in any order, so most results
must match bit for bit. Once a step rounds, its value carries a bound on its error, and only steps
that are continuous may use it. Integers may be of any size, and wrap as NumPy's do.

Most graphs lean towards what lets values share memory, since that is where one can be lost: view
chains, concatenations, values with several readers, updates, and outputs that are views of inputs.
"""

import functools
import math
import random
import zlib
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

import oracles
import plait
import random_arrays
import random_operators
from plait import ops, te
from plait._dim import is_fixed
from random_operators import has_elements, is_exact, is_float, is_number

MAX_SIZE = 12_000
MAX_PRODUCTS = 300_000


@dataclass
class Value:
    tensor: plait.Tensor
    array: np.ndarray
    error: float = 0.0  # Bounds how far a correct result can be from `array`.
    peak: float = 0.0  # Bounds the elements, and the partial sums that led to them.

    def __post_init__(self):
        self.shape = (self.array if self.tensor is None else self.tensor).shape
        self.dtype, self.ndim = self.array.dtype, self.array.ndim
        self.is_float = self.dtype.kind == "f"
        self.wide = self.array.astype(np.float64) if self.is_float else self.array
        self.peak = max(self.peak, largest(self.array))


def largest(array):
    return float(np.abs(np.asarray(array, np.float64)).max(initial=0))


def weights(array):
    """A quarter of the floats are stored as bfloat16, if that holds them."""
    if array.dtype.kind == "f" and zlib.crc32(array.tobytes()) % 4 == 0:
        narrow = array.astype(bfloat16)
        if np.array_equal(narrow.astype(array.dtype), array):
            return ops.constant(narrow).astype(array.dtype)
    return ops.constant(array)


class RandomGraph:
    """`graph` on `inputs` should give the arrays of `outputs`, each to within its error.

    That holds too if the inputs named in `donated` are donated.
    """

    def __init__(self, seed, favoured=()):
        self.random = random.Random(seed)
        self.values, self.sources = [], []
        self.focus = None  # The value that `pick` must take, if it can.
        self.dtype = self.random.choice(["float32"] * 12 + oracles.DTYPES)
        steps = self.steps()
        steps += [functools.partial(step, self) for step in favoured] * len(steps)
        self.outputs = []
        self.source(self.shape(self.random.choice([0, 1, 2, 2, 3, 4, 4, 4])), self.dtype)
        for _ in range(self.random.randint(2, 8)):
            self.random.choice(steps)()
        self.finish()

    def steps(self):
        steps = [
            *[self.arithmetic, self.rearrange, self.slice, self.conv] * 3,
            *[self.unary, self.concatenate, self.reduce, self.matmul] * 2,
            *[self.smooth, self.select, self.cast, self.pad, self.pool, self.take, self.update],
            *[self.normalize, self.upsample, self.stencil, self.contraction, self.argmax],
            *(functools.partial(step, self) for step in random_operators.STEPS),
        ]
        if self.chance(0.7):
            steps += [self.view_chain, self.fan_out, self.regroup, self.grow, self.update_chain] * 5
            steps += [self.layers] * 5
        return steps

    def finish(self):
        # Extra outputs may be inputs, constants, shared values, or repeats.
        self.outputs += [self.values[-1], *self.random.choices(self.values, k=self.integer(0, 2))]
        while self.chance(0.3):
            self.outputs.append(
                self.contiguous_part(self.random.choice(self.sources + self.outputs))
            )
        self.random.shuffle(self.outputs)
        share = self.random.choice([0, 0.5, 1, 1])
        self.donated = [source.tensor.name for source in self.sources if self.chance(share)]
        self.inputs = [source.array for source in self.sources]
        self.graph = plait.Graph(
            [source.tensor for source in self.sources], [value.tensor for value in self.outputs]
        )

    def integer(self, low, high):
        return self.random.randint(low, high)

    def ordered(self, count, high):
        return sorted(self.integer(0, high) for _ in range(count))

    def actual(self, lengths):
        """What NumPy is given for these. This and the next two matter only to `RandomSizes`."""
        return lengths

    def as_drawn(self, fact):
        """Marks a fact about the arrays that decides what is drawn."""
        return fact

    def allows(self, condition):
        """Marks such a fact, without which the arrays would be no judge."""
        return condition

    def length(self):
        return self.integer(1, 9)

    def chance(self, probability):
        return self.random.random() < probability

    def extent(self):
        return 0 if self.chance(0.02) else self.random.choice([1, 1, 2, 3, 3, 4, 5, 6, 7, 8, 9])

    def channels(self):
        return self.random.choice([1, 3, 4, 8, 16, 17, 24, 32, 35, 64, 70])

    def shape(self, rank):
        shape = [self.extent() for _ in range(rank)]
        if rank == 4:
            shape[0] = self.integer(1, 2)
        if rank and self.chance(0.6):
            shape[self.random.choice([min(1, rank - 1), -1])] = self.channels()
        return tuple(shape)

    def image_shape(self):
        return 1, self.channels(), self.integer(4, 12), self.integer(4, 12)

    def source(self, shape, dtype, constant=0.0, array=None):
        """A new input, or with probability `constant` a new constant."""
        if array is None:
            seed = self.integer(0, 2**32)
            array = oracles.sample(self.actual(shape), dtype, seed)
            if array.dtype.kind in "iu" and seed % 2:
                array = random_arrays.large_integers(
                    np.random.default_rng(seed), array.shape, dtype
                )
        array = np.asarray(array)
        if self.chance(constant):
            return Value(weights(array), array)
        value = Value(te.placeholder(shape, dtype, name=f"x{len(self.sources)}"), array)
        self.sources.append(value)
        self.values.append(value)
        return value

    def passing(self, values, tests):
        return [v for v in values if self.allows(all(test(v) for test in tests))]

    def pick(self, *tests, rank=None):
        """A value that passes the tests, most often a recent one, or else a new input."""
        ranks = range(5) if rank is None else rank
        fits = self.passing([v for v in self.values if v.ndim in ranks], tests)
        while not fits:
            dtype = self.random.choice([self.dtype, self.dtype, "float32"])
            shape = self.shape(self.random.choice(ranks))
            blank = Value(te.placeholder(shape, dtype), np.zeros(self.actual(shape), dtype))
            if self.passing([blank], tests):
                fits = [self.source(shape, dtype)]
        if any(value is self.focus for value in fits):
            return self.focus
        return fits[-1] if self.chance(0.7) else self.random.choice(fits)

    def partner(self, x, shape, *tests):
        """A value of `x`'s dtype and of `shape`: an existing one if possible."""
        fits = [v for v in self.values if (v.shape, v.dtype) == (tuple(shape), x.dtype)]
        fits = self.passing(fits, tests)
        if fits and self.chance(0.7):
            return self.random.choice(fits)
        return self.source(tuple(shape), x.dtype, constant=0.6)

    def broadcastable(self, x, *tests):
        shape = x.shape
        if self.chance(0.4):
            shape = [self.random.choice([1, n]) for n in shape[self.integer(0, x.ndim) :]]
        return self.partner(x, shape, *tests)

    def keep(self, tensor, array, error=0.0, *, roundings=0, peak=0.0, whole=True):
        """Records a result that inherits `error`, and rounds `roundings` times below `peak`.

        A step that is `whole` takes whole numbers to whole numbers, so it may not round at all.
        """
        assert self.actual(tensor.shape) == np.shape(array), (tensor, np.shape(array))
        if tensor.dtype.kind == "f":
            info = np.finfo(tensor.dtype)
            peak = max(peak, largest(array))
            if error or not whole or peak > 2**info.nmant:
                # float16 is computed in float32, and rounded once.
                inner = roundings * min(float(info.eps), 2.0**-23)
                error += (inner + float(info.eps) * (roundings > 0)) * (peak + error)
            is_in_range = np.isfinite(array).all() and peak <= min(float(info.max) / 2, 1e9)
            if not self.allows(is_in_range) or self.as_drawn(error > 0.05 * peak):
                return
        if self.as_drawn(np.size(array) <= MAX_SIZE):
            self.values.append(Value(tensor, np.asarray(array).astype(tensor.dtype), error, peak))

    def both(self, name, x, *arguments, **options):
        """Applies a function that `ops` and NumPy share, and that does no arithmetic."""
        tensor = getattr(ops, name)(x.tensor, *arguments, **options)
        self.keep(tensor, getattr(np, name)(x.array, *self.actual(arguments), **options), x.error)

    def apply(self, x, *steps):
        """The result of one of the steps, taken on `x` if that suits it. `x` if there is none."""
        count, self.focus = len(self.values), x
        self.random.choice(steps)()
        self.focus = None
        return self.values[-1] if len(self.values) > count else x

    def view_chain(self):
        x = self.pick()
        views = [self.rearrange, self.rearrange, self.slice, self.shuffle, self.pad]
        for _ in range(self.integer(2, 4)):
            x = self.apply(x, *views, self.concatenate)

    def fan_out(self):
        """Several readers of one value, none of which may find it overwritten by another."""
        x = self.pick()
        readers = [self.unary, self.arithmetic, self.update, self.rearrange, self.concatenate]
        for _ in range(self.integer(2, 3)):
            self.outputs.append(self.apply(x, *readers, self.reduce, self.stencil, self.matmul))

    def regroup(self):
        """Splits a value, works on some parts, and joins them in any order, as ShuffleNet does."""
        x = self.pick(rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        cuts = self.ordered(self.integer(1, 2), x.shape[axis])
        parts, arrays = [], np.split(x.array, self.actual(cuts), axis)
        for tensor, array in zip(ops.split(x.tensor, cuts, axis), arrays, strict=True):
            self.values.append(Value(tensor, array, x.error, x.peak))
            parts.append(self.alike(self.values[-1]) if self.chance(0.6) else self.values[-1])
        self.join(self.random.sample(parts, len(parts)), axis)
        if self.chance(0.5):
            self.apply(self.values[-1], self.shuffle)

    def grow(self):
        """Joins the same values again and again, each time with one more, as DenseNet does."""
        parts = [self.pick(rank=range(1, 5))]
        axis = self.integer(0, parts[0].ndim - 1)
        for _ in range(self.integer(1, 3)):
            parts.append(self.alike(self.random.choice(parts)))
            self.join(parts, axis)
            self.outputs.append(self.apply(self.values[-1], self.reduce, self.conv, self.unary))

    def update_chain(self):
        """Often on a new input, which has no other reader to keep it from being overwritten."""
        x = self.pick() if self.chance(0.4) else self.source(self.shape(2), self.dtype)
        for _ in range(self.integer(1, 3)):
            x = self.apply(x, self.update, self.update, self.unary, self.arithmetic)
        self.outputs.append(x)

    def layers(self):
        """Kernels in a row, each of which may write over what it has finished reading."""
        x = self.source(self.image_shape(), self.dtype)
        for _ in range(self.integer(3, 5)):
            x = self.apply(x, self.conv, self.conv, self.pool, self.stencil, self.matmul, self.pad)
        self.outputs.append(x)

    def alike(self, x):
        """A value of the shape and dtype of `x`, computed from it if possible."""
        y = self.apply(x, self.unary, self.arithmetic, self.stencil, self.update)
        return y if (y.shape, y.dtype) == (x.shape, x.dtype) else x

    def contiguous_part(self, x):
        start, stop = self.ordered(2, x.tensor.size)
        part = slice(start, stop) if self.chance(0.6) else slice(None)
        return Value(
            ops.reshape(x.tensor, -1)[part], x.array.reshape(-1)[self.actual(part)], x.error
        )

    def shuffle(self):
        x = self.pick(has_elements, rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        n = x.shape[axis]
        groups = self.random.choice([d for d in range(2, 5) if n % d == 0] or [1])
        split = (math.prod(x.shape[:axis]), groups, n // groups, math.prod(x.shape[axis + 1 :]))

        def shuffled(module, a, shape):
            return module.reshape(module.transpose(module.reshape(a, shape), (0, 2, 1, 3)), a.shape)

        self.keep(
            shuffled(ops, x.tensor, split), shuffled(np, x.array, self.actual(split)), x.error
        )

    def arithmetic(self):
        a = self.pick(is_number)
        b = self.broadcastable(a)
        names = ["add", "add", "subtract", "multiply", "minimum", "maximum"]
        if not a.is_float:
            names += ["floor_divide", "remainder", "bitwise_xor", "bitwise_and", "right_shift"]
        name = self.random.choice(names)
        error, peak = a.error + b.error, a.peak + b.peak
        if name == "multiply":
            error, peak = a.error * (b.peak + b.error) + b.error * a.peak, a.peak * b.peak
        with np.errstate(all="ignore"):
            array = getattr(np, name)(a.wide, b.wide)
        self.keep(getattr(ops, name)(a.tensor, b.tensor), array, error, roundings=2, peak=peak)

    def unary(self):
        x = self.pick(is_number)
        tensor, twin = self.random.choice(
            [
                (ops.relu, lambda a: np.maximum(a, 0)),
                (lambda t: ops.clip(t, 0, 6), lambda a: np.clip(a, 0, 6)),
                (ops.negative, np.negative),
                (ops.abs, np.abs),
            ]
        )
        self.keep(tensor(x.tensor), twin(x.array), x.error)

    def smooth(self):
        """Functions whose slope is at most 2."""
        x = self.pick(is_float)
        tensor, twin = self.random.choice(
            [
                (ops.tanh, np.tanh),
                (ops.erf, oracles.erf),
                (ops.sigmoid, lambda a: (1 + np.tanh(a / 2)) / 2),
                (lambda t: ops.exp(-abs(t)), lambda a: np.exp(-abs(a))),
                (lambda t: t / 3, lambda a: a / 3),
            ]
        )
        self.keep(tensor(x.tensor), twin(x.wide), 2 * x.error, roundings=8, peak=1, whole=False)

    def select(self):
        a = self.pick(is_exact)
        b, c = self.broadcastable(a, is_exact), self.broadcastable(a)
        name = self.random.choice(["less", "equal", "not_equal", "greater_equal"])
        tensor, array = getattr(ops, name)(a.tensor, b.tensor), getattr(np, name)(a.array, b.array)
        self.keep(tensor, array)
        self.keep(ops.where(tensor, a.tensor, c.tensor), np.where(array, a.array, c.array), c.error)

    def cast(self):
        x = self.pick(is_exact)
        dtype = np.dtype(self.random.choice(["float32"] * 4 + oracles.DTYPES))
        array = x.wide
        if x.is_float and dtype.kind in "iu":
            array = np.clip(array, np.iinfo(dtype).min, np.iinfo(dtype).max)
        self.keep(x.tensor.astype(dtype), array, roundings=1)

    def rearrange(self):
        x = self.pick()
        kind = self.random.choice(["reshape", "reshape", "transpose", "transpose", "flip", "grow"])
        if kind == "transpose":
            self.both("transpose", x, self.random.sample(range(x.ndim), x.ndim))
        elif kind == "flip":
            self.both("flip", x, tuple(d for d in range(x.ndim) if self.chance(0.5)))
        elif kind == "grow":
            shape = [self.extent() if n == 1 else n for n in (1, *x.shape)[-4:]]
            self.both("broadcast_to", x, shape)
        else:
            self.both("reshape", x, self.regrouped(x.shape))

    def regrouped(self, extents):
        rest, shape = math.prod(extents), []
        for _ in range(self.integer(0, 3)):
            divisors = [d for d in range(1, min(rest, 80) + 1) if rest % d == 0]
            shape.append(self.random.choice(divisors or [2]))
            rest //= shape[-1]
        return self.random.sample([*shape, rest], len(shape) + 1)

    def slice(self):
        x = self.pick()
        key = []
        for n in x.shape:
            start, stop = self.integer(0, n // 2), self.integer(n // 2 + 1, n + 1)
            step = self.random.choice([1, 1, 2, 3])
            options = [slice(None)] * 4 + [slice(start, stop, step)] * 3
            options += [slice(stop, None, -step)] + ([self.integer(-n, n - 1)] if n != 0 else [])
            key.append(self.random.choice(options))
        if x.ndim < 4 and self.chance(0.2):
            key.insert(self.integer(0, x.ndim), None)
        self.keep(x.tensor[tuple(key)], x.array[self.actual(tuple(key))], x.error)

    def concatenate(self):
        x = self.pick(rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        parts = [x]
        for _ in range(self.integer(1, 3)):
            shape = list(x.shape)
            shape[axis] = self.random.choice([shape[axis], self.extent()])
            parts.insert(self.integer(0, len(parts)), self.partner(x, shape))
        self.join(parts, axis)

    def join(self, parts, axis):
        self.keep(
            ops.concatenate([part.tensor for part in parts], axis),
            np.concatenate([part.array for part in parts], axis),
            max(part.error for part in parts),
        )

    def pad(self):
        x = self.pick(rank=range(1, 5))
        widths = [[self.random.choice([0, 0, 1, 2]) for _ in "ab"] for _ in x.shape]
        if has_elements(x) and self.chance(0.3):
            mode = self.random.choice(["edge", "reflect", "symmetric", "wrap"])
            # A mirrored border may not be wider than a free length.
            free = [d for d, n in enumerate(x.shape) if not is_fixed(n) and any(widths[d])]
            fits = all(max(widths[d]) + (mode == "reflect") <= x.array.shape[d] for d in free)
            if self.allows(fits or mode in ("edge", "wrap")):
                self.both("pad", x, widths, mode=mode)
        else:
            fill = self.integer(0, 1)
            array = np.pad(x.array, widths, constant_values=fill)
            self.keep(ops.pad(x.tensor, widths, fill), array, x.error)

    def indices(self, shape, extent):
        numbers = np.random.default_rng(self.integer(0, 2**32))
        array = numbers.integers(*self.actual((-extent, extent, shape)))
        dtype = "int32" if self.chance(0.5) else "int64"
        return self.source(shape, dtype, constant=0.5 * is_fixed(extent), array=array.astype(dtype))

    def take(self):
        x = self.pick(has_elements, rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        at = self.indices(self.shape(self.integer(0, min(2, 5 - x.ndim))), x.shape[axis])
        self.keep(ops.take(x.tensor, at.tensor, axis), np.take(x.array, at.array, axis), x.error)

    def update(self):
        x = self.pick(has_elements, rank=range(1, 5))
        array = x.array.copy()
        if self.chance(0.3):
            axis = self.integer(0, x.ndim - 1)
            shape = (*x.shape[:axis], self.extent(), *x.shape[axis + 1 :])
            at, new = self.indices(shape, x.shape[axis]), self.partner(x, shape)
            for i in np.ndindex(at.array.shape):
                array[(*i[:axis], at.array[i], *i[axis + 1 :])] = new.array[i]
            tensor = ops.scatter(x.tensor, at.tensor, new.tensor, axis)
        else:
            starts = [self.integer(0, n - 1) for n in x.shape]
            strides = [self.random.choice([1, 1, 2, -1]) for _ in x.shape]
            array[self.actual(tuple(starts))]  # It raises an error if there is no such element.
            key = tuple(map(slice, starts, [None] * x.ndim, strides))
            shape = x.tensor[key].shape
            if self.chance(0.5):
                shape = [self.integer(1, n) for n in shape]
            corner = tuple(map(slice, shape))
            if self.chance(0.3):  # The update reads the tensor that it changes.
                new = Value(x.tensor[corner], x.array[self.actual(corner)], x.error)
            else:
                new = self.partner(x, shape)
            array[self.actual(key)][self.actual(corner)] = new.array
            begin = [
                self.source((), "int64", array=self.actual(start)).tensor
                if self.chance(0.3)
                else start
                for start in starts
            ]
            tensor = ops.strided_set(x.tensor, new.tensor, begin, strides)
        self.keep(tensor, array, max(x.error, new.error))

    def reduce(self):
        x = self.pick()
        axes = tuple(d for d in range(x.ndim) if self.chance(0.5))
        count = math.prod(x.array.shape[d] for d in axes)
        has_terms = self.as_drawn(count > 0)
        options = {"axis": axes, "keepdims": self.chance(0.5)}
        if not is_number(x) or self.chance(0.3):
            if has_terms:
                self.both(self.random.choice(["min", "max"]), x, **options)
        elif x.is_float and has_terms and self.chance(0.4):
            tensor, array = ops.mean(x.tensor, **options), x.wide.mean(**options)
            self.keep(tensor, array, x.error, roundings=count + 1, peak=x.peak, whole=False)
        else:
            tensor, array = ops.sum(x.tensor, **options), x.wide.sum(**options)
            self.keep(tensor, array, count * x.error, roundings=count, peak=count * x.peak)

    def argmax(self):
        x = self.pick(is_exact, has_elements, rank=range(1, 5))
        self.both(self.random.choice(["argmin", "argmax"]), x, axis=self.integer(0, x.ndim - 1))

    def bilinear(self, tensor, twin, a, b, terms):
        """Records sums of `terms` products of `a` and `b`."""
        terms = self.actual(terms)
        if self.as_drawn(self.actual(tensor.size) * terms <= MAX_PRODUCTS):
            error = terms * (a.error * (b.peak + b.error) + b.error * a.peak)
            peak = largest(twin(np.abs(a.wide), np.abs(b.wide))) if a.is_float else 0
            self.keep(tensor, twin(a.wide, b.wide), error, roundings=terms + 1, peak=peak)

    def matmul(self):
        a = self.pick(is_number, rank=range(1, 5))
        shape = [a.shape[-1], self.channels()][: 1 if self.chance(0.1) else 2]
        if len(shape) == 2 and self.chance(0.3):
            shape = [*(self.random.choice([1, n]) for n in a.shape[:-2]), *shape]
        b = self.partner(a, shape)
        self.bilinear(a.tensor @ b.tensor, np.matmul, a, b, a.shape[-1])

    def contraction(self):
        """A product with a transposed matrix, written by hand, inside a larger expression."""
        a = self.pick(is_number, rank=[2])
        b = self.partner(a, (self.channels(), a.shape[1]))
        k = te.reduce_axis(a.shape[1])
        tensor = te.compute(
            (a.shape[0], b.shape[0]),
            lambda i, j: te.maximum(te.sum(a.tensor[i, k] * b.tensor[j, k], axis=k), 1),
        )
        self.bilinear(tensor, lambda p, q: np.maximum(p @ q.T, 1), a, b, a.shape[1])

    def stencil(self):
        """Guarded and wrapped subscripts along one axis, written by hand."""
        x = self.pick(is_number, has_elements, rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        n, shift, step = x.shape[axis], self.integer(1, 3), self.integer(1, 3)

        def body(*at):
            def read(position):
                return x.tensor[(*at[:axis], position, *at[axis + 1 :])]

            i = at[axis]
            return te.if_then_else(i >= shift, read(i - shift), 0) + read((i * step + 1) % n // 2)

        widths = [(shift if d == axis else 0, 0) for d in range(x.ndim)]
        places = np.arange(self.actual(n))
        array = np.pad(x.wide, widths).take(places, axis)
        array += x.wide.take((places * step + 1) % len(places) // 2, axis)
        self.keep(te.compute(x.shape, body), array, 2 * x.error, roundings=1)

    def window(self, x):
        """A layout, functions between it and NCHW, and a window that fits `x`."""
        shape = self.as_drawn(x.array.shape)
        is_likely = shape[3] > shape[1] if is_fixed(*x.shape[1::2]) else is_fixed(x.shape[3])
        channels_last = self.chance(0.8 if is_likely else 0.2)
        to_nchw, back = (oracles.to_nchw, oracles.to_nhwc) if channels_last else (np.asarray,) * 2
        rows = []
        for n in shape[1:3] if channels_last else shape[2:]:
            kernel, dilation = self.random.choice([1, 1, 2, 3, 3]), self.random.choice([1, 1, 1, 2])
            if (kernel - 1) * dilation >= n:
                kernel, dilation = min(kernel, n + 1), 1
            padding = [self.integer(0, kernel - 1), self.integer(int(kernel > n), kernel - 1)]
            rows.append((kernel, self.random.choice([1, 1, 2]), padding, dilation))
        kernel, *rest = zip(*rows, strict=True)
        geometry = dict(zip(["stride", "padding", "dilation"], rest, strict=True))
        return "NHWC" if channels_last else "NCHW", to_nchw, back, kernel, geometry

    def conv(self):
        x = self.pick(is_number, has_elements, rank=[4])
        layout, to_nchw, back, kernel, geometry = self.window(x)
        channels = x.shape[layout.index("C")]
        if not is_fixed(channels):
            return
        groups = self.random.choice([1, 1, 1, channels, math.gcd(channels, 4)])
        filters = self.channels() if groups == 1 else groups * self.random.choice([1, 1, 2])
        shape = back(np.empty((filters, channels // groups, *kernel))).shape
        w = self.source(shape, x.dtype, constant=0.85)

        def twin(image, weights):
            return back(oracles.conv2d(to_nchw(image), to_nchw(weights), groups=groups, **geometry))

        tensor = ops.conv2d(x.tensor, w.tensor, groups=groups, layout=layout, **geometry)
        self.bilinear(tensor, twin, x, w, math.prod(shape[1:]))
        if x.is_float and self.values[-1].tensor is tensor and self.chance(0.4):
            self.batch_norm(self.values[-1], layout.index("C"))

    def pool(self):
        x = self.pick(has_elements, rank=[4])
        layout, to_nchw, back, kernel, geometry = self.window(x)
        geometry["dilation"] = (1, 1)  # So that no window lies wholly in the padding.
        if x.is_float and self.chance(0.5):
            geometry["count_include_pad"] = self.chance(0.5)
            tensor = ops.avg_pool2d(x.tensor, kernel, layout=layout, **geometry)
            array = back(oracles.avg_pool2d(to_nchw(x.wide), kernel, **geometry))
            self.keep(tensor, array, x.error, roundings=10, peak=x.peak, whole=False)
        else:
            tensor = ops.max_pool2d(x.tensor, kernel, layout=layout, **geometry)
            array = back(oracles.max_pool2d(to_nchw(x.array), kernel, **geometry))
            self.keep(tensor, array, x.error)

    def upsample(self):
        x = self.pick(rank=range(1, 5))
        array, scales = x.array, [self.random.choice([1, 1, 2, 3]) for _ in x.shape]
        for axis, scale in enumerate(scales):
            array = array.repeat(scale, axis)
        self.keep(ops.resize(x.tensor, scales=scales), array, x.error)

    def batch_norm(self, x, axis):
        scale, bias, mean = (self.source((x.shape[axis],), x.dtype, constant=0.9) for _ in "sbm")
        variance = np.arange(1, x.shape[axis] + 1).astype(x.dtype)
        tensor = ops.batch_norm(
            x.tensor, scale.tensor, bias.tensor, mean.tensor, variance, axis=axis
        )
        centred = np.moveaxis(x.wide, axis, -1) - mean.wide
        array = centred / np.sqrt(variance.astype(float) + 1e-5) * scale.wide + bias.wide
        array, peak = np.moveaxis(array, -1, axis), 3 * (x.peak + 4)
        self.keep(tensor, array, 3 * x.error, roundings=16, peak=peak, whole=False)

    def normalize(self):
        x = self.pick(is_float, rank=range(1, 5))
        axis = self.integer(0, x.ndim - 1)
        if self.chance(0.3) and is_fixed(x.shape[axis]):
            self.batch_norm(x, axis)
            return
        array, n = oracles.log_softmax(x.wide, axis), x.array.shape[axis]
        if self.chance(0.5):
            tensor, array, peak = ops.softmax(x.tensor, axis), np.exp(array), 1
        else:
            tensor, peak = ops.log_softmax(x.tensor, axis), 1 + x.peak
        self.keep(tensor, array, 2 * x.error, roundings=n + 16, peak=peak, whole=False)
