"""One program for every size: its bounds, its refusals, and the dimensions that cannot be free."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
import tflite_models
from free_models import Exporter, assert_runs_as, bert, sentences
from modules import OnlyDLPack
from onnx_models import Builder, floats, ints
from plait import ops, te
from plait._free.module import CACHED_PROGRAMS
from preprocess_oracle import prepared
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize


def model():
    b = Builder()
    total = b.node("Add", b.input(floats(1, 3), "x", ["n", 3]), b.input(floats(3), "y"))
    result = b.model()
    result.graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, ["n", 3]))
    return result


def graph():
    x, y = te.placeholder(("n", 3), name="x"), te.placeholder((3,), name="y")
    return plait.Graph([x, y], {"add0": x + y})


either_source = pytest.mark.parametrize("source", [model, graph])


def assert_adds(module, *counts):
    for count in counts:
        x, y = floats(count, 3), floats(3)
        np.testing.assert_array_equal(module(x, y), x + y, strict=True)


@either_source
def test_ports_name_their_free_dimensions(source):
    module = plait.compile(source())
    assert [(port.name, port.shape, port.dtype, port.nbytes) for port in module.inputs] == [
        ("x", ("n", 3), np.float32, None),
        ("y", (3,), np.float32, 12),
    ]
    assert module.outputs[0].shape == ("n", 3)
    with pytest.raises(plait.Error, match="no program until its first call"):
        module.source("graph")
    assert_adds(module, 7)
    assert "float32[n, 3]" in module.source("graph")
    assert module.inputs[0].shape == module.outputs[0].shape == ("n", 3)


@either_source
@pytest.mark.parametrize("target", ["llvm", "c"])
def test_one_program_runs_every_size(source, target, compilations, caplog):
    module = plait.compile(source(), target)
    assert_adds(module, 2, *range(20))
    assert_adds(module, module.report["bounds"]["n"])
    assert len(compilations) == 1
    assert module.report["specialized"] == []
    assert not caplog.records


@either_source
def test_a_call_past_a_picked_bound_compiles_once_more(source, compilations):
    module = plait.compile(source())
    assert_adds(module, 2)
    picked = module.report["bounds"]["n"]
    assert_adds(module, picked + 1, 2, picked + 2)
    assert len(compilations) == 2
    assert module.report["bounds"]["n"] >= 2 * picked


@either_source
def test_a_given_bound_compiles_at_once_and_is_a_limit(source, compilations):
    module = plait.compile(source(), bounds={"n": 5})
    assert len(compilations) == 1
    assert module.report["bounds"] == {"n": 5}
    with pytest.raises(ValueError, match="'n' is 6, expected at most its bound of 5") as caught:
        module(floats(6, 3), floats(3))
    assert isinstance(caught.value, plait.Error)
    assert_adds(module, 5, 0, 1)
    assert len(compilations) == 1


def test_a_given_bound_stays_when_a_picked_one_grows():
    x = te.placeholder(("rows", "columns"), name="x")
    module = plait.compile(plait.Graph([x], [x.sum(axis=0)]), bounds={"columns": 4})
    for rows in (2, 500):
        with pytest.raises(ValueError, match="'columns' is 5, expected at most its bound of 4"):
            module(floats(rows, 5))
        np.testing.assert_array_equal(module(np.ones((rows, 3), np.float32)), [rows] * 3)
    assert module.report["bounds"]["columns"] == 4


@either_source
@pytest.mark.parametrize(
    ("bounds", "kind", "message"),
    [
        ({"m": 4}, ValueError, "a bound for 'm', expected one for a free dimension"),
        ({"n": 4, "m": 4}, ValueError, "a bound for 'm', expected one for a free dimension"),
        ({"n": 0}, ValueError, "the bound 0 for 'n', expected 1 to"),
        ({"n": 2**31}, ValueError, "the bound 2147483648 for 'n', expected 1 to"),
        ({"n": 1.5}, TypeError, "float for bounds, expected an integer"),
        ([4], TypeError, "list for bounds, expected a dict"),
    ],
)
def test_wrong_bounds_are_refused_at_once(source, bounds, kind, message):
    with pytest.raises(kind, match=message):
        plait.compile(source(), bounds=bounds)


@pytest.mark.parametrize("is_onnx", [False, True])
@pytest.mark.parametrize("bounds", [None, {"n": 8}])
def test_inputs_that_disagree_about_a_dimension(is_onnx, bounds):
    b = Exporter()
    source = b.model(b.node("Sub", b.free("x", ["n", 3]), b.free("y", ["n", 3])))
    module = plait.compile(source if is_onnx else plait.load(source), bounds=bounds)
    message = r"'y': received shape \(5, 3\), expected .*, where 'n' is 4 as in input 'x'"
    for _ in ("before the first call", "and after"):
        with pytest.raises(ValueError, match=message):
            module(floats(4, 3), floats(5, 3))
        assert_runs_as(module, source, {"x": floats(4, 3), "y": floats(4, 3, seed=1)})


def test_two_names_that_an_operator_needs_to_agree():
    x, y = te.placeholder((2, "m"), name="x"), te.placeholder(("n", 3), name="y")
    module = plait.compile(plait.Graph([x, y], [x @ y]))
    left, right = floats(2, 4), floats(4, 3)
    np.testing.assert_allclose(module(left, right), left @ right, 1e-5, 1e-5)
    with pytest.raises(ValueError, match=r"matmul: received (m = 4, n = 5|n = 5, m = 4)"):
        module(left, floats(5, 3))


def test_onnx_broadcasts_a_free_dimension_that_turns_out_to_be_1(caplog):
    b = Exporter()
    source = b.model(b.node("Add", b.free("x", ["m", 3]), b.free("y", ["n", 3])))
    module = plait.compile(source)
    for m, n in [(4, 4), (1, 4), (4, 1), (5, 5)]:
        assert_runs_as(module, source, {"x": floats(m, 3), "y": floats(n, 3, seed=1)})
    assert [each["dimension"] for each in module.report["specialized"]] == ["m", "n"]
    assert caplog.text.count("Compiling for the shapes of each call") == 1
    with pytest.raises(ValueError, match=r"Add.*\(4, 3\).*\(5, 3\)"):
        module(floats(4, 3), floats(5, 3))


def test_unnamed_dimensions_are_each_their_own_until_shapes_names_them():
    b = Exporter()
    source = b.model(b.node("Concat", b.free("x", [None, 3]), b.free("y", ["?", 3]), axis=0))
    feeds = {"x": floats(2, 3), "y": floats(5, 3)}
    assert_runs_as(plait.compile(source), source, feeds)
    named = plait.compile(source, shapes={"x": ("n", 3), "y": ("n", 3)}, bounds={"n": 6})
    assert [port.shape for port in named.inputs] == [("n", 3)] * 2
    assert_runs_as(named, source, feeds | {"x": floats(5, 3, seed=1)})
    with pytest.raises(ValueError, match="where 'n' is 2 as in input 'x'"):
        named.run(feeds)


def spectrum():
    """A Fourier transform is planned for its length."""
    b = Exporter()
    signal = b.node("MatMul", b.free("x", ["batch", "length", 64]), floats(64, 64) / 8)
    mean = b.node("ReduceMean", signal, axes=[0, 2])
    return b.model(signal, b.node("DFT", mean, name="fourier"))


def test_a_dimension_that_cannot_stay_free_is_specialized(compilations, caplog):
    source = spectrum()
    module = plait.compile(source)
    for batch, length in [(1, 4), (3, 4), (2, 8), (5, 4), (1, 8)]:
        assert_runs_as(module, source, {"x": floats(batch, length, 64)})
    assert len(compilations) == 2
    (entry,) = module.report["specialized"]
    assert entry["dimension"] == "length"
    assert "DFT node 'fourier'" in entry["reason"]
    (record,) = caplog.records
    assert (record.name, record.levelname) == ("plait", "WARNING")
    assert "'length'" in record.message and "DFT node 'fourier'" in record.message


def test_load_says_which_dimension_to_fix():
    with pytest.raises(NotImplementedError, match=r"'fourier'.*fix 'length' with shapes="):
        plait.load(spectrum())


def test_the_specialized_program_that_was_used_longest_ago_is_dropped(compilations):
    b = Builder()
    b.graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, None))
    module = plait.compile(b.model(b.node("Neg", "x")), threads=1)

    def call(*counts):
        for count in counts:
            np.testing.assert_array_equal(module(floats(count)), -floats(count), strict=True)
        return len(compilations)

    assert call(2, 0, 2, 0) == 2
    assert call(*range(CACHED_PROGRAMS)) == CACHED_PROGRAMS
    assert call(CACHED_PROGRAMS, 1) == CACHED_PROGRAMS + 1
    assert call(0) == CACHED_PROGRAMS + 2


@either_source
def test_racing_calls_compile_once(source, compilations):
    module, start = plait.compile(source()), threading.Barrier(4)

    def call(count):
        start.wait(60)
        assert_adds(module, count)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(call, [9, 3, 1, 7]))
        assert len(compilations) == 1
        list(pool.map(call, [900, 2, 901, 902]))
        assert len(compilations) == 2


@either_source
def test_arrays_of_any_kind_give_their_sizes(source):
    module, x, y = plait.compile(source()), floats(5, 3), floats(3)
    for given in (OnlyDLPack(x), memoryview(x), np.asfortranarray(x), x.astype(">f4")):
        np.testing.assert_array_equal(module(given, y), x + y)


@either_source
def test_bindings_take_their_sizes_from_their_buffers_and_outlive_a_program(source, compilations):
    module, y = plait.compile(source()), floats(3)
    buffers = [(floats(n, 3), np.empty((n, 3), np.float32)) for n in (5, 0, 2, 500)]
    bindings = [module.bind({"x": x, "y": y}, {"add0": total}) for x, total in buffers]
    assert len(compilations) == 2
    for bound, (x, total) in zip(bindings, buffers, strict=True):
        x += 1
        bound.run()
        np.testing.assert_array_equal(total, x + y)
    with pytest.raises(ValueError, match=r"'add0': received shape \(2, 3\), expected \(5, 3\)"):
        module.bind({"x": buffers[0][0], "y": y}, {"add0": buffers[2][1]})


def test_a_donated_input_may_be_free():
    module, x, y = plait.compile(graph(), donate="x"), floats(5, 3), floats(3)
    np.testing.assert_array_equal(module(x.copy(), y), x + y)


def test_later_changes_to_the_model_do_not_show():
    source = model()
    module = plait.compile(source)
    source.graph.node[0].op_type = "Sub"
    assert_adds(module, 2)


def test_what_needs_no_size_is_refused_at_once():
    source = model()
    source.graph.node[0].op_type = "Unheard"
    with pytest.raises(plait.Error, match="Unheard"):
        plait.compile(source)


@either_source
@pytest.mark.parametrize("shape", [(2, 4), (3,), (1, 2, 3)])
def test_fixed_extents_and_the_rank_are_checked(source, shape):
    module = plait.compile(source())
    for _ in ("before the first call", "and after"):
        with pytest.raises(ValueError, match=r"'x': received shape .*, expected \('?n'?, 3\)"):
            module(floats(*shape), floats(3))
        assert_adds(module, 2)


def test_arithmetic_on_dimensions():
    m, n = te.placeholder(("m", "n")).shape
    assert isinstance(n, te.Dim) and repr(n) == "n"
    assert n == te.placeholder(("n",)).shape[0] != m
    assert (2 * n + 2) // 2 == 1 + n and (n + 3) - n == 3 and (4 * n + 1) % 2 == 1
    assert m * n == n * m and len({n + 1, 1 + n, m}) == 2
    assert n >= 0 and n < n + 1
    for needs_a_number in (int, float, range, bool, lambda x: x < 3, lambda x: x / 2):
        with pytest.raises(plait.Error, match="free"):
            needs_a_number(n)
    with pytest.raises(ValueError, match="expected a positive divisor"):
        n // 0
    with pytest.raises(TypeError, match="a Dim comes from"):
        te.Dim("n")


def test_a_dimension_is_an_extent_and_a_number_in_te():
    x = te.placeholder(("batch", "length"), name="x")
    batch, length = x.shape
    k = te.reduce_axis(length)
    outputs = [
        te.compute((batch,), lambda i: te.sum(x[i, k], axis=k) / length),
        te.compute(x.shape, lambda i, j: x[i, length - 1 - j]),
        te.compute((batch, 2 * length), lambda i, j: x[i, j // 2]),
        te.compute((batch,), lambda i: x[i, -1]),
    ]
    module = plait.compile(plait.Graph([x], outputs))
    for shape in [(2, 7), (0, 3), (1, 1), (3, 70)]:
        a = floats(*shape)
        expected = a.mean(1), a[:, ::-1], a.repeat(2, 1), a[:, -1]
        for actual, wanted in zip(module(a), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-5, 1e-6, strict=True)


FUNCTIONS = {
    "mean": lambda xp, x: xp.mean(x, axis=1),
    "var": lambda xp, x: xp.var(x, axis=(0, 1)),
    "max": lambda xp, x: xp.max(-abs(x), axis=1),
    "argmin": lambda xp, x: xp.argmin(abs(x), axis=1),
    "merge": lambda xp, x: x.reshape(-1, 4) + 1,
    "merge and split": lambda xp, x: (x.reshape(-1, 4) @ floats(4, 4)).reshape(x.shape),
    "product": lambda xp, x: x @ xp.transpose(x, (0, 2, 1)),
    "slice": lambda xp, x: x[:, 1::2],
    "last": lambda xp, x: x[:, -1],
    "reverse": lambda xp, x: x[::-1, ::-1],
    "half": lambda xp, x: x[:, : x.shape[1] // 2],
    "concatenate": lambda xp, x: xp.concatenate([x, x[:, :1], -x], axis=1),
    "pad": lambda xp, x: xp.pad(x, [(0, 1), (2, 3), (0, 0)]),
    "arange": lambda xp, x: xp.arange(1, x.shape[1] + 3, 2),
    "tril": lambda xp, x: xp.tril(xp.broadcast_to(x[0, :, 0], (x.shape[1], x.shape[1]))),
    "cumsum": lambda xp, x: xp.cumsum(x, axis=1),
    "sort": lambda xp, x: xp.sort(x, axis=1),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_operators_follow_numpy_at_each_size(name):
    x = te.placeholder(("batch", "length", 4), name="x")
    source = plait.Graph([x], [FUNCTIONS[name](ops, x)])
    module = plait.compile(source, bounds={"batch": 3, "length": 37})
    for shape in [(3, 37, 4), (1, 1, 4), (2, 18, 4)]:
        a = floats(*shape)
        np.testing.assert_allclose(module(a), FUNCTIONS[name](np, a), 1e-5, 1e-5, strict=True)


def test_an_operator_that_needs_a_fixed_length_says_so():
    with pytest.raises(NotImplementedError, match=r"^conv: received .*\bn\b.*, expected a fixed"):
        ops.conv1d(floats(1, 1, 9), te.placeholder((1, 1, "n")))


def test_an_update_at_a_free_position():
    x, row = te.placeholder(("n", 4), name="x"), floats(1, 4)
    module = plait.compile(plait.Graph([x], [ops.strided_set(x, row, [x.shape[0] - 1, 0])]))
    for count in (5, 1):
        a = floats(count, 4, seed=1)
        np.testing.assert_array_equal(module(a), np.concatenate([a[:-1], row]))
    with pytest.raises(plait.Error):
        module(floats(0, 4))


def test_bert(compilations):
    source = bert()
    module = plait.compile(source, threads=2)
    for batch, length in [(2, 9), (1, 1), (16, 4), (3, 131), (1, 512), (5, 33)]:
        assert_runs_as(module, source, sentences(batch, length))
    assert len(compilations) == 1
    assert module.report["specialized"] == []


def test_a_convolutional_network_takes_any_smaller_image(compilations):
    b = Exporter()
    image = b.free("image", [1, 3, "height", "width"])
    x = b.node("Conv", image, floats(16, 3, 3, 3) / 5, floats(16), pads=[1] * 4, strides=[2, 2])
    y = b.node("Conv", b.node("Relu", x), floats(16, 16, 3, 3) / 12, pads=[1] * 4)
    pooled = b.node("MaxPool", b.node("Add", x, y), kernel_shape=[2, 2], strides=[2, 2])
    large = b.node("Resize", pooled, "", np.float32([1, 1, 2, 2]))
    source = b.model(large, b.node("GlobalAveragePool", pooled))
    module = plait.compile(source)
    for sides in [(40, 56), (3, 3), (17, 30), (39, 5)]:
        assert_runs_as(module, source, {"image": floats(1, 3, *sides)})
    assert len(compilations) == 1


def test_a_recurrent_layer_runs_for_a_free_number_of_steps(compilations):
    b = Exporter()
    x = b.free("x", ["steps", "batch", 5])
    weights = floats(1, 24, 5), floats(1, 24, 6) / 3
    source = b.model(*b.node("LSTM", x, *weights, hidden_size=6, outputs=["y", "h", "c"]))
    module = plait.compile(source)
    for sizes in [(7, 2), (1, 1), (20, 3)]:
        assert_runs_as(module, source, {"x": floats(*sizes, 5)})
    assert len(compilations) == 1


def test_a_size_past_a_table_of_positions_is_refused():
    b = Exporter()
    x = b.free("x", ["n"])
    table = b.node("Slice", floats(6), ints(0), b.node("Shape", x))
    source = b.model(b.node("Add", x, table))
    module = plait.compile(source)
    assert_runs_as(module, source, {"x": floats(6, seed=1)})
    with pytest.raises(ValueError, match=r"Add.*\(7,\).*\(6,\)"):
        module(floats(7))


def test_tflite_with_named_shapes(tmp_path, compilations):
    first = tflite_models.conv(np.random.default_rng(0))
    first.inputs[0].fields["shapeSignature"] = [-1, -1, -1, 5]
    flat = Tensor("int8", (1, 7), first.output.scale, first.output.zero_point)
    content = serialize(
        model_of(first, Operator("RESHAPE", [first.output, constant([-1, 7], "int32")], flat))
    )
    (tmp_path / "net.tflite").write_bytes(content)
    module = plait.compile(tmp_path / "net.tflite", shapes={"t0": ("batch", "height", 6, 5)})
    assert module.inputs[0].shape == ("batch", "height", 6, 5)
    for sizes in [(2, 7), (1, 1), (3, 12)]:
        x = np.random.default_rng(1).integers(-128, 128, (*sizes, 6, 5), np.int8)
        np.testing.assert_array_equal(module(x), *run_litert(content, [x]), strict=True)
    assert len(compilations) == 1


@pytest.mark.parametrize("layout", ["rgb", "nv12"])
def test_preprocess_with_a_free_batch(layout, compilations):
    image = te.placeholder(("batch", 3, 8, 10), name="image")
    options = {"width": 20, "height": 14, "format": layout, "mean": 127.5, "std": 127.5}
    module = plait.compile(plait.preprocess(plait.Graph([image], [image]), **options))
    batch, *sides = module.inputs[0].shape
    assert batch == "batch"
    for count in (3, 1):
        frames = np.random.default_rng(0).integers(256, size=(count, *sides), dtype=np.uint8)
        expected = [prepared(frame, (8, 10), **options).transpose(2, 0, 1) for frame in frames]
        np.testing.assert_allclose(module(frames), expected, atol=1e-4)
    assert len(compilations) == 1
