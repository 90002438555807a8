"""What emitted C offers a firmware engineer: a self-test, hooks, a section, and other languages."""

import json
import re
import subprocess

import numpy as np
import pytest

import emitted
import plait
from conftest import require_tools
from plait import ops, te
from plait._cli import main

RANDOM = np.random.default_rng(0)
KERNEL = RANDOM.standard_normal((24, 3, 3, 3), np.float32)
DENSE = RANDOM.standard_normal((24 * 10 * 6, 4), np.float32)

SELF_TEST = """
#include "net.h"
static char arena[NET_ARENA_BYTES + 1] __attribute__((aligned(64)));
int main(void) {
#if HAS_CONTEXT
  static net_context context;
#ifdef NET_STATE_BYTES
  static char state[NET_STATE_BYTES] __attribute__((aligned(64)));
  context.state = state;
#endif
  context.arena = arena;
  return net_self_test(&context);
#else
  return net_self_test(arena);
#endif
}
"""

HOOKS = r"""
#include <stdio.h>
#define NET_BEFORE_STEP(step, name) printf("%d %s", step, name)
#define NET_AFTER_STEP(step, name, result, bytes) printf(" %d %g\n", bytes, *(result))
#include "net.c"
static float arena[NET_ARENA_BYTES], image[NET_INPUT0_BYTES], scores[4];
int main(void) {
  const void *inputs[] = {image};
  void *outputs[] = {scores};
  return net_run(arena, inputs, outputs);
}
"""


def network(dtype="float32"):
    x = te.placeholder((1, 3, 12, 8), "float32", "image")
    y = ops.relu(ops.conv2d(x, ops.constant(KERNEL)) + 1).reshape(1, -1) @ DENSE
    return plait.Graph([x], [y.astype(dtype)])


def self_test(folder, *compiler):
    (folder / "main.c").write_text(SELF_TEST)
    has_context = "net_context" in (folder / "net.h").read_text()
    flags = [*emitted.WARNINGS, f"-DHAS_CONTEXT={has_context:d}", *folder.glob("*.[co]")]
    emitted.execute(*compiler or [emitted.GCC, "-std=c99"], *flags, "-lm", "-o", folder / "main")
    return subprocess.run([folder / "main"]).returncode


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (network, {}),
        (network, {"io_in_arena": True}),
        (network, {"target": "llvm", "threads": 2, "donate": "image"}),
        (network, {"input_by_rows": True}),
        (lambda: network("float16"), {}),
        (lambda: plait.incremental(network(), 2, 2), {"io_in_arena": True}),
    ],
)
def test_the_self_test_passes(model, options, tmp_path):
    plait.emit(model(), tmp_path, self_test=True, **options)
    assert self_test(tmp_path) == 0


@pytest.mark.parametrize("name", ["kws.tflite", None])
def test_the_self_test_finds_a_miscompiled_model(name, published_model, tmp_path):
    plait.emit(published_model(name) if name else network(), tmp_path, self_test=True)
    assert self_test(tmp_path) == 0
    source = tmp_path / "net.c"
    wrong = re.sub(r"(acc\[[^\]]+\]) = 0(\.0f)?;", r"\1 = 9000;", source.read_text())
    source.write_text(wrong)
    assert self_test(tmp_path) == 1


@pytest.mark.parametrize("compiler", ["g++", "clang++-19"])
@pytest.mark.parametrize("options", [{"threads": 2}, {"input_by_rows": True}, {"state": None}])
def test_the_source_is_cpp_too(compiler, options, tmp_path):
    graph = plait.incremental(network("float16"), 2) if "state" in options else network()
    plait.emit(graph, tmp_path, self_test=True, **options)
    assert self_test(tmp_path, compiler, "-std=c++11", "-O1", "-x", "c++") == 0


@pytest.mark.parametrize(
    ("cpu", "compiler"),
    [
        ("generic", "clang-19 --target=wasm32-wasi"),
        ("cortex-m0plus", "arm-none-eabi-gcc -x c++ -mcpu=cortex-m0plus"),
        ("cortex-m4", "arm-none-eabi-gcc -x c++ -mcpu=cortex-m4"),
    ],
)
def test_the_source_builds_for(cpu, compiler, published_model, tmp_path):
    _, source = plait.emit(published_model("kws.tflite"), tmp_path, cpu=cpu)
    emitted.execute(*compiler.split(), *emitted.WARNINGS, "-O1", "-c", source, cwd=tmp_path)
    assert b"net_run" in (tmp_path / "net.o").read_bytes()


def test_hooks_see_each_step_and_its_result(tmp_path):
    plait.emit(network(), tmp_path)
    (tmp_path / "main.c").write_text(HOOKS)
    emitted.execute(emitted.GCC, *emitted.STRICT, "main.c", "-lm", "-o", "main", cwd=tmp_path)
    first, second = map(str.split, emitted.execute(tmp_path / "main").splitlines())
    assert first == ["1", "conv2d", str(4 * 24 * 10 * 6), "1"]
    assert second[:3] == ["2", "matmul", "16"]
    assert float(second[3]) == pytest.approx(DENSE[:, 0].sum(), rel=1e-4)


def test_the_weights_go_to_a_named_section(tmp_path):
    _, source = plait.emit(network(), tmp_path)
    path = emitted.compile_strictly(source, emitted.GCC, '-DNET_WEIGHTS_SECTION=".qspi"')
    (size,) = re.findall(r"^\.qspi\s+(\d+)", emitted.execute("size", "-A", path), re.M)
    assert int(size) >= KERNEL.nbytes + DENSE.nbytes


def test_kernels_and_their_operands_are_named_for_what_they_are(published_model, tmp_path):
    _, source = plait.emit(published_model("kws.tflite"), tmp_path, cpu="cortex-m4")
    kernels = dict(re.findall(r"^KERNEL \w+ (\w+)\(([^)]*)\)", source.read_text(), re.M))
    assert [name.split("_")[1] for name in kernels] == [*["conv2d"] * 3, "avg", "matmul"]
    operands = re.findall(r"(\w+)(?:,|$)", kernels["do_conv2d_1"])
    assert operands == ["input", "weights", "bias", "factor", "offset", "shift", "output"]


def test_explain_fits_120_columns_and_sizes_the_firmware(published_model, capsys, tmp_path):
    require_tools("arm-none-eabi-gcc")
    path = published_model("kws.tflite")
    arguments = ["explain", str(path), "--cpu", "cortex-m4", "--io-in-arena"]
    main(arguments)
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 120
    main([*arguments, "--json"])
    report = json.loads(capsys.readouterr().out)
    header, source = plait.emit(path, tmp_path, cpu="cortex-m4", io_in_arena=True)
    assert report["ram_bytes"] == emitted.macros(header)["ARENA_BYTES"]
    emitted.execute("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-O2", "-c", source, cwd=tmp_path)
    flash = int(emitted.execute("size", tmp_path / "net.o").split()[6])
    assert report["estimated_flash_bytes"] == pytest.approx(flash, rel=0.2)
