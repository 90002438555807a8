"""A model's own functions: their attributes, their opsets, and the names inside them."""

import numpy as np
import onnx
import onnx.parser
import pytest

import plait
from onnx_models import assert_agrees, floats, reals
from plait._cli import main

X = reals(-2, 3)


def model_of(graph, *functions, opset=17):
    """A function is its text, or that and its opset."""
    text = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]> main {graph}'
    for function in functions:
        body, version = (function, opset) if isinstance(function, str) else function
        text += f'\n<domain: "my", opset_import: ["": {version}, "my": 1]> {body}'
    return onnx.parser.parse_model(text)


def of_x(nodes, *functions, **options):
    return model_of(f"(float[2] x) => (float[2] y) {{ {nodes} }}", *functions, **options)


LEAKY = "F <a: float = 0.5> (v) => (w) { w = LeakyRelu <alpha: float = @a> (v) }"
PASSES_ON = "(v) => (w) { w = my.F <a: float = @b> (v) }"
IN_A_BRANCH = """G <b: float = 0.125> (v) => (w) {
    yes = Constant <value = bool {1}> ()
    w = If (yes) <
        then_branch = t () => (float[2] r) { r = my.F <a: float = @b> (v) },
        else_branch = e () => (float[2] s) { s = Identity (v) }> }"""
SLOPES = {
    "default": ("y = my.F (x)", [LEAKY], 0.5),
    "given": ("y = my.F <a = 0.25> (x)", [LEAKY], 0.25),
    "both": ("t = my.F <a = 0.25> (x) y = my.F (t)", [LEAKY], 0.125),
    "the operator's": ("y = my.F (x)", [LEAKY.replace(": float = 0.5", "")], 0.01),
    "the outer one's": ("y = my.G (x)", [LEAKY, f"G <b: float = 0.75> {PASSES_ON}"], 0.75),
    "the inner one's": ("y = my.G (x)", [LEAKY, f"G <b> {PASSES_ON}"], 0.5),
    "given twice over": ("y = my.G <b = 4.0> (x)", [LEAKY, f"G <b> {PASSES_ON}"], 4),
    "not the caller's": (
        "y = my.G <a = 4.0> (x)",
        [LEAKY, "G <a> (v) => (w) { w = my.F (v) }"],
        0.5,
    ),
    "in a branch": ("y = my.G (x)", [LEAKY, IN_A_BRANCH], 0.125),
    "called in a loop": (
        """n = Constant <value = int64 {2}> ()
        y = Loop (n, , x) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t) {
            d = Identity (c) t = my.F (s) }>""",
        [LEAKY],
        0.25,
    ),
}


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize("name", SLOPES)
def test_an_attribute_that_is_left_out_has_its_default(name, target):
    nodes, functions, slope = SLOPES[name]
    y = plait.compile(of_x(nodes, *functions), target)(X)
    np.testing.assert_array_equal(y, reals(-2 * slope, 3), strict=True)


def test_defaults_of_other_types():
    function = """F <k: tensor = float[1] {5}, p: ints = [1, 0], m: string = "edge"> (v) => (w) {
        c = Constant <value: tensor = @k> ()
        widths = Constant <value = int64[4] {1, 0, 0, 2}> ()
        t = Transpose <perm: ints = @p> (v)
        u = Pad <mode: string = @m> (t, widths)
        w = Mul (u, c) }"""
    model = model_of("(float[2, 3] x) => (float[4, 4] y) { y = my.F (x) }", function)
    assert_agrees(model, {"x": floats(2, 3)})


def test_a_graph_that_is_passed_in_reads_its_own_names():
    function = """F <g> (v) => (w) {
        x = Neg (v)
        yes = Constant <value = bool {1}> ()
        w = If (yes) <then_branch: graph = @g, else_branch: graph = @g> }"""
    model = of_x("y = my.F <g = b () => (float[2] r) { r = Relu (x) }> (x)", function)
    np.testing.assert_array_equal(plait.compile(model)(X), [0, 3])


def test_a_default_graph_may_not_call_its_function():
    function = "F <g: graph = b () => (float[2] r) { r = my.F (v) }> (v) => (w) { w = Neg (v) }"
    with pytest.raises(plait.Error, match="'F' calls itself"):
        plait.load(of_x("y = my.F (x)", function))


def softmax(x, axes):
    return np.exp(x) / np.exp(x).sum(axes, keepdims=True)


# The model's opset, the function's, and what its node means there.
OPSETS = [
    (17, 13, "Relu (v)", lambda x: np.maximum(x, 0)),
    (18, 13, "ReduceMean <axes = [1]> (v)", lambda x: x.mean(1, keepdims=True)),
    (21, 11, "Unsqueeze <axes = [0]> (v)", lambda x: x[None]),
    (13, 9, "Clip <min = 0.0, max = 0.5> (v)", lambda x: x.clip(0, 0.5)),
    (13, 11, "Softmax (v)", lambda x: softmax(x, (1, 2))),
    (11, 13, "Softmax (v)", lambda x: softmax(x, 2)),
    (11, 14, "HardSwish (v)", lambda x: x * (x / 6 + 0.5).clip(0, 1)),
]


@pytest.mark.parametrize("is_nested", [False, True])
@pytest.mark.parametrize(("opset", "own", "node", "meaning"), OPSETS)
def test_a_function_has_its_own_opset(opset, own, node, meaning, is_nested):
    graph = f"(float[2, 3, 4] x) => (float[] y) {{ y = my.{'FG'[is_nested]} (x) }}"
    functions = (f"F (v) => (w) {{ w = {node} }}", own), ("G (v) => (w) { w = my.F (v) }", 15)
    x = floats(2, 3, 4)
    y = plait.compile(model_of(graph, *functions, opset=opset))(x)
    np.testing.assert_allclose(y, meaning(x), rtol=1e-5, atol=1e-7, strict=True)


def test_inputs_and_outputs_may_be_left_out():
    function = "F (v, low, high) => (unused, w) { unused = Unique (v) w = Clip (v, low, high) }"
    nodes = "one = Constant <value = float {1}> () t, u = my.F (x, , one) r, y = my.F (u)"
    np.testing.assert_array_equal(plait.compile(of_x(nodes, function))(X), [-2, 1])


@pytest.mark.parametrize(
    ("nodes", "function", "message"),
    [
        ("y = my.F (x, x)", LEAKY, "2 inputs; expected at most 1"),
        ("t, y = my.F (x)", LEAKY, "2 outputs; expected at most 1"),
        ("y = my.F (x)", "F (u, v) => (w) { w = Add (u, v) }", "F node.*Add node"),
        ("y = my.F (x)", "F (v) => (w) { t = my.A (v) w = my.B (t) }", r"my\.A .*my\.B "),
        ("y = my.F (x)", (LEAKY, 999), "the function 'F' has opset 999"),
    ],
)
def test_a_bad_call_is_named(nodes, function, message):
    with pytest.raises(plait.Error, match=message):
        plait.load(of_x(nodes, function))


def test_a_cut_inside_a_function():
    model = of_x(
        "t = my.G (x) y = Neg (t)",
        "F (v) => (w) { r = Relu (v) w = Unique (r) }",
        "G (v) => (w) { n = Neg (v) w = my.F (n) }",
    )
    before = model.SerializeToString()
    results = plait.compile(plait.load(model, outputs=["t/w/r", "t/n"]))(X)
    np.testing.assert_array_equal(results, [[2, 0], [2, -3]])
    assert model.SerializeToString() == before


def test_a_file_with_external_data_in_a_function_is_verified(tmp_path, capsys):
    function = """F <a: float = 0.5> (v) => (w) {
        c = Constant <value = float[2] {0, 0}> ()
        t = Mul (v, c)
        w = LeakyRelu <alpha: float = @a> (t) }"""
    model = of_x("y = my.F (x)", function)
    weights = model.functions[0].node[0].attribute[0].t
    weights.CopyFrom(onnx.numpy_helper.from_array(reals(4, -5)))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, size_threshold=0, convert_attribute=True)
    assert onnx.external_data_helper.uses_external_data(weights)
    np.testing.assert_array_equal(plait.compile(path)(X), [-4, -7.5])
    assert not main(["verify", str(path)])
    assert "Every output agrees" in capsys.readouterr().out
