"""What a notebook shows for a graph and for a module."""

import subprocess
import sys
from xml.etree import ElementTree

import plait
from conftest import ROOT
from onnx_models import Builder, floats
from plait import ops, te

NAME = "</td><script>alert('&amp;')</script>"


def shown(value):
    """The sentence, and the rows of the tables."""
    root = ElementTree.fromstring(value._repr_html_())
    assert not root.findall(".//script")
    rows = [["".join(cell.itertext()) for cell in row] for row in root.findall(".//tbody/tr")]
    return "".join(root.find("p").itertext()), rows


def shape(*extents):
    return " \N{MULTIPLICATION SIGN} ".join(map(str, extents))


def layer():
    x = te.placeholder((2, 8), "float32", name=NAME)
    y = ops.relu(ops.matmul(x, ops.constant(floats(8, 4))))
    return plait.Graph([x], {"y\u202e": y, "turned": ops.transpose(x, (1, 0))})


def test_a_graph_shows_its_ports_and_counts_its_operators():
    sentence, rows = shown(layer())
    assert sentence == "plait.Graph: 3 operators, 128 B of constants"
    assert rows == [
        ["input", NAME, shape(2, 8), "float32", "64 B"],
        ["output", "y\\u202e", shape(2, 4), "float32", "32 B"],
        ["output", "turned", shape(8, 2), "float32", "64 B"],
        ["matmul", "1"],
        ["relu", "1"],
        ["transpose", "1"],
    ]


def test_a_module_shows_its_kernels_and_copies():
    sentence, rows = shown(plait.compile(layer()))
    assert "2 kernels, 64 multiply-adds, 64 B copied" in sentence
    assert [row[2] for row in rows[3:5]] == ["matmul + relu", "transpose"]
    assert rows[5][:2] == ["transpose", "64 B"]
    assert NAME in rows[5][2]


def test_free_dimensions_show_before_the_first_call():
    b = Builder()
    b.node("Relu", b.input(floats(2, 8), "x", ["<batch>", 8]), outputs=["y"])
    module = plait.compile(b.model("y"))
    sentence, rows = shown(module)
    assert "free dimensions" in sentence
    assert rows[0] == ["input", "x", shape("<batch>", 8), "float32", ""]
    module(floats(2, 8))
    sentence, rows = shown(module)
    assert f"{len(module.report['kernels'])} kernels," in sentence
    assert rows[0] == ["input", "x", shape("<batch>", 8), "float32", ""]


def test_hidden_state_is_listed_apart():
    graph = plait.load(ROOT / "docs" / "examples" / "lstm.tflite")
    for value in (graph, plait.compile(graph)):
        roles = [row[0] for row in shown(value)[1] if len(row) == 5]
        assert roles == ["input", "output", "state", "state"]


def test_the_summaries_are_imported_only_when_asked_for():
    script = """
import sys, plait
assert "plait._html" not in sys.modules
x = plait.te.placeholder((1,), "float32")
assert "plait.Graph" in plait.Graph([x], [x])._repr_html_()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
