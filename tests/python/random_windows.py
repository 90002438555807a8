"""Seeded chains of convolutions and pools, and random ways to place them in each other's loops.

Every value is a small whole number, so each plan must give NumPy's result exactly.
"""

import random
import re

import numpy as np

import oracles
import plait
from plait import ops, te
from random_graphs import Value


class RandomWindows:
    """It has the attributes of a `RandomGraph`. If it `frees` dimensions, `sizes` has them."""

    def __init__(self, seed, frees=False):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.dtype(self.choice("float32", "int8"))
        self.layout = self.choice("NHWC", "NHWC", "NCHW")
        sides = self.random.randint(20, 60), self.random.randint(9, 24)
        shape = (self.choice(1, 1, 1, 2), self.choice(1, 3, 4, 8, 16), *sides)
        array = self.numbers.integers(-8, 9, shape).astype(self.dtype)
        self.inputs = [self.laid_out(array)]
        named = {"N": "batch", "H": "height", "W": "width"}
        free = self.random.sample(list(named), self.choice(1, 2, 3)) if frees else []
        extents = dict(zip("NCHW", shape, strict=True))
        self.sizes = {named[axis]: extents[axis] for axis in free}
        shape = [named[axis] if axis in free else extents[axis] for axis in self.layout]
        x = te.placeholder(shape, self.dtype, "x")
        # Each tensor, beside its value with the channels first.
        layers = [(x, array)]
        for _ in range(self.random.randint(2, 5)):
            tensor, array = self.choice(self.conv, self.conv, self.pool)(*layers[-1])
            alike = [layer for layer in layers if layer[0].shape == tensor.shape]
            if alike and self.chance(0.7):
                other, values = self.choice(*alike)
                tensor, array = ops.maximum(tensor, other), np.maximum(array, values)
            layers.append((tensor, array))
        kept = [layer for layer in layers[1:-1] if self.chance(0.05)] + layers[-1:]
        self.outputs = [Value(tensor, self.laid_out(array)) for tensor, array in kept]
        self.donated = ["x"] if self.chance(0.3) else []
        self.graph = plait.Graph([x], [tensor for tensor, _ in kept])

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, *choices):
        return self.random.choice(choices)

    def laid_out(self, array):
        return np.ascontiguousarray(oracles.to_nhwc(array) if self.layout == "NHWC" else array)

    def window(self, array, most_padding):
        """Its sides, and the arguments that place it."""
        sides, stride, dilation, padding = [], [], [], []
        for extent in array.shape[2:]:
            sides.append(self.choice(1, 2, 3, 3, 3) if extent > 6 else 1)
            stride.append(self.choice(1, 1, 1, 2, 3) if extent > 14 else 1)
            dilation.append(self.choice(1, 1, 1, 2))
            reach = (sides[-1] - 1) * dilation[-1]
            most = min(reach, most_padding(sides[-1]))
            pair = (reach // 2, reach - reach // 2)
            if self.chance(0.3) or max(pair) > most:
                pair = tuple(self.random.randint(0, most) for _ in "ab")
            padding.append(pair)
        return sides, {"stride": stride, "padding": padding, "dilation": dilation}

    def conv(self, x, array):
        channels = array.shape[1]
        sides, geometry = self.window(array, lambda side: 4)
        groups = self.choice(1, 1, channels)
        count = channels if groups > 1 or self.chance(0.6) else self.choice(2, 8, 16, 20)
        w = self.numbers.integers(-2, 3, (count, channels // groups, *sides)).astype(self.dtype)
        wide = "int32" if self.dtype == "int8" else self.dtype
        weights = ops.constant(self.laid_out(w)).astype(wide)
        y = ops.conv2d(x.astype(wide), weights, groups=groups, layout=self.layout, **geometry)
        sums = oracles.conv2d(array.astype(wide), w.astype(wide), groups=groups, **geometry)
        return ops.clip(y, -40, 50).astype(self.dtype), np.clip(sums, -40, 50).astype(self.dtype)

    def pool(self, x, array):
        sides, geometry = self.window(array, lambda side: side // 2)
        windows = oracles.windows(array + np.float32(99), sides, *geometry.values())
        largest = (windows.max((-2, -1)) - 99).astype(self.dtype)
        return ops.max_pool2d(x, sides, layout=self.layout, **geometry), largest


def random_kernel(printed, chooser):
    """Steps that make one kernel of some neighbouring layers. They may not be legal."""
    layers = [
        (name, [int(extent) for extent in re.findall(r": (\d+)", axes)])
        for text in re.findall(r"^kernel .*\n((?: .*\n)*)", printed, re.MULTILINE)
        for name, axes in re.findall(r"^  # (\S+?)\[(.*?)\]", text, re.MULTILINE)
    ]
    if len(layers) < 2:
        return ""
    end = chooser.randint(2, len(layers))
    *inside, (last, shape) = layers[chooser.randint(0, end - 2) : end]
    longest = shape.index(max(shape))
    axis = chooser.choice([longest, longest, longest, chooser.randrange(len(shape))])
    steps = [f"split({last}, i{axis}, rows, row, {chooser.choice([1, 1, 2, 3, 4])})"]
    loop = "rows"
    if chooser.random() < 0.5:
        loop = "step"
        steps.append(f"split({last}, rows, band, step, {chooser.randint(1, 9)})")
    if chooser.random() < 0.1:
        steps, loop = [], "root"
    steps += [f"compute_at({name}, {last}, {loop})" for name, _ in inside]
    return "\n  ".join([f"kernel {last}:", *steps])
