"""The manual names what the code has: no more, and no less."""

import argparse
import inspect
import re
import shlex
import subprocess
import sys
from functools import cache

import numpy as np
import onnx.parser
import pytest

import compare
import cortex_m
import plait
import plait.onnx_backend
from conftest import ROOT
from manual import PAGES, blocks, commands, inline, section
from plait import ops, te
from plait._cli.arguments import make_parser

MODULES = [plait, te, ops, plait.accelerator, plait.onnx_backend]
CLASSES = [plait.Graph, plait.Tensor, plait.Module]
SAMPLES = ROOT / "docs" / "examples"


def column(text, index=0):
    """The spans of code in one column of a section's tables."""
    cells = [row.split("|")[index + 1] for row in text.splitlines() if row.startswith("|")]
    return re.findall(r"`([^`]+)`", " ".join(cells))


def entries(owner):
    heading = owner.__name__
    return column(section("reference.md", f"`{heading}`"), index=int(owner is ops))


def name_of(entry):
    return entry.partition("(")[0]


def public(names):
    return sorted(name for name in names if not name.startswith("_"))


# Python


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_every_name_is_listed(module):
    assert sorted(map(name_of, entries(module))) == public(module.__all__)


@pytest.mark.parametrize("owner", CLASSES, ids=lambda owner: owner.__name__)
def test_every_member_is_listed(owner):
    assert sorted(map(name_of, entries(owner))) == public(dir(owner))


def parameters_of(function):
    """As the reference writes them: without annotations or self, and in double quotes."""
    signature = inspect.signature(function)
    kept = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return str(inspect.Signature(kept)).replace("'", '"')


@pytest.mark.parametrize("owner", [*MODULES, *CLASSES], ids=lambda owner: owner.__name__)
def test_the_signatures_are_the_codes(owner):
    for entry in entries(owner):
        name = name_of(entry)
        if name != entry:
            actual = name + parameters_of(getattr(owner, name))
            assert actual.startswith(entry.removesuffix("...)")), actual


@pytest.mark.parametrize(
    ("function", "pages"),
    [
        (plait.compile, ["reference.md"]),
        (plait.emit, ["reference.md", "deploying.md", "runtimes.md"]),
        (plait.preprocess, ["reference.md", "preprocessing.md"]),
        (plait.accelerator.Accelerator, ["accelerators.md"]),
    ],
    ids=["compile", "emit", "preprocess", "Accelerator"],
)
def test_every_option_is_described(function, pages):
    code = " ".join(token.content for page in pages for token in inline(page, "code_inline"))
    assert inspect.signature(function).parameters.keys() - re.findall(r"\w+", code) == set()


def test_every_method_of_a_primitive_is_listed():
    listed = column(section("accelerators.md", "A primitive"))
    methods = [name_of(entry) for entry in listed if "(" in entry]
    assert sorted(methods) == public(dir(plait.accelerator.Primitive))


def test_the_passes_in_tables_exist():
    listed = column(section("bare-metal.md", "RAM").partition("| Saving |")[2], 1)
    listed += column(section("performance.md", "What the compiler does"))
    listed += column(section("accuracy.md", "Rewrites that change rounding"))
    assert listed
    assert set(listed) <= set(plait.passes())


# The report and the header


def test_every_key_of_the_report_is_listed():
    toy = SAMPLES / "accelerator" / "toy.py"
    report = plait.compile(SAMPLES / "model.onnx", accelerator=toy).report
    x = te.placeholder(("n",), name="x")
    free = plait.compile(plait.Graph([x], [x + 1]))
    free(np.ones(2, np.float32))
    text = section("zero-copy.md", "The report").partition("| The reason says |")[0]
    assert sorted(column(text)) == sorted(report | free.report)
    for key in ("kernels", "copies"):
        (row,) = [row for row in text.splitlines() if row.startswith(f"| `{key}` |")]
        assert sorted(column(row, 1)) == sorted(report[key][0])


def test_every_macro_of_the_header_is_listed(tmp_path):
    x = te.placeholder((4,), name="x")
    variants = [
        (SAMPLES / "model.tflite", {"io_in_arena": True}),
        (SAMPLES / "lstm.tflite", {"threads": 2, "weights_file": True}),
        (plait.Graph([x], [x + 1]), {"donate": "x"}),
        (SAMPLES / "model.onnx", {"input_by_rows": True}),
        (plait.incremental(plait.Graph([x], [x[1:] + x[:-1]]), 0), {}),
    ]
    defined = set()
    for number, (model, options) in enumerate(variants):
        plait.emit(model, tmp_path / str(number), **options)
        header = (tmp_path / str(number) / "net.h").read_text()
        defined.update(re.findall(r"#define (NET_\w+)", header))

    listed = set()
    for name in column(section("deploying.md", "The header")):
        # In `NET_ARENA_BYTES`, `_ALIGN`, the second stands for NET_ARENA_ALIGN.
        if name.startswith("NET_"):
            prefix = "_".join(name.split("_")[:2])
        listed.add(name if name.startswith("NET_") else prefix + name)
    assert {name.replace("OUTPUT0", "INPUT0") for name in listed} == {
        name.replace("OUTPUT0", "INPUT0") for name in defined
    }


def test_every_macro_for_sizes_is_listed(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        noise (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }""")
    plait.emit(model, tmp_path, bounds={"n": 4})
    defined = re.findall(r"#define (NET_\w*(?:SLOT|BOUND)\w*)", (tmp_path / "net.h").read_text())
    assert sorted(column(section("sizes.md", "Emitted C and objects"))) == sorted(defined)


# Commands


@cache
def flags_by_command():
    (choice,) = [
        action
        for action in make_parser()._actions
        if isinstance(action, argparse._SubParsersAction)
    ]
    return {name: set(parser._option_string_actions) for name, parser in choice.choices.items()}


def flags_in(text):
    return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", text))


def mentions(program):
    """Each command in the manual, in a block or in a sentence, that starts with `program`."""
    found = set()
    for page in PAGES:
        found.update(token.content for token in inline(page, "code_inline"))
        shell = [block for block in blocks(page) if block.language == "sh"]
        found.update(line for block in shell for line in commands(block))
    return sorted(text for text in found if text.startswith(f"{program} "))


@pytest.mark.parametrize("command", flags_by_command())
def test_every_flag_is_listed(command):
    synopsis = blocks("command-line.md")[0].text
    (own,) = re.findall(rf"^plait {command} .*(?:\n .*)*", synopsis, re.MULTILINE)
    shared = section("command-line.md", "Options for every command")
    if command == "verify":
        shared = re.sub(r"\| `--(frame|state|incremental) .*", "", shared)
    listed = flags_in(own) | flags_in(shared) | {"-h", "--help"}
    assert listed == flags_by_command()[command]


@pytest.mark.parametrize("text", mentions("plait"))
def test_a_plait_command_has_the_flags_that_it_is_given(text):
    flags = flags_by_command() | {"--version": {"--version"}}
    assert flags_in(text) <= flags[text.split()[1]]


@cache
def dev_commands():
    usage = subprocess.check_output([ROOT / "dev", "help"], text=True)
    return set(re.findall(r"^  (\w+)", usage, re.MULTILINE))


@pytest.mark.parametrize("text", mentions("./dev"))
def test_a_dev_command_exists(text, monkeypatch):
    _, command, *words = shlex.split(re.sub(r"\[[A-Z]+\](\.\.\.)?", "", text))
    assert command in dev_commands() | {"help"}
    if command == "bench" and words[:1] in (["layers"], ["pytorch"]):
        # Neither can be imported: the tests have a random_layers of their own, and no PyTorch.
        assert flags_in(text) <= flags_in((ROOT / "bench" / f"{words[0]}.py").read_text())
    elif command == "bench":
        script = cortex_m if words[:1] == ["cortex-m"] else compare
        monkeypatch.chdir(ROOT)
        monkeypatch.setattr(sys, "argv", ["bench", *words[script is cortex_m :]])
        script.parse_arguments()


def test_every_dev_command_and_benchmark_is_listed():
    listed = column(section("development.md", "Development"))
    assert {entry.split()[1] for entry in listed} == dev_commands()
    others = {*compare.NAMES, "cortex-m", "layers", "pytorch"} - set(compare.MODELS)
    assert set(column(section("benchmarks.md", "Benchmarks"))) == others | {"resnet50"}


def test_the_packages_for_building_with_pip_are_those_that_dev_builds_with():
    (command,) = mentions("sudo apt install")
    lists = re.findall(r"(?m)^(?:compiler|library)_packages=\((.*)\)", (ROOT / "dev").read_text())
    assert set(command.split()[3:]) <= set(" ".join(lists).split())


@pytest.mark.parametrize("text", mentions(".venv/bin/python"))
def test_a_script_exists_with_the_flags_that_it_is_given(text):
    source = (ROOT / text.split()[1]).read_text()
    assert '__name__ == "__main__"' in source
    assert flags_in(text) <= flags_in(source)
