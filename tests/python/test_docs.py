"""Every example in the manual is run: here, or by the test that is named here."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sample_models
from board import TOOLS
from conftest import ROOT, require_tools, torch_python
from manual import PAGES, blocks, commands
from vulkan_support import PREFIX, require_vulkan

TESTS = Path(__file__).parent
EXAMPLES = ROOT / "docs" / "examples"
STANDINS = TESTS / "standins"

PROGRAMS = {
    "accelerator": "test_accelerator_tutorial.py::test_the_tutorials_commands_print_what_it_shows",
    "chained": "test_chained_example.py::test_the_classifier_sees_what_the_detector_found",
    "cmake_model": "test_cmake.py::test_the_firmware_example_is_cross_compiled",
    "cpp": "test_cmake.py::test_the_cpp_example_runs_its_layer",
    "dask_scoring.py": "test_saving.py::test_the_dask_example",
    "firmware": "test_firmware.py::test_the_example_runs_with_make",
    "small_network.py": "test_models.py::test_the_demo",
    "text_models.py": "test_docs.py::test_the_examples_run",
}
# By page and language.
BLOCKS_RUN_ELSEWHERE = {
    ("accelerator-tutorial.md", "c"): PROGRAMS["accelerator"],
    ("accelerator-tutorial.md", "console"): PROGRAMS["accelerator"],
    ("accelerator-tutorial.md", "python"): PROGRAMS["accelerator"],
    ("cpp.md", "cmake"): "test_cmake.py::test_the_cpp_package_adds_models_too",
}
# By page and first words.
COMMANDS_RUN_ELSEWHERE = {
    # These would build Plait again. That test installs the build that exists.
    ("cpp.md", "cmake -B build/library"): PROGRAMS["cpp"],
    ("cpp.md", "cmake --build build/library"): PROGRAMS["cpp"],
    ("cpp.md", "cmake --install build/library"): PROGRAMS["cpp"],
    ("cpp.md", "cmake -S docs/examples/cpp"): PROGRAMS["cpp"],
    ("cpp.md", "cmake --build build/layer"): PROGRAMS["cpp"],
    # These need a vendor's tools, for which the tests have stand-ins.
    ("hailo.md", "python out/net_compile.py"): "test_hailo.py::test_networks",
    ("hailo.md", "cmake"): "test_hailo.py::test_two_models_build_with_cmake_and_share_a_device",
    ("nnapi.md", "cmake"): "test_nnapi.py::test_cmake_builds_two_models_into_one_program",
    ("sophon.md", "sh out/net_bmodels.sh"): "test_sophon.py::test_networks_agree_with_their_oracle",
    ("sophon.md", "cmake"): "test_sophon.py::test_the_cmake_file_builds_without_bmcv",
}
# These take minutes, or change the machine. test_docs_reference.py checks their words.
NEVER_RUN = ("./dev ", "sudo apt install ", ".venv/bin/python tools/check_install.py ")

# PyTorch has an environment of its own.
PYTORCH_PAGES = ("pytorch.md", "pytorch-firmware.md")
RUN_FROM_THE_ROOT = {"README.md", "cpp.md", "install.md"}
REQUIREMENTS = {
    "README.md": lambda: require_tools(*TOOLS),
    "bare-metal.md": lambda: require_tools(*TOOLS),
    "cpp.md": lambda: require_tools(*TOOLS),
    "vulkan.md": require_vulkan,
}

# What each page's fragments of C leave to the reader's own program.
A_STUB = "net_handle *model; net_error error;"
C_CONTEXTS = {
    "bare-metal.md": """
        void read_sensor(int8_t *, int), show_error(void), *arena; int net_self_test(void *);""",
    "deploying.md": """
        void *arena, *frame, *outputs[1]; const void *inputs[1]; int next_frame(void *);""",
    "nnapi.md": f"{A_STUB} const char *files_directory;",
    "runtimes.md": "int read_frame(void *, size_t); void use(void *);",
    "sizes.md": "",
    "sophon.md": f"{A_STUB} bm_image images[4];",
    "streaming.md": """
        void *arena, *outputs[1]; int my_camera, receive(void *, void *, int);""",
    "vulkan.md": f"""{A_STUB}
        VkInstance instance; VkPhysicalDevice physical_device; VkDevice device; VkQueue queue;
        uint32_t family; VkSubmitInfo your_shader; VkFence your_fence;""",
}
SDK_HEADERS = [STANDINS / "nnapi", STANDINS / "sophon", PREFIX / "include"]


def run_in_shell(script):
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script], capture_output=True, text=True
    )
    assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"


def is_run_here(page, command):
    starts = [start for where, start in COMMANDS_RUN_ELSEWHERE if where == page]
    return not command.startswith((*NEVER_RUN, *starts))


def compile_fragment(page, text):
    includes = re.findall(r"^#include .*", text, re.MULTILINE)
    statements = re.sub(r"(?m)^#include .*", "", text)
    source = ["#include <stdio.h>", '#include "net.h"', *includes, C_CONTEXTS[page]]
    Path("fragment.c").write_text("\n".join([*source, "int main(void) {", statements, "}"]))
    headers = [f"-I{folder}" for folder in ["out", *SDK_HEADERS]]
    flags = ["-fsyntax-only", "-Werror", "-DNET_BMCV"]
    subprocess.run(["cc", *flags, *headers, "fragment.c"], check=True)


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """What a new user has: the examples, and an activated .venv."""
    shutil.copytree(
        EXAMPLES, tmp_path / "docs" / "examples", ignore=shutil.ignore_patterns("build", "out")
    )
    (tmp_path / ".venv").symlink_to(sys.prefix)
    monkeypatch.setenv("PATH", str(Path(sys.prefix, "bin")), prepend=os.pathsep)
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


def examples_of(page):
    return [
        block
        for block in blocks(page)
        if block.language != "text" and (page, block.language) not in BLOCKS_RUN_ELSEWHERE
    ]


@pytest.mark.parametrize("page", PYTORCH_PAGES)
def test_the_pytorch_examples_run(page, checkout, monkeypatch):
    require_tools(*TOOLS)
    monkeypatch.chdir(checkout / "docs" / "examples")
    monkeypatch.setenv("PATH", str(torch_python().parent), prepend=os.pathsep)
    python, shell = ([x for x in blocks(page) if x.language == name] for name in ("python", "sh"))
    Path("page.py").write_text("".join(block.text for block in python))
    run_in_shell("\n".join(["python page.py", *(x for block in shell for x in commands(block))]))


@pytest.mark.parametrize("page", [x for x in PAGES if examples_of(x) and x not in PYTORCH_PAGES])
def test_the_examples_run(page, checkout, monkeypatch):
    if page in REQUIREMENTS:
        REQUIREMENTS[page]()
    monkeypatch.chdir(checkout if page in RUN_FROM_THE_ROOT else checkout / "docs" / "examples")
    names = {}
    for block in examples_of(page):
        if file := re.match(r"(?:/\*|//|#) (\w+\.\w+)(?: \*/)?\n", block.text):
            Path(file[1]).write_text(block.text)
        elif block.language == "python":
            # The blank lines make a traceback give the page's line.
            exec(compile("\n" * block.line + block.text, PAGES[page], "exec"), names)
        elif block.language == "sh":
            run_in_shell("\n".join(line for line in commands(block) if is_run_here(page, line)))
        elif block.language == "c":
            compile_fragment(page, block.text)
        else:
            pytest.fail(f"{page}:{block.line}: no test runs this block of {block.language}")


def test_every_program_has_a_test():
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    files = subprocess.check_output(listing, cwd=EXAMPLES, text=True).splitlines()
    programs = {Path(file).parts[0] for file in files} - {".gitignore", *sample_models.BUILDERS}
    assert programs == PROGRAMS.keys()


def test_the_tests_that_are_named_here_exist():
    tables = (PROGRAMS, BLOCKS_RUN_ELSEWHERE, COMMANDS_RUN_ELSEWHERE)
    for file, name in {tuple(test.split("::")) for table in tables for test in table.values()}:
        assert f"def {name}(" in (TESTS / file).read_text(), f"{file}::{name}"


def test_what_is_left_to_other_tests_is_in_the_manual():
    for page, language in BLOCKS_RUN_ELSEWHERE:
        assert language in [block.language for block in blocks(page)], page
    for page, start in COMMANDS_RUN_ELSEWHERE:
        lines = [line for block in blocks(page) for line in commands(block)]
        assert any(line.startswith(start) for line in lines), (page, start)


@pytest.mark.parametrize("name", sample_models.BUILDERS)
def test_a_sample_model_is_what_its_script_writes(name):
    written = sample_models.BUILDERS[name](np.random.default_rng(0))
    assert (EXAMPLES / name).read_bytes() == written
