"""Shapes that the data decides, against ONNX Runtime and NumPy."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import plait
from free_models import Exporter, assert_runs_as
from onnx_models import floats, ints, reals
from plait import ops, te


@pytest.fixture
def agree(compilations):
    """One program must take all the `cases`, which have an array for each input."""

    def check(b, outputs, *cases, **options):
        model = b.model(*([outputs] if isinstance(outputs, str) else outputs))
        module = plait.compile(model, **options)
        for case in cases:
            assert_runs_as(module, model, dict(zip(b.feeds, map(np.asarray, case), strict=True)))
        assert len(compilations) == 1
        return module

    return check


def sparse(*shape, dtype=np.float32):
    return np.maximum(np.round(floats(*shape)), 0).astype(dtype)


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_])
def test_non_zero(agree, dtype, target):
    b = Exporter()
    found = b.node("NonZero", b.free("x", ["n", 3, 5], dtype))
    cases = [sparse(n, 3, 5, dtype=dtype) for n in (4, 1, 9)]
    cases += [np.zeros_like(cases[0]), np.ones_like(cases[0]), cases[0][:0]]
    agree(b, found, *zip(cases), target=target)


def test_a_fixed_input_bounds_its_own_count(compilations):
    x = te.placeholder((4, 5), name="x")
    rows, columns = ops.nonzero(x)
    picked = ops.take(x, rows * 5 + columns)
    module = plait.compile(plait.Graph([x], [rows, columns, ops.max(x) + ops.sum(picked)]))
    assert len(compilations) == 1
    assert module.outputs[0].nbytes is None
    for a in (sparse(4, 5), np.zeros((4, 5), np.float32), np.ones((4, 5), np.float32)):
        *positions, total = module(a)
        np.testing.assert_array_equal(positions, np.nonzero(a), strict=True)
        assert total == a.max() + a.sum()
    with pytest.raises(ValueError, match="nonzero: received a tensor with no axes"):
        ops.nonzero(x[0, 0])


def test_nan_is_not_zero_and_minus_zero_is():
    x = te.placeholder(("n",), name="x")
    module = plait.compile(plait.Graph([x], ops.nonzero(x)))
    np.testing.assert_array_equal(module(reals(-0.0, np.nan, 0, 1e-45, -np.inf)), [1, 3, 4])


def test_rows_that_a_mask_picks_go_through_a_layer(agree):
    b = Exporter()
    x = b.free("x", ["n", 8])
    kept = b.node(
        "NonZero", b.node("Greater", b.node("ReduceMean", x, axes=[1], keepdims=0), reals(0))
    )
    rows = b.node("GatherND", x, b.node("Transpose", kept))
    y = b.node("Softmax", b.node("MatMul", rows, floats(8, 20)))
    outputs = y, b.node("ReduceSum", y, ints(0)), b.node("Shape", y)
    agree(b, outputs, [floats(9, 8)], [-abs(floats(3, 8))], [abs(floats(30, 8))])


@pytest.mark.parametrize("axis", [None, 0, -1])
def test_compress(agree, axis):
    b = Exporter()
    x, condition = b.free("x", ["n", 6]), b.free("condition", ["m"], np.bool_)
    y = b.node("Compress", x, condition, **({} if axis is None else {"axis": axis}))
    masks = [[1, 0, 1, 1, 0, 1], [0, 0, 0], [0, 1], [1] * 6]
    agree(b, y, *([floats(6 + i, 6), np.bool_(mask)] for i, mask in enumerate(masks)))


@pytest.mark.parametrize("is_sorted", [0, 1])
@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.parametrize("rows", [6, "n"])
def test_unique(agree, rows, axis, is_sorted):
    b = Exporter()
    outputs = b.node(
        "Unique",
        b.free("x", [rows, 3]),
        outputs=["values", "first", "inverse", "counts"],
        sorted=is_sorted,
        **({} if axis is None else {"axis": axis}),
    )
    cases = [sparse(6, 3), np.ones((6, 3), np.float32), floats(6, 3), floats(3, 3).repeat(2, 0)]
    cases += [sparse(11, 3)] * (rows == "n")
    agree(b, outputs, *zip(cases))


def boxes(images, classes, count, seed=0):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 10, (images, count, 2))
    sides = random.uniform(2, 6, corners.shape)
    scores = random.uniform(size=(images, classes, count))
    return np.float32(np.concatenate([corners, corners + sides], -1)), np.float32(scores)


@pytest.mark.parametrize("is_centred", [0, 1])
def test_non_max_suppression(agree, is_centred):
    b = Exporter()
    inputs = [b.free("boxes", ["images", "n", 4]), b.free("scores", ["images", 3, "n"])]
    inputs += [b.free("limit", [1], np.int64), b.free("overlap", [1]), b.free("least", [1])]
    agree(
        b,
        b.node("NonMaxSuppression", *inputs, center_point_box=is_centred),
        [*boxes(2, 3, 40), ints(5), reals(0.3), reals(0.2)],
        [*boxes(1, 3, 17), ints(100), reals(0.5), reals(0)],
        [*boxes(1, 3, 1), ints(2), reals(0), reals(0)],
        [*boxes(3, 3, 9), ints(0), reals(0.5), reals(0)],
        [*boxes(1, 3, 9), ints(4), reals(0.5), reals(2)],
    )


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_non_max_suppression_with_ties_and_flipped_corners(agree, target):
    b = Exporter()
    inputs = b.free("boxes", [1, 20, 4]), b.free("scores", [1, 2, 20])
    corners, scores = boxes(1, 2, 20)
    kept = b.node("NonMaxSuppression", *inputs, ints(8), reals(0.2))
    cases = [corners, np.round(scores * 3)], [corners[..., [2, 3, 0, 1]], scores - 1]
    agree(b, kept, *cases, target=target)


def test_the_last_steps_of_a_detector(compilations, published_model):
    path = published_model("../cases/nms.onnx")
    module = plait.compile(path)
    for seed in range(2):
        corners, scores = boxes(1, 80, 8400, seed)
        x = np.concatenate([corners, scores.transpose(0, 2, 1) ** 50], -1)
        assert_runs_as(module, onnx.load(path), {"x": x})
    assert len(compilations) == 1


def test_the_best_of_the_scores_that_pass_a_threshold(agree):
    b = Exporter()
    scores = b.free("scores", [40])
    passed = b.node("Compress", scores, b.node("Greater", scores, reals(0.5)))
    k = b.node("Min", b.node("Shape", passed), ints(5))
    outputs = b.node("TopK", passed, k, outputs=["values", "indices"])
    agree(b, outputs, *([floats(40) + shift] for shift in (0, -1, -9, 9)))


def test_preprocess_before_a_shape_that_the_image_decides():
    image = te.placeholder((1, 3, 4, 5), name="image")
    graph = plait.Graph([image], ops.nonzero(image[0, 0] > 100.5))
    module = plait.compile(plait.preprocess(graph, width=5, height=4))
    frames = np.random.default_rng(0).integers(256, size=(1, 4, 5, 3), dtype=np.uint8)
    np.testing.assert_array_equal(module(frames), np.nonzero(frames[0, ..., 0] > 100))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("columns", [12, "n"])
def test_top_k_with_k_from_the_data(agree, columns, largest):
    b = Exporter()
    x, k = b.free("x", [2, columns]), b.free("k", [1], np.int64)
    outputs = b.node("TopK", x, k, largest=largest, outputs=["values", "indices"])
    cases = [[floats(2, 12), ints(k)] for k in (3, 12, 0, 1)] + [[sparse(2, 12), ints(7)]]
    cases += [[floats(2, 70), ints(33)]] * (columns == "n")
    module = agree(b, outputs, *cases)
    for wrong in (13, -1):
        with pytest.raises(ValueError, match=f"{wrong}"):
            module(floats(2, 12), ints(wrong))


@pytest.mark.parametrize("dtype", [np.int64, np.int32, np.float32])
def test_range(agree, dtype):
    b = Exporter()
    y = b.node("Range", *(b.input(np.zeros((), dtype)) for _ in range(3)))
    cases = [(0, 5, 1), (3, 40, 7), (10, -3, -4), (4, 4, 1), (5, 0, 1), (0.5, 9, 1.25)]
    module = agree(b, y, *([np.array(x).astype(dtype) for x in case] for case in cases))
    with pytest.raises(ValueError, match="expected 0 or more"):
        module(*(np.array(x, dtype) for x in (0, 5, 0)))


def counting():
    b = Exporter()
    count = b.input(np.int64(0), "count")
    return b.model(*b.node("Range", np.int64(0), count, np.int64(1), outputs=["steps"]))


def test_a_computed_size_past_its_picked_bound_compiles_again(compilations):
    module = plait.compile(counting())
    picked = module.report["bounds"]["steps"]
    for count in (3, picked, picked + 1, 0, picked + 2):
        np.testing.assert_array_equal(module(np.int64(count)), np.arange(count), strict=True)
    assert len(compilations) == 2


def test_a_computed_size_past_a_given_bound_is_refused():
    module = plait.compile(counting(), bounds={"steps": 9})
    with pytest.raises(ValueError, match="'steps' is 10, expected at most its bound of 9"):
        module(np.int64(10))
    np.testing.assert_array_equal(module(np.int64(9)), np.arange(9))


def test_a_size_that_no_memory_holds_is_refused_and_the_module_goes_on():
    module = plait.compile(counting())
    with pytest.raises(ValueError, match=f"'steps' is {2**40}"):
        module(np.int64(2**40))
    np.testing.assert_array_equal(module(np.int64(2)), [0, 1])


def test_bind_refuses_an_output_whose_shape_the_data_decides():
    module = plait.compile(counting())
    with pytest.raises(NotImplementedError, match="depends on the data, so only a call"):
        module.bind({"count": np.array(2)}, {module.outputs[0].name: ints(0, 0)})


def test_predicted_durations_stretch_a_sequence(agree):
    """As a speech synthesizer turns phonemes into frames."""
    b = Exporter()
    x, durations = b.free("x", [1, 4, "n"]), b.free("durations", ["n"], np.int64)
    ends = b.node("CumSum", durations, np.int64(0))
    frames = b.node("Range", np.int64(0), b.node("ReduceSum", durations, keepdims=0), np.int64(1))
    after, before = (
        b.node("Unsqueeze", y, ints(1)) for y in (b.node("Sub", ends, durations), ends)
    )
    path = b.node("And", b.node("GreaterOrEqual", frames, after), b.node("Less", frames, before))
    stretched = b.node("MatMul", x, b.node("Cast", path, to=TensorProto.FLOAT))
    y = b.node("ConvTranspose", stretched, floats(4, 2, 4), strides=[2], pads=[1, 1])
    cases = [ints(2, 0, 3), ints(1), ints(9, 30, 1, 1, 4)]
    agree(b, y, *([floats(1, 4, len(case)), case] for case in cases))


def test_expand(agree):
    b = Exporter()
    y = b.node("Expand", b.free("x", [3, 1]), b.free("shape", [3], np.int64))
    shapes = [(2, 3, 4), (1, 1, 1), (5, 1, 7), (0, 3, 2)]
    module = agree(b, y, *([floats(3, 1), ints(*shape)] for shape in shapes))
    with pytest.raises(ValueError, match="broadcast"):
        module(floats(3, 1), ints(2, 4, 4))


def test_constant_of_shape_and_tile(agree):
    b = Exporter()
    shape = b.free("shape", [2], np.int64)
    outputs = b.node("ConstantOfShape", shape), b.node("Tile", floats(2, 3), shape)
    agree(b, outputs, [ints(2, 3)], [ints(1, 1)], [ints(0, 4)])


@pytest.mark.parametrize("rows", [9, "n"])
def test_slice(agree, rows):
    b = Exporter()
    x = b.free("x", [rows, 7])
    starts, ends, steps = (b.free(name, [2], np.int64) for name in ("starts", "ends", "steps"))
    cases = [
        [(1, 2), (5, 6), (1, 1)],
        [(-3, 0), (2**63 - 1, -1), (2, 3)],
        [(8, -1), (-(2**63), 2), (-2, -1)],
        [(5, 100), (2, -100), (1, -3)],
        [(-100, -100), (100, -100), (4, -1)],
    ]
    y = b.node("Slice", x, starts, ends, ints(0, 1), steps)
    module = agree(b, y, *([floats(9, 7), *map(np.int64, case)] for case in cases))
    with pytest.raises(ValueError, match="expected 0 or more"):
        module(floats(9, 7), ints(0, 0), ints(1, 1), ints(1, 0))


def test_split(agree):
    b = Exporter()
    parts = b.node(
        "Split", b.free("x", ["n", 2]), b.free("sizes", [2], np.int64), outputs=["p", "q"]
    )
    module = agree(b, parts, [floats(7, 2), ints(3, 4)], [floats(2, 2), ints(0, 2)])
    for wrong in [(3, 3), (8, -1), (9, 0)]:
        with pytest.raises(ValueError, match="expected"):
            module(floats(7, 2), ints(*wrong))


def test_reshape(agree):
    b = Exporter()
    y = b.node("Reshape", b.free("x", [4, 6]), b.free("shape", [3], np.int64))
    shapes = [(2, 3, 4), (-1, 2, 2), (0, -1, 3), (1, 24, 1)]
    module = agree(b, y, *([floats(4, 6), ints(*shape)] for shape in shapes))
    for wrong in [(5, 5, 1), (-1, 5, 1), (-2, -3, 4), (-1, -1, 24)]:
        with pytest.raises(ValueError, match="expected"):
            module(floats(4, 6), ints(*wrong))


def branch(name, make):
    b = Exporter()
    b.graph.name = name
    b.graph.output.extend(
        helper.make_tensor_value_info(x, TensorProto.FLOAT, None) for x in make(b, name)
    )
    return b.graph


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("rows", [3, "n"])
def test_the_branches_of_an_if_differ_in_shape(agree, rows, target):
    b = Exporter()
    b.free("x", [rows, 4])
    outputs = b.node(
        "If",
        b.input(np.bool_(True), "flag"),
        then_branch=branch("then", lambda c, y: c.node("Concat", "x", "x", axis=0, outputs=[y])),
        else_branch=branch("else", lambda c, y: c.node("MatMul", "x", floats(4, 7), outputs=[y])),
    )
    counts = (3, 1, 8) if rows == "n" else (3,)
    cases = ([floats(n, 4), flag] for n in counts for flag in (True, False))
    agree(b, outputs, *cases, target=target)


def test_the_branch_that_is_not_taken_may_not_suit_the_sizes(agree):
    """As in a merged decoder, whose first step is given an empty cache."""
    b = Exporter()
    b.free("x", ["n", 4]), b.free("past", ["held", 4])

    def cached(c, y):
        last = c.node("Gather", "past", ints(-1), outputs=["last"])
        return c.node("Concat", "past", c.node("Add", "x", *last), axis=0, outputs=[y])

    y = b.node(
        "If",
        b.input(np.array([True]), "use_cache"),
        then_branch=branch("then", cached),
        else_branch=branch("else", lambda c, y: c.node("Neg", "x", outputs=[y])),
    )
    steps = [(3, 0, False), (1, 3, True), (2, 4, True), (5, 2, False)]
    module = agree(b, y, *([floats(n, 4), floats(held, 4), [flag]] for n, held, flag in steps))
    with pytest.raises((IndexError, ValueError)):
        module(floats(1, 4), floats(0, 4), np.array([True]))


def test_a_rank_that_the_data_decides_is_refused_and_can_be_cut_off():
    b = Exporter()
    (axes,) = b.node("Abs", b.free("axes", [1], np.int64), outputs=["before"])
    model = b.model(b.node("Squeeze", floats(1, 6, 1), axes))
    with pytest.raises(plait.Error, match=r"Squeeze node.*depends on the.*--outputs"):
        plait.compile(model)
    np.testing.assert_array_equal(plait.compile(plait.load(model, outputs=[axes]))(ints(-2)), [2])
