"""Models on lavapipe, against their oracles. Each passes spirv-val and the validation layer."""

import re
import subprocess
import zlib

import numpy as np
import pytest

import plait
import runtime_models
import tflite_models
from models import golden_path
from onnx_models import Builder, floats, ints, run_onnxruntime
from runtime_models import conv
from tflite_builder import model_of, serialize
from vulkan_support import PREFIX, Stub, report_of, require_vulkan

LAYERS = ("conv", "depthwise", "dense", "average_pool", "max_pool")
# These round the real function, where TFLite approximates it in fixed point.
WITHIN_A_STEP = ("softmax", "logistic")


@pytest.fixture(scope="module", autouse=True)
def parts():
    require_vulkan()


def assert_close(actual, expected, steps=0, name=""):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, err_msg=name)
    else:
        np.testing.assert_allclose(actual.astype(int), expected, rtol=0, atol=steps, err_msg=name)


def check(case, folder, **options):
    stub = Stub(case.graph, folder / "stub", **options)
    frames = [case.inputs(seed) for seed in range(2)]
    expected = [case.expected(frame) for frame in frames]
    for actual, wanted in zip(stub.run(frames, expected[0]), expected, strict=True):
        for a, b in zip(actual, wanted, strict=True):
            assert_close(a, b)
    return stub


def on_cpu(report):
    return {op for kernel in report["kernels"] if kernel["device"] == "cpu" for op in kernel["ops"]}


@pytest.mark.parametrize("name", [*runtime_models.NETWORKS, "random-1", "random-2", "random-3"])
def test_network(name, tmp_path):
    check(runtime_models.case(name, tmp_path), tmp_path)
    report = report_of(runtime_models.onnx_model(name), tmp_path)
    assert report["offloaded_macs"] == report["macs"] > 0


def test_an_unsupported_operator_runs_between_two_graphs_as_an_llvm_object(tmp_path):
    stub = check(runtime_models.case("unsupported_middle", tmp_path), tmp_path, generator="llvm")
    assert stub.instructions() == [["CONV2D", "CLAMP"], ["CONV2D", "TRANSPOSE"]]
    assert "sin" in on_cpu(report_of(runtime_models.onnx_model("unsupported_middle"), tmp_path))


def test_what_tosa_cannot_say_stays_on_the_cpu_with_a_reason(tmp_path):
    b = Builder()
    x = conv(b, b.input(floats(1, 3, 9, 10)), 3, 130)
    x = conv(b, conv(b, x, 130, 130, groups=65), 130, 4)
    x = b.node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 2])
    x = conv(b, x, 4, 4, kernel=2, strides=[3, 4], pads=[0, 1, 0, 0])
    x = b.node("Resize", x, "", np.float32([1, 1, 3, 2]), mode="nearest")
    model = b.model(b.node("Exp", b.node("Reshape", x, ints(1, 2, 2, 2, 2, 3, 2))))
    case = runtime_models.Case(
        plait.load(model), lambda xs: list(run_onnxruntime(model, {"input0": xs[0]}).values())
    )
    check(case, tmp_path)
    reasons = "\n".join(miss["reason"] for miss in report_of(model, tmp_path)["near_misses"])
    for reason in ("65 groups", "dilated", "the number of axes is 7, and TOSA takes 6"):
        assert reason in reasons


def test_long_sums_are_accurate(tmp_path):
    """Added one after another, equal terms drift by over 1e-4. The ramps show a misplaced part."""

    def level(*shape):
        return np.full(shape, 100.1, np.float32)

    def ramp(*shape):
        return np.linspace(0, 1, np.prod(shape), dtype=np.float32).reshape(shape)

    b, inputs, cases = Builder(), [], []

    def given(x):
        inputs.append(x)
        return b.input(x)

    def add(node, expected):
        cases.append((node, expected))

    for fill in level, ramp:
        x, w = fill(2, 20001), fill(20001, 2) / np.float32(100.1)
        add(b.node("Gemm", given(x), w, np.float32([1e5, 0])), np.float64(x) @ w + [1e5, 0])
        image, filters = fill(1, 2 * 2500, 3, 3), fill(2, 2500, 3, 3) / np.float32(100.1)
        sums = (np.float64(image).reshape(filters.shape) * filters).sum(axis=(1, 2, 3))
        add(b.node("Conv", given(image), filters, group=2), sums.reshape(1, 2, 1, 1))
    x, y = ramp(2, 2, 4000), ramp(2, 4000, 3)
    add(b.node("MatMul", given(x), given(y)), np.float64(x) @ y)
    x = level(1, 20001)
    add(b.node("MatMul", given(x), given(np.ones_like(x.T))), np.float64(x).sum(1, keepdims=True))
    check_sums(b, inputs, cases, tmp_path / "layers")

    # These go to the device only in a model with no layer.
    b, inputs, cases = Builder(), [], []
    for x in level(1, 70001, 1), ramp(2, 700, 3):
        add(b.node("ReduceMean", given(x), axes=[1]), np.float64(x).mean(1, keepdims=True))
    x = np.float32([[0] + [-2.3] * 59999])
    add(b.node("Softmax", given(x), axis=1), np.exp(np.float64(x)) / np.exp(np.float64(x)).sum())
    check_sums(b, inputs, cases, tmp_path / "others")


def check_sums(b, inputs, cases, folder):
    model = b.model(*(node for node, _ in cases))
    stub = Stub(model, folder)
    (results,) = stub.run([inputs], [np.float32(expected) for _, expected in cases])
    for actual, (_, expected) in zip(results, cases, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4)
    assert not on_cpu(report_of(model, folder)) & {"conv2d", "matmul", "mean", "softmax"}


def test_a_sum_that_cannot_be_cut_stays_on_the_cpu(tmp_path):
    b = Builder()
    x = conv(b, b.input(floats(1, 1, 40, 40)), 1, 1)
    wide = b.node("MatMul", b.input(floats(1, 100_000)), floats(100_000, 1))
    model = b.model(b.node("AveragePool", x, kernel_shape=[40, 39]), wide)
    reasons = "\n".join(miss["reason"] for miss in report_of(model, tmp_path)["near_misses"])
    assert "its window has 1560 terms" in reasons
    assert "its 100000 terms has 66 parts" in reasons


def test_a_device_may_not_use_a_fast_convolution(tmp_path):
    b = Builder()
    plait.emit(b.model(conv(b, b.input(floats(1, 3, 8, 8)), 3, 4)), tmp_path, target="vulkan")
    command = [PREFIX / "bin/spirv-dis", tmp_path / "net_subgraph0.spv"]
    operands = re.search("CONV2D (.*)", subprocess.check_output(command, text=True))[1].split()
    assert operands[4] == "%true"  # local_bound


def test_huge_divisors_and_scales(tmp_path):
    b = Builder()
    x = np.float32([[3e38, -1e38, 1e20, 7, 1e-30, 1, 0, 5]])
    y = np.float32([[3e38, 2e38, -3e38, 1e16, 1e-35, 0, 3e38, np.inf]])
    rows = b.node("MatMul", b.input(x), np.eye(8, dtype=np.float32))
    small, weights = np.float32([[3e-30, 1e-30]]), np.float32([[1e30, 1], [-1e30, -1]])
    layers = [b.node("MatMul", b.input(small), weights) for _ in range(2)]
    model = b.model(
        b.node("Div", rows, b.input(y)),
        b.node("Div", rows, y),
        b.node("Mul", layers[0], np.float32([1e10, 1e30])),
        b.node("Div", layers[1], np.float32([0, 1e-30])),
    )
    with np.errstate(divide="ignore"):
        expected = [x / y, x / y, np.float32([[2e10, 2]]), np.float32([[np.inf, 2]])]
    (results,) = Stub(model, tmp_path).run([[x, small, small, y]], expected)
    for actual, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-6)
    assert on_cpu(report_of(model, tmp_path)) == set()


@pytest.mark.parametrize("are_layers", [True, False], ids=["layers", "others"])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_tflite_operators(dtype, are_layers, tmp_path):
    """The cases run side by side. Other work goes to the device only in a model with no layer."""
    names = [
        name
        for name in tflite_models.NAMES
        if name.endswith(f"-{dtype}") and name.startswith(LAYERS) == are_layers
    ]
    operators = [
        tflite_models._BUILDERS[name](np.random.default_rng([zlib.crc32(name.encode()), 0]))
        for name in names
    ]
    model = model_of(*operators)
    graph = model.subgraphs[0]
    graph.outputs = [operator.outputs[0] for operator in graph.operators]
    path = tmp_path / "all.tflite"
    path.write_bytes(serialize(model))

    cases = [tflite_models.case(name) for name in names]
    frame = [x for case in cases for x in case.inputs]
    stub = Stub(path, tmp_path / "stub")
    (results,) = stub.run([frame], [case.expected for case in cases])
    for name, case, actual in zip(names, cases, results, strict=True):
        assert_close(actual, case.expected, int(name.startswith(WITHIN_A_STEP)), name)
    offloaded = {operator for module in stub.instructions() for operator in module}
    if are_layers:
        assert on_cpu(report_of(path, tmp_path)) == set()
    elif dtype == "float32":
        assert offloaded >= {"ADD", "SUB", "MUL", "REDUCE_SUM", "EXP", "SIGMOID", "PAD", "CONCAT"}
    else:
        assert offloaded >= {"ADD", "SUB", "MUL", "REDUCE_SUM", "GATHER", "TABLE", "PAD", "CONCAT"}


def test_resnet8_is_within_a_step_of_tflite_micro(published_model, tmp_path):
    path = published_model("resnet8.tflite")
    with np.load(golden_path("resnet8")) as golden:
        inputs, outputs = golden["inputs"], golden["outputs"]
    results = Stub(path, tmp_path).run([[x] for x in inputs], [outputs[0]])
    assert_close(np.concatenate(results), outputs, steps=1)
    assert on_cpu(report_of(path, tmp_path)) == set()


def mobilenet_v2():
    """As torchvision exports it. The seeded weights keep activations near 1 at every depth."""
    b = Builder()

    def block(x, channels, filters, kernel, stride=1, groups=1, is_linear=False):
        random = np.random.default_rng(len(b.graph.node))
        shape = (filters, channels // groups, kernel, kernel)
        weights = np.float32(random.normal(0, np.prod(shape[1:]) ** -0.5, shape))
        window = {"strides": [stride] * 2, "pads": [kernel // 2] * 4, "group": groups}
        ranges = [(0.8, 1.4), (0, 0.5), (-0.2, 0.2), (0.8, 1.2)]
        statistics = [np.float32(random.uniform(*bounds, filters)) for bounds in ranges]
        x = b.node("BatchNormalization", b.node("Conv", x, weights, **window), *statistics)
        return x if is_linear else b.node("Clip", x, np.float32(0), np.float32(6))

    x, channels = block(b.input(floats(1, 3, 224, 224)), 3, 32, 3, stride=2), 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for filters, repeats, first_stride in stages:
        for stride in [first_stride] + [1] * (repeats - 1):
            wide = channels if filters == 16 else 6 * channels
            y = x if wide == channels else block(x, channels, wide, 1)
            y = block(block(y, wide, wide, 3, stride, wide), wide, filters, 1, is_linear=True)
            x, channels = b.node("Add", x, y) if channels == filters else y, filters
    x = b.node("Flatten", b.node("GlobalAveragePool", block(x, channels, 1280, 1)))
    return b.model(runtime_models.dense(b, x, 1280, 1000))


def test_mobilenet_v2(tmp_path):
    model = mobilenet_v2()
    images = [floats(1, 3, 224, 224), np.ones((1, 3, 224, 224), np.float32)]
    expected = [list(run_onnxruntime(model, {"input0": x}).values()) for x in images]
    results = Stub(model, tmp_path).run([[x] for x in images], expected[0])
    np.testing.assert_allclose(results, expected, rtol=0, atol=1e-3)
    # The network must not have forgotten its input.
    assert np.abs(np.subtract(*expected)).max() > 0.1

    report = report_of(model, tmp_path)
    assert report["macs"] == 300_774_272  # As in torchvision's export.
    assert report["offloaded_macs"] >= 0.95 * report["macs"]


def test_the_embedded_module_is_the_one_that_was_validated(tmp_path):
    plait.emit(runtime_models.onnx_model("pools"), tmp_path, target="vulkan")
    source = (tmp_path / "net_vulkan_modules.c").read_text()
    words = [int(word, 16) for word in re.findall(r"0x\w+", source)]
    assert words == np.fromfile(tmp_path / "net_subgraph0.spv", "<u4").tolist()
