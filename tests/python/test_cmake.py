"""Projects outside the tree, against an install of build/release."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oracles
from conftest import ROOT, require_tools
from emitted import execute
from onnx_models import Builder, floats, run_onnxruntime
from tflite_builder import run_litert

EXAMPLES = ROOT / "docs" / "examples"
ACTIVATED = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
X = floats(2, 3)

# Prints the model's output for X.
MAIN = f"""
#include <stdio.h>
#include "net.h"
#ifdef NET_WEIGHTS_FINGERPRINT
#include "net_weights.h"
#endif
static _Alignas(NET_ARENA_ALIGN) char arena[NET_ARENA_BYTES + 1];
int main(void) {{
  float x[] = {{{", ".join(map(str, X.flat))}}}, y[NET_OUTPUT0_BYTES / sizeof(float)];
  const void *inputs[] = {{x}};
  void *outputs[] = {{y}};
#ifdef NET_WEIGHTS_FINGERPRINT
  net_weights weights;
  net_error error;
  if (net_map_weights("net.plait/net.weights", &weights, &error)) return 2;
  if (net_run_with(&(net_context){{.arena = arena, .weights = weights.data}}, inputs, outputs))
#else
  if (net_run(arena, inputs, outputs))
#endif
    return 1;
  for (size_t i = 0; i < sizeof y / sizeof *y; ++i) printf("%.9g\\n", y[i]);
}}
"""

# The names that docs/cpp.md promises and the example does not use.
PROMISED = """
#include <plait/plait.h>
using namespace plait;
int64_t use(const Array& array, const Tensor& x) {
  const Var k("k", x->shape[0]);
  const Tensor y = compute(x->name, Shape{2}, [&](const std::vector<Index>& i) {
    const Expr e = read(x, {i[0] * 2 + k - 1});
    return reduce(Op::Add, {k}, e + e - e / literal(x->dtype, 2));
  });
  const Output output{.name = "y", .tensor = ops::sum(ops::reshape(y, {1, 2}))};
  const Options options{.target = Target::Llvm, .disable = {"a"}, .donate = {"x"},
      .no_copies = true, .io_in_arena = true, .ram_limit = 1, .weights_file = true};
  const Module module = compile(Graph{.inputs = {x}, .outputs = {output}}, options);
  const Array result = module.run({array})[0];
  const Port &in = module.inputs()[0], &out = module.outputs()[0];
  const bool same = in.name == out.name && in.dtype == result.dtype && in.shape == result.shape;
  return same ? in.bytes() : result.size() + result.bytes();
}
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed, so that no path in it can be absolute."""
    folder = tmp_path_factory.mktemp("install")
    execute("cmake", "--install", ROOT / "build" / "release", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "the prefix")


def configure(prefix, source, build, *options, generator="Ninja"):
    command = ["cmake", "-G", generator, "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"]
    return subprocess.run([*command, *options], env=ACTIVATED, capture_output=True, text=True)


def build_project(prefix, source, build, *options, **settings):
    done = configure(prefix, source, build, *options, **settings)
    assert (done.returncode, done.stderr) == (0, "")
    execute("cmake", "--build", build)


def numbers(text):
    return np.float64(text.split())


@pytest.fixture(scope="module")
def layer(prefix, tmp_path_factory):
    require_tools("g++")
    build = tmp_path_factory.mktemp("layer")
    flags = "-DCMAKE_CXX_FLAGS=-Wall -Werror"
    build_project(prefix, EXAMPLES / "cpp", build, "-DCMAKE_CXX_COMPILER=g++", flags)
    return build / "layer"


def expected_of_layer(x):
    hidden = np.maximum(x @ np.array([[0.5, -1], [0.25, 2], [-0.75, 1]]), 0)
    return np.exp(oracles.log_softmax(hidden / 2, -1)).ravel()


def test_the_cpp_example_runs_its_layer(layer):
    expected = expected_of_layer(np.array([[1, 2, 3], [4, -5, -6]]))
    np.testing.assert_allclose(numbers(execute(layer)), expected, rtol=1e-5)


def test_the_cpp_example_emits_its_layer(layer, tmp_path):
    execute(layer, tmp_path)
    (tmp_path / "main.c").write_text(MAIN)
    execute("gcc", "main.c", "net.c", "-lm", "-o", "main", cwd=tmp_path)
    np.testing.assert_allclose(numbers(execute(tmp_path / "main")), expected_of_layer(X), rtol=1e-5)


def test_the_cpp_example_catches_an_error(layer):
    done = subprocess.run([layer, layer], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: cannot write the model's files")


def test_the_promised_names_exist(prefix):
    command = ["clang++-19", "-std=c++20", "-fsyntax-only", "-xc++", "-", f"-I{prefix}/include"]
    done = subprocess.run(command, input=PROMISED, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_firmware_example_is_cross_compiled(prefix, tmp_path):
    require_tools("arm-none-eabi-gcc")
    source, model = EXAMPLES / "cmake_model", EXAMPLES / "model.tflite"
    build_project(prefix, source, tmp_path, "--toolchain=cortex-m4.cmake", f"-DMODEL={model}")
    board = "-machine mps2-an386 -display none -serial null -monitor none -semihosting"
    command = ["qemu-system-arm", *board.split(), "-kernel", tmp_path / "firmware.elf"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    sensor = np.int8(np.arange(240) - 128).reshape(1, 24, 10, 1)
    [expected] = run_litert(model.read_bytes(), [sensor])
    assert done.stderr.split() == ["output:", *map(str, expected.flat)]


def write_project(folder, arguments, package="PlaitModel", languages="C"):
    folder.mkdir()
    (folder / "main.c").write_text(MAIN)
    (folder / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(host {languages})
        find_package({package} REQUIRED)
        plait_add_model({arguments})
        add_executable(main main.c)
        target_link_libraries(main PRIVATE net)
    """)
    return folder


def write_model(path, columns):
    """Returns its output for X."""
    builder = Builder()
    product = builder.node("MatMul", builder.input(X), floats(3, columns, seed=columns))
    model = builder.model(builder.node("Tanh", product))
    onnx.save(model, path)
    [expected] = run_onnxruntime(model, builder.feeds).values()
    return expected.ravel()


def assert_prints(build, expected):
    np.testing.assert_allclose(numbers(execute(build / "main", cwd=build)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("generator", "arguments"),
    [("Ninja", ""), ("Unix Makefiles", "TARGET llvm"), ("Ninja", "OPTIONS --weights-file")],
)
def test_a_model_is_compiled_again_only_when_it_changes(prefix, tmp_path, generator, arguments):
    source = write_project(tmp_path / "my source", f'net MODEL "my (1)\'s.onnx" {arguments}')
    model, build = source / "my (1)'s.onnx", tmp_path / "my build"
    expected = write_model(model, columns=4)
    build_project(prefix, source, build, generator=generator)
    assert_prints(build, expected)
    assert "Compiling the model" not in execute("cmake", "--build", build)

    # Another size of output, so main.c must be compiled again too.
    expected = write_model(model, columns=7)
    execute("cmake", "--build", build)
    assert_prints(build, expected)


def test_the_cpp_package_adds_models_too(prefix, tmp_path):
    arguments = "net MODEL model.onnx DEPENDS notes.txt"
    source = write_project(tmp_path / "source", arguments, "Plait 0.1", "C CXX")
    expected = write_model(source / "model.onnx", columns=4)
    (source / "notes.txt").touch()
    build_project(prefix, source, tmp_path / "build")
    assert_prints(tmp_path / "build", expected)
    (source / "notes.txt").touch()
    assert "Compiling the model net" in execute("cmake", "--build", tmp_path / "build")


def test_a_bad_model_stops_the_build_with_the_cause(prefix, tmp_path):
    source = write_project(tmp_path / "source", "net MODEL model.tflite OPTIONS --ram-limit 1")
    shutil.copy(EXAMPLES / "model.tflite", source)
    assert configure(prefix, source, tmp_path / "build").returncode == 0
    done = subprocess.run(["cmake", "--build", tmp_path / "build"], capture_output=True, text=True)
    assert done.returncode != 0
    assert "the smallest arena that Plait can plan for it" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("my-net MODEL m.onnx", "received the name 'my-net'"),
        ("net m.onnx", "received 'm.onnx', expected MODEL"),
        ("net", "received no MODEL"),
        ("net MODEL m.onnx TARGET vulkan", "received the TARGET 'vulkan'"),
        ("net MODEL m.onnx OPTIONS --cpu generic --name=other", "received --name among"),
        ("net MODEL m.onnx TARGET llvm OPTIONS --accelerator gemmini", "received --accelerator"),
        ("net MODEL m.onnx", "the project does not enable the language C"),
    ],
)
def test_a_bad_call_is_refused(prefix, tmp_path, arguments, message):
    source = write_project(tmp_path / "source", arguments, languages="NONE")
    done = configure(prefix, source, tmp_path / "build")
    assert done.returncode != 0
    assert f"plait_add_model: {message}" in " ".join(done.stderr.split())


@pytest.mark.parametrize(("library", "package"), [("fmt", "libfmt-dev"), ("LLVM", "llvm-19-dev")])
def test_a_build_of_plait_names_the_library_that_it_lacks(tmp_path, library, package):
    done = configure("", ROOT, tmp_path, f"-DCMAKE_DISABLE_FIND_PACKAGE_{library}=ON")
    assert done.returncode != 0
    assert f"apt install {package}" in " ".join(done.stderr.split())
