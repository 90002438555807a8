"""Each TFLite operator against the reference kernels: integers exactly, and floats closely."""

import re

import numpy as np
import pytest

import plait
import tflite_models
from conftest import ROOT
from plait._internal import interpret
from plait._tflite.importer import CONVERTERS
from plait._tflite.model import read_model
from tflite_builder import model_of, serialize

EVERY_VALUE = np.arange(-128, 128, dtype=np.int8)


@pytest.fixture
def load(tmp_path):
    def from_bytes(content):
        (tmp_path / "model.tflite").write_bytes(content)
        return plait.load(tmp_path / "model.tflite")

    return from_bytes


def assert_same(actual, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def check(load, operator, *inputs):
    graph = load(serialize(model_of(operator)))
    assert_same(plait.compile(graph)(*inputs), tflite_models.expected_for(operator, inputs))
    return graph


@pytest.mark.parametrize("name", tflite_models.NAMES)
def test_operator(load, name):
    model, inputs, expected = tflite_models.case(name)
    graph = load(model)
    assert_same(*interpret(graph, inputs), expected)
    assert_same(plait.compile(graph)(*inputs), expected)


def test_every_operator_has_a_case_and_is_documented(tmp_path):
    tested = set()
    for name in tflite_models.NAMES:
        (tmp_path / "case").write_bytes(tflite_models.case(name).model)
        tested.add(read_model(str(tmp_path / "case")).operators[0].code)
    assert tested == set(CONVERTERS)
    assert tested <= set(re.findall(r"\w+", (ROOT / "docs" / "tflite.md").read_text()))


def sum_of_every_pair(load, build, **options):
    operator = build(None, shapes=((256, 1), (256,)), **options)
    return str(check(load, operator, EVERY_VALUE[:, None], EVERY_VALUE))


@pytest.mark.parametrize("seed", range(24))
def test_sums_of_every_pair(load, seed):
    random = np.random.default_rng(seed)
    spread = 4 if seed % 3 == 0 else 1
    sum_of_every_pair(
        load,
        tflite_models.sub if seed % 4 == 3 else tflite_models.add,
        scales=0.05 * np.exp(random.uniform(-spread, spread, 3)),
        zero_points=random.integers(-128, 128, 3),
        activation=["none", "relu"][seed % 5 % 2],
    )


def test_a_sum_takes_the_cheapest_form_that_is_exact(load):
    def high_products(**options):
        return sum_of_every_pair(load, tflite_models.add, **options).count("2147483648")

    assert high_products(scales=(0.05, 0.05, 0.05)) == 0
    assert high_products(scales=(0.05, 0.05, 0.1)) == 0
    # Near-ties fall on both sides here, which no one pair of coefficients reproduces.
    assert high_products(scales=(0.05, 0.03, 0.1)) > 2


@pytest.mark.parametrize("scale", [1e-4, 0.003, 0.02, 0.11, 0.7, 9.0, 100.0])
def test_softmax_of_every_distance(load, scale):
    random = np.random.default_rng(0)
    rows = random.integers(-128, 128, (256, 5), np.int8)
    rows[:, 0], rows[:, 1] = 127, EVERY_VALUE
    check(load, tflite_models.softmax(None, shape=rows.shape, scale=scale), rows)


@pytest.mark.parametrize("length", [1, 2, 255, 511, 512, 513, 4096, 9000])
def test_softmax_of_equal_values(load, length):
    """From 512 on, TFLite's kernels abort or overflow."""
    module = plait.compile(load(serialize(model_of(tflite_models.softmax(None, shape=(length,))))))
    share = min(round(256 / length), 255)
    assert_same(module(np.zeros(length, np.int8)), np.full(length, share - 128, np.int8))


def test_quantize_rounds_halves_away_from_zero(load):
    halves = np.arange(-140, 140, dtype=np.float32) + 0.5
    x = np.concatenate([np.nextafter(halves, -999), halves, np.nextafter(halves, 999)]) / 4
    operator = tflite_models.quantize(None, "float32", y=(0.25, 5), to="int8", shape=x.shape)
    check(load, operator, x)
    huge = np.resize(np.float32([-np.inf, -1e30, 1e30, np.inf]), x.shape)
    module = plait.compile(load(serialize(model_of(operator))))
    assert module(huge)[:4].tolist() == [-128, -128, 127, 127]


def test_dead_channels_do_not_widen_their_layer(load):
    def operations(name):
        text = str(load(tflite_models.case(name).model))
        return re.findall(r"[a-z_]\w*(?=\()|<<|>>|[+*&]", text)

    assert sorted(operations("conv_dead_channels-int8")) == sorted(operations("conv-int8"))
