"""Compiling a model to run in this process."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from plait import _arguments as check
from plait import _core, _vulkan
from plait._accelerator.load import AcceleratorLike
from plait._dim import is_fixed
from plait._errors import UnsupportedError
from plait._free.module import Build, FreeModule
from plait._free.sources import GraphSource, OnnxSource
from plait._graph import Graph
from plait._importing import Shapes, blaming_file
from plait._load import Source, graph_with_state, open_model, use_integer_io, with_state_shapes
from plait._module import Module
from plait._options import (
    Recipe,
    Settings,
    as_graph,
    checked_bounds,
    checked_seed,
    make_options,
    portable,
    set_sizes,
    within,
)
from plait._state import checked_state

if TYPE_CHECKING:
    from plait._onnx.source import OnnxModel
    from plait._tflite.source import TFLiteModel


def passes() -> tuple[str, ...]:
    """The optimizing passes that `compile` can `disable`, in order. They vary between versions."""
    return tuple(_core.pass_names())


def compile(
    model: Graph | Source,
    target: str = "llvm",
    *,
    cpu: str = "native",
    threads: int | None = None,
    shapes: Mapping[str, Sequence[int | str]] | None = None,
    bounds: Mapping[str, int] | None = None,
    seed: int | None = None,
    state: Mapping[str, str] | None = None,
    integer_io: bool = False,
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
            A number fixes one, and a string names it.
        bounds: The most that a free dimension may be, by its name. One with no bound gets a
            generous one at the first call, and the model is compiled again if a call passes that.
        seed: Fixes the sequence of the random operators, which is otherwise new each time.
        state: Pairs of an input and an output, by name, to turn into hidden state. It starts
            as zeros, and empty along an axis that grows. `*` stands for the same text in both.
            `Module.stream` carries the state on.
        integer_io: Whether a quantized model takes and gives its integers, without the
            conversions from and to float at its ends.
        disable: Passes to leave out, from `plait.passes()`.
        donate: The inputs that a run may overwrite, by name. A call refuses an array for one that
            is read-only, would have to be copied, or overlaps another input.
        no_copies: Whether a copy that remains raises `plait.CopyError`.
        accelerator: Whose functions to call: "cmsis-nn", "gemmini", the path of a description, or
            a `plait.accelerator.Accelerator`.
        schedule: Steps to take the place of the automatic ones, in the form of `Module.schedule`.
    """
    passes_off, donated = check.one_or_many(disable), check.one_or_many(donate)
    settings = Settings(
        *(target, cpu, threads, passes_off, donated, no_copies, accelerator, schedule),
        checked_bounds("compile", bounds),
        secrets.randbits(64) if seed is None else checked_seed("compile", seed),
    )
    build, patterns = builder(settings), checked_state("compile", state)
    if isinstance(model, Graph):
        source: Graph | OnnxSource = as_graph("compile", model, shapes, patterns, integer_io)
    else:
        integer_io = check.flag("compile", "integer_io", integer_io)
        source = _imported(model, shapes, patterns, integer_io)
        _core.release_freed_memory()  # The model, which held the weights once more.
    if isinstance(source, Graph) and source._bounds:
        settings = settings._replace(bounds=within(source._bounds, settings.bounds))
        build = builder(settings)
    module = compile_source(source, portable(settings), build)
    del source
    _core.release_freed_memory()  # The graph's own copy of the weights is gone by now.
    return module


def _imported(
    source: object, shapes: Shapes | None, patterns: Mapping[str, str], integer_io: bool
) -> Graph | OnnxSource:
    model = open_model(source)
    with blaming_file(source):
        if integer_io:
            use_integer_io(model, None, patterns)
        return source_of(model, shapes, patterns)


def source_of(
    model: OnnxModel | TFLiteModel, shapes: Shapes | None, patterns: Mapping[str, str]
) -> Graph | OnnxSource:
    """An ONNX model with free dimensions is kept, in case some cannot stay free."""
    if onnx := model.as_plain_onnx():
        given = with_state_shapes(onnx, shapes, patterns)
        if any(
            not is_fixed(*given[port.name]) if port.name in given else port.is_free
            for port in onnx.inputs()
        ):
            return OnnxSource.taking(onnx, given, patterns)
    return graph_with_state(model, shapes, patterns)


def compile_source(source: Graph | OnnxSource, settings: Settings, build: Build) -> Module:
    if isinstance(source, OnnxSource):
        return FreeModule(source, settings, build).prepared()
    graph = source._node
    if all(name in settings.bounds or not is_open for name, _, is_open in _core.sizes_in(graph)):
        return build(graph, None)
    return FreeModule(GraphSource(graph), settings, build).prepared()


def builder(settings: Settings) -> Build:
    """Checks the settings, and returns what compiles graphs with them, on one set of weights."""
    op = "compile"
    generator = "llvm" if settings.target == "vulkan" else None
    options = make_options(op, *settings[:8], generator=generator)
    if options.runtime == "vulkan":
        options.include_dirs = [os.fspath(folder) for folder in _vulkan.prepare()]
    elif options.runtime:
        raise UnsupportedError(
            f"{op}: received the target {settings.target!r}, expected 'llvm', 'c' or 'vulkan'; "
            "plait.emit writes its stub, to build for the device"
        )
    kept = portable(settings)

    def build(graph: _core.Graph, chosen: Mapping[str, _core.Bound] | None) -> Module:
        set_sizes(options, settings.bounds, settings.seed)
        if chosen is not None:
            options.bounds = dict(chosen)
        compiled = _core.Module(graph, options)
        return Module(compiled, Recipe(compiled.sharing_weights(graph), kept))

    return build
