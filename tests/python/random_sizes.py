"""Random graphs with free dimensions, and runs of one program at many sizes.

A graph is drawn with each size at its bound. Drawing it again with other sizes, and with the
decisions of the first time, gives the same graph beside NumPy's results at those sizes.
"""

import contextlib
import functools
import itertools
import math
import random
import warnings

import numpy as np
import pytest

import plait
from plait import ops, te
from plait._dim import is_fixed
from random_graphs import MAX_SIZE, RandomGraph, Value
from random_operators import is_exact, is_number, shorter
from random_runs import assert_matches, run_module, run_unjudged

NAMES = ["batch", "length", "height", "width"]
BOUNDS = [5, 7, 8, 12, 16, 17, 33, 70]


class NoResultError(Exception):
    """NumPy has no result at these sizes, or none that can judge another."""


def nonzero(g):
    """The places of some elements, and then those elements."""
    x = g.pick(is_exact, rank=range(1, 4))
    if g.has_shape_from_data:
        return
    g.has_shape_from_data, least = True, g.integer(0, 2)
    tensors, arrays = ops.nonzero(x.tensor.astype("int8") > least), np.nonzero(as_int8(x) > least)
    g.lengths[repr(tensors[0].shape[0])] = len(arrays[0])
    axis = g.integer(0, x.ndim - 1)
    g.keep(tensors[axis], arrays[axis])
    g.keep(ops.take(x.tensor, tensors[axis], axis), np.take(x.array, arrays[axis], axis))
    g.outputs += g.values[-1:] * g.chance(0.5)


def as_int8(x):
    return (np.clip(x.wide, -128, 127) if x.is_float else x.array).astype(np.int8)


def length_as_number(g):
    x = g.pick(is_number, lambda v: v.dtype.itemsize >= 4, rank=range(1, 5))
    n = g.random.choice(x.shape)
    g.keep(x.tensor + n, x.wide + g.actual(n), x.error, roundings=1)


STEPS = [nonzero, length_as_number]


class RandomSizes(RandomGraph):
    """`sizes` are those of `inputs`. Without them and `decisions`, they are the bounds."""

    def __init__(self, seed, sizes=None, decisions=None):
        chooser = random.Random(f"bounds {seed}")
        names = chooser.sample(NAMES, chooser.choice([1, 2, 2, 3]))
        self.seed, self.bounds = seed, {name: chooser.choice(BOUNDS) for name in names}
        self.sizes = sizes or self.bounds
        self.lengths = dict(self.sizes)  # With those that come from data.
        self.dims = te.placeholder(names).shape
        self.decisions, self.earlier = [], decisions and iter(decisions)
        self.has_shape_from_data = False
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                super().__init__(seed)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            if isinstance(error, plait.Error):
                raise
            raise NoResultError from error

    @classmethod
    def drawn(cls, seed):
        for attempt in itertools.count():
            with contextlib.suppress(NoResultError):
                return cls(f"{seed}.{attempt}")
        return None

    def runs(self):
        """Sizes, each beside this graph at those sizes, or None if it has no result there."""
        chooser = random.Random(f"sizes {self.seed}")

        def odd():
            return {name: chooser.randrange(3, most + 1, 2) for name, most in self.bounds.items()}

        every = [odd(), *(dict.fromkeys(self.bounds, size) for size in (0, 1))]
        every += [odd() | {chooser.choice(list(self.bounds)): size} for size in (0, 1, 2)]
        every.append({name: most - chooser.randint(0, 1) for name, most in self.bounds.items()})
        for sizes in {tuple(each.values()): each for each in every}.values():
            try:
                yield sizes, RandomSizes(self.seed, sizes, self.decisions)
            except NoResultError:
                yield sizes, None
        yield self.bounds, self

    def inputs_at(self, sizes):
        """Zeros, for sizes at which no result is expected."""
        shapes = ([sizes.get(repr(n), n) for n in x.shape] for x in self.sources)
        return [np.zeros(shape, x.dtype) for shape, x in zip(shapes, self.sources, strict=True)]

    def actual(self, lengths):
        if isinstance(lengths, te.Dim):
            # A part that occurs twice is printed as ($1 = ...), and then as $1.
            text = repr(lengths).replace("/", "//").replace(" = ", " := ").replace("$", "_")
            return eval(text, dict(self.lengths))
        if isinstance(lengths, slice):
            ends = lengths.start, lengths.stop
            if any(not is_fixed(end) and self.actual(end) < 0 for end in ends):
                raise NoResultError("a free end of a slice keeps its sign")
            return slice(*self.actual((lengths.start, lengths.stop, lengths.step)))
        if isinstance(lengths, list | tuple):
            return type(lengths)(map(self.actual, lengths))
        return lengths

    def as_drawn(self, fact):
        self.decisions.append(next(self.earlier) if self.earlier else fact)
        return self.decisions[-1]

    def allows(self, condition):
        if self.as_drawn(condition) and not condition:
            raise NoResultError
        return self.decisions[-1]

    def steps(self):
        return super().steps() + [functools.partial(step, self) for step in STEPS] * 3

    def integer(self, low, high):
        if is_fixed(low, high):
            return super().integer(low, high)
        if not is_fixed(low):  # A free subscript keeps its sign.
            return self.random.choice([low, -1, self.integer(0, high)])
        return self.random.choice([low, high, (low + high) // 2, shorter(low + 2, high)])

    def ordered(self, count, high):
        if is_fixed(high):
            return super().ordered(count, high)
        if self.chance(0.5):
            return [shorter(n, high) for n in super().ordered(count, 4)]
        return [high * n // 4 for n in super().ordered(count, 4)]

    def or_free(self, extent, probability):
        return self.random.choice(self.dims) if self.chance(probability) else extent

    def extent(self):
        return self.or_free(super().extent(), 0.3)

    def length(self):
        return self.or_free(super().length(), 0.6)

    def shape(self, rank):
        shape = list(super().shape(rank))
        if rank and is_fixed(*shape):
            shape[self.integer(0, rank - 1)] = self.or_free(shape[0], 1)
        return self.limited(shape)

    def image_shape(self):
        batch, channels, *sides = super().image_shape()
        sides = [self.or_free(side, 0.8) for side in sides]
        shape = [channels, *sides] if self.chance(0.5) else [*sides, channels]
        return self.limited([self.or_free(batch, 0.3), *shape])

    def limited(self, shape):
        while math.prod(self.bounds.get(repr(n), n) for n in shape) > MAX_SIZE:
            shape[self.integer(0, len(shape) - 1)] = self.integer(1, 4)
        return tuple(shape)

    def regrouped(self, extents):
        split = super().regrouped
        if is_fixed(*extents):
            return split(extents)
        factors = [m for n in extents for m in (split([n]) if is_fixed(n) else [n])]
        if self.chance(0.25):
            self.random.shuffle(factors)
        cuts = [0, *super().ordered(self.integer(0, 3), len(factors)), len(factors)]
        shape = [math.prod(factors[start:stop]) for start, stop in itertools.pairwise(cuts)]
        if self.chance(0.2) and 0 not in shape:
            shape[self.integer(0, len(shape) - 1)] = -1
        return shape

    def source(self, shape, dtype, constant=0.0, array=None):
        make = super().source
        return self.tiled(shape, lambda part: make(part, dtype, constant * is_fixed(*part), array))

    def indices(self, shape, extent):
        make = super().indices
        return self.tiled(shape, lambda part: make(part, extent))

    def tiled(self, shape, make):
        """No input has an axis such as `length + 1`, so along it a short one is repeated."""
        is_given = [is_fixed(n) or n in self.dims for n in shape]
        part = make(tuple(n if given else 3 for n, given in zip(shape, is_given, strict=True)))
        if all(is_given):
            return part

        def wrapped(at):
            return tuple(i if given else i % 3 for i, given in zip(at, is_given, strict=True))

        tensor = te.compute(shape, lambda *at: part.tensor[wrapped(at)])
        return Value(tensor, part.array[wrapped(np.indices(self.actual(shape), sparse=True))])

    def finish(self):
        """Each dimension needs an input that gives it."""
        for n in self.dims:
            if not any(n in x.shape for x in self.sources):
                self.source((n,), "float32")
        super().finish()


def run_at_each_size(case, donate=(), **options):
    how = f"compiled with {options}, donating {donate}"
    print(how)
    module = plait.compile(case.graph, donate=donate, **options)
    for sizes, twin in case.runs():
        # This leaves NaN in the memory that lies beyond the next run's sizes.
        spoiled = [
            np.full_like(x, np.nan) if x.dtype.kind == "f" else x.copy() for x in case.inputs
        ]
        run_unjudged(module, *spoiled) if case.has_shape_from_data else module(*spoiled)
        if twin:
            run_module(module, twin, donate, f"{how}, at {sizes}", not case.has_shape_from_data)
        else:
            run_unjudged(module, *case.inputs_at(sizes))

    for name, most in case.bounds.items() if "bounds" in options else ():
        with pytest.raises(plait.Error, match=f"'{name}' is {most + 1}, expected at most .*{most}"):
            module(*case.inputs_at(case.bounds | {name: most + 1}))
    places = [(i, d) for i, x in enumerate(case.sources) for d in range(x.ndim)]
    for n in case.dims:
        if len(alike := [(i, d) for i, d in places if case.sources[i].shape[d] == n]) > 1:
            inputs, (i, axis) = case.inputs_at(case.bounds), case.random.choice(alike)
            inputs[i] = np.delete(inputs[i], 0, axis)
            with pytest.raises(plait.Error, match=f"received shape .*'{n}' is"):
                module(*inputs)


def bounds_above(case):
    """For a case that has results at only one set of sizes. A long axis gets little more."""
    return {
        name: size + case.random.choice([0, 1, 7, min(size, 100)])
        for name, size in case.sizes.items()
    }


def run_below_the_bounds(case, **options):
    bounds = bounds_above(case)
    how = f"compiled with {options} and bounds {bounds}, at {case.sizes}"
    print(how)
    module = plait.compile(case.graph, bounds=bounds, donate=case.donated, **options)
    shapes = [([bounds.get(n, n) for n in port.shape], port.dtype) for port in module.inputs]
    module(*(np.full(shape, np.nan if x.kind == "f" else 77, x) for shape, x in shapes))
    run_module(module, case, case.donated, how)


def run_emitted_at_each_size(case, program):
    """The harness fills the arena with NaN, and gives each port exactly the bytes that it needs."""
    for sizes, twin in case.runs():
        print(f"at {sizes}")
        if twin:
            like = [value.array for value in twin.outputs]
            assert_matches(program.run_at(sizes, twin.inputs, like), twin, f"emitted, at {sizes}")
        else:  # It may fail, but must stay inside its memory.
            program.run(case.inputs_at(sizes), program.room_for_outputs(), sizes=sizes)
    for name, most in case.bounds.items():
        sizes = case.bounds | {name: case.random.choice([most + 1, most + 1, -1, 2**32 + 1])}
        program.run(case.inputs, program.room_for_outputs(), sizes=sizes)
        assert program.status != 0, f"it ran at {sizes}"
