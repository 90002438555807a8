"""Zero copy in emitted C, judged by the memory that it uses and not by the report."""

import re

import numpy as np
import pytest

import emitted
import oracles
import plait
from oracles import sample
from plait import ops

MOST_BYTES_OUTSIDE_THE_ARENA = 2048


@pytest.fixture
def build(tmp_path):
    """Emits `function`, checks its memory and its result, and gives the program."""

    def emit_and_check(function, inputs, expected, arena=0, **options):
        _, source = plait.emit(emitted.graph_of(function, *inputs), tmp_path, **options)
        for compiler in emitted.COMPILERS:
            outside = emitted.memory_outside_the_arena(source, compiler, "-O2")
            assert outside <= MOST_BYTES_OUTSIDE_THE_ARENA, compiler
        program = emitted.Program(tmp_path, flags=["-O0", *emitted.SANITIZERS])
        assert program.macros["ARENA_BYTES"] <= arena
        for share in {False, "OUTPUT0_SHARES_INPUT" in program.macros}:
            (result,) = program.run(inputs, [expected], share)
            assert program.status == 0
            assert np.array_equal(result, expected)
            if "donate" not in options:
                assert all(map(np.array_equal, program.inputs_afterwards, inputs))
        return program

    return emit_and_check


def steps(program):
    return len(re.findall(r"/\* Step \d+", (program.folder / "net.c").read_text()))


def test_a_reshape_shares_its_input(build):
    x = np.arange(16, dtype=np.float32)
    program = build(lambda a: ops.reshape(a, (4, 4)), [x], x.reshape(4, 4))
    assert steps(program) == 0
    assert program.macros["OUTPUT0_SHARES_INPUT"] == program.macros["OUTPUT0_SHARES_OFFSET"] == 0


def test_a_channel_shuffle_and_a_multiply_are_one_kernel(build):
    def function(module, a):
        grouped = module.reshape(a, (1, 2, 58, 14, 14))
        return module.reshape(module.transpose(grouped, (0, 2, 1, 3, 4)), a.shape) * 2

    x = np.arange(116 * 14 * 14, dtype=np.float32).reshape(1, 116, 14, 14)
    assert steps(build(lambda a: function(ops, a), [x], function(np, x))) == 1


def test_reshapes_a_concatenation_and_a_cast_are_one_pass(build):
    rng = np.random.default_rng(0)
    xs = [rng.integers(-128, 128, (1, n, n, 8), np.int8) for n in (66, 34, 18, 10, 6)]
    program = build(
        lambda *a: ops.concatenate(ops.reshape(x, -1) for x in a).astype("int32"),
        xs,
        np.concatenate(xs, axis=None, dtype=np.int32),
    )
    assert steps(program) == 1


# 300 pointers alone would overflow the stack's allowance.
@pytest.mark.parametrize("count, axis", [(2, 2), (16, 1), (40, 2), (300, 0)])
def test_a_concatenation_and_a_cast_are_one_pass(build, count, axis):
    rng = np.random.default_rng(count)
    shapes = [[1 + i % 2 if d == axis else 2 + d for d in range(3)] for i in range(count)]
    xs = [rng.integers(-128, 128, shape, np.int8) for shape in shapes]
    expected = np.concatenate(xs, axis, dtype=np.int32)
    assert steps(build(lambda *a: ops.concatenate(a, axis).astype("int32"), xs, expected)) == 1


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("constant", [False, True])
def test_a_convolution_makes_no_padded_copy(build, constant, padding):
    x, weights = sample((1, 16, 96, 96)), sample((16, 16, 3, 3), seed=1)
    build(
        lambda a, w=weights: ops.conv2d(a, w, padding=padding),
        [x] if constant else [x, weights],
        oracles.conv2d(x, weights, padding=[(padding, padding)] * 2),
        arena=x.nbytes / 8,
    )


@pytest.mark.parametrize("constant, axis", [(False, 1), (True, 0), (True, 1)])
def test_two_matmuls_write_straight_into_their_concatenation(build, constant, axis):
    x, *weights = sample((61, 128)), sample((128, 90), seed=1), sample((128, 90), seed=2)
    build(
        lambda a, *given: ops.concatenate([a @ w for w in given or weights], axis),
        [x] if constant else [x, *weights],
        np.concatenate([x @ w for w in weights], axis),
        arena=4096,
    )


@pytest.mark.parametrize("options", [{}, {"donate": "x0"}], ids=["kept", "donated"])
def test_a_small_update_of_a_large_tensor(build, options):
    x, update = np.ones((4096, 4096), np.int8), np.arange(2, 18, dtype=np.int8).reshape(2, 8)
    expected = x.copy()
    expected[100:102, 7:15] = update
    program = build(lambda a, u: ops.strided_set(a, u, (100, 7)), [x, update], expected, **options)
    for macro in ("OUTPUT0_SHARES_INPUT", "INPUT0_OVERWRITTEN"):
        assert (macro in program.macros) == bool(options)


# Only rows 100 to 103, which are whole pages of up to 64 KiB, can be read or written.
ONLY_THE_UPDATE = r"""
#define _DEFAULT_SOURCE
#include <sys/mman.h>
#include "net.h"
int main(void) {
  float (*x)[4096] = mmap(0, NET_INPUT0_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const float update[2][8] = {{1}, {0, 2}};
  const int64_t begin[2] = {100, 7};
  const void *inputs[] = {x, update, begin};
  void *outputs[] = {x};
  if (mprotect(x[100], 4 * sizeof *x, PROT_READ | PROT_WRITE) != 0) return 2;
  return net_run(0, inputs, outputs) != 0 || x[100][7] != 1 || x[101][8] != 2;
}
"""


@pytest.mark.parametrize("target", ["c", "llvm"])
@pytest.mark.parametrize("at_run_time", [False, True])
def test_a_donated_update_touches_no_other_row(tmp_path, at_run_time, target):
    arrays = np.empty((4096, 4096), np.float32), sample((2, 8)), np.array([0, 0])
    graph = emitted.graph_of(
        lambda a, u, at: ops.strided_set(a, u, at if at_run_time else (100, 7)), *arrays
    )
    _, model = plait.emit(graph, tmp_path, target=target, donate="x0")
    (tmp_path / "main.c").write_text(ONLY_THE_UPDATE)
    emitted.execute(emitted.GCC, *emitted.STRICT, "main.c", model, "-o", "main", cwd=tmp_path)
    emitted.execute(tmp_path / "main")
