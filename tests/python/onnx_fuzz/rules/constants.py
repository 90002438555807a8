"""Operators that make constants, shapes and patterns."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from onnx_fuzz.graph import DTYPES
from onnx_fuzz.rules.registry import rule

_FLOATS = [None, TensorProto.FLOAT, TensorProto.DOUBLE]


@rule("Constant")
def _constant(g, op):
    if g.opset >= 12 and g.chance(0.4):
        literals = {"int": 3, "ints": [2, -1], "float": 0.3, "floats": [1.5, -0.0]}
        kind = g.choice(list(literals))
        return g.add(op, **{f"value_{kind}": literals[kind]})
    array = g.array(g.shape(g.randint(0, 3)), g.dtype(DTYPES))
    return g.add(op, value=numpy_helper.from_array(array))


@rule("ConstantOfShape", 2)
def _constant_of_shape(g, op):
    value = numpy_helper.from_array(g.array((1,), g.dtype(DTYPES)))
    return g.add(op, g.add("Shape", g.pick("Shape")), value=g.maybe(value, 0.8))


@rule("Shape Size")
def _shape(g, op):
    return g.add(op, g.pick(op), start=g.maybe(g.randint(-6, 3)), end=g.maybe(g.randint(-3, 6)))


@rule("EyeLike")
def _eye_like(g, op):
    dtype = g.maybe(helper.np_dtype_to_tensor_dtype(g.dtype(DTYPES)))
    return g.add(op, g.pick(op, [2]), k=g.maybe(g.randint(-3, 3)), dtype=dtype)


@rule("Range", 2)
def _range(g, op):
    dtype = g.dtype(g.dtypes(op))
    # ONNX Runtime adds up the steps, so they are such that no sum rounds.
    unit = 0.25 if dtype.kind == "f" else 1
    start, step = g.randint(-9, 9), g.choice([1, 1, 2, 3, -1, -2])
    limit = start + step * g.extent() + g.randint(-1, 1)
    return g.add(op, *(np.array(n * unit, dtype) for n in (start, limit, step)))


@rule("NonZero")
def _non_zero(g, op):
    if not g.parent and g.chance(0.7):
        return g.add(op, g.pick(op, range(1, 4), lambda x: not g.values[x.name].doubt.any()))
    return g.add(op, g.array(g.shape(g.randint(1, 2)), g.dtype(g.dtypes(op))))


@rule("BlackmanWindow HammingWindow HannWindow")
def _window(g, op):
    size = np.array(g.randint(2, 33), g.choice("iq"))
    return g.add(op, size, periodic=g.flag(), output_datatype=g.choice(_FLOATS))


@rule("MelWeightMatrix")
def _mel_weight_matrix(g, op):
    sizes = g.randint(1, 12), g.choice([16, 30, 64, 128]), g.choice([8000, 16000])
    edges = g.uniform(0, 300), g.uniform(2000, 3900)
    operands = *map(np.int64, sizes), *map(np.float32, edges)
    return g.add(op, *operands, output_datatype=g.choice(_FLOATS))
