"""Installs Plait in a new virtual environment outside the checkout, and uses it there."""

import os
import resource
import shlex
import subprocess
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

import numpy as np
import onnxruntime

SAMPLES = Path(__file__).resolve().parents[1] / "docs" / "examples"
IMPORT_RATIO_LIMIT = 2
# Except those that need PyTorch, which is optional.
IMPORT_EVERY_MODULE = """
import importlib, pkgutil, plait
for module in pkgutil.walk_packages(plait.__path__, "plait."):
    if not module.name.startswith("plait._torch"):
        importlib.import_module(module.name)
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(check C)
find_package(PlaitModel REQUIRED)
plait_add_model(net MODEL "${MODEL}")
"""


class Environment:
    """A new virtual environment, whose commands run in `folder` as if it were activated."""

    def __init__(self, folder: Path, python: str) -> None:
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)
        self.folder = folder
        self._variables = {**os.environ, "PATH": f"{folder}/venv/bin:{os.environ['PATH']}"}
        self._variables.pop("PYTHONPATH", None)

    def run(self, *command: str | Path) -> None:
        done = subprocess.run(
            command, cwd=self.folder, env=self._variables, capture_output=True, text=True
        )
        if done.returncode != 0:
            sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")

    def seconds_to_import(self, module: str) -> float:
        """CPU time, which a busy machine does not stretch. OpenBLAS's threads would add to it."""
        start = resource.getrusage(resource.RUSAGE_CHILDREN)
        self.run("env", "OPENBLAS_NUM_THREADS=1", "python", "-c", f"import {module}")
        end = resource.getrusage(resource.RUSAGE_CHILDREN)
        return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def check_run(environment: Environment, model: Path) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model, options)
    [port] = session.get_inputs()
    x = np.random.default_rng(0).standard_normal(port.shape, np.float32)
    np.save(environment.folder / "x.npy", x)
    environment.run("plait", "run", model, "--input", f"{port.name}=x.npy", "--output", "y.npz")
    expected = session.run(None, {port.name: x})
    with np.load(environment.folder / "y.npz") as actual:
        for output, values in zip(session.get_outputs(), expected, strict=True):
            np.testing.assert_allclose(actual[output.name], values, rtol=1e-4, atol=1e-5)
    print(f"ran {model.name}, and agreed with ONNX Runtime")


def check_emit(environment: Environment, model: Path) -> None:
    (environment.folder / "CMakeLists.txt").write_text(PROJECT)
    environment.run("cmake", "-G", "Ninja", "-B", "build", f"-DMODEL={model}")
    environment.run("cmake", "--build", "build")
    print(f"emitted {model.name} as C, and built it")


def check_imports(environment: Environment) -> None:
    environment.run("python", "-c", IMPORT_EVERY_MODULE)
    # In turns, and the least of each, so that other work on the machine matters little.
    turns = [[environment.seconds_to_import(name) for name in ("plait", "numpy")] for _ in range(9)]
    plait, numpy = np.min(turns, axis=0)
    print(f"import plait: {plait * 1e3:.0f} ms, import numpy: {numpy * 1e3:.0f} ms of CPU time")
    if plait > IMPORT_RATIO_LIMIT * numpy:
        sys.exit(f"expected plait to take at most {IMPORT_RATIO_LIMIT} times as long")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("source", help="for pip: a URL, or the absolute path of a wheel or sdist")
    parser.add_argument(
        "--run", type=Path, default=SAMPLES / "model.onnx", help="an ONNX model of one float input"
    )
    parser.add_argument("--emit", type=Path, default=SAMPLES / "model.tflite", help="any model")
    parser.add_argument("--python", default=sys.executable, help="the environment's interpreter")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        print(f"Installing {arguments.source} in a new virtual environment", flush=True)
        environment = Environment(Path(folder), arguments.python)
        environment.run("pip", "install", arguments.source)
        check_run(environment, arguments.run.resolve())
        check_emit(environment, arguments.emit.resolve())
        check_imports(environment)


if __name__ == "__main__":
    main()
