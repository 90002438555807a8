"""Emitted C keeps the IR's arithmetic where C's own is undefined or differs."""

import numpy as np
import pytest

import emitted
import plait
from oracles import DTYPES
from plait import ops, te
from plait._internal import interpret

ON_ANY = ["equal", "not_equal", "less", "less_equal", "minimum", "maximum", "logical_xor"]
ON_NUMBERS = ["add", "subtract", "multiply", "floor_divide", "remainder", "fmod"]
ON_BITS = ["bitwise_and", "bitwise_or", "bitwise_xor"]
FROM_LIBM = [ops.exp, ops.log, ops.tanh, ops.erf, ops.sin, ops.cos, lambda a: ops.power(a, a)]


def edges(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        values = [0, 0.5, 1, 1.5, 2.5, 127.9, 128, 256, 2049, 65519, 65520, 3 * 2.0**-25]
        values += [2.0**n for n in (15, 31, 32, 63, 64)]
        values += [info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
        with np.errstate(over="ignore"):
            return np.array([sign * float(x) for x in values for sign in (1, -1)]).astype(dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, -1, -7, info.bits - 1, info.bits, 2049, 65520, 2**24 + 1]
    values += [info.min, info.min + 1, info.max - 1, info.max]
    return np.array([x for x in values if info.min <= x <= info.max], dtype)


def exact_operations(a, b):
    kind = a.dtype.kind
    names = ON_ANY + {"b": ON_BITS, "f": [*ON_NUMBERS, "divide"]}.get(
        kind, [*ON_NUMBERS, *ON_BITS, "left_shift", "right_shift"]
    )
    results = [getattr(ops, name)(a, b) for name in names]
    results += [ops.where(a < b, a, b), *(b.astype(dtype) for dtype in DTYPES)]
    if kind != "b":
        results += [-b, abs(b), ops.sign(b), a * b + a]
    unary = [ops.floor, ops.ceil, ops.round, ops.sqrt, ops.isnan] if kind == "f" else [ops.invert]
    return results + [function(b) for function in unary]


def compare(folder, graph, inputs, rtol=0, **build):
    expected = interpret(graph, inputs)
    plait.emit(graph, folder)
    results = emitted.Program(folder, **build).run(inputs, expected)
    for name, got, wanted in zip(graph.outputs, results, expected, strict=True):
        if rtol:
            np.testing.assert_allclose(got, wanted, rtol, np.finfo(got.dtype).tiny, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_operation_on_edge_values(tmp_path, dtype):
    inputs = [edges(dtype)[:, None], edges(dtype)]
    graph = emitted.graph_of(exact_operations, *inputs)
    compare(tmp_path, graph, inputs, flags=["-O0", *emitted.SANITIZERS])
    emitted.compile_strictly(tmp_path / "net.c", emitted.CLANG)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_functions_of_the_c_library(tmp_path, dtype):
    graph = emitted.graph_of(lambda a: [function(a) for function in FROM_LIBM], edges(dtype))
    compare(tmp_path, graph, [edges(dtype)], rtol=4 * np.finfo(dtype).eps, flags=["-O0"])


@pytest.mark.parametrize("compiler", emitted.COMPILERS)
def test_a_multiply_and_an_add_round_twice_even_where_they_could_fuse(compiler, monkeypatch):
    monkeypatch.setenv("CC", f"{compiler} -march=native")
    emitted.require_tools(compiler)
    a, b = np.random.default_rng(0).standard_normal((2, 100), np.float32)
    module = plait.compile(emitted.graph_of(lambda p, q: p * q + p, a, b), "c")
    assert module(a, b).tobytes() == (a * b + a).tobytes()


@pytest.mark.parametrize("compiler", emitted.COMPILERS)
def test_constants_keep_their_bits(tmp_path, compiler):
    """Short arrays are written as numbers, and long ones as strings, which may hold any byte."""
    rng = np.random.default_rng(0)
    arrays = [edges(dtype)[edges(dtype) == edges(dtype)] for dtype in DTYPES]
    arrays.append(np.array([0x7FC00001, 0xFFC12345], np.uint32).view(np.float32))
    arrays.append(rng.integers(0, 2**64, 777, np.uint64))
    arrays.append(np.frombuffer(b'??/\\"\n\r%s*/\x000\x018' * 143, np.uint8))
    plait.emit(plait.Graph([], [ops.constant(array) for array in arrays]), tmp_path)
    results = emitted.Program(tmp_path, compiler, ["-O0"]).run([], arrays)
    assert [x.tobytes() for x in results] == [x.tobytes() for x in arrays]


@pytest.mark.parametrize("compiler", emitted.COMPILERS)
def test_literals_at_the_ends_of_their_types(tmp_path, compiler):
    inputs = [edges(dtype) for dtype in DTYPES[1:]]

    def with_literals(x):
        info = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
        ends = [float(info.min), -np.inf, np.nan] if x.dtype.kind == "f" else [info.min, info.max]
        return [te.compute(x.shape, lambda i, n=n: ops.where(x[i] < n, x[i], n)) for n in ends]

    graph = emitted.graph_of(lambda *xs: [y for x in xs for y in with_literals(x)], *inputs)
    compare(tmp_path, graph, inputs, compiler=compiler, flags=["-O0"])
