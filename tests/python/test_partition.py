"""What is common to the four runtimes: the split, the report, the folder and the options."""

import json

import numpy as np
import onnx
import pytest

import plait
from emitted import execute
from onnx_models import Builder, floats
from plait import ops, te
from plait._cli import main
from runtime_models import conv, onnx_model

RUNTIMES = ["vulkan", "nnapi", "hailo", "sophon"]


@pytest.fixture
def explain(tmp_path, capsys):
    def report(model, target, *options):
        path = model
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, path := tmp_path / "model.onnx")
        assert main(["explain", str(path), "--json", "--target", target, *options]) == 0
        return json.loads(capsys.readouterr().out)

    return report


def devices(report):
    return [kernel["device"] for kernel in report["kernels"]]


@pytest.mark.parametrize("target", RUNTIMES)
def test_normalization_is_one_pass_into_the_device(explain, target):
    report = explain(onnx_model("classifier"), target)
    assert devices(report)[:2] == ["cpu", target]
    assert "subtract" in report["kernels"][0]["ops"]
    assert (report["copied_bytes"], report["arena_bytes"]) == (0, 0)
    assert report["offloaded_macs"] == report["macs"] > 0


@pytest.mark.parametrize("target", RUNTIMES)
def test_frames_are_one_pass_into_the_device(explain, target):
    b = Builder()
    model = b.model(conv(b, b.input(floats(4, 3, 16, 16)), 3, 4))
    report = explain(model, target, "--frame", "64x36:nv12", "--letterbox", "114", "--std", "255")
    assert devices(report)[:2] == ["cpu", target]
    assert report["arena_bytes"] <= 32 << 10


@pytest.mark.parametrize("target", RUNTIMES)
def test_an_unsupported_operator_splits_the_model_and_is_named(explain, target):
    report = explain(onnx_model("unsupported_middle"), target)
    assert devices(report).count(target) == 2
    assert [(miss["op"], miss["primitive"]) for miss in report["near_misses"]] == [("sin", target)]


@pytest.mark.parametrize("target", RUNTIMES)
def test_layers_around_loops_are_offloaded_once(explain, target):
    report = explain(onnx_model("around_loops"), target)
    assert devices(report).count(target) == 3
    assert report["offloaded_macs"] == report["macs"] == 9 * 10 * 4 * 9 * (3 + 4 + 4)
    assert sum("it is a loop" in miss["reason"] for miss in report["near_misses"]) == 2


@pytest.mark.parametrize("target", ["vulkan", "nnapi"])
def test_a_model_in_the_runtimes_layout_needs_no_cpu(explain, published_model, tmp_path, target):
    report = explain(published_model("resnet8.tflite"), target, "--no-copies")
    assert devices(report) == [target]
    plait.emit(published_model("resnet8.tflite"), tmp_path, target=target)
    assert (tmp_path / "net_ports.h").read_text().count("_ON_DEVICE 1") == 2


def test_a_bare_change_of_layout_is_reported_and_can_be_refused(explain, tmp_path):
    report = explain(onnx_model("unsupported_middle"), "nnapi")
    assert [copy["bytes"] for copy in report["copies"]] == [3 * 9 * 10 * 4, 5 * 9 * 10 * 4]
    assert "nnapi has 'input0' in a layout" in report["copies"][0]["reason"]
    with pytest.raises(plait.CopyError, match="1080 bytes: nnapi has 'input0'"):
        plait.emit(
            onnx_model("unsupported_middle"), tmp_path / "out", target="nnapi", no_copies=True
        )
    assert not (tmp_path / "out").exists()


def test_light_work_makes_no_trip_of_its_own(explain):
    b = Builder()
    x = conv(b, b.input(floats(1, 3, 8, 8)), 3, 4)
    assert devices(explain(b.model(b.node("Mul", x, b.node("Sin", x))), "sophon")) == [
        "sophon",
        "cpu",
    ]


@pytest.mark.parametrize("target", RUNTIMES)
def test_a_model_that_the_runtime_cannot_help_is_refused(tmp_path, target):
    x = te.placeholder((1, 4, 4, 3), "float64")
    graph = plait.Graph([x], [ops.conv2d(x, np.ones((2, 1, 1, 3)), layout="NHWC")])
    with pytest.raises(NotImplementedError, match=rf"{target} would run none.*\n.*only float32"):
        plait.emit(graph, tmp_path, target=target)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"threads": 2}, "several threads for the target 'hailo'"),
        ({"donate": "input0"}, "an input to donate"),
        ({"io_in_arena": True}, "in the arena"),
        ({"ram_limit": 1 << 20}, "a RAM limit"),
        ({"accelerator": "gemmini"}, "an accelerator's description"),
        ({"disable": "nothing"}, "received the pass 'nothing'"),
        ({"generator": "rust"}, "'rust' for generator"),
        ({"device_dtype": "int8"}, "device dtype int8 for the target 'hailo', expected uint8 or"),
        ({"target": "sophon", "name": "bmrt"}, "a prefix of Sophon's own"),
        ({"name": "pthread"}, "would hide the C library's <pthread.h>"),
        ({"target": "nnapi", "device_dtype": "int8"}, "expected none"),
        ({"target": "c", "device_dtype": "int8"}, "only for a runtime"),
        ({"target": "c", "generator": "llvm"}, "a generator for the target 'c'"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(tmp_path, options, cause):
    with pytest.raises(plait.Error, match=cause):
        plait.emit(onnx_model("pools"), tmp_path / "out", **{"target": "hailo"} | options)
    assert not (tmp_path / "out").exists()


def test_only_vulkan_runs_in_the_process():
    with pytest.raises(NotImplementedError, match=r"plait\.emit writes its stub"):
        plait.compile(onnx_model("pools"), target="sophon")


@pytest.mark.parametrize("target", RUNTIMES)
def test_the_folder_is_the_same_each_time_and_has_only_its_own_name(tmp_path, target):
    first, second = (
        plait.emit(onnx_model("crossings"), tmp_path / folder, target=target, name="eye")
        for folder in "ab"
    )
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
    assert {path.name for path in first if not path.name.startswith("eye")} == {
        "CMakeLists.txt",
        "README.md",
    }
    assert not [path.name for path in first if b"stub_" in path.read_bytes().lower()]


@pytest.mark.parametrize("file", ["CMakeLists.txt", "README.md"])
def test_only_plaits_own_project_files_are_replaced(tmp_path, file):
    for _ in range(2):
        plait.emit(onnx_model("pools"), tmp_path, target="nnapi")
    (tmp_path / file).write_text("# Mine\n")
    with pytest.raises(ValueError, match=f"whose {file} Plait did not write"):
        plait.emit(onnx_model("pools"), tmp_path, target="nnapi")
    assert (tmp_path / file).read_text() == "# Mine\n"


def test_names_stay_text_in_hailos_json(tmp_path):
    b, name = Builder(), '"a\\b?\n é'
    plait.emit(b.model(conv(b, b.input(floats(1, 3, 4, 4), name), 3, 4)), tmp_path, target="hailo")
    (subgraph,) = json.loads((tmp_path / "net_hailo.json").read_bytes())
    assert subgraph["inputs"]["input0"]["tensor"] == name


def test_names_stay_text_in_the_tables(tmp_path):
    b, name = Builder(), '*/ "%s\\ ??/\n#error stub_x é'
    x = conv(b, b.input(floats(1, 3, 4, 4), name), 3, 4)
    plait.emit(b.model(x), tmp_path, target="nnapi")
    (tmp_path / "show.c").write_text(
        '#include <stdio.h>\n#include "net_model.h"\n'
        "int main(void) { fputs(net_ports[0].name, stdout); }\n"
    )
    sources = [tmp_path / file for file in ("show.c", "net_model.c", "net_cpu0.c")]
    execute("gcc", "-std=c99", "-Wall", "-Werror", *sources, "-o", tmp_path / "show")
    assert execute(tmp_path / "show") == name
