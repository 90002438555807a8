"""The Toy accelerator: a float32 convolution, with a bias and an optional ReLU."""

from plait import te
from plait.accelerator import Accelerator, Primitive

conv = Primitive("conv2d")
N, C, F = conv.sizes("N C F")  # Batch, channels and filters
H, OH, KH, SH, DH, PH = conv.sizes("H OH KH SH DH PH")  # The fields of a toy_axis
W, OW, KW, SW, DW, PW = conv.sizes("W OW KW SW DW PW")

x = conv.operand("x", (N, H, W, C), "float32", padding=0)
w = conv.operand("w", (F, KH, KW, C), "float32")
bias = conv.operand("bias", (F,), "float32")
relu = conv.scalar("relu", "bool")
r, s, c = conv.reduce_axis(KH, "r"), conv.reduce_axis(KW, "s"), conv.reduce_axis(C, "c")


def element(n, i, j, f):
    pixel = x[n, i * SH + r * DH - PH, j * SW + s * DW - PW, c]
    value = te.sum(pixel * w[f, r, s, c], axis=[r, s, c]) + bias[f]
    return te.if_then_else(relu, te.maximum(value, 0), value)


conv.result("y", (N, OH, OW, F), element)
conv.limit((KH <= 5) & (KW <= 5), "the kernel is at most 5x5")
conv.limit((SH <= 2) & (SW <= 2), "the strides are at most 2")
conv.call("""
    const toy_axis rows = {$H, $OH, $KH, $SH, $DH, $PH}, columns = {$W, $OW, $KW, $SW, $DW, $PW};
    const toy_layer layer = {$N, $C, $F, rows, columns, $relu};
    if (toy_conv2d(&layer, $x, $w, $bias, $y) != 0) return 1;
""")

accelerator = Accelerator("toy", [conv], headers=["toy.h"], sources=["toy.c"])
