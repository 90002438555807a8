"""Arm's CMSIS-NN: int8 convolutions and dense layers, with TFLite's results.

The same calls serve the library's plain, DSP and Helium builds, so each limit and workspace is the
strictest of the three. docs/cmsis-nn-and-gemmini.md is the manual.
"""

from plait import te
from plait.accelerator import Accelerator, Primitive, requantize
from plait.te import Expr

# The library holds a window's sizes, and its position, in 16 bits.
LARGEST = 2**15 - 1
# A library that was built apart leaves no macro to test, so each call also has it rescale 1 by a
# quarter. That gives 1 if it rounds twice, as TFLite does, and 0 if it rounds once.
NEEDS_DOUBLE_ROUNDING = """\
#ifdef CMSIS_NN_USE_SINGLE_ROUNDING
#error "CMSIS-NN must be built without CMSIS_NN_USE_SINGLE_ROUNDING, which changes its results"
#endif
int8_t probe[2] = {1, 0};
arm_elementwise_mul_s8(probe, probe, 0, 0, probe + 1, 0, 1 << 30, -1, -128, 127, 1);
if (probe[1] != 1) return 1; /* The library was built with CMSIS_NN_USE_SINGLE_ROUNDING. */
"""


class Layer(Primitive):
    """What the functions share: zero points, a bias, rescaling, a clamp, and their arguments."""

    def __init__(self, function: str, per_channel: bool = True) -> None:
        super().__init__(function)
        self.function, self.per_channel = function, per_channel
        self.x_zero = self.scalar("x_zero", "int8")

    def term(self, x: Expr, w: Expr) -> Expr:
        return (x.astype("int32") - self.x_zero.astype("int32")) * w.astype("int32")

    def epilogue(self, total: Expr, channel: tuple[Expr, ...], channels: tuple[Expr, ...]) -> Expr:
        """Declares what it reads, so it is for one use."""
        self.bias = self.operand("bias", channels, "int32")
        multiplier, shift = (
            self.operand(name, channels, "int32")[channel]
            if self.per_channel
            else self.scalar(name, "int32")
            for name in ("multiplier", "shift")
        )
        y_zero, low, high = (self.scalar(name, "int32") for name in ("y_zero", "low", "high"))
        self.limit((y_zero >= -128) & (y_zero <= 127), "the result's zero point must be an int8")
        value = requantize(total + self.bias[channel], multiplier, shift) + y_zero
        clamped: Expr = te.minimum(te.maximum(value, low), high)
        return clamped.astype("int8")

    def limit_to_16_bits(self, *sizes: Expr) -> None:
        for size in sizes:
            self.limit((size >= 1) & (size <= LARGEST), "the library counts in 16 bits")

    def call_with(self, *declarations: str, upscale: str = "") -> None:
        """`declarations` are of `context`, `params`, `x_dims`, `w_dims` and `y_dims`."""
        kind, cast = ("channel", "(int32_t *)") if self.per_channel else ("tensor", "")
        scaling = f"cmsis_nn_per_{kind}_quant_params scaling = {{{cast}$multiplier, {cast}$shift}}"
        lines = [*declarations, "cmsis_nn_dims bias_dims = {1, 1, 1, y_dims.c}", scaling]
        self.call(
            NEEDS_DOUBLE_ROUNDING
            + "".join(f"const {line};\n" for line in lines)
            + f"if ({self.function}(&context, &params, &scaling, &x_dims, $x, &w_dims, $w,\n"
            f"    &bias_dims, $bias, {upscale}&y_dims, $y) != ARM_CMSIS_NN_SUCCESS) return 1;"
        )


def fully_connected(function: str, per_channel: bool) -> Primitive:
    p = Layer(function, per_channel)
    N, C, K = p.sizes("N C K")
    x, w = p.operand("x", (N, C), "int8"), p.operand("w", (K, C), "int8")
    c = p.reduce_axis(C, "c")

    def element(n: Expr, k: Expr) -> Expr:
        return p.epilogue(te.sum(p.term(x[n, c], w[k, c]), axis=c), (k,), (K,))

    p.result("y", (N, K), element)
    # Helium reads these in place of the bias and the input's zero point.
    zero = p.x_zero.astype("int32")
    p.precompute("sums", (K,), lambda k: p.bias[k] - zero * te.sum(w[k, c].astype("int32"), axis=c))
    if per_channel:
        p.limit(N == 1, "several rows are left to the 1x1 convolution")
    p.call_with(
        "cmsis_nn_context context = {(void *)$sums, 4 * $K}",
        "cmsis_nn_fc_params params = {-$x_zero, 0, $y_zero, {$low, $high}}",
        "cmsis_nn_dims x_dims = {$N, 1, 1, $C}, w_dims = {$C, 1, 1, $K}, y_dims = {$N, 1, 1, $K}",
    )
    return p


def pointwise() -> Primitive:
    p = Layer("arm_convolve_1x1_s8_fast")
    N, C, K = p.sizes("N C K")
    x, w = p.operand("x", (N, C), "int8"), p.operand("w", (K, C), "int8")
    c = p.reduce_axis(C, "c")

    def element(n: Expr, k: Expr) -> Expr:
        return p.epilogue(te.sum(p.term(x[n, c], w[k, c]), axis=c), (k,), (K,))

    p.result("y", (N, K), element)
    p.limit(C >= 1, "Helium leaves an empty sum undefined")
    p.call_with(
        "cmsis_nn_context context = {0, 0}",
        "cmsis_nn_conv_params params = {-$x_zero, $y_zero, {1, 1}, {0, 0}, {1, 1}, {$low, $high}}",
        "cmsis_nn_dims x_dims = {1, 1, $N, $C}, w_dims = {$K, 1, 1, $C}, y_dims = {1, 1, $N, $K}",
    )
    return p


def depthwise(function: str, is_fast: bool) -> Primitive:
    """Each of C channels gives M. Only one image is documented, so a batch is a loop of calls."""
    p = Layer(function)
    H, W, C, M, KH, KW, OH, OW = p.sizes("H W C M KH KW OH OW")
    SH, SW, DH, DW, PH, PW = p.sizes("SH SW DH DW PH PW")
    x = p.operand("x", (H, W, C), "int8", padding=p.x_zero)
    w = p.operand("w", (KH, KW, C, M), "int8")
    ky, kx = p.reduce_axis(KH, "ky"), p.reduce_axis(KW, "kx")

    def element(i: Expr, j: Expr, c: Expr, m: Expr) -> Expr:
        term = p.term(x[i * SH + ky * DH - PH, j * SW + kx * DW - PW, c], w[ky, kx, c, m])
        return p.epilogue(te.sum(term, axis=(ky, kx)), (c, m), (C, M))

    p.result("y", (OH, OW, C, M), element)
    p.limit(C > 1, "one channel is left to the convolution")
    p.limit_to_16_bits(H + PH, W + PW, OH * SH, OW * SW, DH, DW, KH * KW, C * M)
    context = "{0, 0}"
    if is_fast:
        p.limit((M == 1) & (DH == 1) & (DW == 1), "the fast kernels take no multiplier or dilation")
        p.limit(C % 4 == 0, "Helium would read past the weights")
        # The 3x3 kernel always reads its middle column, and the DSP one overruns its workspace
        # for a window that is all padding.
        for size, taps, count, stride, pad in ((H, KH, OH, SH, PH), (W, KW, OW, SW, PW)):
            first = (taps - 1) // 2 - pad
            last = first + (count - 1) * stride
            p.limit((first >= 0) & (last < size), "the middle of a window must not be padding")
        # For each tap, Helium holds 124 channels of 4 pixels, and DSP each channel as an int16.
        p.workspace("columns", KH * KW * te.maximum(2 * C, 496), align=4)
        context = "{$columns, $KH * $KW * (2 * $C > 496 ? 2 * $C : 496)}"
    p.call_with(
        f"cmsis_nn_context context = {context}",
        "cmsis_nn_dw_conv_params params = {\n"
        "    -$x_zero, $y_zero, $M, {$SW, $SH}, {$PW, $PH}, {$DW, $DH}, {$low, $high}}",
        "cmsis_nn_dims x_dims = {1, $H, $W, $C}, w_dims = {1, $KH, $KW, $C * $M}",
        "cmsis_nn_dims y_dims = {1, $OH, $OW, $C * $M}",
    )
    return p


def convolution() -> Primitive:
    """G groups, each from C channels to K.

    It avoids the library's wrapper, whose 1xN kernel for Helium assumes TFLite's SAME padding.
    """
    p = Layer("arm_convolve_s8")
    N, H, W, G, C, K, KH, KW, OH, OW = p.sizes("N H W G C K KH KW OH OW")
    SH, SW, DH, DW, PH, PW = p.sizes("SH SW DH DW PH PW")
    x = p.operand("x", (N, H, W, G, C), "int8", padding=p.x_zero)
    w = p.operand("w", (G, K, KH, KW, C), "int8")
    ky, kx, c = p.reduce_axis(KH, "ky"), p.reduce_axis(KW, "kx"), p.reduce_axis(C, "c")

    def element(n: Expr, i: Expr, j: Expr, g: Expr, k: Expr) -> Expr:
        term = p.term(x[n, i * SH + ky * DH - PH, j * SW + kx * DW - PW, g, c], w[g, k, ky, kx, c])
        return p.epilogue(te.sum(term, axis=(ky, kx, c)), (g, k), (G, K))

    p.result("y", (N, OH, OW, G, K), element)
    p.limit_to_16_bits(H + PH, W + PW, OH * SH, OW * SW, KH * KW * C, G * C, G * K)
    # Helium holds four windows in whole vectors. The others' two windows of int16 are no larger.
    p.workspace("columns", (KH * KW * C + 15) // 16 * 64, align=4)
    p.call_with(
        "cmsis_nn_context context = {$columns, ($KH * $KW * $C + 15) / 16 * 64}",
        "cmsis_nn_conv_params params = {\n"
        "    -$x_zero, $y_zero, {$SW, $SH}, {$PW, $PH}, {$DW, $DH}, {$low, $high}}",
        "cmsis_nn_dims x_dims = {$N, $H, $W, $G * $C}, w_dims = {$G * $K, $KH, $KW, $C}",
        "cmsis_nn_dims y_dims = {$N, $OH, $OW, $G * $K}",
        upscale="0, ",
    )
    return p


# Of those that fit a layer, the first is taken, so the general ones come last.
accelerator = Accelerator(
    "cmsis-nn",
    [
        fully_connected("arm_fully_connected_s8", per_channel=False),
        fully_connected("arm_fully_connected_per_channel_s8", per_channel=True),
        pointwise(),
        depthwise("arm_depthwise_conv_wrapper_s8", is_fast=True),
        depthwise("arm_depthwise_conv_s8", is_fast=False),
        convolution(),
    ],
    headers=["arm_nnfunctions.h"],
    libraries=["cmsis-nn"],
)
