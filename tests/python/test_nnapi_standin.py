"""The stand-in for NNAPI refuses what the documentation forbids, so passing it means something."""

import subprocess

import pytest

from conftest import ROOT
from emitted import STRICT

STANDIN = ROOT / "tests/python/standins/nnapi"
RULES = {
    "past the file": "a memory lies within its file",
    "off a page": "a memory starts on a page",
    "zero point": "a scale and a zero point suit their type",
    "filter type": "a filter has its input's type",
    "bias scale": "a bias's scale is the input's times the filter's",
    "long filter": "a constant has its operand's size",
    "odd bias": "a region is aligned to its elements",
    "rows first": "a result has its operation's shape",
    "wide padding": "padding is narrower than the window",
    "float stride": "a parameter is a constant of its documented type",
    "no activation": "an operation has its number of inputs",
    "constant input": "an operand is one of input, constant and result",
    "unfinished": "a model is finished before it is compiled",
    "operand index": "an index is a position in its list",
    "short input": "a buffer has its operand's size",
    "padding not enabled": "a buffer has its operand's size",
    "past the end": "a region lies within its memory",
    "read only": "an output's memory is writable",
    "bound twice": "an input or output is bound once",
    "unbound": "every input and output is bound",
    "in place": "an output overlaps no input, output or constant",
    "over weights": "an output overlaps no input, output or constant",
    "not reusable": "an execution runs once, unless it is reusable",
    "started twice": "an execution has one computation at a time",
    "input written": "inputs do not change during a computation",
    "timeout": "a timeout is for one chosen device",
    "execution freed": "an execution outlives its computation",
    "compilation freed": "a compilation outlives its executions and bursts",
    "model freed": "a model outlives its compilations",
    "memory freed": "a memory outlives its models and executions",
    "left open": "shared memory is closed",
    "left mapped": "shared memory is unmapped",
}


@pytest.fixture(scope="module")
def misuse(tmp_path_factory):
    program = tmp_path_factory.mktemp("nnapi") / "misuse"
    folders = [STANDIN, ROOT / "runtime/stubs/nnapi", ROOT / "runtime/stubs/weights"]
    sources = [*STANDIN.glob("*.c"), *(f"-I{folder}" for folder in folders)]
    subprocess.run(["cc", *STRICT, *sources, "-lm", "-o", program], check=True)
    return lambda mistake: subprocess.run([program, mistake], capture_output=True, text=True)


@pytest.mark.parametrize(("mistake", "rule"), RULES.items())
def test_a_mistake_ends_the_program(misuse, mistake, rule):
    result = misuse(mistake)
    assert (result.returncode, result.stderr) == (1, rule)


@pytest.mark.parametrize(("mistake", "copied"), [("none", 0), ("unpadded", 2 * 4)])
def test_right_use_computes_and_counts_copies(misuse, mistake, copied):
    result = misuse(mistake)
    sums = [10 * 1 + 2 - 100, 10 * 3 + 4 - 100]
    assert (result.returncode, result.stdout) == (0, f"{sums[0]} {sums[1]}, {copied} copied")
