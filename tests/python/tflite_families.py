"""Families of single TFLite operators. Each family is one model, so that it compiles once."""

import zlib
from functools import partial

import numpy as np

import tflite_models as plain
from tflite_builder import Operator, Tensor, constant, model_of, run_litert, serialize
from tflite_models import ACTIVATIONS, SAME, VALID

BYTES = ("int8", "uint8")
SIGNED = ("int8", "int16", "float32")
EVERY_TYPE = (*BYTES, "int16", "float32")
IMAGE = (2, 4, 6, 4)


def tensor(dtype, shape, scale=0.05, zero_point=3):
    """`scale` and `zero_point` are given as for int8."""
    if dtype == "int16":
        return Tensor(dtype, tuple(shape), scale / 256, 0)
    if dtype in BYTES:
        return Tensor(dtype, tuple(shape), scale, zero_point + 128 * (dtype == "uint8"))
    return Tensor(dtype, tuple(shape))


def ints(values):
    return constant(values, "int32")


def operand_values(random, operator, x):
    """Every value of a small type where the tensor has as many, and what the operator allows."""
    values = plain.random_values(random, x.dtype, x.shape)
    if x.dtype in (*BYTES, "int16") and values.size == 256**values.itemsize:
        values = np.arange(values.size).astype(x.dtype).reshape(x.shape)
    if operator.code in ("SQRT", "RSQRT", "LOG", "POW"):
        return (
            np.abs(values) if x.scale is None else np.maximum(values, x.zero_point).astype(x.dtype)
        )
    if operator.code in ("DIV", "FLOOR_DIV", "FLOOR_MOD") and x is operator.inputs[1]:
        values[values == x.zero_point] = 77
    if operator.code in ("GATHER", "GATHER_ND") and x is operator.inputs[1]:
        return values % 2
    if operator.code == "EMBEDDING_LOOKUP":
        return values % 5
    return values


def unary(code, dtype, x=(0.05, 3), y=(0.03, -40), table=None, to=None, **options):
    shape = (256**2,) if dtype == "int16" else (256,)
    return Operator(
        code, [tensor(dtype, shape, *x)], tensor(to or dtype, shape, *y), table, options
    )


def binary(code, dtype, to=None, scales=(0.031, 0.047, 0.062), table=None, **options):
    a, b = tensor(dtype, (256, 1), scales[0], -5), tensor(dtype, (1, 256), scales[1], 17)
    if dtype not in BYTES:
        a.shape, b.shape = (9, 1), (1, 23)
    y = tensor(to or dtype, (a.shape[0], b.shape[1]), scales[2], 9)
    return Operator(code, [a, b], y, table, options)


def moved(code, dtype, shapes, operands=(), table=None, shape=IMAGE, **options):
    """`shapes` is the result's, or a list of several."""
    y = [tensor(dtype, s) for s in shapes] if isinstance(shapes, list) else tensor(dtype, shapes)
    return Operator(code, [tensor(dtype, shape), *map(ints, operands)], y, table, options)


def activations(random):
    for dtype in EVERY_TYPE:
        for x in ((0.004, 100), (0.05, 3), (1 / 16, 0), (1 / 8, 0), (0.3, -20)):
            yield unary("LOGISTIC", dtype, x, (1 / 128, 0) if dtype == "int16" else (1 / 256, -128))
            yield unary("TANH", dtype, x, (1 / 128, 0))
        for alpha in (0.2, 1.7, -0.3):
            yield unary("LEAKY_RELU", dtype, table="LeakyRelu", alpha=alpha)
        for code in ("RELU", "RELU_N1_TO_1")[: 1 + (dtype != "int16")]:
            yield unary(code, dtype)
    for dtype in (*BYTES, "float32"):
        for x, y in (((0.05, 3), (0.03, -100)), ((0.004, 9), (0.003, -7)), ((0.6, 0), (0.3, -128))):
            yield unary("HARD_SWISH", dtype, x, y)
        slopes = tensor(dtype, (1, 1, 4), 0.007, -30)
        slopes.data = plain.random_values(random, dtype, slopes.shape)
        yield Operator("PRELU", [tensor(dtype, IMAGE), slopes], tensor(dtype, IMAGE, 0.04, -9))
    for dtype in SIGNED:
        yield from (unary("ABS", dtype), unary("ABS", dtype, y=(0.05, -128)))
        yield unary("EXP", dtype, (0.02, 30), (0.04, -128))
    for scale in (0.001, 0.02, 0.9):
        yield unary("RSQRT", "int8", (scale, -128), (0.004 / scale**0.5, -128))
    yield from (unary(code, "int32") for code in ("NEG", "ABS"))
    for code in [
        "CEIL",
        "COS",
        "ELU",
        "FLOOR",
        "LOG",
        "NEG",
        "RELU_0_TO_1",
        "ROUND",
        "RSQRT",
        "SIN",
        "SQRT",
        "SQUARE",
    ]:
        yield unary(code, "float32")
    yield from (unary("GELU", "float32", table="Gelu", approximate=a) for a in (False, True))
    yield unary("LOGICAL_NOT", "bool")


def arithmetic(_random):
    for code in ("ADD", "SUB", "MUL", "DIV"):
        table = code.capitalize()
        yield binary(code, "int32", table=table, fusedActivationFunction=ACTIVATIONS["relu"])
        if code != "DIV":
            yield binary(code, "int16", table=table, scales=(0.031, 0.047, 0.11))
    yield from (
        binary("DIV", dtype, table="Div", scales=(0.5137, 0.01071, 0.2903))
        for dtype in (*BYTES, "float32")
    )
    for dtype in (*SIGNED, "int32"):
        yield binary("SQUARED_DIFFERENCE", dtype, scales=(0.031, 0.047, 0.3))
        yield from (binary(code, dtype, scales=[0.05] * 3) for code in ("MAXIMUM", "MINIMUM"))
    for code in ("FLOOR_DIV", "FLOOR_MOD"):
        yield from (binary(code, dtype) for dtype in ("int32", "float32"))
    for code in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield from (binary(code, dtype, "bool") for dtype in ("int8", "int32", "float32"))
    yield from (binary(code, "bool") for code in ("LOGICAL_AND", "LOGICAL_OR"))
    yield binary("POW", "float32")
    yield Operator("ADD_N", [tensor("float32", (7,)) for _ in range(3)], tensor("float32", (7,)))
    for code, shape in (("SELECT", (4, 4)), ("SELECT", (4,)), ("SELECT_V2", (4,))):
        a, b, y = (tensor("int8", (4, 4)) for _ in range(3))
        yield Operator(code, [tensor("bool", shape), a, b], y)
    for pair in ("float32 int32", "int32 float32", "uint8 float32", "bool int32", "int32 bool"):
        dtype, to = pair.split()
        yield unary("CAST", dtype, to=to)
    for pair in ("float32 int16", "int16 int8", "int8 int16", "int16 int16"):
        dtype, to = pair.split()
        yield unary("QUANTIZE", dtype, to=to)
    yield unary("DEQUANTIZE", "int16", to="float32")


def views(random):
    widths = [[0, 0], [1, 2], [3, 0], [0, 1]]
    for dtype in ("int8", "float32"):
        view = partial(moved, dtype=dtype)
        yield view("SLICE", shapes=(1, 3, 2, 4), operands=[[1, 1, 2, 0], [1, -1, 2, 4]])
        strided = partial(view, "STRIDED_SLICE", table="StridedSlice")
        yield strided(shapes=(2, 2, 3, 2), operands=[[0, 1, -1, 0], [9, -1, 0, 4], [1, 1, -2, 3]])
        bounds = [[1, 2, 3, 1], [2, 0, 0, 0], [1, -1, 1, 1]]
        yield strided(shapes=(4, 3, 3), operands=bounds, shrinkAxisMask=1, beginMask=2, endMask=14)
        bounds = [[0, 0, 1], [0, 0, 3], [1, 1, 1]]
        yield strided(shapes=(2, 4, 6, 1, 2), operands=bounds, ellipsisMask=1, newAxisMask=2)
        bounds = [[1, 1, 0, 2], [1, 2, 6, 2], [1, 1, 1, 1]]
        yield strided(shapes=(1, 2, 6, 2), operands=bounds, offset=True)
        split = view("SPLIT", shapes=[(2, 4, 2, 4)] * 3, operands=[-2], table="Split", numSplits=3)
        split.inputs.reverse()
        yield split
        parts = [(2, 4, n, 4) for n in (1, 3, 2)]
        yield view("SPLIT_V", shapes=parts, operands=[[1, -1, 2], 2], table="SplitV", numSplits=3)
        yield view("UNPACK", shapes=[(2, 6, 4)] * 4, table="Unpack", num=4, axis=-3)
        a, b, y = (tensor(dtype, shape) for shape in ((3, 5), (3, 5), (3, 2, 5)))
        yield Operator("PACK", [a, b], y, "Pack", {"valuesCount": 2, "axis": -2})
        padded = view("PADV2", shapes=(2, 7, 9, 5), operands=[widths])
        padded.inputs.append(tensor(dtype, (1,)))
        yield padded
        for mode in (0, 1):
            yield view(
                "MIRROR_PAD", shapes=(2, 7, 9, 5), operands=[widths], table="MirrorPad", mode=mode
            )
        yield view("DEPTH_TO_SPACE", shapes=(2, 8, 12, 1), table="DepthToSpace", blockSize=2)
        yield view("SPACE_TO_DEPTH", shapes=(2, 2, 3, 16), table="SpaceToDepth", blockSize=2)
        yield view("SPACE_TO_BATCH_ND", shapes=(12, 3, 3, 4), operands=[[2, 3], [[1, 1], [2, 1]]])
        yield view("SPACE_TO_BATCH_ND", shapes=(6, 2, 3), operands=[[3], [[0, 2]]], shape=(2, 4, 3))
        operands = [[2, 3], [[1, 0], [2, 1]]]
        yield view("BATCH_TO_SPACE_ND", shapes=(2, 5, 6, 4), operands=operands, shape=(12, 3, 3, 4))
        yield view("EXPAND_DIMS", shapes=(2, 4, 6, 1, 4), operands=[-2])
        yield view("TILE", shapes=(2, 8, 6, 12), operands=[[1, 2, 1, 3]])
        yield view("REVERSE_V2", shapes=IMAGE, operands=[[2]])
        yield view("BROADCAST_TO", shapes=(2, 3, 5), operands=[[2, 3, 5]], shape=(3, 1))
        yield view("GATHER", shapes=(2, 4, 1, 3, 4), operands=[[[5, 0, 2]]], table="Gather", axis=2)
        for batch, shape in ((0, (2, 4, 2, 3, 4)), (1, (2, 4, 3, 4))):
            gather = view("GATHER", shapes=shape, table="Gather", axis=-2, batchDims=batch)
            gather.inputs.append(tensor("int32", (2, 3)))
            yield gather
        for depth in (2, 4):
            gather = view("GATHER_ND", shapes=(3, 5, *IMAGE[depth:]))
            gather.inputs.append(tensor("int32", (3, 5, depth)))
            yield gather
    yield moved("PAD", "int16", (2, 7, 9, 5), [widths])
    yield moved("ZEROS_LIKE", "float32", IMAGE)
    yield Operator("SHAPE", [tensor("int8", IMAGE)], tensor("int32", (4,)), "Shape", {"outType": 2})
    yield Operator("FILL", [ints([2, 3]), tensor("float32", ())], tensor("float32", (2, 3)))
    yield from (plain.densify(random, blocks) for blocks in ((), (2, 4)))


def resizes(_random):
    for dtype in EVERY_TYPE:
        for size in ((8, 12), (11, 4), (1, 21)):
            for mode in ({}, {"alignCorners": True}, {"halfPixelCenters": True}):
                resize = partial(moved, dtype=dtype, shapes=(2, *size, 4), operands=[size], **mode)
                yield resize("RESIZE_BILINEAR", table="ResizeBilinear")
                if dtype == "int8":
                    yield resize("RESIZE_NEAREST_NEIGHBOR", table="ResizeNearestNeighbor")


def reductions(_random):
    def reduced(code, dtype, y=(0.05, 3)):
        inputs = [tensor(dtype, IMAGE), ints([1, -2])]
        return Operator(
            code, inputs, tensor(dtype, (2, 1, 1, 4), *y), "Reducer", {"keepDims": True}
        )

    for dtype in SIGNED:
        yield from (reduced("SUM", dtype, (0.4, -9)), reduced("MEAN", dtype, (0.02, 5)))
        yield from (reduced(code, dtype) for code in ("REDUCE_MAX", "REDUCE_MIN"))
    yield from (reduced("SUM", "int32"), reduced("REDUCE_PROD", "float32"))
    for code in ("REDUCE_ANY", "REDUCE_ALL"):
        yield Operator(code, [tensor("bool", (30, 2)), ints([1])], tensor("bool", (30,)), "Reducer")
    for code, table in (("ARG_MAX", "ArgMax"), ("ARG_MIN", "ArgMin")):
        for dtype, to, number in (("int8", "int32", 2), ("float32", "int64", 4)):
            inputs = [tensor(dtype, (3, 300, 2)), ints([1])]
            yield Operator(code, inputs, tensor(to, (3, 2)), table, {"outputType": number})
    for shape, scale in (((40, 2), 0.01), ((9, 30), 0.06), ((2, 700), 0.3)):
        x, y = tensor("int16", shape, scale), tensor("int16", shape, 1 / 128)
        yield Operator("SOFTMAX", [x], y, "Softmax", {"beta": 0.7})
    yield moved("LOG_SOFTMAX", "float32", IMAGE)
    yield moved("L2_NORMALIZATION", "float32", IMAGE, table="L2Norm")


def widened(operator, bias_type="int64", gain=1):
    """An int8 layer, with int16 activations."""
    for x in (*operator.free_inputs, operator.output):
        x.dtype, x.scale, x.zero_point = "int16", x.scale / 256, 0
    operator.output.scale *= gain
    for bias in (x for x in operator.inputs if x.dtype == "int32" and x.scale is not None):
        bias.dtype, bias.scale = bias_type, bias.scale / 256
        bias.data = bias.data.astype(bias_type) * 251
    return operator


def transpose_conv(random, dtype, kernel, stride, padding, extra=0, **options):
    """`extra` rows and columns are those that a convolution of the result would drop or pad."""
    if padding == SAME:
        size = [n * s - extra for n, s in zip((3, 4), stride, strict=True)]
    else:
        size = [(n - 1) * s + k + extra for n, s, k in zip((3, 4), stride, kernel, strict=True)]
    shapes = (2, 3, 4, 5), (3, *kernel, 5), 0, (2, *size, 3)
    (x, weights, *bias), y = plain.layer(random, dtype, *shapes, **options)
    fields = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
    fields["fusedActivationFunction"] = ACTIVATIONS[options.get("activation", "none")]
    return Operator(
        "TRANSPOSE_CONV", [ints(y.shape), weights, x, *bias], y, "TransposeConv", fields
    )


def layers(random):
    for dtype in (*BYTES, "float32"):
        transposed = partial(transpose_conv, random, dtype)
        yield transposed((2, 2), (2, 2), SAME, activation="relu")
        yield transposed((3, 4), (2, 2), SAME, bias=False)
        yield transposed((5, 3), (2, 3), SAME, extra=1)
        yield transposed((1, 3), (2, 2), VALID, extra=1)
        yield transposed((3, 2), (1, 1), VALID)
    yield widened(transpose_conv(random, "int8", (3, 3), (2, 2), SAME))
    for bias_type in ("int64", "int32"):
        yield widened(plain.conv(random, activation="relu6"), bias_type)
        yield widened(plain.dense(random), bias_type)
    yield widened(plain.conv(random, shape=(1, 3, 3, 400)))
    yield widened(plain.depthwise(random, stride=(2, 1)))
    yield from (widened(pool(random)) for pool in (plain.average_pool, plain.max_pool))
    for dtype in SIGNED:
        for flip_a, flip_b in ((False, False), (True, False), (False, True)):
            a = tensor(dtype, (2, 1, *(5, 7)[:: -1 if flip_a else 1]), 0.031, -5)
            b = tensor(dtype, (3, *(7, 4)[:: -1 if flip_b else 1]), 0.047, 17)
            options = {"adjX": flip_a, "adjY": flip_b}
            yield Operator(
                "BATCH_MATMUL", [a, b], tensor(dtype, (2, 3, 5, 4), 0.4), "BatchMatMul", options
            )


def selections(random):
    rows = (3, 40)
    for dtype in ("int8", "float32"):
        results = [tensor(dtype, (3, 7)), tensor("int32", (3, 7))]
        yield Operator("TOPK_V2", [tensor(dtype, rows), ints(7)], results)
        operands = [tensor(dtype, rows), tensor(dtype, (2, 9)), tensor("int32", (2,))]
        yield Operator("DYNAMIC_UPDATE_SLICE", operands, tensor(dtype, rows))
    for options in ({}, {"exclusive": True, "reverse": True}):
        yield Operator(
            "CUMSUM", [tensor("int32", rows), ints(-1)], tensor("int32", rows), "Cumsum", options
        )
    operands = [ints([2, -1, 0, 5]), ints(3), tensor("float32", ()), tensor("float32", ())]
    yield Operator("ONE_HOT", operands, tensor("float32", (3, 4)), "OneHot", {"axis": 0})
    yield Operator("RANGE", [ints(9), ints(0), ints(-4)], tensor("int32", (3,)))
    for scale in (0.1, random.uniform(0.01, 0.1, 5)):
        table = constant(random.integers(-127, 127, (5, 6)), "int8", scale)
        yield Operator(
            "EMBEDDING_LOOKUP", [tensor("int32", (4,)), table], tensor("float32", (4, 6))
        )
    for length in (3, 300, 3000):
        wide = Tensor("int16", (2, length), 2.0**-16, -(2**15))
        yield Operator(
            "SOFTMAX", [tensor("int8", (2, length), 0.004)], wide, "Softmax", {"beta": 1.0}
        )


def dynamic_range(random):
    """Float layers with int8 weights."""

    def layer(code, x, w, y, table, axis=0, has_scales=True, **options):
        scale = random.uniform(0.002, 0.01, w[axis] if has_scales else 1)
        operands = [
            tensor("float32", x),
            constant(random.integers(-127, 127, w), "int8", scale, 0, axis),
        ]
        if code == "TRANSPOSE_CONV":
            operands = [ints(y), *operands[::-1]]
        if code != "BATCH_MATMUL":
            operands.append(constant(random.normal(size=y[-1]), "float32"))
        return Operator(code, operands, tensor("float32", y), table, options)

    window = {"padding": SAME, "strideH": 1, "strideW": 1}
    for has_scales in (False, True):
        yield layer("CONV_2D", IMAGE, (5, 3, 3, 4), (2, 4, 6, 5), "Conv2D", 0, has_scales, **window)
        for is_asymmetric in (False, True):
            options = {"has_scales": has_scales, "asymmetricQuantizeInputs": is_asymmetric}
            yield layer("FULLY_CONNECTED", (3, 32), (8, 32), (3, 8), "FullyConnected", **options)
    yield layer("CONV_2D", IMAGE, (6, 1, 1, 2), (2, 4, 6, 6), "Conv2D", **window)
    yield layer(
        "DEPTHWISE_CONV_2D",
        IMAGE,
        (1, 3, 3, 4),
        IMAGE,
        "DepthwiseConv2D",
        3,
        depthMultiplier=1,
        **window,
    )
    yield layer("TRANSPOSE_CONV", IMAGE, (3, 3, 3, 4), (2, 4, 6, 3), "TransposeConv", **window)
    options = {"has_scales": False, "asymmetricQuantizeInputs": True}
    yield layer("BATCH_MATMUL", (2, 3, 16), (16, 5), (2, 3, 5), "BatchMatMul", **options)


def _dense_of_int16(operator, values):
    (x, weights, bias), y = operator.inputs, operator.output
    sums = values.astype(np.int64) @ weights.data.T + bias.data
    real = float(np.float32(x.scale) * weights.scale[0]) / float(np.float32(y.scale))
    return (plain.rescale_wide if bias.dtype == "int64" else plain.rescale_all)(sums, real)


def _squared_difference_of_int16(operator, *values):
    *scales, y = (float(np.float32(x.scale)) for x in (*operator.inputs, operator.output))
    common = 2 * max(scales)
    a, b = (plain.rescale_all(x, scale / common) for x, scale in zip(values, scales, strict=True))
    return plain.rescale_all((a - b) ** 2, common**2 / y)


# LiteRT rounds the first differently from TFLite Micro, and lacks the second.
_INT16_BY_NUMPY = {
    "FULLY_CONNECTED": _dense_of_int16,
    "SQUARED_DIFFERENCE": _squared_difference_of_int16,
}


def expected_for(operator, inputs):
    if operator.code in _INT16_BY_NUMPY and operator.output.dtype == "int16":
        steps = _INT16_BY_NUMPY[operator.code](operator, *inputs)
        return [steps.clip(-(2**15), 2**15 - 1).astype(np.int16)]
    return run_litert(serialize(model_of(operator)), inputs)


FAMILIES = {
    f.__name__: f
    for f in (
        activations,
        arithmetic,
        views,
        resizes,
        reductions,
        layers,
        selections,
        dynamic_range,
    )
}


def family(name, seed=0):
    """Each operator, with values for its inputs."""
    random = np.random.default_rng([zlib.crc32(name.encode()), seed])
    return [
        (operator, [operand_values(random, operator, x) for x in operator.free_inputs])
        for operator in FAMILIES[name](random)
    ]
