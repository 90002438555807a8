"""Plait compiles tensor expressions and neural networks to machine code.

>>> import numpy as np
>>> import plait
>>> from plait import ops, te
>>> x = te.placeholder((3,), "float32", name="x")
>>> module = plait.compile(plait.Graph(inputs=[x], outputs=[ops.relu(x) * 2]))
>>> module(np.array([-1, 0, 4], np.float32))
array([0., 0., 8.], dtype=float32)
"""

import typing as _typing
from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from plait import _core, accelerator, ops, te
from plait._compile import compile, passes
from plait._emit import emit
from plait._errors import CopyError, Error
from plait._graph import Graph
from plait._incremental import incremental
from plait._load import load
from plait._module import Module
from plait._preprocess import preprocess
from plait._restore import _unpickle_module as _unpickle_module
from plait._restore import load_module
from plait._tensor import Tensor

__version__ = _core.version
__all__ = [
    "CopyError",
    "Error",
    "Graph",
    "Module",
    "Tensor",
    "accelerator",
    "compile",
    "emit",
    "incremental",
    "load",
    "load_module",
    "ops",
    "passes",
    "preprocess",
    "te",
]


if _typing.TYPE_CHECKING:
    from plait import onnx_backend as onnx_backend
else:

    def __getattr__(name: str) -> _ModuleType:
        # It imports onnx, which is slow.
        if name == "onnx_backend":
            return _import_module("plait.onnx_backend")
        raise AttributeError(f"module 'plait' has no attribute {name!r}")
