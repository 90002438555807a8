"""Sparse constants: a tree with a level for each axis, and for each axis of a block."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plait._errors import InvalidValueError

# What a FlatBuffer could hold if it were dense.
_MAX_BYTES = 2**31


@dataclass(frozen=True)
class Level:
    """Every node has `size` children, or else node n has `indices[segments[n]:segments[n + 1]]`."""

    size: int
    segments: NDArray[np.int64] | None = None
    indices: NDArray[np.int64] | None = None

    def children(self, parents: int, extent: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """How many each parent has, and the position of each along the level's axis."""
        if self.segments is None or self.indices is None:
            if self.size != extent:
                raise InvalidValueError(f"it has a level of size {self.size}; expected {extent}")
            return np.full(parents, extent), np.tile(np.arange(extent), parents)
        counts = np.diff(self.segments)
        if (
            self.segments.size != parents + 1
            or (self.segments[0], self.segments[-1]) != (0, self.indices.size)
            or np.any((counts < 0) | (counts > extent))
            or np.any((self.indices < 0) | (self.indices >= extent))
        ):
            raise InvalidValueError(
                f"it has {self.segments.size} segment bounds and {self.indices.size} indices; "
                f"expected {parents + 1} that rise from 0 to the number of indices, each below "
                f"{extent}"
            )
        return counts, self.indices


@dataclass(frozen=True)
class Sparsity:
    order: tuple[int, ...]  # The axis of each level. Those of blocks follow the tensor's own.
    blocked_axes: tuple[int, ...]
    levels: list[Level]

    def densify(self, values: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        if math.prod(shape) * values.itemsize > _MAX_BYTES:
            raise InvalidValueError(f"it has shape {shape}; expected at most {_MAX_BYTES} bytes")
        extents, strides = self._axes(shape)
        offsets = np.zeros(1, np.int64)
        for axis, level in zip(self.order, self.levels, strict=True):
            counts, positions = level.children(offsets.size, extents[axis])
            offsets = offsets.repeat(counts) + positions * strides[axis]
        if values.size < offsets.size:
            raise InvalidValueError(f"it has {values.size} values; expected {offsets.size}")
        dense = np.zeros(math.prod(shape), values.dtype)
        dense[offsets] = values[: offsets.size]
        return dense.reshape(shape)

    def _axes(self, shape: tuple[int, ...]) -> tuple[list[int], list[int]]:
        """The extent of each axis and block axis, and its stride in the dense tensor."""
        count = len(shape) + len(self.blocked_axes)
        if sorted(self.order) != list(range(count)) or len(self.levels) != count:
            raise InvalidValueError(
                f"it has {len(self.levels)} levels in the order {self.order}; expected {count}"
            )
        extents, strides = list(shape), [math.prod(shape[d + 1 :]) for d in range(len(shape))]
        for axis in self.blocked_axes:
            block = self.levels[self.order.index(len(extents))].size
            if not 0 <= axis < len(shape) or block < 1 or extents[axis] % block:
                raise InvalidValueError(
                    f"it has blocks of {block} along axis {axis}; expected ones that divide {shape}"
                )
            extents.append(block)
            strides.append(strides[axis])
            extents[axis] //= block
            strides[axis] *= block
        return extents, strides
