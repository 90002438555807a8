"""What the page of `plait explain --html` is drawn from, and how it is written."""

import json
from itertools import combinations, pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

import plait
from conftest import ROOT
from onnx_models import Builder, floats
from plait import ops, te
from plait._cli import main
from plait._html.explanation import Explanation
from plait._html.layout import lay_out
from plait._html.page import render_page
from plait._options import make_options
from random_graphs import RandomGraph

MODEL = ROOT / "docs" / "examples" / "model.onnx"


def explained(graph, target="llvm", cpu="generic", disable=(), io_in_arena=False, ram_limit=None):
    options = make_options("explain", target, cpu, 1, disable, (), False, None, None)
    options.io_in_arena, options.ram_limit = io_in_arena, ram_limit
    explanation = Explanation(graph, options)
    render_page(explanation, "test", [])
    return explanation


def fused(explanation, field="op"):
    return [
        [getattr(explanation.operators[i], field) for i in kernel.operators]
        for kernel in explanation.kernels
    ]


def test_tensors_with_one_name_are_told_apart():
    x = te.placeholder((4, 6), "float32", name="x")
    first = ops.exp(ops.matmul(x, ops.constant(floats(6, 5))))
    second = ops.exp(ops.matmul(x, ops.constant(floats(6, 3))))
    explanation = explained(plait.Graph([x], [first, second]))
    assert fused(explanation, "name") == [["matmul", "exp"]] * 2
    assert fused(explanation, "shape") == [[[4, 5]] * 2, [[4, 3]] * 2]


def test_the_steps_of_winograd_are_credited_with_their_convolution():
    x = te.placeholder((1, 64, 28, 28), "float32", name="x")
    y = ops.relu(ops.conv2d(x, ops.constant(floats(64, 64, 3, 3)), padding=1))
    explanation = explained(
        plait.Graph([x], [y]), cpu="x86-64-v3", disable=["form_chains", "pack_operands"]
    )
    steps = [kernel.ops[-1] for kernel in explanation.kernels]
    assert steps == 4 * ["winograd_guard"] + [
        "winograd_input",
        "winograd_product",
        "relu",
        "fallback",
    ]
    assert fused(explanation) == 6 * [["conv2d"]] + 2 * [["conv2d", "relu"]]


def test_reductions_that_look_alike_make_no_cycle():
    x = te.placeholder((6, 6), "float32", name="x")
    turned = ops.transpose(x, (1, 0))
    a, b, c = (te.reduce_axis(6) for _ in range(3))

    def nested(i):
        inner = te.sum(x[a, a] * x[a, c], axis=a)
        return x[i, i] / te.sum(x[b, b] * te.max(turned[c, b] * inner, axis=c), axis=b)

    explanation = explained(plait.Graph([x], [te.compute((6,), nested)]), disable="fuse")
    assert [kernel.ops for kernel in explanation.kernels[:3]] == [
        ["compute"],
        ["transpose", "compute"],
        ["compute"],
    ]


def test_layers_that_take_turns_to_save_ram_are_one_kernel():
    def layer(x, seed):
        weights = ops.constant(floats(8, 3, 3, 8, seed=seed))
        return ops.conv2d(x, weights, padding=1, layout="NHWC")

    x = te.placeholder((1, 16, 16, 8), "float32", name="x")
    two_tensors = 2 * 16 * 16 * 8 * 4
    graph = plait.Graph([x], [x + layer(layer(x, 0), 1)])
    explanation = explained(graph, "c", "cortex-m4", io_in_arena=True, ram_limit=two_tensors - 1)
    assert [kernel.ops for kernel in explanation.kernels] == [["conv2d", "add"]]


@pytest.mark.parametrize("runtime", ["nnapi", "hailo", "sophon"])
def test_values_are_followed_between_the_device_and_the_cpu(runtime):
    b = Builder()
    b.node("Conv", b.input(floats(1, 4, 8, 8), "x"), floats(4, 4, 3, 3), outputs=["first"])
    b.node("Sin", "first", outputs=["waves"])
    b.node("Conv", "waves", floats(4, 4, 3, 3), outputs=["second"])
    b.node("Relu", "second", outputs=["y"])
    explanation = explained(plait.load(b.model("y")), runtime)
    devices = [kernel.device for kernel in explanation.kernels]
    work = [pair for pair in zip(devices, fused(explanation, "name"), strict=True) if pair[1]]
    assert work == [(runtime, ["first"]), ("cpu", ["waves"]), (runtime, ["second", "y"])]
    sources = [kernel.sources for kernel in explanation.kernels] + explanation.output_sources
    assert sources == [[source] for source in range(len(sources))]


def test_explaining_does_not_change_the_program(graph_seed):
    graph = RandomGraph(graph_seed).graph
    options = make_options("explain", "llvm", "generic", 1, (), (), False, None, None)
    explanation = explained(graph)
    assert explanation.plan == plait._core.plan(graph._node, options)
    for kernel, kinds in zip(explanation.kernels, fused(explanation), strict=True):
        assert set(kinds) <= {*kernel.ops, "identity"}  # The report omits it beside real work.


@pytest.mark.parametrize("seed", range(12))
def test_no_box_covers_another_or_an_edge(seed, monkeypatch):
    if seed % 3 == 2:
        monkeypatch.setattr("plait._html.layout._MOST_ROUTED", 10)
    random = np.random.default_rng(seed)
    count = 5 + 6 * seed
    sizes = [(int(random.integers(40, 200)), int(random.integers(20, 70))) for _ in range(count)]
    sources = [
        sorted(set(random.integers(0, i, i % 4).tolist())) if i else [] for i in range(count)
    ]
    layout = lay_out(sizes, sources)
    boxes = [(x, y, x + width, y + height) for x, y, width, height in layout.boxes]

    def meet(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(meet(a, b) for a, b in combinations(boxes, 2))
    assert all(0 <= a <= c <= layout.width and 0 <= b <= d <= layout.height for a, b, c, d in boxes)
    assert set(layout.routes) == {(each, i) for i in range(count) for each in sources[i]}
    for (source, reader), points in layout.routes.items():
        assert (points[0][1], points[-1][1]) == (boxes[source][3], boxes[reader][1])
        for (x0, y0), (x1, y1) in pairwise(points):
            assert y0 <= y1
            assert not any(meet((min(x0, x1), y0, max(x0, x1), y1), box) for box in boxes)


def test_edges_that_need_not_cross_do_not():
    layout = lay_out([(50, 20)] * 7, [[], [], [], [0, 2], [1], [3], [4]])
    ends = [(points[0][0], points[-1][0]) for (i, _), points in layout.routes.items() if i < 3]
    assert sorted(ends) == sorted(ends, key=lambda pair: pair[1])


def test_a_refusal_leaves_the_old_page(tmp_path, capsys):
    b = Builder()
    b.node("Transpose", b.input(floats(2, 3), "x"), outputs=["y"])
    onnx.save(b.model("y"), tmp_path / "net.onnx")
    page = tmp_path / "page.html"
    page.write_text("old")
    assert main(["explain", str(tmp_path / "net.onnx"), "--no-copies", "--html", str(page)]) == 1
    assert "\n  transpose copies 24 bytes" in capsys.readouterr().err
    assert page.read_text() == "old"
    assert main(["explain", str(tmp_path / "net.onnx"), "--html", str(page)]) == 0
    assert "operators fused" in capsys.readouterr().out
    assert page.read_text().startswith("<!DOCTYPE html>")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["net.onnx", "page.html"]


@pytest.mark.parametrize(
    ("name", "cause"), [("absent/page.html", "folder does not exist"), (".", "not a regular file")]
)
def test_a_page_that_cannot_be_written_is_refused(tmp_path, capsys, name, cause):
    assert main(["explain", str(MODEL), "--html", str(Path(tmp_path, name))]) == 1
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags", [["--cpu", "cortex-m4"], ["--io-in-arena"], ["--target", "c", "--donate", "image"]]
)
def test_with_an_option_of_emitted_code_it_describes_what_compile_writes(flags, tmp_path, capsys):
    assert main(["explain", str(MODEL), "--json", *flags]) == 0
    arena = json.loads(capsys.readouterr().out)["arena_bytes"]
    assert main(["compile", str(MODEL), "-o", str(tmp_path), *flags]) == 0
    assert f"NET_ARENA_BYTES {arena}" in (tmp_path / "net.h").read_text()


@pytest.mark.parametrize(("command", "flag"), [("explain", "--html"), ("run", "--output")])
def test_a_result_never_replaces_the_model(command, flag, tmp_path, capsys):
    model = tmp_path / "net.onnx"
    model.write_bytes(MODEL.read_bytes())
    assert main([command, str(model), flag, str(model)]) == 1
    assert "it is the model" in capsys.readouterr().err
    assert model.read_bytes() == MODEL.read_bytes()
