"""What the fuzzers found in free dimensions, each in its smallest form."""

import numpy as np
import onnx.parser
import pytest

import plait
from onnx_models import Builder, floats, open_onnxruntime
from oracles import attention, sample
from plait import ops, te
from plait._dim import longer


def check(build, twin, lengths, row=()):
    x = te.placeholder(("n", *row), name="x")
    module = plait.compile(plait.Graph([x], [build(x)]), bounds={"n": max(lengths)})
    for n in lengths:
        a = np.arange(n * np.prod(row, dtype=int), dtype="f").reshape(n, *row)
        np.testing.assert_array_equal(module(a), twin(a.copy()), strict=True)


def test_an_update_begins_at_a_free_position():
    def twin(a):
        a[-1] = 7
        return a

    row = np.full((1, 4), 7, "f")
    check(lambda x: ops.strided_set(x, row, [x.shape[0] - 1, 0]), twin, [1, 2, 5], (4,))


@pytest.mark.parametrize(("begin", "stride"), [(0, 2), (-1, -1), (-1, -3)])
def test_an_update_strides_along_a_free_axis(begin, stride):
    def twin(a):
        a[begin::stride] *= -1
        return a

    check(lambda x: ops.strided_set(x, -x[begin::stride], [begin], [stride]), twin, [1, 2, 7])


def test_all_but_the_last_of_nothing_is_nothing():
    def shifted(x):
        return x[: x.shape[0] - 1]

    check(shifted, shifted, [0, 1, 6])


def test_the_end_of_a_slice_that_is_negative_only_at_small_sizes_counts_from_the_start():
    def first_two(x):
        return x[: -longer(4 - 4 * ((x.shape[0] + 1) // 2), -2)]

    check(first_two, first_two, [1, 3, 8])


@pytest.mark.parametrize("axis", [0, -1])
def test_sorting_a_free_axis(axis):
    check(lambda x: ops.sort(-x, axis), lambda a: np.sort(-a, axis), [0, 1, 5])


def test_a_wrapped_border_is_wider_than_a_free_length():
    def padded(module):
        return lambda x: module.pad(x, [(3, 2)], mode="wrap")

    check(padded(ops), padded(np), [1, 2, 7])


@pytest.mark.parametrize("rank", [1, 2])
def test_causal_attention_with_a_mask_that_broadcasts(rank):
    x, mask = te.placeholder((1, "n", 4)), te.placeholder((1, "n")[-rank:], "bool")
    graph = plait.Graph([x, mask], [ops.attention(x, x, x, mask, causal=True)])
    module = plait.compile(graph, bounds={"n": 70})
    for n in (1, 5, 70):
        a, is_seen = sample((1, n, 4)), (np.arange(n) % 3 != 1).reshape((1, n)[-rank:])
        wanted = attention(*[a.astype(float)] * 3, is_seen, causal=True)
        np.testing.assert_allclose(module(a, is_seen), wanted, rtol=0, atol=1e-5)


IMAGE, LINE = "float[1, 1, n, n] x", "float[1, 1, n] x"
SAME = 'strides = [2, 2], auto_pad = "SAME_UPPER"'
# The input, the constants, the node, and sizes.
NODES = {
    "a function": ("float[n, 4] x", "int64[1] s = {6}", "CenterCropPad<axes = [1]>(x, s)", [1, 3]),
    "a pool that pads itself": (IMAGE, "", f"MaxPool<kernel_shape = [2, 2], {SAME}>(x)", [1, 4, 7]),
    "a convolution that pads itself": (
        IMAGE,
        "float[1, 1, 3, 3] w = {1, 2, 3, 4, 5, 6, 7, 8, 9}",
        f"Conv<{SAME}>(x, w)",
        [1, 4, 7],
    ),
    "a dilated pool": (
        LINE,
        "",
        "MaxPool<kernel_shape = [3], dilations = [2], pads = [2, 2]>(x)",
        [2, 5, 8],
    ),
    "a pad that crops": ("float[n] x", "int64[2] p = {-1, -1}", "Pad(x, p)", [2, 3, 8]),
    "blocks of a free axis": (
        "float[n, 2] x",
        "float[2, 2] s = {1, 0.5, 0.25, 1}, int8[2, 2] z = {0, 1, 2, 3}",
        "QuantizeLinear<axis = 0, block_size = 4>(x, s, z)",
        [5, 8],
    ),
    "a resize to one element": (
        LINE,
        "int64[3] s = {1, 1, 1}",
        'Resize<coordinate_transformation_mode = "pytorch_half_pixel">(x, , , s)',
        [1, 2, 5],
    ),
}


@pytest.mark.parametrize("name", NODES)
def test_an_onnx_node_stays_free(name):
    """As a graph, it cannot fall back on a program for each shape."""
    port, constants, node, sizes = NODES[name]
    text = (
        f'<ir_version: 10, opset_import: ["": 21]> g ({port}) => (y) <{constants}> {{y = {node}}}'
    )
    model = onnx.parser.parse_model(text)
    module = plait.compile(plait.load(model), bounds={"n": max(sizes)})
    for n in sizes:
        x = sample([n if extent == "n" else extent for extent in module.inputs[0].shape])
        (wanted,) = open_onnxruntime(model).run(None, {"x": x})
        np.testing.assert_array_equal(module(x), wanted, strict=True)


def test_a_length_used_as_a_number_survives_the_checks_of_later_sizes():
    x = te.placeholder(("n",), name="x")
    above, below = (ops.take(x, ops.nonzero(each)[0]) for each in (x > 0, x < 0))
    module = plait.compile(plait.Graph([x], [above + x.shape[0], below * above.shape[0]]))
    for a in [np.float32([6, 9, 12, -1, 0]), np.float32([-2, -3, 1])]:
        results = module(a)
        np.testing.assert_array_equal(results[0], a[a > 0] + len(a))
        np.testing.assert_array_equal(results[1], a[a < 0] * np.count_nonzero(a > 0))


def test_many_parts_whose_lengths_come_from_data_are_joined_in_order():
    x = te.placeholder((12,), name="x")
    parts = [ops.take(x, ops.nonzero(x > least)[0]) for least in range(10)]
    module = plait.compile(plait.Graph([x], [ops.concatenate(parts)]))
    a = np.float32([3, 8, 0, 5, 1, 7, 2, 2, 6, 4, 8, 1])
    np.testing.assert_array_equal(module(a), np.concatenate([a[a > least] for least in range(10)]))


def test_a_reshape_cancels_a_length_that_is_spelled_in_another_way():
    x = te.placeholder(("n", 6), name="x")
    y = x[2::2]
    again = longer(x.shape[0] - 3, 0) // 2 - longer(3 - x.shape[0], 0) // 2 + 1
    z = y.reshape(again, -1, 3)
    assert z.shape == (y.shape[0], 2, 3)
    a = sample((9, 6), "float32")
    module = plait.compile(plait.Graph([x], [z]))
    np.testing.assert_array_equal(module(a), a[2::2].reshape(-1, 2, 3))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_axis_with_no_bound_is_sorted_stably(dtype):
    x = te.placeholder((3, "n"), dtype)
    module = plait.compile(plait.Graph([x], [ops.argsort(x)]))
    for n in (0, 1, 2, 7, 64, 65, 300):
        a = np.random.default_rng(n).integers(0, 20, (3, n)).astype(dtype)
        np.testing.assert_array_equal(module(a), np.argsort(a, kind="stable"))


def test_gemm_adds_a_fixed_matrix_to_a_product_with_free_rows():
    b = Builder()
    x = b.input(floats(4, 3), "x", ("rows", 3))
    model = b.model(b.node("Gemm", x, floats(3, 5), floats(4, 5)))
    (wanted,) = open_onnxruntime(model).run(None, b.feeds)
    actual = plait.compile(plait.load(model))(b.feeds["x"])
    np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-5)
