"""A primitive's tensors are where it wants them: layouts, alignment, tiles and scratchpads."""

import math
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import emitted
import oracles
import plait
from accelerator_models import primitives
from accelerator_models.primitives import npu, scratchpad
from offloaded import TARGETS, conv_nhwc, run, run_emitted, samples
from plait import ops

PAD = ((1, 1), (1, 1))
ACCUMULATES = [True, "flag", False]


def conv(m, x, w, stride=(1, 1), padding=PAD, dilation=(1, 1)):
    if m is np:
        return conv_nhwc(x, w, stride, padding, dilation)
    return ops.conv2d(x, w, stride=stride, padding=padding, dilation=dilation, layout="NHWC")


def check(build, arrays, accelerator, **options):
    """`build` takes NumPy or `ops`, then the inputs."""
    return run(lambda *x: build(ops, *x), arrays, build(np, *arrays), accelerator, **options)


def product(_m, a, b):
    return a @ b


# Layouts


@pytest.mark.parametrize("target", TARGETS)
def test_weights_are_packed_while_compiling(target):
    a, w = samples((5, 7), (7, 11))
    done = check(lambda m, a: a @ w, [a], npu(primitives.dense(block=8)), target=target)
    assert (done.devices, done.report["copied_bytes"], done.report["arena_bytes"]) == (
        ["npu"],
        0,
        0,
    )
    # Two blocks of weights, a scale and a bias. The unpacked weights are gone.
    assert done.report["weight_bytes"] == 4 * (16 * 7 + 11 + 11)


def test_weights_that_are_an_input_are_packed_by_a_reported_copy():
    arrays, accelerator = samples((5, 7), (7, 11)), npu(primitives.dense(block=8))
    done = check(product, arrays, accelerator)
    (copy,) = done.report["copies"]
    assert done.devices == ["cpu", "npu"]
    assert re.search("layout|dense|npu", copy["reason"])
    with pytest.raises(plait.CopyError):
        check(product, arrays, accelerator, no_copies=True)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("channels", "filters"), [(8, 12), (6, 5)], ids=["whole blocks", "tails"])
def test_neighbours_write_and_read_a_blocked_layout(target, channels, filters):
    x, w = samples((2, 6, 5, channels), (filters, 3, 3, channels))
    accelerator = npu(primitives.conv(block=4))
    done = check(lambda m, x: m.abs(conv(m, x * 2, w)), [x], accelerator, target=target)
    assert (done.devices, done.report["copied_bytes"]) == (["cpu", "npu", "cpu"], 0)


def test_one_call_hands_its_blocks_to_the_next():
    x, w, v = samples((1, 6, 5, 4), (8, 3, 3, 4), (4, 3, 3, 8))
    done = check(lambda m, x: conv(m, conv(m, x, w), v), [x], npu(primitives.conv(block=4)))
    assert (done.devices, done.report["copied_bytes"]) == (["npu", "npu"], 0)


def test_calls_in_an_nchw_model_stay_channels_last():
    x, u, v = samples((1, 4, 6, 5), (8, 4, 1, 1), (4, 8, 3, 3))

    def build(m, x):
        conv2d = oracles.conv2d if m is np else ops.conv2d
        return m.abs(conv2d(conv2d(m.abs(x), u), v, padding=PAD))

    done = check(build, [x], npu(primitives.conv()))
    assert (done.devices, done.report["copied_bytes"]) == (["cpu", "npu", "npu", "cpu"], 0)


def test_what_a_call_leaves_in_a_blocks_tail_is_not_taken_for_zeros():
    x, w, v = samples((1, 6, 5, 4), (6, 3, 3, 4), (4, 3, 3, 6))
    done = check(lambda m, x: conv(m, conv(m, x, w), v), [x], npu(primitives.conv(block=4)))
    assert len(done.calls("conv")) == 2


def test_a_generated_reduction_writes_the_layout():
    x, v, w = samples((1, 6, 5, 3, 8), (3, 1), (4, 3, 3, 8))
    done = check(lambda m, x: conv(m, m.max(x * v, 3), w), [x], npu(primitives.conv(block=4)))
    assert (done.devices, done.report["copied_bytes"]) == (["cpu", "npu"], 0)


def test_an_input_and_an_output_in_another_layout_are_each_copied_once():
    x, w = samples((1, 6, 5, 8), (12, 3, 3, 8))
    done = check(lambda m, x: conv(m, x, w), [x], npu(primitives.conv(block=4)))
    assert [copy["bytes"] for copy in done.report["copies"]] == [x.nbytes, 6 * 5 * 12 * 4]


def test_a_residual_is_read_from_the_operands_layout():
    x, w = samples((1, 6, 5, 8), (8, 3, 3, 8))

    def build(m, x):
        y = m.abs(x)
        return conv(m, y, w) + y

    done = check(build, [x], npu(primitives.conv(block=4)))
    assert (len(done.events), done.report["copied_bytes"]) == (1, 0)


def test_a_result_is_written_into_its_slice_of_a_concatenation():
    a, b, c = samples((4, 5), (3, 5), (5, 6))
    done = check(lambda m, a, b: m.concatenate([a @ c, b @ c]), [a, b], npu(primitives.matmul()))
    assert (done.devices, done.report["arena_bytes"]) == (["npu", "npu"], 0)


# Row strides


def test_slices_are_passed_where_they_are():
    def build(m, a, b):
        return m.concatenate([a[1:, 2:7] @ b[::2, 3:], a[:5, :5] @ b[:5, :4]], 0)

    done = check(build, samples((6, 9), (10, 7)), npu(primitives.matmul(strided=True)))
    strides = sorted((call["lda"], call["ldb"], call["ldc"]) for call in done.calls("matmul"))
    assert strides == [(9, 7, 4), (9, 14, 4)]
    assert (done.devices, done.report["arena_bytes"]) == (["npu", "npu"], 0)


def test_attention_heads_are_passed_where_they_are():
    def build(m, scores, values):
        heads = scores @ m.transpose(m.reshape(values, (5, 3, 4)), (1, 0, 2))
        return m.reshape(m.transpose(heads, (1, 0, 2)), (6, 12))

    done = check(build, samples((3, 6, 5), (5, 12)), npu(primitives.matmul(strided=True)))
    assert [(call["ldb"], call["ldc"]) for call in done.calls("matmul")] == [(12, 12)] * 3
    assert done.report["arena_bytes"] == 0


def test_without_a_row_stride_a_slice_is_made_dense():
    done = check(lambda m, a, b: a[:, 2:7] @ b, samples((6, 9), (5, 7)), npu(primitives.matmul()))
    assert (len(done.events), done.report["copied_bytes"]) == (1, 6 * 5 * 4)


# Alignment


def aligned():
    return npu(primitives.matmul(align=64))


def at_offset(array, offset):
    """A copy of `array` that starts `offset` bytes after a multiple of 64."""
    memory = np.zeros(array.nbytes + 128, np.uint8)
    start = -memory.ctypes.data % 64 + offset
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def odd_chain(m, x):
    """No tensor's size is a multiple of 64 bytes, and some are live together."""
    u, v, w = samples((5, 7), (7, 3), (5, 3))
    y = m.abs(x)
    return m.abs(m.abs(y @ u) @ v) * (y @ w)


@pytest.mark.parametrize("target", TARGETS)
def test_weights_and_the_arena_are_aligned(target):
    done = check(odd_chain, samples((3, 5)), aligned(), target=target)
    assert (len(done.events), done.report["copied_bytes"]) == (3, 0)


@pytest.mark.parametrize("target", TARGETS)
def test_a_plain_call_takes_inputs_at_any_address(target):
    a, b = samples((3, 5), (5, 7))
    module = check(product, [a, b], aligned(), target=target).module
    for offset in range(0, 64, 4):
        np.testing.assert_array_equal(module(at_offset(a, offset), at_offset(b, 4)), a @ b)


@pytest.mark.parametrize("name", ["x0", "x1", "y"])
def test_bind_checks_alignment(name):
    a, b = samples((3, 5), (5, 7))
    module = run(lambda a, b: {"y": a @ b}, [a, b], a @ b, aligned()).module
    arrays = {"x0": a, "x1": b, "y": np.zeros((3, 7), np.float32)}

    def bind(offset):
        placed = {key: at_offset(x, offset * (key == name)) for key, x in arrays.items()}
        y = placed.pop("y")
        return module.bind(placed, {"y": y}), y

    with pytest.raises(plait.Error, match=rf"'{name}'.*\b64\b"):
        bind(32)
    bound, y = bind(0)
    bound.run()
    np.testing.assert_array_equal(y, a @ b)


@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (product, [(3, 3, 5), (3, 5, 7)]),
        (lambda m, a, b: a[1:] @ b, [(4, 5), (5, 7)]),
        (lambda m, a, b: m.abs(a)[1:] @ b, [(4, 5), (5, 7)]),
        (lambda m, a, b: m.concatenate([b * 2, a @ b]), [(3, 5), (5, 7)]),
    ],
    ids=["batch", "slice of an input", "slice of a result", "concatenation"],
)
def test_no_call_starts_at_a_misaligned_part_of_a_tensor(build, shapes):
    assert check(build, samples(*shapes), aligned()).events


@pytest.mark.parametrize("target", TARGETS)
def test_the_header_gives_each_ports_alignment(tmp_path, target):
    a, b = samples((3, 5), (5, 7))
    program = run_emitted(tmp_path, lambda a, b: a @ -b, [a, b], a @ -b, aligned(), target=target)
    found = [program.macros[f"{name}_ALIGN"] for name in ("INPUT0", "INPUT1", "OUTPUT0", "ARENA")]
    assert found == [64, 4, 64, 64]


@pytest.mark.parametrize("target", TARGETS)
def test_ports_in_the_arena_are_aligned(tmp_path, target):
    a, b = samples((3, 5), (5, 7))
    options = {"target": target, "io_in_arena": True}
    program = run_emitted(tmp_path, ops.matmul, [a, b], a @ b, aligned(), **options)
    assert [program.macros[f"{port}_OFFSET"] % 64 for port in ("INPUT0", "INPUT1")] == [0, 0]


@pytest.mark.parametrize("io_in_arena", [False, True])
def test_the_smallest_arena_is_aligned(tmp_path, io_in_arena):
    arrays = samples((3, 5))

    def within(limit):
        problem = (lambda x: odd_chain(ops, x), arrays, odd_chain(np, *arrays), aligned())
        # In a chain, the CPU alone would need no arena.
        options = {
            "io_in_arena": io_in_arena,
            "ram_limit": limit,
            "disable": ["form_chains", "interleave_strips"],
        }
        return run_emitted(tmp_path, *problem, **options)

    with pytest.raises(plait.Error) as raised:
        within(1)
    least = max(int(n.replace(",", "")) for n in re.findall(r"\d[\d,]*", str(raised.value)))
    assert within(least).macros["ARENA_BYTES"] <= least
    assert "plait_call_matmul" in (tmp_path / "net.c").read_text()


# Tables and workspaces


@pytest.mark.parametrize("offset", [0, 7])
def test_a_table_is_made_from_the_weights(offset):
    a, w = samples((3, 9), (9, 5), dtype="int8")

    def build(m, a):
        wide = a.astype("int32")
        return (wide + offset if offset else wide) @ w.astype("int32")

    done = check(build, [a], npu(primitives.offset_dense()))
    assert done.events == [("offset_dense", {"M": 3, "N": 5, "K": 9, "offset": offset})]
    assert (done.devices, done.report["weight_bytes"]) == (["npu"], w.nbytes + 5 * 4)


def test_a_table_needs_constant_weights():
    def build(m, a, w):
        return (a.astype("int32") + 7) @ w.astype("int32")

    done = check(build, samples((3, 9), (9, 5), dtype="int8"), npu(primitives.offset_dense()))
    assert done.events == []
    assert "constant" in done.reasons


@pytest.mark.parametrize("target", TARGETS)
def test_a_workspace_is_apart_from_every_live_tensor(tmp_path, target):
    arrays, accelerator = samples((3, 5)), npu(primitives.staged_matmul())
    assert len(check(odd_chain, arrays, accelerator, target=target).events) == 3
    problem = (lambda x: odd_chain(ops, x), arrays, odd_chain(np, *arrays), accelerator)
    run_emitted(tmp_path, *problem, *emitted.SANITIZERS, target=target, io_in_arena=True)


def test_calls_share_one_workspace():
    a, u, v = samples((2, 32), (32, 32), (32, 32))
    done = run(lambda a: [a @ u, a @ v], [a], [a @ u, a @ v], npu(primitives.staged_matmul()))
    assert done.report["arena_bytes"] == 4 * 32 * 32


# Fixed sizes


def tiles(*extents):
    return math.prod(-(-extent // 16) for extent in extents)


@pytest.mark.parametrize("accumulates", ACCUMULATES)
@pytest.mark.parametrize("shape", [(16, 16, 16), (32, 48, 64), (33, 17, 40), (3, 5, 7)], ids=str)
def test_a_fixed_size_is_tiled_with_its_tails(shape, accumulates):
    m, n, k = shape
    primitive = primitives.matmul(tile=(16, 16, 16), accumulates=accumulates)
    done = check(product, samples((m, k), (k, n)), npu(primitive))
    assert (len(done.events), done.report["copied_bytes"]) == (tiles(*shape), 0)
    assert done.report["offloaded_macs"] == done.report["macs"] == m * n * k


@pytest.mark.parametrize("accumulates", ACCUMULATES)
@pytest.mark.parametrize("target", TARGETS)
def test_emitted_tiles_stay_in_bounds(tmp_path, target, accumulates):
    a, b, bias = samples((2, 33, 40), (40, 17), (17,))
    accelerator = npu(primitives.matmul(tile=(16, 16, 16), accumulates=accumulates, strided=True))
    problem = (lambda a: ops.relu(a @ b + bias), [a], np.maximum(a @ b + bias, 0), accelerator)
    program = run_emitted(tmp_path, *problem, *emitted.SANITIZERS, target=target)
    np.testing.assert_array_equal(program.inputs_afterwards[0], a)


def test_whole_tiles_are_passed_where_they_are():
    primitive = primitives.matmul(tile=(16, 16, 16), accumulates="flag", strided=True)
    done = check(product, samples((32, 64), (64, 48)), npu(primitive))
    assert {(c["lda"], c["ldb"], c["ldc"]) for c in done.calls("matmul")} == {(64, 48, 48)}
    assert [call["accumulate"] for call in done.calls("matmul")].count(0) == tiles(32, 48)
    assert done.report["arena_bytes"] == 0


def test_tiles_are_aligned_where_rows_are_not():
    primitive = primitives.matmul(tile=(4, 4, 4), accumulates=True, strided=True, align=64)
    assert len(check(product, samples((8, 12), (12, 8)), npu(primitive)).events) == 12


def test_an_infinity_does_not_leak_through_a_tail():
    a, b = np.ones((17, 20), np.float32), np.ones((20, 18), np.float32)
    a[:, 10], b[10] = np.inf, np.inf
    accelerator = npu(primitives.matmul(tile=(16, 16, 16), accumulates=True))
    assert run(ops.matmul, [a, b], np.full((17, 18), np.inf, np.float32), accelerator).events


# Scratchpads


def on_spad(primitive, **options):
    return npu(primitive(memory=scratchpad(), **options), header="spad.h")


def moved(done, direction):
    return sum(transfer["bytes"] for transfer in done.calls(direction))


def assert_is_double_buffered(done):
    """Most tiles are computed while a load is pending, and nothing is pending at the end."""
    loading = [call["loading"] for call in done.calls("compute")]
    assert len(loading) > 3
    assert sum(loading) > len(loading) / 2
    assert done.events[-1][0] == "wait"
    assert done.report["copied_bytes"] == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("accumulates", ACCUMULATES)
def test_a_matmul_is_cut_to_fit_a_scratchpad(target, accumulates):
    accelerator = on_spad(primitives.matmul, accumulates=accumulates)
    done = check(product, samples((45, 50), (50, 37)), accelerator, target=target)
    assert_is_double_buffered(done)
    assert sum(c["M"] * c["N"] * c["K"] for c in done.calls("matmul")) >= 45 * 50 * 37
    assert moved(done, "store") == 45 * 37 * 4


@pytest.mark.parametrize("accumulates", [True, "flag"])
@pytest.mark.parametrize("shape", [(32, 24, 40), (21, 19, 27)], ids=str)
def test_fixed_tiles_pass_through_a_scratchpad(shape, accumulates):
    m, n, k = shape
    accelerator = on_spad(primitives.matmul, tile=(8, 8, 8), accumulates=accumulates, align=64)
    done = check(product, samples((m, k), (k, n)), accelerator)
    assert_is_double_buffered(done)
    assert len(done.calls("matmul")) == tiles(2 * m, 2 * n, 2 * k)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "geometry",
    [{"stride": (2, 2)}, {"stride": (1, 2), "padding": ((3, 2), (0, 1)), "dilation": (2, 1)}],
    ids=["strided", "lopsided"],
)
def test_a_padded_convolution_is_cut_to_fit_a_scratchpad(target, geometry):
    x, w, bias = samples((2, 23, 19, 4), (6, 3, 3, 4), (6,))
    accelerator = on_spad(primitives.conv)
    done = check(lambda m, x: conv(m, x, w, **geometry) + bias, [x], accelerator, target=target)
    assert_is_double_buffered(done)
    assert done.devices == ["npu"]


@pytest.mark.parametrize("target", TARGETS)
def test_emitted_transfers_stay_in_bounds(tmp_path, target):
    x, w = samples((1, 23, 19, 4), (6, 3, 3, 4))
    problem = (lambda x: conv(ops, x, w, (2, 2)), [x], conv(np, x, w, (2, 2)))
    program = run_emitted(
        tmp_path, *problem, on_spad(primitives.conv), *emitted.SANITIZERS, target=target
    )
    assert program.macros["ARENA_BYTES"] == 0


@pytest.mark.parametrize("accumulates", [True, "flag"])
@pytest.mark.parametrize("tile", [(16, 16, 16), (24, 24, 4)], ids=str)
def test_a_fixed_tile_has_one_buffer_where_two_do_not_fit(tile, accumulates):
    accelerator = on_spad(primitives.matmul, tile=tile, accumulates=accumulates)
    assert check(product, samples((45, 50), (50, 37)), accelerator).devices == ["npu"]


def test_a_problem_that_fits_is_moved_once():
    a, b = samples((6, 7), (7, 8))
    done = check(product, [a, b], on_spad(primitives.matmul))
    assert (len(done.calls("matmul")), moved(done, "load")) == (1, a.nbytes + b.nbytes)


def test_a_tile_that_does_not_change_is_loaded_once():
    a, b = samples((300, 8), (8, 8))
    done = check(product, [a, b], on_spad(primitives.matmul))
    assert moved(done, "load") == a.nbytes + b.nbytes


def test_limits_are_those_of_a_tile():
    accelerator = on_spad(primitives.matmul, accumulates="flag", most=6)
    calls = check(product, samples((20, 21), (21, 22)), accelerator).calls("matmul")
    assert max(call[size] for call in calls for size in "MNK") == 6


def test_a_long_reduction_is_cut_only_if_the_result_accumulates():
    arrays = samples((2, 2000), (2000, 3))
    assert_is_double_buffered(
        check(product, arrays, on_spad(primitives.matmul, accumulates="flag"))
    )
    done = check(product, arrays, on_spad(primitives.matmul))
    assert done.events == []
    assert re.search("spad|4,?096", done.reasons)


def test_one_layers_stores_finish_before_the_next_reads_them():
    a, u, v = samples((40, 20), (20, 30), (30, 10))
    done = check(lambda m, a: m.abs(a @ u @ v), [a], on_spad(primitives.matmul))
    assert done.devices == ["npu", "npu", "cpu"]


def test_threads_take_turns_at_the_scratchpad():
    a, b = samples((90, 50), (50, 70))
    module = check(product, [a, b], on_spad(primitives.matmul), threads=4).module
    with ThreadPoolExecutor(4) as pool:
        for scale, result in enumerate(pool.map(lambda scale: module(a * scale, b), range(16))):
            np.testing.assert_array_equal(result, a @ b * scale)


@pytest.mark.parametrize(
    ("lie", "fault"), [({"nbytes": 8192}, "overrun"), ({"wait": "(void)0;"}, "pending load")]
)
def test_the_model_catches_a_description_that_lies(capfd, lie, fault):
    accelerator = npu(primitives.matmul(memory=scratchpad(**lie)), header="spad.h")
    with pytest.raises(plait.Error):
        check(product, samples((45, 50), (50, 37)), accelerator)
    assert fault in capfd.readouterr().err
