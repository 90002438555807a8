"""PyTorch as the oracle for a saved program. It gives the outputs, and no tensor before them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from plait._comparison import Arrays, Link
from plait._errors import UnsupportedError
from plait._torch.arrays import as_array, as_tensor
from plait._torch.exported import read_program, result_names
from plait._torch.translate import refusing


class PyTorch:
    runtime = "PyTorch"

    def __init__(self, path: str) -> None:
        self._path = path

    def links(self, outputs: Sequence[str]) -> list[Link]:
        return [Link("the program as a whole", (), outputs)]

    def values(self, inputs: Arrays, names: Sequence[str]) -> Arrays:
        program = read_program(self._path)  # A run may change its buffers.
        tensors = {name: as_tensor(np.array(array)) for name, array in inputs.items()}
        leaves = [
            getattr(spec.arg, "value", tensors.get(spec.arg.name))
            for spec in program.graph_signature.input_specs
            if spec.kind == InputKind.USER_INPUT
        ]
        arguments, keywords = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
        with refusing("run it"), torch.no_grad():
            results = pytree.tree_leaves(program.module()(*arguments, **keywords))
        known = {f"{name}.next": tensor for name, tensor in tensors.items()}
        known |= dict(zip(result_names(program), results, strict=True))
        if unknown := [name for name in names if name not in known]:
            raise UnsupportedError(f"PyTorch gives only a program's outputs, and not {unknown}")
        return {name: as_array(torch.as_tensor(known[name])) for name in names}

    def unsettled(self, outputs: Sequence[str]) -> dict[str, float]:
        return {}
