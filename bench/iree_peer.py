"""IREE as a peer: compiles an ONNX file for the host's CPU, and runs it."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from peer_files import PeerError, with_constant_weights
from plait._comparison import Arrays

_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    # Some kernels pass the default limit. Its workers have a stack of twice this.
    "--iree-llvmcpu-stack-allocation-limit=65536",
    # Its convolutions are faster with the channels last.
    "--iree-preprocessing-pass-pipeline="
    "builtin.module(util.func(iree-preprocessing-convert-conv-to-channels-last))",
]
# The importer lacks older forms of some operators.
_LEAST_OPSET = 17
_LONGEST_SECONDS = 900


def _run_tool(name: str, *arguments: str | Path) -> None:
    """In a process of its own, so that a crash ends only that."""
    command = [Path(sys.executable).with_name(name), *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_LONGEST_SECONDS)
    except subprocess.TimeoutExpired:
        raise PeerError(f"{name} took over {_LONGEST_SECONDS} s") from None
    if done.returncode:
        lines = done.stderr.splitlines()
        errors = [line for line in lines if "error" in line.lower()] or lines
        reason = errors[0].split("error: ")[-1] if errors else f"status {done.returncode}"
        raise PeerError(f"{name}: {reason}")


@lru_cache(maxsize=1)
def _compiled(path: Path) -> bytes | PeerError:
    """One program, or one failure, serves every count of threads."""
    model = onnx.load_from_string(with_constant_weights(path))
    opset = max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    upgrade = [f"--opset-version={_LEAST_OPSET}"] if opset < _LEAST_OPSET else []
    model.graph.name = "main"
    with tempfile.TemporaryDirectory() as folder:
        source, imported, program = (Path(folder, f"model.{x}") for x in ("onnx", "mlir", "vmfb"))
        onnx.save(model, source)
        try:
            _run_tool("iree-import-onnx", source, *upgrade, "-o", imported)
            _run_tool("iree-compile", imported, *_FLAGS, "-o", program)
        except PeerError as error:
            return error
        return program.read_bytes()


def iree(path: Path, inputs: Arrays, threads: int) -> Callable[[], list[NDArray[Any]]]:
    from iree import runtime

    program = _compiled(path)
    if isinstance(program, PeerError):
        raise program
    # A driver reads the flag when it is made. One thread is faster without the task system.
    runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
    driver = runtime._binding.create_hal_driver("local-task" if threads > 1 else "local-sync")
    device = driver.create_default_device(allocators=["caching"])
    config = runtime.Config(device=device)
    # The inputs are in the model's order.
    arguments = [runtime.asdevicearray(device, array) for array in inputs.values()]

    def run() -> list[NDArray[Any]]:
        results = main(*arguments)
        return [x.to_host() for x in (results if isinstance(results, tuple | list) else [results])]

    try:
        module = runtime.VmModule.copy_buffer(config.vm_instance, program)
        main = runtime.load_vm_module(module, config).main
        run()
    except (RuntimeError, ValueError) as error:
        raise PeerError(str(error).splitlines()[0]) from None
    return run
