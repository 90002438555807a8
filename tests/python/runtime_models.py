"""Small networks for the runtimes, with ONNX Runtime and LiteRT as their oracles.

`case(name, folder)` takes one of `NETWORKS`, which between them have every kind of operation,
"random-SEED", or one of the single operators in `tflite_models.NAMES`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import plait
import tflite_models
from onnx_models import Builder, floats, ints, run_onnxruntime, steps
from tflite_builder import run_litert


class Case(NamedTuple):
    graph: plait.Graph
    expected: Callable  # From a list of inputs to a list of outputs.

    def inputs(self, seed=0):
        return [
            floats(*x.shape, seed=seed * 16 + i)
            if x.dtype.kind == "f"
            else steps(x.dtype, *x.shape, seed=seed * 16 + i)
            for i, x in enumerate(self.graph.inputs)
        ]


def conv(b, x, channels, filters, kernel=3, groups=1, **attributes):
    """Its results are about as large as its inputs."""
    shape = (filters, channels // groups, kernel, kernel)
    seed = len(b.graph.node)
    weights = floats(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))
    attributes = {"pads": [kernel // 2] * 4, "group": groups} | attributes
    return b.node("Conv", x, weights, floats(filters, seed=seed) / 4, **attributes)


def dense(b, x, depth, units):
    weights = floats(units, depth) / np.float32(np.sqrt(depth))
    return b.node("Gemm", x, weights, floats(units), transB=1)


def image(b, frames=1, channels=3):
    return b.input(floats(frames, channels, 9, 10))


def classifier(b, frames=1):
    x = b.node("Div", b.node("Sub", image(b, frames), floats(1, 3, 1, 1)), np.float32(2))
    x = conv(b, x, 3, 8, strides=[2, 1], pads=[1, 0, 2, 1])
    statistics = (floats(8, seed=1), floats(8, seed=2), floats(8, seed=3), floats(8) ** 2 + 0.5)
    x = b.node("Clip", b.node("BatchNormalization", x, *statistics), np.float32(0), np.float32(6))
    x = b.node("Relu", b.node("Add", x, conv(b, conv(b, x, 8, 8, groups=8), 8, 8, kernel=1)))
    x = b.node("Flatten", b.node("GlobalAveragePool", b.node("MaxPool", x, kernel_shape=[2, 3])))
    return [b.node("Softmax", dense(b, x, 8, 5))]


def convolutions(b):
    x = conv(b, image(b), 3, 6, groups=3, dilations=[2, 1])
    x = conv(b, b.node("Clip", x, np.float32(-0.5), np.float32(1.5)), 6, 4, groups=2)
    return [dense(b, b.node("Flatten", x), 4 * 7 * 10, 11)]


def pools(b):
    x = conv(b, image(b), 3, 4)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1]}
    return [
        b.node("AveragePool", x, **window),
        b.node("AveragePool", x, count_include_pad=1, **window),
        b.node("MaxPool", x, **window),
        b.node("MaxPool", x, kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    ]


def activations(b):
    x = conv(b, image(b), 3, 4)
    x = b.node("PRelu", b.node("LeakyRelu", x, alpha=0.3), floats(4, 1, 1))
    y = b.node("Mul", b.node("Sigmoid", x), b.node("Tanh", x))
    y = b.node("Sub", b.node("Max", x, y), b.node("Min", b.node("Neg", x), y))
    return [b.node("Div", b.node("HardSwish", y), b.node("Add", b.node("Exp", x), np.float32(1)))]


def squeeze_and_excite(b):
    x = conv(b, image(b), 3, 12)
    gate = b.node("Sigmoid", conv(b, b.node("GlobalAveragePool", x), 12, 12, kernel=1))
    return [b.node("Softmax", b.node("Mul", x, gate), axis=1)]


def views(b):
    x = conv(b, image(b), 3, 6)
    part = b.node("Slice", x, ints(1, 2), ints(5, 7), ints(1, 3))
    part = b.node("Resize", part, "", np.float32([1, 1, 1, 2]), mode="nearest")
    x = b.node(
        "Pad", b.node("Concat", x, part, axis=1), ints(0, 0, 1, 0, 0, 0, 0, 2), np.float32(3)
    )
    x = b.node("Transpose", conv(b, x, 10, 4), perm=[0, 2, 3, 1])
    return [b.node("Reshape", x, ints(1, -1, 2))]


def attention(b):
    x = b.node("MatMul", b.input(floats(2, 5, 6)), floats(6, 4) / 2)
    scores = b.node("Softmax", b.node("MatMul", x, b.node("Transpose", x, perm=[0, 2, 1])))
    return [b.node("MatMul", scores, b.input(floats(2, 5, 3)))]


def unsupported_middle(b):
    x = b.node("Relu", conv(b, image(b), 3, 4))
    return [conv(b, b.node("Sin", x), 4, 5)]


def crossings(b):
    """Tensors that skip stages, and outputs that are read again, repeated or only inputs."""
    x, other = image(b), image(b, channels=4)
    early = b.node("Cos", x)
    first = conv(b, early, 3, 4)
    middle = b.node("Sin", first)
    second = b.node("Add", b.node("Add", conv(b, middle, 4, 4), first), other)
    late = b.node("Concat", b.node("Erf", second), early, axis=1)
    return [late, first, middle, b.node("Identity", first), b.node("Flatten", other)]


def around_loops(b):
    """One layer is read only by a loop, and one by both a loop and a layer."""
    axis = np.array(3)
    first = b.node("CumSum", conv(b, image(b), 3, 4), axis)
    second = conv(b, b.node("Tanh", first), 4, 4)
    return [conv(b, b.node("Sin", b.node("Add", b.node("CumSum", second, axis), second)), 4, 4)]


def channels_last(b):
    x = b.node("Transpose", b.input(floats(1, 9, 10, 3)), perm=[0, 3, 1, 2])
    return [b.node("Transpose", b.node("Relu", conv(b, x, 3, 11)), perm=[0, 2, 3, 1])]


def random_network(b, seed):
    """Images of one size, with layers, views and operators that only the CPU has."""
    random = np.random.default_rng(seed)
    channels = {b.input(floats(1, count, 6, 6)): count for count in (3, 4)}

    def pick():
        return list(channels)[max(len(channels) - random.geometric(0.45), 0)]

    def like(x):
        return random.choice([y for y in channels if channels[y] == channels[x]])

    def layer(x):
        count = int(random.choice([3, 4]))
        return conv(b, x, channels[x], count, kernel=int(random.choice([1, 3]))), count

    def joined(x):
        y = pick()
        both = b.node("Concat", x, y, axis=1)
        return b.node("Slice", both, ints(1), ints(5), ints(1)), 4

    def shuffled(x):
        rows = b.node("Reshape", b.node("Transpose", x, perm=[0, 2, 1, 3]), ints(1, 6, -1))
        return b.node("Reshape", rows, ints(1, -1, 6, 6))

    keeping = [
        lambda x: b.node(str(random.choice(["Relu", "Tanh", "Sigmoid"])), x),
        lambda x: b.node(str(random.choice(["Sin", "Erf"])), x),
        lambda x: b.node(str(random.choice(["Add", "Sub", "Max"])), x, str(like(x))),
        lambda x: b.node("Mul", x, floats(channels[x], 1, 1)),
        lambda x: b.node("Sub", floats(6, 1), x),
        lambda x: b.node("Mul", x, b.node("ReduceMean", x, axes=[int(random.integers(1, 4))])),
        lambda x: b.node("Transpose", x, perm=[0, 1, 3, 2]),
        lambda x: b.node("Softmax", x, axis=int(random.integers(1, 4))),
        lambda x: b.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4),
        shuffled,
    ]
    for step in range(random.integers(4, 16)):
        x, choice = pick(), random.integers(len(keeping) + 5)
        if step == 0 or choice >= len(keeping):
            y, count = joined(x) if step and choice == len(keeping) else layer(x)
        else:
            y, count = keeping[choice](x), channels[x]
        channels[y] = count
    made = list(channels)[2:]
    return list(dict.fromkeys([made[-1], made[0], *map(str, random.choice(made, 2))]))


_NETWORKS = {
    "classifier": classifier,
    "batch_of_4": lambda b: classifier(b, frames=4),
    "convolutions": convolutions,
    "pools": pools,
    "activations": activations,
    "squeeze_and_excite": squeeze_and_excite,
    "views": views,
    "attention": attention,
    "unsupported_middle": unsupported_middle,
    "crossings": crossings,
    "around_loops": around_loops,
    "channels_last": channels_last,
}
NETWORKS = list(_NETWORKS)


def onnx_model(name):
    b = Builder()
    if name.startswith("random-"):
        return b.model(*random_network(b, int(name.removeprefix("random-"))))
    return b.model(*_NETWORKS[name](b))


def case(name, folder):
    if name in tflite_models.NAMES:
        content = tflite_models.case(name).model
        (folder / "model.tflite").write_bytes(content)
        return Case(plait.load(folder / "model.tflite"), lambda xs: run_litert(content, xs))
    model = onnx_model(name)
    names = [x.name for x in model.graph.input]

    def expected(inputs):
        return list(run_onnxruntime(model, dict(zip(names, inputs, strict=True))).values())

    return Case(plait.load(model), expected)
