"""Each mapping of the importer against ONNX Runtime, in the opsets where its meaning differs."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import plait
from onnx_models import Builder, assert_agrees, floats, ints, reals


class Fed(NamedTuple):
    """Operands after the first are constants, unless they are marked with this."""

    array: np.ndarray


def case(op, *operands, opset=17, results=1, **attributes):
    builder = Builder(opset)
    if op not in ("Constant", "ConstantOfShape", "Range"):
        operands = (Fed(operands[0]), *operands[1:])
    inputs = [builder.input(x.array) if isinstance(x, Fed) else x for x in operands]
    outputs = builder.node(op, *inputs, outputs=[f"y{i}" for i in range(results)], **attributes)
    return builder.model(*outputs), builder.feeds


X, Y = 2 * floats(2, 3, 4), floats(3, 1)
POSITIVE = np.abs(X) + np.float32(0.1)
EDGES = reals(-np.inf, -2.5, -0.5, 0, 0.5, 1.5, 2.5, np.inf, np.nan)
N, M = np.array([-7, -6, -1, 0, 5, 7], np.int32), np.array([[2], [-3]], np.int32)
IMAGE, SIGNAL = floats(2, 4, 7, 6), floats(2, 4, 9)
CHANNELS = [floats(4, seed=1), floats(4, seed=2), floats(4, seed=3), np.abs(floats(4, seed=4))]
HUGE = np.iinfo(np.int64).max
AUTO_PADS = ["VALID", "SAME_UPPER", "SAME_LOWER"]

ELEMENTWISE = [
    *(case(op, X) for op in ["Cos", "Erf", "Exp", "HardSwish", "Identity", "Sin"]),
    *(case(op, POSITIVE) for op in ["Log", "Reciprocal", "Sqrt"]),
    *(case(op, EDGES) for op in ["Abs", "Ceil", "Floor", "IsNaN", "Neg", "Round", "Sigmoid"]),
    *(case(op, EDGES[:-1]) for op in ["Relu", "Sign", "Tanh"]),
    *(case(op, X, Fed(Y)) for op in ["Add", "Div", "Mul", "PRelu", "Sub"]),
    *(case(op, N, Fed(M), opset=18) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div"]),
    case("BitwiseNot", N, opset=18),
    *(case("BitShift", np.uint8([1, 200]), np.uint8([3]), direction=d) for d in ["LEFT", "RIGHT"]),
    *(
        case(op, EDGES, Fed(EDGES[:, None]))
        for op in ["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]
    ),
    *(case(op, X > 0, Fed(Y > 0)) for op in ["And", "Or", "Xor"]),
    case("Not", X > 0),
    case("Where", X > 0, Fed(Y), np.float32(3)),
    *(case(op, *xs) for op in ["Max", "Mean", "Min", "Sum"] for xs in [[X], [X, Y, POSITIVE]]),
    *(case("Mod", N, Fed(M), fmod=fmod) for fmod in [0, 1]),
    case("Mod", X, Fed(Y), fmod=1),
    case("Pow", POSITIVE, Fed(Y)),
    case("Pow", X, np.int64(3)),
    case("Pow", X, np.float32(2)),
    *(case("Cast", X, to=to) for to in [TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16]),
    case("Cast", X, to=TensorProto.FLOAT, opset=19, saturate=1),
    case("CastLike", N, np.float64(0)),
    case("Clip", X, opset=10, min=-0.5, max=1.0),
    case("Clip", EDGES[:-1], opset=10, min=0.0),
    case("Clip", X, "", Fed(np.array(0.5, np.float32)), opset=11),
    case("Clip", X, np.float32(1), np.float32(-1)),
    case("Clip", N, np.int32(-2)),
    case("Dropout", X, opset=10, ratio=0.3),
    case("Dropout", X, np.float32(0.5), np.False_, results=2),
    *(case(op, X, **a) for op in ["Elu", "HardSigmoid", "LeakyRelu"] for a in [{}, {"alpha": 1.5}]),
    *(case("Gelu", X, opset=20, approximate=kind) for kind in ["none", "tanh"]),
    *(case(op, X, opset=9) for op in ["Asinh", "Atan", "Cosh", "Sinh", "Softplus", "Softsign"]),
    *(case(op, Y / 4, opset=9) for op in ["Acos", "Asin", "Atanh", "Tan"]),
    case("Acosh", POSITIVE + 1),
    case("Mish", X, opset=18),
    *(case(op, X, opset=24, alpha=0.7) for op in ["Celu", "Swish", "ThresholdedRelu"]),
    case("Selu", X, opset=7, alpha=1.5, gamma=-2.0),
    *(case("Shrink", x, lambd=1.5, bias=2.5) for x in [X, N]),
    *(case("IsInf", EDGES, **a) for a in [{}, {"detect_positive": 0}, {"detect_negative": 0}]),
    case("BitCast", N, opset=26, to=TensorProto.UINT32),
]

REDUCERS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
REDUCTIONS = [
    *(case(f"Reduce{op}", POSITIVE, opset=11, axes=[0, -1], keepdims=0) for op in REDUCERS),
    *(case(f"Reduce{op}", POSITIVE, ints(1), opset=18) for op in REDUCERS),
    case("ReduceMean", X),
    case("ReduceSum", N, ints(), opset=13),
    case("ReduceSum", X, opset=13, noop_with_empty_axes=1),
    case("ReduceSumSquare", X, opset=18, noop_with_empty_axes=1),
    *(
        case(op, np.round(X / 2), axis=-1, keepdims=last, select_last_index=last)
        for op, last in product(["ArgMax", "ArgMin"], [0, 1])
    ),
    case("ArgMax", X, opset=11),
    *(case(op, x) for op in ["GlobalAveragePool", "GlobalMaxPool"] for x in [IMAGE, SIGNAL]),
    *(
        case(op, X, opset=opset, **axis)
        for op, opset, axis in product(
            ["Softmax", "LogSoftmax", "Hardmax"], [12, 13], [{}, {"axis": 0}]
        )
    ),
    case("Softmax", X, opset=9, axis=2),
    case("Det", floats(2, 3, 3)),
]

WINDOWS = [
    {},
    {"strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"strides": [3, 2], "pads": [0, 1, 0, 1], "ceil_mode": 1},
    {"dilations": [2, 1], "pads": [1, 1, 1, 1]},
    *({"strides": [2, 1], "auto_pad": mode} for mode in AUTO_PADS),
    {"strides": [3, 3], "auto_pad": "VALID", "ceil_mode": 1},
]
LAYERS = [
    case("MatMul", X, Fed(floats(4, 5))),
    case("MatMul", X, floats(4)),
    case("Gemm", floats(3, 4), floats(4, 5)),
    case("Gemm", floats(3, 4), floats(5, 4), floats(5), transB=1, opset=9),
    case("Gemm", floats(4, 3), Fed(floats(4, 5)), Y, transA=1, alpha=0.5, beta=-2.0),
    case("Gemm", floats(3, 4), floats(4, 5), reals(np.nan), beta=0.0),
    *(case("Conv", IMAGE, floats(5, 4, 3, 2), **w) for w in WINDOWS if "ceil_mode" not in w),
    case("Conv", IMAGE, Fed(floats(6, 2, 3, 3)), floats(6), group=2, kernel_shape=[3, 3]),
    case("Conv", SIGNAL, floats(4, 1, 3), floats(4), group=4, strides=[2], pads=[2, 1]),
    *(
        case(op, IMAGE, opset=19, kernel_shape=[3, 2], **window)
        for op, window in product(["AveragePool", "MaxPool"], WINDOWS)
    ),
    *(
        case("AveragePool", IMAGE, opset=19, kernel_shape=[3, 2], count_include_pad=1, **window)
        for window in WINDOWS[1:3]
    ),
    *(
        case(op, SIGNAL, opset=8, kernel_shape=[3], pads=[1, 0])
        for op in ["AveragePool", "MaxPool"]
    ),
    *(case("BatchNormalization", IMAGE, *CHANNELS, opset=n, momentum=0.5) for n in [7, 9, 15]),
    case("BatchNormalization", floats(3, 4), *CHANNELS, epsilon=0.1),
    case("InstanceNormalization", IMAGE, *CHANNELS[:2], epsilon=0.1),
    case("LayerNormalization", X, *CHANNELS[:2]),
    case("LayerNormalization", X, floats(3, 4), axis=1, epsilon=0.1),
    case("Upsample", IMAGE, opset=7, scales=[1.0, 1.0, 2.0, 1.5]),
    case("Upsample", IMAGE, reals(1, 1, 2, 3), opset=9, mode="linear"),
    *(
        case("Resize", IMAGE, reals(1, 1, 0.6, 1.75), opset=10, mode=mode)
        for mode in ["nearest", "linear"]
    ),
    case("Resize", IMAGE, reals(), reals(1, 1, 2, 2), opset=11),
    case("Resize", IMAGE, reals(), reals(), ints(2, 4, 5, 9), opset=11, mode="linear"),
    case("Resize", IMAGE, "", "", ints(12, 3), opset=18, axes=[3, 2]),
    *(
        case("Resize", IMAGE, "", reals(1, 1, 0.5, 2), nearest_mode=rounding)
        for rounding in ["round_prefer_ceil", "floor", "ceil"]
    ),
    *(
        case(
            "Resize",
            *(IMAGE, "", reals(1, 1, 0.25, 1.75)),
            opset=19,
            mode="linear",
            coordinate_transformation_mode=mode,
        )
        for mode in ["pytorch_half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"]
    ),
]

VIEWS = [
    case("Constant", value=numpy_helper.from_array(X)),
    case("Constant", value_float=1.5),
    case("Constant", value_ints=[1, 2]),
    case("ConstantOfShape", ints(2, 3)),
    case("ConstantOfShape", ints(), value=numpy_helper.from_array(ints(7))),
    case("Range", np.int64(10), np.int64(3), np.int64(-3)),
    case("Range", np.int32(3), np.int32(1), np.int32(1)),
    case("Range", np.float32(0.5), np.float32(2), np.float32(0.4)),
    case("Shape", X, opset=9),
    case("Shape", X, start=-2, end=10),
    case("Size", X),
    case("Reshape", X, ints(0, -1, 2), opset=9),
    case("Reshape", X, Fed(ints(6, 4))),
    case("Reshape", floats(3, 0), ints(0, 5), allowzero=1),
    *(case("Flatten", X, **axis) for axis in [{}, {"axis": 0}, {"axis": -1}, {"axis": 3}]),
    *(case("Transpose", X, **perm) for perm in [{}, {"perm": [1, 2, 0]}]),
    case("Squeeze", floats(1, 3, 1)),
    case("Squeeze", floats(1, 3, 1), opset=11, axes=[-1]),
    case("Squeeze", floats(1, 3, 1), ints(0)),
    case("Unsqueeze", X, opset=11, axes=[4, 0]),
    case("Unsqueeze", X, ints(-1, 1)),
    *(case("Expand", Y, shape) for shape in [ints(2, 1, 4), ints(5), ints()]),
    case("Tile", X, ints(2, 1, 3)),
    case("Concat", X, Fed(floats(2, 1, 4)), floats(2, 0, 4), POSITIVE, axis=-2),
    case("Slice", X, opset=9, starts=[1, -3], ends=[HUGE, -1], axes=[0, 2]),
    case("Slice", X, ints(0, 1), ints(1, 100)),
    case("Slice", X, ints(-1, 0), ints(-HUGE, 3), ints(-1, 1), ints(-2, 2)),
    case("Slice", X, ints(-100), ints(-100), ints(2), ints(-1)),
    case("Slice", X, ints(2), ints(1), ints(1)),
    case("Split", X, opset=11, results=2, axis=-1, split=[1, 3]),
    case("Split", X, results=2),
    case("Split", X, ints(2, 0, 1), results=3, axis=1),
    case("Split", IMAGE, opset=18, results=3, axis=2, num_outputs=3),
    case("Pad", X, opset=10, pads=[0, 1, 2, 1, 0, 1], value=1.5),
    case("Pad", N, ints(1, 2), np.int32(9), opset=11),
    case("Pad", X, ints(0, -1, 2, 0, 1, -3)),
    *(
        case("Pad", X, ints(2, 1, 3, 0), "", ints(-1, 1), opset=19, mode=mode)
        for mode in ["edge", "reflect", "wrap"]
    ),
    case("Gather", X, np.int64(-1), axis=1),
    case("Gather", X, np.int32([[0, 3], [-2, 1]]), axis=-1),
    case("Gather", X, Fed(ints(1, -2, 1))),
    case("ScatterElements", floats(3, 4), Fed(ints([1, -1], [0, 2])), floats(2, 2), axis=1),
    case("ScatterND", X, Fed(ints([1, -1], [0, 1])), Fed(floats(2, 4))),
    case("ScatterND", X, ints([[1, 0, 2]], [[0, 2, -4]]), floats(2, 1)),
    *(case("DepthToSpace", floats(1, 8, 2, 3), blocksize=2, mode=m) for m in ["DCR", "CRD"]),
    case("SpaceToDepth", floats(2, 3, 4, 6), opset=7, blocksize=2),
    case("Scatter", floats(3, 4), Fed(ints([1, 2, 0])), floats(1, 3), opset=9),
    case("GatherElements", X, Fed(np.int32([[[1, -1]]])), opset=11, axis=-1),
    case("GatherND", X, Fed(ints([1, -1], [0, 2])), opset=11),
    *(
        case("TensorScatter", X, Fed(floats(2, 2, 4)), Fed(ints(1, start)), opset=24, mode=mode)
        for mode, start in [("linear", 0), ("circular", 5)]
    ),
    case("ReverseSequence", X, Fed(ints(3, 2)), batch_axis=0, time_axis=1),
    case("OneHot", np.float32([[1.5, -2, 7]]), np.float32(3), Fed(reals(2, 5)), axis=-2),
    *(case("Trilu", X, k, upper=up) for k, up in [(np.int64(-1), 1), (Fed(np.array(1)), 0)]),
    case("EyeLike", floats(3, 4), k=-1, dtype=TensorProto.INT32),
    case("Einsum", X, Fed(floats(4, 3)), equation="...ij,ji->..."),
]

CASES = ELEMENTWISE + REDUCTIONS + LAYERS + VIEWS


def label(model):
    return f"{model.graph.node[0].op_type}-{model.opset_import[0].version}"


@pytest.mark.parametrize(("model", "feeds"), CASES, ids=[label(model) for model, _ in CASES])
def test_operator_agrees_with_onnxruntime(model, feeds):
    assert_agrees(model, feeds)


REFUSALS = [
    (case("Resize", IMAGE, "", reals(2, 2)), "expected 4 values"),
    (case("BatchNormalization", IMAGE, *CHANNELS, opset=9, results=5), "outputs of training"),
    (case("Dropout", X, np.float32(0.5), np.True_), "training_mode"),
    (case("MaxPool", IMAGE), "kernel_shape"),
    (case("MaxPool", IMAGE, kernel_shape=[2, 2], strides=[0, 1]), "expected positive"),
    (case("Conv", IMAGE, floats(2, 4, 3, 3), kernel_shape=[2, 2]), r"weights' \[3, 3\]"),
    (case("Conv", IMAGE, floats(2, 4, 3, 3), pads=[1, 1]), "expected 4 values"),
    (case("ScatterElements", N, ints(0), N[:1], reduction="max"), "reduction='max'"),
    (case("GatherND", X, ints([0, 3])), "index 3"),
    (case("ScatterND", X, ints([2]), X[:1]), "index 2"),
    (case("BitCast", X, opset=26, to=TensorProto.INT32), "integers of one width"),
    (case("Einsum", X, X, equation="ijk,ikj"), "extents 4 and 3 for 'k'"),
    (case("Einsum", X, equation="ij"), "a label for each axis"),
    (case("Einsum", X, equation="ijk->il"), "distinct labels"),
    (case("Pad", N, ints(-4, -3)), "no less than nothing"),
    (case("ScatterND", X, ints([0, 1]), floats(1, 3)), r"updates \(1, 3\)"),
    (case("Cast", X, to=TensorProto.COMPLEX64), "complex64"),
    (case("Constant", value_string="text"), "not with text"),
    (case("Unsqueeze", X, Fed(ints(0))), "'axes' depends on the values"),
    (case("Reshape", X, ints(24, 1, 1, 0)), "copies an axis"),
    (case("Split", X, results=2, axis=1), "add up to 3"),
    (case("Softmax", X, axis=3), "axis 3 is out of range"),
    (case("Relu", X, slope=1.0), "slope"),
    (case("Add", X), "input size"),
    (case("Mean", X, ""), "'data_0' is missing"),
    (case("Dropout", X, opset=10, results=2), "optional output 'y1'"),
    (case("Add", X, floats(5)), "5"),
]


@pytest.mark.parametrize(
    ("model", "reason"),
    [pytest.param(model, reason, id=label(model)) for (model, _), reason in REFUSALS],
)
def test_refusal_names_the_node_and_the_reason(model, reason):
    with pytest.raises(plait.Error, match=f"{model.graph.node[0].op_type} node .*'y0'.*{reason}"):
        plait.load(model)
