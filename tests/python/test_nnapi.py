"""The NNAPI stub, under the sanitizers, against the strict stand-in in standins/nnapi."""

import re
import shutil
from collections import Counter
from functools import partial

import numpy as np
import pytest

import plait
import runtime_models
import tflite_models
from emitted import GCC, STRICT, execute
from models import golden_path
from onnx_models import Builder, floats, run_onnxruntime
from plait import ops
from plait._cli import main
from stubs import HARNESS, STANDINS, Stub, compiled
from tflite_builder import model_of, run_litert, serialize

STANDIN = STANDINS / "nnapi"
LIBANDROID = STANDIN / "shared_memory.c"
LIBNEURALNETWORKS = sorted(set(STANDIN.glob("*.c")) - {LIBANDROID, STANDIN / "misuse.c"})


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The folder of libneuralnetworks.so."""
    folder = tmp_path_factory.mktemp("library")
    objects = [compiled(source, "-O1", f"-I{STANDIN}") for source in LIBNEURALNETWORKS]
    execute("cc", "-shared", *objects, "-lm", "-o", folder / "libneuralnetworks.so")
    return folder


@pytest.fixture
def build(library, tmp_path):
    def build(graph, options=None, name="out", sources=(), **emit_options):
        """`options` is the C that initializes a net_options."""
        folder = tmp_path / name
        plait.emit(graph, folder, target="nnapi", **emit_options)
        sources = [LIBANDROID, *sources]
        if options:
            sources.append(folder / "options.c")
            sources[-1].write_text(
                '#include "net_nnapi.h"\n'
                f"static const net_options options = {{{options}}};\n"
                "const net_options* harness_options(void) { return &options; }\n"
            )
        stub = Stub(folder, graph, sources, [STANDIN])
        stub.environment["LD_LIBRARY_PATH"] = str(library)
        return stub

    return build


@pytest.fixture
def case(tmp_path):
    return lambda name: runtime_models.case(name, tmp_path)


def operations(stub):
    return Counter(re.findall(r'"([A-Z0-9_]+)"', (stub.folder / "net_nnapi_tables.c").read_text()))


def on_devices(*names):
    quoted = ", ".join(f'"{name}"' for name in names)
    return f".devices = (const char* const[]){{{quoted}}}, .device_count = {len(names)}"


def assert_close(actual, expected, tolerance=0, where=""):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), where
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, err_msg=where)
    else:
        assert np.abs(actual.astype(int) - expected).max() <= tolerance, where


def assert_runs(stub, case, frames=2, mode="own"):
    inputs = [case.inputs(seed) for seed in range(frames)]
    result = stub.run(inputs, mode)
    assert (result.allocations, result.copied) == (0, 0)
    for frame, outputs in zip(inputs, result.outputs, strict=True):
        for actual, expected in zip(outputs, case.expected(frame), strict=True):
            assert_close(actual, expected)


def onnx_case(builder, *outputs):
    model = builder.model(*outputs)

    def expected(inputs):
        return list(run_onnxruntime(model, dict(zip(builder.feeds, inputs, strict=True))).values())

    return runtime_models.Case(plait.load(model), expected)


@pytest.mark.parametrize("name", [*runtime_models.NETWORKS, "random-0", "random-1"])
def test_networks(build, case, name):
    network = case(name)
    assert_runs(build(network.graph), network)


def test_the_cpus_share_may_come_from_llvm(build, case):
    network = case("crossings")
    stub = build(network.graph, generator="llvm")
    assert list(stub.folder.glob("net*.o"))
    assert_runs(stub, network, mode="mine")


LAYERS = ("conv", "depthwise", "dense", "average_pool", "max_pool")
ARITHMETIC = ("add", "sub", "mul", "mean", "softmax", "logistic", "pad", "concatenation-")


@pytest.mark.parametrize(
    ("kinds", "expected"),
    [
        (LAYERS, "CONV_2D DEPTHWISE_CONV_2D GROUPED_CONV_2D FULLY_CONNECTED MAX_POOL_2D RELU1"),
        (ARITHMETIC, "ADD SUB MUL MEAN QUANTIZE DEPTHWISE_CONV_2D SOFTMAX LOGISTIC PAD"),
    ],
    ids=["layers", "arithmetic"],
)
def test_tflite_operators(build, tmp_path, kinds, expected):
    """Side by side in one model. Without layers, so that the device takes arithmetic alone."""
    random = np.random.default_rng(0)
    names = [name for name in tflite_models.NAMES if name.startswith(kinds)]
    operators = [tflite_models._BUILDERS[name](random) for name in names]
    model = model_of(*operators)
    model.subgraphs[0].outputs = [row.outputs[0] for row in model.subgraphs[0].operators]
    (tmp_path / "all.tflite").write_bytes(serialize(model))
    inputs = [
        [
            tflite_models.random_values(random, x.dtype, x.shape)
            for x in row.inputs
            if x.data is None
        ]
        for row in operators
    ]

    stub = build(plait.load(tmp_path / "all.tflite"))
    assert set(operations(stub)) >= set(expected.split())
    assert operations(stub).total() >= len(names)
    (outputs,) = stub.run([[x for arrays in inputs for x in arrays]]).outputs
    for name, operator, arrays, actual in zip(names, operators, inputs, outputs, strict=True):
        # TFLite has fixed-point approximations of these, which NNAPI need not share.
        tolerance = 1 if name.startswith(("mean", "softmax", "logistic")) else 0
        if operator.code == "SUB":  # NNAPI has LiteRT's multipliers, and not TFLite Micro's.
            (wanted,) = run_litert(serialize(model_of(operator)), arrays)
        else:
            wanted = tflite_models.expected_for(operator, arrays)
        assert_close(actual, wanted, tolerance, name)


def test_upsampling_by_a_factor_whose_reciprocal_rounds_down(build):
    assert np.float32(41) * (np.float32(1) / np.float32(41)) < 1
    b = Builder()
    x = runtime_models.conv(b, b.input(floats(1, 2, 3, 2)), 2, 2)
    network = onnx_case(b, b.node("Resize", x, "", np.float32([1, 1, 41, 3]), mode="nearest"))
    stub = build(network.graph)
    assert operations(stub)["RESIZE_NEAREST_NEIGHBOR"] == 1
    assert_runs(stub, network)


def test_a_clamp_uses_the_nearest_activation_and_adds_what_is_left(build):
    b = Builder()
    x = b.node("Mul", runtime_models.image(b), np.float32(4))
    bounds = [(0, 6), (-1, 1), (0, 3), (-1, 0.5), (2, 6), (-2, 7)]
    clipped = (b.node("Clip", runtime_models.conv(b, x, 3, 2), *np.float32(two)) for two in bounds)
    network = onnx_case(b, *clipped)
    stub = build(network.graph)
    counts = operations(stub)
    assert (counts["CONV_2D"], counts["MAXIMUM"], counts["MINIMUM"]) == (6, 2, 3)
    assert_runs(stub, network)


@pytest.mark.parametrize(("dtype", "low", "high"), [("int8", -40, 13), ("uint8", 90, 140)])
def test_a_quantized_clamp_that_is_no_activation(build, case, dtype, low, high):
    conv = case(f"conv-{dtype}")
    (y,) = conv.graph.outputs.values()
    stub = build(plait.Graph(conv.graph.inputs, [ops.minimum(ops.maximum(y, low), high)]))
    assert list(operations(stub)) == ["CONV_2D", "MAXIMUM", "MINIMUM"]
    (unclamped,) = conv.expected(conv.inputs())
    assert unclamped.min() < low < high < unclamped.max()
    assert_close(stub.run([conv.inputs()]).outputs[0][0], unclamped.clip(low, high))


def test_what_nnapi_refuses_runs_on_the_cpu(build, tmp_path, capsys):
    b = Builder()
    x = runtime_models.conv(b, runtime_models.image(b), 3, 4)
    conv = partial(runtime_models.conv, b, x, 4, 4)
    five_axes = b.node("Reshape", x, np.int64([1, 2, 2, 9, 10]))
    outputs = [
        conv(kernel=1, pads=[1, 0, 0, 0]),
        conv(groups=2, dilations=[1, 2]),
        b.node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 1]),
        b.node("Tanh", five_axes),
    ]
    network = onnx_case(b, *outputs)
    stub = build(network.graph)
    assert set(operations(stub)) <= {"CONV_2D", "TRANSPOSE"}
    assert_runs(stub, network)

    path = tmp_path / "model.onnx"
    path.write_bytes(b.model(*outputs).SerializeToString())
    assert main(["explain", str(path), "--target", "nnapi", "--json"]) == 0
    report = capsys.readouterr().out
    for reason in (
        "it pads by 1, and NNAPI takes less than the window's 1",
        "it has groups and a dilation",
        "NNAPI's pools have none",
        "it has 5 axes, and NNAPI takes 4",
    ):
        assert reason in report


@pytest.mark.parametrize("name", ["kws", "vww", "resnet8", "ad"])
def test_mlperf_tiny_is_within_one_step(build, published_model, name):
    stub = build(plait.load(published_model(f"{name}.tflite")))
    assert (stub.folder / "net_ports.h").read_text().count("_ON_DEVICE 1") == 2
    golden = np.load(golden_path(name))
    outputs = np.stack([y for (y,) in stub.run([[x] for x in golden["inputs"]]).outputs])
    assert_close(outputs, golden["outputs"], tolerance=1)


def test_uint8_mobilenet_is_within_one_step(build, published_model):
    path = published_model("mobilenet_v1_uint8.tflite")
    blocks = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype=np.uint8)
    image = blocks.repeat(16, 1).repeat(16, 2)
    (expected,) = run_litert(path.read_bytes(), [image])
    assert len(np.unique(expected)) > 3
    stub = build(plait.load(path))
    assert operations(stub)["DEPTHWISE_CONV_2D"] == 13
    assert_close(stub.run([[image]]).outputs[0][0], expected, tolerance=1)


def logged(stub):
    """The stand-in's lines for one frame."""
    log = stub.folder / "log"
    log.unlink(missing_ok=True)
    stub.environment["NNAPI_STANDIN_LOG"] = str(log)
    stub.run([[np.zeros(x.shape, x.dtype) for x in stub.graph.inputs]])
    return log.read_text().splitlines()


def test_100_frames_allocate_and_copy_nothing(build, case):
    network = case("crossings")
    stub = build(network.graph)
    assert_runs(stub, network, frames=100, mode="halves")
    compiling = "compile preference=1 relaxed=0 devices= cache="
    assert logged(stub) == [compiling, compiling, "compute", "compute"]


def test_a_model_without_weights_has_no_file(build, case):
    network = case("max_pool-int8")
    stub = build(network.graph)
    assert not (stub.folder / "net.weights").exists()
    assert_runs(stub, network)


EVERY_OPTION = (
    f"{on_devices('nnapi-reference', 'standin-npu')}, .preference = NET_PREFER_LOW_POWER, "
    '.allows_float16 = 1, .uses_bursts = 1, .cache_directory = "cache"'
)


def test_options_reach_nnapi(build, case):
    network = case("unsupported_middle")
    stub = build(network.graph, EVERY_OPTION)
    assert_runs(stub, network, frames=100)
    start = "compile preference=0 relaxed=1 devices=nnapi-reference,standin-npu cache=cache"
    assert [line.split("/")[0] for line in logged(stub)] == [start] * 2 + ["burstCompute"] * 2


def test_a_late_driver_is_left_alone_until_it_has_finished(build, case):
    stub = build(case("conv-int8").graph, ".timeout_ms = 800")
    late = "the device did not finish within 800 ms"
    assert stub.run_twice() == ["ran", "ran", "released"]
    assert stub.run_twice(NNAPI_STANDIN_MS=1200) == [late, late, "released"]
    # It ends once the handle has been destroyed.
    assert stub.run_twice(NNAPI_STANDIN_MS=3000) == [late, late, "kept"]


def test_a_single_device_is_told_the_timeout(build, case):
    assert "timeout 60 s" in logged(build(case("conv-int8").graph, on_devices("standin-npu")))


FORKS = """
#include <sys/wait.h>
#include <unistd.h>
#include "net.h"
int harness_start(net_handle* handle, net_error* error) {
  if (fork() == 0) {
    alarm(60);
    const int failed = net_run(handle, error);
    net_destroy(handle);
    _exit(failed);
  }
  int status = 1;
  wait(&status);
  return status != 0 || net_start(handle, error);
}
"""


def test_a_forked_child_runs_the_model_too(build, case, tmp_path):
    network = case("conv-int8")
    (tmp_path / "forks.c").write_text(FORKS)
    assert_runs(build(network.graph, sources=[tmp_path / "forks.c"]), network, mode="halves")


def test_a_cache_token_changes_with_whatever_is_compiled(build, case):
    def tokens(graph, options=""):
        lines = logged(build(graph, f'.cache_directory = "cache", {options}'))
        return [line.split("/")[1] for line in lines if "/" in line]

    def conv(gain, pads):
        b = Builder()
        weights = floats(2, 3, 2, 2) * np.float32(gain)
        return plait.load(b.model(b.node("Conv", runtime_models.image(b), weights, pads=pads)))

    first = tokens(conv(1, [1, 0, 0, 0]))
    others = [
        *tokens(conv(1, [1, 0, 0, 0]), ".allows_float16 = 1"),
        *tokens(conv(2, [1, 0, 0, 0])),
        *tokens(conv(1, [0, 0, 1, 0])),
        *tokens(case("unsupported_middle").graph),
    ]
    assert len({*first, *others}) == 6


def test_each_call_failing_gives_an_error_and_no_leak(build, case):
    failed = build(case("unsupported_middle").graph).fail_each_call()
    failed |= build(case("conv-int8").graph, EVERY_OPTION, "options").fail_each_call()
    failed |= build(case("conv-int8").graph, on_devices("standin-npu"), "one").fail_each_call()
    header = (STANDINS.parents[2] / "runtime/stubs/nnapi/stub_nnapi_library.h").read_text()
    fallible = {f"ANeuralNetworks{name}" for name in re.findall(r"X\(int, (\w+)", header)}
    assert failed == {*fallible, "ASharedMemory_create"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (on_devices("gpu"), 'no device "gpu", expected one of: standin-npu, nnapi-reference'),
        (on_devices("standin-npu"), "no chosen device supports CONV_2D, operation 0 of subgraph 0"),
        (on_devices("standin-npu", "standin-npu"), 'the device "standin-npu" is chosen twice'),
        (".device_count = 1", "received a device_count of 1, expected 0, since devices is null"),
        (".preference = (net_preference)3", "received a preference of 3, expected 0 to 2"),
    ],
)
def test_bad_options(build, case, options, message):
    assert message in build(case("conv-float32").graph, options).creation_error()


def test_bad_weights_and_frames(build, case, tmp_path):
    stub = build(case("conv-float32").graph)
    assert "received 841 bytes, expected 840" in stub.misuse_errors()[0]
    path = stub.folder / "net.weights"
    whole = path.read_bytes()
    path.write_bytes(whole[:-64])
    assert f"is cut: it has {len(whole) - 64} bytes, expected {len(whole)}" in stub.creation_error()
    plait.emit(case("conv_fused_relu1-float32").graph, tmp_path / "other", target="nnapi")
    shutil.copy(tmp_path / "other/net.weights", path)
    assert path.stat().st_size == len(whole)
    assert "does not match this code" in stub.creation_error()


def test_a_missing_or_old_library(build, case, tmp_path):
    stub = build(case("attention").graph)
    stub.environment["NNAPI_STANDIN_LEVEL"] = "31"
    assert stub.creation_error() == "NNAPI is too old: its feature level is 5, expected 6 or more"

    def error_with(source):
        path = tmp_path / "libneuralnetworks.so"
        execute("cc", "-shared", "-fPIC", "-xc", "-", "-o", path, input=source)
        return stub.creation_error()

    stub.environment["LD_LIBRARY_PATH"] = str(tmp_path)
    assert stub.creation_error().startswith("cannot load NNAPI: libneuralnetworks.so")
    assert "its feature level is under 5 (Android 12)" in error_with("int nothing;")
    newest = "long long ANeuralNetworks_getRuntimeFeatureLevel(void) { return 1000008; }"
    assert error_with(newest).startswith("libneuralnetworks.so has no ANeuralNetworks")


def test_feature_level_5_is_enough_without_a_product_of_matrices(build, case):
    network = case("conv-float32")
    stub = build(network.graph)
    stub.environment["NNAPI_STANDIN_LEVEL"] = "31"
    assert_runs(stub, network)


def test_cmake_builds_two_models_into_one_program(case, tmp_path):
    """With GCC and without warnings. The harness has clang."""
    for name, network in (("net", "unsupported_middle"), ("other", "conv-int8")):
        plait.emit(case(network).graph, tmp_path / name, target="nnapi", name=name)
    (tmp_path / "other.c").write_text(
        '#include "other_nnapi.h"\nint (*volatile used)(other_handle*, other_error*) = other_run;\n'
    )
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(app LANGUAGES C)
        add_subdirectory(net)
        add_subdirectory(other)
        add_executable(app {HARNESS} other.c)
        set_target_properties(app PROPERTIES ENABLE_EXPORTS ON)
        target_include_directories(app PRIVATE {STANDINS})
        target_link_libraries(app net_model other_model)
        target_link_options(app PRIVATE -fsanitize=address)
    """)
    lib = tmp_path / "lib"
    lib.mkdir()
    link = partial(execute, GCC, "-shared", "-fPIC", f"-I{STANDIN}", "-o")
    link(lib / "libandroid.so", LIBANDROID)
    link(lib / "libneuralnetworks.so", *LIBNEURALNETWORKS, "-lm")
    execute(
        *("cmake", "-GNinja", "-S", tmp_path, "-B", tmp_path / "build"),
        *(f"-DCMAKE_C_COMPILER={GCC}", f"-DCMAKE_C_FLAGS={' '.join(STRICT)}"),
        *(f"-DCMAKE_INCLUDE_PATH={STANDIN}", f"-DCMAKE_LIBRARY_PATH={lib}"),
    )
    execute("cmake", "--build", tmp_path / "build")
    environment = {"LD_LIBRARY_PATH": str(lib)}
    assert execute(tmp_path / "build/app", "create", tmp_path / "net", env=environment) == ""
