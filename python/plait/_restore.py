"""A module from its file: the saved code if that runs here, and otherwise the graph compiled."""

import copyreg
import io
import logging
import os
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from plait import _arguments as check
from plait import _core
from plait._compile import builder, compile_source, source_of
from plait._errors import Error, UnsupportedError, blaming
from plait._free.module import Build, FreeModule
from plait._free.sources import GraphSource, OnnxSource
from plait._importing import opened
from plait._load import open_onnx
from plait._module import Module
from plait._options import Settings
from plait._saved.container import Container
from plait._saved.fetch import copying_bytes, copying_file, mapping_file

if TYPE_CHECKING:
    from plait._onnx.source import OnnxModel

_log = logging.getLogger("plait")


def load_module(
    path: str | os.PathLike[str], *, check_weights: bool = True, mmap: bool = False
) -> Module:
    """Opens what `Module.save` wrote. The file holds machine code, so open only what you trust.

    By default it reads and checks the whole file, and never looks at it again. If the code does
    not suit this machine or this version of Plait, the graph is compiled again, and the logger
    "plait" says why.

    Args:
        path: The file.
        check_weights: Whether to check the weights' checksums too. The rest always is checked.
        mmap: Whether to map the file instead, so that processes share its pages. It may then be
            replaced or removed while the module lives, but not overwritten.
    """
    op = "load_module"
    return _read_file(
        check.path(op, path),
        check.flag(op, "check_weights", check_weights),
        check.flag(op, "mmap", mmap),
    )


def _read_file(path: str, check_weights: bool, is_mapped: bool) -> Module:
    with opened(path) as file, blaming(f"cannot load {path!r}"):
        size = os.fstat(file.fileno()).st_size
        if is_mapped and size:  # Nothing maps an empty file.
            saved = Container(size, mapping_file(file.fileno()))
        else:
            saved = Container(size, copying_file(file.fileno(), with_checksums=check_weights))
    return _read(repr(path), saved, check_weights)


def _unpickle_module(content: bytes) -> Module:
    label = "the pickled module"
    with blaming(f"cannot load {label}"):
        saved = Container(len(content), copying_bytes(content))
    return _read(label, saved, check_weights=True)


def _reduce(module: Module) -> tuple[Callable[[bytes], Module], tuple[bytes]]:
    file = io.BytesIO()
    module._write(file)
    return _unpickle_module, (file.getvalue(),)


# Users' pickles hold this name, so it is one that no move of this file changes.
_unpickle_module.__module__ = "plait"
for _kind in (Module, FreeModule):
    copyreg.pickle(_kind, _reduce)


def _read(label: str, saved: Container, check_weights: bool) -> Module:
    with blaming(f"cannot load {label}"):
        for part in saved.about["parts"]:
            if check_weights or not part.endswith("weights"):
                saved.check(part)
        settings = _settings(saved.about["options"])
        compiled = None
        if "code" in saved:
            try:
                compiled = _restore_code(saved, settings)
            except UnsupportedError as reason:
                _log.warning("Compiling %s again: %s", label, reason)
        if compiled is not None and "free" not in saved.about:
            return Module(compiled, saved.pieces())
        return _from_source(label, saved, settings, compiled)


def _restore_code(saved: Container, settings: Settings) -> _core.Module:
    if saved.about["sources"] != _core.source_digest:
        raise UnsupportedError(f"another build of Plait ({saved.about['plait']}) made its code")
    (code,) = saved.blobs("code")
    return _core.restore_code(
        code.tobytes(), saved.blobs("graph weights"), settings.donate, settings.threads is None
    )


def _settings(options: dict[str, Any]) -> Settings:
    """A later Plait may save options and passes that this one lacks. None changes the results."""
    settings = Settings(**{name: options[name] for name in Settings._fields if name in options})
    known = _core.pass_names()
    return settings._replace(disable=[name for name in settings.disable if name in known])


def _lenient_builder(label: str, settings: Settings) -> Build:
    """Drops whatever option cannot be met here. None of those changes what the module computes."""
    relaxed = settings._replace(schedule=None, no_copies=False)
    relaxed_builder, strict_builder = (cache(partial(builder, x)) for x in (relaxed, settings))

    def build(graph: _core.Graph, bounds: Mapping[str, _core.Bound] | None) -> Module:
        if settings != relaxed:
            try:
                return strict_builder()(graph, bounds)
            except Error as reason:
                _log.warning("Compiling %s without its schedule and no_copies: %s", label, reason)
        return relaxed_builder()(graph, bounds)

    return build


def _onnx_model(saved: Container) -> "OnnxModel":
    return open_onnx(saved.blobs("onnx")[0].tobytes())


def _from_source(
    label: str, saved: Container, settings: Settings, compiled: _core.Module | None
) -> Module:
    if not _core.can_run(settings.cpu):
        settings = settings._replace(cpu="native")
    build, about = _lenient_builder(label, settings), saved.about
    if "graph" not in saved:  # Format 1 holds a model with free dimensions whole.
        return compile_source(source_of(_onnx_model(saved), about["shapes"], {}), settings, build)
    if compiled is None:
        saved.check("graph weights")  # Compiling reads them all anyway.
    (text,) = saved.blobs("graph")
    graph = _core.restore_graph(text.tobytes(), saved.blobs("graph weights"))
    if "free" not in about:
        return build(_core.unpack_weights(graph), None)
    source: GraphSource | OnnxSource = GraphSource(graph)
    if "onnx" in saved:
        source = OnnxSource(_onnx_model(saved), graph, about["shapes"], about["state"])
    program = None if compiled is None else Module(compiled)
    return FreeModule(source, settings, build).restore(saved, program)
