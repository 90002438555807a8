"""uint8, int16 and float16 activations on every CPU, and products of two quantized activations."""

import functools
import platform
import re

import numpy as np
import pytest

import emitted
import plait
import tflite_models as plain
from board import TOOLS, Firmware
from conftest import require_tools
from cortex_m import CPUS
from onnx_models import Builder, steps
from plait import ops
from tflite_builder import model_of, serialize
from tflite_families import expected_for, widened
from tflite_models import VALID, conv, dense, depthwise

SHAPES = {
    "conv": (conv, {"shape": (1, 5, 4, 16), "channels": 5}),
    "conv_odd": (conv, {"shape": (2, 5, 6, 3), "kernel": (4, 3), "stride": (2, 1)}),
    "conv_dilated": (conv, {"shape": (1, 6, 5, 8), "channels": 4, "dilation": (2, 3)}),
    "conv_valid": (conv, {"shape": (1, 4, 5, 9), "padding": VALID, "activation": "relu"}),
    "pointwise": (conv, {"shape": (1, 3, 3, 24), "channels": 9, "kernel": (1, 1)}),
    "two_channels": (conv, {"shape": (1, 4, 4, 8), "channels": 2}),
    "depthwise": (depthwise, {"shape": (1, 5, 4, 8), "activation": "relu6"}),
    "depthwise_odd": (depthwise, {"shape": (1, 5, 6, 7), "stride": (2, 2)}),
    "depthwise_twice": (conv, {"shape": (1, 4, 4, 6), "multiplier": 2}),
    "dense": (dense, {"shape": (1, 64), "units": 6}),
    "dense_odd": (dense, {"shape": (3, 37)}),
    "dense_long": (dense, {"shape": (2, 1100), "units": 5}),
}
# The zero points of the input and of the result are given as for int8.
UINT8_ZEROS = [(0, -128, -128), (255, 127, 0), (151, 0, 127), (1, -7, 31), (128, 0, 0)]
INT16_GAINS = [1, 1e-3, 300, 1e4]


def unsigned_layer(random, build, options, turn):
    w_zero, x_zero, y_zero = UINT8_ZEROS[turn % len(UINT8_ZEROS)]
    node = build(random, "uint8", **options, w_zero=w_zero, x_zero=x_zero, y_zero=y_zero)
    weights = node.inputs[1].data
    weights[...] = plain.random_values(random, "uint8", weights.shape)
    node.output.scale *= 1 + abs(w_zero - 128) / 16 * (1 + abs(x_zero) / 16)
    return node


def wide_layer(random, build, options, turn):
    """Every third has a channel with no scale, or a bias that an int32 cannot hold."""
    gain = INT16_GAINS[turn % len(INT16_GAINS)]
    node = widened(build(random, **options), gain=1 / gain)
    _, weights, bias = node.inputs
    if turn % 3 == 1 and gain <= 1:  # LiteRT wraps a result that passes an int32.
        bias.data[:2] = 2**33 + 5, -(2**31)
    if turn % 3 == 2 and np.size(weights.scale) > 1:
        weights.scale[1] = bias.scale[1] = 0
    return node


def centred_layer(random, build, options, turn):
    return build(random, **options, x_zero=0, y_zero=(0, -128)[turn % 2])


FORMS = {"uint8": unsigned_layer, "int16": wide_layer, "int8": centred_layer}


@functools.cache
def layers(dtype):
    """A model for each shape, their inputs, and what the reference kernels give."""
    random = np.random.default_rng(0)
    nodes = [FORMS[dtype](random, *shape, i) for i, shape in enumerate(SHAPES.values())]
    inputs = [plain.random_values(random, dtype, node.inputs[0].shape) for node in nodes]
    # A wide input would only saturate the results of a large multiplier.
    for i, x in enumerate(inputs if dtype == "int16" else []):
        x //= max(int(INT16_GAINS[i % len(INT16_GAINS)]), 1)
    expected = [
        expected_for(node, [x])[0] if dtype == "int16" else plain.expected_for(node, [x])
        for node, x in zip(nodes, inputs, strict=True)
    ]
    return [serialize(model_of(node)) for node in nodes], inputs, expected


def written(folder, contents):
    paths = [folder / f"{name}.tflite" for name in SHAPES]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return paths


def assert_layers(results, expected):
    for name, actual, wanted in zip(SHAPES, results, expected, strict=True):
        actual = np.frombuffer(actual, wanted.dtype).reshape(wanted.shape)
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


@pytest.mark.parametrize(("target", "cpu"), [("llvm", "native"), ("c", "generic")])
@pytest.mark.parametrize("dtype", FORMS)
def test_tflite_layers_are_exact(tmp_path, dtype, target, cpu):
    contents, inputs, expected = layers(dtype)
    modules = [plait.compile(path, target, cpu=cpu) for path in written(tmp_path, contents)]
    assert_layers([m(x).tobytes() for m, x in zip(modules, inputs, strict=True)], expected)


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("dtype", FORMS)
def test_tflite_layers_are_exact_on_a_board(tmp_path, dtype, cpu):
    require_tools(*TOOLS)
    contents, inputs, expected = layers(dtype)
    for path in written(tmp_path, contents):
        plait.emit(path, tmp_path, name=path.stem, cpu=cpu, io_in_arena=True)
    firmware = Firmware(tmp_path, cpu, list(SHAPES))
    runs = firmware.run([(name, [x.tobytes()]) for name, x in zip(SHAPES, inputs, strict=True)])
    assert_layers([run.outputs[0] for run in runs], expected)
    assert firmware.warnings == ""


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("zero_point", [0, 127, 128])
def test_unsigned_layers_use_the_dot_unit(tmp_path, zero_point, cpu):
    builder = Builder()
    x = builder.input(steps("uint8", 8, 64))
    product = builder.node("MatMulInteger", x, steps("int8", 64, 16), np.uint8(zero_point))
    plait.emit(builder.model(product), tmp_path, cpu=cpu)
    assert re.search(r"DOT\((s\d|acc)", (tmp_path / "net.c").read_text())


def two_activations(a, b, zeros, shapes=(None, None)):
    builder = Builder()
    factors = builder.input(a, "a", shapes[0]), builder.input(b, "b", shapes[1])
    return builder.model(builder.node("MatMulInteger", *factors, *zeros))


def exact_product(a, b, zeros):
    return (a.astype(np.int32) - zeros[0]) @ (b.astype(np.int32) - zeros[1])


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3"])
@pytest.mark.parametrize(
    ("left", "right", "zeros"),
    [
        ((2, 3, 7, 13), (2, 3, 13, 19), (np.uint8(255), np.int8(-128))),
        ((2, 5, 1), (1, 33), (np.int8(127), np.uint8(0))),
        ((1, 301), (3, 301, 17), (np.uint8(0), np.uint8(255))),
        ((9, 64), (64, 1), (np.int8(0), np.int8(0))),
    ],
)
def test_two_activations(cpu, left, right, zeros):
    a, b = steps(zeros[0].dtype, *left), steps(zeros[1].dtype, *right)
    module = plait.compile(two_activations(a, b, zeros), cpu=cpu)
    np.testing.assert_array_equal(module(a, b), exact_product(a, b, zeros), strict=True)


@pytest.mark.parametrize("cpu", ["native", "x86-64-v3"])
def test_two_activations_of_free_lengths(cpu):
    """A long run comes first, so that a short one would see what it left behind."""
    zeros = np.uint8(200), np.int8(-9)
    shapes = (2, "m", "k"), (2, "k", "n")
    model = two_activations(steps("uint8", 1), steps("int8", 1), zeros, shapes)
    module = plait.compile(model, cpu=cpu, bounds={"m": 9, "k": 37, "n": 35})
    for m, k, n in [(9, 37, 35), (9, 36, 35), (1, 35, 17), (5, 1, 1), (2, 7, 33), (3, 0, 4)]:
        a, b = steps("uint8", 2, m, k), steps("int8", 2, k, n)
        np.testing.assert_array_equal(module(a, b), exact_product(a, b, zeros), strict=True)


@functools.cache
def conversions():
    """Halves of each kind, and floats at and beside their ties. The lengths leave tails."""
    bits = np.r_[:0x420, 0x420:0x7BF0:7, 0x7BF0:0x7C04, 0x7E00]
    halves = np.r_[bits, bits + 0x8000, 1].astype(np.uint16).view(np.float16)
    finite = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((finite[:-1] + finite[1:]) / 2, np.float32(65520))[
        np.r_[:40, 40:0x7BFF:13, -1]
    ]
    near = [np.nextafter(ties, np.float32(towards)) for towards in (0, np.inf)]
    singles = np.concatenate([ties, -ties, *near, np.float32([np.nan, np.inf, -1e30, 1e-45, -0.0])])
    inputs = [halves, singles, halves[::5][:2100].reshape(-1, 21).copy()]

    def results(m, cast, h, s, rows):
        narrowed = cast(s, "float16")
        return [
            cast(h, "float32"),
            narrowed,
            cast(narrowed, "float32") * 3,
            rows * rows,
            cast(m.transpose(rows), "float32"),
            cast(cast(s, "float64") * (1 + 2**-40), "float16"),
        ]

    with np.errstate(all="ignore"):
        expected = results(np, np.ndarray.astype, *inputs)
    return emitted.graph_of(functools.partial(results, ops, ops.cast), *inputs), inputs, expected


def assert_conversions(results, expected):
    for actual, wanted in zip(results, expected, strict=True):
        actual = np.frombuffer(actual, wanted.dtype).reshape(wanted.shape)
        np.testing.assert_array_equal(actual, wanted)
        np.testing.assert_array_equal(*(np.signbit(x[wanted == 0]) for x in (actual, wanted)))


@pytest.mark.parametrize("compiler", emitted.COMPILERS)
@pytest.mark.parametrize(("cpu", "flags"), [("generic", []), ("native", ["-march=native"])])
def test_float16_conversions_in_c(tmp_path, compiler, cpu, flags):
    graph, inputs, expected = conversions()
    plait.emit(graph, tmp_path, cpu=cpu)
    program = emitted.Program(tmp_path, compiler, ["-O2", *flags])
    assert_conversions([x.tobytes() for x in program.run(inputs, expected)], expected)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are for x86")
@pytest.mark.parametrize("flag", ["-mf16c", "-mavx512f"])
def test_float16_builds_with_one_extension_alone(tmp_path, flag):
    plait.emit(conversions()[0], tmp_path, cpu="x86-64-v3")
    emitted.compile_strictly(tmp_path / "net.c", emitted.GCC, flag)


@pytest.mark.parametrize("cpu", CPUS)
def test_float16_conversions_on_a_board(tmp_path, cpu):
    require_tools(*TOOLS)
    graph, inputs, expected = conversions()
    plait.emit(graph, tmp_path, name="halves", cpu=cpu)
    firmware = Firmware(tmp_path, cpu, ["halves"])
    (run,) = firmware.run([("halves", [x.tobytes() for x in inputs])])
    assert_conversions(run.outputs, expected)
    assert firmware.warnings == ""
