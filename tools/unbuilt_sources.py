"""Compile commands for the C and C++ that CMake never sees: stubs, stand-ins and examples.

Users and tests build those beside an emitted model, so a small one is emitted for its headers.
"""

import shlex
import subprocess
from collections.abc import Collection
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import numpy as np

import plait

STANDINS = "tests/python/standins"
VULKAN_HEADERS = Path(".venv/vulkan/include")
COMPILERS = {".c": ["clang-19", "-std=gnu11"], ".cpp": ["clang++-19", "-std=c++17"]}
# Tests write these as they run.
TESTS_HEADERS = {
    "fallible_functions.h": "WRAP(vkCreateInstance)\n",
    "reader_spirv.h": "static const uint32_t reader_spirv[] = {0};\n",
}


def flags_by_pattern(folder: Path) -> dict[str, list[str]]:
    """A source gets the flags of every pattern that it matches. Headers go into `folder`."""
    x = plait.te.placeholder((1, 4), "float32", name="x")
    dense = plait.Graph([x], [x @ np.eye(4, dtype=np.float32)])
    narrow = plait.te.placeholder((4,), "int8", name="x")

    def emitted(name: str, target: str, graph: plait.Graph = dense, **options: Any) -> str:
        directory = folder / "_".join([name, target, *options])
        plait.emit(graph, directory, target=target, name=name, **options)
        return f"-isystem{directory}"

    folder.mkdir(parents=True, exist_ok=True)
    for name, text in TESTS_HEADERS.items():
        (folder / name).write_text(text)
    stub = [f"-Iruntime/stubs/{part}" for part in ("common", "weights", "nnapi")]
    stub.append(emitted("stub", "nnapi"))
    vendors = [f"-I{STANDINS}/{vendor}" for vendor in ("", "nnapi", "hailo", "sophon")]
    # clang-tidy comes without the sanitizers' headers.
    resources = subprocess.check_output(["clang-19", "-print-resource-dir"], text=True).strip()
    net_vulkan = emitted("net", "vulkan")
    return {
        "runtime/stubs/*": [*stub, *vendors, "-DSTUB_BMCV"],
        "*vulkan*": [f"-isystem{VULKAN_HEADERS}"],
        "*/firmware/*": ["--target=thumbv7em-none-eabi", "-ffreestanding"],
        "bench/firmware/*": ["-Idocs/examples/firmware"],
        "docs/examples/firmware/*": [
            emitted("net", "c", plait.Graph([narrow], [-narrow]), io_in_arena=True)
        ],
        "docs/examples/chained/*": [emitted("detector", "nnapi"), emitted("classifier", "nnapi")],
        "docs/examples/cpp/*": ["-std=c++20", "-Iinclude"],
        "tests/python/*": [*vendors, f"-idirafter{resources}/include"],
        "tests/python/emit_harness.c": [emitted("net", "c", weights_file=True), "-DSKEW=1"],
        "tests/python/stream_harness.c": [emitted("net", "c", weights_file=True)],
        "tests/python/stub_harness.c": [net_vulkan],
        "tests/python/vulkan_programs/*": [net_vulkan, f"-isystem{folder}"],
        f"{STANDINS}/compiled_subgraph.c": [emitted("subgraph", "c")],
        f"{STANDINS}/hailo/*": [emitted("net", "hailo"), emitted("other", "hailo")],
        f"{STANDINS}/nnapi/*": stub,
        f"{STANDINS}/sophon/*": [emitted("net", "sophon"), "-DNET_BMCV"],
    }


def compile_commands(built: Collection[str], folder: Path) -> list[dict[str, str]]:
    """An entry for each source of this checkout whose absolute path is not among `built`."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = subprocess.check_output([*listing, "*.c", "*.cpp"], text=True).split("\0")[:-1]
    if not VULKAN_HEADERS.exists():
        print(f"Note: {VULKAN_HEADERS} is missing, so the sources for Vulkan are left out")
        paths = [path for path in paths if not fnmatch(path, "*vulkan*")]
    patterns = flags_by_pattern(folder)
    entries = []
    for path in paths:
        source = str(Path(path).absolute())
        if source in built:
            continue
        flags = [
            flag for pattern, own in patterns.items() if fnmatch(path, pattern) for flag in own
        ]
        command = shlex.join([*COMPILERS[Path(path).suffix], *flags, "-c", source])
        entries.append({"directory": str(Path.cwd()), "file": source, "command": command})
    return entries
