"""Small transformers with free dimensions, written as PyTorch's exporter writes them."""

import numpy as np
from onnx import TensorProto

from onnx_models import Builder, floats, ints, run_onnxruntime

WORDS, HEADS, SHARED, SIZE = 50, 4, 2, 8
WIDTH = HEADS * SIZE
LAYERS = 2
CACHE = {"past_key_values.*": "present.*"}
PAST = [f"past_key_values.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
_LOWEST = np.finfo(np.float32).min


def assert_same(actual, expected):
    """Both are outputs by name."""
    assert list(actual) == list(expected)
    for name, array in expected.items():
        if array.dtype.kind == "f":
            np.testing.assert_allclose(actual[name], array, 1e-5, 1e-5, err_msg=name, strict=True)
        else:
            np.testing.assert_array_equal(actual[name], array, err_msg=name, strict=True)


def assert_runs_as(module, model, feeds):
    assert_same(module.run(feeds), run_onnxruntime(model, feeds))


def tokens(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(WORDS, size=shape)


class Exporter(Builder):
    def free(self, name, shape, dtype=np.float32):
        return self.input(np.zeros((), dtype), name, shape)

    def length(self, x, axis):
        return self.node("Gather", self.node("Shape", x), np.int64(axis))

    def shape(self, *lengths):
        parts = [
            self.node("Unsqueeze", x, ints(0)) if isinstance(x, str) else ints(x) for x in lengths
        ]
        return self.node("Concat", *parts, axis=0)

    def weights(self, *shape):
        return floats(*shape, seed=len(self.graph.node)) / np.float32(shape[0] ** 0.5)

    def linear(self, x, rows, columns):
        return self.node("MatMul", x, self.weights(rows, columns))

    def heads(self, x, count):
        shape = self.shape(self.length(x, 0), self.length(x, 1), count, SIZE)
        split = self.node("Reshape", self.linear(x, WIDTH, count * SIZE), shape)
        return self.node("Transpose", split, perm=[0, 2, 1, 3])

    def attend(self, x, query, key, value, bias):
        scores = self.node("MatMul", query, self.node("Transpose", key, perm=[0, 1, 3, 2]))
        scores = self.node("Add", self.node("Mul", scores, np.float32(SIZE**-0.5)), bias)
        mixed = self.node("MatMul", self.node("Softmax", scores, axis=-1), value)
        mixed = self.node("Transpose", mixed, perm=[0, 2, 1, 3])
        merged = self.node("Reshape", mixed, self.shape(self.length(x, 0), self.length(x, 1), -1))
        return self.linear(merged, WIDTH, WIDTH)


def bert():
    """With mean pooling, which is wrong if any padding is summed."""
    b = Exporter()
    ids, mask = (b.free(name, ["batch", "length"], np.int64) for name in ("ids", "mask"))

    def norm(x):
        return b.node("LayerNormalization", x, b.weights(WIDTH) + 1, b.weights(WIDTH))

    at = b.node("Slice", np.arange(512)[None], ints(0), b.shape(b.length(ids, 1)), ints(1))
    words, places = b.node("Gather", floats(WORDS, WIDTH), ids), floats(512, WIDTH)
    x = norm(b.node("Add", words, b.node("Gather", places, at)))
    seen = b.node("Cast", b.node("Unsqueeze", mask, ints(1, 2)), to=TensorProto.FLOAT)
    bias = b.node("Mul", b.node("Sub", np.float32(1), seen), _LOWEST)
    x = norm(b.node("Add", x, b.attend(x, *(b.heads(x, HEADS) for _ in range(3)), bias)))
    wide = b.node("Add", b.linear(x, WIDTH, 2 * WIDTH), b.weights(2 * WIDTH))
    gate = b.node("Add", b.node("Erf", b.node("Div", wide, np.float32(2**0.5))), np.float32(1))
    gelu = b.node("Mul", b.node("Mul", wide, gate), np.float32(0.5))
    b.node("Identity", norm(b.node("Add", x, b.linear(gelu, 2 * WIDTH, WIDTH))), outputs=["hidden"])
    b.node("ReduceMean", "hidden", axes=[1], keepdims=0, outputs=["pooled"])
    return b.model("hidden", "pooled")


def sentences(batch, length):
    lengths = np.maximum(length - 3 * np.arange(batch), 1)
    mask = (np.arange(length) < lengths[:, None]).astype(np.int64)
    return {"ids": tokens(batch, length), "mask": mask}


def llama():
    """Rotary positions, shared heads and a cache, with the ports that Optimum gives them."""
    b = Exporter()
    ids = b.free("input_ids", ["batch", "length"], np.int64)
    mask = b.free("attention_mask", ["batch", "past + length"], np.int64)
    positions = b.free("position_ids", ["batch", "length"], np.int64)
    for name in PAST:
        b.free(name, ["batch", SHARED, "past", SIZE])

    def norm(x):
        squares = b.node("ReduceMean", b.node("Pow", x, np.float32(2)), axes=[-1])
        root = b.node("Sqrt", b.node("Add", squares, np.float32(1e-5)))
        return b.node("Mul", b.node("Div", x, root), b.weights(WIDTH) + 1)

    steps = b.node("Cast", b.node("Unsqueeze", positions, ints(1, 3)), to=TensorProto.FLOAT)
    angles = b.node("Mul", steps, np.tile(np.float32(0.25) ** np.arange(4, dtype=np.float32), 2))
    cos, sin = b.node("Cos", angles), b.node("Sin", angles)

    def rotated(x):
        low, high = (b.node("Slice", x, ints(i), ints(i + SIZE // 2), ints(3)) for i in (0, 4))
        turned = b.node("Concat", b.node("Neg", high), low, axis=-1)
        return b.node("Add", b.node("Mul", x, cos), b.node("Mul", turned, sin))

    def repeated(x):
        batch, total = b.length(x, 0), b.length(x, 2)
        shape = b.shape(batch, SHARED, HEADS // SHARED, total, SIZE)
        wide = b.node("Expand", b.node("Unsqueeze", x, ints(2)), shape)
        return b.node("Reshape", wide, b.shape(batch, HEADS, total, SIZE))

    held = b.length(PAST[0], 2)
    rows = b.node("Range", held, b.node("Add", held, b.length(ids, 1)), np.int64(1))
    columns = b.node("Range", np.int64(0), b.length(mask, 1), np.int64(1))
    causal = b.node("LessOrEqual", columns, b.node("Unsqueeze", rows, ints(1)))
    seen = b.node("Cast", b.node("Unsqueeze", mask, ints(1, 2)), to=TensorProto.BOOL)
    bias = b.node("Where", b.node("And", causal, seen), np.float32(0), _LOWEST)

    x = b.node("Gather", floats(WORDS, WIDTH), ids)
    present = [name.replace("past_key_values", "present") for name in PAST]
    for layer in range(LAYERS):
        y = norm(x)
        for i, new in enumerate([rotated(b.heads(y, SHARED)), b.heads(y, SHARED)], 2 * layer):
            b.node("Concat", PAST[i], new, axis=-2, outputs=[present[i]])
        key, value = map(repeated, present[2 * layer : 2 * layer + 2])
        x = b.node("Add", x, b.attend(y, rotated(b.heads(y, HEADS)), key, value, bias))
        y = norm(x)
        gate, up = (b.linear(y, WIDTH, 2 * WIDTH) for _ in range(2))
        gated = b.node("Mul", b.node("Mul", gate, b.node("Sigmoid", gate)), up)
        x = b.node("Add", x, b.linear(gated, 2 * WIDTH, WIDTH))
    b.node("MatMul", norm(x), b.weights(WIDTH, WORDS), outputs=["logits"])
    return b.model("logits", *present)


def prompts(batch, *counts):
    """What each step of `llama` takes beside its cache. The last row starts with padding."""
    held = 0
    for count in counts:
        mask = np.ones((batch, held + count), np.int64)
        if batch > 1 and held:
            mask[-1, 0] = 0
        positions = np.tile(np.arange(held, held + count), (batch, 1))
        ids = tokens(batch, count, seed=held)
        yield {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
        held += count


def usual_loop(run, steps):
    """Each step's outputs, with the cache passed round by hand."""
    cache = None
    for step in steps:
        empty = np.zeros((len(step["input_ids"]), SHARED, 0, SIZE), np.float32)
        results = run(step | (cache or dict.fromkeys(PAST, empty)))
        cache = {name: results[name.replace("past_key_values", "present")] for name in PAST}
        yield results
