"""The Vulkan stub's host code: sharing a device, and what it says and releases on failure."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

import plait
from onnx_models import Builder, floats, run_onnxruntime
from plait import _vulkan
from tflite_builder import Operator, Tensor, model_of, serialize
from vulkan_support import (
    PREFIX,
    PROGRAMS,
    VALIDATION,
    Stub,
    complaints,
    environment,
    require_vulkan,
    without_vulkan_settings,
)

IMAGES = [[floats(1, 10, 10, 3, seed=seed)] for seed in range(3)]


@pytest.fixture(scope="module", autouse=True)
def parts():
    require_vulkan()


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    x, y = Tensor("float32", (1, 10, 10, 3)), Tensor("float32", (1, 5, 5, 3))
    window = {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2, "padding": 1}
    path = tmp_path_factory.mktemp("pool") / "pool.tflite"
    path.write_bytes(serialize(model_of(Operator("AVERAGE_POOL_2D", [x], y, "Pool2D", window))))
    return path


@pytest.fixture(scope="module")
def reader(pool):
    folder = pool.with_name("reader")
    shader = ["--quiet", "--target-env", "vulkan1.3", "--vn", "reader_spirv"]
    header = pool.with_name("reader_spirv.h")
    subprocess.run(
        [PREFIX / "bin/glslang", *shader, PROGRAMS / "reader.comp", "-o", header], check=True
    )
    flags = [f"-I{pool.parent}", PREFIX / "lib/libvulkan.so.1"]
    return Stub(plait.load(pool), folder, "reader", flags)


def dense_layer():
    """It has weights, and a value between two operators, so it makes every kind of call."""
    b = Builder()
    product = b.node("Gemm", b.input(floats(2, 40)), floats(40, 30), floats(30))
    return b.model(b.node("Relu", product)), b.feeds


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    flags = ["-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    return Stub(dense_layer()[0], tmp_path_factory.mktemp("dense"), flags=flags)


def test_a_compute_shader_reads_an_average_pool_in_the_callers_memory(reader):
    results = reader.run(IMAGES, [np.empty((5, 5), np.float32)])
    for (image,), (sums,) in zip(IMAGES, results, strict=True):
        expected = image.reshape(5, 2, 5, 2, 3).mean(axis=(1, 3)) @ [1, 2, 4]
        np.testing.assert_allclose(sums, expected, rtol=1e-6, atol=1e-6)
    assert reader.instructions() == [["AVG_POOL2D"]]


def test_the_validation_layer_would_complain(reader):
    assert "VUID-vkDestroyDevice-device-05137" in complaints(reader.launch(IMAGES, "leak"))[0]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("size", r"received 100 bytes of memory for '.+', expected 3\d\d or more"),
        ("offset", r"received the offset 8196 for '.+', expected a multiple of \d+"),
        ("type", r"received memory type 7 for '.+', expected one of the mask 0x1"),
        ("mapping", r"received memory for '.+' that is not mapped"),
        ("family", r"received queue family 3, expected one that runs TOSA.001000.1"),
        ("queue", r"received a Vulkan context with a null queue"),
        ("context", r"received Vulkan memory without the context that it belongs to"),
        ("index", r"received input 1, expected 0 to 0"),
    ],
)
def test_a_callers_mistake_is_named(reader, mistake, message):
    done = reader.launch(IMAGES, mistake)
    assert done.returncode == 1
    assert re.fullmatch(message, done.stderr.decode().strip())
    assert complaints(done) == []


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PLAIT_VULKAN_LOADER": "libabsent.so"}, "cannot load the Vulkan loader: libabsent.so"),
        ({"PLAIT_VULKAN_LOADER": "libm.so.6"}, "libm.so.6 is not a Vulkan loader"),
        ({"VK_DRIVER_FILES": "absent.json"}, "no Vulkan driver was found"),
        ({"PLAIT_VULKAN_LAYERS": f":{VALIDATION}::other"}, "layer other is not installed"),
        (
            {"VK_LAYER_PATH": PREFIX / "share/vulkan/explicit_layer.d"},
            "lacks VK_ARM_data_graph, and VK_LAYER_ML_Graph_Emulation is not installed",
        ),
        ({"LD_LIBRARY_PATH": PREFIX / "lib"}, "a Vulkan layer's library did not load"),
    ],
)
def test_a_missing_part_is_named(dense, variables, message):
    done = dense.launch([], **variables)
    assert done.returncode == 1
    assert message in done.stderr.decode()


def test_cut_weights_are_refused(dense):
    path = dense.folder / "net.weights"
    whole = path.read_bytes()
    try:
        path.write_bytes(whole[:-100])
        done = dense.launch([])
    finally:
        path.write_bytes(whole)
    assert done.returncode == 1
    assert re.search(rf"net\.weights.*{len(whole) - 100}.*{len(whole)}", done.stderr.decode())


@pytest.fixture(scope="module")
def failing_loader(tmp_path_factory, dense):
    """It knows each function of the headers that returns a status and that the stub names."""
    folder = tmp_path_factory.mktemp("loader")
    header = (PREFIX / "include/vulkan/vulkan_core.h").read_text()
    fallible = re.findall(r"typedef VkResult \(VKAPI_PTR \*PFN_vk(\w+)\)", header)
    source = "".join(path.read_text() for path in dense.folder.glob("net_vulkan*"))
    used = [f"vk{name}" for name in fallible if re.search(rf"\b(vk)?{name}\b", source)]
    (folder / "fallible_functions.h").write_text("".join(f"WRAP({name})\n" for name in used))
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{folder}", f"-I{PREFIX}/include"]
    library = folder / "loader.so"
    subprocess.run([*command, PROGRAMS / "failing_loader.cpp", "-o", library, "-ldl"], check=True)
    return library, set(used)


def test_each_call_fails_in_turn_with_its_name_and_no_leak(dense, failing_loader):
    """The validation layer reports leaked objects, and the address sanitizer leaked memory."""
    library, functions = failing_loader
    variables = {
        "PLAIT_VULKAN_LOADER": library,
        # Mesa keeps a table for ever, which would look like a leak once its library was unloaded.
        "VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING": 1,
        "LSAN_OPTIONS": f"suppressions={PROGRAMS / 'leaks.txt'}:print_suppressions=0",
    }
    frames, failed = [list(dense_layer()[1].values())], []
    while True:
        done = dense.launch(frames, FAIL_AT=len(failed), **variables)
        if done.returncode == 0:
            break
        match = re.fullmatch(
            r"failing (\w+)\n\1 returned VK_ERROR_OUT_OF_DEVICE_MEMORY \(-2\)\n",
            done.stderr.decode(),
        )
        assert done.returncode == 1 and match, done.stderr.decode()
        assert not done.stdout or complaints(done) == []
        failed.append(match[1])
    assert not done.stderr
    assert set(failed) == functions

    for call in ("vkCreateDataGraphPipelinesARM", "vkQueueSubmit", "vkWaitForFences"):
        done = dense.launch(frames, FAIL_AT=failed.index(call), FAIL_BY_THROWING=1, **variables)
        assert done.returncode == 1
        assert done.stderr.decode().endswith("threw an exception: on purpose\n")
        assert complaints(done) == []


@pytest.fixture(scope="module")
def posing(tmp_path_factory, dense):
    """Runs `dense` on other_device.cpp, checks the last frame if that ran, and gives the log."""
    library = tmp_path_factory.mktemp("loader") / "loader.so"
    command = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{PREFIX}/include"]
    subprocess.run([*command, PROGRAMS / "other_device.cpp", "-o", library, "-ldl"], check=True)
    model, outputs = dense_layer()[0], dense.folder / "outputs"

    def run(*options, frames=1, **variables):
        inputs = [floats(2, 40, seed=seed) for seed in range(frames)]
        outputs.write_bytes(b"")
        variables |= {"PLAIT_VULKAN_LOADER": library, "ASAN_OPTIONS": "detect_leaks=0"}
        done = dense.launch([[x] for x in inputs], *options, **variables)
        assert done.returncode in (0, 1) and complaints(done) == [], done.stderr.decode()
        if done.returncode == 0 or outputs.stat().st_size:
            (expected,) = run_onnxruntime(model, {"input0": inputs[-1]}).values()
            actual = np.fromfile(outputs, np.float32)
            np.testing.assert_allclose(actual, expected.ravel(), rtol=1e-5, atol=1e-5)
        return done.stderr.decode().splitlines()

    return run


@pytest.mark.parametrize(
    ("limit", "needed", "what"),
    [
        ("maxTensorElements", 80, "'input0' has 80 elements"),
        ("maxTensorSize", 320, "'input0' has 320 bytes"),
        ("maxPerDimensionTensorElements", 40, "'input0' has 40 elements along an axis"),
        ("maxTensorDimensionCount", 4, "a constant of subgraph 0 has 4 axes"),
        ("maxDescriptorSetStorageTensors", 2, "subgraph 0 has 2 inputs and outputs"),
        ("maxPerStageDescriptorSetStorageTensors", 2, "subgraph 0 has 2 inputs and outputs"),
    ],
)
def test_a_limit_of_the_device_is_kept(posing, limit, needed, what):
    assert posing(LIMIT=f"{limit},{needed}")[-1] == "close"
    refusal = f"{what}, and the device takes {needed - 1} ({limit})"
    assert posing(LIMIT=f"{limit},{needed - 1}") == ["open cpu", "close", refusal]


@pytest.mark.parametrize(
    ("families", "submissions"),
    [
        ("gcb", ["b: barrier graph to-host"]),
        ("cg", ["g: graph", "c: to-host"]),
        ("g", ["g: graph"]),
    ],
)
def test_barriers_go_only_to_a_queue_that_takes_them(posing, families, submissions):
    each = [line for submission in submissions for line in (submission, "wait 600 s")]
    assert posing(FAMILIES=families) == ["open cpu", *each, "close"]


def test_the_user_chooses_the_device(posing):
    def first_line(*options, **variables):
        return posing(*options, DEVICES="cpu,Mali 1,Mali 2", **variables)[0]

    assert first_line() == "open Mali 1"
    assert first_line(PLAIT_VULKAN_DEVICE="cpu") == "open cpu"
    assert first_line("2", "0", PLAIT_VULKAN_DEVICE="cpu") == "open Mali 2"
    assert first_line("li 2", "0") == "open Mali 2"
    for wrong in ("3", "Adreno"):
        listed = "expected one of: 0 (cpu), 1 (Mali 1), 2 (Mali 2)"
        assert first_line(wrong, "0") == f"received the Vulkan device '{wrong}', {listed}"


def test_a_wait_has_a_timeout(posing):
    assert "wait 60 s" in posing(DEVICES="Mali")
    assert "wait 5 s" in posing(PLAIT_VULKAN_TIMEOUT_MS=5000)
    assert "wait 7 s" in posing("", "7000", PLAIT_VULKAN_TIMEOUT_MS=5000)
    for wrong in ("0", "5s", str(2**32)):
        refusal = f"received '{wrong}' in PLAIT_VULKAN_TIMEOUT_MS, expected 1 to {2**32 - 1}"
        assert posing(PLAIT_VULKAN_TIMEOUT_MS=wrong)[-1] == refusal


def test_a_late_device_is_left_alone_until_it_has_finished(posing):
    submit, wait = "b: barrier graph to-host", "wait 0.02 s"
    late = ["open cpu", submit, wait, "the device did not finish within 20 ms"]
    assert posing("", "20", frames=2, STALLS=1) == [*late, wait, submit, wait, "close"]
    assert posing("", "20", STALLS=1) == [*late, wait, "close"]
    assert posing("", "20", frames=2, STALLS=3) == [*late, wait, late[-1], wait]


def test_cmake_builds_two_models_into_one_program(tmp_path, pool):
    model, _ = dense_layer()
    plait.emit(model, tmp_path / "net", target="vulkan", name="net")
    plait.emit(plait.load(pool), tmp_path / "other", target="vulkan", name="other")
    shutil.copy(PROGRAMS / "runner.c", tmp_path)
    (tmp_path / "second.c").write_text(
        '#include "net_vulkan.h"\n#include "other_vulkan.h"\n'
        "void release(other_handle* handle) { other_destroy(handle); }\n"
    )
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(application C CXX)\n"
        "add_compile_options(-Wall -Wextra -Werror -pedantic)\n"
        "add_subdirectory(net)\nadd_subdirectory(other)\n"
        "add_executable(runner runner.c second.c)\n"
        "target_link_libraries(runner net_model other_model)\n"
    )
    build = tmp_path / "build"
    compilers = ["-DCMAKE_C_COMPILER=clang-19", "-DCMAKE_CXX_COMPILER=clang++-19"]
    headers = f"-DVULKAN_HEADERS={PREFIX}/include"
    subprocess.run(
        ["cmake", "-GNinja", "-S", tmp_path, "-B", build, *compilers, headers], check=True
    )
    subprocess.run(["cmake", "--build", build], check=True)

    x = floats(2, 40, seed=1)
    command = [build / "runner", tmp_path / "net", "1", tmp_path / "y"]
    subprocess.run(command, input=x.tobytes(), env=environment(), check=True)
    (expected,) = run_onnxruntime(model, {"input0": x}).values()
    actual = np.fromfile(tmp_path / "y", np.float32)
    np.testing.assert_allclose(actual, expected.ravel(), rtol=1e-5, atol=1e-5)


IN_PYTHON = """
import sys
import numpy as np
import plait
x = np.arange(300, dtype=np.float32).reshape(1, 10, 10, 3)
first, second = (plait.compile(plait.load(sys.argv[1]), target="vulkan") for _ in range(2))
expected = x.reshape(1, 5, 2, 5, 2, 3).mean(axis=(2, 4))
np.testing.assert_array_equal(first(x), expected)
del first
np.testing.assert_array_equal(second(-x), -expected)
"""


FORKS = """
import os
import signal
if os.fork() == 0:
    signal.alarm(60)
    try:
        second(x)
    except Exception as error:
        print(error, flush=True)
    del second
    os._exit(0)
assert os.wait()[1] == 0
np.testing.assert_array_equal(second(x), expected)
"""


def run_python(pool, more="", **variables):
    clean = without_vulkan_settings()
    clean.pop("LD_LIBRARY_PATH", None)
    command = [sys.executable, "-c", IN_PYTHON + more, pool]
    return subprocess.run(command, env=clean | variables, capture_output=True, text=True)


def test_python_runs_two_modules_with_no_variable_set(pool):
    done = run_python(pool)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_a_forked_child_is_refused_and_does_not_hang(pool):
    done = run_python(pool, FORKS)
    assert done.returncode == 0, done.stderr
    assert "loaded before a fork" in done.stdout


def test_python_names_a_missing_driver(pool):
    done = run_python(pool, VK_DRIVER_FILES="absent.json")
    assert "no Vulkan driver was found" in done.stderr.splitlines()[-1]


def test_python_keeps_the_users_drivers_and_layers(monkeypatch):
    monkeypatch.setattr(os, "environ", {"VK_ADD_DRIVER_FILES": "mine", "VK_LAYER_PATH": "yours"})
    assert _vulkan.prepare() == _vulkan.prepare() == [PREFIX / "include"]
    assert re.fullmatch(r"mine:[^:]*lvp[^:]*", os.environ["VK_ADD_DRIVER_FILES"])
    assert re.fullmatch(r"yours:[^:]*emulation_layer[^:]*", os.environ["VK_LAYER_PATH"])


def test_python_names_headers_that_are_too_old(tmp_path):
    (tmp_path / "include/vulkan").mkdir(parents=True)
    (tmp_path / "include/vulkan/vulkan_core.h").write_text("#define VK_HEADER_VERSION 239\n")
    with pytest.raises(NotImplementedError, match=r"1\.4\.319 or later, and found older ones in"):
        _vulkan._headers([tmp_path])
