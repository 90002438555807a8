"""WHILE, IF and signatures, spelled as TensorFlow's converter spells them, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import plait
from onnx_models import floats
from plait._cli import main
from plait._tflite import importer
from tflite_builder import (
    Operator,
    Subgraph,
    Tensor,
    constant,
    model_of_subgraphs,
    run_litert,
    serialize,
)

WIDTH = 8


class Graph:
    """Each call adds an operator, and gives its result."""

    def __init__(self, *like):
        self.inputs, self.operators = [Tensor(x.dtype, x.shape) for x in like], []

    def __call__(self, code, *operands, dtype=None, shape=None, table=None, **options):
        operands = [constant(x, "int32") if isinstance(x, int | list) else x for x in operands]
        first = operands[0]
        y = Tensor(dtype or first.dtype, first.shape if shape is None else shape)
        self.operators.append(Operator(code, operands, y, table, options))
        return y

    def loop(self, *states):
        results = [Tensor(x.dtype, x.shape) for x in states]
        options = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
        self.operators.append(Operator("WHILE", list(states), results, "While", options))
        return results

    def giving(self, *outputs, signature=None):
        return Subgraph(self.operators, list(outputs), self.inputs, signature)


def with_row(g, rows, row, i, following, as_update):
    """`rows`, with `row` as its row `i`."""

    def vector(first, rest):
        one = g("RESHAPE", first, [1], shape=(1,))
        return g("CONCATENATION", one, [rest] * 2, shape=(3,), table="Concatenation")

    row = g("RESHAPE", row, [1, *row.shape], shape=(1, *row.shape))
    if as_update:
        return g("DYNAMIC_UPDATE_SLICE", rows, row, vector(i, 0))
    head = g("SLICE", rows, [0, 0, 0], vector(i, -1), shape=(1, 1, 1))
    tail = g("SLICE", rows, vector(following, 0), [-1] * 3, shape=row.shape)
    head.fields = tail.fields = {"shapeSignature": [-1, -1, -1]}
    return g("CONCATENATION", head, row, tail, shape=rows.shape, table="Concatenation")


def recurrence(steps, *, first=0, stop=None, as_update=False):
    """h = tanh(x[i] + h @ w), with every h collected."""
    x = Tensor("float32", (steps, 2, WIDTH))
    states = [constant(first, "int32"), constant(floats(*x.shape, seed=1), "float32")]
    states += [constant(np.zeros(x.shape[1:]), "float32")]
    top, condition, body = Graph(x), Graph(*states, x), Graph(*states, x)
    results = top.loop(*states, *top.inputs)
    goes_on = condition("LESS", condition.inputs[0], steps if stop is None else stop, dtype="bool")
    i, rows, h, xs = body.inputs
    following = body("ADD", i, 1, table="Add")
    weights = constant(floats(WIDTH, WIDTH) / 4, "float32")
    product = body("FULLY_CONNECTED", h, weights, None, table="FullyConnected")
    h = body(
        "TANH",
        body("ADD", body("GATHER", xs, i, shape=h.shape, table="Gather"), product, table="Add"),
    )
    rows = with_row(body, rows, h, i, following, as_update)
    return top.giving(*results[:3]), condition.giving(goes_on), body.giving(following, rows, h, xs)


def halving(most):
    """Until its sum is small, or for `most` steps."""
    states = [constant(0, "int32"), Tensor("float32", (WIDTH,))]
    top, condition, body = Graph(states[1]), Graph(*states), Graph(*states)
    count, y = condition.inputs
    total = condition("SUM", y, [0], shape=(), table="Reducer")
    goes_on = condition("GREATER", total, constant(0.1, "float32"), dtype="bool")
    if most:
        goes_on = condition("LOGICAL_AND", condition("LESS", count, most, dtype="bool"), goes_on)
    count, y = body.inputs
    made = body("ADD", count, 1, table="Add"), body("MUL", y, constant(0.5, "float32"), table="Mul")
    return (
        top.giving(*top.loop(states[0], *top.inputs)),
        condition.giving(goes_on),
        body.giving(*made),
    )


def branches():
    x = Tensor("float32", (WIDTH,))
    top, then, otherwise = Graph(Tensor("bool", (1,)), x), Graph(x), Graph(x)
    options = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 2}
    y = top("IF", *top.inputs, dtype=x.dtype, shape=x.shape, table="If", **options)
    return (
        top.giving(y),
        then.giving(then("TANH", *then.inputs)),
        otherwise.giving(otherwise("NEG", *otherwise.inputs)),
    )


@pytest.fixture
def save(tmp_path):
    def write(*graphs):
        (tmp_path / "model.tflite").write_bytes(serialize(model_of_subgraphs(*graphs)))
        return tmp_path / "model.tflite"

    return write


def assert_agrees(path, target, *calls):
    module = plait.compile(path, target)
    for inputs in calls:
        actual = module.run({port.name: x for port, x in zip(module.inputs, inputs, strict=True)})
        for pair in zip(actual.values(), run_litert(path.read_bytes(), inputs), strict=True):
            np.testing.assert_allclose(*pair, 1e-5, 1e-5, strict=True)
    return module


@pytest.mark.parametrize("target", ["llvm", "c"])
@pytest.mark.parametrize(
    "options",
    [{}, {"as_update": True}, {"stop": 4}, {"first": 2}, {"stop": 1}, {"stop": 0}],
    ids=str,
)
def test_a_recurrence_that_collects_its_steps(save, options, target):
    assert_agrees(save(*recurrence(6, **options)), target, [floats(6, 2, WIDTH)])


@pytest.mark.parametrize("as_update", [False, True])
def test_a_long_recurrence_stays_a_loop_and_does_not_carry_its_rows(save, as_update):
    x = floats(1500, 2, WIDTH)
    module = assert_agrees(save(*recurrence(1500, as_update=as_update)), "llvm", [x])
    assert len(module.report["kernels"]) < 8
    assert module.report["copied_bytes"] < 4 * x.nbytes


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_data_may_end_a_loop_before_its_counter_does(save, target):
    calls = ([np.full(WIDTH, value, "f")] for value in (0, 1, 1e9))
    assert_agrees(save(*halving(20)), target, *calls)


def test_a_loop_needs_a_counter(save):
    with pytest.raises(NotImplementedError, match=r"WHILE node 0.*a counter that ends any loop"):
        plait.load(save(*halving(None)))


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_either_branch(save, target):
    calls = ([np.array([flag]), floats(WIDTH)] for flag in (True, False))
    assert_agrees(save(*branches()), target, *calls)


def test_faults_in_a_subgraph_are_named(save):
    top, then, otherwise = branches()
    with pytest.raises(NotImplementedError, match="subgraphs nest over 30 deep"):
        plait.load(save(top, top, otherwise))
    with pytest.raises(ValueError, match="cut short or damaged"):
        plait.load(save(top, then))
    then.outputs *= 2
    with pytest.raises(ValueError, match="subgraph 1 has 1 inputs and 2 outputs; expected 1 and 1"):
        plait.load(save(top, then, otherwise))
    then.operators[0].code = "RFFT2D"
    with pytest.raises(NotImplementedError, match=r"RFFT2D \(1 node\)"):
        plait.load(save(top, then, otherwise))


def two_signatures():
    x = Tensor("float32", (1, WIDTH), fields={"shapeSignature": [-1, WIDTH]})
    encode, decode = Graph(x), Graph(x, x)
    decode.inputs[0].fields = decode.inputs[1].fields = x.fields
    difference = decode("SUB", *decode.inputs, table="Sub")
    # One name is that of another tensor.
    names = "decode", ["t2", "offset"], ["y", "size", "again"]
    return (
        encode.giving(encode("TANH", *encode.inputs), signature=("encode", ["x"], ["code"])),
        decode.giving(difference, decode("ABS", difference), difference, signature=names),
    )


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_each_signature_has_its_own_names(save, target):
    path, x, y = save(*two_signatures()), floats(3, WIDTH), floats(3, WIDTH, seed=1)
    for key, feeds in {"encode": {"x": x[:1]}, "decode": {"t2": x, "offset": y}}.items():
        shapes = {name: array.shape for name, array in feeds.items()}
        actual = plait.compile(plait.load(path, shapes, signature=key), target).run(feeds)
        expected = Interpreter(str(path)).get_signature_runner(key)(**feeds)
        assert actual.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_allclose(actual[name], array, 1e-5, 1e-6, strict=True)
    assert list(plait.load(path, outputs=["size"], signature="decode").outputs) == ["size"]
    assert list(plait.load(path).outputs) == ["t1"]


def test_a_signature_on_the_command_line(save, capsys):
    path = str(save(*two_signatures()))
    assert main(["verify", path, "--signature", "decode"]) == 0
    assert "again" in capsys.readouterr().out
    assert main(["run", path, "--signature", "other"]) == 1
    assert "its signatures are ['encode', 'decode']" in " ".join(capsys.readouterr().err.split())


def test_verify_searches_past_a_loop_with_unread_results(save, capsys, monkeypatch):
    monkeypatch.setitem(importer.CONVERTERS, "TANH", lambda _, x: plait.ops.sin(x.tensor))
    assert main(["verify", str(save(*recurrence(6)))]) == 1
    assert "from WHILE node 0" in " ".join(capsys.readouterr().err.split())
