"""The tutorial's listings, commands and results are what it says."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import emitted
from accelerator_layer import CALL, X, Y, layer
from conftest import ROOT, TUTORIAL
from offloaded import TARGETS, run, run_emitted

PAGE = ROOT / "docs" / "accelerator-tutorial.md"


def listings(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE.read_text(), re.DOTALL)


def words(output):
    """Without the sizes of emitted files, which any change to the generator would alter."""
    return re.sub(r"\(\S+ KiB\)", "", output).split()


def test_the_tutorials_description_is_short():
    assert len((TUTORIAL / "toy.py").read_text().splitlines()) < 60


@pytest.mark.parametrize(("name", "language"), [("toy.h", "c"), ("toy.py", "python")])
def test_the_tutorial_lists_its_files(name, language):
    assert (TUTORIAL / name).read_text() in listings(language)


def test_the_tutorials_other_listings_are_parts_of_the_npu():
    _, *excerpts = listings("python")
    assert excerpts
    for excerpt in excerpts:
        assert excerpt in (TUTORIAL / "npu.py").read_text()


def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    shutil.copy(TUTORIAL.parent / "model.tflite", tmp_path)
    folder = shutil.copytree(TUTORIAL, tmp_path / "accelerator")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n|\n)*)", "".join(listings("console")), re.MULTILINE)
    assert len(steps) >= 4
    for command, shown in steps:
        printed = subprocess.check_output(
            shlex.split(command), cwd=folder, env=os.environ | {"PATH": path}, text=True
        )
        assert words(printed) == words(shown), command
    (excerpt,) = [text for text in listings("c") if "toy_conv2d(&layer" in text]
    source = "".join((folder / "out" / "net.c").read_text().split())
    for part in excerpt.split("/* ... */"):
        assert "".join(part.split()) in source


@pytest.mark.parametrize("target", TARGETS)
def test_a_whole_layer_is_one_call_and_no_copy(toy, target):
    done = run(layer, [X], Y, toy, target=target)
    assert done.events == [("toy", CALL)]
    assert done.devices == ["toy"]
    assert (done.report["copied_bytes"], done.report["arena_bytes"]) == (0, 0)
    assert done.report["offloaded_macs"] == done.report["macs"] == Y.size * 27
    assert done.report["near_misses"] == []


@pytest.mark.parametrize("target", TARGETS)
def test_emitted_files_build_without_warnings_and_run(tmp_path, target):
    build = [*emitted.SANITIZERS, "-I", TUTORIAL, TUTORIAL / "toy.c"]
    run_emitted(tmp_path, layer, [X], Y, TUTORIAL / "toy.py", *build, target=target)
    calls = tmp_path / ("net.c" if target == "c" else "net_calls.c")
    assert calls.read_text().count("toy_conv2d(") == 1
    emitted.compile_strictly(calls, emitted.CLANG, "-I", TUTORIAL)
