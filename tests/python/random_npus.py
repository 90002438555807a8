"""Variants of the tutorial's NPU, and random residual networks with TFLite's results."""

from typing import NamedTuple

import numpy as np

import tflite_models as layers
from conftest import TUTORIAL
from offloaded import MODELS
from tflite_builder import model_of, serialize

COUNTERS = ("cycles", "dma_cycles", "compute_cycles", "dma_bytes")
TRACED_WAIT = 'if (npu_wait_dma()) return 1; note(\\"totals {}\\", {});'.format(
    " ".join(f"{name}=%ld" for name in COUNTERS),
    ", ".join(f"(long)npu_totals.{name}" for name in COUNTERS),
)


class Npu(NamedTuple):
    """With `weight_bytes`, filters have a memory of their own, after the other in the model."""

    nbytes: int = 32768
    block: int = 8
    weight_bytes: int = 0
    is_async: bool = True
    most_positions: int = 0
    most_filters: int = 0

    def write(self, folder):
        """Returns the description's file. Each wait for transfers traces the model's counters."""
        text = (TUTORIAL / "npu.py").read_text()

        def replace(old, new):
            nonlocal text
            assert old in text, old
            text = text.replace(old, new)

        replace('"if (npu_wait_dma()) return 1;"', f'"{TRACED_WAIT}"')
        replace(
            '["npu.h"]', f'["npu.h", "trace.h"], "include_dirs": {[str(TUTORIAL), str(MODELS)]}'
        )
        if self.weight_bytes:
            memory = text[text.index("spad = ") : text.index("IMAGE = ")]
            second = memory.replace("spad", "filters").replace("32 * 1024", str(self.weight_bytes))
            replace(memory, memory + second.replace("$offset", f"$offset + {self.nbytes}"))
            replace('FILTERS = {"memory": spad', 'FILTERS = {"memory": filters')
            replace("$w,", f"$w + {self.nbytes},")
        replace("32 * 1024", str(self.nbytes))
        replace("// 8", f"// {self.block}")
        replace("% 8", f"% {self.block}")
        if not self.is_async:
            replace('return 1;", wait="if', "return 1; if")
        if self.most_positions:
            limit = f'p.limit(OH * OW <= {self.most_positions}, "positions")'
            replace("    r, s = ", f"    {limit}\n    r, s = ")
        if self.most_filters:
            replace("    w = ", f'    p.limit(F <= {self.most_filters}, "filters")\n    w = ')
        sizes = {"BYTES": self.nbytes + self.weight_bytes, "BLOCK": self.block}
        macros = "".join(f"#define NPU_{name} {value}\n" for name, value in sizes.items())
        (folder / "npu.c").write_text(macros + (TUTORIAL / "npu.c").read_text())
        (folder / "npu.py").write_text(text)
        return folder / "npu.py"


def _pick(random, *choices):
    return choices[random.integers(len(choices))]


def random_npu(random):
    return Npu(
        nbytes=4 * int(random.integers(500, 6000)),
        block=_pick(random, 2, 4, 8, 8, 16),
        weight_bytes=_pick(random, 0, 0, 3000, 16384),
        is_async=random.random() < 0.7,
        most_positions=_pick(random, 0, 0, 0, 24, 100),
        most_filters=_pick(random, 0, 0, 0, 16, 32),
    )


class Network:
    """Each layer's result comes from the reference kernels as it is added."""

    def __init__(self, random, shape):
        self.operators, self.values = [], {}
        self.input = layers.random_values(random, "int8", shape)
        self.last = layers.conv(random, shape=shape).inputs[0]
        self.values[id(self.last)] = self.input

    def add(self, operator, *operands):
        for position, operand in enumerate(operands or [self.last]):
            operator.inputs[position] = operand
        x, y = operator.inputs[0], operator.output
        if "POOL" in operator.code:
            y.scale, y.zero_point = x.scale, x.zero_point
        if operator.code in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"):
            operator.inputs[2].scale = operator.inputs[1].scale * np.float32(x.scale)
        read = {id(each): self.values[id(each)] for each in operator.inputs if each.data is None}
        self.values[id(y)] = layers.expected_for(operator, list(read.values()))
        self.operators.append(operator)
        self.last = y
        return y

    def write(self, folder, *others):
        """Returns the file, and the values of `others` and then of the last layer."""
        outputs = [*others, self.last]
        (folder / "net.tflite").write_bytes(serialize(model_of(*self.operators, outputs=outputs)))
        return folder / "net.tflite", [self.values[id(each)] for each in outputs]


def random_network(random):
    def channels():
        return _pick(random, 3, 8, 12, 16, 16, 24, 32, 32)

    def conv(source, count, stride=(1, 1), **options):
        options.setdefault("kernel", _pick(random, (1, 1), (3, 3), (3, 3), (5, 3), (2, 1)))
        options["activation"] = _pick(random, "none", "relu")
        layer = layers.conv(random, shape=source.shape, channels=count, stride=stride, **options)
        return network.add(layer, source)

    sides = random.integers(4, 25, 2).tolist()
    network = Network(random, (_pick(random, 1, 1, 1, 1, 2), *sides, channels()))
    conv(network.last, channels())
    for _ in range(random.integers(1, 5)):
        x, stride = network.last, _pick(random, (1, 1), (1, 1), (2, 2), (2, 1))
        kind = _pick(random, "conv", "residual", "residual", "projected", "pool", "depthwise")
        padding = _pick(random, layers.SAME, layers.VALID) if min(x.shape[1:3]) > 5 else layers.SAME
        if kind == "conv":
            conv(x, channels(), stride, padding=padding)
        elif kind == "depthwise":
            conv(x, 0, stride, multiplier=1)
        elif kind == "pool":
            pool = _pick(random, layers.max_pool, layers.average_pool)
            kernel = _pick(random, (2, 2), (3, 3))
            network.add(pool(random, shape=x.shape, kernel=kernel, stride=stride, padding=padding))
        else:
            count, stride = (x.shape[3], (1, 1)) if kind == "residual" else (channels(), stride)
            y = conv(conv(x, channels(), stride), count)
            skip = x if kind == "residual" else conv(x, count, stride, kernel=(1, 1))
            network.add(layers.add(random, shapes=(y.shape, y.shape), activation="relu"), y, skip)
    if random.random() < 0.4:
        shape = network.last.shape
        network.add(
            layers.average_pool(random, shape=shape, kernel=shape[1:3], padding=layers.VALID)
        )
        network.add(layers.dense(random, shape=network.last.shape, units=10, keep=True))
    return network
