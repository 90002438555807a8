"""Tells whether a weight still has the values that were packed, mostly without reading them.

PyTorch's version counter misses a change through `.data`, which is how adapters are merged. But a
storage stops being copy-on-write at any access that could write. So a parameter's is marked so,
and its digest holds for as long as the mark does. Any other is read on every call.
"""

import ctypes
from collections.abc import Hashable
from contextlib import suppress
from functools import cache
from weakref import WeakKeyDictionary

import numpy as np
import torch

from plait import _ops as ops
from plait import _te as te
from plait._compile import compile
from plait._graph import Graph
from plait._module import Module

_BLOCK = 8192
_marked: WeakKeyDictionary[torch.UntypedStorage, Hashable] = WeakKeyDictionary()
_is_marked = torch._C._is_cow_tensor


@cache
def _hasher() -> Module:
    """Sums the words, each scrambled together with its place. It runs at the speed of memory."""
    words = te.placeholder(("count",), "uint64", name="words")
    places = ops.arange(words.shape[0]).astype("uint64")
    mixed = words + places * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> 32)) * np.uint64(0xD6E8FEB86659FD93)
    return compile(Graph([words], [ops.sum(mixed ^ (mixed >> 29))]), threads=1)


def _digest(storage: torch.UntypedStorage) -> Hashable:
    """What is left after the last whole block is its own digest, as are most biases."""
    address, (blocks, rest) = storage.data_ptr(), divmod(storage.nbytes(), _BLOCK)
    tail = ctypes.string_at(address + blocks * _BLOCK, rest)
    if not blocks:
        return tail
    head = (ctypes.c_char * (blocks * _BLOCK)).from_address(address)
    return int(_hasher()(np.frombuffer(head, np.uint64))), tail


def _may_mark(tensor: torch.Tensor, storage: torch.UntypedStorage) -> bool:
    """PyTorch 2.13 cannot write to a marked storage once it is resized, as a buffer may be."""
    is_worth_it = isinstance(tensor, torch.nn.Parameter) and storage.nbytes() >= _BLOCK
    # One that NumPy has a view of cannot be resized.
    return is_worth_it and storage.resizable() and not storage.is_shared()


def fingerprint(tensor: torch.Tensor) -> Hashable:
    """Two tensors of one shape and strides have the same one only if they have the same values."""
    storage = tensor.untyped_storage()
    digest = _marked.get(storage) if _is_marked(tensor) else None
    if digest is None:
        _marked.pop(storage, None)
        digest = _digest(storage)
        if _may_mark(tensor, storage):
            with suppress(RuntimeError):  # It is mapped from a file.
                torch._lazy_clone(tensor.detach())
                _marked[storage] = digest
    return digest, tensor.storage_offset()
