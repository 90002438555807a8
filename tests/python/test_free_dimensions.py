"""Dimensions that were not given are specialized at the first call, and data cannot decide one."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

import plait
from onnx_models import Builder, floats, ints
from plait import _core
from plait._specializing import CACHED_SHAPES


def model():
    b = Builder()
    total = b.node("Add", b.input(floats(1, 3), "x", ["n", 3]), b.input(floats(3), "y"))
    result = b.model()
    result.graph.output.append(helper.make_tensor_value_info(total, TensorProto.FLOAT, ["n", 3]))
    return result


@pytest.fixture
def compiled(monkeypatch):
    """Gains an entry for each compilation."""
    graphs, original = [], _core.Module.__init__

    def counting(self, graph, options):
        graphs.append(graph)
        original(self, graph, options)

    monkeypatch.setattr(_core.Module, "__init__", counting)
    return graphs


def test_ports_name_their_free_dimensions():
    module = plait.compile(model())
    assert [(port.name, port.shape, port.dtype, port.nbytes) for port in module.inputs] == [
        ("x", ("n", 3), np.float32, None),
        ("y", (3,), np.float32, 12),
    ]
    assert module.outputs[0].shape == ("n", 3)
    with pytest.raises(plait.Error, match="no program until its first call"):
        module.source("graph")
    module(floats(7, 3), floats(3))
    assert "float32[7, 3]" in module.source("graph")


def test_each_shape_is_compiled_once_and_the_oldest_is_dropped(compiled):
    module, y = plait.compile(model(), threads=1), floats(3)

    def call(*counts):
        for count in counts:
            x = floats(count, 3)
            np.testing.assert_array_equal(module(x, y), x + y, strict=True)
        return len(compiled)

    assert call(2, 0, 2, 0) == 2
    assert call(*range(CACHED_SHAPES)) == CACHED_SHAPES
    assert call(CACHED_SHAPES, 1) == CACHED_SHAPES + 1
    assert call(0) == CACHED_SHAPES + 2


def test_racing_first_calls_compile_once(compiled):
    module, x, y = plait.compile(model()), floats(9, 3), floats(3)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(module, [x] * 4, [y] * 4)), [x + y] * 4)
    assert len(compiled) == 1


def test_a_binding_takes_its_shapes_from_its_buffers():
    x, y, total = floats(5, 3), floats(3), np.empty((5, 3), np.float32)
    module = plait.compile(model())
    module.bind({"x": x, "y": y}, {module.outputs[0].name: total}).run()
    np.testing.assert_array_equal(total, x + y)


def test_later_changes_to_the_model_do_not_show():
    source = model()
    module = plait.compile(source)
    source.graph.node[0].op_type = "Sub"
    x, y = floats(2, 3), floats(3)
    np.testing.assert_array_equal(module(x, y), x + y)


def test_what_needs_no_shape_is_refused_at_once():
    source = model()
    with pytest.raises(plait.Error, match=r"'x': received shape \(2, 4\), expected \('n', 3\)"):
        plait.compile(source)(floats(2, 4), floats(3))
    source.graph.node[0].op_type = "Unheard"
    with pytest.raises(plait.Error, match="Unheard"):
        plait.compile(source)


@pytest.mark.parametrize("operator", ["NonZero", "Unique", "Reshape"])
def test_a_shape_that_depends_on_data_is_refused_and_can_be_cut_off(operator):
    b, x = Builder(), ints(2, 3)
    (before,) = b.node("Abs", b.input(x), outputs=["before"])
    source = b.model(b.node(operator, *[floats(6)] * (operator == "Reshape"), before))
    with pytest.raises(plait.Error, match=f"{operator} node.*depends on the.*--outputs"):
        plait.compile(source)
    np.testing.assert_array_equal(plait.compile(plait.load(source, outputs=[before]))(-x), x)
