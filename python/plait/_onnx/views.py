"""Operators that rearrange elements, and those that make constants and shapes."""

import math
from itertools import accumulate

import numpy as np

from plait import ops, te
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._internal import constant_value
from plait._onnx.model import array_of
from plait._onnx.node import Converter, Node, plain
from plait._tensor import Tensor

_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _constant(node: Node) -> Tensor:
    if (tensor := node.attribute("value")) is not None:
        return ops.constant(array_of(tensor))
    for name, dtype in _LITERAL_TYPES.items():
        if (value := node.attribute(name)) is not None:
            return ops.constant(np.array(value, dtype))
    raise UnsupportedError("its value is sparse, text or missing; expected dense numbers")


def _constant_of_shape(node: Node, _shape: Tensor) -> Tensor:
    tensor = node.attribute("value")
    value = ops.constant(np.zeros((), np.float32) if tensor is None else array_of(tensor))
    return ops.broadcast_to(ops.reshape(value, ()), node.ints("input"))


def _range(node: Node, first: Tensor, *_arguments: Tensor) -> Tensor:
    def scalar(name: str) -> float:
        value = node.static(name)
        if value is None or value.size != 1 or not np.isfinite(value).all():
            raise InvalidValueError(f"{name!r} is {value}; expected one finite number")
        number: float = value.item()
        return number

    start, limit, delta = scalar("start"), scalar("limit"), scalar("delta")
    if delta == 0:
        raise InvalidValueError("'delta' is 0; expected a step")
    count = max(math.ceil((limit - start) / delta), 0)
    steps = te.compute((count,), lambda i: i).astype(type(start))
    return ops.add(ops.multiply(steps, delta), start).astype(first.dtype)


def _shape(node: Node, x: Tensor) -> Tensor:
    return ops.constant(
        np.array(x.shape[node.attribute("start") : node.attribute("end")], np.int64)
    )


def _reshape(node: Node, x: Tensor, _shape: Tensor) -> Tensor:
    shape = node.ints("shape")
    if not node.attribute("allowzero"):
        if 0 in shape[x.ndim :]:
            raise InvalidValueError(
                f"'shape' is {shape}, whose 0 copies an axis that {x.shape} lacks"
            )
        shape = [extent or x.shape[axis] for axis, extent in enumerate(shape)]
    return ops.reshape(x, shape)


def _flatten(node: Node, x: Tensor) -> Tensor:
    axis = node.choice("axis", range(-x.ndim, x.ndim + 1))
    return ops.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def _expand(node: Node, x: Tensor, _shape: Tensor) -> Tensor:
    shape = node.ints("shape")
    # Unlike broadcast_to, Expand keeps the tensor's extent where the shape has a 1 or nothing.
    shape = [1] * (x.ndim - len(shape)) + shape
    for axis in range(-x.ndim, 0):
        if shape[axis] == 1:
            shape[axis] = x.shape[axis]
    return ops.broadcast_to(x, shape)


def _tile(node: Node, x: Tensor, _repeats: Tensor) -> Tensor:
    pairs = list(zip(node.ints("repeats", x.ndim), x.shape, strict=True))
    spread = ops.expand_dims(x, list(range(0, 2 * x.ndim, 2)))
    repeated = ops.broadcast_to(spread, [extent for pair in pairs for extent in pair])
    return ops.reshape(repeated, [count * extent for count, extent in pairs])


def _slice(node: Node, x: Tensor, *_arguments: Tensor | None) -> Tensor:
    count = len(node.axes(x.ndim) or node.ints("starts"))
    if count > x.ndim:
        raise InvalidValueError(f"'starts' has {count} values; expected at most {x.ndim}")
    slices = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        node.axes(x.ndim) or range(count),
        node.ints("starts", count),
        node.ints("ends", count),
        node.ints("steps", count, 1),
        strict=True,
    ):
        # Going backwards from before the first element, ONNX starts at it; Python takes nothing.
        slices[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(slices)]


def _split(node: Node, x: Tensor, _sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = node.axis(x.ndim), node.choice("num_outputs", [node.output_count])
    extent = x.shape[axis]
    if not (sizes := node.ints("split")):
        # From opset 18, the last part may be smaller.
        part = -(-extent // count)
        sizes = [part] * (count - 1) + [part if node.opset < 18 else extent - part * (count - 1)]
    if len(sizes) != count or sum(sizes) != extent or min(sizes) < 0:
        raise InvalidValueError(f"the parts are {sizes}; expected {count} that add up to {extent}")
    return ops.split(x, list(accumulate(sizes[:-1])), axis)


def _pad(
    node: Node, x: Tensor, _pads: Tensor | None = None, value: Tensor | None = None, *_axes: Tensor
) -> Tensor:
    mode = node.choice("mode", ["constant", "edge", "reflect", "wrap"])
    axes = node.axes(x.ndim) or range(x.ndim)
    pads = node.ints("pads", 2 * len(axes))
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = (max(before, 0), max(after, 0))
        # A negative width crops.
        kept[axis] = slice(max(-before, 0), min(after, 0) or None)
    if any(width < 0 for width in pads):
        x = x[tuple(kept)]
    fill = node.attribute("value", 0) if value is None else ops.reshape(value, ())
    return ops.pad(x, widths, fill, mode)


def _gather(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    # Indices that come from shape arithmetic are checked now, and a single one is a view.
    known = constant_value(indices)
    return ops.take(x, indices if known is None else known, node.axis(x.ndim))


def _scatter_nd(_node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    depth = indices.shape[-1] if indices.ndim else 0
    if not 1 <= depth <= x.ndim or updates.shape != indices.shape[:-1] + x.shape[depth:]:
        raise InvalidValueError(
            f"received indices {indices.shape} and updates {updates.shape}; "
            f"expected the coordinates and the values of slices of {x.shape}"
        )
    # Looking each coordinate up in a table wraps it and checks it against its own axis.
    rows = sum(
        ops.take(np.arange(extent) * math.prod(x.shape[axis + 1 : depth]), indices[..., axis], 0)
        for axis, extent in enumerate(x.shape[:depth])
    )
    count, width = math.prod(indices.shape[:-1]), math.prod(x.shape[depth:])
    scattered = ops.scatter(
        ops.reshape(x, (math.prod(x.shape[:depth]), width)),
        ops.broadcast_to(ops.reshape(rows, (count, 1)), (count, width)),
        ops.reshape(updates, (count, width)),
    )
    return ops.reshape(scattered, x.shape)


def _depth_to_space(node: Node, x: Tensor) -> Tensor:
    require_rank(x, 4)
    block, (batch, _, height, width) = node.attribute("blocksize"), x.shape
    if node.choice("mode", ["DCR", "CRD"]) == "DCR":
        channels, order = (block, block, -1), (0, 3, 4, 1, 5, 2)
    else:
        channels, order = (-1, block, block), (0, 1, 4, 2, 5, 3)
    blocks = ops.transpose(ops.reshape(x, (batch, *channels, height, width)), order)
    return ops.reshape(blocks, (batch, -1, height * block, width * block))


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda node, *inputs: ops.concatenate(inputs, node.attribute("axis")),
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": _depth_to_space,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "Pad": _pad,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterElements": lambda node, x, indices, updates: ops.scatter(
        x, indices, updates, node.axis(x.ndim)
    ),
    "ScatterND": _scatter_nd,
    "Shape": _shape,
    "Size": plain(lambda x: ops.constant(np.array(x.size, np.int64))),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": lambda node, x, *_: ops.squeeze(x, node.axes(x.ndim) or None),
    "Tile": _tile,
    "Transpose": lambda node, x: ops.transpose(x, node.attribute("perm")),
    "Unsqueeze": lambda node, x, *_: ops.expand_dims(x, node.ints("axes")),
}
