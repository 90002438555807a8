"""Berkeley's Gemmini, in its int8 configuration: matrix products, by `tiled_matmul_auto`.

`accelerator` is exact, since it leaves rescaling to generated code. `own_rounding` is not: it lets
Gemmini rescale, which rounds differently from TFLite. docs/cmsis-nn-and-gemmini.md is the manual.
"""

from collections.abc import Callable

from plait import te
from plait.accelerator import Accelerator, Primitive, requantize
from plait.te import Expr

NEEDS_INT32 = """\
#ifndef ACC_READ_FULL_WIDTH
#error "this Gemmini cannot store int32 sums: gemmini_params.h lacks ACC_READ_FULL_WIDTH"
#endif
"""
# The header's assembly does not tell the compiler that it reads and writes memory.
BARRIER = '__asm__ volatile("" : : : "memory");'


def prepare(**extents: str) -> str:
    """C that must come before Gemmini touches these operands, each of so many elements.

    Gemmini cannot recover from a page fault, so Linux must keep their pages in place. They stay
    locked, since unlocking would also undo the program's own locks. Gemmini's TLB does not hear of
    a change to the page tables, so it is flushed afterwards.
    """
    failures = " ||\n    ".join(f"mlock(${x}, ({n}) * sizeof *${x})" for x, n in extents.items())
    return f"""\
#if defined(__linux__) && defined(__riscv)
extern int mlock(const void *, size_t);
if ({failures}) return 1;
#endif
gemmini_flush(0);
"""


class Product(Primitive):
    """`a` times `b`, each with any distance between its rows."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        M, N, K, lda, ldb, self.ldc = self.sizes("M N K lda ldb ldc")
        self.shape = (M, N)
        self.a = self.operand("a", (M, K), "int8", row_stride=lda)
        self.b = self.operand("b", (K, N), "int8", row_stride=ldb)
        self.k = self.reduce_axis(K, "k")
        self.limit((M >= 1) & (N >= 1) & (K >= 1), "the library exits on an empty matrix")

    def define(
        self,
        element: Callable[[Expr, Expr], Expr],
        has_start: bool = False,
        activation: str = "NO_ACTIVATION",
        scale: str | None = None,
    ) -> None:
        """Each row of sums begins as `start`, or 0. They are stored whole without a `scale`."""
        self.result("c", self.shape, element, row_stride=self.ldc)
        extents = {"a": "($M - 1) * $lda + $K", "b": "($K - 1) * $ldb + $N"}
        extents |= {"c": "($M - 1) * $ldc + $N"} | ({"start": "$N"} if has_start else {})
        self.call(f"""\
{"" if scale else NEEDS_INT32}{prepare(**extents)}{BARRIER}
tiled_matmul_auto($M, $N, $K, $a, $b, {"$start" if has_start else 0}, $c, $lda, $ldb, $N, $ldc,
    MVIN_SCALE_IDENTITY, MVIN_SCALE_IDENTITY, MVIN_SCALE_IDENTITY,
    {activation}, {scale or "ACC_SCALE_IDENTITY"}, /* bert_scale */ 0,
    /* repeating_bias */ true, /* transpose_A */ false, /* transpose_B */ false,
    /* full_C */ {"false" if scale else "true"}, /* low_D */ false, /* weightA */ 0, WS);
{BARRIER}""")


class Dense(Product):
    """With a bias, and a zero point in `a`. Gemmini has none, so it is folded into the bias."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.a_zero = self.scalar("a_zero", "int8").astype("int32")
        self.bias = self.operand("bias", self.shape[1:], "int32")

    def total(self, i: Expr, j: Expr) -> Expr:
        a, b = self.a[i, self.k].astype("int32"), self.b[self.k, j].astype("int32")
        total: Expr = te.sum((a - self.a_zero) * b, axis=self.k) + self.bias[j]
        return total

    def folded_bias(self, j: Expr) -> Expr:
        column = te.sum(self.b[self.k, j].astype("int32"), axis=self.k)
        folded: Expr = self.bias[j] - self.a_zero * column
        return folded


def matmul() -> Primitive:
    p = Product("matmul")

    def element(i: Expr, j: Expr) -> Expr:
        return te.sum(p.a[i, p.k].astype("int32") * p.b[p.k, j].astype("int32"), axis=p.k)

    p.define(element)
    return p


def dense() -> Primitive:
    p = Dense("dense")
    p.precompute("start", p.shape[1:], p.folded_bias)
    p.define(p.total, has_start=True)
    return p


def rounded_dense() -> Primitive:
    """Claims TFLite's rescaling, and does Gemmini's: one float32 product, rounded half to even."""
    p = Dense("rounded_dense")
    names = ("multiplier", "shift", "c_zero", "low", "high")
    multiplier, shift, c_zero, low, high = (p.scalar(name, "int32") for name in names)

    def element(i: Expr, j: Expr) -> Expr:
        value = requantize(p.total(i, j), multiplier, shift) + c_zero
        clamped: Expr = te.minimum(te.maximum(value, low), high)
        return clamped.astype("int8")

    def start(j: Expr) -> Expr:
        """The result's zero point joins the bias too, as the nearest sum that scales to it."""
        divisor = multiplier.astype("int64")
        dividend = c_zero.astype("int64") << (31 - shift).astype("int64")
        folded: Expr = p.folded_bias(j) + ((dividend + divisor // 2) // divisor).astype("int32")
        return folded

    p.limit(((low == -128) | (low == 0)) & (high == 127), "it clamps only to int8, or at 0")
    p.limit((c_zero >= -128) & (c_zero <= 127), "the result's zero point must be an int8")
    p.limit(
        (multiplier >= 2**30) & (shift >= -20) & (shift <= 0),
        "the zero point is too coarse or too large as a bias, unless the scale is 2^-21 to 1",
    )
    p.precompute("start", p.shape[1:], start)
    scale = "(float)$multiplier / (float)(1LL << (31 - $shift))"
    p.define(element, has_start=True, activation="$low == 0 ? RELU : NO_ACTIVATION", scale=scale)
    return p


def gemmini(*primitives: Primitive) -> Accelerator:
    return Accelerator("gemmini", primitives, headers=["include/gemmini.h"], libraries=["m"])


accelerator = gemmini(matmul(), dense())
own_rounding = gemmini(matmul(), dense(), rounded_dense())
