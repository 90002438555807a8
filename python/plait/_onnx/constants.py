"""Operators that make constants, shapes and patterns."""

import numpy as np
import onnx

from plait import _ops as ops
from plait._dtypes import is_float
from plait._errors import InvalidValueError, UnsupportedError
from plait._importing import require_rank
from plait._internal import constant_value
from plait._onnx.model import NO_TEXT, array_of, dtype_of
from plait._onnx.node import Converter, Node, normalize_axis, plain
from plait._ops import library
from plait._subscripts import subscripts
from plait._tensor import Tensor

_LITERAL_TYPES = {
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _densify(sparse: onnx.SparseTensorProto) -> Tensor:
    values, indices = ops.constant(array_of(sparse.values)), array_of(sparse.indices)
    zeros = ops.broadcast_to(np.zeros((), values.dtype), list(sparse.dims))
    if indices.ndim == 2:
        return library.scatter_at(zeros, subscripts(list(indices.T)), values, None)
    return ops.scatter(zeros.reshape(-1), indices, values).reshape(zeros.shape)


def _constant(node: Node) -> Tensor:
    if (tensor := node.attribute("value")) is not None:
        return ops.constant(array_of(tensor))
    if (sparse := node.attribute("sparse_value")) is not None:
        return _densify(sparse)
    for name, dtype in _LITERAL_TYPES.items():
        if (value := node.attribute(name)) is not None:
            return ops.constant(np.array(value, dtype))
    raise UnsupportedError(f"its value is text or missing; {NO_TEXT}")


def _constant_of_shape(node: Node, _shape: Tensor) -> Tensor:
    tensor = node.attribute("value")
    value = ops.constant(np.zeros((), np.float32) if tensor is None else array_of(tensor))
    return ops.broadcast_to(ops.reshape(value, ()), node.lengths("input"))


def _number(node: Node, name: str) -> float:
    value = node.static(name)
    if value is None or value.size != 1 or not np.isfinite(value).all():
        raise InvalidValueError(f"{name!r} is {value}; expected one finite number")
    number: float = value.item()
    return number


def _range(node: Node, *arguments: Tensor) -> Tensor:
    node.ignore("stash_type")  # Every float is computed in float64.
    dtype = arguments[0].dtype
    if any(x.size != 1 for x in arguments) or all(constant_value(x) is not None for x in arguments):
        start, limit, delta = (_number(node, name) for name in ("start", "limit", "delta"))
        return ops.arange(start, limit, delta, dtype)
    begin, end, stride = (library.known_values(x.reshape(()))[0] for x in arguments)
    if begin is not None and end is not None and isinstance(stride, int):
        return ops.arange(begin, end, stride, dtype)
    wide = "float64" if is_float(dtype) else "int64"
    first, stop, step = (x.reshape(()).astype(wide) for x in arguments)
    steps = ops.ceil((stop - first) / step) if is_float(dtype) else -((first - stop) // step)
    # A step of 0 gives a negative length, which a run refuses.
    count = ops.where(step == 0, -1, ops.maximum(steps, 0).astype("int64"))
    size = library.computed_size(node.name, count, None)
    return (ops.arange(size, dtype=wide) * step + first).astype(dtype)


def _shape(node: Node, x: Tensor) -> Tensor:
    lengths = x.shape[node.attribute("start") : node.attribute("end")]
    return library.from_lengths(lengths, [len(lengths)], "int64")


def _eye_like(node: Node, x: Tensor) -> Tensor:
    require_rank(x, 2)
    offset, element_type = node.attribute("k"), node.attribute("dtype")
    dtype = x.dtype if element_type is None else dtype_of(element_type, "its result")
    return library.eye(x.shape[0], x.shape[1], offset, dtype.name)


def _trilu(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    if x.ndim < 2:
        raise InvalidValueError(f"received shape {x.shape}, expected one or more matrices")
    offset = ops.constant(0) if k is None else ops.reshape(k, ())
    # A known offset bounds the loops, where another is compared with each position.
    known = constant_value(offset)
    triangle = library.triu if node.attribute("upper") else library.tril
    return triangle(x, offset if known is None else int(known))


def _one_hot(node: Node, indices: Tensor, _depth: Tensor, values: Tensor) -> Tensor:
    depth = int(_number(node, "depth"))
    if depth < 1 or values.shape != (2,):
        raise InvalidValueError(
            f"received depth {depth} and values of shape {values.shape}, "
            "expected a positive depth and two values"
        )
    axis = normalize_axis(node.attribute("axis"), indices.ndim + 1)
    hot = indices.astype(np.int64)
    if node.opset >= 11 and indices.dtype.kind != "u":
        hot = ops.where(hot < 0, hot + depth, hot)
    return ops.where(library.one_hot(hot, depth, axis), values[1], values[0])


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "EyeLike": _eye_like,
    "OneHot": _one_hot,
    "Range": _range,
    "Shape": _shape,
    "Size": plain(lambda x: library.from_lengths([x.size], [], "int64")),
    "Trilu": _trilu,
}
