"""The operators that the importers share with `ops`, against NumPy or ONNX Runtime."""

import ast
from pathlib import Path

import numpy as np
import pytest

import oracles
import plait
from onnx_models import Builder, floats, ints, run_onnxruntime
from oracles import check, sample
from plait import _core, ops, te
from plait._ops import library

CLOSE = {"rtol": 1e-5, "atol": 1e-5}


def by_onnxruntime(op, *arrays, opset=23, **attributes):
    b = Builder(opset)
    inputs = [x if isinstance(x, str) else b.input(x) for x in arrays]
    return next(iter(run_onnxruntime(b.model(b.node(op, *inputs, **attributes)), b.feeds).values()))


def test_the_signatures_are_those_of_the_bindings():
    stub = ast.parse(Path(library.__file__).with_suffix(".pyi").read_text()).body
    names = {node.target.id for node in stub if isinstance(node, ast.AnnAssign)}
    names |= {node.name for node in stub if isinstance(node, ast.ClassDef)}
    assert {n for n in names if n[0] != "_"} == {n for n in vars(_core.ops) if n[0] != "_"}


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.cumsum(x),
        lambda m, x: m.cumsum(x, -2),
        lambda m, x: m.cumsum(x > 0, 0, dtype="int16"),
        lambda m, x: m.cumsum(x[:, :0], 1),
        lambda m, x: m.stack([x, -x, x]),
        lambda m, x: m.stack([x, -x], -2),
        lambda m, x: m.tril(x),
        lambda m, x: m.tril(x, -1),
        lambda m, x: m.triu(x, 2),
        lambda m, x: m.triu(x, -(2**40)),
        lambda m, x: m.triu(x[0, 0]),
        lambda m, x: m.any(x > 2, 1),
        lambda m, x: m.any(x[:0]),
        lambda m, x: m.all(x, (0, -1), keepdims=True),
        lambda m, x: m.all(x[:, :0], 1),
        lambda m, x: m.take_along_axis(x, m.argsort(x, 1, "stable"), 1),
        lambda m, x: m.take_along_axis(x, np.array([[[-1, 0]]]), -1),
        lambda m, x: m.take_along_axis(x[:1], np.zeros((2, 3, 1), int), -1),
        lambda m, x: m.take_along_axis(x, np.array([5, -1]), None),
        lambda m, x: m.pad(x, [(0, 0), (4, 1), (2, 9)], mode="symmetric"),
        lambda m, x: x.T,
        lambda m, x: x.reshape(4, -1),
        lambda m, x: x.reshape((-1, 2)),
        lambda m, x: x.transpose(),
        lambda m, x: x.transpose(1, 0, 2),
        lambda m, x: x.transpose((0, 2, 1)),
        lambda m, x: x.sum(),
        lambda m, x: x.mean((0, 2)),
        lambda m, x: x.min(-1),
        lambda m, x: x.max(axis=1, keepdims=True),
    ],
)
def test_the_same_call_as_in_numpy(function):
    x = sample((2, 3, 4))
    check(lambda t: function(ops, t), [x], np.asarray(function(np, x)))


@pytest.mark.parametrize(
    "arguments",
    [
        (5,),
        (0,),
        (-3,),
        (2, 9, 3),
        (9, 2, -3),
        (2, 9, -1),
        (2**63 - 3, 2**63 - 1),
        (1, 4, 1, "uint8"),
    ],
)
def test_arange_of_integers(arguments):
    check(lambda: ops.arange(*arguments), [], np.arange(*arguments))


@pytest.mark.parametrize("arguments", [(2.5,), (0, 1, 0.1), (1, -1, -0.25), (1, 1.3, 0.1)])
def test_arange_of_floats(arguments):
    check(lambda: ops.arange(*arguments), [], np.arange(*arguments).astype("f"), atol=1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"axis": 1, "ddof": 1}, {"axis": (0, 2), "keepdims": True}]
)
def test_a_variance_keeps_its_digits_beside_a_large_mean(options):
    x = floats(2, 30, 4) + 100
    expected = np.asarray(x.astype(float).var(**options), "f")
    check(lambda t: ops.var(t, **options), [x], expected, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int32"])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 2)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ii", [(3, 3)]),
        ("Ba, b", [(2, 3), (4,)]),
        ("...j,...j->...", [(2, 1, 4), (3, 4)]),
        ("ij,ij,ij->j", [(2, 3), (1, 3), (2, 1)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes, dtype):
    arrays = [sample(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    check(lambda *t: ops.einsum(equation, *t), arrays, np.asarray(np.einsum(equation, *arrays)))


def test_activations_on_tensors_and_on_elements():
    x = np.linspace(-12, 12, 49, dtype="f")
    functions = [
        ops.gelu,
        lambda t: ops.gelu(t, approximate="tanh"),
        ops.silu,
        lambda t: ops.rsqrt(t + 13),
    ]
    twins = [oracles.gelu, oracles.gelu_by_tanh, oracles.silu, lambda a: (a + 13) ** -0.5]

    def build(t):
        return [y for f in functions for y in (f(t), te.compute(49, lambda i, f=f: f(t[i])))]

    expected = [twin(x.astype(float)).astype("f") for twin in twins for _ in range(2)]
    check(build, [x], expected, rtol=1e-6, atol=1e-6)


def test_rms_norm():
    x, scale = floats(2, 3, 8), floats(3, 8)
    expected = by_onnxruntime("RMSNormalization", x, scale, axis=1, epsilon=0.1)
    check(lambda t, s: ops.rms_norm(t, s, axis=1, epsilon=0.1), [x, scale], expected, **CLOSE)


def test_float16_is_rounded_once():
    x = np.array([300, 1, 2, 3], np.float16)
    wide = x.astype(float)
    expected = [oracles.rms_norm(wide, -1), wide.var(), (wide * 7).cumsum()]
    check(
        lambda t: [ops.rms_norm(t), ops.var(t), ops.cumsum(t * 7)],
        [x],
        [np.asarray(y, np.float16) for y in expected],
    )


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("shared", [1, 2, 4])
@pytest.mark.parametrize("mask", [None, floats(2, 1, 5, 7), floats(5, 7) > -1])
def test_attention(mask, shared, causal):
    arrays = [floats(2, 4, 5, 8), floats(2, shared, 7, 8), floats(2, shared, 7, 3)]
    arrays += [] if mask is None else [mask]
    expected = by_onnxruntime("Attention", *arrays, is_causal=int(causal), scale=0.4)
    check(lambda *t: ops.attention(*t, causal=causal, scale=0.4), arrays, expected, **CLOSE)


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(200, 200), (135, 300), (300, 70)])
def test_causal_attention_skips_the_keys_that_a_band_of_queries_cannot_see(queries, keys, is_free):
    arrays = [floats(2, queries, 8), floats(2, keys, 8), floats(2, keys, 3)]
    arrays.append(floats(queries, keys) > -1)
    names = {queries: "queries", keys: "keys"} if is_free else {}
    ports = [te.placeholder([names.get(n, n) for n in x.shape], x.dtype) for x in arrays]
    bounds = {name: n for n, name in names.items()}
    causal, whole = (
        plait.compile(plait.Graph(ports, [ops.attention(*ports, causal=each)]), bounds=bounds)
        for each in (True, False)
    )
    np.testing.assert_allclose(causal(*arrays), oracles.attention(*arrays, causal=True), **CLOSE)
    if queries <= keys:
        assert causal.report["macs"] < 0.7 * whole.report["macs"]


def test_attention_on_matrices_and_with_a_query_that_sees_nothing():
    arrays = [floats(3, 8), floats(4, 8), floats(4, 2), np.arange(3)[:, None] > np.arange(4)]
    expected = oracles.attention(*arrays).astype("f")
    assert not expected[0].any()
    check(ops.attention, arrays, expected, **CLOSE)


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize(
    ("name", "rank", "options", "attributes"),
    [
        ("conv1d", 1, {"padding": (2, 1), "stride": 2}, {"pads": [2, 1], "strides": [2]}),
        ("conv1d", 1, {"padding": 1, "dilation": 2}, {"pads": [1, 1], "dilations": [2]}),
        (
            "conv3d",
            3,
            {"padding": (1, (0, 2), 0), "stride": (1, 2, 1)},
            {"pads": [1, 0, 0, 1, 2, 0], "strides": [1, 2, 1]},
        ),
        (
            "conv_transpose2d",
            2,
            {"padding": 1, "stride": (2, 3), "output_padding": (1, 2), "dilation": (1, 2)},
            {"pads": [1] * 4, "strides": [2, 3], "output_padding": [1, 2], "dilations": [1, 2]},
        ),
    ],
)
def test_convolutions(name, rank, options, attributes, is_last):
    op, channels = ("ConvTranspose", (4, 3)) if "transpose" in name else ("Conv", (6, 2))
    x, w, bias = floats(2, 4, *[6] * rank), floats(*channels, *[3] * rank), floats(6)
    y = by_onnxruntime(op, x, w, bias, group=2, **attributes)
    if is_last:
        x, w, y = (np.moveaxis(array, 1, -1).copy() for array in (x, w, y))
        options = options | {"layout": f"N{'DHW'[-rank:]}C"}
    check(lambda *t: getattr(ops, name)(*t, groups=2, **options), [x, w, bias], y, **CLOSE)


@pytest.mark.parametrize(("mode", "antialias"), [("cubic", 0), ("cubic", 1), ("linear", 1)])
def test_resizing_with_more_taps(mode, antialias):
    x, shape = floats(1, 2, 9, 20), (1, 2, 14, 6)
    y = by_onnxruntime("Resize", x, "", "", ints(*shape), mode=mode, antialias=antialias)
    check(lambda t: ops.resize(t, shape, mode=mode, antialias=antialias), [x], y, **CLOSE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ops.stack([x, x[0]]), r"stack: .* shape \(3, 4\), expected \(2, 3, 4\)"),
        (lambda x: ops.arange(0, 5, 0), "arange: received a step of 0"),
        (lambda x: ops.arange(np.inf), "arange: .* expected finite"),
        (lambda x: ops.einsum("ijk,jk", x), "einsum: received 2 terms .* expected 1"),
        (lambda x: ops.einsum("i?k", x), "einsum: .* expected letters"),
        (lambda x: ops.var(x.astype("int32")), "var: received int32, expected a float"),
        (lambda x: ops.take_along_axis(x, [0]), r"take_along_axis: .* expected 3 axes"),
        (lambda x: ops.attention(x, x.T, x), "attention: .* the features of the queries"),
        (lambda x: ops.attention(x, x, x, ops.arange(3)), "attention: .* mask of int64"),
        (lambda x: ops.gelu(x, approximate="erf"), "gelu: .* expected 'none' or 'tanh'"),
        (lambda x: ops.conv1d(x, x[:, :2]), r"conv1d: received weights of shape \(2, 2, 4\)"),
        (lambda x: ops.conv1d(x, x, layout="NCHW"), "conv1d: .* expected 'NCW' or 'NWC'"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(plait.Error, match=message):
        call(te.placeholder((2, 3, 4)))
