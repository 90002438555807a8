"""Writing a model as files for another program."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy.typing as npt

from plait import _arguments as check
from plait import _core
from plait._accelerator.load import AcceleratorLike
from plait._errors import InvalidValueError
from plait._graph import Graph
from plait._load import Source
from plait._options import (
    as_graph,
    checked_bounds,
    checked_seed,
    make_options,
    set_device_dtype,
    set_memory,
    set_sizes,
    within,
)
from plait._state import checked_state


def _write_onnx(subgraph: _core.subgraph.Subgraph) -> bytes:
    # Only those who need onnx wait for its import.
    from plait._onnx.writer import write_onnx

    return write_onnx(subgraph)


def emit(
    model: Graph | Source,
    directory: str | os.PathLike[str],
    *,
    target: str = "c",
    name: str = "net",
    cpu: str = "generic",
    threads: int | None = 1,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    bounds: Mapping[str, int] | None = None,
    seed: int = 0,
    state: Mapping[str, str] | None = None,
    integer_io: bool = False,
    disable: str | Iterable[str] = (),
    donate: str | Iterable[str] = (),
    no_copies: bool = False,
    accelerator: AcceleratorLike | None = None,
    schedule: str | None = None,
    io_in_arena: bool = False,
    ram_limit: int | None = None,
    input_by_rows: bool = False,
    self_test: bool = False,
    weights_file: bool = False,
    generator: str | None = None,
    device_dtype: npt.DTypeLike | None = None,
) -> list[Path]:
    """Writes a model as files that build with nothing else from Plait, and returns their paths.

    The other arguments are those of `plait.compile`, but the defaults give portable code for one
    thread. If this raises an error, `directory` is as it was. A failed write is an `OSError`.

    Args:
        model: A `Graph`, or anything that `plait.load` takes.
        directory: Where to write. It is created if need be.
        target: "c" for `name`.h and `name`.c, or "llvm" for `name`.h and `name`.o. "vulkan",
            "nnapi", "hailo" and "sophon" write a stub that calls that runtime, with a CMake file
            and a README.
        name: A C identifier that starts the names in the header, such as `net_run`.
        bounds: The most that each free dimension can be. Every one needs a bound, unless the
            model itself gives it one.
        io_in_arena: Keeps the inputs and outputs in the arena, at offsets that the header gives.
            A run then overwrites the inputs.
        ram_limit: The most bytes that the arena may have. The fastest plan that fits is taken. If
            none does, the error gives the smallest size that would.
        input_by_rows: A run asks a callback in its context for the image's rows, in order, and
            never holds them all.
        self_test: Also writes `name`_self_test.c, whose function runs stored inputs and compares
            the outputs.
        weights_file: Writes the CPU's weights to `name`.weights, to be mapped at run time.
        generator: For a stub: "c", the default, or "llvm" to have the CPU's share as objects.
        device_dtype: What the device's buffers hold: "uint8", the default, or "float32" for Hailo,
            and "float32", the default, or "int8" for Sophon.
    """
    op = "emit"
    if not isinstance(directory, str | os.PathLike):
        check.refuse_type(op, "directory", directory, "a path")
    try:
        path = os.fsencode(directory)
    except UnicodeEncodeError:
        path = b""
    if not path or b"\0" in path:
        raise InvalidValueError(f"{op}: received the directory {directory!r}, expected a path")
    name = check.text(op, "name", name)
    options = make_options(
        op, target, cpu, threads, disable, donate, no_copies, accelerator, schedule, generator
    )
    set_device_dtype(op, options, device_dtype)
    options.weights_file = check.flag(op, "weights_file", weights_file)
    options.self_test = check.flag(op, "self_test", self_test)
    options.write_onnx = _write_onnx
    bounds, seed = checked_bounds(op, bounds), checked_seed(op, seed)
    set_memory(op, options, io_in_arena, ram_limit, input_by_rows)
    graph = as_graph(op, model, shapes, checked_state(op, state), integer_io)
    set_sizes(options, within(graph._bounds, bounds), seed)
    return _core.emit(graph._node, options, path, name)
