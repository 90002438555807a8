"""Builds an emitted stub with a stand-in for its runtime, under the sanitizers, and runs it."""

import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emitted import CLANG, SANITIZERS, WARNINGS, execute

STANDINS = Path(__file__).with_name("standins")
HARNESS = Path(__file__).with_name("stub_harness.c")


class Frames(NamedTuple):
    outputs: list  # For each frame, a list of arrays.
    allocations: int  # By the stub, in all the runs.
    copied: int  # Bytes, by the stand-in's count.


@functools.cache
def _objects():
    return tempfile.TemporaryDirectory()


def compiled(source, *flags):
    """An object file. The same preprocessed source is built once."""
    standard = "-std=c++17" if Path(source).suffix == ".cpp" else "-std=gnu99"
    command = [CLANG, standard, "-gline-tables-only", "-fPIC", *WARNINGS, *SANITIZERS, *flags]
    text = execute(*command, "-E", "-P", source)
    options = [flag for flag in map(str, flags) if not flag.startswith("-I")]
    path = Path(_objects().name, hashlib.sha256(f"{options}{text}".encode()).hexdigest() + ".o")
    if not path.exists():
        execute(*command, "-c", source, "-o", path)
    return path


class Stub:
    """The harness, linked with the stub "net" in `folder`, and with `sources`.

    `graph` is what was emitted. `includes` are folders. `flags` go to each compilation, and
    `libraries` to the link.
    """

    def __init__(self, folder, graph, sources=(), includes=(), flags=(), libraries=()):
        self.folder, self.graph, self.path = Path(folder), graph, Path(folder, "harness")
        self.environment = {}
        flags = [*flags, *(f"-I{path}" for path in (folder, STANDINS, *includes))]
        emitted = [
            path for path in sorted(self.folder.glob("net*")) if path.suffix in (".c", ".cpp")
        ]
        objects = [compiled(source, *flags) for source in (*emitted, HARNESS)]
        objects += [compiled(source, "-O1", *flags) for source in sources]
        objects += self.folder.glob("net*.o")
        link = ["-fuse-ld=lld-19", "-rdynamic", *SANITIZERS, "-o", self.path]
        execute("clang++-19", *link, *objects, *libraries, "-ldl", "-lpthread")

    def _execute(self, command, *arguments):
        return execute(
            self.path, command, self.folder, *arguments, env=os.environ | self.environment
        )

    def run(self, frames, mode="own"):
        """`frames` has a list of inputs for each run. `mode` is "own" for the handle's buffers,
        "mine" for the harness's, or "halves" for harness_start and net_wait."""
        data = b"".join(np.ascontiguousarray(x).tobytes() for inputs in frames for x in inputs)
        (self.folder / "inputs.bin").write_bytes(data)
        counts = self._execute("frames", str(len(frames)), mode).split()
        with (self.folder / "outputs.bin").open("rb") as file:
            outputs = [
                [
                    np.fromfile(file, y.dtype, y.size).reshape(y.shape)
                    for y in self.graph.outputs.values()
                ]
                for _ in frames
            ]
        return Frames(outputs, *map(int, counts))

    def fail_each_call(self, optional=()):
        """Each vendor call, made to fail, gives an error and leaks nothing. Returns their names.

        Those in `optional` may be done without. Destroying reports nothing.
        """
        rows = [line.split("\t") for line in self._execute("failures").splitlines()]
        for call, phase, message in rows:
            assert message or phase == "destroy" or call in optional, f"{call} failed unnoticed"
        return {call for call, _, _ in rows}

    def creation_error(self):
        return self._execute("create").strip()

    def run_twice(self, **environment):
        """Each run's error or "ran", and whether destroying "released" or "kept" the device."""
        settings = os.environ | self.environment | {k: str(v) for k, v in environment.items()}
        return execute(self.path, "twice", self.folder, env=settings).splitlines()

    def misuse_errors(self):
        """For a wrong frame size, an overlap, a wait before a start, and a second start."""
        return self._execute("misuse").splitlines()
