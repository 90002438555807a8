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


KINDS = ("inputs", "filters", "parameters", "results")
# What the model gains: tensors in main memory, and a zero point for the filters.
EXTRAS = "int npu_map(const void* host);\nextern int npu_w_zero;\n"
# Gives a tensor in main memory an address beyond the scratchpad's, for the length of a call.
MAIN_MEMORY = """
enum { WINDOW = 1 << 24, WINDOWS = 8 };
static uint8_t* mapped[WINDOWS];

int npu_map(const void* host) {
  static int next;
  next = (next + 1) % WINDOWS;
  mapped[next] = (uint8_t*)host;
  return (next + 1) * WINDOW;
}

static uint8_t* on_host(int address) { return mapped[address / WINDOW - 1] + address % WINDOW; }
"""


def _edited(path, *changes):
    text = path.read_text()
    for old, new in changes:
        assert old in text, old
        text = text.replace(old, new)
    return text


class Npu(NamedTuple):
    """`places` has "spad", "second" or "main" for each of KINDS.

    The second memory lies after the first in the model. `limits` are as for `placed`.
    """

    nbytes: int = 32768
    block: int = 8
    second_bytes: int = 16384
    places: tuple = ("spad",) * len(KINDS)
    is_async: bool = True
    limits: dict | None = None

    def write(self, folder, *changes):
        """Returns the description's file. Each wait for transfers traces the model's counters.

        `changes` are pairs of a part of the tutorial's description, and what replaces it.
        """
        text = (TUTORIAL / "npu.py").read_text()
        first = text[text.index("spad = ") : text.index("IMAGE = ")]
        second = first.replace("spad", "second").replace("32 * 1024", str(self.second_bytes))
        second = second.replace("$offset", f"$offset + {self.nbytes}")
        homes = {"spad": "(spad, 0)", "second": f"(second, {self.nbytes})", "main": "None"}
        places = ", ".join(f"{a!r}: {homes[b]}" for a, b in zip(KINDS, self.places, strict=True))
        placing = "from accelerator_models.placed import placed\n"
        placing += f"Primitive = placed({{{places}}}, {self.limits or {}})\n"
        folders = [str(TUTORIAL), str(MODELS)]
        description = _edited(
            TUTORIAL / "npu.py",
            *changes,
            (first, first.replace("32 * 1024", str(self.nbytes)) + second + placing),
            ("pa.Primitive", "Primitive"),
            ('"if (npu_wait_dma()) return 1;"', f'"{TRACED_WAIT}"'),
            ('["npu.h"]', f'["npu.h", "trace.h", "extras.h"], "include_dirs": {folders}'),
            ("// 8", f"// {self.block}"),
            ("% 8", f"% {self.block}"),
            *([] if self.is_async else [('return 1;", wait="if', "return 1; if")]),
        )
        read, write = "static uint8_t read_byte(int offset) {", "    if (claim(offset + i, WRITING"
        model = _edited(
            TUTORIAL / "npu.c",
            (read, f"{MAIN_MEMORY}{read} if (offset >= WINDOW) return *on_host(offset);"),
            ("read_int8(w + weight)", "(read_int8(w + weight) - npu_w_zero)"),
            (write, f"if (offset >= WINDOW) *on_host(offset + i) = value >> 8 * i; else {write}"),
        )
        size = self.nbytes + (self.second_bytes if "second" in self.places else 0)
        macros = f"#define NPU_BYTES {size}\n#define NPU_BLOCK {self.block}\nint npu_w_zero;\n"
        (folder / "extras.h").write_text(EXTRAS)
        (folder / "npu.c").write_text(macros + model)
        (folder / "npu.py").write_text(description)
        return folder / "npu.py"


def _pick(random, *choices):
    return choices[random.integers(len(choices))]


LIMITS = {
    "OH OW": (24, 100),
    "OH": (3, 9),
    "OW": (4, 6, 12),
    "H": (7,),
    "W": (7, 12),
    "W C": (256,),
    "C": (16,),
    "F": (16, 32),
    "L": (100,),
}


def random_npu(random):
    apart = tuple(_pick(random, "spad", "second", "main") for _ in KINDS)
    limited = random.choice(list(LIMITS), _pick(random, 0, 0, 1, 1, 2), replace=False).tolist()
    return Npu(
        nbytes=4 * int(random.integers(250, 6000)),
        block=_pick(random, 2, 4, 8, 8, 16, 32),
        second_bytes=_pick(random, 3000, 16384),
        places=_pick(random, ("spad",) * 4, ("spad", "second", "spad", "spad"), apart, apart),
        is_async=random.random() < 0.7,
        limits={names: _pick(random, *LIMITS[names]) for names in limited},
    )


class Network:
    """Each layer's result comes from the reference kernels as it is added."""

    def __init__(self, random, shape, dtype="int8"):
        self.operators, self.values = [], {}
        self.input = layers.random_values(random, dtype, shape)
        self.last = layers.conv(random, dtype, shape=shape).inputs[0]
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
        options.setdefault("kernel", _pick(random, (1, 1), (3, 3), (3, 3), (5, 3), (5, 5), (2, 1)))
        options["activation"] = _pick(random, "none", "relu")
        layer = layers.conv(random, shape=source.shape, channels=count, stride=stride, **options)
        return network.add(layer, source)

    sides = random.integers(1, _pick(random, 9, 25, 25), 2).tolist()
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
