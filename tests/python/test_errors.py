"""Every refusal is a plait.Error and the matching built-in, and says what was wrong."""

import inspect
import math
import re

import numpy as np
import pytest

import plait
from plait import ops, te
from plait._errors import InternalError

x = te.placeholder((2, 3), name="x")
v = te.placeholder((4,), name="v")
n = te.placeholder((4,), "int8", name="n")
image = te.placeholder((1, 4, 5, 5), name="image")
k = te.reduce_axis(4, name="k")


def ones(*shape):
    return np.ones(shape, np.float32)


def compile_output(tensor, **options):
    return plait.compile(plait.Graph([x, v, n], [tensor]), **options)


def assert_refused(kind, action, *fragments):
    with pytest.raises(plait.Error, match=".*".join(map(re.escape, fragments))) as caught:
        action()
    assert isinstance(caught.value, kind)


def cases(*rows):
    """Rows of an action and then fragments of its message, in order."""
    return pytest.mark.parametrize("case", rows, ids=[" ".join(row[1:]) for row in rows])


@cases(
    (lambda: x + v, "add", "(2, 3)", "(4,)"),
    (lambda: n + 128, "add", "128", "int8"),
    (lambda: v * 1e39, "multiply", "1e+39", "float32"),
    (lambda: v + 10**5000, "add", "16610 bits", "float32"),
    (lambda: x @ x, "matmul", "(2, 3) and (2, 3)"),
    (lambda: x[::0], "step of 0"),
    (lambda: ops.sum(x, 2), "sum", "axis 2", "[-2, 2)"),
    (lambda: ops.sum(x, (1, -1)), "sum", "(1, -1)", "repeat"),
    (lambda: ops.sum(x, 2**63), "sum", str(2**63), "int64"),
    (lambda: ops.argmax(x[:0], 0), "argmax", "(0, 3)", "at least one"),
    (lambda: ops.reshape(x, (4, -1)), "reshape", "(4, -1)", "6 elements"),
    (lambda: ops.reshape(x, (-1, -1)), "reshape", "one -1"),
    (lambda: ops.broadcast_to(v, (2**62, 2**62, 4)), "broadcast_to", "at most"),
    (lambda: ops.expand_dims(v, range(40)), "expand_dims", "41 axes"),
    (lambda: ops.concatenate([x, v]), "concatenate", "(2, 3)", "(4,)"),
    (lambda: ops.pad(x, [(1, 1)] * 3), "pad", "length 3", "expected 2"),
    (lambda: ops.pad(v, 2**63 - 1), "pad", "large"),
    (lambda: ops.pad(v, 1, mode="mirror"), "pad", "'mirror'", "'reflect'"),
    (lambda: ops.conv2d(image, ones(2, 3, 1, 1)), "conv2d", "(2, 3, 1, 1)", "4 channels"),
    (lambda: ops.conv2d(image, ones(2, 4, 1, 1), padding=(1, 1, 1, 1)), "conv2d", "length 4"),
    (lambda: ops.max_pool2d(image, 6), "max_pool2d", "extent 6", "extent 5"),
    (lambda: ops.resize(v, scales=[math.nan]), "resize", "nan", "positive"),
    (lambda: ops.constant([[1], [2, 3]]), "constant", "array"),
    (lambda: te.placeholder((2, -1)), "placeholder", "(2, -1)"),
    (lambda: te.placeholder((2**40, 2**40)), "1099511627776", "at most"),
    (lambda: te.placeholder((2,), name="\ud800"), "placeholder", "surrogates"),
    (lambda: te.sum(v[k], axis=[k, k]), "'k' twice"),
    (lambda: te.compute(4, lambda i: v[k], name="loose"), "loose", "'k'"),
    (lambda: te.compute(4, lambda i: sum(v[i] for _ in range(9999))), "deep"),
    (lambda: plait.Graph([v, v], [v]), "2 inputs named 'v'"),
    (lambda: plait.Graph([-v], [v]), "negative", "te.placeholder"),
    (lambda: plait.Graph([v], []), "no outputs"),
    (lambda: plait.compile(plait.Graph([x], [v + 1])), "'v'", "input"),
    (lambda: compile_output(v, target="cuda"), "'cuda'", "'llvm'"),
    (lambda: compile_output(v, threads=0), "0 threads"),
    (lambda: compile_output(v, disable=["everything"]), "everything"),
    (lambda: compile_output(v, cpu="abacus"), "abacus"),
    (lambda: compile_output(v, shapes={"v": (4,)}), "shapes"),
    (lambda: compile_output(v).source("fortran"), "fortran", "llvm"),
)
def test_value_errors(case):
    assert_refused(ValueError, *case)


@cases(
    (lambda: v + n, "add", "float32 and int8", "cast"),
    (lambda: n * 0.5, "multiply", "0.5", "int8"),
    (lambda: n / n, "divide", "int8", "float"),
    (lambda: ~v, "invert", "float32", "integer"),
    (lambda: ops.sum(v > 0), "sum", "bool", "cast"),
    (lambda: ops.relu(None), "relu", "None", "Tensor"),
    (lambda: ops.concatenate(x), "concatenate", "Tensor", "sequence"),
    (lambda: ops.reshape(x, (2.0, 3)), "reshape", "float", "integer"),
    (lambda: ops.take(x, v), "take", "float32", "integer"),
    (lambda: ops.cast(x, "complex64"), "cast", "complex64", "float32"),
    (lambda: ops.resize(v), "resize", "neither"),
    (lambda: v[[0, 1]], "list", "ops.take"),
    (lambda: v[n], "(4,)", "ops.take"),
    (lambda: v.__setitem__(0, 1), "strided_set"),
    (lambda: plait.Tensor(), "te.placeholder"),
    (lambda: te.compute((2, 3), lambda i: i), "compute", "(i)", "2 axes"),
    (lambda: te.compute(4, lambda i: None), "compute", "None"),
    (lambda: te.compute(4, lambda i: v), "compute", "(4,)", "one element"),
    (lambda: te.compute(4, lambda i: v[v[i]]), "float32", "integer"),
    (lambda: te.compute(2, lambda i: x[i, :]), "'x'", "slice"),
    (lambda: te.compute(4, lambda i: v[i] if i > 0 else 0), "te.if_then_else"),
    (lambda: te.compute(4, lambda i: 0 < i < 3), "(a <= b) & (b < c)"),
    (lambda: te.compute(4, lambda i: math.exp(v[i])), "te.exp"),
    (lambda: te.compute(4, lambda i: te.sum(v[i], axis=i)), "te.sum", "te.reduce_axis"),
    (lambda: plait.Graph([v], [v[k]]), "Graph", "Expr", "Tensor"),
)
def test_type_errors(case):
    assert_refused(TypeError, *case)


@cases(
    (lambda: x[2], "index 2", "[-2, 2)"),
    (lambda: x[0, 0, 0], "3 subscripts", "(2, 3)"),
    (lambda: x[k], "'x'", "1 indices", "expected 2"),
    (lambda: ops.take(v, [1, -5]), "take", "-5", "[-4, 4)"),
    (lambda: ops.strided_set(v, ones(2), [3]), "strided_set", "begin 3", "[0, 3)"),
    (lambda: compile_output(te.compute(4, lambda i: v[i + 1], name="ahead")), "ahead", "v"),
    (lambda: compile_output(te.compute(1, lambda i: v[i - 1], name="behind")), "behind", "v"),
    (
        lambda: compile_output(
            te.compute(4, lambda i: te.if_then_else(v[i] > 0, v[i + 1], 0), name="unguarded")
        ),
        "unguarded",
    ),
)
def test_index_errors(case):
    assert_refused(IndexError, *case)


@pytest.fixture(scope="module")
def module():
    return plait.compile(plait.Graph([x, v], [x + v[1:]]))


def test_wrong_inputs(module):
    a, b = ones(2, 3), ones(4)
    assert_refused(ValueError, lambda: module(a.T, b), "'x'", "(3, 2)", "(2, 3)")
    assert_refused(TypeError, lambda: module(a, np.ones(4)), "'v'", "float64", "float32")
    assert_refused(TypeError, lambda: module(a, b.astype("i4")), "'v'", "int32", "float32")
    assert_refused(TypeError, lambda: module(a, b.astype(object)), "'v'", "object", "float32")
    assert_refused(TypeError, lambda: module(a, None), "'v'", "NoneType", "array")
    assert_refused(TypeError, lambda: module(a), "1 inputs", "2", "['x', 'v']")
    assert_refused(TypeError, lambda: module(x=a, v=b), "Module.run")
    assert_refused(TypeError, lambda: module.run([a, b]), "list", "dict")
    assert_refused(ValueError, lambda: module.run({"x": a}), "['x']", "'v' is missing")
    assert_refused(ValueError, lambda: module.run({"x": a, "v": b, "w": b}), "'w' is unknown")


def test_an_array_that_cannot_be_exported(module):
    class OnAnotherDevice:
        def __dlpack__(self, **options):
            raise BufferError("not in host memory")

    assert_refused(TypeError, lambda: module(OnAnotherDevice(), ones(4)), "'x'", "host memory")


@pytest.mark.parametrize(
    ("tensor", "good", "bad"),
    [
        (ops.take(v, n), [-4, 3], [-5, 4]),
        (te.compute(4, lambda i: v[n[i]]), [0, 3], [-1, 4]),
        (ops.scatter(v, n, 0), [-4, 3], [-5, 4]),
        (ops.strided_set(v, v[:2], [n[0]]), [0, 2], [-1, 3]),
        (ops.strided_set(v, v[:2], [n[0]], -2), [2, 3], [1, 4]),
        (ops.strided_set(v, -v, [n[0]]), [0], [-1, 1]),
    ],
)
def test_an_index_from_data_is_checked_at_run_time(tensor, good, bad):
    module = compile_output(tensor)
    for index in bad:
        with pytest.raises(IndexError) as caught:
            module(ones(2, 3), ones(4), np.full(4, index, np.int8))
        assert isinstance(caught.value, plait.Error)
    for index in good:
        assert module(ones(2, 3), ones(4), np.full(4, index, np.int8)).shape == (4,)


def test_running_out_of_memory():
    huge = (2**44, 4)  # More than a process can address.
    assert_refused(MemoryError, lambda: ops.constant(np.broadcast_to(ones(4), huge)), "memory")
    module = plait.compile(plait.Graph([v], [ops.broadcast_to(v, huge)]))
    assert_refused(MemoryError, lambda: module(ones(4)), "memory")


def test_a_long_chain_is_built_and_freed_without_recursion():
    tensor = v
    for _ in range(50_000):
        tensor = -tensor
    assert tensor.shape == (4,)
    del tensor


VALID_ARGUMENTS = {
    **dict.fromkeys(["x", "a", "b", "condition", "update", "updates"], image),
    **dict.fromkeys(["scale", "bias", "mean", "variance"], v),
    **dict.fromkeys(["kernel", "widths", "axis", "indices_or_sections", "extent"], 1),
    **dict.fromkeys(["value", "then", "otherwise", "array"], 1),
    **dict.fromkeys(["q", "v"], image),
    "start": 1,
    "subscripts": "...",
    "init": image,
    "w": ones(4, 4, 1, 1),
    "xs": [image],
    "shape": (1, 4, 5, 5),
    "begin": (0, 0, 0, 0),
    "indices": np.zeros((1, 4, 5, 5), int),
    "dtype": "int8",
    "function": lambda *axes: sum(axes),
}
OWN_ARGUMENTS = {
    ops.attention: {"k": image},
    ops.conv1d: {"x": image[0], "w": ones(4, 5, 1)},
    ops.conv3d: {"x": image[..., None], "w": ones(4, 4, 1, 1, 1)},
    ops.einsum: {"operands": (image,)},
    ops.top_k: {"k": 2},
    te.scan: {"function": lambda state, _: (state, state), "length": 2},
}
ODD_ARGUMENTS = [
    *[None, "text", 1.5, math.nan, 1j, True, -1, 0, 2**63 - 1, -(2**63), 10**30, object(), {}],
    *[(), [None], [[]], (2**62, 2**62), (0, 2**62, 2**62, 1), np.array(["a"]), n, k, image[:, :0]],
]


@pytest.mark.parametrize(
    "function",
    [getattr(ops, name) for name in ops.__all__]
    + [te.placeholder, te.compute, te.reduce_axis, te.sum, te.if_then_else, te.scan],
    ids=lambda function: function.__name__,
)
def test_an_odd_argument_raises_nothing_but_a_refusal(function):
    parameters = inspect.signature(function).parameters
    known = VALID_ARGUMENTS | OWN_ARGUMENTS.get(function, {})
    valid = {
        name: known[name]
        for name, parameter in parameters.items()
        if parameter.default is parameter.empty or name in ("shape", "length")
    }
    for name in parameters:
        for odd in ODD_ARGUMENTS:
            given = (odd,) if name == "operands" else odd
            call = inspect.BoundArguments(inspect.signature(function), {**valid, name: given})
            try:
                function(*call.args, **call.kwargs)
            except plait.Error as error:
                assert not isinstance(error, InternalError), f"{name}={odd!r}"
