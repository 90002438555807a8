"""Objects for AArch64, run under QEMU's user mode against NumPy and the reference kernels."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import emitted
import oracles
import plait
import tflite_models
from conftest import give_up, require_tools
from onnx_models import Builder, floats, steps
from plait import ops

# Only the second has the dot-product extension. QEMU emulates each, and traps what it lacks.
CPUS = ["cortex-a53", "cortex-a76"]
EMULATOR = "qemu-aarch64"
TARGET = "--target=aarch64-linux-gnu"
BYTES = ["uint8", "int8"]
SAME = ((1, 1), (1, 1))


@pytest.fixture(scope="module", params=CPUS)
def cpu(request):
    require_tools(EMULATOR, emitted.CLANG, "ld.lld-19")
    for name in "libc.a", "libgcc.a":
        found = emitted.execute(emitted.CLANG, TARGET, f"-print-file-name={name}").strip()
        if "aarch64" not in found or not Path(found).exists():
            give_up(f"{name} for AArch64 not found; ./dev test installs it")
    return request.param


@pytest.fixture
def run(cpu, tmp_path):
    def on_emulator(model, inputs, like, **options):
        plait.emit(model, tmp_path, target="llvm", cpu=cpu, **options)
        flags = [TARGET, "-static", "-fuse-ld=lld-19"]
        emulator = [shutil.which(EMULATOR), "-cpu", cpu]
        program = emitted.Program(tmp_path, emitted.CLANG, flags, emulator)
        (result,) = program.run(inputs, [like])
        assert program.status == 0
        return result

    return on_emulator


def convolution(shape, filters, **options):
    w = floats(*filters) / np.float32(np.sqrt(np.prod(filters[1:])))
    return (
        [floats(*shape)],
        lambda x: ops.relu(ops.conv2d(x, w, **options)),
        lambda x: np.maximum(oracles.conv2d(x, w, **options), 0),
    )


def gelu(x, erf):
    return 0.5 * x * (1 + erf(x * 0.5**0.5))


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


WEIGHTS = floats(37, 29) / 6
# The inputs, then the function in Plait and in NumPy.
FLOAT_CASES = {
    "conv": convolution((1, 16, 14, 13), (24, 16, 3, 3), padding=SAME),
    "strided_conv": convolution((1, 3, 17, 15), (10, 3, 3, 3), stride=(2, 2)),
    "depthwise": convolution((1, 19, 9, 11), (19, 1, 3, 3), padding=SAME, groups=19),
    "dense": ([floats(13, 37)], lambda x: x @ WEIGHTS, lambda x: x @ WEIGHTS),
    "matmul": ([floats(2, 7, 19), floats(19, 23)], ops.matmul, np.matmul),
    "softmax": ([4 * floats(5, 67)], ops.softmax, lambda x: np.exp(oracles.log_softmax(x, -1))),
    "layer_norm": ([floats(5, 67)], ops.layer_norm, normalized),
    "gelu": ([3 * floats(131)], lambda x: gelu(x, ops.erf), lambda x: gelu(x, oracles.erf)),
}


@pytest.mark.parametrize("name", FLOAT_CASES)
def test_floats(run, name):
    inputs, function, oracle = FLOAT_CASES[name]
    expected = oracle(*(x.astype(np.float64) for x in inputs)).astype(np.float32)
    actual = run(emitted.graph_of(function, *inputs), inputs, expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "shape", "axes"), [("float32", (37, 21), (1, 0)), ("uint8", (9, 35, 3), (2, 0, 1))]
)
def test_transposes(run, dtype, shape, axes):
    x = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    graph, expected = emitted.graph_of(lambda x: ops.transpose(x, axes), x), x.transpose(axes)
    np.testing.assert_array_equal(run(graph, [x], expected), expected)


def test_threads(run):
    inputs, function, oracle = convolution((1, 32, 28, 28), (32, 32, 1, 1))
    expected = oracle(*inputs)
    actual = run(emitted.graph_of(function, *inputs), inputs, expected, threads=2)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)


# The operator, the shapes of its operands, and its attributes.
LAYERS = {
    "conv": ("QLinearConv", (1, 12, 7, 6), (18, 12, 3, 3), {"pads": [1] * 4}),
    "depthwise": ("QLinearConv", (1, 19, 7, 6), (19, 1, 3, 3), {"pads": [1] * 4, "group": 19}),
    "dense": ("QLinearMatMul", (5, 67), (67, 21), {}),
}


def check_onnx(run, op, x, *constants, within, **attributes):
    builder = Builder(opset=21)
    model = builder.model(builder.node(op, builder.input(x), *constants, **attributes))
    (expected,) = ReferenceEvaluator(model).run(None, builder.feeds)
    assert np.abs(run(model, [x], expected).astype(np.int64) - expected).max() <= within


@pytest.mark.parametrize(("layer", "dtype"), list(product(LAYERS, BYTES)))
def test_quantized_onnx(run, layer, dtype):
    op, x_shape, w_shape, attributes = LAYERS[layer]
    zero_point = np.array(np.iinfo(dtype).min + 121, dtype)
    x = steps(dtype, *x_shape), np.float32(0.05), zero_point
    w = steps("int8", *w_shape), np.float32(0.01), np.int8(0)
    check_onnx(run, op, *x, *w, np.float32(0.5), zero_point, within=1, **attributes)


@pytest.mark.parametrize(("x_type", "w_type"), list(product(BYTES, BYTES)))
def test_integer_sums_are_exact(run, x_type, w_type):
    x, w = steps(x_type, 5, 67), steps(w_type, 67, 21)
    check_onnx(run, "MatMulInteger", x, w, np.array(3, x_type), np.array(5, w_type), within=0)


@pytest.mark.parametrize(("layer", "dtype"), list(product(LAYERS, BYTES)))
def test_tflite_is_exact(run, tmp_path, layer, dtype):
    model, inputs, expected = tflite_models.case(f"{layer}-{dtype}")
    (tmp_path / "model.tflite").write_bytes(model)
    np.testing.assert_array_equal(run(tmp_path / "model.tflite", inputs, expected), expected)
