"""The HailoRT stub, on a stand-in. Layouts are also checked against HailoRT's own frames."""

import json
import math

import numpy as np
import onnx
import pytest

import plait
import runtime_models
from emitted import SANITIZERS, WARNINGS, execute
from hailo_stubs import SOURCES, STANDIN, HailoStub, emit, run_compile_script
from onnx_models import Builder, floats, ints, run_onnxruntime
from plait._cli import main
from runtime_models import conv, dense, image
from stubs import STANDINS, Stub, compiled

FRAMES = 100
BATCH = 11  # More than the device queues at once.
SHAPE = (BATCH, 3, 4, 6)
FIRST, SECOND = "0000:01:00.0", "0000:02:00.0"


def oracle(model, *inputs):
    names = [x.name for x in model.graph.input]
    return list(run_onnxruntime(model, dict(zip(names, inputs, strict=True))).values())


def rounded(x, stream):
    steps = np.rint(np.clip(x, stream.low, stream.high) / stream.scale + stream.zero_point)
    return ((np.clip(steps, 0, 255) - stream.zero_point) * stream.scale).astype(np.float32)


def assert_rounded(actual, expected, stream):
    """`actual` is no further from `expected` than rounding to the stream's steps takes it."""
    ends = (np.float32([0, 2**stream.bits - 1]) - stream.zero_point) * stream.scale
    steps = 1 if stream.is_per_channel else 0.5  # The stand-in doubles every other channel's.
    np.testing.assert_allclose(actual, np.clip(expected, *ends), atol=steps * stream.scale + 1e-5)


def heads():
    """Its outputs' shapes are not in the HEF's order, and two of them are alike."""
    b = Builder()
    x = b.node("Relu", conv(b, b.input(floats(*SHAPE)), 3, 11))
    return b.model(x, conv(b, x, 11, 11), dense(b, b.node("Flatten", x), 11 * 4 * 6, 16))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    stubs = {}

    def build(**options):
        key = tuple(options.items())
        if key not in stubs:
            folder = tmp_path_factory.mktemp("hailo")
            stub = HailoStub(plait.load(heads()), folder, [[floats(*SHAPE)]], **options)
            stubs[key] = stub, [vars(stream).copy() for stream in stub.streams]
        stub, pristine = stubs[key]
        for stream, fields in zip(stub.streams, pristine, strict=True):
            vars(stream).update(fields)
        stub.environment = {}
        stub.save()
        return stub

    return build


def run_heads(stub, frames=FRAMES, mode="own"):
    """Checks the results, and gives the bytes that HailoRT copied for each frame of a batch."""
    inputs = [floats(*SHAPE, seed=seed) for seed in range(frames)]
    done = stub.run([[x] for x in inputs], mode)
    model = heads()
    for x, outputs in zip(inputs, done.outputs, strict=True):
        expected = oracle(model, rounded(x, stub.stream("input0")))
        for i, (actual, wanted) in enumerate(zip(outputs, expected, strict=True)):
            assert_rounded(actual, wanted, stub.stream(f"output{i}"))
    assert done.allocations == 0
    return done.copied / frames / BATCH


def size(stream):
    return math.prod(stream.shape)


# Layouts


@pytest.mark.parametrize("generator", ["c", "llvm"])
@pytest.mark.parametrize("way", ["raw", "InferModel"])
def test_layouts_are_those_of_hailort(way, generator, published_model, tmp_path):
    lines = published_model("../runtimes/hailort-layouts.jsonl").read_text().splitlines()
    frames = [json.loads(line) for line in lines]
    assert len(frames) == 30
    if way == "InferModel":
        frames = [frame for frame in frames if frame["shape"] == frame["hw_shape"]]
        assert {frame["device"] for frame in frames} == {"NHWC", "NHCW", "FCR", "F8CR"}
    b, hosts, outputs, frame_of = Builder(), [], [], {}
    for frame in frames:
        height, width, channels = frame["shape"]
        counted = np.arange(1, height * width * channels + 1, dtype=np.float32)
        if frame["host"] == "NCHW":
            hosts.append(counted.reshape(1, channels, height, width))
            x = b.input(hosts[-1])
        else:
            hosts.append(counted.reshape(1, height, width, channels))
            x = b.node("Transpose", b.input(hosts[-1]), perm=[0, 3, 1, 2])
        y = conv(b, x, channels, channels)
        frame_of |= {x: frame, y: frame}
        outputs.append(y if frame["host"] == "NCHW" else b.node("Transpose", y, perm=[0, 2, 3, 1]))
    stub = HailoStub(plait.load(b.model(*outputs)), tmp_path, generator=generator)
    # The device insists on the file's bytes as its input, and gives them as its output.
    assert len(stub.streams) == 2 * len(frames)
    (subgraph,) = json.loads((tmp_path / "net_hailo.json").read_text())
    for stream in stub.streams:
        frame = frame_of[(subgraph["inputs"] | subgraph["outputs"])[stream.original]["tensor"]]
        assert list(stream.shape) == frame["shape"]
        stream.order, stream.hw_shape = frame["device"], frame["hw_shape"]
        stream.low, stream.high, stream.script = 0, 255, frame["device_bytes"]
    stub.save()
    if way == "InferModel":
        stub.environment["HAILO_STANDIN"] = "remote"
    done = stub.run([hosts])
    for actual, host in zip(done.outputs[0], hosts, strict=True):
        np.testing.assert_array_equal(actual, host % 256)
    assert done.copied == 0


def test_inputs_are_rounded_as_hailort_does(tmp_path):
    b, x = Builder(), np.float32([[0.25, 0.75, 1.25, -100, 500]])
    stub = HailoStub(plait.load(b.model(dense(b, b.input(x), 5, 1))), tmp_path)
    # A scale of 0.5 and a zero point of 10. The bytes are what HailoRT 4.23 makes of `x`.
    vars(stub.stream("input0")).update(low=-5, high=122.5, script=[10, 12, 12, 0, 255, 0, 0, 0])
    stub.save()
    stub.run([[x]])
    with pytest.raises(AssertionError, match="the bytes that the test expects"):
        stub.run([[x + np.float32(0.01)]])


@pytest.mark.parametrize(
    ("orders", "mode", "generator"),
    [
        (("NHCW", "F8CR"), "own", "c"),
        (("NHWC", "FCR"), "mine", "llvm"),
        (("F8CR", "NHWC"), "halves", "c"),
        (("FCR", "NHCW"), "halves", "llvm"),
    ],
)
def test_padded_frames_are_not_copied(orders, mode, generator, built):
    stub = built(generator=generator)
    stub.pad(*orders)
    stub.environment["NO_COPIES"] = "1"
    assert run_heads(stub, mode=mode) == 0


@pytest.mark.parametrize(
    "orders", [("NHCW", "NHCW"), ("NHWC", "FCR"), ("F8CR", "NHWC")], ids="-".join
)
def test_infer_model_skips_its_transform(orders, built):
    stub = built(generator="c")
    for stream in stub.streams:
        if stream.order != "NC":
            stream.order = orders[stream.is_output]
    stub.save()
    stub.environment = {"HAILO_STANDIN": "remote", "NO_COPIES": "1"}
    assert run_heads(stub) == 0


def test_without_raw_streams_only_padded_frames_are_converted(built):
    stub = built(generator="c")
    stub.stream("output1").pad("F8CR")
    stub.save()
    stub.environment["HAILO_STANDIN"] = "remote"
    assert run_heads(stub, frames=3) == size(stub.stream("output1"))
    stub.environment["NO_COPIES"] = "1"
    assert "need raw streams, which this device does not have" in stub.creation_error()


@pytest.mark.parametrize(
    ("port", "fields"),
    [
        ("output0", {"is_multiplexed": True}),
        ("input0", {"order": "RGB888", "hw_shape": (4, 8, 4)}),
    ],
)
def test_hailort_converts_what_has_no_strides(port, fields, built):
    stub = built(generator="c")
    vars(stub.stream(port)).update(fields)
    stub.save()
    assert run_heads(stub, frames=3) == size(stub.stream(port))
    stub.environment["NO_COPIES"] = "1"
    assert f"must convert the stream {stub.stream(port).name}" in stub.creation_error()


def test_floats_are_converted_once(built):
    stub = built(device_dtype="float32")
    vars(stub.stream("output0")).update(is_per_channel=True, high=10)
    stub.stream("output1").bits = 16
    stub.pad("NHCW", "F8CR")
    assert run_heads(stub) == 4 * sum(map(size, stub.streams))


# Models


def without_rounding(graph, folder, generator):
    stub = HailoStub(graph, folder, generator=generator, device_dtype="float32")
    for stream in stub.streams:
        stream.bits = 0
    stub.pad("NHCW", "FCR")
    return stub


OFFLOADED = [name for name in runtime_models.NETWORKS if name != "attention"]


@pytest.mark.parametrize("name", [*OFFLOADED, "random-0", "random-1"])
def test_networks(name, tmp_path):
    case = runtime_models.case(name, tmp_path)
    stub = without_rounding(case.graph, tmp_path / "out", ["c", "llvm"][len(name) % 2])
    inputs = case.inputs()
    for actual, expected in zip(stub.run([inputs]).outputs[0], case.expected(inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_branches_with_different_batches(tmp_path):
    b = Builder()
    model = b.model(conv(b, image(b, frames=1), 3, 4), conv(b, image(b, frames=3), 3, 5))
    inputs = [floats(1, 3, 9, 10), floats(3, 3, 9, 10, seed=1)]
    (outputs,) = without_rounding(plait.load(model), tmp_path, "c").run([inputs]).outputs
    for actual, expected in zip(outputs, oracle(model, *inputs), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_two_subgraphs_each_have_their_own_scales(tmp_path):
    x = floats(1, 3, 9, 10)
    model = runtime_models.onnx_model("unsupported_middle")
    stub = HailoStub(plait.load(model), tmp_path, [[x]])
    last = stub.stream("output0", 1)
    last.low, last.high = -3, 3
    stub.pad("NHCW", "F8CR")
    cut = onnx.utils.Extractor(onnx.shape_inference.infer_shapes(model)).extract_model
    (sine,) = (node for node in model.graph.node if node.op_type == "Sin")
    (y,) = oracle(cut([model.graph.input[0].name], sine.input), rounded(x, stub.stream("input0")))
    y = rounded(np.sin(rounded(y, stub.stream("output0"))), stub.stream("input0", 1))
    (expected,) = oracle(cut(sine.output, [model.graph.output[0].name]), y)
    done = stub.run([[x]])
    assert_rounded(done.outputs[0][0], expected, last)
    assert (done.allocations, done.copied) == (0, 0)
    stub.environment = {"HAILO_STANDIN": "hangs", "TIMEOUT_MS": "20"}
    with pytest.raises(AssertionError, match="the device did not finish within 20 ms"):
        stub.run([[x]])


def test_of_40_subgraphs_the_26_with_the_most_work_go_to_the_device(tmp_path, capsys):
    b = Builder()
    x, is_small = image(b), [i % 3 == 0 for i in range(40)]
    for small in is_small:
        x = b.node(
            "Sin", b.node("Mul", conv(b, x, 3, 3, kernel=1 if small else 3), np.float32(0.5))
        )
    model = b.model(x)
    onnx.save(model, tmp_path / "model.onnx")
    assert main(["explain", str(tmp_path / "model.onnx"), "--target", "hailo", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["offloaded_macs"] == 26 * 9 * 10 * 3 * 3 * 9
    reasons = [miss["reason"] for miss in report["near_misses"]]
    assert reasons.count("the device holds 26 subgraphs, and those have more work") == sum(is_small)

    stub = without_rounding(plait.load(model), tmp_path / "out", "c")
    assert len(stub.runners) == 26
    x = floats(1, 3, 9, 10)
    np.testing.assert_allclose(stub.run([[x]]).outputs[0][0], *oracle(model, x), atol=1e-5)
    stub.environment = {"GROUP_ID": "all", "SECOND_DEVICE_ID": FIRST, "FOLDER": str(stub.folder)}
    with pytest.raises(AssertionError, match="takes 32 networks in HailoRT 4 and 26 in 5"):
        stub.run([[x]], "halves")


def test_a_published_detector(published_model, tmp_path):
    model = onnx.load(published_model("ultraface.onnx"))
    graph = plait.load(model)
    x = floats(*graph.inputs[0].shape)
    (outputs,) = without_rounding(graph, tmp_path, "llvm").run([[x]]).outputs
    expected = run_onnxruntime(model, {graph.inputs[0].name: x})
    for name, actual in zip(graph.outputs, outputs, strict=True):
        np.testing.assert_allclose(actual, expected[name], atol=1e-4)


@pytest.mark.parametrize("name", ["conv_batch-int8", "depthwise-uint8"])
def test_a_quantized_model_goes_as_floats(name, tmp_path):
    case = runtime_models.case(name, tmp_path)
    stub = without_rounding(case.graph, tmp_path / "out", "c")
    inputs = case.inputs()
    (actual,), (expected,) = stub.run([inputs]).outputs[0], case.expected(inputs)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


@pytest.mark.parametrize(
    ("operator", "reason"),
    [
        (lambda b, x: b.node("Softmax", x, axis=0), "across the first axis"),
        (lambda b, x: b.node("ReduceMean", x, axes=[0]), "across the first axis"),
        (lambda b, x: b.node("Add", x, floats(2, 1, 1, 1)), "across the first axis"),
        (lambda b, x: b.node("Concat", x, b.node("Exp", x), axis=0), "across the first axis"),
        (lambda b, x: b.node("Slice", x, ints(1), ints(2), ints(0)), "across the first axis"),
        (lambda b, x: b.node("Pad", x, ints(1, 0, 0, 0, 0, 0, 0, 0)), "across the first axis"),
        (lambda b, x: b.node("Reshape", x, ints(2, 4, 90)), "2 axes or 4"),
        (lambda b, x: b.node("Reshape", x, ints(2, 4, 15, 6)), "reshapes only"),
        (lambda b, x: b.node("Softmax", x, axis=2), "only of a vector"),
        (lambda b, x: b.node("MaxPool", x, kernel_shape=[2, 2], dilations=[2, 1]), "not dilated"),
    ],
)
def test_refusals_are_explained(operator, reason, tmp_path, capsys):
    b = Builder()
    onnx.save(b.model(operator(b, conv(b, image(b, frames=2), 3, 4))), tmp_path / "model.onnx")
    assert main(["explain", str(tmp_path / "model.onnx"), "--target", "hailo"]) == 0
    assert reason in " ".join(capsys.readouterr().out.split())


# Failures

COMMON_CALLS = {
    *("hailo_init_vdevice_params", "VDevice::create", "Hef::create", "get_all_stream_infos"),
    *("get_input_vstream_infos", "get_output_vstream_infos", "dma_map", "transfer"),
    *("get_original_names_from_vstream_name", "wait_for_async_ready"),
}
INFER_MODEL_CALLS = {
    *("create_infer_model", "InferModel::input", "InferModel::output", "InferModel::configure"),
    *("create_bindings", "Bindings::input", "Bindings::output", "set_buffer", "run_async"),
}
RAW_CALLS = {
    *("get_default_streams_interface", "create_configure_params", "VDevice::configure"),
    *("get_input_stream_by_name", "get_output_stream_by_name", "write_async", "read_async"),
}


def test_each_call_may_fail(built):
    stub = built(generator="c")
    assert stub.fail_each_call() == COMMON_CALLS | INFER_MODEL_CALLS
    stub.pad("NHCW", "FCR")
    assert stub.fail_each_call() == COMMON_CALLS | RAW_CALLS


@pytest.mark.parametrize(
    ("port", "fields", "message"),
    [
        ("input0", {"shape": (4, 7, 3)}, "received frames of 4x7x3 in the stream"),
        ("output2", {"shape": (1, 1, 15)}, "expected 1x1x16 for output2"),
        ("output1", {"original": "other"}, "no stream of 4x6x11 has the original name output1"),
        ("output0", {"hw_shape": (4, 5, 11)}, "expected room for 4x6x11"),
        ("output0", {"bits": 16}, "expected 8-bit; compile with --device-dtype float32"),
        ("output0", {"is_per_channel": True}, "expected one; compile with --device-dtype float32"),
        ("input0", {"order": "NV12"}, "received the format order 13"),
        ("input0", {"is_transposed": True}, "received the transposed format order"),
        ("output2", {"is_output": False}, "received 2 output stream(s), expected 3"),
    ],
)
def test_unusable_streams(port, fields, message, built):
    stub = built(generator="c")
    vars(stub.stream(port)).update(fields)
    stub.save()
    error = stub.creation_error()
    assert error.startswith("net_0.hef: ") and message in error


def test_wrong_files(built, tmp_path):
    stub, model = built(generator="c"), heads()
    hef = stub.folder / "net_0.hef"
    hef.write_bytes(hef.read_bytes()[:-30])
    assert "HAILO_INVALID_HEF" in stub.creation_error()
    hef.unlink()
    assert "HAILO_OPEN_FILE_FAILURE (13); net_compile.py makes this file" in stub.creation_error()
    model.graph.initializer[0].raw_data = model.graph.initializer[0].raw_data[4:] + bytes(4)
    emit(model, tmp_path)
    (retrained,) = run_compile_script(tmp_path)
    hef.write_bytes(retrained.compile())
    names = f"'{retrained.network}', expected only '{stub.runners[0].network}'"
    assert names in stub.creation_error()


@pytest.mark.parametrize("is_raw", [False, True])
def test_devices_that_misbehave(is_raw, built):
    stub = built(generator="c")
    if is_raw:
        stub.pad("NHCW", "FCR")
    stub.environment = {"HAILO_STANDIN": "no_driver"}
    assert "Hailo's kernel driver is not loaded" in stub.creation_error()
    stub.environment = {"HAILO_STANDIN": "longer_frames"}
    expected = 4 * 6 * (16 if is_raw else 11)
    error = stub.creation_error()
    assert f"frame size of {expected + 8} bytes" in error and f"expected {expected}" in error
    stub.environment = {"HAILO_STANDIN": "hangs", "TIMEOUT_MS": "20"}
    with pytest.raises(AssertionError, match="wait_for_async_ready failed with HAILO_TIMEOUT"):
        stub.run([[floats(*SHAPE)]])


def test_callbacks_may_come_after_the_shutdown(built):
    stub = built(generator="c")
    stub.environment = {"HAILO_STANDIN": "hangs"}
    late, refused, end = stub.run_twice(TIMEOUT_MS=400, HAILO_CALLS_BACK_AFTER_MS=40)
    assert "HAILO_TIMEOUT" in late and "an earlier run failed" in refused and end == "released"
    # These come once the handle has been destroyed.
    _, refused, end = stub.run_twice(TIMEOUT_MS=10, HAILO_CALLS_BACK_AFTER_MS=900)
    assert "did not give up a failed run within 10 ms" in refused and end == "kept"


def test_the_user_chooses_the_device(built):
    stub = built(generator="c")
    stub.environment = {"DEVICE_ID": SECOND}
    assert f"'{SECOND}', expected one that `hailortcli scan` lists" in stub.creation_error()
    stub.environment = {"DEVICE_ID": "0" * 32}
    assert "expected at most 31 characters" in stub.creation_error()

    def run_beside(**more):
        stub.environment = {"HAILO_DEVICES": "2", "DEVICE_ID": SECOND, "FOLDER": str(stub.folder)}
        stub.environment |= more
        stub.run([[floats(*SHAPE)]], "halves")

    run_beside(SECOND_DEVICE_ID=FIRST)
    run_beside(SECOND_DEVICE_ID=SECOND, GROUP_ID="both")
    with pytest.raises(AssertionError, match="there is no device, or it is taken"):
        run_beside(SECOND_DEVICE_ID=SECOND)
    with pytest.raises(AssertionError, match="the device that the group 'both' has already"):
        run_beside(SECOND_DEVICE_ID=FIRST, GROUP_ID="both")


@pytest.mark.parametrize("is_raw", [False, True])
def test_a_fork_leaves_the_parents_frames_alone(is_raw, built):
    stub = built(generator="c")
    if is_raw:
        stub.pad("NHCW", "FCR")
    stub.environment = {"FORKS": "1"}
    run_heads(stub, frames=3, mode="halves")


def test_no_exception_escapes(built):
    stub = built(generator="c")
    stub.environment = {"HAILO_STANDIN": "throws"}
    with pytest.raises(AssertionError, match=r"\nnet_0\.hef: thrown by HailoRT\n"):
        stub.run([[floats(*SHAPE)]])


def test_a_wrong_frame_size(built):
    expected = 4 * math.prod(SHAPE)
    assert f"{expected + 1} bytes, expected {expected}" in built(generator="c").misuse_errors()[0]


def test_the_script_checks_its_samples(tmp_path):
    emit(heads(), tmp_path, [[floats(2, 4, 6, 3)]])
    with pytest.raises(SystemExit, match=r"received the shape \(2, 4, 6, 3\) for input0"):
        run_compile_script(tmp_path)
    (tmp_path / "samples" / "net_0.npz").unlink()
    with pytest.raises(SystemExit, match=r"net_0\.npz is missing"):
        run_compile_script(tmp_path)


def test_the_script_takes_any_name_and_a_model_script(tmp_path):
    model = heads()
    model.graph.input[0].name = model.graph.node[0].input[0] = 'a "name" \\ é\n'
    emit(model, tmp_path)
    (tmp_path / "samples" / "net_0.alls").write_text("performance_param()")
    assert run_compile_script(tmp_path)[0].model_script == "performance_param()"
    with pytest.raises(ValueError, match="HailoRT's own prefix"):
        plait.emit(model, tmp_path, target="hailo", name="hailo")


# Whole programs


def test_two_models_build_with_cmake_and_share_a_device(tmp_path):
    expected = []
    for name, frames in ("net", 1), ("other", 2):
        b = Builder()
        model = b.model(conv(b, image(b, frames), 3, 4, kernel=2 * frames - 1))
        emit(model, tmp_path / name, name=name, generator=["c", "llvm"][frames - 1])
        (runner,) = run_compile_script(tmp_path / name, name)
        (y,) = oracle(model, np.zeros((frames, 3, 9, 10), np.float32))
        expected.append((y.flat[0], runner.streams[1]))
    objects = [compiled(source, "-O1", f"-I{STANDINS}", f"-I{STANDIN}") for source in SOURCES]
    (tmp_path / "HailoRTConfig.cmake").write_text(f"""
        add_library(HailoRT::libhailort INTERFACE IMPORTED)
        target_include_directories(HailoRT::libhailort INTERFACE "{STANDIN}")""")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(user C)
        add_compile_options(-Wall -Wextra -pedantic -Werror)
        add_subdirectory(net)
        add_subdirectory(other)
        add_executable(user "{STANDIN}/two_models.c" "{'" "'.join(map(str, objects))}")
        target_include_directories(user PRIVATE "{STANDINS}")
        target_link_options(user PRIVATE {SANITIZERS[0]} -fsanitize-link-c++-runtime)
        target_link_libraries(user net_model other_model dl)""")
    build = tmp_path / "build"
    compilers = "-DCMAKE_C_COMPILER=clang-19", "-DCMAKE_CXX_COMPILER=clang++-19"
    execute("cmake", "-S", tmp_path, "-B", build, f"-DHailoRT_DIR={tmp_path}", *compilers)
    execute("cmake", "--build", build, "--parallel", "2")
    lines = execute(build / "user", tmp_path / "net", tmp_path / "other").splitlines()
    assert "handles share one through group_id" in lines[0]
    assert "an earlier run failed" in lines[2]
    for line, (value, stream) in zip(lines[1::2], expected, strict=True):
        assert_rounded(float(line), value, stream)


def test_gcc_has_no_warnings(built):
    folder = built(generator="c").folder
    execute("g++", "-std=c++17", *WARNINGS, "-fsyntax-only", "-I", STANDIN, *folder.glob("*.cpp"))


MISTAKES = {
    "order": "can convert between the two orders",
    "misaligned": "starts on a page",
    "short": "owns its last page",
    "private": "is in a shared mapping",
    "leaked": "pages are given back",
    "unmapped": "is mapped, in its direction",
    "size": "each call succeeds",
    "hasty": "wait_for_async_ready comes before",
    "touched": "use-after-poison",
    "early": "stays mapped until its callback",
    "freed": "unmapped before it is freed",
    "mapped": "outlives its networks and maps",
}


def test_the_standin_refuses_misuse(tmp_path):
    b = Builder()
    graph = plait.load(b.model(conv(b, image(b), 3, 4)))
    emit(graph, tmp_path)
    run_compile_script(tmp_path)
    stub = Stub(tmp_path, graph, [*SOURCES, STANDIN / "misuse.cpp"], [STANDIN])
    # While the device hangs, a frame is certain to be in flight.
    always = {"HEF": str(tmp_path / "net_0.hef"), "HAILO_STANDIN": "hangs"}
    stub.environment = always | {"MISTAKE": "none"}
    assert stub.creation_error() == ""
    for mistake, rule in MISTAKES.items():
        stub.environment = always | {"MISTAKE": mistake, "ASAN_OPTIONS": "symbolize=0"}
        with pytest.raises(AssertionError, match=rule):
            stub.creation_error()
