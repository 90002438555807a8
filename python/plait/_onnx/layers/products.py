"""Matrix products."""

from plait import _ops as ops
from plait._dtypes import is_float
from plait._importing import require_rank
from plait._onnx.layers.operands import require_shape
from plait._onnx.node import Converter, Node, plain
from plait._ops import library
from plait._tensor import Tensor


def gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    alpha, beta = node.attribute("alpha"), node.attribute("beta", 1.0)
    require_rank(b, 2)
    if node.opset < 29:
        require_rank(a, 2)

    def operand(x: Tensor, transposed: str) -> Tensor:
        return library.swap_axes(x, -1, -2) if node.attribute(transposed) and x.ndim > 1 else x

    def scaled(x: Tensor, factor: float) -> Tensor:
        if not is_float(x.dtype):
            # Whole factors keep integers exact. With others, the result is truncated.
            if all(float(value).is_integer() for value in (alpha, beta)):
                factor = int(factor)
            else:
                x = x.astype("float64")
        return x if factor == 1 else ops.multiply(x, factor)

    product = scaled(operand(a, "transA") @ operand(b, "transB"), alpha)
    if c is None or beta == 0:
        return product.astype(a.dtype)
    result = ops.add(product, scaled(c, beta))
    # Only C may broadcast. A run checks that a free length is that of the other side.
    pairs = zip(product.shape, result.shape, strict=False)
    if result.ndim != product.ndim or any(before == 1 != after for before, after in pairs):
        require_shape(c, product.shape)
    return result.astype(a.dtype)


CONVERTERS: dict[str, Converter] = {
    "Einsum": lambda node, *operands: ops.einsum(node.attribute("equation"), *operands),
    "Gemm": gemm,
    "MatMul": plain(library.widening_matmul),
}
