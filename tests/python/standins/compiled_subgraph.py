"""What a vendor's compiler does for a stand-in: makes an emitted .onnx into something that runs.

The stand-in's model file names the library, and compiled_subgraph.h loads it.
"""

from pathlib import Path
from typing import NamedTuple

import onnx

import plait
from emitted import GCC, execute


class CompiledSubgraph(NamedTuple):
    library: Path
    inputs: dict[str, tuple[int, ...]]  # Names and shapes, in the order that a run takes them.
    outputs: dict[str, tuple[int, ...]]


def compile_subgraph(path):
    """Checks the file, and builds it in a folder beside it."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    folder = path.with_suffix(".compiled")
    plait.emit(model, folder, target="llvm", name="subgraph")
    entry, library = Path(__file__).with_suffix(".c"), folder / "subgraph.so"
    flags = ["-shared", "-fPIC", "-I", folder]
    execute(GCC, *flags, entry, folder / "subgraph.o", "-lm", "-o", library)
    return CompiledSubgraph(library, _shapes(model.graph.input), _shapes(model.graph.output))


def _shapes(ports):
    return {p.name: tuple(d.dim_value for d in p.type.tensor_type.shape.dim) for p in ports}
