"""Sorting and selection, against NumPy's stable sort and ONNX Runtime's TopK."""

import numpy as np
import pytest

import oracles
import plait
from modules import compile_function
from onnx_models import Builder, agree, ints
from oracles import DTYPES, check
from plait import ops, te


def with_ties(shape, dtype):
    """Each of a few values many times over, among them the type's least and greatest."""
    dtype, random = np.dtype(dtype), np.random.default_rng(shape)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, tiny, -tiny, *random.normal(size=9)]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [low, low + 1, high - 1, high, high // 2, high // 2 + 1, 0, 1, 5]
    return random.choice(np.array(values, dtype), shape)


def assert_selects(x, k, axis=-1, largest=True, **options):
    source = te.placeholder(x.shape, x.dtype)
    graph = plait.Graph([source], ops.top_k(source, k, axis, largest=largest))
    values, indices = plait.compile(graph, **options)(x)
    wanted_values, wanted_indices = oracles.top_k(x, k, axis, largest)
    np.testing.assert_array_equal(indices, wanted_indices, strict=True)
    assert values.tobytes() == wanted_values.tobytes()  # Even the sign of a zero.


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_sorts_as_in_numpy(dtype):
    x = with_ties((3, 37), dtype)
    expected = [np.sort(x), np.argsort(x, stable=True), np.argsort(x, None, stable=True)]
    expected += oracles.top_k(x, 2, 0)
    check(
        lambda t: [ops.sort(t), ops.argsort(t), ops.argsort(t, None), *ops.top_k(t, 2, 0)],
        [x],
        expected,
    )


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("shape", "k", "axis"),
    [
        ((1001,), 1001, 0),  # The network, in blocks.
        ((70, 17), 70, 0),  # The network, across rows.
        ((3, 90), 4, 1),  # Passes.
        ((2, 5003), 3, 1),  # Rounds of passes.
        ((9001, 2), 131, 0),  # Rounds of networks.
        ((777,), 1, 0),
    ],
)
def test_each_method_keeps_the_order_of_ties(shape, k, axis, dtype, target):
    assert_selects(with_ties(shape, dtype), k, axis, largest=k % 2, target=target)


@pytest.mark.parametrize("seed", range(24))
def test_random_extents(seed):
    random = np.random.default_rng(seed)
    count = int(2 ** random.uniform(0, 15))
    k = int(count ** random.random()) if seed % 4 else count
    x = random.normal(size=(random.choice([1, 2, 19]), count)).astype("f")
    x = [x, np.sort(x), -np.sort(x), x.round()][seed // 4 % 4]
    assert_selects(x, k, largest=seed % 3, threads=1 + seed % 2)


@pytest.mark.parametrize(("shape", "k"), [((0,), 0), ((5,), 0), ((0, 4), 2), ((1,), 1)])
def test_nothing_and_one(shape, k):
    assert_selects(np.ones(shape, "f"), k)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("count", "k"), [(49152, 50), (20000, 20000)])
def test_the_ties_are_those_of_onnx_runtime(count, k, largest):
    b, x = Builder(), np.random.default_rng(0).normal(size=(1, count)).round(1).astype("f")
    agree(b, b.node("TopK", b.input(x), ints(k), largest=largest, outputs=["values", "indices"]))


def test_code_does_not_grow_with_k_and_work_is_not_k_passes():
    def source(count, k):
        return compile_function(lambda x: {"y": ops.top_k(x, k)[1]}, (count,)).source("tir")

    assert len(source(20000, 20000)) < 2 * len(source(200, 200))
    assert "in 0..300 ordered" not in source(672000, 300)


def test_k_must_fit():
    with pytest.raises(ValueError, match="top_k: received k = 4, expected 0 to 3"):
        ops.top_k(te.placeholder((3,)), 4)
