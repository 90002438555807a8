"""The operators that take or replace parts of a tensor."""

from itertools import accumulate
from types import EllipsisType

from plait import _ops as ops
from plait._errors import InvalidValueError, UnsupportedError
from plait._subscripts import every_position, gather
from plait._tensor import Tensor
from plait._tflite.node import Converter, Node, Value, require_type, scales_of


def _axis(axis: int, x: Tensor) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise InvalidValueError(f"it has axis {axis}; expected one of shape {x.shape}")
    return axis % x.ndim


def _slice(_node: Node, x: Value, begin: Value, size: Value) -> Tensor:
    shape = x.tensor.shape
    starts, sizes = begin.ints(len(shape)), size.ints(len(shape))
    kept = []
    for start, count, extent in zip(starts, sizes, shape, strict=True):
        stop = extent if count == -1 else start + count
        if not 0 <= start <= stop <= extent:
            raise InvalidValueError(f"it takes {sizes} from {starts}; expected a part of {shape}")
        kept.append(slice(start, stop))
    return x.tensor[tuple(kept)]


def _strided_slice(node: Node, x: Value, begin: Value, end: Value, strides: Value) -> Tensor:
    count = begin.tensor.size

    def subscript(bit: int, start: int, stop: int, step: int) -> int | slice | EllipsisType | None:
        def has(mask: str) -> bool:
            return bool(node.option(f"{mask}Mask") >> bit & 1)

        if has("Ellipsis"):
            return ...
        if has("NewAxis"):
            return None
        if has("ShrinkAxis"):
            return -(step < 0) if has("Begin") else start
        if node.option("Offset"):
            if start < 0 or has("Begin"):
                raise UnsupportedError("its end is an offset; expected a begin that is 0 or more")
            stop += start
        return slice(None if has("Begin") else start, None if has("End") else stop, step)

    bounds = begin.ints(), end.ints(count), strides.ints(count)
    return x.tensor[tuple(map(subscript, range(count), *bounds))]


def _split(node: Node, axis: Value, x: Value) -> list[Tensor]:
    return ops.split(x.tensor, len(node.outputs), axis.ints(1)[0])


def _split_by_sizes(_node: Node, x: Value, sizes: Value, axis: Value) -> list[Tensor]:
    along, given = _axis(axis.ints(1)[0], x.tensor), sizes.ints()
    extent = x.tensor.shape[along]
    parts = [extent - 1 - sum(given) if size == -1 else size for size in given]
    if given.count(-1) > 1 or min(parts, default=-1) < 0 or sum(parts) != extent:
        raise InvalidValueError(f"it has sizes {given}; expected ones that add up to {extent}")
    return ops.split(x.tensor, list(accumulate(parts[:-1])), along)


def _unpack(node: Node, x: Value) -> list[Tensor]:
    axis, count = _axis(node.option("Axis"), x.tensor), len(node.outputs)
    if x.tensor.shape[axis] != count:
        raise InvalidValueError(f"it has {count} outputs; expected {x.tensor.shape[axis]}")
    return [x.tensor[(slice(None),) * axis + (position,)] for position in range(count)]


def _positions(indices: Value) -> Tensor:
    """In TFLite a negative index is out of range, and does not count from the end."""
    require_type(indices.declared, "int16", "int32", "int64")
    wide = indices.tensor.astype("int64")
    return ops.where(ops.less(wide, 0), 2**62, wide)


def _gather(node: Node, x: Value, indices: Value) -> Tensor:
    source, positions = x.tensor, _positions(indices)
    axis, batch = _axis(node.option("Axis"), source), node.option("BatchDims")
    batch += positions.ndim * (batch < 0)
    if (
        not 0 <= batch <= min(axis, positions.ndim)
        or source.shape[:batch] != positions.shape[:batch]
    ):
        raise InvalidValueError(
            f"it has {batch} batch axes; expected ones before axis {axis} that the shapes "
            f"{source.shape} and {positions.shape} share"
        )
    own = positions.ndim - batch
    leading = every_position(source.shape[:axis] + (1,) * own)[:axis]
    return gather(source, [*leading, ops.expand_dims(positions, range(batch, axis))])


def _gather_nd(_node: Node, x: Value, indices: Value) -> Tensor:
    source, positions = x.tensor, _positions(indices)
    if positions.ndim == 0 or not 1 <= positions.shape[-1] <= source.ndim:
        raise InvalidValueError(
            f"it has indices of shape {positions.shape}; "
            f"expected a last extent of 1 to {source.ndim}"
        )
    return gather(source, [positions[..., axis] for axis in range(positions.shape[-1])])


def _embedding_lookup(node: Node, indices: Value, table: Value) -> Tensor:
    positions = _positions(indices)
    rows = gather(table.tensor, [positions])
    if (table.declared.type, node.output.type) != ("int8", "float32"):
        return rows
    scales = scales_of(table.declared)
    factors = gather(ops.constant(scales), [positions]) if scales.size > 1 else ops.constant(scales)
    return rows.astype("float32") * ops.expand_dims(factors, range(factors.ndim, rows.ndim))


def _update_slice(_node: Node, x: Value, update: Value, starts: Value) -> Tensor:
    """TFLite moves a start to where the update fits."""
    shape, part = x.tensor.shape, update.tensor.shape
    if len(part) != len(shape) or starts.tensor.shape != (len(shape),):
        raise InvalidValueError(
            f"it has an update of shape {part} and starts of shape {starts.tensor.shape}; "
            f"expected the rank of {shape}"
        )
    begin: list[int | Tensor] = [
        ops.clip(starts.tensor[axis], 0, extent - taken) if extent > taken else 0
        for axis, (extent, taken) in enumerate(zip(shape, part, strict=True))
    ]
    return ops.strided_set(x.tensor, update.tensor, begin)


CONVERTERS: dict[str, Converter] = {
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "EMBEDDING_LOOKUP": _embedding_lookup,
    "GATHER": _gather,
    "GATHER_ND": _gather_nd,
    "SLICE": _slice,
    "SPLIT": _split,
    "SPLIT_V": _split_by_sizes,
    "STRIDED_SLICE": _strided_slice,
    "UNPACK": _unpack,
}
