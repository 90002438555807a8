"""Compiling a model to run in this process."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from plait import _arguments as check
from plait import _core, _vulkan
from plait._accelerator.load import AcceleratorLike
from plait._errors import UnsupportedError
from plait._graph import Graph
from plait._load import is_tflite
from plait._module import Module
from plait._options import Recipe, Settings, as_graph, make_options, portable
from plait._specializing import compile_onnx
from plait._state import checked_state, hiding_state

if TYPE_CHECKING:
    import onnx


def passes() -> tuple[str, ...]:
    """The optimizing passes that `compile` can `disable`, in order. They vary between versions."""
    return tuple(_core.pass_names())


def compile(
    model: Graph | str | os.PathLike[str] | onnx.ModelProto,
    target: str = "llvm",
    *,
    cpu: str = "native",
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    state: Mapping[str, str] | None = None,
    disable: str | Iterable[str] = (),
    donate: str | Iterable[str] = (),
    no_copies: bool = False,
    accelerator: AcceleratorLike | None = None,
    schedule: str | None = None,
) -> Module:
    """Compiles a `Graph`, or anything that `plait.load` takes, to run in this process.

    Args:
        model: What to compile.
        target: "llvm", or "c" to build the C that `emit` writes, with `$CC` or `cc`. "vulkan"
            builds and loads the stub, whose CPU segments have one thread.
        cpu: "native", "generic", or one of LLVM's names, such as "x86-64-v3".
        threads: How many share the work of a call; by default, one for each available CPU. The
            results do not depend on it.
        shapes: The shapes of a model file's inputs, by name, where it leaves dimensions free.
            An ONNX model that still has some is compiled at the first call with each shape.
        state: Pairs of an input and an output, by name, to turn into hidden state that starts as
            zeros. `*` stands for the same text in both. `Module.stream` carries the state on.
        disable: Passes to leave out, from `plait.passes()`.
        donate: The inputs that a run may overwrite, by name. A call refuses an array for one that
            is read-only, would have to be copied, or overlaps another input.
        no_copies: Whether a copy that remains raises `plait.CopyError`.
        accelerator: Whose functions to call: "cmsis-nn", "gemmini", the path of a description, or
            a `plait.accelerator.Accelerator`.
        schedule: Steps to take the place of the automatic ones, in the form of `Module.schedule`.
    """
    passes_off, donated = check.one_or_many(disable), check.one_or_many(donate)
    settings = Settings(target, cpu, threads, passes_off, donated, no_copies, accelerator, schedule)
    build = builder(settings)
    patterns = checked_state("compile", state)
    if patterns or isinstance(model, Graph) or is_tflite(model):
        module = build(hiding_state(as_graph("compile", model, shapes), patterns)._node)
    else:
        module = compile_onnx(model, shapes, portable(settings), build)
    _core.release_freed_memory()  # The model's own copy of the weights is gone by now.
    return module


def builder(settings: Settings) -> Callable[[_core.Graph], Module]:
    """Checks the settings, and returns what compiles graphs with them, on one set of weights."""
    op = "compile"
    options = make_options(op, *settings, generator="llvm" if settings.target == "vulkan" else None)
    if options.runtime == "vulkan":
        options.include_dirs = [os.fspath(folder) for folder in _vulkan.prepare()]
    elif options.runtime:
        raise UnsupportedError(
            f"{op}: received the target {settings.target!r}, expected 'llvm', 'c' or 'vulkan'; "
            "plait.emit writes its stub, to build for the device"
        )
    kept = portable(settings)

    def build(graph: _core.Graph) -> Module:
        compiled = _core.Module(graph, options)
        return Module(compiled, Recipe(compiled.sharing_weights(graph), None, kept))

    return build
