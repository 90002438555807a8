"""An int8 NPU: a convolution, pools, an add and a 16x16 matmul, in 32 KiB behind DMA."""

from plait import accelerator as pa
from plait import te

spad = pa.Memory(
    "spad",
    32 * 1024,
    load="if (npu_load($offset, $stride, $host, $host_stride, $rows, $row_bytes)) return 1;",
    store="if (npu_store($host, $host_stride, $offset, $stride, $rows, $row_bytes)) return 1;",
    wait="if (npu_wait_dma()) return 1;",
)
IMAGE = {"memory": spad, "layout": lambda i, j, c: (c // 8, i, j, c % 8)}
FILTERS = {"memory": spad, "layout": lambda f, r, s, c: (f // 8, c // 8, r, s, f % 8, c % 8)}
WINDOW = "(npu_window){{$H, $OH, $KH, $SH, $PH}, {$W, $OW, $KW, $SW, $PW}, $C}"
OUTPUT = "(npu_output){$y_zero, $low, $high}"


def start(p, call):
    p.call(f"if ({call}) return 1;", wait="if (npu_wait()) return 1;")
    return p


def scalars(p, names):
    return [p.scalar(name, "int32") for name in names.split()]


def to_byte(p, value):
    zero, low, high = scalars(p, "y_zero low high")
    return te.minimum(te.maximum(value + zero, low), high).astype("int8")


def window(p, padding):
    """Gives the result's rows and columns, the channels, the taps and what they read."""
    H, OH, KH, SH, PH, W, OW, KW, SW, PW, C = p.sizes("H OH KH SH PH W OW KW SW PW C")
    x = p.operand("x", (H, W, C), "int8", padding=padding, **IMAGE)
    r, s = p.reduce_axis(KH, "r"), p.reduce_axis(KW, "s")
    return (OH, OW), C, (KH, KW), [r, s], lambda i, j, c: x[i * SH + r - PH, j * SW + s - PW, c]


def conv():
    p = pa.Primitive("conv")
    x_zero, (F,) = p.scalar("x_zero", "int8"), p.sizes("F")
    size, C, kernel, taps, tap = window(p, x_zero)
    w = p.operand("w", (F, *kernel, C), "int8", **FILTERS)
    bias, m, shift = (
        p.operand(name, (F,), "int32", memory=spad) for name in ("bias", "m", "shift")
    )
    c = p.reduce_axis(C, "c")

    def element(i, j, f):
        centred = tap(i, j, c).astype("int32") - x_zero.astype("int32")
        total = te.sum(centred * w[f, *taps, c].astype("int32"), axis=[*taps, c])
        return to_byte(p, pa.requantize(total + bias[f], m[f], shift[f]))

    p.result("y", (*size, F), element, **IMAGE)
    return start(p, f"npu_conv({WINDOW}, $F, $x, $x_zero, $w, $bias, $m, $shift, {OUTPUT}, $y)")


def max_pool():
    p = pa.Primitive("max_pool")
    size, C, _, taps, tap = window(p, -128)
    p.result("y", (*size, C), lambda *at: te.max(tap(*at), axis=taps), **IMAGE)
    plain = "(npu_scale){0, 0}, (npu_output){0, -128, 127}"
    return start(p, f"npu_pool({WINDOW}, NPU_MAX, $x, 0, {plain}, $y)")


def average_pool():
    p = pa.Primitive("average_pool")
    size, C, (KH, KW), taps, tap = window(p, 0)
    divides, (addend, m, shift) = p.scalar("divides", "bool"), scalars(p, "addend m shift")

    def element(*at):
        total = te.sum(tap(*at).astype("int32"), axis=taps)
        mean, rescaled = pa.rounded_average(total, KH * KW), pa.requantize(total + addend, m, shift)
        return to_byte(p, te.if_then_else(divides, mean, rescaled))

    p.result("y", (*size, C), element, **IMAGE)
    kind = "$divides ? NPU_AVERAGE : NPU_SCALED_SUM"
    return start(
        p, f"npu_pool({WINDOW}, {kind}, $x, $addend, (npu_scale){{$m, $shift}}, {OUTPUT}, $y)"
    )


def add():
    p = pa.Primitive("add")
    shape = p.sizes("L")
    a, b = (p.operand(name, shape, "int8", memory=spad) for name in "ab")
    a_zero, b_zero = scalars(p, "a_zero b_zero")
    scales = [scalars(p, f"{name}_m {name}_shift") for name in "aby"]

    def element(i):
        left, right = a[i].astype("int32") - a_zero, b[i].astype("int32") - b_zero
        return to_byte(p, pa.quantized_add(left, right, *scales))

    p.result("y", shape, element, memory=spad)
    sa, sb, sy = (f"(npu_scale){{${name}_m, ${name}_shift}}" for name in "aby")
    return start(p, f"npu_add($L, $a, $a_zero, {sa}, $b, $b_zero, {sb}, {sy}, {OUTPUT}, $y)")


def matmul():
    p = pa.Primitive("matmul")
    a, b = (p.operand(name, (16, 16), "int8", memory=spad) for name in "ab")
    k = p.reduce_axis(16, "k")

    def element(i, j):
        return te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k)

    p.result("c", (16, 16), element, memory=spad, accumulates=p.scalar("more", "bool"))
    return start(p, "npu_matmul($a, $b, $more, $c)")


FILES = {"headers": ["npu.h"], "sources": ["npu.c"]}
accelerator = pa.Accelerator("npu", [conv(), max_pool(), average_pool(), add(), matmul()], **FILES)
only_matmul = pa.Accelerator("npu", [matmul()], **FILES)
