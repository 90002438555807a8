"""Saved modules that have free dimensions. Never write the files in saved_format2 again."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import plait
from free_models import Exporter, assert_runs_as
from onnx_models import floats, ints
from plait import _core, ops, te

FOLDER = Path(__file__).with_name("saved_format2")
# The stored files hold these, so they come from no generator that NumPy could change.
W = (np.arange(32 * 48, dtype=np.float32) ** 2 % 17 - 8).reshape(32, 48)


def whole(*shape):
    """Sums of these are exact."""
    return np.round(floats(*shape) * 4)


def layer_graph():
    x = te.placeholder(("n", 32), name="x")
    return plait.Graph([x], {"y": ops.relu(x @ W)})


def layer_model():
    b = Exporter()
    b.node("Relu", b.node("MatMul", b.free("x", ["n", 32]), W), outputs=["y"])
    return b.model("y")


either_source = pytest.mark.parametrize("source", [layer_graph, layer_model])


def assert_is_layer(module, *counts):
    for count in counts:
        x = whole(count, 32)
        np.testing.assert_array_equal(module(x), np.maximum(x @ W, 0), strict=True)


@pytest.fixture(params=["read", "mapped", "pickled"])
def reload(request, tmp_path):
    def again(module):
        if request.param == "pickled":
            return pickle.loads(pickle.dumps(module))
        module.save(tmp_path / "net.plait")
        return plait.load_module(tmp_path / "net.plait", mmap=request.param == "mapped")

    return again


@either_source
def test_the_code_is_kept_and_a_larger_call_compiles_again(source, reload, compilations, caplog):
    module = plait.compile(source())
    assert_is_layer(module, 3)
    loaded = reload(reload(module))
    for name in ("inputs", "outputs", "report", "threads"):
        assert getattr(loaded, name) == getattr(module, name)
    assert_is_layer(loaded, 7, 0, module.report["bounds"]["n"])
    assert len(compilations) == 1
    assert_is_layer(loaded, 500)
    assert_is_layer(reload(loaded), 501, 1)
    assert len(compilations) == 2
    assert not caplog.records


@either_source
def test_a_module_that_was_never_called(source, reload, compilations):
    loaded = reload(plait.compile(source()))
    assert not compilations
    assert_is_layer(loaded, 2, 9)
    assert len(compilations) == 1


@either_source
@pytest.mark.parametrize("is_same_build", [True, False])
def test_a_given_bound_is_still_a_limit(source, is_same_build, monkeypatch, compilations):
    content = pickle.dumps(plait.compile(source(), bounds={"n": 5}))
    if not is_same_build:
        monkeypatch.setattr(_core, "source_digest", "another")
    loaded = pickle.loads(content)
    assert loaded.report["bounds"] == {"n": 5}
    assert_is_layer(loaded, 5, 1)
    with pytest.raises(ValueError, match="'n' is 6, expected at most its bound of 5"):
        loaded(whole(6, 32))
    assert len(compilations) == (1 if is_same_build else 2)


@pytest.mark.parametrize("is_onnx", [False, True])
def test_the_weights_are_saved_once(is_onnx):
    b, weights = Exporter(), floats(512, 512)
    model = b.model(b.node("MatMul", b.free("x", ["n", 512]), weights))
    module = plait.compile(model if is_onnx else plait.load(model))
    for count in (2, 500):
        module(floats(count, 512))
        assert len(pickle.dumps(module)) < 1.25 * weights.nbytes


def test_what_was_specialized_stays_so(reload, caplog):
    b = Exporter()
    model = b.model(b.node("DFT", b.free("x", [1, "n", 1])))
    module = plait.compile(model)
    module(floats(1, 4, 1))
    caplog.clear()
    loaded = reload(module)
    assert_runs_as(loaded, model, {"x": floats(1, 8, 1)})
    assert loaded.report["specialized"] == module.report["specialized"] != []
    assert not caplog.records


def history():
    b = Exporter()
    past, x = b.free("past", ["batch", "held"]), b.free("x", ["batch", "n"])
    b.node("Concat", past, x, axis=1, outputs=["present"])
    b.node("ReduceSum", "present", ints(1), keepdims=0, outputs=["y"])
    return b.model("y", "present")


def assert_is_history(module):
    stream, x = module.stream(), whole(2, 9)
    for start, stop in [(0, 4), (4, 5), (5, 9)]:
        np.testing.assert_array_equal(stream(x[:, start:stop]), x[:, :stop].sum(1), strict=True)


@pytest.mark.parametrize("is_onnx", [False, True])
def test_a_state_that_grows(is_onnx, reload, compilations):
    source = history() if is_onnx else plait.load(history())
    module = plait.compile(source, state={"past": "present"})
    assert_is_history(module)
    loaded = reload(module)
    assert loaded.state == module.state
    assert_is_history(loaded)
    assert len(compilations) == 1


def sized():
    """Each kind of size: given, computed with a bound and without, and those of random values."""
    b = Exporter()
    x, count = b.free("x", ["rows é", 3]), b.input(np.int64(0), "count")
    found = b.node("NonZero", b.node("Relu", x))
    steps = b.node("Range", np.int64(0), count, np.int64(2))
    flat = b.node("Reshape", b.node("Concat", x, x, axis=0), ints(-1))
    return b.model(found, steps, flat, b.node("RandomUniformLike", x))


def assert_is_sized(module):
    """Returns its random values."""
    draws = []
    for rows, count in [(4, 7), (1, 0), (60, 3000)]:
        x = floats(rows, 3)
        found, steps, flat, drawn = module(x, np.int64(count))
        np.testing.assert_array_equal(found, np.nonzero(x > 0), strict=True)
        np.testing.assert_array_equal(steps, np.arange(0, count, 2), strict=True)
        np.testing.assert_array_equal(flat, np.tile(x.ravel(), 2), strict=True)
        draws.append(drawn)
    return np.concatenate(draws)


@pytest.mark.parametrize("is_onnx", [False, True])
def test_computed_sizes_and_the_seed(is_onnx, reload):
    module = plait.compile(sized() if is_onnx else plait.load(sized()))
    loaded = reload(module)
    np.testing.assert_array_equal(assert_is_sized(loaded), assert_is_sized(module))


def test_only_a_module_with_sizes_needs_the_new_format(tmp_path):
    def format_of(module):
        module.save(tmp_path / "net.plait")
        return int.from_bytes((tmp_path / "net.plait").read_bytes()[8:12], "little")

    assert format_of(plait.compile(layer_model(), shapes={"x": (2, 32)})) == 1
    assert format_of(plait.compile(layer_model())) == 2
    assert format_of(plait.compile(layer_graph(), bounds={"n": 2})) == 2


# Files that users may have stored


def test_a_stored_model_with_packed_weights_and_code_from_another_build():
    module = plait.load_module(FOLDER / "layer.plait")
    assert module.inputs[0].shape == ("n", 32)
    assert_is_layer(module, 3, 500)


def test_a_stored_graph_with_each_kind_of_size():
    module = plait.load_module(FOLDER / "sized.plait")
    assert module.inputs[0].shape == ("rows é", 3)
    draws = assert_is_sized(module)
    assert draws.min() >= 0 and draws.max() < 1 and len(np.unique(draws)) == draws.size


def test_a_stored_pickle_with_a_state_that_grows_and_bounds():
    module = pickle.loads((FOLDER / "history.pickle").read_bytes())
    assert_is_history(module)
    with pytest.raises(ValueError, match="'n' is 5, expected at most its bound of 4"):
        module(whole(2, 5))
