"""A byte moves only when it must, and the report says why."""

import gc
import weakref

import numpy as np
import pytest

import oracles
import plait
from modules import read_only
from oracles import sample
from plait import ops, te
from plait._internal import interpret

TARGETS = ["llvm"]


@pytest.fixture(params=TARGETS)
def run(request):
    """Compiles and calls `function` of inputs x0, x1... Gives the result and the report."""

    def compile_and_call(function, *arrays, donate=(), **options):
        inputs = [te.placeholder(a.shape, a.dtype, f"x{i}") for i, a in enumerate(arrays)]
        graph = plait.Graph(inputs, function(*inputs))
        module = plait.compile(graph, request.param, donate=donate, **options)
        kept = [(a, a.copy()) for x, a in zip(inputs, arrays, strict=True) if x.name not in donate]
        result = module(*arrays)
        assert all(np.array_equal(*pair) for pair in kept), "an input was overwritten"
        return result, module.report

    return compile_and_call


def numbered(*shape, dtype="float32"):
    """Every element differs, so one in the wrong place shows."""
    return np.arange(np.prod(shape)).astype(dtype).reshape(shape)


def cost(report):
    return len(report["kernels"]), report["arena_bytes"], report["copied_bytes"]


def assert_equal(got, wanted):
    np.testing.assert_array_equal(got, wanted, strict=True)


def shuffle(module, x, groups=2):
    """ShuffleNet's channel shuffle, in `ops` or in NumPy."""
    n, c, h, w = x.shape
    grouped = module.reshape(x, (n, groups, c // groups, h, w))
    return module.reshape(module.transpose(grouped, (0, 2, 1, 3, 4)), x.shape)


# Views


@pytest.mark.parametrize(
    "view",
    [
        lambda m, x: m.reshape(x, (4, 4)),
        lambda m, x: x,
        lambda m, x: x[5:11],
        lambda m, x: m.reshape(x, (2, 2, 4))[1, None, 1:],
        lambda m, x: m.transpose(m.transpose(m.reshape(x, (2, 8)))),
        lambda m, x: m.flip(m.flip(x)[2:]),
    ],
)
def test_a_contiguous_view_of_an_input_needs_no_kernel(run, view):
    x = numbered(16)
    y, report = run(lambda a: view(ops, a), x, no_copies=True)
    assert cost(report) == (0, 0, 0)
    assert_equal(y, view(np, x))
    assert y.ctypes.data == view(np, x).ctypes.data
    assert y.flags.writeable


def test_a_view_keeps_its_base_alive_and_is_as_read_only(run):
    x = np.arange(16, dtype=np.float32)
    y, _ = run(lambda a: a[4:], x)
    base = weakref.ref(x)
    del x
    gc.collect()
    assert base() is not None
    assert_equal(y, numbered(16)[4:])
    del y
    assert base() is None

    y, _ = run(lambda a: a[4:], read_only(numbered(16)))
    with pytest.raises(ValueError, match="read-only"):
        y[0] = 0


def test_a_view_of_an_input_with_gaps_is_a_view_of_its_dense_copy(run):
    x = numbered(32)[::2]
    y, _ = run(lambda a: ops.reshape(a, (4, 4)), x)
    assert_equal(y, x.reshape(4, 4))
    assert not np.shares_memory(x, y)


def test_a_channel_shuffle_and_a_multiply_are_one_kernel(run):
    x = numbered(1, 116, 14, 14)
    y, report = run(lambda a: shuffle(ops, a) * 2, x)
    assert cost(report) == (1, 0, 0)
    assert_equal(y, shuffle(np, x) * 2)


@pytest.mark.parametrize(
    "view",
    [
        lambda m, x: m.transpose(x),
        lambda m, x: m.flip(x),
        lambda m, x: x[1:, ::2],
        lambda m, x: m.pad(x, 1),
        lambda m, x: m.reshape(m.transpose(x), (2, -1)),
    ],
)
def test_a_view_folds_into_its_consumer_or_its_producer(run, view):
    x, w = sample((6, 8)), sample((8, 10), seed=1)
    y, report = run(lambda a: ops.sum(view(ops, a), axis=1), x)
    assert cost(report) == (1, 0, 0)
    assert_equal(y, view(np, x).sum(axis=1))
    y, report = run(lambda a, b: view(ops, a @ b), x, w)
    assert (report["arena_bytes"], report["copied_bytes"]) == (0, 0)
    assert_equal(y, view(np, x @ w))


# Concatenation


def test_reshapes_a_concatenation_and_a_cast_are_one_pass(run):
    rng = np.random.default_rng(0)
    xs = [rng.integers(-128, 128, (1, n, n, 8), np.int8) for n in (66, 34, 18, 10, 6)]
    assert [x.size for x in xs] == [34848, 9248, 2592, 800, 288]
    y, report = run(lambda *a: ops.concatenate(ops.reshape(x, -1) for x in a).astype("int32"), *xs)
    assert cost(report) == (1, 0, 0)
    assert_equal(y, np.concatenate(xs, axis=None, dtype=np.int32))


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("count", [2, 5, 300])
def test_a_concatenation_and_a_cast_are_one_pass(run, count, axis):
    rng = np.random.default_rng(count)
    shapes = [[1 + i % 4 if d == axis else 5 + d for d in range(3)] for i in range(count)]
    xs = [rng.integers(-128, 128, shape, np.int8) for shape in shapes]
    y, report = run(lambda *a: ops.concatenate(a, axis).astype("int32"), *xs)
    assert cost(report) == (1, 0, 0)
    assert_equal(y, np.concatenate(xs, axis, dtype=np.int32))


@pytest.mark.parametrize("axis", range(2))
@pytest.mark.parametrize("constant", [False, True])
def test_two_matmuls_write_straight_into_their_concatenation(run, constant, axis):
    x, *weights = sample((61, 128)), sample((128, 90), seed=1), sample((128, 90), seed=2)
    y, report = run(
        lambda a, *given: ops.concatenate([a @ w for w in given or weights], axis),
        *([x] if constant else [x, *weights]),
    )
    assert report["copied_bytes"] == 0
    assert report["arena_bytes"] <= 4096
    assert_equal(y, np.concatenate([x @ w for w in weights], axis))


# Padding


@pytest.mark.parametrize("padding", [0, 1])
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("by_pad", [False, True])
def test_a_convolution_makes_no_padded_copy(run, by_pad, constant, padding):
    x, weights = sample((1, 16, 96, 96)), sample((16, 16, 3, 3), seed=1)
    border = [(padding, padding)] * 2

    def convolve(a, w=weights):
        if by_pad:
            return ops.conv2d(ops.pad(a, [(0, 0), (0, 0), *border]), w)
        return ops.conv2d(a, w, padding=padding)

    y, report = run(convolve, *([x] if constant else [x, weights]), threads=2)
    kernels, arena, copied = cost(report)
    assert (kernels, copied) == (1, 0)
    assert arena <= x.nbytes / 8
    assert_equal(y, oracles.conv2d(x, weights, padding=border))


# In place


@pytest.mark.parametrize("donate", [(), ("x0",)])
def test_a_small_update_of_a_large_tensor(run, donate):
    x, update = np.ones((4096, 4096), np.float32), numbered(2, 8) + 2
    y, report = run(lambda a, u: ops.strided_set(a, u, (100, 7)), x, update, donate=donate)
    assert np.shares_memory(x, y) == bool(donate)
    assert report["arena_bytes"] == 0
    assert report["copied_bytes"] == update.nbytes + (0 if donate else x.nbytes)
    assert_equal(y[100:102, 7:15], update)
    assert np.count_nonzero(y == 1) == x.size - update.size


def assigned(x, *updates):
    result = x.copy()
    for key, values in updates:
        result[key] = values
    return result


ROWS = np.arange(16).reshape(2, 8) * 3 - 20
UPDATES = {
    "strides": (
        lambda x, u, at: ops.strided_set(x, u, (3, 40), (5, -2)),
        lambda x, u: [(np.s_[3:9:5, 40:24:-2], u)],
    ),
    "run-time offset": (
        lambda x, u, at: ops.strided_set(x, u, at),
        lambda x, u: [(np.s_[9:11, 30:38], u)],
    ),
    "run-time offset and strides": (
        lambda x, u, at: ops.strided_set(x, u, (at[0], 1), (2, 3)),
        lambda x, u: [(np.s_[9:13:2, 1:25:3], u)],
    ),
    "scatter": (
        lambda x, u, at: ops.scatter(x, ROWS, u),
        lambda x, u: [((ROWS, np.arange(8)), u)],
    ),
    "scatter at run time": (
        lambda x, u, at: ops.scatter(x, ROWS + at[0], u),
        lambda x, u: [((ROWS + 9, np.arange(8)), u)],
    ),
    "chain": (
        lambda x, u, at: ops.strided_set(ops.strided_set(x, u, at), ops.flip(u), (10, 33)),
        lambda x, u: [(np.s_[9:11, 30:38], u), (np.s_[10:12, 33:41], np.flip(u))],
    ),
    "computed from its base": (
        lambda x, u, at: ops.strided_set(x, x[0:2, 0:8] + u, (1, 3)),
        lambda x, u: [(np.s_[1:3, 3:11], x[0:2, 0:8] + u)],
    ),
}


@pytest.mark.parametrize("donate", [(), ("x0",)])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_is_in_place_only_if_its_base_is_donated(run, name, donate):
    function, assignments = UPDATES[name]
    x, update = numbered(64, 48), -1 - numbered(2, 8)
    updates = assignments(x, update)
    expected = assigned(x, *updates)
    y, report = run(function, x, update, np.array([9, 30]), donate=donate)
    assert_equal(y, expected)
    assert (y.ctypes.data == x.ctypes.data) == bool(donate)
    assert report["arena_bytes"] <= 256
    whole = 0 if donate else x.nbytes
    assert whole <= report["copied_bytes"] <= whole + len(updates) * update.nbytes


@pytest.mark.parametrize("donate", [(), ("x0",)])
@pytest.mark.parametrize("source, begin", [(0, 1), (1, 0)])
def test_an_update_that_is_a_shifted_part_of_its_base_reads_old_values(run, source, begin, donate):
    x, part = numbered(64, 48), np.s_[source : source + 63, source : source + 47]
    expected = assigned(x, (np.s_[begin : begin + 63, begin : begin + 47], x[part]))
    y, _ = run(lambda a: ops.strided_set(a, a[part], (begin, begin)), x, donate=donate)
    assert_equal(y, expected)


@pytest.mark.parametrize("begin", [(63, 0), (0, 41), (-1, 0), (2**62, 0)])
def test_an_offset_out_of_range_is_an_error_and_writes_nothing_beyond_the_tensor(run, begin):
    memory = np.zeros((3, 64, 48), np.float32)
    with pytest.raises(IndexError, match="strided_set"):
        run(ops.strided_set, memory[1], numbered(2, 8) + 1, np.array(begin), donate=["x0"])
    assert not memory[::2].any()


def test_element_wise_work_reuses_a_donated_input(run):
    x, bias = sample((33, 17)), sample(17, seed=1)
    expected = np.maximum(x + bias, 0)
    y, report = run(lambda a, b: ops.relu(a + b), x, bias, donate=["x0"])
    assert cost(report) == (1, 0, 0)
    assert y.ctypes.data == x.ctypes.data
    assert_equal(y, expected)


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: [m.transpose(x) + x],
        lambda m, x: [m.flip(x) * 2],
        lambda m, x: [x - x[0]],
        lambda m, x: [x @ x],
        lambda m, x: [x + 1, x[3]],
        lambda m, x: [x[3], x + 1],
        lambda m, x: [x + 1, x * 2, m.sum(x, axis=0)],
    ],
)
def test_a_donated_input_is_kept_while_it_is_needed(run, function):
    x = sample((40, 40))
    expected = function(np, x.copy())
    results, _ = run(lambda a: function(ops, a), x, donate=["x0"])
    for got, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
        assert_equal(got, wanted)


# Whole networks


def convolve(x, filters, size=1, groups=1):
    weights = sample((filters, x.shape[1] // groups, size, size), seed=x.shape[1] + size) / 8
    return ops.relu(ops.conv2d(x, weights, padding=size // 2, groups=groups))


def shuffle_net(x):
    x = convolve(x, 48, 3)
    for _ in range(3):
        kept, y = ops.split(x, 2, axis=1)
        y = convolve(convolve(convolve(y, 24), 24, 3, groups=24), 24)
        x = shuffle(ops, ops.concatenate([kept, y], axis=1))
    return convolve(x, 32)


def dense_net(x):
    features = [convolve(x, 32, 3)]
    for _ in range(4):
        y = ops.relu(ops.concatenate(features, axis=1) * 0.5 + 1)
        features.append(convolve(convolve(y, 64), 16, 3))
    return ops.avg_pool2d(convolve(ops.concatenate(features, axis=1), 32), 2)


def assert_no_copy_and_a_tight_arena(module):
    assert (module.report["copies"], module.report["copied_bytes"]) == ([], 0)
    assert 0 < module.report["arena_bytes"] <= 1.05 * module._compiled.peak_live_bytes()


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("network", [shuffle_net, dense_net])
def test_a_small_network_copies_nothing(network, target):
    x, image = te.placeholder((1, 3, 10, 10)), sample((1, 3, 10, 10))
    graph = plait.Graph([x], [network(x)])
    module = plait.compile(graph, target, threads=2)
    assert_no_copy_and_a_tight_arena(module)
    (expected,) = interpret(graph, [image])
    assert np.linalg.norm(module(image) - expected) < 1e-5 * np.linalg.norm(expected)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["ultraface.onnx", "fastestdet.onnx"])
def test_a_published_model_copies_nothing(name, threads, published_model):
    assert_no_copy_and_a_tight_arena(plait.compile(published_model(name), threads=threads))


# Copies that remain

REMAINING = [
    ("transpose", lambda m, x: m.transpose(x), 192),
    ("flip", lambda m, x: m.flip(x), 192),
    ("slice", lambda m, x: x[:, ::2], 96),
    ("broadcast_to", lambda m, x: m.broadcast_to(x, (3, 6, 8)), 576),
    ("pad", lambda m, x: m.pad(x, 1), 192),
    ("concatenate", lambda m, x: m.concatenate([x + 1, x[:5]]), 160),
    ("take", lambda m, x: m.take(x, [3, 1, 1], 0), 96),
]


@pytest.mark.parametrize("op, function, nbytes", REMAINING, ids=[row[0] for row in REMAINING])
def test_a_copy_that_must_remain_is_reported_or_refused(run, op, function, nbytes):
    x = numbered(6, 8)
    y, report = run(lambda a: function(ops, a), x)
    assert_equal(y, function(np, x))
    assert not np.shares_memory(x, y)
    (copy,) = report["copies"]
    assert (copy["op"], copy["bytes"], report["copied_bytes"]) == (op, nbytes, nbytes)
    assert "'x0'" in copy["reason"]

    with pytest.raises(plait.CopyError, match=f"{op} copies {nbytes} bytes") as refusal:
        run(lambda a: function(ops, a), x, no_copies=True)
    assert isinstance(refusal.value, plait.Error)
    assert copy["reason"] in str(refusal.value)


def test_two_outputs_of_one_value_are_apart(run):
    x = numbered(6, 8)
    (first, second), report = run(lambda a: [a + 1] * 2, x)
    assert report["copied_bytes"] == x.nbytes
    assert not np.shares_memory(first, second)
    assert_equal(first, x + 1)
    assert_equal(second, x + 1)


def test_the_report_shows_the_copy_that_a_disabled_pass_leaves(run):
    x = numbered(16)
    y, report = run(lambda a: ops.reshape(a, (4, 4)), x, disable=["alias_views"])
    assert cost(report) == (1, 0, x.nbytes)
    assert not np.shares_memory(x, y)
    assert list(report) == [
        "kernels", "copies", "copied_bytes", "packed_bytes", "arena_bytes", "weight_bytes", "macs",
        "offloaded_macs",
    ]  # fmt: skip
