"""The names that users may rely on. Adding one here is a promise, and none may be taken away."""

import argparse
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import plait
import plait.onnx_backend
from modules import compile_function
from plait._accelerator.load import load_accelerator
from plait._cli.arguments import make_parser

MODULES = [plait, plait.ops, plait.te, plait.accelerator, plait.onnx_backend]
PROMISED = Path(__file__).with_name("exports.txt")


def returned_objects():
    """Users never name their classes, but do use their members."""
    module = compile_function(lambda a: {"y": a + 1}, (1,))
    x, y = np.zeros((2, 1), np.float32)
    return {
        "(a port)": module.inputs[0],
        "(a binding)": module.bind({"a": x}, {"y": y}),
        "(a stream)": module.stream(),
        "(an operand)": plait.accelerator.Primitive("p").operand("a", (1,), "int8"),
    }


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


def members(label, kind):
    """What Plait defines, and not what a built-in base such as Exception does."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "plait"]
    defined = {name for base in own for name in vars(base)}
    names = public(defined) + sorted(defined & {"__call__", "__getitem__"})
    return {f"{label}.{name}": getattr(kind, name) for name in names}


@pytest.fixture(scope="module")
def exports():
    found = {}
    for module in MODULES:
        for name in public(module.__all__):
            label, value = f"{module.__name__}.{name}", getattr(module, name)
            if not inspect.ismodule(value):
                found[label] = value
            if inspect.isclass(value):
                found |= members(label, value)
    for label, instance in returned_objects().items():
        found |= members(label, type(instance))
    return found


def parameters(value):
    """As a caller writes them. A class that only Plait constructs has none; an error, its bases."""
    if not callable(value) or value in (plait.Tensor, plait.te.Expr, plait.te.Dim, plait.Module):
        return ""
    if inspect.isclass(value) and issubclass(value, Exception):
        return f": {', '.join(base.__name__ for base in value.__bases__)}"
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(value).parameters.values()
    ]
    return str(inspect.Signature(bare))


def flags():
    def describe(command, parser):
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for name, subparser in action.choices.items():
                    yield from describe(f"{command} {name}", subparser)
            elif not isinstance(action, argparse._HelpAction):
                choices = [f"{{{','.join(action.choices)}}}"] if action.choices else []
                for flag in action.option_strings or [action.metavar]:
                    yield " ".join([command, flag, *choices])

    return sorted(describe("$ plait", make_parser()))


def test_the_names_signatures_and_flags_are_those_promised(exports):
    actual = {label + parameters(value) for label, value in exports.items()} | set(flags())
    promised = set(PROMISED.read_text().splitlines())
    assert not sorted(promised - actual), "these were promised, and are gone or have changed"
    assert not sorted(actual - promised), f"make these private, or add them to {PROMISED.name}"


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_shows_nothing_but_its_exports(module):
    assert set(public(vars(module))) <= {*module.__all__, "onnx_backend"}
    assert module.__doc__


def test_an_object_has_no_public_attributes_beyond_those_of_its_class():
    x = plait.te.placeholder((1,))
    graph = plait.Graph([x], [x])
    for instance in [
        *returned_objects().values(),
        graph,
        plait.compile(graph),
        plait.accelerator.Primitive("p"),
        load_accelerator("test", "gemmini"),
    ]:
        assert public(dir(instance)) == public(dir(type(instance))), instance


def test_every_export_has_a_docstring(exports):
    # A class's docstring says what subscripting it gives, and what a port's fields are.
    described_by_class = re.compile(r".*\.__getitem__|\(a port\)\..*")
    assert [
        label
        for label, value in exports.items()
        if not value.__doc__ and not described_by_class.fullmatch(label)
    ] == []


USER_PROGRAM = """
from typing import assert_type

import numpy as np

import plait
from plait import ops, te

x, k = te.placeholder((3,)), te.reduce_axis(3)
assert_type(1 - x * x, plait.Tensor)
assert_type(-x < np.ones(3, np.float32), plait.Tensor)
assert_type(x[0] * k, te.Expr)
assert_type(2 * k == 4, te.Expr)
assert_type(te.exp(k.astype("float32")), te.Expr)
assert_type(ops.sum(ops.exp(x), 0, keepdims=True), plait.Tensor)
assert_type(plait.compile(plait.Graph([x], [x])), plait.Module)
x + "text"  # type: ignore[call-overload]
"""


def test_a_type_checker_follows_a_users_program(tmp_path):
    """`--strict` also fails on an ignore that is not needed."""
    (tmp_path / "program.py").write_text(USER_PROGRAM)
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
