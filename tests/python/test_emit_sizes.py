"""Emitted C and objects take sizes at run time, within their bounds, in one static arena."""

import ctypes

import numpy as np
import pytest

import emitted
import oracles
import plait
from emitted_state import aligned
from oracles import sample
from plait import ops, te

pytestmark = pytest.mark.parametrize("target", ["c", "llvm"])


def build(graph, folder, **options):
    plait.emit(graph, folder, **options)
    return emitted.sanitized(folder)


def check(program, sizes, inputs, wanted):
    for got, array in zip(program.run_at(sizes, inputs, wanted), wanted, strict=True):
        np.testing.assert_array_equal(got, array, strict=True)


def status_at(program, sizes, inputs):
    program.run(inputs, program.room_for_outputs(), sizes=sizes)
    return program.status


@pytest.mark.parametrize("options", [{}, {"threads": 2, "io_in_arena": True}], ids=str)
def test_a_layer_at_each_batch_and_length(target, options, tmp_path):
    x, w = te.placeholder(("batch", "length", 6), name="x"), sample((6, 5), seed=1)
    y = ops.relu(x @ w)
    graph = plait.Graph([x], [ops.sum(y, 1), y.reshape(-1, 5), ops.sum(y)])
    program = build(graph, tmp_path, target=target, bounds={"batch": 3, "length": 19}, **options)
    assert [program.macros[f"BOUND_OF_{name}"] for name in ("BATCH", "LENGTH")] == [3, 19]
    assert program.macros["INPUT0_BYTES"] == 3 * 19 * 6 * 4
    for batch, length in [(0, 0), (0, 5), (2, 0), (1, 1), (2, 7), (3, 19)]:
        a = sample((batch, length, 6))
        b = np.maximum(a @ w, 0)
        wanted = [b.sum(1), b.reshape(-1, 5), np.asarray(b.sum())]
        check(program, {"batch": batch, "length": length}, [a], wanted)
        assert program.shapes == {0: (batch, 5), 1: (batch * length, 5)}


def test_an_image_of_any_smaller_size(target, tmp_path):
    x, w = te.placeholder((1, 2, "height", "width"), name="x"), sample((3, 2, 3, 3), seed=1)
    geometry = {"stride": (2, 2), "padding": ((1, 1), (1, 1))}
    graph = plait.Graph([x], [ops.conv2d(x, w, **geometry)])
    program = build(graph, tmp_path, target=target, bounds={"height": 12, "width": 17})
    for height, width in [(1, 1), (2, 9), (7, 4), (12, 17)]:
        a = sample((1, 2, height, width))
        check(program, {"height": height, "width": width}, [a], [oracles.conv2d(a, w, **geometry)])
        assert program.shapes == {0: (1, 3, (height + 1) // 2, (width + 1) // 2)}


def test_a_size_outside_its_bound_returns_a_code(target, tmp_path):
    """The ports have no bytes, so a run that went on would be caught."""
    x, nothing = te.placeholder(("n",), name="x"), [np.zeros(0, "f")]
    program = build(plait.Graph([x], [x + 1]), tmp_path, target=target, bounds={"n": 8})
    for n in (9, -1, 2**32, 2**32 + 1, 2**63 - 1, -(2**63)):
        program.run(nothing, nothing, sizes={"n": n})
        assert program.status != 0, n
    check(program, {"n": 8}, [sample(8)], [sample(8) + 1])


def test_sizes_that_do_not_suit_an_operator_return_a_code(target, tmp_path):
    x, y = te.placeholder(("n",), name="x"), te.placeholder(("m",), name="y")
    graph = plait.Graph([x, y], [x + y, x[2]])
    program = build(graph, tmp_path, target=target, bounds={"n": 8, "m": 8})
    for n, m in [(4, 5), (5, 4), (2, 2), (0, 0)]:
        assert status_at(program, {"n": n, "m": m}, [sample(n), sample(m)]) != 0, (n, m)
    a, b = sample(3), sample(3, seed=1)
    check(program, {"n": 3, "m": 3}, [a, b], [a + b, np.asarray(a[2])])


def test_a_shape_that_comes_from_data(target, tmp_path):
    x = te.placeholder(("n", 3), name="x")
    rows, columns = ops.nonzero(x > 0)
    graph = plait.Graph([x], [columns, ops.take(x, rows, 0)])
    program = build(graph, tmp_path, target=target, bounds={"n": 7})
    assert program.macros["OUTPUT0_BYTES"] == 7 * 3 * 8
    for a in [sample((0, 3)), sample((5, 3)), np.zeros((3, 3), "f"), np.ones((7, 3), "f")]:
        at = np.nonzero(a > 0)
        check(program, {"n": len(a)}, [a], [at[1], a[at[0]]])
        assert program.shapes == {0: (len(at[0]),), 1: (len(at[0]), 3)}


def test_emitting_needs_every_bound(target, tmp_path):
    x = te.placeholder(("batch", "length"), name="x")
    with pytest.raises(plait.Error, match=r"(?s)(?=.*'length').*bound"):
        plait.emit(plait.Graph([x], [x + 1]), tmp_path, target=target, bounds={"batch": 2})
    assert list(tmp_path.iterdir()) == []


CACHE_CALLER = """
#include "net.h"
int append(void *arena, void *state, int64_t count, const void *rows, void *sums, void *all) {
  int64_t sizes[NET_SIZE_SLOTS] = {0};
  const void *inputs[1];
  void *outputs[2];
  net_context context = {0};
  int status;
  inputs[0] = rows, outputs[0] = sums, outputs[1] = all;
  sizes[NET_SLOT_OF_NEW] = count;
  context.arena = arena, context.state = state, context.sizes = sizes;
  status = net_run_with(&context, inputs, outputs);
  return status ? -1 : (int)sizes[NET_OUTPUT1_SHAPE_SLOT];
}
"""


def test_a_cache_that_grows_as_state(target, tmp_path):
    past, new = te.placeholder(("past", 3), name="past"), te.placeholder(("new", 3), name="new")
    present = ops.concatenate([past, new])
    outputs = {"present": present, "sums": ops.sum(present, 0), "doubled": present * 2}
    options = {"bounds": {"past": 8, "new": 4}, "state": {"past": "present"}}
    header, source = plait.emit(
        plait.Graph([past, new], outputs), tmp_path, target=target, **options
    )
    facts, caller, path = emitted.macros(header), tmp_path / "caller.c", tmp_path / "net.so"
    caller.write_text(CACHE_CALLER)
    emitted.execute(emitted.GCC, *emitted.STRICT, "-shared", "-fPIC", caller, source, "-o", path)
    library = ctypes.CDLL(str(path))
    library.append.argtypes = [*[ctypes.c_void_p] * 2, ctypes.c_int64, *[ctypes.c_void_p] * 3]

    def dirty(name):
        return aligned(facts[name], b"\xff" * facts[name])

    state = dirty("STATE_BYTES")

    def append(rows):
        """The sums and the doubled cache, or None if the run fails."""
        arena, sums, doubled = map(dirty, ["ARENA_BYTES", "OUTPUT0_BYTES", "OUTPUT1_BYTES"])
        ports = (x.ctypes.data for x in (rows, sums, doubled))
        length = library.append(arena.ctypes.data, state.ctypes.data, len(rows), *ports)
        if length < 0:
            return None
        return sums.view("f").tolist(), doubled.view("f").reshape(-1, 3)[:length].tolist()

    for stream in range(2):
        library.net_init_state(ctypes.c_void_p(state.ctypes.data))
        cache = np.zeros((0, 3), "f")
        # 5 is past the bound of one step, and the last two find the cache past its own.
        for step, count in enumerate([0, 3, 5, 4, 0, 1, 4, 1, 0]):
            fits = count <= 4 and len(cache) <= 8
            rows = sample((count, 3), seed=10 * stream + step)
            cache = np.concatenate([cache, rows]) if fits else cache
            wanted = (cache.sum(0).tolist(), (cache * 2).tolist()) if fits else None
            assert append(rows) == wanted, f"step {step}"
