"""Runs an emitted model with a context on a sequence of inputs, under the sanitizers."""

import subprocess
from pathlib import Path

import numpy as np

import emitted

HARNESS = Path(__file__).with_name("stream_harness.c")


def run_harness(folder, data, **environment):
    sources = [*folder.glob("net.[co]"), *folder.glob("net_calls.c")]
    flags = [*emitted.STRICT, "-D_POSIX_C_SOURCE=200112L", "-O0", *emitted.SANITIZERS]
    program = folder / "harness"
    emitted.execute(emitted.CLANG, *flags, "-I", folder, HARNESS, *sources, "-lm", "-o", program)
    environment["ASAN_OPTIONS"] = "detect_leaks=0"
    return subprocess.run([program], input=data, env=environment, capture_output=True)


def run_in_turn(folder, inputs, like):
    done = run_harness(folder, b"".join(x.tobytes() for x in inputs))
    assert (done.returncode, done.stderr) == (0, b""), done.stderr.decode(errors="replace")
    return np.frombuffer(done.stdout, like.dtype).reshape(len(inputs), *like.shape)
