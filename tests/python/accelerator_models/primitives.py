"""Descriptions of the functions in models.h and spad.h."""

import numpy as np

from plait import te
from plait.accelerator import Accelerator, Memory, Primitive

ROWS, COLUMNS = "(axis){$H, $OH, $KH, $SH, $DH, $PH}", "(axis){$W, $OW, $KW, $SW, $DW, $PW}"


def npu(*primitives, header="models.h"):
    return Accelerator("npu", primitives, headers=[header], libraries=["m"])


def scratchpad(nbytes=4096, wait="spad_wait();"):
    start = (
        "if (spad_start({}, $offset, $stride, $host, $host_stride, $rows, $row_bytes)) return 1;"
    )
    return Memory("spad", nbytes, load=start.format(1), store=start.format(0), wait=wait)


def _calls(primitive, *calls):
    primitive.call(f"if ({' || '.join(calls)}) return 1;")
    return primitive


def matmul(
    name="matmul",
    *,
    tile=None,
    accumulates=False,
    strided=False,
    align=None,
    memory=None,
    most=None,
):
    """`tile` fixes M, N and K, and `most` limits them. `accumulates` may also be "flag"."""
    p = Primitive(name)
    M, N, K = tile or p.sizes("M N K")
    m, n, depth = tile or ("$M", "$N", "$K")
    lda, ldb, ldc = p.sizes("lda ldb ldc") if strided else [None] * 3
    place = {"align": align, "memory": memory}
    a = p.operand("a", (M, K), "float32", row_stride=lda, **place)
    b = p.operand("b", (K, N), "float32", row_stride=ldb, **place)
    k = p.reduce_axis(K)
    more = "$more" if accumulates == "flag" else int(accumulates)
    p.result(
        "c",
        (M, N),
        lambda i, j: te.sum(a[i, k] * b[k, j], axis=k),
        accumulates=p.scalar("more", "bool") if accumulates == "flag" else accumulates,
        row_stride=ldc,
        **place,
    )
    if most:
        p.limit((most >= M) & (most >= N) & (most >= K), f"no side may exceed {most}")
    checks = [f"check_aligned((void *)(uintptr_t)${x}, {align})" for x in "abc" if align]
    if memory:
        return _calls(p, *checks, f"spad_matmul($a, $b, $c, {m}, {n}, {depth}, {more})")
    lda, ldb, ldc = ("$lda", "$ldb", "$ldc") if strided else (depth, n, n)
    return _calls(p, *checks, f"matmul($a, {lda}, $b, {ldb}, $c, {ldc}, {m}, {n}, {depth}, {more})")


def dense(block=1):
    """A scale, a bias, a clamp and an optional tanh follow the product."""
    p = Primitive("dense")
    M, N, K = p.sizes("M N K")
    a = p.operand("a", (M, K), "float32")
    layout = (lambda o, k: (o // block, k, o % block)) if block > 1 else None
    w = p.operand("w", (N, K), "float32", layout=layout)
    scale, bias = (p.operand(name, (N,), "float32") for name in ("scale", "bias"))
    low, high = (p.scalar(name, "float32") for name in ("low", "high"))
    squash = p.scalar("squash", "bool")
    k = p.reduce_axis(K)

    def element(i, j):
        value = te.sum(a[i, k] * w[j, k], axis=k) * scale[j] + bias[j]
        value = te.minimum(te.maximum(value, low), high)
        return te.if_then_else(squash, te.tanh(value), value)

    p.result("y", (M, N), element)
    return _calls(p, f"dense($a, $w, $scale, $bias, $y, $M, $N, $K, {block}, $low, $high, $squash)")


def offset_dense():
    p = Primitive("offset_dense")
    M, N, K = p.sizes("M N K")
    a, w = p.operand("a", (M, K), "int8"), p.operand("w", (N, K), "int8")
    offset = p.scalar("offset", "int32")
    k = p.reduce_axis(K)

    def element(i, j):
        return te.sum((a[i, k].astype("int32") + offset) * w[j, k].astype("int32"), axis=k)

    p.result("y", (M, N), element)
    p.precompute("sums", (N,), lambda j: te.sum(w[j, k].astype("int32"), axis=k), align=32)
    return _calls(
        p, "check_aligned($sums, 32)", "offset_dense($a, $w, $sums, $y, $M, $N, $K, $offset)"
    )


def staged_matmul():
    p = Primitive("staged_matmul")
    M, N, K = p.sizes("M N K")
    a, b = p.operand("a", (M, K), "float32"), p.operand("b", (K, N), "float32")
    k = p.reduce_axis(K)
    p.result("c", (M, N), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k))
    p.workspace("room", 4 * N * K, align=64)
    return _calls(p, "check_aligned($room, 64)", "staged_matmul($a, $b, $c, $M, $N, $K, $room)")


def _window(p, suffix):
    """The extents of the input, the output and the kernel, the tap, and what lies under it."""
    names = " ".join(prefix + suffix for prefix in ("", "O", "K", "S", "D", "P"))
    extent, output, kernel, stride, dilation, before = p.sizes(names)
    tap = p.reduce_axis(kernel, f"k{suffix.lower()}")
    return extent, output, kernel, tap, lambda i: i * stride + tap * dilation - before


def conv(*, block=None, padding=0, memory=None, most_rows=None):
    """One image, with its channels last or in blocks. `padding` may be "scalar", or None."""
    p = Primitive("conv")
    C, F = p.sizes("C F")
    (H, OH, KH, r, row), (W, OW, KW, s, column) = _window(p, "H"), _window(p, "W")
    c = p.reduce_axis(C, "c")
    fill = "$fill" if padding == "scalar" else "NAN" if padding is None else padding
    padding = p.scalar("fill", "float32") if padding == "scalar" else padding
    layout = block and (lambda i, j, c: (c // block, i, j, c % block))
    x = p.operand("x", (H, W, C), "float32", padding=padding, layout=layout, memory=memory)
    w = p.operand("w", (F, KH, KW, C), "float32", memory=memory)
    bias = p.operand("bias", (F,), "float32", memory=memory)

    def element(i, j, f):
        return te.sum(x[row(i), column(j), c] * w[f, r, s, c], axis=[r, s, c]) + bias[f]

    p.result("y", (OH, OW, F), element, layout=layout, memory=memory)
    if most_rows:
        p.limit(most_rows >= OH, "rows")
    arguments = f"$x, $w, $bias, $y, {ROWS}, {COLUMNS}, $C, $F"
    if memory:
        return _calls(p, f"spad_conv({arguments})")
    return _calls(p, f"conv({arguments}, {block or '$C'}, {block or '$F'}, {fill})")


def max_pool():
    p = Primitive("max_pool")
    (C,) = p.sizes("C")
    (H, OH, _, r, row), (W, OW, _, s, column) = _window(p, "H"), _window(p, "W")
    x = p.operand("x", (H, W, C), "float32", padding=-np.inf)
    p.result("y", (OH, OW, C), lambda i, j, c: te.max(x[row(i), column(j), c], axis=[r, s]))
    return _calls(p, f"max_pool($x, $y, {ROWS}, {COLUMNS}, $C)")


def subtract():
    p = Primitive("subtract")
    (N,) = p.sizes("N")
    a, b = p.operand("a", (N,), "float32"), p.operand("b", (N,), "float32")
    p.result("y", (N,), lambda i: a[i] - b[i])
    return _calls(p, "subtract($a, $b, $y, $N)")
