"""How far two right implementations of an operator may differ, given the same operands."""

from typing import NamedTuple

import numpy as np


class Rounding(NamedTuple):
    """In units of the type's epsilon. An operator that is not here or in sums.py is exact."""

    operands: int = 0  # It acts as if each operand were off by this much of itself.
    relative: int = 0  # Of each element of the result.
    absolute: int = 0
    mixes: bool = False  # The errors of many elements meet, so the worst one stands for all.
    single: bool = False  # ONNX Runtime has only the precision of float32.

    def unit(self, dtype):
        if dtype == np.float16:  # The runtime computed it in float32, and rounded it.
            return float(np.finfo(dtype).eps) / 8
        return float(np.finfo(np.float32 if self.single else dtype).eps)

    def over(self, terms):
        """Each addition may lose half a unit of the sum so far, all in one direction."""
        return self._replace(relative=self.relative + terms // 4)


EXACT = Rounding()
# These round correctly, so they are exact unless a rewrite merges them with an inexact neighbour.
ARITHMETIC = {"Add", "Sub", "Mul", "Div"}
# With a -0 among the operands, a zero in the result may have either sign.
EITHER_ZERO = {
    *["Clip", "GlobalMaxPool", "Max", "MaxPool", "Min", "ReduceMax", "ReduceMin", "Relu", "Sign"],
    *["ScatterElements", "ScatterND"],
}

_CLASSES = {
    Rounding(relative=16): "DequantizeLinear LeakyRelu PRelu Pow Reciprocal Sqrt",
    Rounding(relative=16, absolute=8): """
        Acos Acosh Asin Asinh Atan Atanh Cos Cosh Exp Expm1 Log Log1p Sigmoid Sin Sinh Softplus
        Softsign Tan Tanh""",
    Rounding(8, 16, 16, single=True): """
        BiasGelu Celu Elu FastGelu GeGLU Gelu HardSigmoid HardSwish Mish QuickGelu Selu SwiGLU
        Swish""",
    Rounding(0, 16, 8, single=True): "Erf Shrink",
    Rounding(16, 16, mixes=True): "Col2Im CumProd Det GroupedMatMul ReduceL2 ReduceProd",
    Rounding(16, 16, 16, mixes=True): "LogCumSumExp LogSoftmax ReduceLogSum ReduceLogSumExp",
    Rounding(16, 16, mixes=True, single=True): """
        BatchNormalization CausalConvWithState DeformConv GlobalLpPool GridSample LRN
        LpNormalization LpPool MatMulIntegerToFloat NegativeLogLikelihoodLoss Resize RoiAlign
        RotaryEmbedding Upsample""",
    Rounding(16, 32, 16, mixes=True, single=True): """
        AffineGrid Attention BlackmanWindow FlexAttention GRU HammingWindow HannWindow LSTM
        LinearAttention MelWeightMatrix RNN SoftmaxCrossEntropyLoss
        EmbedLayerNormalization FusedConv FusedGemm FusedMatMul GroupQueryAttention
        MatMulNBits
        MultiHeadAttention QAttention QEmbedLayerNormalization SkipSimplifiedLayerNormalization""",
    # ONNX Runtime's Bluestein loses a few bits more.
    Rounding(16, 128, mixes=True, single=True): "DFT STFT",
    # The operands are the scales: moving them shows whether a result is near a half step.
    Rounding(128, 16, mixes=True, single=True): """
        DynamicQuantizeMatMul QGemm QLinearAdd QLinearAveragePool
        QLinearConcat QLinearConv QLinearGlobalAveragePool QLinearLeakyRelu QLinearMatMul QLinearMul
        QLinearSigmoid QLinearSoftmax""",
}
_ROUNDINGS = {name: rounding for rounding, names in _CLASSES.items() for name in names.split()}


def rounding_of(operator, attributes):
    if operator.startswith("Scatter") and attributes.get("reduction") in ("add", "mul", "mean"):
        return _ROUNDINGS["Col2Im"]
    if operator in ("Resize", "Upsample") and attributes.get("mode", "nearest") == "nearest":
        return EXACT
    return _ROUNDINGS.get(operator, EXACT)
