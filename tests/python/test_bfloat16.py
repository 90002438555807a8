"""bfloat16 is stored in two bytes, computed in float32, and works wherever float16 does."""

import pickle
from functools import partial

import numpy as np
import onnx.parser
import pytest
from ml_dtypes import bfloat16
from onnx import TensorProto

import plait
import test_neighbours
import tflite_builder as tflite
from conftest import torch_python
from emitted import Program, graph_of
from onnx_models import Builder
from plait import ops, te
from plait._cli import main
from plait._comparison import TOLERANCE, relative_error
from plait._internal import interpret
from plait._onnx.reference import reference_values
from test_onnx_float16 import PATHS

EVERY = np.arange(2**16, dtype=np.uint16).view(bfloat16)
targets = pytest.mark.parametrize("target", ["llvm", "c"])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(bfloat16)


def assert_same(actual, expected):
    """Bit for bit, but that any NaN is as good as another."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(expected)
        np.testing.assert_array_equal(np.isnan(actual), is_nan)
    bits = f"u{actual.itemsize}"
    np.testing.assert_array_equal(actual.view(bits)[~is_nan], expected.view(bits)[~is_nan])


def assert_rounds(actual, exact):
    """To the nearest bfloat16, or to its neighbour."""
    assert actual.dtype == bfloat16
    np.testing.assert_allclose(actual.astype("f"), exact, rtol=2**-7, atol=1e-5)


# Casts


@targets
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_every_value_converts(dtype, target):
    module = plait.compile(graph_of(lambda x: x.astype(dtype), EVERY), target)
    with np.errstate(all="ignore"):
        assert_same(module(EVERY), EVERY.astype("f").astype(dtype))


@targets
def test_floats_round_to_even_and_a_nan_stays_one(target):
    lower = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | lower).view("f")
    module = plait.compile(graph_of(lambda x: x.astype("bfloat16"), x), target)
    with np.errstate(all="ignore"):
        assert_same(module(x), x.astype(bfloat16))


@targets
@pytest.mark.parametrize("dtype", ["bool", "int8", "int32", "uint64", "float16", "float64"])
def test_other_types_go_there_and_back(dtype, target):
    x = np.array([0, 1, 3, 100, 257, 259, 1001]).astype(dtype)
    graph = graph_of(lambda x: [x.astype(bfloat16), x.astype(bfloat16).astype(dtype)], x)
    there, back = plait.compile(graph, target)(x)
    assert_same(there, x.astype(bfloat16))
    assert_same(back, x.astype(bfloat16).astype(dtype))


# The language


def test_numbers_and_arrays_become_constants():
    x = normal(5)
    graph = graph_of(lambda t: [t * 0.1, bfloat16(3) - t, t + x, ops.constant([0.1], bfloat16)], x)
    expected = [x * bfloat16(0.1), bfloat16(3) - x, x + x, np.array([0.1], bfloat16)]
    for pair in zip(plait.compile(graph)(x), expected, strict=True):
        assert_same(*pair)
    assert ops.add(bfloat16(1), 2).dtype == bfloat16


def test_what_does_not_fit_is_refused():
    x = te.placeholder((2,), "bfloat16")
    for number in (3.4e38, -1e39, 10**400):
        with pytest.raises(ValueError, match="fits bfloat16"):
            x + number
    with pytest.raises(TypeError, match="bfloat16"):
        x + x.astype("float16")
    module = plait.compile(plait.Graph([x], [-x]))
    for dtype in ("float16", "uint16", "V2"):
        with pytest.raises(TypeError, match="expected bfloat16"):
            module(np.zeros(2, dtype))


def _with(name, *arguments, **options):
    return lambda x, _: getattr(ops, name)(x, *arguments, **options)


_OF_ONE = """abs all any argmax argmin argsort ceil cos erf exp flip floor gelu isnan log_softmax
    logical_not max mean min negative prod relu round sigmoid sign silu sin softmax sort squeeze
    sum tanh transpose tril triu var"""
_OF_TWO = """add divide equal floor_divide fmod greater greater_equal less less_equal logical_and
    logical_or logical_xor matmul maximum minimum multiply not_equal remainder subtract"""
OPERATORS = {
    **{name: _with(name) for name in _OF_ONE.split()},
    **{name: getattr(ops, name) for name in _OF_TWO.split()},
    **{n: lambda x, _, n=n: getattr(ops, n)(abs(x)) for n in ("log", "rsqrt", "sqrt")},
    "arange": lambda x, _: ops.arange(0, 2, 0.25, x.dtype),
    "attention": lambda x, y: ops.attention(x, y, y),
    "avg_pool2d": _with("avg_pool2d", 2),
    "batch_norm": lambda x, y: ops.batch_norm(x, *(abs(y[0, 0, i]) for i in range(4))),
    "broadcast_to": _with("broadcast_to", (2, 4, 4, 4)),
    "clip": _with("clip", -0.5, 0.5),
    "concatenate": lambda x, y: ops.concatenate([x, y]),
    "conv1d": lambda x, y: ops.conv1d(x[0], y[0]),
    "conv2d": ops.conv2d,
    "conv3d": lambda x, y: ops.conv3d(x[None], y[None]),
    "conv_transpose2d": lambda x, y: ops.conv_transpose2d(x, y.reshape(4, 1, 4, 4)),
    "cumsum": _with("cumsum", 1),
    "einsum": partial(ops.einsum, "abij,abkj->ik"),
    "expand_dims": _with("expand_dims", 0),
    "layer_norm": lambda x, y: ops.layer_norm(x, y[0, 0, 0], y[0, 0, 1]),
    "max_pool2d": _with("max_pool2d", 3, padding=1),
    "pad": _with("pad", [(1, 1)] * 4),
    "power": lambda x, y: ops.power(abs(x), y),
    "reshape": _with("reshape", (8, 8)),
    "resize": _with("resize", (1, 4, 8, 8), mode="linear"),
    "rms_norm": lambda x, y: ops.rms_norm(x, y[0, 0, 0]),
    "scatter": lambda x, y: ops.scatter(x[0, 0, 0], np.int64([2, 0]), y[0, 0, 0, :2]),
    "split": lambda x, _: ops.split(x, 2, 1)[1],
    "stack": lambda x, y: ops.stack([x, y]),
    "strided_set": lambda x, y: ops.strided_set(x, y[:, :2], (0, 1, 0, 0)),
    "take": _with("take", np.int64([3, 0]), 1),
    "take_along_axis": lambda x, y: ops.take_along_axis(x, ops.argsort(y), -1),
    "top_k": lambda x, _: ops.top_k(x, 2)[0],
    "where": lambda x, y: ops.where(x > 0, x, y),
}


@targets
def test_each_operator_rounds_what_it_gives_in_float32(target):
    arrays = normal(1, 4, 4, 4), normal(1, 4, 4, 4, seed=1)
    wide = [x.astype("f") for x in arrays]

    def every(x, y):
        return {name: function(x, y) for name, function in OPERATORS.items()}

    results = plait.compile(graph_of(every, *arrays), target)(*arrays)
    expected = interpret(graph_of(every, *wide), wide)
    for name, actual, exact in zip(OPERATORS, results, expected, strict=True):
        rounded = exact.astype(bfloat16) if exact.dtype == "f" else exact
        assert relative_error(actual, rounded) == 0, name


@targets
def test_state_and_free_dimensions(target):
    x, past = te.placeholder(("n",), "bfloat16", "x"), te.placeholder((), "bfloat16", "past")
    graph = plait.Graph([x, past], {"y": x + past, "next": past + ops.max(x)})
    stream = plait.compile(graph, target, state={"past": "next"}).stream()
    for values, expected in [([1, 2], [1, 2]), ([1, 2, 3], [3, 4, 5]), ([0], [5])]:
        assert_same(stream(np.array(values, bfloat16)), np.array(expected, bfloat16))


def test_pytorch_s_tensors_go_in_and_out_without_a_copy():
    python = torch_python()
    program = """
import torch
x, w = torch.randn(2, 64, 64).bfloat16()
for shape in [("n", 64), (64, 64)]:
    a = te.placeholder(shape, "bfloat16", "x")
    module = plait.compile(plait.Graph([a], {"y": a * ops.constant(w[0])}))
    for run in (module, module.stream()):
        for source in (x, x.T):
            y = torch.from_numpy(run(source).view("int16")).view(torch.bfloat16)
            assert torch.equal(y, source * w[0])

y = torch.empty_like(x)
bound = module.bind({"x": x}, {"y": y})
x.neg_()
bound.run()
assert torch.equal(y, x * w[0])
assert plait.compile(plait.Graph([a], [a.reshape(-1)]))(x).ctypes.data == x.data_ptr()

for wrong, cause in [(x.clone().requires_grad_(), "detach"), (x.half(), "float16"),
                     (x.to("meta"), "cannot be read")]:
    try:
        module(wrong)
    except plait.Error as error:
        assert "input 'x'" in str(error) and cause in str(error), error
    else:
        raise AssertionError(cause)
"""
    test_neighbours.run(program, python=python)


# Weights

W, X, IDS = normal(256, 192), normal(1, 256).astype("f"), np.int32([7, 0, 255, 7])
LAYERS = {
    "product": (X, lambda x: x @ ops.constant(W).astype("float32"), X @ W.astype("f")),
    "narrow product": (X.astype(bfloat16), lambda x: x @ W, X @ W.astype("f")),
    "table": (IDS, lambda i: ops.take(ops.constant(W).astype("float32"), i, 0), W[IDS].astype("f")),
}


@targets
@pytest.mark.parametrize("name", LAYERS)
def test_weights_stay_narrow_in_memory_and_saved(name, target, tmp_path):
    x, function, expected = LAYERS[name]
    module = plait.compile(graph_of(function, x), target)
    y = module(x)
    rtol = 2**-7 if y.dtype == bfloat16 else 0
    np.testing.assert_allclose(y.astype("f"), expected, rtol, 1e-4)
    assert module.report["weight_bytes"] <= 1.15 * W.nbytes
    module.save(tmp_path / "saved.plait")
    assert (tmp_path / "saved.plait").stat().st_size < 1.5 * W.nbytes
    for again in (plait.load_module(tmp_path / "saved.plait"), pickle.loads(pickle.dumps(module))):
        assert again.inputs == module.inputs
        assert_same(again(x), y)


@targets
def test_emitted_code_takes_the_bits(target, tmp_path):
    x, function, expected = LAYERS["narrow product"]
    header, _ = plait.emit(graph_of(function, x), tmp_path, target=target)
    assert '"x0": bfloat16 (1, 256)' in header.read_text()
    assert "NET_INPUT0_TYPE uint16_t" in header.read_text()
    assert_rounds(*Program(tmp_path).run([x], [expected.astype(bfloat16)]), expected)


# ONNX and TFLite

V = np.array([255, 1, 2, 3], bfloat16)


def model_of(nodes):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 23, "my": 1, "com.microsoft": 1]>
        main (bfloat16[4] x) => (bfloat16[4] y)
        <int64[1] zero = {{0}}, int64[4] order = {{0, 1, 2, 3}}, int64 three = {{3}}> {{ {nodes} }}
        <domain: "my", opset_import: ["": 23]> Square (v) => (w) {{ w = Mul (v, v) }}""")


@pytest.mark.parametrize("name", PATHS)
def test_a_model_does_not_round_between_nodes(name):
    """The square of 255 rounds to 65,024, which is 1 too little."""
    path = PATHS[name].replace("float16", "bfloat16")
    model = model_of(f"p = Mul (x, x) {path} exact = Mul (x, x) y = Sub (q, exact)")
    assert_same(plait.compile(model)(V), np.zeros(4, bfloat16))
    assert_same(reference_values(model, {"x": V}, ["y"])["y"], np.zeros(4, bfloat16))


@targets
@pytest.mark.parametrize("cast", ["Cast <to = 16> (p)", "CastLike (p, x)"])
def test_a_model_s_own_cast_rounds(cast, target):
    model = model_of(f"p = Mul (x, x) q = {cast} y = Sub (q, p)")
    expected = np.array([-1, 0, 0, 0], bfloat16)
    assert_same(plait.compile(model, target)(V), expected)
    assert_same(reference_values(model, {"x": V}, ["y"])["y"], expected)


def test_the_two_halves_do_not_mix_without_a_cast():
    with pytest.raises(TypeError, match="received bfloat16 and float16"):
        plait.compile(model_of("h = Cast <to = 10> (x) y = Add (x, h)"))
    model = model_of("h = Cast <to = 10> (x) p = Mul (h, h) y = Cast <to = 16> (p)")
    assert_same(plait.compile(model)(V), V * V)


def test_a_bit_cast_is_not_taken_for_a_conversion():
    b = Builder(26)
    with pytest.raises(NotImplementedError, match="bfloat16 and int16"):
        plait.compile(b.model(b.node("BitCast", b.input(V), to=TensorProto.INT16)))


def test_clip_s_absent_bound_is_the_last_finite_value():
    x = np.array([np.inf, -np.inf, 1, 0], bfloat16)
    assert plait.compile(model_of("y = Clip (x)"))(x).view("u2")[:2].tolist() == [0x7F7F, 0xFF7F]


def language_model():
    b = Builder(21)
    rows = b.node("Gather", W, b.input(IDS))
    scores = b.node("MatMul", b.node("Tanh", rows), W[:192])
    return b.model(b.node("Add", scores, b.input(W[0], "bias")))


@targets
def test_a_whole_model_keeps_its_weights_narrow(target):
    module, wide = plait.compile(language_model(), target), W.astype("f")
    assert_rounds(module(IDS, W[0]), np.tanh(wide[IDS]) @ wide[:192] + wide[0])
    assert module.report["weight_bytes"] <= 1.15 * (W.nbytes + W[:192].nbytes)


@targets
@pytest.mark.parametrize("code", ["CAST", "DEQUANTIZE"])
def test_tflite_s_weights_widen(code, target, tmp_path):
    weights = normal(4, 5)
    wide, x, y = (tflite.Tensor("float32", weights.shape) for _ in range(3))
    widening = tflite.Operator(code, [tflite.constant(weights, "bfloat16")], wide)
    path = tmp_path / "model.tflite"
    path.write_bytes(
        tflite.serialize(tflite.model_of(widening, tflite.Operator("MUL", [x, wide], y)))
    )
    assert_same(plait.compile(path, target)(np.full((4, 5), 2, "f")), 2 * weights.astype("f"))


# The command line


def test_the_commands_take_a_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(language_model(), "model.onnx")
    for command in (["verify"], ["run"], ["explain"], ["explain", "--html", "page.html"]):
        assert not main([command[0], "model.onnx", *command[1:]])
    assert "Every output agrees" in capsys.readouterr().out


def test_arrays_come_from_files_and_go_to_them(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of("y = Neg (x)"), "model.onnx")
    for array in (V, V.astype("d"), V.astype("i")):
        np.save("x.npy", array)
        assert not main(["run", "model.onnx", "--input", "x.npy", "--output", "y.npz"])
        assert_same(np.load("y.npz")["y"].view(bfloat16), -V)
    np.save("x.npy", np.full(4, 3.4e38))
    assert main(["run", "model.onnx", "--input", "x.npy"]) == 1
    assert "values that bfloat16 can hold" in " ".join(capsys.readouterr().err.split())


def test_a_comparison_forgives_one_step_and_no_more():
    off = [(V.view("u2") + steps).view(bfloat16) for steps in (1, 2)]
    assert relative_error(off[0], V) == 0 and relative_error(off[1], V) > TOLERANCE
    assert relative_error(np.array([np.inf], bfloat16), EVERY[0x7F7F:0x7F80]) == np.inf
