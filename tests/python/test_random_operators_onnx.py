"""ONNX's random operators: their distributions, and what `seed=` fixes."""

import math

import numpy as np
import pytest
from onnx import TensorProto

import plait
from free_models import Exporter
from onnx_models import floats

COUNT = 40_000


def drawing(op, **attributes):
    b = Exporter()
    return b.model(b.node(op, shape=[200, COUNT // 200], **attributes))


def noise(**attributes):
    b = Exporter()
    return b.model(b.node("RandomNormalLike", b.free("x", ["n", 50]), **attributes))


def assert_follows(values, cdf):
    """Kolmogorov's test, which a true sample fails once in 100,000 times."""
    shares = np.vectorize(cdf)(np.sort(values.ravel().astype(float)))
    distance = np.abs(shares - (np.arange(values.size) + 0.5) / values.size).max()
    assert distance * values.size**0.5 < 2.47


def assert_independent(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) * a.size**0.5 < 4.5


@pytest.mark.parametrize("dtype", [TensorProto.FLOAT, TensorProto.DOUBLE])
def test_uniform(dtype):
    values = plait.compile(drawing("RandomUniform", low=-1.0, high=3.0, dtype=dtype), seed=1)()
    assert values.dtype == (np.float32 if dtype == TensorProto.FLOAT else np.float64)
    assert values.shape == (200, 200) and values.min() >= -1 and values.max() < 3
    assert_follows(values, lambda x: (x + 1) / 4)
    assert_independent(values[1:], values[:-1])
    assert_independent(values[:, 1:], values[:, :-1])


def test_rounding_to_float16_does_not_reach_the_top():
    values = plait.compile(drawing("RandomUniform", dtype=TensorProto.FLOAT16), seed=1)()
    assert values.dtype == np.float16 and values.min() >= 0 and values.max() < 1


def test_normal():
    values = plait.compile(drawing("RandomNormal", mean=2.0, scale=3.0), seed=1)()
    assert_follows(values, lambda x: (1 + math.erf((x - 2) / 3 / 2**0.5)) / 2)


def test_the_like_operators_follow_a_free_shape(compilations):
    b = Exporter()
    x = b.free("x", ["n", 50], np.float64)
    model = b.model(
        b.node("RandomUniformLike", x), b.node("RandomNormalLike", x, dtype=TensorProto.FLOAT)
    )
    module = plait.compile(model, seed=1)
    for count in (200, 0, 7):
        uniform, normal = module(np.full((count, 50), np.nan))
        assert (uniform.dtype, normal.dtype) == (np.float64, np.float32)
        assert uniform.shape == normal.shape == (count, 50)
    assert_follows(uniform, lambda x: x)
    assert_follows(normal, lambda x: (1 + math.erf(x / 2**0.5)) / 2)
    assert len(compilations) == 1


def test_multinomial():
    chances = np.float32([[0.1, 0.2, 0.7, 0], [0, 0.5, 0, 0.5]])
    b = Exporter()
    model = b.model(b.node("Multinomial", b.free("x", ["n", 4]), sample_size=COUNT))
    with np.errstate(divide="ignore"):
        choices = plait.compile(model, seed=1)(np.log(chances) + 100)
    assert (choices.dtype, choices.shape) == (np.int32, (2, COUNT))
    shares = np.array([np.bincount(row, minlength=4) for row in choices]) / COUNT
    assert (abs(shares - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / COUNT)).all()


def test_bernoulli():
    chances = np.float32([0, 0.25, 0.9, 1])
    b = Exporter()
    module = plait.compile(b.model(b.node("Bernoulli", b.free("x", [COUNT, 4]))), seed=1)
    values = module(np.tile(chances, (COUNT, 1)))
    assert set(np.unique(values)) == {0, 1}
    assert (abs(values.mean(0) - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / COUNT)).all()


def sequence(model, *arguments, counts=(30, 30, 500, 30), **options):
    """The third call passes the bound that the first picked."""
    module = plait.compile(model, *arguments, **options)
    return np.concatenate([module(floats(count, 50)) for count in counts])


def test_a_seed_fixes_the_sequence_and_each_call_draws_anew():
    first = sequence(noise(), seed=5)
    np.testing.assert_array_equal(sequence(noise(), seed=5), first)
    assert_independent(sequence(noise(), seed=6), first)
    for start in (30, 60, 560):
        assert_independent(first[:30], first[start : start + 30])


def test_the_sequence_depends_on_neither_threads_nor_bounds_nor_the_target():
    first = sequence(noise(), seed=5, threads=1)
    np.testing.assert_array_equal(sequence(noise(), seed=5, threads=3), first)
    np.testing.assert_allclose(sequence(noise(), seed=5, bounds={"n": 500}), first, 1e-5, 1e-5)
    np.testing.assert_allclose(sequence(noise(), "c", seed=5), first, 1e-5, 1e-5)


def test_with_no_seed_each_module_has_its_own_sequence():
    assert not np.array_equal(*(sequence(noise(), counts=[2]) for _ in range(2)))


def test_a_node_with_its_own_seed_keeps_to_it():
    first, second, other = (
        sequence(noise(seed=own), counts=[30], seed=seed)
        for own, seed in [(3.0, 1), (3.0, 2), (4.0, 1)]
    )
    np.testing.assert_array_equal(first, second)
    assert_independent(first, other)


@pytest.mark.parametrize("name", ["", "twin"])
def test_two_nodes_are_independent_and_the_readers_of_one_agree(name):
    b = Exporter()
    first, second = (b.node("RandomNormal", shape=[COUNT], name=name) for _ in range(2))
    model = b.model(b.node("Neg", first), b.node("Abs", first), second)
    negated, absolute, other = plait.compile(model, seed=1)()
    np.testing.assert_array_equal(abs(negated), absolute)
    assert_independent(negated, other)


@pytest.mark.parametrize("own", [{}, {"seed": 3.0}], ids=str)
def test_each_step_of_a_loop_draws_anew(own):
    body = Exporter()
    body.input(np.int64(0), "step")
    goes_on = body.node("Identity", body.input(np.bool_(True), "goes_on"))
    graph = body.model(goes_on, body.node("RandomUniform", shape=[2000], **own)).graph
    b = Exporter()
    loop = b.node("Loop", np.int64(2), "", body=graph)
    assert_independent(*plait.compile(b.model(loop), seed=1)())


def test_a_binding_draws_anew_for_each_run():
    x, y = floats(30, 50), floats(30, 50)
    module = plait.compile(noise(), seed=5)
    bound = module.bind({"x": x}, {module.outputs[0].name: y})
    for expected in np.split(sequence(noise(), counts=[30, 30], seed=5), 2):
        bound.run()
        np.testing.assert_array_equal(y, expected)


def test_a_seed_is_an_integer():
    with pytest.raises(TypeError, match="compile: received float for seed, expected an integer"):
        plait.compile(noise(), seed=1.5)
