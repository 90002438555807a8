"""Files from ONNX Runtime's quantizer in emitted C: in integers, and alike on every chip."""

import functools
import re
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import emitted
import plait
from board import TOOLS, Firmware
from conftest import require_tools
from cortex_m import CPUS
from onnx_models import Builder, floats, ints, reals, run_onnxruntime, steps
from plait import te
from plait.accelerator import Accelerator, Primitive
from test_shipped_accelerators import library, share  # noqa: F401  # The first is a fixture.

f32 = np.float32
IMAGE = (1, 8, 7, 6)
SAME = {"pads": [1] * 4}
FORMS = {
    "int8": {"per_channel": True},
    "uint8": {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QUInt8},
    "int16": {"activation_type": QuantType.QInt16, "per_channel": True},
    "uint16": {"activation_type": QuantType.QUInt16, "per_channel": True, "reduce_range": True},
    "float_bias": {"activation_type": QuantType.QUInt8, "extra_options": {"QuantizeBias": False}},
    # Without VNNI, ONNX Runtime saturates the products of a uint8 and a whole int8.
    "operators": {
        "quant_format": QuantFormat.QOperator,
        "activation_type": QuantType.QUInt8,
        "reduce_range": True,
    },
}
FLOAT_ROUTINE = r"<(__aeabi_(?:[fd]|u?[il]2[fd])\w*|__\w+[sd]f\d?|(?:exp|tanh|rint|nearbyint)f?)>:"
# Helium moves integer lanes with vmov.f32.
FLOAT_INSTRUCTION = r"\tv(?!mov)\w+(?:\.[su]\d+)?\.f(?:16|32|64)\b.*"


def conv(b, x, filters=(8, 8, 3, 3), gains=1, bias=1, **attributes):
    weights = floats(*filters) * f32(np.prod(filters[1:]) ** -0.5)
    return b.node("Conv", x, (weights.T * f32(gains)).T, floats(filters[0]) * bias, **attributes)


def flat(b, x, *shape):
    return b.node("Reshape", x, ints(*shape))


DEAD = [1, 0, 1e-9, 1e-4, 1e-20, 1, 1, 1]
# Each is one operator on the images x and y, after any views.
LAYERS = {
    "conv": lambda b, x, _: conv(b, x, (5, 8, 3, 3), strides=[2, 1], pads=[0, 2, 1, 0]),
    "grouped": lambda b, x, _: conv(b, x, (6, 4, 3, 3), group=2, dilations=[2, 1], **SAME),
    "depthwise": lambda b, x, _: conv(b, x, (8, 1, 3, 3), DEAD, group=8, **SAME),
    "dead": lambda b, x, _: conv(b, x, (8, 8, 1, 1), DEAD),
    "huge": lambda b, x, _: conv(b, x, (4, 8, 1, 1), 1e12, 1e12),
    "tiny": lambda b, x, _: conv(b, x, (4, 8, 1, 1), 1e-12, 1e-12),
    "biased": lambda b, x, _: conv(b, x, (4, 8, 1, 1), bias=1e4),
    "conv1d": lambda b, x, _: conv(b, flat(b, x, 1, 8, 42), (3, 8, 5), pads=[4, 0]),
    "gemm": lambda b, x, _: b.node("Gemm", flat(b, x, 16, 21), floats(5, 21), floats(5), transB=1),
    "matmul": lambda b, x, y: b.node("MatMul", flat(b, x, 2, 8, 21), flat(b, y, 2, 21, 8)),
    "add": lambda b, x, y: b.node("Add", x, y),
    "mul": lambda b, x, y: b.node("Mul", x, y),
    "concat": lambda b, x, y: b.node("Concat", x, y, axis=1),
    "average_pool": lambda b, x, _: b.node("AveragePool", x, kernel_shape=[3, 3], **SAME),
    "leaky_relu": lambda b, x, _: b.node("LeakyRelu", x, alpha=0.1),
}
# These have no QOperator form.
OF_QDQ = {
    "transposed": lambda b, x, _: b.node("ConvTranspose", x, floats(8, 3, 3, 3), strides=[2, 2]),
    "max": lambda b, x, y: b.node("Max", x, y),
    "sub": lambda b, x, y: b.node("Sub", x, y),
    "pad": lambda b, x, _: b.node("Pad", x, ints(0, 1, 1, 2, 0, 0, 2, 1), f32(1.5)),
    "nearest": lambda b, x, _: b.node("Resize", x, "", reals(1, 1, 2, 2)),
    "bilinear": lambda b, x, _: b.node("Resize", x, "", reals(1, 1, 2, 2), mode="linear"),
    "max_pool": lambda b, x, _: b.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], **SAME),
    "global_pool": lambda b, x, _: b.node("GlobalAveragePool", x),
    "prelu": lambda b, x, _: b.node("PRelu", x, floats(8, 1, 1)),
}
# These keep their floats with 16 bits.
OF_BYTES = {
    "sigmoid": lambda b, x, _: b.node("Sigmoid", x),
    "tanh": lambda b, x, _: b.node("Tanh", x),
    "hard_swish": lambda b, x, _: b.node("HardSwish", x),
}
ALONE = {
    "softmax": lambda b, x, _: b.node("Softmax", x, axis=1),
    "upsampling": lambda b, x, _: b.node("ConvTranspose", x, floats(8, 4, 2, 2), strides=[2, 2]),
}
OPERATORS = LAYERS | OF_QDQ | OF_BYTES | ALONE


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.left = [feeds]

    def get_next(self):
        return self.left.pop() if self.left else None


def quantized(functions, form, shape=None):
    """A model with an output for each function, and the inputs that it was calibrated on."""
    builder = Builder(21)
    x = builder.input(floats(*IMAGE) + f32(0.4), "x", shape)
    y = builder.input(floats(*IMAGE, seed=1) * f32(2), "y", shape)
    model = builder.model(*(function(builder, x, y) for function in functions))
    if not any(y in node.input for node in model.graph.node):
        del model.graph.input[1], builder.feeds[y]
    for output in model.graph.output:
        output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    options = {"op_types_to_quantize": [node.op_type for node in model.graph.node], **FORMS[form]}
    options["extra_options"] = {
        "ForceQuantizeNoInputCheck": True,
        **options.get("extra_options", {}),
    }
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "quantized.onnx")
        onnx.save(onnx.shape_inference.infer_shapes(model), source)
        quantization.quantize_static(source, result, Calibration(builder.feeds), **options)
        return onnx.load(result), builder.feeds


@functools.cache
def side_by_side(form):
    functions = LAYERS | (OF_QDQ if form != "operators" else {})
    functions |= OF_BYTES if form in ("int8", "uint8") else {}
    return quantized(functions.values(), form)


class Generic:
    """The portable C. It is not optimized, which would take most of these tests' time."""

    def __init__(self, model, **options):
        self._folder = tempfile.TemporaryDirectory()
        plait.emit(model, self._folder.name, **options)
        self._program = emitted.Program(Path(self._folder.name), flags=["-O0"])

    def run(self, feeds, like=None, **sizes):
        """Without `like`, each output is bytes."""
        like = like or self._program.room_for_outputs()
        return self._program.run_at(sizes, list(feeds.values()), like)


def assert_within_a_step(module, model, feeds, **sizes):
    """A little beyond the calibrated range, so that some results saturate."""
    feeds = {name: x * f32(1.2) for name, x in feeds.items()}
    results = run_onnxruntime(model, feeds)
    actuals = module.run(feeds, list(results.values()), **sizes)
    constants = {x.name: onnx.numpy_helper.to_array(x) for x in model.graph.initializer}
    makers = {node.output[0]: node for node in model.graph.node}
    for (name, expected), actual in zip(results.items(), actuals, strict=True):
        moved = np.rint(np.abs(actual - expected) / constants[makers[name].input[1]])
        assert moved.max() <= 1, name
        assert moved.mean() <= 0.25, name


def random_feeds(graph, seed=0):
    return {x.name: steps(x.dtype, *x.shape, seed=seed + i) for i, x in enumerate(graph.inputs)}


def assert_same_bytes(module, host, feeds):
    for (name, actual), expected in zip(module.run(feeds).items(), host.run(feeds), strict=True):
        assert actual.tobytes() == expected.tobytes(), name


def floats_in(folder):
    listing = emitted.execute("arm-none-eabi-objdump", "-d", folder / "firmware.elf")
    return re.findall(FLOAT_ROUTINE, listing) + re.findall(FLOAT_INSTRUCTION, listing)


def assert_alike_in_integers(graphs, folder, cpu):
    require_tools(*TOOLS)
    cases, expected = [], []
    for name, (graph, host) in graphs.items():
        feeds = random_feeds(graph)
        cases.append((name, [x.tobytes() for x in feeds.values()]))
        expected.append([y.tobytes() for y in host.run(feeds)])
        plait.emit(graph, folder, name=name, cpu=cpu, io_in_arena=True)
    firmware = Firmware(folder, cpu, list(graphs))
    runs = firmware.run(cases)
    assert [run.outputs for run in runs] == expected
    assert firmware.warnings == ""
    assert floats_in(folder) == []


def in_integers(model, outputs=None):
    graph = plait.load(model, integer_io=True, outputs=outputs)
    return graph, Generic(graph)


@pytest.mark.parametrize("form", FORMS)
def test_each_operator_is_within_a_step(form):
    model, feeds = side_by_side(form)
    assert_within_a_step(Generic(model), model, feeds)


def test_free_dimensions():
    names = ["conv", "depthwise", "add", "average_pool", "global_pool", "max_pool", "softmax"]
    model, feeds = quantized(map(OPERATORS.get, names), "uint8", (1, 8, "rows", 6))
    module = Generic(model, bounds={"rows": 7})
    for rows in (7, 4):
        cut = {name: x[:, :, :rows] for name, x in feeds.items()}
        assert_within_a_step(module, model, cut, rows=rows)


@functools.cache
def halves_in_integers(form):
    """The harness takes 16 ports."""
    model, _ = side_by_side(form)
    names = [output.name for output in model.graph.output]
    return {f"half{i}": in_integers(model, names[i::2]) for i in range(2)}


@pytest.mark.parametrize("cpu", CPUS)
@pytest.mark.parametrize("form", ["uint8", "int16"])
def test_boards_give_the_hosts_bytes_without_floats(tmp_path, form, cpu):
    assert_alike_in_integers(halves_in_integers(form), tmp_path, cpu)


@pytest.mark.parametrize("name", ALONE)
def test_an_operator_alone_needs_no_floats(tmp_path, name):
    model, feeds = quantized([ALONE[name]], "int8")
    assert_within_a_step(Generic(model), model, feeds)
    assert_alike_in_integers({name: in_integers(model)}, tmp_path, "cortex-m4")


@pytest.fixture(scope="module", params=["int8", "uint8"])
def dscnn(request, published_model):
    return in_integers(published_model(f"../cases/dscnn_{request.param}.onnx"))


@pytest.mark.parametrize("cpu", CPUS)
def test_dscnn_links_without_floats(dscnn, tmp_path, cpu):
    assert_alike_in_integers({"dscnn": dscnn}, tmp_path, cpu)


@pytest.mark.parametrize("accelerator", ["cmsis-nn", "gemmini"])
def test_dscnn_on_an_accelerator(dscnn, accelerator):
    graph, host = dscnn
    module = plait.compile(graph, accelerator=accelerator)
    assert share(module) >= 0.99 if accelerator == "cmsis-nn" else share(module) > 0
    for seed in range(3):
        assert_same_bytes(module, host, random_feeds(graph, seed))


@pytest.mark.parametrize("form", ["int8", "float_bias", "operators"])
def test_cmsis_nn_gives_the_bytes_of_plain_c(form):
    names = ["conv", "grouped", "depthwise", "dead", "biased", "conv1d", "gemm"]
    model, feeds = quantized(map(OPERATORS.get, names), form)
    module = plait.compile(model, accelerator="cmsis-nn")
    assert share(module) >= 0.5
    assert_same_bytes(module, Generic(model), feeds)


def unsigned_accelerator():
    p = Primitive("product")
    rows, columns, depth = p.sizes("M N K")
    a, b = p.operand("a", (rows, depth), "uint8"), p.operand("b", (depth, columns), "int8")
    zero, k = p.scalar("zero", "uint8").astype("int32"), p.reduce_axis(depth, "k")

    def element(i, j):
        return te.sum((a[i, k].astype("int32") - zero) * b[k, j].astype("int32"), axis=k)

    p.result("c", (rows, columns), element)
    p.call("""
        for (int i = 0; i < $M * $N; ++i) {
          $c[i] = 0;
          for (int k = 0; k < $K; ++k) $c[i] += ($a[i / $N * $K + k] - $zero) * $b[k * $N + i % $N];
        }
    """)
    return Accelerator("unsigned_products", [p])


@pytest.mark.parametrize("form", ["float_bias", "operators"])
def test_a_description_with_unsigned_operands(form):
    model, feeds = quantized([LAYERS["gemm"]], form)
    module = plait.compile(model, accelerator=unsigned_accelerator())
    assert share(module) == 1
    assert_same_bytes(module, Generic(model), feeds)
